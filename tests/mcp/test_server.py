"""The server in a process of its own, with the SDK's client over stdio."""

import json
import os
import shutil
import sys
import warnings

import numpy as np
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from scipy import stats

from mushin import MetricsCallback, multirun, save, sweep
from mushin.mcp.replies import MOST_CHARACTERS
from mushin.mcp.server import main

READERS = [
    *("describe_experiment", "get_metrics", "get_config", "get_failures"),
    *("get_provenance", "read_dataset", "compare"),
]


def accuracy(method, seed):
    return 0.5 + len(method) / 10 + np.sin(seed * len(method)) / 100


def train(method, seed, epochs=2):
    if method == "broken":
        raise ValueError(f"no luck with {seed}")
    steps = range(epochs - (seed == 0))
    return [{"step": step, "accuracy": accuracy(method, seed)} for step in steps]


def wordy(name, seed):
    if seed:
        raise type(f"Error{name[:4]}", (Exception,), {})("long " * 50_000)
    return {f"metric_{number}": 1 / 3 for number in range(400)}


def interrupted(seed):
    MetricsCallback().log(0, loss=1.5)
    raise ValueError


def run(folder, task=train, methods=("sgd", "adam"), **more):
    grid = {"method": multirun(list(methods)), "seed": multirun(range(5))} if task is train else {}
    with warnings.catch_warnings(action="ignore"):
        return sweep(task).run(working_dir=folder, on_error="nan", **grid | more)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served") / "outputs"
    save(run(root / "good", tags=["paper"]), root / "good.nc")
    run(root / "failing", methods=("sgd", "adam", "broken"))
    for epochs in (2, 3):
        run(root / "several", epochs=epochs)
    run(root.parent / "outputs-private", notes="private words")
    return root


@pytest.fixture(scope="module")
def session(root):
    command = ["-m", "mushin.mcp", "--root", str(root)]
    client = Client(StdioServerParameters(command=sys.executable, args=command))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield portal, client


@pytest.fixture
def call(session):
    portal, client = session

    def call(tool, path=None, *, refused=False, **arguments):
        arguments |= {} if path is None else {"path": str(path)}
        reply = portal.call(client.call_tool, tool, arguments)
        [content] = reply.content
        assert reply.is_error == refused, content.text
        assert len(content.text) <= MOST_CHARACTERS
        assert "private words" not in content.text
        return content.text if refused else json.loads(content.text, parse_constant=pytest.fail)

    return call


@pytest.fixture
def scratch(root):
    yield root / "scratch"
    shutil.rmtree(root / "scratch")


def test_the_tools_are_declared_read_only_and_change_nothing(session, call, root):
    portal, client = session
    tools = portal.call(client.list_tools).tools
    assert [tool.name for tool in tools] == ["list_experiments", *READERS]
    assert all(tool.annotations.read_only_hint and tool.description for tool in tools)
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    for tool in READERS:
        assert call(tool, "good") == call(tool, root / "good")
        call(tool, "good.nc")
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def test_listing_describing_config_and_provenance(call):
    listed = call("list_experiments")["experiments"]
    assert [each["path"] for each in listed] == ["several", "several", "failing", "good"]
    assert call("list_experiments", tags=["paper"])["total"] == 1
    assert call("get_config", "several", run=listed[0]["run"])["fixed"] == {"epochs": 3}
    described = call("describe_experiment", "failing")
    assert described["cells"] == {"completed": 10, "failed": 5, "missing": 0}
    assert described["variables"]["accuracy"]["dims"] == ["method", "seed", "step"]
    cell = call("get_config", "good", where={"method": "adam", "seed": 3})
    assert (cell["fixed"], cell["axes"]) == ({"epochs": 2, "method": "adam", "seed": 3}, {})
    [made] = call("get_provenance", "good")["runs"]
    assert made["packages"]["numpy"] == np.__version__


def test_metrics_and_compare_agree_with_scipy(call):
    sgd, adam = ([accuracy(method, seed) for seed in range(5)] for method in ("sgd", "adam"))
    best, _, worst = call("get_metrics", "failing", sort="accuracy")["rows"]
    expected = {"mean": np.mean(adam), "std": np.std(adam, ddof=1), "n": 5, "not_finite": 0}
    assert best["results"]["accuracy"] == pytest.approx(expected)
    assert (worst["failed"], worst["results"]["accuracy"]["mean"]) == (5, None)
    [pair] = call("compare", "failing", where={"method": ["sgd", "adam"]})["comparisons"]
    assert pair["p_value"] == pytest.approx(stats.ttest_rel(sgd, adam).pvalue)
    assert pair["better"] == "adam"
    assert '{"allow_incomplete": true}' in call("compare", "failing", refused=True)


def test_failures(call):
    [group] = call("get_failures", "failing", where={"seed": [3, 4]})["failures"]
    assert (group["count"], group["error"]) == (2, "ValueError: no luck with 3")
    assert "in train" in group["traceback"]


def test_pages_of_raw_values_join_up(call):
    rows, reply = [], {"next_offset": 0}
    while "next_offset" in reply:
        reply = call("read_dataset", "good", offset=reply["next_offset"], limit=7)
        assert ("cut" in reply) == ("next_offset" in reply)
        rows += reply["rows"]
    assert reply["columns"] == ["method", "seed", "step", "accuracy", "mushin_status"]
    assert rows == [
        [
            method,
            seed,
            step,
            None if (seed, step) == (0, 1) else accuracy(method, seed),
            "completed",
        ]
        for method in ("sgd", "adam")
        for seed in range(5)
        for step in range(2)
    ]
    assert call("read_dataset", "good", offset=10**30)["rows"] == []


