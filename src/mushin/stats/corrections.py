"""Corrections for making many comparisons."""

import numpy as np

from mushin.stats.estimates import Floats

CORRECTIONS = ("holm", "bonferroni", "fdr_bh", "none")


def corrected(p_values: Floats, correction: str) -> Floats:
    """Adjusted p-values for one family. A NaN is an untested pair: it stays, and does not count."""
    tested = np.flatnonzero(~np.isnan(p_values))
    order = tested[np.argsort(p_values[tested])]
    rising, size = p_values[order], len(order)
    if correction == "holm":
        rising = np.maximum.accumulate(rising * np.arange(size, 0, -1))
    elif correction == "bonferroni":
        rising = rising * size
    elif correction == "fdr_bh":
        rising = np.minimum.accumulate((rising * size / np.arange(1, size + 1))[::-1])[::-1]
    elif correction != "none":
        raise ValueError(f"unknown correction {correction!r}")
    adjusted = np.full(p_values.shape, np.nan)
    adjusted[order] = np.minimum(rising, 1.0)
    return adjusted
