import gc
import http.client
import json
import os
import shutil
import signal
import threading
import weakref
from dataclasses import dataclass, field
from functools import partial
from operator import eq
from pathlib import Path

import numpy as np
import pytest
import requests
from hydra_zen import builds

from mushin.core.errors import StoreError, UsageError
from mushin.llm import compare_llms, llm_judge
from mushin.llm.cache import Shelf, keys_of
from mushin.llm.identity import Identity

pytestmark = pytest.mark.filterwarnings("ignore:.*is called anew")

CALLS = []
BUILT = []


@pytest.fixture(autouse=True)
def empty_logs():
    CALLS.clear()
    BUILT.clear()


def shout(inputs, seed, prompt=""):
    CALLS.extend((text, seed) for text in inputs)
    return [prompt + text.upper() for text in inputs]


class Shouter:
    def __init__(self, prompt="", api_key=""):
        BUILT.append(prompt)
        self.prompt, self.api_key = prompt, api_key

    def __call__(self, inputs, seed):
        return shout(inputs, seed, self.prompt)


def with_attributes(prompt):
    def system(inputs, seed):
        system.calls += 1
        return shout(inputs, seed, system.prompt)

    system.prompt, system.calls = prompt, 0
    return system


def score(system, data, **options):
    options = {"seeds": [0], "cache": "cache"} | options
    return compare_llms({"a": system}, data, eq, **options).data["score"].mean().item()


def everything_written():
    return b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_only_new_items_and_seeds_are_called_for(words):
    score(shout, words[2:8], seeds=[0, 1])
    CALLS.clear()
    assert score(shout, words[7:1:-1], seeds=[1, 0], batch_size=2, concurrency=2) == 1
    assert CALLS == []
    assert score(shout, words[1:8], seeds=[1, 2]) == 1
    assert [("word 1", 1)] + [(f"word {n}", 2) for n in range(1, 8)] == CALLS


def test_a_repeated_input_keeps_its_own_sample():
    def count(inputs, seed):
        return list(range(len(inputs)))

    data = [{"input": "same", "reference": n} for n in range(3)]
    assert score(count, data) == score(count, data) == 1


def test_inputs_that_look_alike_have_their_own_keys():
    inputs = ["1", 1, 1.5, [1], {"password": "a"}, {"password": "b"}, {(1, 2): 3}, "\ud800"]
    keys = keys_of([*inputs, np.arange(2000), np.arange(2000) * (np.arange(2000) != 900)])
    assert len({key.partition("+")[0] for key in keys}) == len(keys)


@pytest.mark.parametrize(
    "make",
    [
        lambda prompt: partial(shout, prompt=prompt),
        lambda prompt: lambda inputs, seed: shout(inputs, seed, prompt),
        lambda prompt: lambda inputs, seed, prompt=prompt: shout(inputs, seed, prompt),
        Shouter,
        with_attributes,
        lambda prompt: Shouter(prompt).__call__,
        lambda prompt: builds(Shouter, prompt=prompt),
        lambda prompt: builds(shout, prompt=prompt, zen_partial=True),
    ],
)
def test_a_changed_prompt_never_gets_the_old_outputs(words, make):
    assert [score(make(prompt), words) for prompt in ("", "", "no", "")] == [1, 1, 0, 1]
    assert len(CALLS) == 2 * 12


def test_a_config_is_built_once_and_only_when_needed(words):
    for _ in range(2):
        score(builds(Shouter), words, seeds=range(3), concurrency=4)
    assert BUILT == [""]


def test_what_changed_is_said(words):
    system = Shouter()
    score(system, words)
    system.prompt = "no"
    with pytest.warns(UserWarning, match=r"'a' is called anew.*Shouter\.prompt"):
        score(system, words)


@dataclass
class Usage:
    requests: int = 0
    texts: list = field(default_factory=list)


