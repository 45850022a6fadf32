import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mushin.stats.estimates import estimate
from mushin.stats.pairwise import TESTS, pair_tests

# Student (1908): extra hours of sleep of ten patients under two drugs; R's `sleep` data.
SLEEP = (
    [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
    [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
)
# Darwin's cross- minus self-fertilised plants, in eighths of an inch, as Fisher (1935) used them.
DARWIN = [49, -67, 8, 16, 6, 23, 28, 41, 14, 29, 56, 24, 75, 60, -48]


def run(a, b, test, **options):
    a, b = np.atleast_2d(a).astype(float), np.atleast_2d(b).astype(float)
    width = max(a.shape[1], b.shape[1])
    a, b = (np.pad(x, [(0, 0), (0, width - x.shape[1])], constant_values=np.nan) for x in (a, b))
    return pair_tests(a, b, test=test, alpha=0.05, **options)


def samples(n_a, n_b, rows=6):
    rng = np.random.default_rng(n_a * 100 + n_b)
    return rng.normal(0.4, 1, (rows, n_a)), rng.normal(0, 2, (rows, n_b))


@pytest.mark.parametrize(
    ("test", "p", "low", "high"),
    [
        ("paired", 0.002833, -2.4598858, -0.7001142),
        ("welch", 0.07939, -3.3654832, 0.2054832),
        ("ttest_ind", 0.07919, -3.363874, 0.203874),
    ],
)
def test_students_sleep_data(test, p, low, high):
    found = run(*SLEEP, test)
    assert found.p_value[0] == pytest.approx(p, rel=2e-4)
    assert [found.mean_diff[0], found.ci_low[0], found.ci_high[0]] == pytest.approx(
        [-1.58, low, high], abs=1e-6
    )


def test_darwins_plants():
    nothing = np.zeros(15)
    assert run(DARWIN, nothing, "paired").p_value[0] == pytest.approx(0.0497, abs=5e-5)
    assert run(DARWIN, nothing, "wilcoxon").p_value[0] == pytest.approx(0.04126, abs=5e-6)
    # Fisher counted 1,726 of the 32,768 arrangements. At this size ours are drawn at random.
    assert run(DARWIN, nothing, "permutation").p_value[0] == pytest.approx(1726 / 32768, abs=0.005)


@pytest.mark.parametrize(("n_a", "n_b"), [(2, 2), (5, 5), (3, 9), (30, 12)])
@pytest.mark.parametrize("test", ["welch", "ttest_ind"])
def test_independent_t_tests_equal_scipy(test, n_a, n_b):
    a, b = samples(n_a, n_b)
    found, oracle = run(a, b, test), stats.ttest_ind(a, b, axis=1, equal_var=test == "ttest_ind")
    np.testing.assert_allclose(found.p_value, oracle.pvalue)
    np.testing.assert_allclose([found.ci_low, found.ci_high], oracle.confidence_interval())
    pooled_t = stats.ttest_ind(a, b, axis=1).statistic
    np.testing.assert_allclose(found.effect_size, pooled_t * np.sqrt(1 / n_a + 1 / n_b))


@pytest.mark.parametrize("n", [2, 5, 30])
def test_the_paired_t_test_and_the_interval_of_a_mean_equal_scipy(n):
    a, b = samples(n, n)
    found, oracle = run(a, b, "ttest_rel"), stats.ttest_rel(a, b, axis=1)
    np.testing.assert_allclose(found.p_value, oracle.pvalue)
    np.testing.assert_allclose([found.ci_low, found.ci_high], oracle.confidence_interval())
    np.testing.assert_allclose(found.effect_size, oracle.statistic / np.sqrt(n))
    mean = estimate(a, 0.1)
    interval = stats.ttest_1samp(a, 0, axis=1).confidence_interval(0.9)
    np.testing.assert_allclose([mean.ci_low, mean.ci_high], interval)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("n", [6, 20, 60])
def test_wilcoxon_equals_scipy(n, ties):
    a, b = samples(n, n)
    if ties:
        a[:3], b[:3] = a[:3].round(), b[:3].round()
    oracle = [stats.wilcoxon(x, y).pvalue for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(run(a, b, "wilcoxon").p_value, oracle)


@pytest.mark.parametrize(("n_a", "n_b"), [(4, 4), (3, 8), (7, 20), (15, 15)])
def test_mann_whitney_equals_scipy(n_a, n_b):
    a, b = samples(n_a, n_b)
    if n_b > 10:
        a[:3], b[:3] = a[:3].round(), b[:3].round()
    oracle = [stats.mannwhitneyu(x, y).pvalue for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(run(a, b, "mannwhitney").p_value, oracle)


def test_small_tied_samples_get_an_exact_mann_whitney_p():
    a, b = [1, 2, 2, 3, 5], [2, 5, 5, 6, 7]
    oracle = stats.mannwhitneyu(a, b, method=stats.PermutationMethod())
    assert run(a, b, "mannwhitney").p_value[0] == pytest.approx(oracle.pvalue)


@pytest.mark.parametrize(("n_a", "n_b", "paired"), [(6, 6, True), (5, 5, False), (3, 7, False)])
def test_permutation_tests_equal_scipy(n_a, n_b, paired):
    a, b = samples(n_a, n_b)

    def statistic(x, y, axis):
        t = (
            stats.ttest_rel(x, y, axis)
            if paired
            else stats.ttest_ind(x, y, axis=axis, equal_var=False)
        )
        return np.abs(t.statistic)

    kind = "samples" if paired else "independent"
    oracle = stats.permutation_test(
        (a, b), statistic, permutation_type=kind, alternative="greater", axis=1
    )
    np.testing.assert_allclose(run(a, b, "permutation", labelled=paired).p_value, oracle.pvalue)


def test_a_large_permutation_test_is_reproducible_and_near_welch():
    a, b = samples(40, 25)
    p = run(a, b, "permutation", seed=1).p_value
    np.testing.assert_allclose(p, run(a, b, "welch").p_value, atol=0.02)
    np.testing.assert_array_equal(p, run(a, b, "permutation", seed=1).p_value)
    assert (p != run(a, b, "permutation", seed=2).p_value).any()


def test_auto_pairs_only_the_samples_whose_seeds_match():
    a, b = samples(5, 5, rows=2)
    a[1, 0] = np.nan
    found = run(a, b, "auto")
    assert list(found.test) == ["paired", "welch"]
    oracle = [stats.ttest_rel(a[0], b[0]), stats.ttest_ind(a[1, 1:], b[1], equal_var=False)]
    np.testing.assert_allclose(found.p_value, [each.pvalue for each in oracle])


@pytest.mark.parametrize("test", TESTS)
@given(
    scores=st.lists(st.integers(0, 9), min_size=12, max_size=12),
    change=st.sampled_from([(1e-9, 0), (1, 1e6), (0.1, 0.7), (1e200, 0), (1e-200, 0)]),
)
def test_p_does_not_change_with_scale_or_offset(test, scores, change):
    a, b = np.reshape(scores, (2, 6))
    scale, offset = change
    moved = run(a * scale + offset, b * scale + offset, test).p_value[0]
    assert moved == pytest.approx(run(a, b, test).p_value[0], rel=1e-6)


@pytest.mark.parametrize("test", TESTS)
def test_rounding_is_no_difference(test):
    assert run([0.1 + 0.2] * 8, [0.3] * 8, test).p_value[0] == 1


def test_a_deterministic_baseline_gives_the_one_sample_test():
    ours = [0.91, 0.93, 0.92, 0.95, 0.9]
    for test in ("auto", "welch"):
        assert run(ours, [0.9] * 5, test).p_value[0] == pytest.approx(
            stats.ttest_1samp(ours, 0.9).pvalue
        )


@pytest.mark.parametrize("test", ["paired", "welch", "ttest_ind"])
@pytest.mark.parametrize("n", [2, 3, 5])
def test_scores_without_spread_get_barnards_exact_p(test, n):
    found = run([0.9] * n, [0.49] * n, test)
    assert found.p_value[0] == pytest.approx(stats.barnard_exact([[n, 0], [0, n]]).pvalue)
    assert (found.ci_low[0] > 0) == (n > 2)


def test_a_steady_lead_of_many_gaps_is_significant():
    assert run([0.9, 0.91, 0.92], [0.49, 0.5, 0.51], "auto").p_value[0] < 1e-4


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("test", ["auto", "welch"])
@pytest.mark.parametrize("n", [2, 3, 4])
def test_chance_ties_of_a_coarse_metric_are_no_wins(n, test, dtype):
    right = np.random.default_rng(0).normal(90, 1, (2, 12_000, n)).round()
    p = run(*(right / 100).astype(dtype), test).p_value
    assert (p <= 0.05).mean() < 0.055
    assert (p.reshape(-1, 12).min(axis=1) <= 0.05 / 12).mean() < 0.05


@pytest.mark.parametrize(
    ("test", "n_a", "n_b"),
    [
        ("auto", 5, 5),
        ("auto", 5, 9),
        ("wilcoxon", 12, 12),
        ("permutation", 6, 6),
        ("permutation", 6, 9),
    ],
)
def test_false_alarms_and_coverage_by_simulation(test, n_a, n_b):
    rng = np.random.default_rng(0)
    found = run(rng.normal(0, 1, (4000, n_a)), rng.normal(0, 1.5, (4000, n_b)), test)
    assert 0.02 < (found.p_value <= 0.05).mean() < 0.06
    assert 0.94 < ((found.ci_low < 0) & (found.ci_high > 0)).mean() < 0.965
