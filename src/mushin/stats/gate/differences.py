"""From two tables of scores to the differences that the test sees."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from mushin.stats.estimates import Floats
from mushin.stats.gate.rules import Rules

# What float64 arithmetic on numbers near 1 leaves behind where the exact result is 0.
_ROUNDING = 1e-14
_CLEAR_P = 0.005
_LIKELY_P = 0.05


def worsening(baseline: Floats, current: Floats, tolerance: float) -> Floats:
    """`current - baseline`, and zero where they differ by rounding alone."""
    difference = current - baseline
    size = np.maximum(np.abs(baseline), np.abs(baseline).mean(axis=0))
    return np.where(np.abs(difference) <= np.maximum(tolerance * size, _ROUNDING), 0.0, difference)


def allowed_drop(baseline: Floats, rules: Rules) -> Floats:
    """The worsening that `min_effect` lets each slot have."""
    margin: Floats = (rules.min_effect or 0.0) * np.abs(baseline.mean(axis=0))
    return margin


def paired_p(differences: Floats) -> Floats:
    """Each slot's one-sided paired t-test for a mean above zero; 1 where nothing changed."""
    seeds = len(differences)
    size = np.abs(differences).max(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = differences / size
        t = scaled.mean(axis=0) / scaled.std(axis=0, ddof=1) * np.sqrt(seeds)
    return np.where(size == 0, 1.0, stdtr(seeds - 1, -t))


def evidence(differences: Floats, curves: Sequence[int], margin: Floats) -> Floats:
    """The differences beyond the margin, with outliers clipped and clear gains left out.

    With its signs flipped, a gain looks like a regression, and would hide a real one beside it.
    """
    if margin.any():
        # Taking the whole margin off a slot that is well inside it would make up such a gain.
        inside = paired_p(margin - differences) < _LIKELY_P
        differences = differences - np.where(
            inside, differences.mean(axis=0).clip(0, margin), margin
        )
    clipped = _clip(differences)
    gain_p = paired_p(-clipped)
    if gain_p.min() < _CLEAR_P / len(gain_p) or _gained_together(clipped, curves):
        clipped[:, gain_p < _LIKELY_P] = 0
    return clipped


def _gained_together(differences: Floats, curves: Sequence[int]) -> bool:
    """Whether a whole curve, or the sum of all, clearly improved."""
    norm = np.hypot.reduce(differences, axis=0)
    unit = differences / np.where(norm > 0, norm, 1)
    by_curve = np.add.reduceat(unit, np.cumsum(curves) - curves, axis=1)
    p = paired_p(-np.column_stack([by_curve, by_curve.sum(axis=1)]))
    return bool(p.min() < _CLEAR_P / len(p))


def _clip(differences: Floats) -> Floats:
    """Limit each slot to 3 times the median size of its non-zero differences."""
    sizes = np.sort(np.abs(differences), axis=0)
    last = len(sizes) - 1
    first = np.minimum((sizes == 0).sum(axis=0), last)
    middle = np.stack([(first + last) // 2, (first + last + 1) // 2])
    limit = 3 * np.take_along_axis(sizes, middle, axis=0).mean(axis=0)
    clipped: Floats = differences.clip(-limit, limit)
    return clipped
