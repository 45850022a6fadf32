"""Test two methods' samples by the name of a test."""

from dataclasses import fields, replace

import numpy as np

from mushin.stats.differences import Difference, independent_t, paired_t
from mushin.stats.estimates import Flags, Floats, quick_to_reduce, rounding_of
from mushin.stats.permutations import shuffle_test, sign_flip_test
from mushin.stats.ranks import mann_whitney, wilcoxon

TESTS = (
    "auto",
    "welch",
    "paired",
    "ttest_rel",
    "ttest_ind",
    "wilcoxon",
    "mannwhitney",
    "permutation",
)
ALWAYS_PAIRED = ("paired", "ttest_rel", "wilcoxon")


def pair_tests(
    a: Floats, b: Floats, *, test: str, alpha: float, labelled: bool = True, seed: int = 0
) -> Difference:
    """Test each sample of `a` against the same one of `b`.

    Args:
        a: Samples along the last axis, with NaN where there is no score.
        b: The same shape.
        test: One of `TESTS`. `"auto"` and `"permutation"` pair the samples whose scores stand in
            the same places, and so never depend on the scores themselves.
        alpha: The intervals cover `1 - alpha`. They are t intervals whatever the test.
        labelled: Whether the same place in `a` and `b` means the same seed.
        seed: For permutation tests too large to be exact.
    """
    a, b = quick_to_reduce(a), quick_to_reduce(b)
    if test in ("auto", "permutation") and labelled:
        paired = (np.isnan(a) == np.isnan(b)).all(axis=-1)
    else:
        paired = np.full(a.shape[:-1], test in ALWAYS_PAIRED)
    if paired.all() or not paired.any():
        return _tested(a, b, test, alpha, seed, paired=bool(paired.all()))
    result = _tested(a, b, test, alpha, seed, paired=True)
    others = _tested(a[~paired], b[~paired], test, alpha, seed, paired=False)
    for field in fields(Difference):
        whole = np.array(getattr(result, field.name))  # Two fields may be one array.
        whole[~paired] = getattr(others, field.name)
        result = replace(result, **{field.name: whole})
    return result


def _tested(
    a: Floats, b: Floats, test: str, alpha: float, seed: int, *, paired: bool
) -> Difference:
    if paired:
        by_t = paired_t(a, b, alpha)
    else:
        by_t = independent_t(a, b, alpha, pooled=test == "ttest_ind")
    if test not in ("wilcoxon", "mannwhitney", "permutation"):
        return by_t
    if paired:
        a, b = np.where(np.isnan(b), np.nan, a), np.where(np.isnan(a), np.nan, b)
    p, least_p, sign = np.full_like(by_t.p_value, np.nan), by_t.least_p.copy(), by_t.sign.copy()
    testable = ~np.isnan(by_t.p_value)
    for n_a, n_b in np.unique(np.stack([by_t.n_a[testable], by_t.n_b[testable]], 1), axis=0):
        rows = testable & (by_t.n_a == n_a) & (by_t.n_b == n_b)
        x, y = _packed(a, rows, n_a), _packed(b, rows, n_b)
        rng = np.random.default_rng(seed)
        if test != "permutation":
            p[rows], least_p[rows], sign[rows] = (wilcoxon if paired else mann_whitney)(x, y, rng)
        elif paired:
            differences = np.where(np.abs(x - y) > rounding_of(x, y)[:, None], x - y, 0.0)
            p[rows], least_p[rows] = sign_flip_test(differences, rng)
        else:
            p[rows], least_p[rows] = shuffle_test(x, y, rng)
    if test == "permutation":
        p[testable & (by_t.mean_diff == 0)] = 1.0  # Only rounding told the samples apart.
        test = "paired_permutation" if paired else test
    names = np.full(p.shape, test, dtype=object)
    return replace(by_t, test=names, p_value=p, least_p=least_p, sign=sign)


def _packed(samples: Floats, rows: Flags, n: int) -> Floats:
    chosen = samples[rows]
    return np.asarray(chosen[~np.isnan(chosen)].reshape(-1, n))