def test_a_returned_nan_is_not_null_and_a_growing_folder_is_read_afresh(call, scratch):
    for count in (1, 2):
        run(scratch, lambda x: [np.nan, -np.inf][x], x=multirun(range(count)))
        values = [row[1] for row in call("read_dataset", "scratch")["rows"]]
        assert values == ["nan", "-inf"][:count]


def test_labels_that_look_alike_are_told_apart(call, scratch):
    labels = [1, "1", None, "None", "it's"]
    run(scratch, lambda x: repr(x), x=multirun(labels))
    for label in labels:
        [row] = call("read_dataset", "scratch", where={"x": label})["rows"]
        assert row[:2] == [label, repr(label)]


def test_mistakes_are_told_in_the_tools_own_words(call):
    message = call("get_metrics", "several", refused=True)
    assert '{"run": 2}: train' in message
    assert "load(" not in message
    assert call("get_config", "several", where={"epochs": 2})["fixed"] == {"epochs": 2}
    assert "Did you mean 'where'?" in call("get_metrics", "good", where_={}, refused=True)
    assert "not a sweep folder" in call("get_metrics", ".", refused=True)
    assert "no 'typo'" in call("get_metrics", "typo", refused=True)


def test_large_replies_are_cut_and_say_so(call, scratch):
    names = [f"{number:04}{'x' * 500}" for number in range(120)]
    run(scratch, wordy, name=multirun(names), seed=multirun([0, 1]), notes="n" * 100_000)
    for tool in ("describe_experiment", "get_config", "get_provenance"):
        assert "cut" in call(tool, "scratch")
    assert "characters" in call("list_experiments", "scratch")["cut"]
    for tool in ("get_metrics", "get_failures", "read_dataset"):
        reply = call(tool, "scratch", limit=10**6)
        assert 0 < reply["next_offset"] < reply["total"]
        assert f"offset={reply['next_offset']}" in reply["cut"]


@pytest.mark.parametrize("tool", ["list_experiments", *READERS])
def test_paths_that_leave_the_root_are_refused(call, root, scratch, tool):
    private = root.parent / "outputs-private"
    scratch.mkdir()
    (scratch / "link").symlink_to(private)
    beyond = ["../outputs-private", private, "good/../../outputs-private", "../absent"]
    for path in (*beyond, "scratch/link", "scratch/link/../outputs-private"):
        assert "outside the root" in call(tool, path, refused=True)


@pytest.mark.parametrize(
    "part",
    ["runs", "runs/*", *(f"runs/*/{n}" for n in ("p*n.json", "*ce.json", "*.jsonl", "*.bin"))],
)
def test_a_link_inside_a_sweep_is_followed_only_within_the_root(call, root, scratch, part):
    shutil.copytree(root.parent / "outputs-private", scratch / "copy")
    [inside] = (scratch / "copy").glob(part)
    name = inside.relative_to(scratch / "copy")
    inside.rename(scratch / "moved")
    inside.symlink_to(root.parent / "outputs-private" / name)
    for tool in READERS:
        assert "outside the root" in call(tool, "scratch/copy", refused=True)
    if "ce.json" in part or part.endswith(("runs", "*")):
        listed = call("list_experiments", "scratch")
        assert not listed["experiments"]
        assert "outside the root" in listed["warnings"][0]
    inside.unlink()
    inside.symlink_to(scratch / "moved")
    assert call("get_metrics", "scratch/copy")["total"] == 2


@pytest.mark.parametrize("part", ["cells", "cells/*/*", "cells/*/*/.mushin_curves-*"])
def test_so_is_a_link_to_an_unfinished_cells_curve(call, root, scratch, tmp_path, part):
    run(scratch, interrupted, seed=multirun([0]))
    assert call("read_dataset", "scratch")["rows"] == [[0, 0, 1.5, "failed"]]
    [inside] = scratch.glob(part)
    inside.symlink_to(shutil.move(inside, tmp_path / "moved"))
    assert "outside the root" in call("read_dataset", "scratch", refused=True)


def test_a_listing_does_not_follow_a_link_out(call, root, scratch):
    scratch.mkdir()
    (scratch / "link").symlink_to(root.parent)
    listed = call("list_experiments", "scratch")
    assert (listed["total"], len(listed["warnings"])) == (0, 1)


def test_a_named_pipe_does_not_hang_the_server(call, root, scratch):
    shutil.copytree(root / "good", scratch)
    os.mkfifo(next(scratch.glob("runs/*")) / "pipe.jsonl")
    assert "no ordinary file" in call("get_metrics", "scratch", refused=True)


def test_neither_the_engine_nor_the_users_code_is_imported(project):
    project.write("task.py", "def train(method, seed): return seed + len(method) ** seed")
    grid = "method=m(['a', 'bb']), seed=m(range(3)), working_dir='a'"
    project.run(
        "-c", f"from mushin import sweep, multirun as m; import task; sweep(task.train).run({grid})"
    )
    script = f"""
        import asyncio, sys
        from pathlib import Path
        from mushin.mcp.serving import Server
        for tool in {READERS}:
            asyncio.run(Server(Path.cwd()).call_tool(tool, {{"path": "a"}}))
        print([name for name in ("task", "mushin.engine", "hydra", "jax") if name in sys.modules])
    """
    project.write("spy.py", script)
    assert project.run("spy.py").stdout == "[]\n"


def test_a_wrong_root_or_a_missing_extra_is_named(capsys, monkeypatch):
    assert main(["--root", "nowhere"]) == 2
    assert "no folder" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert main(["--root", "."]) == 2
    assert "'mcp' extra" in capsys.readouterr().err
