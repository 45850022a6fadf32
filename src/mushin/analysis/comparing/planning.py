"""How many seeds the next experiment needs, from the spread in this one."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mushin.analysis.comparing.findings import Design, Finding
from mushin.analysis.comparing.frames import pair_columns, tidy
from mushin.analysis.comparing.verdicts import Verdicts
from mushin.core.errors import UsageError
from mushin.stats.estimates import Floats
from mushin.stats.power import detectable_shift, sample_size

_UNPAIRED = ("welch", "ttest_ind", "mannwhitney", "permutation")


def plan_seeds(
    judged: Sequence[tuple[Finding, Verdicts]],
    design: Design,
    difference: float | None,
    power: float,
) -> pd.DataFrame:
    """The frame that `BenchmarkResult.seeds_needed` describes."""
    if not design.alpha < power < 1:
        raise UsageError(f"power={power!r} must be a chance above alpha and below 1, such as 0.8.")
    if difference is not None and not 0 < abs(difference) < math.inf:
        raise UsageError(f"difference={difference!r} must be a finite number other than 0.")
    columns = []
    for finding, verdicts in judged:
        found = finding.differences
        # Bonferroni's level is the one at which Holm and Benjamini-Hochberg find a lone effect.
        alpha = design.alpha / (1 if design.correction == "none" else max(verdicts.family_size, 1))
        wanted = np.abs(found.mean_diff if difference is None else np.array(float(difference)))
        spread, degrees_each = _one_seed(finding, design)
        with np.errstate(invalid="ignore", divide="ignore"):
            effect = np.where(wanted == 0, 0.0 * spread, wanted / spread)
        needed = sample_size(effect, degrees_each, alpha, power)
        detectable = detectable_shift(found.degrees, alpha, power) * found.error
        pair = pair_columns(finding, design)
        del pair["mean_diff"]
        columns.append(
            pair
            | {
                "difference": wanted,
                "seeds_needed": np.maximum(needed, _fewest(finding, alpha)),
                "n": np.minimum(found.n_a, found.n_b),
                "detectable": np.where(found.least_p > alpha, np.inf, detectable),
            }
        )
    return tidy([finding for finding, _ in judged], columns, after="metric")


def _one_seed(finding: Finding, design: Design) -> tuple[Floats, Floats]:
    """The difference's standard error with one seed each, and the degrees that a seed adds."""
    found, (first, second) = finding.differences, design.pairs
    std_a, std_b = finding.estimates.std[:, first], finding.estimates.std[:, second]
    unpaired = np.isin(found.test, _UNPAIRED)
    with np.errstate(invalid="ignore", divide="ignore"):
        apart = np.hypot(std_a, std_b)
        welch = np.nan_to_num(1 / ((std_a / apart) ** 4 + (std_b / apart) ** 4), nan=2.0)
        paired = found.degrees / (found.n_a - 1)
    # Without any spread the effect size is infinite, and only the test knows its error.
    own = unpaired & ~np.isinf(found.effect_size)
    spread = np.where(own, apart, found.error * np.sqrt(np.minimum(found.n_a, found.n_b)))
    return spread, np.where(found.test == "ttest_ind", 2.0, np.where(unpaired, welch, paired))


def _fewest(finding: Finding, alpha: float) -> Floats:
    """Below this many seeds, a rank or permutation test cannot reach `alpha` at all."""
    found = finding.differences
    paired = next(n for n in itertools.count(2) if 2.0 ** (1 - n) <= alpha)
    unpaired = next(n for n in itertools.count(2) if 2 / math.comb(2 * n, n) <= alpha)
    fewest = np.where(np.isin(found.test, _UNPAIRED), unpaired, paired)
    return np.where(found.least_p > 0, fewest, 2.0)
