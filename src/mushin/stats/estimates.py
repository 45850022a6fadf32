"""Means and their intervals.

Throughout `stats`, a sample lies along the last axis, and NaN marks a place without a score.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Estimate:
    """Arrays of one shape. One score gives no `std` and no interval, and none gives no `mean`."""

    n: Counts
    mean: Floats
    std: Floats
    ci_low: Floats
    ci_high: Floats


def estimate(samples: Floats, alpha: float) -> Estimate:
    """The mean of each sample, with Student's two-sided `1 - alpha` interval."""
    n, mean, std = moments(samples)
    with np.errstate(invalid="ignore", divide="ignore"):
        margin = t_quantile(n.astype(float) - 1, alpha) * std / np.sqrt(n)
    return Estimate(n, mean, std, mean - margin, mean + margin)


def moments(samples: Floats) -> tuple[Counts, Floats, Floats]:
    """The size, mean and standard deviation of each sample."""
    samples = quick_to_reduce(samples)
    present = ~np.isnan(samples)
    n = present.sum(axis=-1)
    # Measuring from a member makes a constant sample's spread exactly 0, and measuring in units
    # of the range keeps the squares of 1e200 and 1e-200 in range.
    origin = np.fmax.reduce(samples, axis=-1, keepdims=True, initial=np.nan)
    offsets = np.where(present, samples - origin, 0.0)
    unit = -offsets.min(axis=-1, keepdims=True, initial=0.0)
    unit[unit == 0] = 1.0
    offsets /= unit
    with np.errstate(invalid="ignore", divide="ignore"):
        centre = offsets.sum(axis=-1) / n
        squares = np.square(np.where(present, offsets - centre[..., None], 0.0)).sum(axis=-1)
        std = np.where(n > 1, np.sqrt(squares / (n - 1)), np.nan) * unit[..., 0]
    return n, origin[..., 0] + centre * unit[..., 0], std


def quick_to_reduce(samples: Floats) -> Floats:
    """The same samples: numpy is slow along a short axis unless it is outermost in memory."""
    if samples.shape[-1] > 32:
        return samples
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(samples, -1, 0)), 0, -1)


def t_quantile(degrees: Floats, alpha: float) -> Floats:
    """The critical value of a two-sided t-test; NaN without degrees of freedom."""
    distinct, places = np.unique(degrees, return_inverse=True)  # Few differ, and each is slow.
    quantiles = -special.stdtrit(np.where(distinct > 0, distinct, np.nan), alpha / 2)
    return np.asarray(quantiles[places].reshape(np.shape(degrees)))


def rounding_of(a: Floats, b: Floats) -> Floats:
    """How far apart two results from these samples can be through rounding alone."""
    largest = np.maximum(
        np.fmax.reduce(np.abs(a), axis=-1, initial=0.0),
        np.fmax.reduce(np.abs(b), axis=-1, initial=0.0),
    )
    return np.asarray(4 * np.finfo(np.float64).eps * largest)
