import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from mushin import multirun, sweep
from mushin.analysis.columns import in_columns, width_of
from mushin.analysis.looking.means import means_of
from mushin.analysis.looking.overview import overview
from mushin.core.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:.*failed, with NaN")


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


def run(task, **grid):
    return sweep(task).run(on_error="nan", **{name: multirun(v) for name, v in grid.items()})


def row_of(text, label):
    [line] = [line for line in text.splitlines() if line.startswith(f"{label} ")]
    return " ".join(line.split())


def test_rows_have_the_mean_the_spread_and_the_count():
    ds = run(lambda method, seed: {"loss": len(method) + seed}, method=["a", "bb"], seed=range(3))
    text = overview(ds)
    assert row_of(text, "method") == "method n loss ↓"
    assert row_of(text, "bb") == "bb 3 3.0 ± 1.0"
    assert "standard deviation over seed" in text


def test_a_curve_is_read_at_each_runs_own_end_and_a_diverged_run_is_not_passed_off():
    def task(method, seed):
        if method == "early":
            return [{"step": step, "loss": 10.0 - step} for step in range(2 + 2 * seed)]
        return [{"step": 0, "loss": 0.1}, {"step": 3, "loss": np.nan if seed else 0.1}]

    text = overview(run(task, method=["early", "diverged"], seed=[0, 1]))
    assert row_of(text, "early") == "early 2 8.0 ± 1.4"
    assert row_of(text, "diverged") == "diverged 2 1/2 not finite"
    assert "own last step (1 to 3)" in " ".join(text.split())


def test_failed_and_missing_cells_stand_in_their_row():
    def task(method, seed):
        return 1 / (method != "broken" and (method, seed) != ("flaky", 0))

    ds = run(task, method=["flaky", "broken", "late"], seed=range(3))
    ds["mushin_status"].values[2, 1:] = "missing"
    ds["score"].values[2, 1:] = 99  # As a running cell's value so far.
    text = overview(ds)
    assert row_of(text, "flaky") == "flaky 2/3, 1 failed 1 ± 0"
    assert row_of(text, "broken") == "broken 0/3, 3 failed –"
    assert row_of(text, "late") == "late 1/3, 2 missing 1"
    assert "4 failed and 2 missing of 9 cells" in text


def test_text_and_whole_numbers_are_shown_as_they_were_returned():
    def task(size):
        return {"params": 2**60 + size, "ok": size > 1, "x": "diverged" if size > 1 else 0.5}

    assert row_of(overview(run(task, size=[1, 2])), "2") == f"2 {2**60 + 2} True diverged"


def test_a_large_sweep_is_cut_and_says_so():
    def task(lr, seed):
        return {f"metric_{number}": lr * number / 7 + seed for number in range(30)}

    text = overview(run(task, lr=range(500), seed=[0, 1]))
    assert "40 of 500 rows" in text
    assert "metric_12; " in text
    assert len(text.splitlines()) < 140
    assert max(map(width_of, text.splitlines())) <= 100


def test_labels_and_names_cannot_steer_a_terminal():
    ds = run(lambda name: {"a\x1b[2J": "b\x07\n"}, name=["\x1b]0;x\x07", "two\nlines", "1", 1])
    text = overview(ds)
    assert all(character.isprintable() for character in text.replace("\n", ""))
    assert [line.split()[0] for line in text.splitlines()[4:6]] == ["'1'", "1"]


def test_long_labels_that_differ_in_the_middle_stay_apart():
    names = [f"{'x' * 30}{middle}{'y' * 30}" for middle in "ab"]
    text = overview(run(lambda name: 1.5, name=names))
    assert all(name in text for name in names)


def test_an_array_is_named_but_not_averaged_unless_it_is_all_there_is():
    def task(seed):
        return {"accuracy": 0.5, "recall": xr.DataArray([0.25, 0.75], {"kind": ["cat", "dog"]})}

    ds = run(task, seed=[0, 1])
    assert "many values: recall" in overview(ds)
    assert row_of(overview(ds[["recall"]]), "dog") == "dog 2 0.7500 ± 0"


def test_a_swept_step_is_an_axis_and_no_curve():
    text = overview(run(lambda step: step / 4, step=[1, 2]))
    assert [row_of(text, step) for step in (1, 2)] == ["1 0.2500", "2 0.5000"]


@pytest.mark.parametrize("grid", [{}, {"seed": [0]}, {"seed": [0, 1]}])
def test_the_smallest_sweeps(grid):
    assert "0.25" in overview(run(lambda seed=0: 0.25, **grid))


@given(seed=st.integers(0, 1000), order=st.permutations(["a", "seed", "b"]))
def test_means_equal_those_of_pandas_in_any_order_of_dimensions(seed, order):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5, size=3)
    status = rng.choice(["completed", "failed", "missing"], shape, p=[0.7, 0.15, 0.15])
    values = np.where(status == "completed", rng.normal(size=shape), np.nan)
    ds = xr.Dataset({"x": (order, values)}, {"mushin_status": (order, status)})
    means = means_of(ds)
    expected = ds["x"].to_series().groupby(list(means.dims)).agg(["mean", "std", "count"])
    found = means.numbers("x")
    np.testing.assert_allclose(np.c_[found.mean, found.std, found.n], expected, atol=1e-12)
    best_first = pd.Series(expected["mean"].values).sort_values(ascending=False, kind="stable")
    assert means.order("x").tolist() == best_first.index.tolist()


def test_rows_without_a_mean_come_last_in_either_order():
    ds = run(lambda lr: {"loss": [np.nan, 2, 1, -np.inf][lr]}, lr=range(4))
    assert means_of(ds).order("loss").tolist() == [2, 1, 0, 3]
    assert means_of(ds).order("loss", reverse=True).tolist() == [1, 2, 0, 3]
    assert means_of(ds).order("max:loss").tolist() == [1, 2, 0, 3]


def test_sorting_by_an_axis_takes_numbers_as_numbers():
    means = means_of(run(lambda size: 0, size=[10, "auto", 9, None]))
    assert means.order("size").tolist() == [2, 0, 3, 1]
    with pytest.raises(UsageError, match="dimensions are: size"):
        means.order("width")


def test_wide_characters_keep_columns_straight():
    _, _, first, second = in_columns([["a", "b"], ["模型", "x"], ["e\u0301", "x"]]).splitlines()
    assert (first, second) == ("模型  x", "e\u0301     x")
