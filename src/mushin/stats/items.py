"""Statistics over the items of an evaluation set, which may come in clusters.

Items lie along the last axis of scores, and none is missing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from mushin.stats.differences import Difference, t_test
from mushin.stats.estimates import Counts, Estimate, Flags, Floats, moments, rounding_of, t_quantile
from mushin.stats.pairwise import ALWAYS_PAIRED, pair_tests

BOOTSTRAP = "bootstrap of paired items"
_FEW = 20
_BLOCK = 1 << 22  # Numbers held at once.


@dataclass(frozen=True)
class Clusters:
    """Which items belong together. Independent items are each a cluster of one.

    Attributes:
        codes: Each item's cluster, numbered from 0 without gaps.
    """

    codes: Counts

    @cached_property
    def shares(self) -> Floats:
        """Each cluster's share of the items."""
        return np.bincount(self.codes) / len(self.codes)

    @property
    def count(self) -> int:
        """How many clusters there are."""
        return len(self.shares)

    def totals(self, values: Floats, axis: int = -1) -> Floats:
        """The sum of each cluster's values."""
        if self.count == len(self.codes):
            return values
        order = np.argsort(self.codes, kind="stable")
        starts = np.searchsorted(self.codes[order], np.arange(self.count))
        return np.add.reduceat(values.take(order, axis), starts, axis)

    @cached_property
    def degrees(self) -> float:
        """Satterthwaite's degrees of freedom for `error`, were a cluster's items all alike.

        Equal clusters give one less than their count. A few large ones give far less.
        """
        shares = self.shares
        if shares.min() == shares.max():
            return self.count - 1.0
        # The corrected residuals' covariance is diag(own) + sides @ core @ sides.T.
        own = shares**2 / (1 - shares)
        sides = np.stack([shares, shares**2], axis=1) / np.sqrt(1 - shares)[:, None]
        core = np.array([[np.sum(shares**2), -1.0], [-1.0, 0.0]])
        shared = np.sum(sides @ core * sides, axis=1)
        small = core @ sides.T @ sides
        squares = own @ own + 2 * own @ shared + np.trace(small @ small)
        return max(1.0, float(np.sum(own + shared) ** 2 / squares))

    def error(self, scores: Floats) -> Floats:
        """The cluster-robust standard error of the mean, with Bell and McCaffrey's correction."""
        _, mean, std = moments(scores)
        if self.count < 2:
            return np.full_like(mean, np.nan)
        unit = np.where(std > 0, std, 1.0)[..., None]
        residuals = self.totals((scores - mean[..., None]) / unit) / len(self.codes)
        return np.asarray(std * np.sqrt(np.sum(residuals**2 / (1 - self.shares), axis=-1)))


def item_estimate(scores: Floats, clusters: Clusters, alpha: float, *, binary: Flags) -> Estimate:
    """Each mean over items. Shares of `binary` outcomes get Wilson's interval, others Student's."""
    n, mean, std = moments(scores)
    error, quantile = clusters.error(scores), t_quantile(np.array(clusters.degrees), alpha)
    with np.errstate(all="ignore"):
        # As many independent trials as would give this error. Ten right of ten is not 1 ± 0.
        pull = quantile**2 / np.where(error > 0, mean * (1 - mean) / error**2, clusters.count)
        centre = (mean + pull / 2) / (1 + pull)
        margin = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    low = np.where(binary, np.clip(centre - margin, 0, mean), mean - quantile * error)
    high = np.where(binary, np.clip(centre + margin, mean, 1), mean + quantile * error)
    return Estimate(n, mean, std, low, high)


def item_tests(
    a: Floats, b: Floats, clusters: Clusters, *, test: str, alpha: float, seed: int
) -> Difference:
    """Test each row of `a` against the same row of `b`, by the name of a test."""
    if clusters.count == len(clusters.codes):
        return pair_tests(a, b, test=test, alpha=alpha, seed=seed)
    plain = pair_tests(a, b, test="paired", alpha=alpha)
    error = clusters.error(a - b)
    error[error <= rounding_of(a, b)] = 0.0
    found = _t_test("paired", plain.mean_diff, error, clusters, alpha)
    found = replace(found, effect_size=plain.effect_size)
    if test in ("auto", "paired", "ttest_rel"):
        return found
    paired = test in (*ALWAYS_PAIRED, "permutation")
    x, y = (_one_a_cluster(each, clusters, centred=not paired) for each in (a, b))
    other = pair_tests(x, y, test=test, alpha=alpha, seed=seed)
    if not paired:
        return replace(other, n_a=found.n_a, n_b=found.n_b, effect_size=found.effect_size)
    return replace(
        found, test=other.test, p_value=other.p_value, sign=other.sign, least_p=other.least_p
    )


