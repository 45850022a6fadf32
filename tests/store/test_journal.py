import json
import os
import time
from pathlib import Path

import numpy as np
import pytest

import mushin
from mushin import multirun
from mushin.core.errors import StoreError, UsageError


@pytest.fixture
def task():
    task = mushin.sweep(lambda seed: {"n": seed, "array": np.full(4, seed)}, working_dir="w")
    task.run(seed=multirun(range(3)))
    return task


def the_file(pattern):
    [path] = Path("w/runs").glob(f"*/{pattern}")
    return path


def finished():
    return (mushin.load("w")["mushin_status"] == "completed").values.tolist()


def test_a_journal_cut_at_any_byte_gives_its_whole_records(task):
    journal = the_file("*.jsonl")
    content = journal.read_bytes()
    for length in range(0, len(content), 23):
        journal.write_bytes(content[:length])
        whole = content[: length + 1].count(b"\n")
        assert finished() == [True] * whole + [False] * (3 - whole)


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:-32] + bytes(32)])
def test_an_array_that_missed_the_disk_is_run_again(task, damage):
    the_file("*.bin").write_bytes(damage(the_file("*.bin").read_bytes()))
    with pytest.warns(UserWarning, match="1 damaged record"):
        assert finished() == [True, True, False]
    with pytest.warns(UserWarning, match="1 damaged record"):
        assert task.run(seed=multirun(range(3)), resume=True)["array"].sum() == 12


def test_a_damaged_line_costs_only_its_cell(task):
    lines = the_file("*.jsonl").read_bytes().splitlines(keepends=True)
    the_file("*.jsonl").write_bytes(lines[0] + b"\0\xff\n" + lines[2])
    with pytest.warns(UserWarning, match="1 damaged record"):
        assert finished() == [True, False, True]


def test_a_later_format_is_refused(task):
    plan = the_file("plan.json")
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"format": 99}))
    with pytest.raises(StoreError, match="Upgrade mushin"):
        mushin.load("w")


def test_a_wrong_path_says_what_to_give(task):
    with pytest.raises(UsageError, match=r"not a sweep folder. The newest below it is .*/w"):
        mushin.load(".")
    with pytest.raises(UsageError, match="There is no"):
        mushin.load("nowhere")
    with pytest.raises(UsageError, match="neither a sweep folder nor a netCDF file"):
        mushin.load(the_file("plan.json"))


def test_a_slow_cell_is_on_the_disk_before_the_next_starts(monkeypatch):
    synced, real = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino) or real(fd))

    @mushin.sweep(working_dir="w")
    def task(seed):
        time.sleep(0.11)
        return seed and synced.count(the_file("*.jsonl").stat().st_ino)

    assert task.run(seed=multirun(range(3)))["score"].values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["0.jsonl", "z.jsonl"])
def test_within_a_run_a_result_counts_over_a_failure_whatever_the_files_times(task, name):
    failure = {"cell": 1, "seconds": 0, "values": {}, "error": "The job was preempted."}
    the_file("plan.json").with_name(name).write_text(json.dumps(failure) + "\n")
    assert finished() == [True] * 3


def test_half_a_character_does_not_cost_the_cell():
    ds = mushin.sweep(lambda: {"reply": "é \ud83d", "loss": float("inf")}).run()
    assert (ds["reply"], ds["loss"]) == ("é ?", float("inf"))
