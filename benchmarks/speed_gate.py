"""The time for a verdict, beside pybench's published loop over sign vectors."""

import timeit

import numpy as np
import xarray as xr
from harness import Row
from scipy import stats

from mushin.gate import check


def pybench_loop(baseline, current):
    """One pass over the differences for each of up to 4,096 sign vectors."""
    worse = (baseline - current).reshape(len(baseline), -1)
    seeds = len(worse)
    critical = stats.t.ppf(0.95, seeds - 1)

    def severity(differences):
        t = differences.mean(axis=0) / differences.std(axis=0, ddof=1) * np.sqrt(seeds)
        return np.maximum(t - critical, 0).sum()

    rng, observed = np.random.default_rng(0), severity(worse)
    flips = (rng.choice([-1.0, 1.0], (seeds, 1)) for _ in range(min(2**seeds, 4096)))
    return np.mean([severity(signs * worse) >= observed for signs in flips])


def row(seeds, metrics, steps, goal):
    baseline, current = np.random.default_rng(0).normal(10, 1, (2, seeds, metrics, steps))
    datasets = [
        xr.Dataset({f"metric_{n}": (("seed", "step"), run[:, n]) for n in range(metrics)})
        for run in (baseline, current)
    ]
    return Row(
        f"A verdict on {seeds} seeds × {metrics * steps:,} slots",
        min(timeit.repeat(lambda: check(*datasets), number=1, repeat=5)),
        "pybench's loop",
        min(timeit.repeat(lambda: pybench_loop(baseline, current), number=1, repeat=3)),
        goal,
    )


def rows():
    yield row(30, 4, 50, goal=1)
    yield row(30, 4, 500, goal=None)
    yield row(5, 2, 2, goal=None)
