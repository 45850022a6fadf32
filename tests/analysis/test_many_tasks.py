import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from mushin.analysis.comparing.comparison import compare
from mushin.core.errors import UsageError


@pytest.fixture
def scores():
    values = (
        np.random.default_rng(0).lognormal(-0.3, 0.3, (2, 6, 5)) * np.array([1, 1.5])[:, None, None]
    )
    return xr.DataArray(
        values, {"method": ["a", "b"], "task": list("uvwxyz"), "seed": range(5)}, name="score"
    )


def tasks_of(data, **options):
    return compare(data).across_tasks(resamples=2000, **options)


def test_each_method_gets_the_four_aggregates(scores):
    found = tasks_of(scores).aggregates().set_index(["statistic", "method"]).estimate
    b = scores.values[1]
    assert found[:, "b"].to_dict() == pytest.approx(
        {
            "iqm": stats.trim_mean(b, 0.25, axis=None),
            "median": np.median(b.mean(axis=1)),
            "mean": b.mean(),
            "optimality_gap": np.maximum(1 - b, 0).mean(),
        }
    )
    assert "6 tasks × 5 seeds; 95% stratified bootstrap" in tasks_of(scores).to_markdown()


def test_intervals_are_reproducible_from_rng(scores):
    first = tasks_of(scores, rng=3).aggregates()
    pd.testing.assert_frame_equal(first.head(2), tasks_of(scores, rng=3).aggregates("iqm"))
    assert not first.equals(tasks_of(scores, rng=4).aggregates())


def test_lower_is_better_is_the_mirror_image(scores):
    up, down = tasks_of(scores), tasks_of((1 - scores).rename("error"))
    high, low = up.aggregates(), down.aggregates()
    np.testing.assert_allclose(
        low[["estimate", "ci_low"]][:6], 1 - high[["estimate", "ci_high"]][:6]
    )
    np.testing.assert_allclose(low.estimate[6:], high.estimate[6:])
    assert (
        down.probability_of_improvement().estimate[0]
        == up.probability_of_improvement().estimate[0]
        < 0.3
    )
    assert down.profile([0.2]).estimate.tolist() == up.profile([0.8]).estimate.tolist()


def test_scores_can_be_normalized(scores):
    sizes = xr.DataArray(np.arange(1, 7) * 100.0, {"task": scores.task})
    ranges = {task: (5, 5 + size) for task, size in sizes.to_series().items()}
    raw = tasks_of((scores * sizes + 5).rename("score"), normalize=ranges)
    pd.testing.assert_frame_equal(raw.aggregates(), tasks_of(scores).aggregates())
    with pytest.raises(UsageError, match=r"normalize\['v'\]"):
        tasks_of(scores, normalize={"u": (0, 1)})


def test_steps_stay_apart(scores):
    curves = (scores * xr.DataArray([1, 2], {"step": [10, 20]})).rename("score")
    found = compare(curves, at="all").across_tasks(resamples=200).aggregates("mean")
    assert found.step.tolist() == [10, 10, 20, 20]
    np.testing.assert_allclose(found.estimate, curves.mean(["task", "seed"]).T.values.ravel())


def test_methods_may_differ_in_runs_but_a_methods_tasks_may_not(scores):
    tidy = scores.to_dataframe().reset_index()
    assert "4 to 5 seeds" in tasks_of(tidy.query("method == 'a' or seed < 4")).note
    with pytest.raises(UsageError, match="'a' has 4 seeds on task='u'"):
        tasks_of(tidy.iloc[1:])
