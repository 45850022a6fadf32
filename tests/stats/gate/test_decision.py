import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mushin.core.errors import UsageError
from mushin.stats.gate.decision import Trial
from mushin.stats.gate.rules import Rules
from mushin.stats.gate.signflip import flip, sign_vectors
from mushin.stats.gate.stopping import looks


def judge(baseline, current, curves=None, stop_early=False, **rules):
    """Scores here are accuracies: higher is better."""
    baseline, current = (-np.reshape(each, (len(each), -1)) for each in (baseline, current))
    curves = curves or [1] * baseline.shape[1]
    trial = Trial(baseline, curves, Rules(**rules), stop_early=stop_early)
    return trial.decide(lambda n: current[:n])


def accuracies(seeds, slots=1, draw=0, sd=0.01):
    return 0.9 + sd * np.random.default_rng(draw).standard_normal((seeds, slots))


def test_the_statistics_equal_their_textbook_formulas():
    seeds, curves = 6, [7, 2]
    x = np.random.default_rng(1).standard_normal((seeds, 9)) * np.geomspace(1, 9, 9) + 0.5
    total = (x**2).sum(axis=0)
    starts = [0, 0, 0, 1, 2, 2, 2]
    prior = np.array([np.median(total[start : start + 5]) / seeds for start in starts] + [0, 0])
    borrowed = np.array([4] * 7 + [0] * 2)
    degrees = seeds - 1 + borrowed
    broad, narrow = [], []
    for signs in sign_vectors(seeds, 0.05):
        flipped = signs[:, None] * x
        t = stats.ttest_1samp(flipped, 0).statistic.clip(max=np.sqrt(100 * (seeds - 1)))
        broad.append(np.maximum(t - stats.t.ppf(0.95, seeds - 1), 0).sum())
        variance = ((seeds - 1) * flipped.var(axis=0, ddof=1) + borrowed * prior) / degrees
        u = flipped.mean(axis=0) / np.sqrt(variance / seeds)
        narrow.append(((1 + np.maximum(u, 0) ** 2 / degrees) ** (degrees / 2)).sum())
    combined = sum(np.divide(each, np.sqrt(np.mean(np.square(each)))) for each in (broad, narrow))

    found = flip(x, curves, sign_vectors(seeds, 0.05), 0.05)
    np.testing.assert_allclose(found.broad, broad, atol=1e-9)
    np.testing.assert_allclose(found.combined, combined, rtol=5e-3)


@pytest.mark.parametrize("seeds", [6, 9, 12])
def test_one_slot_gets_the_exact_permutation_test_and_the_paired_t(seeds):
    baseline = accuracies(seeds)[:, 0]
    current = baseline - np.linspace(-0.001, 0.008, seeds)
    exact = stats.permutation_test(
        (baseline - current,), np.mean, permutation_type="samples", alternative="greater"
    )
    decision = judge(baseline, current)
    assert decision.meta_p == pytest.approx(exact.pvalue)
    assert decision.adjusted_p[0] == pytest.approx(exact.pvalue)
    assert decision.p[0] == pytest.approx(
        stats.ttest_rel(baseline, current, alternative="greater").pvalue
    )


def test_of_all_ways_to_swap_runs_at_most_alpha_fail():
    one, other = accuracies(8, 10, draw=1), accuracies(8, 10, draw=2)
    failed = 0
    for swap in itertools.product([False, True], repeat=8):
        swap = np.array(swap)[:, None]
        failed += judge(np.where(swap, one, other), np.where(swap, other, one), [10]).meta_p < 0.05
    assert 10 <= failed <= 13  # 12 of 256 ranks are under 0.05.


@pytest.mark.parametrize(("broken", "seeds"), [(4, 5), (2, 5), (3, 10), (4, 30)])
@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("slots", [1, 200])
def test_a_few_collapsed_seeds_fail(broken, seeds, noise, slots):
    baseline = accuracies(seeds, slots)
    current = baseline + accuracies(seeds, slots, draw=1, sd=noise) - 0.9
    current[-broken:, 0] = 0.1
    decision = judge(baseline, current)
    assert decision.cause is not None
    assert decision.flagged[0]
    assert decision.collapsed[0] == broken


def test_one_collapsed_seed_does_not_fail_but_keeps_the_seeds_running():
    baseline = accuracies(30)
    current = baseline + 0.02
    assert judge(baseline, current, stop_early=True).seeds_run == 10
    current[3] = 0.1
    decision = judge(baseline, current, stop_early=True)
    assert (decision.cause, decision.seeds_run) == (None, 30)
    current[[20, 23]] = 0.1
    decision = judge(baseline, current, stop_early=True)
    assert (decision.cause, decision.seeds_run) == ("collapse", 25)


@pytest.mark.parametrize("seeds", [5, 30])
def test_a_drop_within_the_tolerance_is_no_change(seeds):
    baseline = accuracies(seeds, 4)
    decision = judge(baseline, baseline * (1 - 1e-7))
    assert (decision.cause, decision.meta_p, decision.seeds_changed) == (None, 1, 0)
    assert judge(baseline, baseline * (1 - 1e-7), tolerance=0).cause == "regression"
    assert judge(baseline, baseline * (1 - 1e-5)).cause == "regression"