class Client:
    """Holds two kinds of connection, a lock, tallies, and state that it reads back."""

    def __init__(self, url, prompt=""):
        self.url, self.prompt = url, prompt
        self.session = requests.Session()
        self.connection = None
        self.lock = threading.Lock()
        self.usage = Usage()
        self.tokens = {"in": 0}

    def __call__(self, inputs, seed):
        return [self.prompt + self.post(text, seed) for text in inputs]

    def post(self, text, seed):
        with self.lock:
            self.usage.requests += 1
            self.usage.texts.append(text)
            self.tokens["in"] += len(text)
        return self.session.post(self.url, json={"text": text, "seed": seed}).text


class LazyClient(Client):
    turns = 0

    def post(self, text, seed):
        if self.connection is None:
            self.connection = http.client.HTTPConnection(self.url.removeprefix("http://"))
        self.turns = self.turns + 1
        self.connection.request("POST", "/", json.dumps({"text": text, "seed": seed}))
        self.last = self.connection.getresponse()
        return self.last.read().decode()


@pytest.mark.parametrize("kind", [Client, LazyClient])
def test_a_live_client_hits_the_cache_until_its_prompt_changes(api, words, kind):
    client = kind(api.url)
    assert [score(each, words) for each in (client, client, kind(api.url))] == [1, 1, 1]
    assert len(api.requests) == 12
    client.prompt = "no"
    assert [score(each, words) for each in (client, client, kind(api.url, "no"))] == [0, 0, 0]
    assert len(api.requests) == 24


def test_trying_a_client_out_does_not_change_it(api, words):
    first = Client(api.url)
    first.session.headers["Authorization"] = "Bearer old"
    score(first, words)
    client = Client(api.url)
    client.session.headers["Authorization"] = "Bearer new"
    client(["hello"], 0)
    score(client, words)
    assert len(api.requests) == 12 + 1


def test_systems_that_share_a_client_are_told_apart(api, words):
    def systems(client):
        return {p: lambda xs, seed, p=p: [p + client.post(x, seed) for x in xs] for p in ("", "no")}

    for client in (LazyClient(api.url), LazyClient(api.url)):
        for _ in range(2):
            result = compare_llms(systems(client), words, eq, [0], cache="cache")
            assert result.summary()["mean"].tolist() == [1, 0]
    assert len(api.requests) == 24


def test_a_list_that_is_added_to_and_read_is_part_of_the_prompt(words):
    class FewShot:
        def __init__(self):
            self.examples = []

        def add(self, example):
            self.examples.append(example)

        def __call__(self, inputs, seed):
            return shout(inputs, seed, "".join(self.examples))

    system = FewShot()
    assert score(system, words) == 1
    system.add("no")
    assert score(system, words) == 0


def test_changed_weights_are_a_changed_system(words):
    weights = np.zeros(3)

    def system(inputs, seed):
        return shout(inputs, seed, "no" * int(weights.sum()))

    assert score(system, words) == 1
    weights[1] = 1
    assert score(system, words) == 0


def test_a_secret_that_the_prompt_is_about_is_no_credential(words):
    class Guard:
        def __init__(self, secret):
            self.secret = secret

        def __call__(self, inputs, seed):
            return shout(inputs, seed, self.secret)

    assert [score(Guard(word), words) for word in ("", "pineapples", "pineapples")] == [1, 0, 0]
    assert len(CALLS) == 2 * 12


def test_a_cache_key_stands_for_an_objects_state(words):
    def make(started, version):
        system = Shouter()
        system.started, system.mushin_cache_key = started, version
        return system

    for system in (make(1.0, "v1"), make(2.0, "v1"), make(2.0, "v2")):
        score(system, words)
    assert len(CALLS) == 2 * 12


def test_a_system_is_not_kept_alive(words):
    class Stateful(Shouter):
        def __call__(self, inputs, seed):
            self.seed = seed
            return super().__call__(inputs, seed)

    system = Stateful()
    system.weights = np.zeros(3)
    score(system, words)
    weights = weakref.ref(system.weights)
    del system
    gc.collect()
    assert weights() is None


