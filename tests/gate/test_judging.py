import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from mushin import IncompleteSweepError
from mushin.core.errors import UsageError
from mushin.gate import Verdict, check


def runs(draw=0, seeds=6):
    noise = np.random.default_rng(draw).normal(0, 0.005, (2, 2, seeds, 3))
    dims = ("method", "seed", "step")
    return xr.Dataset(
        {"accuracy": (dims, 0.9 + noise[0]), "min:loss": (dims, 0.3 + noise[1])},
        {"method": ["adam", "sgd"], "seed": np.arange(seeds), "step": [10, 20, 30]},
    )


def padded(data, name, where):
    mask = xr.zeros_like(data[name], dtype=bool)
    mask.loc[where] = True
    data[name] = data[name].where(~mask).assign_attrs(mushin_padding="mushin_padding")
    return data.assign_coords(mushin_padding=mask)


def test_the_same_results_pass():
    verdict = check(runs(), runs())
    assert isinstance(verdict, Verdict)
    assert verdict
    assert (verdict.passed, verdict.meta_p, verdict.seeds_changed) == (True, 1, 0)
    assert verdict.slots["change"].tolist() == [0] * 12


def test_the_table_names_the_slot_that_got_worse():
    baseline, current = runs(), runs(1)
    where = {"method": "sgd", "step": 20}
    current["min:loss"].loc[where] += 0.08
    verdict = check(baseline, current)
    assert not verdict
    assert verdict.reason == "Worse than the baseline: min:loss[method='sgd']@20."
    (slot,) = verdict.slots.query("flagged").to_dict("records")
    before, after = baseline["min:loss"].loc[where], current["min:loss"].loc[where]
    assert (slot["metric"], slot["method"], slot["step"]) == ("min:loss", "sgd", 20)
    assert slot["baseline"] == pytest.approx(before.mean())
    assert slot["current_sd"] == pytest.approx(after.std(ddof=1))
    assert slot["change"] == pytest.approx(1 - after.mean() / before.mean())
    assert str(verdict).startswith("FAIL   2 metrics   1/12 slots flagged\nmeta-p=0.016")


def test_a_lower_loss_and_a_higher_accuracy_pass():
    current = runs(1)
    current["min:loss"] -= 0.1
    current["accuracy"] += 0.05
    verdict = check(runs(), current)
    assert (verdict.passed, verdict.meta_p) == (True, 1)
    assert (verdict.slots["change"] > 0).all()


def test_results_are_paired_by_label_not_position():
    baseline, current = runs(seeds=14), runs(1, seeds=14) - 0.002
    backwards = {dim: slice(None, None, -1) for dim in baseline.dims}
    expected = check(baseline, current)
    for pair in [
        (baseline, current.isel(backwards).transpose()),
        (baseline.isel(backwards), current),
    ]:
        verdict = check(*pair)
        assert verdict.meta_p == expected.meta_p
        assert verdict.slots.sort_index().equals(expected.slots.sort_index())


def test_a_collapse_is_given_as_the_reason():
    current = runs(seeds=5)
    current["accuracy"].loc[{"seed": [0, 1, 2, 3]}] = 0.1
    verdict = check(runs(seeds=5), current)
    assert not verdict.passed
    assert verdict.reason.startswith("4 of 5 seeds collapsed")


def test_a_new_nan_fails_and_one_in_the_baseline_is_refused():
    broken = runs()
    broken["accuracy"].loc[{"method": "sgd", "seed": 2, "step": 30}] = np.nan
    verdict = check(runs(), broken, min_effect=0.1)
    assert verdict.reason == "1 of 6 seeds gave NaN or inf: accuracy[method='sgd']@30."
    with pytest.raises(UsageError, match=r"accuracy\[method='sgd'\]@30 \(seed 2\)"):
        check(broken, runs())


def test_a_run_that_diverged_and_ended_early_fails():
    current = padded(runs(), "min:loss", {"seed": 1, "step": 30})
    with pytest.raises(UsageError, match=r"lacks: min:loss\[method='adam'\]@30 \(seed 1\)"):
        check(runs(), current)
    current["min:loss"].loc[{"seed": 1, "step": 20}] = np.inf
    assert "NaN or inf" in check(runs(), current).reason


