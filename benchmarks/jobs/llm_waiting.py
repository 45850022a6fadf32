"""Compare systems whose every call waits 50 ms, 32 calls at a time, with a cache."""

import asyncio
import json
import sys
import time

from mushin.llm import compare_llms

WAIT, CONCURRENCY = 0.05, 32


def waits(inputs, seed):
    time.sleep(WAIT)
    return inputs


async def awaits(inputs, seed):
    await asyncio.sleep(WAIT)
    return inputs


systems = dict.fromkeys("abc", {"sync": waits, "async": awaits}[sys.argv[1]])
data = [{"input": str(n), "reference": str(n)} for n in range(int(sys.argv[2]))]
started = time.perf_counter()
compare_llms(systems, data, "exact_match", range(5), cache="cache", concurrency=CONCURRENCY)
ideal = 3 * 5 * len(data) * WAIT / CONCURRENCY
print(json.dumps({"seconds": time.perf_counter() - started, "ideal": ideal}))
