"""From tests to verdicts: correct each family of p-values, and say who is better."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mushin.analysis.comparing.findings import Design, Finding
from mushin.stats.corrections import corrected
from mushin.stats.estimates import Flags, Floats


@dataclass(frozen=True)
class Verdicts:
    """One finding's verdicts, as arrays of group × pair.

    Attributes:
        outcome: 1 where a is significantly better, -1 where b is, 0 where neither is shown to
            be, and NaN where there was no test.
        family_size: How many tests the correction counted.
        out_of_reach: True where no scores at all could be significant at this sample size.
    """

    p_value: Floats
    p_corrected: Floats
    outcome: Floats
    family_size: int
    out_of_reach: Flags


def judge(findings: Sequence[Finding], design: Design) -> list[Verdicts]:
    """The verdicts of each finding, in order."""
    families = [findings] if design.family == "table" else [[finding] for finding in findings]
    return [verdicts for family in families for verdicts in _judge_family(family, design)]


def _judge_family(findings: Sequence[Finding], design: Design) -> list[Verdicts]:
    raw = [np.where(finding.judged, finding.differences.p_value, np.nan) for finding in findings]
    every_p = np.concatenate([p.ravel() for p in raw])
    tested = ~np.isnan(every_p)
    least = np.concatenate([finding.differences.least_p.ravel() for finding in findings])
    ends = np.cumsum([p.size for p in raw])[:-1]
    adjusted = np.split(corrected(every_p, design.correction), ends)
    at_best = np.split(corrected(np.where(tested, least, np.nan), design.correction), ends)
    verdicts = []
    for finding, p, flat, best in zip(findings, raw, adjusted, at_best, strict=True):
        p_corrected = flat.reshape(p.shape)
        leaning = finding.differences.sign * (1 if finding.direction == "max" else -1)
        outcome = np.where(np.isnan(p), np.nan, np.where(p_corrected <= design.alpha, leaning, 0))
        hopeless = best.reshape(p.shape) > design.alpha
        verdicts.append(Verdicts(p, p_corrected, outcome, int(tested.sum()), hopeless))
    return verdicts


def against(reference: int, verdicts: Verdicts, design: Design) -> Floats:
    """Group × method: each method's outcome against `reference`, and 0 for the reference."""
    first, second = design.pairs
    outcomes = np.zeros((len(verdicts.outcome), len(design.methods)))
    outcomes[:, first[second == reference]] = verdicts.outcome[:, second == reference]
    outcomes[:, second[first == reference]] = -verdicts.outcome[:, first == reference]
    return outcomes
