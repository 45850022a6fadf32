import collections
import math
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mushin
from mushin import multirun
from mushin.core.conventions import padding_of
from mushin.core.errors import ResultError, UsageError

NAN = math.nan


def dataset_of(*returns, **options):
    """The Dataset of cells that return these, checked to be the same from the folder and a file."""

    def task(cell):
        if isinstance(returns[cell], Exception):
            raise returns[cell]
        return returns[cell]

    ds = mushin.sweep(task).run(cell=multirun(range(len(returns))), **options)
    for again in mushin.load(ds.attrs["mushin_dir"]), mushin.load(mushin.save(ds, "a.nc")):
        xr.testing.assert_identical(again, ds)
        assert list(again.data_vars) == list(ds.data_vars)
        for name in ds.variables:
            assert again[name].dtype == ds[name].dtype
            assert repr(again[name].values.tolist()) == repr(ds[name].values.tolist())
    return ds


def assert_values(variable, expected):
    assert repr(variable.values.tolist()) == repr(expected)


def test_a_number_is_the_score_and_nested_dicts_flatten():
    assert_values(dataset_of(0.5, 1)["score"], [0.5, 1.0])
    Metrics = collections.namedtuple("Metrics", "f1")
    ds = dataset_of({"val": {"min:loss": 1, "by": Metrics(2)}, "val/acc": 3, 7: Path("a")})
    assert list(ds.data_vars) == ["val.min:loss", "val.by.f1", "val/acc", "7"]


@pytest.mark.parametrize(
    "curve",
    [
        [{"step": 10, "loss": 1.0}, {"step": 20, "loss": 0.5}],
        [{"step": jnp.int32(20), "loss": jnp.float32(0.5)}, {"step": np.int64(10), "loss": 1}],
        {"step": [10, 20], "loss": [1.0, 0.5]},
        {"step": jnp.array([10, 20]), "loss": jnp.array([1.0, 0.5], jnp.bfloat16)},
        {"step": range(10, 21, 10), "loss": [jnp.float32(1), jnp.float32(0.5)]},
        pd.DataFrame({"step": [10, 20], "loss": [1.0, 0.5]}),
        pd.DataFrame({"step": [10, 10, 20], "loss": [NAN, 1.0, 0.5]}).set_index("step"),
        pd.Series([1.0, 0.5], pd.Index([10, 20], name="step"), name="loss"),
        xr.DataArray([1.0, 0.5], {"step": [10, 20]}, name="loss"),
        xr.Dataset({"loss": ("step", [0.5, 1.0])}, {"step": [20, 10]}),
    ],
)
def test_every_shape_of_a_curve_gives_the_same_variable(curve):
    ds = dataset_of(curve)
    assert ds["loss"].dims == ("cell", "step")
    assert_values(ds["step"], [10, 20])
    assert_values(ds["loss"], [[1.0, 0.5]])


def test_scalars_beside_curves_have_no_step_and_one_point_keeps_it():
    ds = dataset_of({"step": [1], "loss": [0.5], "test": 0.9, "val": [{"step": 2, "acc": 1.0}]})
    assert {name: ds[name].dims[1:] for name in ds} == {
        "loss": ("step",),
        "test": (),
        "val.acc": ("step",),
    }
    assert dataset_of({"step": 5, "loss": 1.0})["loss"].dims == ("cell", "step")


points = st.dictionaries(st.integers(0, 6), st.floats(width=32), min_size=1)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.lists(st.fixed_dictionaries({"a": points, "b": points}), min_size=1, max_size=3))
def test_curves_join_by_step_and_padding_is_told_from_nan(cells):
    ds = dataset_of(
        *(
            [{"step": step, name: value} for name in cell for step, value in cell[name].items()]
            for cell in cells
        )
    )
    steps = sorted({step for cell in cells for curve in cell.values() for step in curve})
    assert_values(ds["step"], steps)
    for name in "ab":
        assert_values(ds[name], [[cell[name].get(s, NAN) for s in steps] for cell in cells])
        padding = [[step not in cell[name] for step in steps] for cell in cells]
        assert_values(padding_of(ds[name]), padding)


def test_a_repeated_step_merges_unless_it_conflicts():
    rows = [{"step": 1, "a": 1, "n": NAN}, {"step": 1, "a": 1, "b": 2, "n": NAN}]
    assert dataset_of(rows)["b"].item() == 2
    with pytest.raises(ResultError, match="two values of 'a' at step 1"):
        dataset_of([*rows, {"step": 1, "a": 3}])


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        ([jnp.float32(0.5), np.float16(0.25), jnp.bfloat16(3)], [0.5, 0.25, 3.0]),
        ([np.float32(0.1)], [float(np.float32(0.1))]),
        ([1 + 2j, 3], [1 + 2j, 3 + 0j]),
        ([True, np.False_], [True, False]),
        ([2**63 - 1, 1], [2**63 - 1, 1]),
        ([2**100, 1], [2**100, 1]),
        ([2**53 + 1, 0.5], [2**53 + 1, 0.5]),
        ([math.inf, -math.inf, NAN, -0.0], [math.inf, -math.inf, NAN, -0.0]),
        (["é", "1"], ["é", "1"]),
        ([None, None], [None, None]),
        ([None, "a"], [None, "a"]),
        ([None, 0.5], [NAN, 0.5]),
        ([0.9, "diverged"], [0.9, "diverged"]),
        ([np.array([2**60 + 1]), np.array([1, 2])], [[2**60 + 1, NAN], [1, 2]]),
        ([[0.5, "x"], [1.5, 2.5]], [[0.5, "x"], [1.5, 2.5]]),
        ([np.array(["a"]), np.array([0.5])], [["a"], [0.5]]),
        ([np.float16([0.5])], [[0.5]]),
        ([[], [1]], [[NAN], [1.0]]),
    ],
)
def test_results_are_kept_or_widened_without_loss(returned, expected):
    assert_values(dataset_of(*({"v": each} for each in returned))["v"], expected)