def test_a_prompt_file_counts_and_a_log_file_does_not(words):
    def system(inputs, seed):
        with Path("calls.txt").open("a") as log:
            log.write("call\n")
        return shout(inputs, seed, Path("prompt.txt").read_text().strip())

    Path("calls.txt").write_text("an earlier call\n")
    scores = []
    for prompt in ("\n", "\n", "no", "\n"):
        Path("prompt.txt").write_text(prompt)
        scores.append(score(system, words))
    assert scores == [1, 1, 0, 1]
    assert len(CALLS) == 2 * 12


@pytest.mark.parametrize(
    "locate",
    [
        lambda folder, name: Path(folder) / "terse.txt",
        lambda folder, name: f"{folder}/terse.txt",
        lambda folder, name: f"{folder}/{name}.txt",
    ],
)
def test_a_prompt_file_in_a_named_folder_counts_and_its_neighbours_do_not(words, locate):
    def system(inputs, seed):
        return shout(inputs, seed, Path(locate("prompts", "terse")).read_text().strip())

    Path("prompts").mkdir()
    scores = []
    for number, prompt in enumerate(("\n", "\n", "no")):
        Path("prompts/terse.txt").write_text(prompt)
        Path("prompts/other.txt").write_text(str(number))
        scores.append(score(system, words))
    assert scores == [1, 1, 0]
    assert len(CALLS) == 2 * 12


def test_a_prompt_file_named_by_its_stem_counts(words):
    def system(inputs, seed, kind="terse"):
        return shout(inputs, seed, Path(f"{kind}.txt").read_text().strip())

    for prompt, wanted in (("\n", 1), ("no", 0)):
        Path("terse.txt").write_text(prompt)
        assert score(system, words) == wanted


def test_a_variable_that_a_helper_is_told_to_read_counts(words, monkeypatch):
    def setting(name):
        return os.environ[name]

    for prompt, wanted in (("", 1), ("no", 0)):
        monkeypatch.setenv("MY_PROMPT", prompt)
        assert score(lambda xs, seed: shout(xs, seed, setting("MY_PROMPT")), words) == wanted


@pytest.mark.parametrize("held", ["run", "run/1", "run/1/default"])
def test_an_orbax_checkpoint_that_is_saved_anew_counts(words, held):
    import orbax.checkpoint as ocp

    for version in (1, 2):
        shutil.rmtree("run", ignore_errors=True)
        with ocp.CheckpointManager(Path("run").absolute()) as manager:
            manager.save(1, args=ocp.args.StandardSave({"weight": np.array([version])}))
        for _ in range(2):
            score(builds(Shouter, prompt=held), words)
        assert len(BUILT) == version


def test_an_empty_prompt_file_that_is_filled_counts(words):
    def system(inputs, seed):
        return shout(inputs, seed, Path("prompt.txt").read_text())

    Path("prompt.txt").touch()
    assert score(system, words) == 1
    Path("prompt.txt").write_text("no")
    assert score(system, words) == 0


SCRIPT = """
    import os, sys, time
    from mushin.llm import compare_llms
    from prompts import decorate

    def system(inputs, seed):
        '''Shouts.'''
        print("call", inputs[0], flush=True)
        if inputs[0] == "5" and sys.stdin.readline():
            time.sleep(600)
        return [decorate(text) + os.environ.get("SUFFIX", "") for text in inputs]

    data = [{"input": str(n), "reference": str(n)} for n in range(10)]
    result = compare_llms({"a": system}, data, "exact_match", [0], cache="cache", batch_size=1)
    print(result.summary()["mean"].item())
"""


@pytest.fixture
def script(project):
    project.write("prompts.py", "def decorate(text):\n    return text\n")
    project.write("run.py", SCRIPT)

    def run():
        *calls, mean = project.run("run.py", stdin=-3).stdout.splitlines()
        return len(calls), float(mean)

    return run


def test_a_kill_loses_only_the_call_in_flight(project, script):
    process = project.start("run.py", stdin=-1)
    print("wait", file=process.stdin, flush=True)
    assert "call 5\n" in process.stdout
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert script() == (5, 1)


