"""The test statistic under every sign vector: a flip swaps one seed's baseline and current run."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from mushin.stats.estimates import Flags, Floats

_NEIGHBOURS = 5
_BORROWED_DEGREES = 4
# Equal differences, common in a metric that counts, would have an infinite t and drown the rest.
_LEAST_BROAD_RESIDUAL = 1e-2
_LEAST_NARROW_RESIDUAL = 1e-4
_TIE = 1e-9


@functools.lru_cache(maxsize=4)
def sign_vectors(seeds: int, alpha: float) -> Floats:
    """Rows of ±1, the first all +1: every such row if there are few, else a fixed sample."""
    rows = max(4096, math.ceil(20 / alpha))
    if 2**seeds <= rows:
        flips = np.arange(2**seeds)[:, None] >> np.arange(seeds) & 1
    else:
        # Unlike a Generator's methods, a bit generator's stream is the same in every NumPy.
        bits = np.random.PCG64(0).random_raw(rows * seeds) >> np.uint64(63)
        flips = bits.reshape(rows, seeds).astype(np.int64)
        flips[0] = 0
    signs: Floats = 1.0 - 2.0 * flips
    signs.flags.writeable = False
    return signs


@dataclass(frozen=True)
class Flipped:
    """The statistics of each sign vector; the first is the observed one."""

    broad: Floats
    """How far the slots' t exceed the critical value, summed."""
    combined: Floats
    """`broad` plus a statistic that finds one bad slot among many, each on its own scale."""
    adjusted_p: Floats
    """For each slot, the share of sign vectors whose worst slot is at least as bad."""


def flip(differences: Floats, curves: Sequence[int], signs: Floats, alpha: float) -> Flipped:
    """Compute the statistics of `differences`, whose curves have the lengths `curves`."""
    seeds, slots = differences.shape
    norm = np.hypot.reduce(differences, axis=0)
    moved = norm > 0
    if not moved.any():
        return Flipped(np.zeros(len(signs)), np.zeros(len(signs)), np.ones(slots))
    neighbours, borrowed = (values[moved] for values in _neighbours(norm, curves))
    # Both statistics are functions of the cosine between a sign vector and a slot's differences.
    unit = differences[:, moved] / (norm[moved] * math.sqrt(seeds))
    prior = borrowed * (neighbours / norm[moved]) ** 2 / seeds
    shrink = 1 / (1 + _LEAST_NARROW_RESIDUAL + prior)
    power = -(seeds - 1 + borrowed) / 2
    critical = float(stdtrit(seeds - 1, 1 - alpha))

    broad, log_narrow, worst = np.empty((3, len(signs)))
    observed = np.zeros(slots)
    rows = _rows_at_a_time(unit.shape[1])
    for start in range(0, len(signs), rows):
        block = slice(start, start + rows)
        squared = np.square(np.maximum(unit.T @ signs[block].T, 0))
        broad[block] = _excess_t(squared, seeds, critical)
        log_terms = power[:, None] * np.log(1 - squared * shrink[:, None])
        worst[block] = log_terms.max(axis=0)
        if start == 0:
            observed[moved] = log_terms[:, 0]
        log_terms -= worst[block]
        log_narrow[block] = worst[block] + np.log(np.exp(log_terms, out=log_terms).sum(axis=0))
    narrow = np.exp(log_narrow - log_narrow.max())
    return Flipped(broad, _by_rms(broad) + _by_rms(narrow), share_at_least(worst, observed))


def at_least(values: Floats, bar: float) -> Flags:
    """Which of `values` reach `bar`, rounding aside."""
    return values >= bar * (1 - _TIE)


def share_at_least(values: Floats, bars: Floats) -> Floats:
    """For each of `bars`, the share of `values` that reach it, rounding aside."""
    return 1 - np.searchsorted(np.sort(values), bars * (1 - _TIE)) / len(values)


def _rows_at_a_time(slots: int) -> int:
    """Blocks too small for BLAS to use threads, or else few: threads stall on a busy machine."""
    return max(16, (2**13 if slots <= 512 else 2**19) // slots)


def _excess_t(squared_cosine: Floats, seeds: int, critical: float) -> Floats:
    """Sum `max(0, t - critical)` down each column, computing only the few t that count."""
    columns = squared_cosine.shape[1]
    beyond = np.flatnonzero(squared_cosine > critical**2 / (critical**2 + seeds - 1))
    explained = squared_cosine.ravel()[beyond]
    # With very few seeds, the usual floor would hold t under the critical value.
    floor = min(_LEAST_BROAD_RESIDUAL, (seeds - 1) / (2 * critical + 1) ** 2)
    t = np.sqrt((seeds - 1) * explained / np.maximum(1 - explained, floor))
    return np.bincount(beyond % columns, t - critical, columns).astype(np.float64)


def _neighbours(norm: Floats, curves: Sequence[int]) -> tuple[Floats, Floats]:
    """The median norm of each slot's nearest steps, and the degrees of freedom that it adds."""
    lengths = np.repeat(curves, curves)
    first = np.repeat(np.cumsum(curves) - curves, curves)
    long = lengths >= _NEIGHBOURS
    starts = (np.arange(len(norm)) - _NEIGHBOURS // 2).clip(first, first + lengths - _NEIGHBOURS)
    median = np.zeros_like(norm)
    windows = norm[starts[long, None] + np.arange(_NEIGHBOURS)]
    median[long] = np.sort(windows, axis=1)[:, _NEIGHBOURS // 2]
    # Steps that did not move say nothing of the noise in one that did.
    return median, np.where(median > 0, float(_BORROWED_DEGREES), 0.0)


def _by_rms(values: Floats) -> Floats:
    rms = math.sqrt(np.mean(np.square(values)))
    return values / rms if rms else values
