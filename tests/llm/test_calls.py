import asyncio
import json
import random
import threading
import urllib.error
import urllib.request
from functools import partial
from operator import eq

import nbclient
import nbformat
import pytest

from mushin.core.errors import UsageError
from mushin.llm import compare_llms, llm_judge


def post(url, text, seed):
    body = json.dumps({"text": text, "seed": seed}).encode()
    with urllib.request.urlopen(url, body, timeout=60) as response:
        return response.read().decode()


def ask(url, inputs, seed):
    return [post(url, text, seed) for text in inputs]


async def ask_async(url, inputs, seed):
    body = json.dumps({"text": inputs[0], "seed": seed}).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
    head = f"POST / HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    reply = await reader.read()
    writer.close()
    return [reply.partition(b"\r\n\r\n")[2].decode()]


def run(api, data, system=ask, **options):
    options = {"seeds": [0], "backoff": 0.001} | options
    return compare_llms({"api": partial(system, api.url)}, data, eq, **options)


@pytest.mark.parametrize("system", [ask, ask_async])
def test_concurrency_is_reached_across_seeds_and_never_passed(api, words, system):
    api.gate = threading.Barrier(8)  # More than one seed's four items.
    result = run(api, words[:4], system, seeds=range(6), concurrency=8)
    assert result.data["score"].all()
    assert (len(api.requests), api.most_in_flight) == (24, 8)


def test_a_judge_shares_the_limit(api, words):
    api.seconds = 0.01
    judge = llm_judge(lambda _, seed: post(api.url, "yes", seed), "Is it right?")
    compare_llms({"api": partial(ask, api.url)}, words, judge, range(3), concurrency=4)
    assert len(api.requests) == 3 * 12 + 12
    assert 1 < api.most_in_flight <= 4


@pytest.mark.parametrize("status", [429, 500, 503, 408, "hang up"])
def test_passing_failures_are_tried_again(api, words, status):
    api.failures = [(status, {})] * 3
    state = random.getstate()
    assert run(api, words, batch_size=1).data["score"].all()
    assert len(api.requests) == 12 + 3
    assert random.getstate() == state


def test_retries_are_bounded_and_back_off(api, words):
    api.failures = [(429, {})] * 100
    with pytest.raises(urllib.error.HTTPError) as caught:
        run(api, words, retries=3, backoff=0.03)
    times = [time for time, *_ in api.requests]
    assert len(times) == 4
    assert all(times[n + 1] - times[n] >= 0.03 * 2**n for n in range(3))
    notes = " ".join(caught.value.__notes__)
    assert "tried 4 times" in notes
    assert "'api', with seed 0" in notes
    assert "resume=True" not in notes


def test_retry_after_is_obeyed(api, words):
    api.failures = [(429, {"Retry-After": "0.3"})]
    run(api, words[:1])
    assert api.requests[1][0] - api.requests[0][0] >= 0.3


def test_a_rate_limit_below_the_concurrency_starves_no_call(api, words):
    api.room, api.seconds = 2, 0.005
    result = run(api, words, seeds=range(8), concurrency=16, backoff=0.02)
    assert result.data["score"].all()
    assert api.refused > 16


@pytest.mark.parametrize("status", [400, 401, 404])
def test_a_refused_request_is_not_tried_again(api, words, status):
    api.failures = [(status, {})]
    with pytest.raises(urllib.error.HTTPError):
        run(api, words)
    assert len(api.requests) == 1


def test_a_mistake_in_the_code_is_not_tried_again(words):
    calls = []

    def system(inputs, seed):
        calls.append(seed)
        return {}["typo"]

    with pytest.raises(KeyError):
        compare_llms({"a": system}, words, eq)
    assert calls == [0]


def test_after_a_failure_no_call_starts_and_those_in_flight_are_kept(api, words):
    api.failures, api.seconds = [(200, {})] * 3 + [(401, {})], 0.3
    with pytest.raises(urllib.error.HTTPError):
        run(api, words, seeds=range(5), concurrency=4, cache="cache")
    assert len(api.requests) < 20
    api.seconds = 0
    run(api, words, seeds=range(5), concurrency=4, cache="cache")
    assert len(api.requests) == 60 + 1


def test_async_systems_keep_one_loop_also_under_a_running_one(words):
    loops = set()

    async def system(inputs, seed):
        loops.add(asyncio.get_running_loop())
        return [text.upper() for text in inputs]

    async def main():
        return compare_llms({"a": system}, words, eq, concurrency=3)

    assert asyncio.run(main()).data["score"].all()
    assert compare_llms({"a": system}, words, eq).data["score"].all()
    assert len(loops) == 1


def test_an_exit_in_an_async_system_does_not_hang(words):
    async def system(inputs, seed):
        raise SystemExit(0)

    with pytest.raises(RuntimeError, match=r"sys\.exit"):
        compare_llms({"a": system}, words, eq, concurrency=2)


def test_in_a_notebook():
    define = """
async def system(inputs, seed):
    calls.extend(inputs)
    await asyncio.sleep(0)
    return [PROMPT + text for text in inputs]
"""
    compare = """
result = compare_llms({"a": system}, data, "exact_match", [0], cache="cache", concurrency=2)
log.append((len(calls), float(result.data["exact_match"].mean())))
result
"""
    start = """
import asyncio
from mushin.llm import compare_llms
data = [{"input": word, "reference": word} for word in ("x", "y", "z")]
calls, log, PROMPT = [], [], ""
"""
    cells = [start, define, compare, define, compare, "PROMPT = 'no '", compare, "print(log)"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook)
    assert notebook.cells[-1].outputs[0].text == "[(3, 1.0), (3, 1.0), (6, 0.0)]\n"
    assert "<table" in notebook.cells[2].outputs[-1].data["text/html"]


@pytest.mark.parametrize(
    "option", [{"concurrency": 0}, {"concurrency": 10**6}, {"batch_size": 0.5}, {"retries": -1}]
)
def test_bad_options_are_refused(api, words, option):
    with pytest.raises(UsageError, match=next(iter(option))):
        run(api, words, **option)
    assert not api.requests
