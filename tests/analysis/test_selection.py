import numpy as np
import pytest
import xarray as xr

from mushin.analysis.comparing.comparison import compare
from mushin.analysis.comparing.selection import select_best
from mushin.analysis.files import load, save
from mushin.core.errors import IncompleteSweepError, UsageError
from mushin.core.names import STATUS


@pytest.fixture
def ds():
    """Validation favours 0.01 for a and 0.1 for b; the test set would choose otherwise."""
    noise = np.random.default_rng(0).normal(0, 0.001, (2, 2, 4, 4, 3))
    val = np.array([[1, 3, 2, 0], [1, 2, 5, 0]])[:, :, None, None] * np.arange(3) + noise[0]
    test = np.array([[9, 1, 2, 3], [9, 2, 4, 3]])[:, :, None, None] + noise[1]
    dims = ("method", "lr", "seed", "step")
    coords = {
        "method": ["a", "b"],
        "lr": [0.001, 0.01, 0.1, 1.0],
        "seed": range(4),
        "step": range(3),
    }
    status = (dims[:3], np.full((2, 4, 4), "completed"))
    return xr.Dataset({"val": (dims, val), "test": (dims, test)}, coords | {STATUS: status})


def test_each_method_gets_its_own_best(ds):
    for data in (ds, ds.to_dataframe().reset_index()):
        best = select_best(data, over="lr", on="val")
        assert best["test"].dims == ("method", "seed", "step")
        assert best["lr"].to_series().to_dict() == {"a": 0.01, "b": 0.1}
        np.testing.assert_array_equal(best["test"][1], ds["test"][1, 2])
    assert ds["val"].attrs == {}


def test_several_hyperparameters_are_chosen_together(ds):
    wide = xr.concat([ds, ds * 2], xr.DataArray(["relu", "gelu"], dims="activation"))
    best = select_best(wide, over=["lr", "activation"], on="val")
    assert (best["lr"].values.tolist(), best["activation"].values.tolist()) == (
        [0.01, 0.1],
        ["gelu"] * 2,
    )


def test_a_sweep_of_one_method(ds):
    best = select_best(ds.isel(method=0, drop=True), over="lr", on="val")
    assert (best["lr"].item(), best["val"].dims) == (0.01, ("seed", "step"))


def test_a_choice_at_the_edge_is_said(ds):
    with pytest.warns(UserWarning, match=r"edge of its grid: 1.0 for method='a'"):
        best = select_best(ds.isel(lr=[1, 3, 0, 2]), over="lr", on="min:val")
    assert "edge of its grid" in compare(best).to_markdown()


def test_the_edge_is_that_of_each_methods_own_grid(ds):
    rows = ds.to_dataframe().reset_index().query("method == 'b' or lr >= 0.01")
    with pytest.warns(UserWarning, match=r"edge of its grid: 0.01 for method='a'\."):
        best = select_best(rows, over="lr", on="val")
    assert "The best of 3 to 4 settings" in " ".join(compare(best).notes)


def test_the_step_can_be_chosen_too(ds):
    ds["val"][..., 1] *= 3
    best = select_best(ds, over=["lr", "step"], on="val")
    assert (best["lr"].values.tolist(), best["step"].values.tolist()) == ([0.01, 0.1], [1, 1])
    assert compare(best).summary()["mean"][2:].tolist() == pytest.approx([1, 4], abs=0.01)


def test_no_verdict_on_the_scores_that_chose(ds):
    best = select_best(ds, over="lr", on="val")
    assert compare(best).comparisons[["significant", "test"]].values.tolist() == [
        [False, "not tested"],
        [True, "paired"],
    ]
    for data in (
        best["val"],
        best.isel(seed=[0, 1]),
        best.rename(val="other"),
        load(save(best, "b.nc")),
    ):
        result = compare(data)
        assert np.isnan(result.comparisons.p_value[0])
        assert "There is no verdict on" in result.to_markdown()


def test_no_verdict_on_other_metrics_of_the_split_that_chose(ds):
    others = ["min:Validation/loss", "f1_val", "test_loss", "eval_loss", "value_loss"]
    ds = ds.rename(val="val_accuracy").assign(dict.fromkeys(others, ds["test"]))
    found = compare(select_best(ds, over="lr", on="val_accuracy")).comparisons
    assert found.metric[found.p_value.isna()].tolist() == ["val_accuracy", *others[:2]]
    fresh = select_best(ds, over="lr", on="val_accuracy", seeds=[0])
    assert compare(fresh).comparisons.p_value.notna().all()


def test_choosing_on_other_seeds_removes_the_false_wins():
    noise = np.random.default_rng(0).normal(size=(2000, 2, 20, 10))
    noise[:, 0] = noise[:, 0, :1]  # The baseline has nothing to choose from.
    ds = xr.DataArray(noise, dims=("trial", "method", "lr", "seed"), name="score")
    ds = ds.assign_coords(method=["base", "tuned"], lr=list("abcdefghijklmnopqrst"), seed=range(10))

    def wins(best):
        return (compare(best, correction="none").comparisons.better == "tuned").mean()

    naive = select_best(ds.isel(seed=slice(5)), over="lr", on="score")
    assert wins(naive.drop_attrs()) > 0.1
    assert wins(naive) == 0
    assert 0.015 < wins(select_best(ds, over="lr", on="score", seeds=range(5))) < 0.035


def test_a_candidate_that_diverged_or_failed_is_never_chosen(ds):
    ds["val"][0, 1, 2, -1] = np.nan
    assert select_best(ds, over="lr", on="val")["lr"].values.tolist() == [0.1, 0.1]
    ds[STATUS].values[1, 2, 0] = "failed"
    with pytest.raises(IncompleteSweepError):
        select_best(ds, over="lr", on="val")
    best = select_best(ds, over="lr", on="val", allow_incomplete=True)
    assert best["lr"].values.tolist() == [0.1, 0.01]
    ds["val"][0, :, 0] = np.inf
    with pytest.raises(UsageError, match="No lr has a finite 'val' on every seed for method='a'"):
        select_best(ds, over="lr", on="val", allow_incomplete=True)


def test_a_tuned_method_beside_an_untuned_one_still_gets_no_verdict(ds):
    tuned = select_best(ds.isel(method=1, drop=True), over="lr", on="val")
    result = compare({"base": ds.isel(method=0, lr=0), "tuned": tuned})
    assert result.comparisons.test.tolist() == ["not tested", "paired"]
    assert result.data["lr"].values.tolist() == [0.001, 0.1]


def test_the_footnote_says_where_a_curve_chose_unless_at_its_end():
    scores = np.random.default_rng(0).random((2, 2, 3, 2))
    dims = ("method", "model", "seed", "step")
    coords = {"method": ["a", "b"], "model": ["x", "y"], "step": [10, 20]}
    ds = xr.Dataset({"val": (dims, scores), "test": (dims, scores**2)}, coords)
    for at, words in [(10, "chosen by val at step 10, on"), ("final", "chosen by val, on")]:
        assert words in " ".join(compare(select_best(ds, over="model", on="val", at=at)).notes)
