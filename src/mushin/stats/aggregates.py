"""Aggregates over many tasks, with stratified bootstrap intervals.

These are the measures of Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the
Statistical Precipice". Scores are task × run and complete, and higher is better. Each function
returns the estimate, the interval's lower end and its upper end, stacked along the first axis.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mushin.stats.estimates import Counts, Floats

_BLOCK = 1 << 16  # Scores resampled at once: few enough to stay in the processor's cache.


def _iqm(scores: Floats, target: float) -> Floats:
    pooled = np.sort(scores.reshape(len(scores), -1), axis=1)
    cut = pooled.shape[1] // 4
    return np.asarray(pooled[:, cut : pooled.shape[1] - cut].mean(axis=1))


STATISTICS: dict[str, Callable[[Floats, float], Floats]] = {
    "iqm": _iqm,
    "median": lambda scores, target: np.median(scores.mean(axis=2), axis=1),
    "mean": lambda scores, target: scores.mean(axis=(1, 2)),
    "optimality_gap": lambda scores, target: np.maximum(target - scores, 0).mean(axis=(1, 2)),
}
"""Each takes resample × task × run, and the score that counts as optimal."""


def aggregate(
    scores: Floats,
    names: Sequence[str],
    *,
    target: float,
    resamples: int,
    alpha: float,
    rng: np.random.Generator,
) -> Floats:
    """The named `STATISTICS`, as 3 × statistic."""

    def statistics(batch: Floats) -> Floats:
        return np.stack([STATISTICS[name](batch, target) for name in names], axis=1)

    flat = scores.ravel()
    draws = [statistics(flat.take(places)) for places in _places(scores, resamples, rng)]
    return _with_interval(statistics(scores[None])[0], draws, alpha, runs=scores.shape[1])


def profile(
    scores: Floats, thresholds: Floats, *, resamples: int, alpha: float, rng: np.random.Generator
) -> Floats:
    """The share of runs above each threshold, as 3 × threshold."""
    above = (scores.reshape(-1, 1) > thresholds) / scores.size
    draws = [
        _tallies(places).reshape(len(places), -1) @ above
        for places in _places(scores, resamples, rng)
    ]
    return _with_interval(above.sum(axis=0), draws, alpha, runs=scores.shape[1])


def improvement(
    a: Floats, b: Floats, *, resamples: int, alpha: float, rng: np.random.Generator
) -> Floats:
    """The chance that a run of `a` beats a run of `b` on a random task; a tie counts half."""
    wins = (np.sign(a[:, :, None] - b[:, None, :]) + 1) / 2
    height = max(1, _BLOCK // max(a.size, b.size))
    draws = []
    for of_a, of_b in zip(
        _places(a, resamples, rng, height), _places(b, resamples, rng, height), strict=True
    ):
        against = _tallies(of_a).transpose(1, 0, 2) @ wins
        draws.append(np.einsum("trb,rtb->r", against, _tallies(of_b)) / wins.size)
    return _with_interval(np.asarray(wins.mean()), draws, alpha, runs=min(wins.shape[1:]))


def _places(
    scores: Floats, resamples: int, rng: np.random.Generator, height: int | None = None
) -> Iterator[Counts]:
    """Batches of resample × task × run: places in the flat scores, drawn within each task."""
    runs = scores.shape[1]
    starts = np.arange(scores.size).reshape(scores.shape) // runs * runs
    height = height or max(1, _BLOCK // scores.size)
    for done in range(0, resamples, height):
        shape = (min(height, resamples - done), *scores.shape)
        yield starts + rng.integers(runs, size=shape, dtype=np.uint32)


def _tallies(places: Counts) -> Floats:
    """How often each resample drew each score."""
    apart = places + np.arange(0, places.size, places[0].size)[:, None, None]
    return np.bincount(apart.ravel(), minlength=places.size).reshape(places.shape).astype(float)


def _with_interval(point: Floats, draws: list[Floats], alpha: float, *, runs: int) -> Floats:
    low, high = np.quantile(np.concatenate(draws), [alpha / 2, 1 - alpha / 2], axis=0)
    if runs < 2:  # Resampling one run shows no spread, which is not the same as there being none.
        low = high = np.full_like(point, np.nan)
    return np.stack([point, low, high])