def test_what_cannot_be_judged_is_named():
    baseline = padded(runs(), "accuracy", {"method": "adam", "seed": 1, "step": 30})
    baseline["optimizer"] = ("seed", ["x"] * 6)
    baseline["bleu"] = baseline["min:loss"].isel(step=0, drop=True).where(baseline.method == "sgd")
    verdict = check(baseline, baseline.assign(f1=baseline.seed * 0.1))
    assert verdict.passed
    assert verdict.added == ("f1",)
    assert verdict.notes == (
        "Not judged (not a number by seed): optimizer.",
        "Not judged (the baseline is NaN): bleu[method='adam'].",
        "Not judged (some seeds have no score): accuracy[method='adam']@30.",
        "Not judged (new since the baseline): f1.",
    )
    assert "bleu[method='sgd']" in str(verdict)


def test_giving_a_metric_its_direction_keeps_its_baseline():
    baseline, current = runs().rename({"min:loss": "loss"}), runs()
    current["min:loss"] += 0.05
    assert check(baseline, current).slots["flagged"].sum() == 6


def test_a_data_array_of_booleans_is_judged():
    solved = xr.DataArray([True] * 8, dims="seed")
    assert not check(solved, ~solved).passed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ds: ds.assign_coords(seed=ds.seed + 1), "baseline has: 0.*current has: 6"),
        (lambda ds: ds.assign_coords(seed=[0, 0, 1, 2, 3, 4]), "seed=0 twice"),
        (lambda ds: ds.rename(seed="run"), "no 'seed' dimension"),
        (lambda ds: ds.drop_vars("accuracy"), "lacks: accuracy"),
        (lambda ds: ds.sel(step=[10, 20]), "lacks: .*@30"),
        (lambda ds: ds.sel({"method": ["adam"]}), "lacks: .*'sgd'"),
        (lambda ds: ds.rename({"min:loss": "loss"}), "'min:loss' if lower.*'max:loss' if higher"),
        (lambda ds: "current.nc", "must be a Dataset"),
    ],
)
def test_runs_that_do_not_match_are_refused(change, message):
    with pytest.raises(UsageError, match=message):
        check(runs(), change(runs()))


def test_too_few_seeds_and_failed_cells_are_refused():
    with pytest.raises(UsageError, match="at least 5 seeds"):
        check(runs(seeds=4), runs(seeds=4))
    failed = runs().assign_coords(mushin_status=("seed", ["completed"] * 5 + ["failed"]))
    with pytest.raises(IncompleteSweepError):
        check(runs(), failed)


def test_the_plot_draws_the_worst_curves_and_marks_their_flagged_slots():
    baseline, current = (each.rename({"accuracy": "$a_$"}) for each in (runs(), runs(1)))
    current["$a_$"].loc[{"method": "sgd", "step": 20}] -= 0.08
    figure = check(baseline, current).plot(most=1)
    figure.canvas.draw()
    (axes,) = figure.axes
    before, _, marks = axes.lines
    np.testing.assert_allclose(before.get_ydata(), baseline["$a_$"].loc["sgd"].mean("seed"))
    assert marks.get_xdata().tolist() == [20]
    plt.close(figure)


def test_a_long_table_shows_the_worst_slots():
    baseline = xr.DataArray(np.random.default_rng(0).random((6, 100)), dims=("seed", "step"))
    text = str(check(baseline, baseline - 0.5 * (baseline.step == 77)))
    assert "(80 more slots)" in text
    assert [line.split()[1] for line in text.splitlines() if "✗" in line] == ["77"]


def test_a_word_among_the_scores_counts_as_nan():
    broken = runs().astype(object)
    broken["accuracy"][0, 2, 1] = "diverged"
    verdict = check(runs(), broken)
    assert not verdict.passed
    assert "1 of 6 seeds gave NaN or inf: accuracy[method='adam']@20" in verdict.reason
    with pytest.raises(UsageError, match="cannot hold NaN"):
        check(broken, runs())


def test_wide_characters_keep_the_table_aligned():
    data = runs().rename({"accuracy": "精度"}).isel(method=0, step=0, drop=True)
    *_, narrow, wide = str(check(data, data)).splitlines()
    assert len(narrow) == len(wide) + 2
