"""Permutation tests on many samples at once. Each row is one complete sample."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from mushin.stats.estimates import Floats

MOST_ARRANGEMENTS = 20_000
"""Up to this many arrangements are all tried; beyond it, this many are drawn at random."""

_BLOCK = 1 << 20  # Numbers held at once.
_TIE = 1e-7  # Statistics of standardised scores this close differ only by rounding.


def sign_flip_test(differences: Floats, rng: np.random.Generator) -> tuple[Floats, float]:
    """The p of each row's mean difference, and the least p that is possible."""
    n = differences.shape[1]
    exact = 2**n <= MOST_ARRANGEMENTS
    scaled = _standardised(differences)
    patterns = ((np.arange(2**n)[:, None] >> np.arange(n)) & 1) if exact else None

    def arrangements(start: int, stop: int) -> Floats:
        drawn = (
            rng.integers(2, size=(stop - start, n)) if patterns is None else patterns[start:stop]
        )
        return 2.0 * drawn - 1

    p = _p_values(
        scaled,
        lambda rows, signs: np.abs(rows @ signs.T),
        observed=np.ones(n),
        arrangements=arrangements,
        count=2**n if exact else None,
    )
    return p, max(2.0 ** (1 - n), 0 if exact else 1 / (MOST_ARRANGEMENTS + 1))


def shuffle_test(
    a: Floats, b: Floats, rng: np.random.Generator, *, studentised: bool = True
) -> tuple[Floats, float]:
    """The p of each row's difference in means, and the least p that is possible.

    Welch's t as the statistic errs less when the variances and the sizes both differ.
    """
    n_a, n_b = a.shape[1], b.shape[1]
    count = math.comb(n_a + n_b, n_a)
    exact = count <= MOST_ARRANGEMENTS
    pooled = np.concatenate([a, b], axis=1)
    pooled = pooled - pooled[:, :1]
    pooled = _standardised(pooled - pooled.mean(axis=1, keepdims=True))
    observed = np.repeat([1.0, 0.0], [n_a, n_b])
    choices = np.array(list(itertools.combinations(range(n_a + n_b), n_a))) if exact else None

    def arrangements(start: int, stop: int) -> Floats:
        if choices is None:
            return rng.permuted(np.tile(observed, (stop - start, 1)), axis=1)
        members = np.zeros((stop - start, n_a + n_b))
        np.put_along_axis(members, choices[start:stop], 1.0, axis=1)
        return members

    def statistic(rows: Floats, members: Floats) -> Floats:
        total = rows @ members.T  # The other group's is its negative, as the rows are centred.
        if not studentised or n_a == n_b:  # With equal sizes, t orders them in the same way.
            return np.abs(total)
        squares_a = np.square(rows) @ members.T
        squares_b = np.square(rows).sum(axis=1, keepdims=True) - squares_a
        variance = (squares_a - total**2 / n_a) / (n_a * (n_a - 1))
        variance += (squares_b - total**2 / n_b) / (n_b * (n_b - 1))
        squared = (total / n_a + total / n_b) ** 2
        # This rises with |t|, and stays finite where neither group varies.
        return np.asarray(np.sqrt(squared / np.maximum(squared + variance, 1e-300)))

    p = _p_values(pooled, statistic, observed, arrangements, count if exact else None)
    least = (2 if n_a == n_b else 1) / count
    return p, max(least, 0 if exact else 1 / (MOST_ARRANGEMENTS + 1))


def _standardised(rows: Floats) -> Floats:
    largest = np.abs(rows).max(axis=1, keepdims=True)
    return np.asarray(rows / np.where(largest > 0, largest, 1.0))


def _p_values(
    rows: Floats,
    statistic: Callable[[Floats, Floats], Floats],
    observed: Floats,
    arrangements: Callable[[int, int], Floats],
    count: int | None,
) -> Floats:
    """The share of all `count` arrangements, or of random ones, as extreme as the observed."""
    tried = count or MOST_ARRANGEMENTS
    threshold = statistic(rows, observed[None]) - _TIE
    extreme = np.zeros(len(rows))
    width = max(1, min(tried, _BLOCK // rows.shape[1]))
    height = max(1, _BLOCK // width)
    for start in range(0, tried, width):
        batch = arrangements(start, min(start + width, tried))
        for top in range(0, len(rows), height):
            part = slice(top, top + height)
            extreme[part] += np.count_nonzero(statistic(rows[part], batch) >= threshold[part], 1)
    # The observed arrangement counts among random ones, which keeps p valid and above 0.
    return extreme / tried if count else (extreme + 1) / (tried + 1)
