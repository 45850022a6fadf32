"""Arithmetic on curves that may have gaps. Steps lie along the last axis."""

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


def filled_between(steps: Floats, values: Floats) -> Floats:
    """The curves with straight lines across their gaps; their ends stay where they are."""
    filled, known = values.copy(), ~np.isnan(values)
    for run in map(tuple, np.argwhere(known.any(axis=-1) & ~known.all(axis=-1))):
        own = known[run]
        filled[run] = np.interp(steps, steps[own], values[run][own], left=np.nan, right=np.nan)
    return filled
