import asyncio
import json
import random
import threading
import urllib.error
import urllib.request
from concurrent.futures import Future
from functools import partial
from operator import eq

import nbformat
import pytest

from mushin.core.errors import UsageError
from mushin.llm import compare_llms, llm_judge
from mushin.llm.calls import Caller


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
    assert api.most_in_flight <= 4


def test_a_judges_calls_are_concurrent(api, words):
    api.gate = threading.Barrier(4)
    judge = llm_judge(lambda _, seed: post(api.url, "yes", seed), "Is it right?")
    compare_llms({"echo": lambda inputs, seed: inputs}, words, judge, [0], concurrency=4)
    assert (len(api.requests), api.most_in_flight) == (12, 4)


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
    # The calls that get through last far longer than all retries of the others.
    api.room, api.seconds = 2, 0.02
    result = run(api, words, seeds=range(2), concurrency=8, retries=1, backoff=0)
    assert result.data["score"].all()
    assert len(api.requests) == 24 + api.refused


def test_a_rate_limit_that_lets_nothing_through_ends(api, words):
    api.room = 0
    with pytest.raises(urllib.error.HTTPError):
        run(api, words, concurrency=4, retries=2)
    assert 3 <= len(api.requests) <= 4 * 3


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


def test_after_a_failure_no_call_starts_and_those_in_flight_are_kept(api, words, monkeypatch):
    all_started, failure_seen, leave = threading.Barrier(4), threading.Event(), Caller.__exit__
    monkeypatch.setattr(Caller, "__exit__", lambda *given: failure_seen.set() or leave(*given))

    def system(url, inputs, seed):
        if not failure_seen.is_set() and all_started.wait(60):  # All but one of the four.
            assert failure_seen.wait(60)
        return ask(url, inputs, seed)

    api.failures = [(401, {})]
    with pytest.raises(urllib.error.HTTPError):
        run(api, words, system, concurrency=4, cache="cache")
    assert len(api.requests) == 4
    run(api, words, system, concurrency=4, cache="cache")
    assert len(api.requests) == 12 + 1


def test_ctrl_c_cancels_an_async_call(words, monkeypatch):
    started, cancelled = threading.Event(), threading.Event()

    async def system(inputs, seed):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    def interrupted_wait(future):
        assert started.wait(60)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Future, "result", interrupted_wait)
        with pytest.raises(KeyboardInterrupt) as caught:
            compare_llms({"a": system}, words, eq)
    assert cancelled.wait(60), caught  # The traceback keeps the call from being collected.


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


def test_in_a_notebook(run_notebook):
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
    cells = [start, define, compare, define, compare, "PROMPT = 'no '", compare, "log"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    run_notebook(notebook)
    assert notebook.cells[-1].outputs[-1].data["text/plain"] == "[(3, 1.0), (3, 1.0), (6, 0.0)]"
    assert "<table" in notebook.cells[2].outputs[-1].data["text/html"]


@pytest.mark.parametrize(
    "option", [{"concurrency": 0}, {"concurrency": 10**6}, {"batch_size": 0.5}, {"retries": -1}]
)
def test_bad_options_are_refused(api, words, option):
    with pytest.raises(UsageError, match=next(iter(option))):
        run(api, words, **option)
    assert not api.requests