def test_a_failed_cell_is_nan_and_widens_without_loss():
    fine = {"big": 2**60 + 1, "n": 3, "text": "a", "step": [0], "loss": [1]}
    with pytest.warns(UserWarning, match="1 cell of 2 failed"):
        ds = dataset_of(fine, ValueError("no"), on_error="nan")
    assert_values(ds["big"], [2**60 + 1, NAN])
    assert_values(ds["n"], [3.0, NAN])
    assert_values(ds["text"], ["a", NAN])
    assert_values(ds["loss"], [[1.0], [NAN]])
    assert_values(ds["mushin_status"], ["completed", "failed"])
    assert not padding_of(ds["loss"]).any()


def test_a_scalar_that_a_cell_did_not_return_is_padding():
    ds = dataset_of({"a": 1.0}, {"a": NAN}, {})
    assert_values(padding_of(ds["a"]), [False, False, True])


def test_curves_that_share_no_steps_are_refused_before_they_fill_the_memory():
    task = mushin.sweep(lambda seed: {"step": np.arange(600) + seed / 1000, "x": np.ones(600)})
    with pytest.raises(UsageError, match="600,000,000 values"):
        task.run(seed=multirun(range(1000)), working_dir="w")
    assert task.run(seed=multirun([7]), working_dir="w", resume=True)["x"].sum() == 600


def test_one_long_text_takes_no_room_from_the_others():
    assert dataset_of("a" * 10_000, "b")["score"].nbytes < 100


def test_labelled_arrays_join_by_label():
    ds = dataset_of(
        xr.DataArray([[1, 2]], {"split": ["val"], "class": ["cat", "dog"]}),
        xr.DataArray([[3, 4]], {"split": ["val"], "class": ["dog", "eel"]}),
    )
    assert_values(ds["score"].sel({"class": "dog", "split": "val"}), [2.0, 3.0])
    assert_values(ds["score"].sel({"class": "eel", "split": "val"}), [NAN, 4.0])


def test_each_cell_keeps_its_values_when_the_task_reuses_one_object():
    result = {"n": 0, "array": np.zeros(2), "step": np.zeros(2, int)}

    @mushin.sweep
    def task(seed):
        result["n"] = seed
        result["array"][:] = seed
        result["step"][:] = [seed, seed + 1]
        return result

    ds = task.run(seed=multirun([1, 2]))
    assert_values(ds["n"], [1, 2])
    assert_values(ds["array"], [[1.0, 1.0, NAN], [NAN, 2.0, 2.0]])


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"cell": 1}, "also a swept parameter"),
        (xr.DataArray([1], dims="cell"), "also a swept parameter"),
        ({"mushin_status": 1}, "taken"),
        (object(), "cannot be stored"),
        ({"model": print}, "'model' cannot be stored"),
        (np.longdouble(1), "cannot be stored"),
        (None, "is `return` missing"),
        ((0.1, 0.9), "without names"),
        ([{"loss": 1}], "has no 'step'"),
        ([{"step": NAN, "loss": 1}], "finite number"),
        ({"step": [1, 2], "loss": [1.0]}, "1 values of 'loss' for 2 steps"),
        ({"a.b": 1, "a": {"b": 2}}, "two results named 'a.b'"),
        ({"a": [[1], [1, 2]]}, "cannot be stored"),
    ],
)
def test_a_bad_result_stops_the_sweep_at_its_cell(returned, message):
    with pytest.raises(ResultError, match=message):
        dataset_of(1.0, returned, 1.0, on_error="nan", working_dir="w")
    assert_values(mushin.load("w")["mushin_status"], ["completed", "failed", "missing"])


def test_a_name_that_is_a_curve_in_only_some_cells_loses_nothing():
    with pytest.warns(UserWarning, match="other dimensions"):
        ds = dataset_of([{"step": 1, "loss": 0.5}], {"loss": 9.0})
    assert_values(ds["loss"], [[0.5], [NAN]])
    assert_values(ds["loss (scalar)"], [NAN, 9.0])


def test_a_run_without_axes_is_one_cell():
    task = mushin.sweep(lambda x: {"y": x, "text": "a", "nothing": None})
    ds = task.run(x=2)
    assert (ds["y"].dims, ds["y"].item(), ds["nothing"].item()) == ((), 2, None)
    xr.testing.assert_identical(mushin.load(mushin.save(ds, "a.nc")), ds)
    assert task.workflow.to_dataframe()["y"].tolist() == [2]


def test_a_cell_that_logged_no_row_adds_no_variable():
    task = mushin.sweep(lambda rows: {"val": [{"step": at, "loss": 1.0} for at in range(rows)]})
    ds = task.run(rows=multirun([0, 2]))
    assert list(ds) == ["val.loss"]
    assert ds["mushin_padding"].values.tolist() == [[True, True], [False, False]]