@pytest.mark.parametrize("seeds", [5, 10, 30])
@pytest.mark.parametrize("level", [0.0, 0.5])
def test_jitter_beside_a_regression_does_not_hide_it(seeds, level):
    baseline = np.column_stack([accuracies(seeds), np.full(seeds, level)])
    current = np.column_stack(
        [accuracies(seeds, draw=1) - 0.05, level + 1e-15 * (-1) ** np.arange(seeds)]
    )
    decision = judge(baseline, current)
    assert decision.cause == "regression"
    assert decision.flagged.tolist() == [True, False]


@pytest.mark.parametrize("seeds", [5, 8, 10, 30])
@pytest.mark.parametrize("steps", [1, 50])
def test_a_gain_beside_a_regression_does_not_hide_it(seeds, steps):
    baseline = accuracies(seeds, 1 + steps)
    current = accuracies(seeds, 1 + steps, draw=1) + np.array([-0.05] + [0.3] * steps)
    decision = judge(baseline, current, [1, steps], stop_early=True)
    assert decision.cause == "regression"
    assert np.flatnonzero(decision.flagged).tolist() == [0]


def test_min_effect_allows_a_small_drop_and_hides_no_large_one():
    baseline = accuracies(5, 20)
    current = baseline - 0.005 + accuracies(5, 20, draw=1, sd=0.002) - 0.9
    assert judge(baseline, current, [20]).cause == "regression"
    assert judge(baseline, current, [20], min_effect=0.01).cause is None
    current[:, 7] -= 0.02
    decision = judge(baseline, current, [20], min_effect=0.01)
    assert decision.cause == "regression"
    assert np.flatnonzero(decision.flagged).tolist() == [7]


def test_min_effect_allows_a_drop_that_would_count_as_a_collapse():
    baseline = accuracies(5, sd=0.001)
    assert judge(baseline, baseline * 0.7, min_effect=0.4).cause is None


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("min_effect", [None, 0.5])
def test_a_non_finite_score_fails_at_the_first_look(bad, min_effect):
    baseline = accuracies(30, 3)
    current = baseline.copy()
    current[2, 1] = bad
    decision = judge(baseline, current, stop_early=True, min_effect=min_effect)
    assert (decision.cause, decision.seeds_run, decision.seeds_changed) == ("non-finite", 10, 1)
    assert decision.flagged.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("shift", "cause", "seeds_run"), [(0, None, 15), (-0.03, "regression", 10), (0.03, None, 10)]
)
def test_a_clear_verdict_stops_early(shift, cause, seeds_run):
    baseline = accuracies(30, 20)
    current = accuracies(30, 20, draw=1) + shift if shift else baseline
    decision = judge(baseline, current, [10, 10], stop_early=True)
    assert (decision.cause, decision.seeds_run) == (cause, seeds_run)


def test_unchanged_seeds_do_not_vouch_for_the_others():
    baseline = accuracies(30)
    current = baseline.copy()
    current[:2] += 0.001
    current[-4:] = 0.1
    assert judge(baseline, current, stop_early=True).cause == "collapse"


def test_looks():
    assert looks(14) == [14]
    assert looks(15) == [10, 15]
    assert looks(30) == [10, 15, 20, 25, 30]
    assert looks(100) == [10, 15, 35, 50, 65, 85, 100]


def test_early_stopping_and_flags_keep_their_level():
    decisions = [
        judge(accuracies(15, 5, draw=2 * n), accuracies(15, 5, draw=2 * n + 1), [5], True)
        for n in range(600)
    ]
    assert 0.03 < np.mean([each.cause is not None for each in decisions]) < 0.07
    assert np.mean([each.flagged.any() for each in decisions]) < 0.07
    assert all((each.meta_p < 0.05) == (each.cause == "regression") for each in decisions)


@given(st.integers(0, 1000), st.sampled_from([5, 13]), st.lists(st.integers(-9, 90), min_size=2))
def test_a_metrics_unit_changes_nothing(draw, seeds, exponents):
    baseline, current = accuracies(seeds, 12, draw), accuracies(seeds, 12, draw + 1) - 0.005
    units = np.repeat(10.0 ** np.array(exponents[:2]), 6)
    plain = judge(baseline, current, [6, 6])
    scaled = judge(baseline * units, current * units, [6, 6])
    assert (scaled.cause, scaled.meta_p) == (plain.cause, plain.meta_p)
    np.testing.assert_allclose(scaled.adjusted_p, plain.adjusted_p)


@pytest.mark.parametrize(
    ("seeds", "alpha"), [(2, 0.3), (5, 0.05), (7, 0.01), (14, 1e-4), (30, 1e-4)]
)
def test_the_fewest_seeds_that_are_accepted_can_fail(seeds, alpha):
    baseline = accuracies(seeds)
    assert judge(baseline, baseline - 0.01, alpha=alpha).cause == "regression"


@pytest.mark.parametrize(("seeds", "alpha"), [(4, 0.05), (5, 1 / 32), (6, 0.01)])
def test_too_few_seeds_are_refused(seeds, alpha):
    with pytest.raises(UsageError, match=f"at least {seeds + 1} seeds"):
        Rules(alpha).require_enough(seeds)


@pytest.mark.parametrize(
    "rules",
    [{"alpha": 0}, {"alpha": 5}, {"alpha": "0.05"}, {"min_effect": -1}, {"tolerance": np.nan}],
)
def test_senseless_rules_are_refused(rules):
    with pytest.raises(UsageError, match=next(iter(rules))):
        Rules(**rules)
