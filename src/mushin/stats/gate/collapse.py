"""Seeds that broke. A sign-flip test is blind to them while they are few."""

import math

import numpy as np

from mushin.stats.estimates import Flags, Floats


def collapsed(baseline: Floats, current: Floats, margin: Floats) -> Flags:
    """Where `current`, which may hold fewer seeds, is far worse than the baseline's worst seed."""
    seeds, slots = baseline.shape
    spread = np.maximum(baseline.std(axis=0, ddof=1), 0.01 * np.abs(baseline.mean(axis=0)))
    # A sample's sd is under e times the true one with a chance near e ** (seeds - 1). So this
    # keeps false alarms from growing with the number of slots.
    widening = max(1, slots / 10) ** (1 / (seeds - 1))
    far = 10 * widening * spread + margin
    beyond: Flags = current > baseline.max(axis=0) + far
    return beyond


def collapses_to_fail(seeds: int) -> int:
    """How many seeds must collapse in one slot: two, and a tenth of all."""
    return max(2, math.ceil(seeds / 10))