def test_a_new_process_sees_what_changed_and_nothing_else(project, script, monkeypatch):
    assert script() == (10, 1)
    project.edit("run.py", "'''Shouts.'''", "# Repeats.\n")
    assert script() == (0, 1)
    monkeypatch.setenv("SUFFIX", " no")
    assert script() == (10, 0)
    monkeypatch.delenv("SUFFIX")
    project.edit("prompts.py", "return text", "return text * 2")
    assert script() == (10, 0)


def test_torn_and_damaged_records_are_called_again(words):
    score(shout, words, batch_size=1)
    [journal] = Path("cache").rglob("*.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    lines[3], lines[-1] = b"\0\xff\0\n", lines[-1][:-9]
    journal.write_bytes(b"".join(lines))
    CALLS.clear()
    assert score(shout, words) == score(shout, words) == 1
    assert CALLS == [("word 2", 0), ("word 11", 0)]


def test_outputs_come_back_as_they_were():
    outputs = ["é\n\u2028\ud800", (1, 2), {1: [None, 2.5]}, None, True, b"x", 10**30]
    data = [{"input": n, "reference": repr(each)} for n, each in enumerate(outputs)]

    def system(inputs, seed):
        CALLS.append(seed)
        return [outputs[n] for n in inputs]

    for _ in range(2):
        result = compare_llms({"a": system}, data, lambda o, r: repr(o) == r, [0], cache="cache")
        assert result.data["score"].all()
    assert CALLS == [0]


def test_an_output_that_cannot_be_stored_is_an_error(words):
    with pytest.raises(UsageError, match="cannot be cached"):
        score(lambda inputs, seed: [object() for _ in inputs], words)


def test_api_keys_are_not_written_and_may_change(words, monkeypatch):
    class Leaky(Shouter):
        def __call__(self, inputs, seed):
            if seed:
                raise ValueError(f"Incorrect API key: {self.api_key}")
            return [f"Error for {self.api_key}", *super().__call__(inputs[1:], seed)]

    with pytest.raises(ValueError, match="sk-bound"):
        score(Leaky(api_key="sk-bound-0123"), words, seeds=[0, 1])
    for key in ("sk-env-0123", "sk-env-4567"):
        monkeypatch.setenv("MY_API_KEY", key)
        score(builds(Shouter, api_key="${oc.env:MY_API_KEY}"), words)
        score(builds(Shouter, api_key=key, prompt="no"), words)
    assert len(CALLS) == 11 + 2 * 12
    assert b"WORD 11" in everything_written()
    assert not any(key in everything_written() for key in (b"sk-bound", b"sk-env"))


def test_a_judges_replies_are_cached_by_judge_and_prompt(words):
    def judged(reply="Yes", rubric="Right?", **options):
        def judge(prompt, seed):
            BUILT.append(prompt)
            return reply

        metric = llm_judge(judge, rubric, **options)
        result = compare_llms({"a": shout, "b": shout}, words, metric, range(2), cache="cache")
        return result.data["score"].mean().item(), len(BUILT)

    assert [judged(), judged(), judged(parse=len)] == [(1, 12), (1, 12), (3, 12)]
    assert [judged(rubric="Good?"), judged(seed=1), judged("No")] == [(1, 24), (1, 36), (0, 48)]


def test_a_cache_that_cannot_be_written_is_refused_before_any_call(words):
    Path("cache").touch()
    with pytest.raises(StoreError, match="cache"):
        score(shout, words)
    assert CALLS == []


def test_the_first_format_opens_and_a_later_one_says_so():
    shutil.copytree(Path(__file__).with_name("cache_format_1"), "cache")
    shelf = Shelf(Path("cache"), "a", Identity("0123456789abcdef", {}, frozenset(), (), False, {}))
    first, second = keys_of(["France", {"role": "user"}])
    assert shelf.read([0]) == {0: {first: "Paris", second: (1, None)}}
    [journal] = Path("cache").rglob("*.jsonl")
    journal.write_text(journal.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(StoreError, match="Upgrade"):
        shelf.read([0])
