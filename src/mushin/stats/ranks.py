"""Rank tests on many samples at once. Each row is one complete sample.

scipy picks an exact or an approximate p once for a whole batch, so rows with ties are set apart:
a row's p must not depend on its neighbours.
"""

import math

import numpy as np

from mushin.stats.estimates import Floats, rounding_of
from mushin.stats.permutations import MOST_ARRANGEMENTS, shuffle_test, sign_flip_test


def wilcoxon(a: Floats, b: Floats, rng: np.random.Generator) -> tuple[Floats, float, Floats]:
    """The signed-rank test, without zero differences: p, the least possible p, and the sign."""
    from scipy import stats

    n = a.shape[1]
    sizes = np.concatenate([np.zeros((len(a), 1)), np.abs(a - b)], axis=1)
    signed = np.sign(a - b) * _levels(sizes, rounding_of(a, b))[:, 1:]
    zeros = (signed == 0).sum(axis=1, keepdims=True)
    ranks = np.sign(signed) * (stats.rankdata(np.abs(signed), axis=1) - zeros)
    if 2**n <= MOST_ARRANGEMENTS:
        p, _ = sign_flip_test(ranks, rng)
    else:
        p = np.ones(len(a))
        levels = np.abs(signed).max(axis=1)
        for rows, method in ((levels == n, "auto"), ((levels > 0) & (levels < n), "asymptotic")):
            if rows.any():
                p[rows] = stats.wilcoxon(signed[rows], axis=1, method=method).pvalue
    return p, 2.0 ** (1 - n), np.sign(ranks.sum(axis=1))


def mann_whitney(a: Floats, b: Floats, rng: np.random.Generator) -> tuple[Floats, float, Floats]:
    """The Mann-Whitney U test: p, the least possible p, and the sign."""
    from scipy import stats

    n_a, n = a.shape[1], a.shape[1] + b.shape[1]
    levels = _levels(np.concatenate([a, b], axis=1), rounding_of(a, b))
    ranks = stats.rankdata(levels, axis=1)
    ranks_a, ranks_b = ranks[:, :n_a], ranks[:, n_a:]
    count = math.comb(n, n_a)
    if count <= MOST_ARRANGEMENTS:
        p, _ = shuffle_test(ranks_a, ranks_b, rng, studentised=False)
    else:
        p = np.ones(len(a))
        top = levels.max(axis=1)
        for rows, method in ((top == n - 1, "auto"), ((top > 0) & (top < n - 1), "asymptotic")):
            if rows.any():
                test = stats.mannwhitneyu(ranks_a[rows], ranks_b[rows], axis=1, method=method)
                p[rows] = test.pvalue
    return p, 2 / count, np.sign(ranks_a.mean(axis=1) - ranks_b.mean(axis=1))


def _levels(rows: Floats, noise: Floats) -> Floats:
    """Number each row's values from 0 up. 0.3 - 0.2 ties with 0.2 - 0.1, as at any other scale."""
    order = np.argsort(rows, axis=1)
    rises = np.diff(np.take_along_axis(rows, order, axis=1), axis=1) > noise[:, None]
    levels = np.zeros(rows.shape)
    np.put_along_axis(levels, order[:, 1:], rises.cumsum(axis=1), axis=1)
    return levels
