"""The verdict on paired runs, from all seeds or from as few as settle it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mushin.stats.estimates import Flags, Floats
from mushin.stats.gate import stopping
from mushin.stats.gate.collapse import collapsed, collapses_to_fail
from mushin.stats.gate.differences import (
    allowed_drop,
    evidence,
    paired_p,
    worsening,
)
from mushin.stats.gate.rules import Rules
from mushin.stats.gate.signflip import Flipped, at_least, flip, share_at_least, sign_vectors

Cause = Literal["non-finite", "collapse", "regression"]


@dataclass(frozen=True)
class Decision:
    """A verdict, and for each slot the figures behind it."""

    cause: Cause | None
    """Why it failed; None for a pass."""
    meta_p: float
    seeds_run: int
    seeds_changed: int
    p: Floats
    adjusted_p: Floats
    flagged: Flags
    non_finite: NDArray[np.int64]
    """How many seeds gave NaN or inf."""
    collapsed: NDArray[np.int64]
    """How many seeds were far worse than the baseline's worst."""


class Trial:
    """One run on trial against a baseline.

    Every sign vector meets the same early stops as the observed one, which keeps the level.

    Args:
        baseline: Finite scores, seeds by slots, signed so that higher is worse.
        curves: The number of slots in each curve, in order; 1 for a lone score.
        rules: The thresholds.
        stop_early: Ask for seeds in batches, and stop once the verdict is clear.
    """

    def __init__(
        self, baseline: Floats, curves: Sequence[int], rules: Rules, *, stop_early: bool = False
    ) -> None:
        seeds = len(baseline)
        rules.require_enough(seeds)
        self.baseline, self.curves, self.rules = baseline, curves, rules
        self.looks = stopping.looks(seeds) if stop_early else [seeds]
        self.margin = allowed_drop(baseline, rules)
        self.signs = sign_vectors(seeds, rules.alpha)
        self.failed = np.zeros(len(self.signs), dtype=bool)
        self.live = np.ones(len(self.signs), dtype=bool)

    def decide(self, first_seeds: Callable[[int], Floats]) -> Decision:
        """Judge the scores that `first_seeds` gives for that many seeds.

        If `first_seeds` raises, another call goes on from there.
        """
        while True:
            decision, settled = self._look(first_seeds(self.looks[0]))
            del self.looks[0]
            if settled or not self.looks:
                return decision

    def _look(self, current: Floats) -> tuple[Decision, bool]:
        """The decision on these first seeds, and whether the others are needless."""
        count, seeds, alpha = len(current), len(self.baseline), self.rules.alpha
        finite = np.isfinite(current)
        paired = self.baseline[:count]
        differences = worsening(paired, np.where(finite, current, paired), self.rules.tolerance)
        moved = differences != 0
        changed = int((moved | ~finite).any(axis=1).sum())
        non_finite = (~finite).sum(axis=0)
        collapses = (collapsed(self.baseline, current, self.margin) & moved).sum(axis=0)
        broken = collapses >= collapses_to_fail(seeds)

        tested = evidence(differences, self.curves, self.margin)
        flipped = flip(tested, self.curves, self.signs[:, :count], alpha)
        if count == seeds:
            meta_p = self._final_p(flipped)
        else:
            # One collapsed seed fails nothing, but it is a reason to run the rest.
            meta_p = self._interim_p(flipped, 0 if collapses.any() else changed)
        if flipped.broad[0] == 0:
            meta_p = 1.0

        cause: Cause | None = None
        if non_finite.any():
            cause = "non-finite"
        elif meta_p < alpha and (count == seeds or self.failed[0]):
            cause = "regression"
        elif broken.any():
            cause = "collapse"
        identical = changed == 0 and count >= stopping.identical_to_pass(seeds)
        decision = Decision(
            cause=cause,
            meta_p=meta_p,
            seeds_run=count,
            seeds_changed=changed,
            p=np.where(non_finite > 0, np.nan, paired_p(differences - self.margin)),
            adjusted_p=np.where(non_finite > 0, np.nan, flipped.adjusted_p),
            flagged=(flipped.adjusted_p < alpha) | broken | (non_finite > 0),
            non_finite=non_finite,
            collapsed=collapses,
        )
        return decision, cause is not None or identical or not self.live[0]

    def _interim_p(self, flipped: Flipped, changed: int) -> float:
        p = share_at_least(flipped.combined, flipped.combined)
        failing = (p <= stopping.early_fail_p(self.rules.alpha)) & (flipped.broad > 0)
        passing = p > stopping.early_pass_p(changed, len(self.baseline), self.rules.alpha)
        self.failed |= self.live & failing
        self.live &= ~(failing | passing)
        return float(p[0])

    def _final_p(self, flipped: Flipped) -> float:
        as_bad = self.live & at_least(flipped.combined, flipped.combined[0])
        return float(np.mean(self.failed | as_bad))
