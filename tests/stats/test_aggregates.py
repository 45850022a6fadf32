import numpy as np
import pytest
from scipy import stats

from mushin.stats import aggregates

SCORES = np.random.default_rng(0).lognormal(-0.3, 0.4, (7, 5)) * np.arange(1, 8)[:, None] / 4
ORACLES = {
    "iqm": lambda x: stats.trim_mean(x.reshape(*x.shape[:-2], -1), 0.25, axis=-1),
    "median": lambda x: np.median(x.mean(axis=-1), axis=-1),
    "mean": lambda x: x.mean(axis=(-2, -1)),
    "optimality_gap": lambda x: 1 - np.minimum(x, 1).mean(axis=(-2, -1)),
}


def draws():
    return {"resamples": 8000, "alpha": 0.05, "rng": np.random.default_rng(1)}


def scipy_interval(rows, statistic):
    """Scipy resamples each of several samples on its own, which is the stratified bootstrap."""
    found = stats.bootstrap(list(rows), statistic, n_resamples=8000, method="percentile", rng=2)
    return found.confidence_interval


@pytest.mark.parametrize("name", ORACLES)
def test_aggregates_and_their_intervals_equal_scipy(name):
    point, *interval = aggregates.aggregate(SCORES, [name], target=1, **draws())[:, 0]
    assert point == pytest.approx(ORACLES[name](SCORES))
    low, high = scipy_interval(SCORES, lambda *rows, axis: ORACLES[name](np.stack(rows, axis=-2)))
    assert interval == pytest.approx([low, high], abs=0.05 * (high - low))


def test_probability_of_improvement_is_the_mean_u_statistic():
    a, b = SCORES.round(1), (SCORES[:, :4] * 0.8).round(1)

    def chance(*rows, axis):
        wins = [
            stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic
            for x, y in zip(rows[:7], rows[7:], strict=True)
        ]
        return np.mean(wins, axis=0) / 20

    point, *interval = aggregates.improvement(a, b, **draws())
    assert point == pytest.approx(chance(*a, *b, axis=-1))
    assert interval == pytest.approx(scipy_interval([*a, *b], chance), abs=0.012)


def test_a_profile_is_the_share_of_runs_above_each_threshold():
    point, *interval = aggregates.profile(SCORES, np.array([0.0, 0.7, 99.0]), **draws())
    assert point == pytest.approx([1, (SCORES > 0.7).mean(), 0])
    oracle = scipy_interval(SCORES, lambda *rows, axis: (np.stack(rows, -2) > 0.7).mean((-2, -1)))
    assert [end[1] for end in interval] == pytest.approx(oracle, abs=1.01 / SCORES.size)


def test_one_run_has_no_interval():
    found = aggregates.aggregate(SCORES[:, :1], ["mean"], target=1, **draws())[:, 0]
    assert list(np.isnan(found)) == [False, True, True]
