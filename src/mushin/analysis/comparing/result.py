"""What `compare` returns."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

import mushin.analysis.accessor  # noqa: F401  (So that `result.data.mushin` works.)
from mushin.analysis.comparing import footnotes
from mushin.analysis.comparing.findings import Design, Finding
from mushin.analysis.comparing.frames import comparisons_frame, summary_frame
from mushin.analysis.comparing.verdicts import Verdicts, judge
from mushin.analysis.labels import metric_named, position_of
from mushin.analysis.tables import table_formats
from mushin.analysis.tables.table import Layout, lay_out
from mushin.core.errors import UsageError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mushin.analysis.comparing.many_tasks import ManyTasks

_MOST_CELLS_SHOWN = 2_000


@dataclass(frozen=True, eq=False, repr=False)
class BenchmarkResult:
    """Means with intervals and the tests between methods, as tables and figures.

    Wherever a method takes `reference`, the marks say who is better or worse than that method. It
    defaults to the one given to `compare`, or else to the first.

    Attributes:
        data: The Dataset that was compared.
        notes: The sentences of the footnote.
        remarks: Those of them that are about the data, and not about the tests.

    Example:
        >>> result = mushin.compare(ds)
        >>> print(result)
        >>> result.comparisons.query("significant")
        >>> result.to_latex("table.tex")
    """

    data: xr.Dataset
    notes: tuple[str, ...]
    remarks: tuple[str, ...]
    design: Design
    findings: tuple[Finding, ...]
    verdicts: tuple[Verdicts, ...]

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A row for each tested pair and metric.

        `mean_diff` is a − b, with `ci_low` and `ci_high`. `better` names the winner where the
        difference is `significant`, and is `None` elsewhere.
        """
        return comparisons_frame(self.findings, self.verdicts, self.design)

    def summary(self, reference: Any = None) -> pd.DataFrame:
        """A row for each method and metric.

        `significant_vs_ref` is `"better"`, `"worse"`, `"not tested"`, or empty.
        """
        return summary_frame(self.findings, self.verdicts, self.design, self._position(reference))

    def table(self, reference: Any = None) -> pd.DataFrame:
        """Method × metric with `mean ± CI`, as a DataFrame of text that prints its footnote."""
        return table_formats.to_frame(self._layout(reference))

    def to_latex(
        self,
        path: str | Path | None = None,
        *,
        reference: Any = None,
        caption: str | None = None,
        label: str | None = None,
    ) -> str:
        """The table for LaTeX with `booktabs`; with a `caption` or `label`, in a `table` float."""
        return table_formats.written(
            table_formats.to_latex(self._layout(reference), caption, label), path
        )

    def to_text(self, path: str | Path | None = None, *, reference: Any = None) -> str:
        """The table for a terminal."""
        return table_formats.written(table_formats.to_text(self._layout(reference)) + "\n", path)

    def to_markdown(self, path: str | Path | None = None, *, reference: Any = None) -> str:
        """The table in Markdown."""
        return table_formats.written(table_formats.to_markdown(self._layout(reference)), path)

    def to_csv(self, path: str | Path | None = None, *, reference: Any = None) -> str:
        """The summary with every digit, and the footnote in the first row's `note`."""
        method = self.design.methods[self._position(reference)]
        note = " ".join([*self.notes, f"The reference is {method}."])
        return table_formats.written(table_formats.to_csv(self.summary(reference), note), path)

    def seeds_needed(
        self, difference: float | None = None, *, metric: str | None = None, power: float = 0.8
    ) -> pd.DataFrame:
        """Plan the next experiment from the spread seen in this one.

        Args:
            difference: The true difference to detect; by default each pair's observed one.
            metric: The metric that `difference` is in; by default all.
            power: The chance of detecting it.

        Returns:
            For each pair, `seeds_needed` for each method, and `detectable`: the smallest
            difference that the present seeds find with that chance. Both are for a t-test at
            alpha divided by the size of the family, unless the correction is `"none"`.
        """
        from mushin.analysis.comparing.planning import plan_seeds

        chosen = range(len(self.findings)) if metric is None else [self._index(metric)]
        judged = [(self.findings[index], self.verdicts[index]) for index in chosen]
        return plan_seeds(judged, self.design, difference, power)

    def across_tasks(
        self,
        metric: str | None = None,
        *,
        task: str = "task",
        normalize: Mapping[Any, tuple[float, float]] | None = None,
        resamples: int = 10_000,
        rng: int | np.random.Generator = 0,
    ) -> "ManyTasks":
        """Aggregate over tasks: IQM, probability of improvement, performance profiles and more.

        Args:
            metric: Needed if several were compared.
            task: The dimension of the tasks.
            normalize: For each task, the scores that count as 0 and as 1. Without it, the tasks'
                scores must already be on one scale.
            resamples: The size of the bootstrap.
            rng: Its seed.
        """
        from mushin.analysis.comparing.many_tasks import across_tasks

        if metric is None and len(self.findings) > 1:
            names = ", ".join(finding.metric for finding in self.findings)
            raise UsageError(f"Name the metric to aggregate: {names}.")
        finding = self.findings[self._index(metric)]
        return across_tasks(
            finding,
            self.design,
            self.remarks,
            task=task,
            normalize=normalize,
            resamples=resamples,
            rng=rng,
        )

    def plot(
        self, metric: str | None = None, *, ax: "Axes | None" = None, reference: Any = None
    ) -> "Axes":
        """Draw each seed with the mean and its interval, and beside them the differences.

        `metric` defaults to the first. After `at="all"` both panels are curves.
        """
        from mushin.analysis.figures.results import plot_result

        index = self._index(metric)
        finding, verdicts = self.findings[index], self.verdicts[index]
        return plot_result(finding, verdicts, self.design, self._position(reference), ax)

    def __repr__(self) -> str:
        return self._too_large() or table_formats.to_text(self._layout(None))

    def _repr_html_(self) -> str | None:
        return None if self._too_large() else table_formats.to_html(self._layout(None))

    def _too_large(self) -> str:
        cells = sum(finding.estimates.mean.size for finding in self.findings)
        advice = f"<BenchmarkResult of {cells:,} means: see .summary(), .comparisons or .plot()>"
        return advice if cells > _MOST_CELLS_SHOWN else ""

    def _layout(self, reference: Any) -> Layout:
        position = self._position(reference)
        return lay_out(self.findings, self.verdicts, self.design, position, self.notes)

    def _index(self, metric: str | None) -> int:
        names = [finding.metric for finding in self.findings]
        return 0 if metric is None else names.index(metric_named(metric, names))

    def _position(self, reference: Any) -> int:
        design = self.design
        if reference is None:
            return design.reference or 0
        position = position_of(reference, design.methods, design.by)
        if design.reference not in (None, position):
            raise UsageError(
                f"Only the pairs with {design.methods[design.reference]!r} were tested. "
                f"Call compare(..., reference={reference!r})."
            )
        return position


def conclude(
    data: xr.Dataset,
    findings: Sequence[Finding],
    design: Design,
    *,
    notes: Sequence[str] = (),
    interval: str = "t interval",
) -> BenchmarkResult:
    """Correct the findings' tests, write the footnote, and return the result.

    Args:
        data: Becomes `result.data`.
        findings: One for each metric. A test's name that the footnote does not know is printed
            as it is.
        design: What the findings were made with.
        notes: More sentences for the footnote.
        interval: What the footnote calls the estimates' intervals.
    """
    verdicts = judge(findings, design)
    warning = footnotes.out_of_reach(verdicts, design)
    if warning:
        warnings.warn(warning, stacklevel=3)
    sentences = [
        footnotes.describe_estimates(findings, design, interval),
        footnotes.describe_tests(findings, verdicts, design),
        *footnotes.caveats(findings, verdicts, design),
        warning,
        *notes,
    ]
    return BenchmarkResult(
        data, tuple(filter(None, sentences)), tuple(notes), design, tuple(findings), tuple(verdicts)
    )
