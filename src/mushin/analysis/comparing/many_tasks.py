"""One metric over many tasks: aggregates, probability of improvement and performance profiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mushin.analysis.comparing.findings import Design, Finding
from mushin.analysis.comparing.footnotes import percent
from mushin.analysis.comparing.frames import Readable, constant, tidy
from mushin.analysis.labels import label_array, require_choice
from mushin.analysis.tables import table_formats
from mushin.analysis.tables.table import BEST, Column, Layout, arrange
from mushin.core.direction import Direction, bare_name
from mushin.core.errors import UsageError
from mushin.core.wording import counted, did_you_mean
from mushin.stats import aggregates
from mushin.stats.estimates import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_RESAMPLES = 1_000_000
TITLES = {"iqm": "IQM", "median": "median", "mean": "mean", "optimality_gap": "optimality gap"}


@dataclass(frozen=True, eq=False, repr=False)
class ManyTasks:
    """What `BenchmarkResult.across_tasks` returns.

    Intervals come from resampling the runs within each task, so they describe these tasks, not
    others like them. Each place along any further dimension gets rows of its own.

    Attributes:
        finding: The metric, its direction and the groups that remain beside the tasks.
        scores: For each group and method, task × run, signed so that higher is better.

    Example:
        >>> tasks = mushin.compare(ds).across_tasks("score", task="game")
        >>> tasks.aggregates()
        >>> tasks.plot_profile()
    """

    finding: Finding
    design: Design
    remarks: Sequence[str]
    scores: Sequence[Sequence[Floats]]
    resamples: int
    seed: int
    _known: dict[Any, Floats] = field(default_factory=dict)

    @property
    def note(self) -> str:
        """A sentence for a caption."""
        sizes = sorted({own.shape[1] for group in self.scores for own in group})
        runs = counted(sizes[-1], self.design.over)
        runs = runs if len(sizes) == 1 else f"{sizes[0]} to {runs}"
        return (
            f"{counted(len(self.scores[0][0]), 'task')} × {runs}; {percent(self.design.alpha)} "
            f"stratified bootstrap intervals, {self.resamples:,} resamples."
        )

    def aggregates(
        self, statistics: str | Sequence[str] | None = None, *, target: float | None = None
    ) -> pd.DataFrame:
        """Each method's `iqm`, `median`, `mean` and `optimality_gap`, or those named.

        The gap is the mean shortfall from `target`: by default 1, or 0 where lower is better.
        """
        names = (
            [statistics]
            if isinstance(statistics, str)
            else list(statistics or aggregates.STATISTICS)
        )
        for name in names:
            require_choice("statistics", name, list(aggregates.STATISTICS))
        optimum = float(self._sign > 0) if target is None else self._sign * target
        key = (*names, optimum)
        if key not in self._known:
            self._known[key] = np.array(
                [
                    [
                        aggregates.aggregate(own, names, target=optimum, **self._draws())
                        for own in group
                    ]
                    for group in self.scores
                ]
            )
        found = self._known[key].copy()
        if self._sign < 0:
            turned = np.array(names) != "optimality_gap"
            found[..., turned] = -found[:, :, [0, 2, 1]][..., turned]
        return self._frame(found, "statistic", np.array(names, dtype=object))

    def probability_of_improvement(self) -> pd.DataFrame:
        """For each pair, the chance that a run of a beats a run of b on a task picked at random."""
        methods, (first, second) = label_array(self.design.methods), self.design.pairs
        found = np.array(
            [
                aggregates.improvement(group[a], group[b], **self._draws())
                for group in self.scores
                for a, b in zip(first, second, strict=True)
            ]
        ).reshape(len(self.scores), len(first), 3)
        columns = {"method_a": methods[first], "method_b": methods[second]}
        return self._tidy(columns, found.transpose(2, 0, 1))

    def profile(self, thresholds: ArrayLike | None = None) -> pd.DataFrame:
        """The share of runs that beat each threshold; by default 101 across the scores."""
        if thresholds is None:
            every = self._sign * np.concatenate(
                [own.ravel() for group in self.scores for own in group]
            )
            thresholds = np.linspace(every.min(), every.max(), 101)
        levels = np.asarray(thresholds, dtype=float).ravel()
        found = [
            [aggregates.profile(own, self._sign * levels, **self._draws()) for own in group]
            for group in self.scores
        ]
        return self._frame(np.array(found), "threshold", levels)

    def plot(self, statistic: str = "iqm", *, ax: "Axes | None" = None) -> "Axes":
        """Draw one aggregate with its interval; over the steps after `compare(at="all")`."""
        from mushin.analysis.figures.tasks import plot_aggregate

        return plot_aggregate(self, statistic, ax)

    def plot_improvement(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each pair's probability of improvement with its interval."""
        from mushin.analysis.figures.tasks import plot_improvement

        return plot_improvement(self, ax)

    def plot_profile(
        self, thresholds: ArrayLike | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the performance profiles with their bands."""
        from mushin.analysis.figures.tasks import plot_profile

        return plot_profile(self, thresholds, ax)

    def to_text(self, path: str | Path | None = None) -> str:
        """Method × aggregate, for a terminal."""
        return table_formats.written(table_formats.to_text(self._layout()) + "\n", path)

    def to_markdown(self, path: str | Path | None = None) -> str:
        """Method × aggregate, in Markdown."""
        return table_formats.written(table_formats.to_markdown(self._layout()), path)

    def to_latex(
        self,
        path: str | Path | None = None,
        *,
        caption: str | None = None,
        label: str | None = None,
    ) -> str:
        """Method × aggregate, for LaTeX with `booktabs`."""
        return table_formats.written(table_formats.to_latex(self._layout(), caption, label), path)

    def to_csv(self, path: str | Path | None = None) -> str:
        """The aggregates with every digit."""
        note = " ".join([self.note, *self.remarks])
        return table_formats.written(table_formats.to_csv(self.aggregates(), note), path)

    def __repr__(self) -> str:
        return self.to_text().rstrip()

    def _repr_html_(self) -> str:
        return table_formats.to_html(self._layout())

    def _layout(self) -> Layout:
        numbers = self.aggregates()[["estimate", "ci_low", "ci_high"]].to_numpy()
        found = numbers.reshape(len(self.scores), len(TITLES), -1, 3).transpose(1, 3, 0, 2)
        columns = [
            Column(title, self.direction_of(name), self.finding.groups, *own)
            for (name, title), own in zip(TITLES.items(), found, strict=True)
        ]
        about = f"Aggregates of {bare_name(self.finding.metric)} over {self.note}"
        arms = f"± is an interval's longer arm. The gap is to {int(self._sign > 0)}."
        return arrange(columns, self.design, " ".join([about, arms, BEST, *self.remarks]))

    def direction_of(self, statistic: str) -> Direction:
        """Whether an aggregate is better when higher or lower."""
        return "min" if statistic == "optimality_gap" else self.finding.direction

    @property
    def _sign(self) -> int:
        return 1 if self.finding.direction == "max" else -1

    def _draws(self) -> dict[str, Any]:
        # Starting afresh keeps an interval the same whatever else was asked for before it.
        rng = np.random.default_rng(self.seed)
        return {"resamples": self.resamples, "alpha": self.design.alpha, "rng": rng}

    def _frame(self, found: Floats, name: str, labels: np.ndarray) -> Readable:
        """Rows from group × method × 3 × label."""
        methods = label_array(self.design.methods)
        columns = {name: labels.repeat(len(methods)), "method": np.tile(methods, len(labels))}
        return self._tidy(columns, found.transpose(2, 0, 3, 1).reshape(3, len(found), -1))

    def _tidy(self, columns: Mapping[str, np.ndarray], found: Floats) -> Readable:
        numbers = dict(zip(("estimate", "ci_low", "ci_high"), found, strict=True))
        every = {"metric": constant(self.finding.metric), **columns, **numbers}
        return tidy([self.finding], [every], after="metric")


def across_tasks(
    finding: Finding,
    design: Design,
    remarks: Sequence[str],
    *,
    task: str,
    normalize: Mapping[Any, tuple[float, float]] | None,
    resamples: int,
    rng: int | np.random.Generator,
) -> ManyTasks:
    """Gather a finding's groups along `task`."""
    if task not in finding.groups or finding.samples is None:
        raise UsageError(
            f"{finding.metric!r} has no dimension {task!r}.{did_you_mean(task, finding.groups)} "
            f"Set `task` to one of: {', '.join(finding.groups) or '(there are none)'}."
        )
    if not finding.judged:
        raise UsageError(
            f"The data behind {finding.metric!r} chose the hyperparameters. "
            "Aggregate a metric of other data."
        )
    if not (isinstance(resamples, int) and 100 <= resamples <= MOST_RESAMPLES):
        raise UsageError(f"resamples={resamples!r} must be from 100 to {MOST_RESAMPLES:,}.")
    tasks, samples = finding.groups[task], finding.samples
    if normalize is not None:
        samples, finding = _normalized(samples, tasks, normalize), replace(finding, direction="max")
    samples = samples if finding.direction == "max" else -samples
    others = {dim: labels for dim, labels in finding.groups.items() if dim != task}
    rows_at: dict[tuple[Any, ...], list[int]] = {}
    for row in range(len(samples)):
        rows_at.setdefault(tuple(repr(labels[row]) for labels in others.values()), []).append(row)
    if any(len(rows) < len(set(map(repr, tasks))) for rows in rows_at.values()):
        raise UsageError(f"Every {task} must have scores at every {' and '.join(others)}.")
    scores = [
        [
            _complete(samples[rows, position], tasks[rows], method, task, design.over)
            for position, method in enumerate(design.methods)
        ]
        for rows in rows_at.values()
    ]
    firsts = [rows[0] for rows in rows_at.values()]
    finding = replace(finding, groups={dim: labels[firsts] for dim, labels in others.items()})
    return ManyTasks(
        finding,
        design,
        remarks,
        scores,
        resamples,
        int(np.random.default_rng(rng).integers(1 << 62)),
    )


def _normalized(
    samples: Floats, tasks: np.ndarray, ranges: Mapping[Any, tuple[float, float]]
) -> Floats:
    for task in tasks.tolist():
        ends = np.asarray(ranges.get(task, ()), dtype=float)
        if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] == ends[1]:
            raise UsageError(f"normalize[{task!r}] must be two scores: one for 0 and one for 1.")
    zero, one = np.array([ranges[task] for task in tasks.tolist()], float).T[:, :, None, None]
    return np.asarray((samples - zero) / (one - zero))


def _complete(samples: Floats, tasks: np.ndarray, method: Any, task: str, over: str) -> Floats:
    """Task × run without gaps. Uneven runs would weigh some tasks more than others."""
    counts = (~np.isnan(samples)).sum(axis=1)
    if counts.min() < max(counts.max(), 1):
        raise UsageError(
            f"{method!r} has {counted(int(counts.min()), over)} on "
            f"{task}={tasks.tolist()[counts.argmin()]!r} and up to {counts.max()} on others. "
            f"A method needs equally many on every {task}: finish the runs, slice the data, or "
            "use nan_policy='worst' for runs that diverged."
        )
    return np.asarray(samples[~np.isnan(samples)].reshape(len(samples), -1))
