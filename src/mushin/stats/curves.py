"""One number from each curve. Steps lie along the last axis."""

import numpy as np

from mushin.stats.estimates import Counts, Flags, Floats


def last_index(logged: Flags) -> Counts:
    """Where each curve was last logged; the last place for a curve that never was."""
    return np.asarray(logged.shape[-1] - 1 - logged[..., ::-1].argmax(axis=-1))


def mean_height(steps: Floats, values: Floats, logged: Flags, start: float, stop: float) -> Floats:
    """The area under each curve's logged points from `start` to `stop`, over that distance.

    It is not finite if one of the points that it rests on is not.
    """
    grid = steps[(steps >= start) & (steps <= stop)]
    heights = np.full(values.shape[:-1], np.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        for run in map(tuple, np.argwhere(logged.any(axis=-1))):
            own = logged[run]
            line = np.interp(grid, steps[own], values[run][own])
            heights[run] = np.trapezoid(line, grid) / (stop - start)
    return heights