def _one_a_cluster(scores: Floats, clusters: Clusters, *, centred: bool) -> Floats:
    """A number for each cluster, such that their mean is the mean over items."""
    # Differences are flipped about 0. Scores must not vary with the size of their cluster.
    centre = scores.mean(axis=-1, keepdims=True) if centred else 0.0
    return centre + clusters.totals(scores - centre) * (clusters.count / len(clusters.codes))


def _t_test(name: str, mean: Floats, error: Floats, clusters: Clusters, alpha: float) -> Difference:
    n = np.full(mean.shape, len(clusters.codes))
    degrees = np.full(mean.shape, clusters.degrees)
    return t_test(name, mean, error, degrees, spread=error * np.sqrt(n), n_a=n, n_b=n, alpha=alpha)


def differing(a: Floats, b: Floats, clusters: Clusters) -> Counts:
    """In how many clusters each row of `a` differs from that of `b`."""
    apart = np.abs(a - b) > rounding_of(a, b)[..., None]
    return np.asarray(np.count_nonzero(clusters.totals(apart.astype(float)), axis=-1))


def no_surer_than_signs(found: Difference, differing: Counts) -> Difference:
    """Where few clusters are `differing`, raise p to the chance that all lean one way by luck.

    A t-test would take four items that differ, all in favour of one system, for a win.
    """
    floor = np.where(differing <= _FEW, np.minimum(1.0, np.exp2(1.0 - differing)), 0.0)
    return replace(found, p_value=np.maximum(found.p_value, floor))


def bootstrap_scores(
    counts: Floats,
    finish: Callable[[Floats], Floats],
    clusters: Clusters,
    resamples: int,
    rng: np.random.Generator,
) -> Floats:
    """Method × (1 + resamples): each corpus score, then that of each resampled corpus.

    Args:
        counts: Method × seed × item × count; a corpus score depends on their sums over items.
        finish: Turns rows of such sums into scores.
        clusters: The units that are drawn. All methods and seeds get the same draws.
        resamples: How many corpora to draw.
        rng: Draws them.
    """
    methods, seeds, items, width = counts.shape
    runs = {run.tobytes(): run for run in counts.reshape(-1, items, width)}  # Seeds often agree.
    totals = clusters.totals(np.hstack(list(runs.values())), axis=0)
    sums, size = [totals.sum(axis=0, keepdims=True)], clusters.count
    height = max(1, _BLOCK // size)
    for start in range(0, resamples, height):
        drawn = rng.integers(size, size=(min(height, resamples - start), size))
        weights = np.array([np.bincount(row, minlength=size) for row in drawn], dtype=float)
        sums.append(weights @ totals)
    scores = dict(zip(runs, map(finish, np.hsplit(np.vstack(sums), len(runs))), strict=True))
    each = np.array([scores[run.tobytes()] for run in counts.reshape(-1, items, width)])
    return np.asarray(each.reshape(methods, seeds, -1).mean(axis=1))


def bootstrap_estimate(scores: Floats, clusters: Clusters, alpha: float) -> Estimate:
    """The estimates from `bootstrap_scores`: a t interval on the bootstrap's standard error."""
    found = _t_test(BOOTSTRAP, scores[..., 0], _bootstrap_error(scores, clusters), clusters, alpha)
    std = found.error * np.sqrt(found.n_a)
    return Estimate(found.n_a, found.mean_diff, std, found.ci_low, found.ci_high)


def bootstrap_tests(a: Floats, b: Floats, clusters: Clusters, alpha: float) -> Difference:
    """Test rows of `bootstrap_scores` against each other.

    Counting resamples instead would put a floor under p that a correction multiplies.
    """
    gaps = np.where(np.abs(a - b) > rounding_of(a, b)[..., None], a - b, 0.0)
    return _t_test(BOOTSTRAP, gaps[..., 0], _bootstrap_error(gaps, clusters), clusters, alpha)


def _bootstrap_error(scores: Floats, clusters: Clusters) -> Floats:
    _, _, std = moments(scores[..., 1:])
    if clusters.count < 2:
        return np.full_like(std, np.nan)
    # The bootstrap's variance is too small by the factor that `Clusters.error` corrects.
    weights = clusters.shares**2
    return np.asarray(std * np.sqrt(np.sum(weights / (1 - clusters.shares)) / weights.sum()))


def moves_with_seed(differences: Floats, clusters: Clusters, level: float = 0.001) -> Flags:
    """Whether seeds shift all clusters together, by an F-test on seed × item `differences`."""
    table = clusters.totals(differences)
    seeds, units = table.shape
    if min(seeds, units) < 2:
        return np.array(False)
    within = table - table.mean(axis=0)
    shifts = within.mean(axis=1, keepdims=True)
    between = units * np.sum(shifts**2) / (seeds - 1)
    rest = np.sum((within - shifts) ** 2) / ((seeds - 1) * (units - 1))
    critical = special.fdtri(seeds - 1, (seeds - 1) * (units - 1), 1 - level)
    return np.array(between > critical * rest and np.ptp(shifts) > 1e-9 * np.abs(table).max())
