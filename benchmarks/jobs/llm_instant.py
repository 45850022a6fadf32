"""Compare systems that answer at once. mushin and mushin-py both run this file."""

import json
import sys
import time

from mushin.llm import compare_llms

items = int(sys.argv[1])
data = [{"input": f"What comes after {n}?", "reference": "yes"} for n in range(items)]
answers = {item["input"]: n * 2654435761 % 1009 for n, item in enumerate(data)}


def system_of(skill):
    def system(inputs, seed):
        return ["yes" if (answers[x] + 97 * seed) * skill % 100 < skill else "no" for x in inputs]

    return system


def timed(size, cache):
    systems = {f"skill {skill}": system_of(skill) for skill in (61, 67, 73)}
    started = time.perf_counter()
    result = compare_llms(systems, data[:size], lambda a, b: float(a == b), range(5), cache=cache)
    means = result.summary()["mean"].round(9).tolist()
    return time.perf_counter() - started, means


timed(10, "warm-up")  # So that neither pays for imports.
(plain, means), (cold, _), (cached, again) = (timed(items, cache) for cache in (None, "c", "c"))
assert again == means
figures = {"no cache": plain, "a cold cache": cold, "all cached": cached}
print(json.dumps(figures | {"seconds": plain + cold + cached, "means": means}))
