"""What the gate found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from mushin.analysis.columns import aligned
from mushin.analysis.escaping import one_line
from mushin.core.names import STEP
from mushin.core.wording import counted
from mushin.gate.tables import slot_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """Whether a run is worse than its baseline. It is true if the run passed.

    Attributes:
        passed: False for a regression.
        meta_p: The p-value of all slots together. A collapse or a NaN fails whatever it is.
        reason: One sentence on why.
        slots: A row for each slot: `metric`, a column for each other dimension, `step`, the mean
            and sd of `baseline` and `current`, the relative `change` (negative is worse), `p`,
            `adjusted_p` and `flagged`.
        seeds: How many seeds the baseline has.
        seeds_run: How many of them it took to decide.
        seeds_changed: How many of those gave another score than in the baseline.
        added: The slots that the baseline lacks, which are not judged.
        notes: What was left out, and why.

    Example:
        >>> verdict = mushin.gate.check(baseline, current)
        >>> verdict.slots.query("flagged")
        >>> assert verdict.passed, str(verdict)
    """

    passed: bool
    meta_p: float
    reason: str
    slots: pd.DataFrame
    seeds: int
    seeds_run: int
    seeds_changed: int
    added: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        """The verdict and its table, which for many slots holds the worst."""
        status = "PASS" if self.passed else "FAIL"
        head = [f"{status}   {headline(self)}", evidence_line(self), self.reason, *self.notes]
        table = aligned(slot_rows(self.slots, most=20), figures=True)
        return "\n".join([*map(one_line, head), *table])

    def plot(self, *, most: int = 12) -> "Figure":
        """Draw the baseline and the current run, a panel for each curve, flagged slots marked.

        Args:
            most: The most panels to draw; the worst curves are kept.
        """
        from mushin.gate.figure import draw

        return draw(self, most)


def headline(verdict: Verdict) -> str:
    """`2 metrics × 2 steps   4/4 slots flagged`."""
    slots = verdict.slots
    size = shape(slots["metric"].nunique(), slots[STEP].nunique(), len(slots))
    return f"{size}   {slots['flagged'].sum()}/{len(slots)} slots flagged"


def shape(metrics: int, steps: int, slots: int) -> str:
    """`2 metrics × 2 steps`, where those multiply to the number of slots."""
    if metrics * steps == slots:
        return f"{counted(metrics, 'metric')} × {counted(steps, 'step')}"
    return counted(metrics, "metric")


def evidence_line(verdict: Verdict) -> str:
    """`meta-p=0.031   5 of 5 seeds run, 5 changed`."""
    p = "<0.001" if verdict.meta_p < 0.0005 else f"={verdict.meta_p:.3f}"
    return (
        f"meta-p{p}   {verdict.seeds_run} of {verdict.seeds} seeds run, "
        f"{verdict.seeds_changed} changed"
    )
