"""`format_1/` was written by the first release. It is never written again, and must always open."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mushin
from mushin import multirun
from mushin.core.conventions import padding_of

FIXTURE = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("name", ["sweep", "saved.nc"])
def test_format_1_opens_whole(name):
    ds = mushin.load(FIXTURE / name)
    assert ds["method"].values.tolist() == ["adam", None, "(1, 2)"]
    assert (ds.attrs["lr"], ds.attrs["sizes"]) == (0.5, [8, 4])
    assert ds["mushin_status"].values[1].tolist() == ["completed", "failed", "completed"]
    adam = ds.sel({"method": "adam"})
    nan = np.nan
    np.testing.assert_array_equal(adam["val/loss"], [[1, nan, nan], [1, 0.5, nan], [1, 0.5, nan]])
    assert adam["val/loss"].dtype == np.float32
    assert padding_of(adam["val/loss"]).sum("step").values.tolist() == [2, 1, 0]
    assert adam["big"].values.tolist() == [2**70, 2**70 + 1, 2**70 + 2]
    assert adam["z"].values.tolist() == [1j, 1 + 1j, 2 + 1j]
    assert adam["note"].values.tolist() == [np.inf, "ok", "ok"]


def test_format_1_keeps_its_failures_and_provenance():
    ds = mushin.load(FIXTURE / "sweep")
    assert [each["error"] for each in ds.mushin.failures] == ["ValueError: diverged"]
    assert [run["tags"] for run in ds.mushin.provenance["runs"]] == [["fixture"]] * 2


def test_a_resume_knows_the_cells_of_format_1():
    shutil.copytree(FIXTURE / "sweep", "sweep")
    calls = []

    @mushin.sweep(working_dir="sweep", resume=True, on_code_change="keep")
    def task(method, seed, lr=0.5, sizes=(8, 4)):
        calls.append((method, seed))
        return {}

    task.run(method=multirun(["adam", None, (1, 2)]), seed=multirun(range(3)))
    assert calls == [(None, 1)]
