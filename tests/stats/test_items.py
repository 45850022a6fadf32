import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from mushin.stats import items
from mushin.stats.items import Clusters

RNG = np.random.default_rng(0)
EQUAL = RNG.permutation(np.repeat(np.arange(12), 5))
UNEQUAL = RNG.permutation(np.repeat(np.arange(8), [25, 15, 8, 5, 3, 2, 1, 1]))
A, B = RNG.normal(size=(2, 1, 60)) + RNG.normal(size=(2, 1, 12))[..., EQUAL]


def by(test, codes, a=A, b=B):
    return items.item_tests(a, b, Clusters(codes), test=test, alpha=0.05, seed=0)


def test_equal_clusters_agree_with_statsmodels():
    fit = sm.OLS((A - B)[0], np.ones(60)).fit("pinv", "cluster", {"groups": EQUAL}, use_t=True)
    found = by("auto", EQUAL)
    assert found.p_value == pytest.approx(fit.pvalues)
    assert [*found.ci_low, *found.ci_high] == pytest.approx(fit.conf_int()[0])


def test_unequal_clusters_agree_with_the_matrix_form():
    members = (np.arange(8)[:, None] == UNEQUAL).astype(float)
    residual = np.eye(60) - 1 / 60
    rows = []
    for inside in members.astype(bool):
        values, vectors = np.linalg.eigh(residual[np.ix_(inside, inside)])
        rows.append((vectors / np.sqrt(values) @ vectors.T @ residual[inside]).sum(axis=0) / 60)
    rows = np.array(rows)
    spectrum = np.linalg.eigvalsh(rows @ members.T @ members @ rows.T)
    clusters = Clusters(UNEQUAL)
    assert clusters.error(A) == pytest.approx(np.linalg.norm(rows @ A[0]))
    assert clusters.degrees == pytest.approx(spectrum.sum() ** 2 / (spectrum**2).sum())


@pytest.mark.parametrize(
    ("test", "oracle"),
    [
        ("wilcoxon", stats.wilcoxon),
        ("welch", lambda a, b: stats.ttest_ind(a, b, equal_var=False)),
        (
            "permutation",
            lambda a, b: stats.permutation_test([a - b], np.mean, permutation_type="samples"),
        ),
    ],
)
def test_other_tests_take_a_cluster_as_one_observation(test, oracle):
    a, b = (np.bincount(EQUAL, each[0]) / 5 for each in (A, B))
    assert by(test, EQUAL).p_value == pytest.approx(oracle(a, b).pvalue)
    assert by(test, UNEQUAL).mean_diff == pytest.approx(A.mean() - B.mean())


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e200, 0), (1, 1e6)])
def test_p_does_not_change_with_scale_or_offset(scale, offset):
    moved = by("auto", UNEQUAL, A * scale + offset, B * scale + offset)
    assert moved.p_value == pytest.approx(by("auto", UNEQUAL).p_value, rel=1e-6)


@pytest.mark.parametrize("right", [0, 3, 100, 197, 200])
def test_shares_get_wilsons_interval(right):
    scores = (np.arange(200) < right).astype(float)[None]
    found = items.item_estimate(scores, Clusters(np.arange(200)), 0.05, binary=True)
    wanted = proportion_confint(right, 200, method="wilson")
    assert [*found.ci_low, *found.ci_high] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("codes", [np.arange(60), EQUAL])
def test_the_bootstrap_of_a_mean_finds_its_standard_error(codes):
    counts = np.stack([np.stack([A, B]), np.ones((2, 1, 60))], axis=-1)
    clusters, rng = Clusters(codes), np.random.default_rng(0)
    scores = items.bootstrap_scores(counts, lambda s: s[:, 0] / s[:, 1], clusters, 8000, rng)
    found, wanted = items.bootstrap_tests(scores[:1], scores[1:], clusters, 0.05), by("auto", codes)
    assert found.mean_diff == pytest.approx(wanted.mean_diff)
    assert found.error == pytest.approx(wanted.error, rel=0.025)
