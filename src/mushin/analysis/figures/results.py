"""Draw a comparison: the methods' scores on the left, their differences on the right."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from mushin.analysis import escaping
from mushin.analysis.comparing.findings import Design, Finding
from mushin.analysis.comparing.footnotes import percent
from mushin.analysis.comparing.verdicts import Verdicts, against
from mushin.analysis.figures import drawing
from mushin.analysis.labels import label_texts
from mushin.analysis.tables.table import places_of
from mushin.core.direction import bare_name
from mushin.core.errors import UsageError
from mushin.stats.estimates import Floats

MOST_ROWS = 120
_MOST_DOTS = 300


@dataclass(frozen=True)
class _Gaps:
    """Group × method: each method minus the reference, and NaN for the reference itself."""

    mean: Floats
    low: Floats
    high: Floats
    outcome: Floats


def plot_result(
    finding: Finding, verdicts: Verdicts, design: Design, reference: int, ax: Axes | None
) -> Axes:
    """The figure that `BenchmarkResult.plot` describes."""
    gaps = _gaps(finding, verdicts, design, reference)
    along = numeric_dimension(finding)
    if along is None:
        ax = drawing.axes_for(ax, drawing.rows_size(len(row_names(finding, design)), width=7.5))
    else:
        ax = drawing.axes_for(ax, (8.5, 3.4))
    right = drawing.split(ax) if len(design.methods) > 1 and finding.judged else None
    title = f"difference from {escaping.figure(label_texts(design.methods)[reference])}"
    level = percent(design.alpha)
    if along is None:
        _score_rows(finding, design, ax)
        dots = f"Each {design.over}, and the mean" if _has_dots(finding) else "The mean"
        drawing.caption(ax, f"{dots} with its {level} CI")
    else:
        _score_curves(finding, design, along, ax)
        drawing.caption(ax, f"Mean ± {level} CI")
    if right is not None and along is None:
        right.sharey(ax)
        _gap_rows(gaps, reference, right)
        right.set_xlabel(title)
    elif right is not None and along is not None:
        _gap_curves(gaps, finding, along, right)
        right.set_ylabel(title)
    if right is not None:
        marked = "filled" if along is None else "marked"
        corrected = " after correction" * (design.correction != "none")
        drawing.caption(right, f"{level} CI; {marked} if significant{corrected}")
    return ax


def numeric_dimension(finding: Finding) -> str | None:
    """The one further dimension, if there is just one and it can be an x axis."""
    if len(finding.groups) != 1:
        return None
    [(dim, labels)] = finding.groups.items()
    return dim if len(labels) > 1 and drawing.are_numbers(labels.tolist()) else None


def row_names(finding: Finding, design: Design, names: list[str] | None = None) -> list[str]:
    """A label for each group and method, or each group and name."""
    rows = [
        ", ".join([*(f"{dim}={label}" for dim, label in place), name])
        for place in places_of(finding.groups)
        for name in (label_texts(design.methods) if names is None else names)
    ]
    if len(rows) > MOST_ROWS:
        raise UsageError(
            f"This figure would have {len(rows):,} rows, too many to read. "
            "Compare a slice, from ds.mushin.sel(...), or aggregate with .across_tasks()."
        )
    return rows


def _gaps(finding: Finding, verdicts: Verdicts, design: Design, reference: int) -> _Gaps:
    (first, second), found = design.pairs, finding.differences
    gaps = np.full((3, *finding.estimates.mean.shape), np.nan)
    forward = np.stack([found.mean_diff, found.ci_low, found.ci_high])
    backward = -forward[[0, 2, 1]]
    gaps[..., first[second == reference]] = forward[..., second == reference]
    gaps[..., second[first == reference]] = backward[..., first == reference]
    return _Gaps(gaps[0], gaps[1], gaps[2], against(reference, verdicts, design))


def _has_dots(finding: Finding) -> bool:
    return finding.samples is not None and finding.estimates.n.max() <= _MOST_DOTS


def _score_rows(finding: Finding, design: Design, ax: Axes) -> None:
    found = finding.estimates
    for row, place in enumerate(np.ndindex(*found.mean.shape)):
        style = drawing.style_of(place[1])
        if finding.samples is not None and _has_dots(finding):
            scores = finding.samples[place][~np.isnan(finding.samples[place])]
            # Fanned out in the order of the seeds, so that equal scores do not hide each other.
            heights = row + 0.28 + np.linspace(-0.09, 0.09, len(scores))
            ax.scatter(scores, heights, s=12, color=style["color"], alpha=0.55, linewidths=0)
        drawing.whisker(
            ax, row, [found.mean[place], found.ci_low[place], found.ci_high[place]], style
        )
    drawing.name_rows(ax, row_names(finding, design))
    ax.set_xlabel(drawing.metric_title(finding.metric, finding.direction))


def _gap_rows(gaps: _Gaps, reference: int, ax: Axes) -> None:
    ax.axvline(0, color=drawing.GREY, linewidth=0.8)
    for row, place in enumerate(np.ndindex(*gaps.mean.shape)):
        style, outcome = drawing.style_of(place[1]), gaps.outcome[place].item()
        if not abs(outcome) > 0:
            style["markerfacecolor"] = "white"
        drawing.whisker(ax, row, [gaps.mean[place], gaps.low[place], gaps.high[place]], style)
        word = {1.0: "better", -1.0: "worse", 0.0: ""}.get(outcome, "not tested")
        word = "reference" if place[1] == reference else word
        ax.text(1.02, row, word, transform=ax.get_yaxis_transform(), va="center", size="small")
    ax.tick_params(axis="y", left=False, labelleft=False)
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=4)


def _score_curves(finding: Finding, design: Design, along: str, ax: Axes) -> None:
    x, found = finding.groups[along], finding.estimates
    lines = []
    for method, has in enumerate((found.n > 0).T):
        own = (values[has, method] for values in (found.mean, found.ci_low, found.ci_high))
        lines.append(drawing.band(ax, x[has], list(own), drawing.style_of(method)))
    drawing.legend(ax, lines, label_texts(design.methods), design.by)
    drawing.scale_to(ax, x.tolist())
    ax.set(xlabel=escaping.figure(along), ylabel=escaping.figure(bare_name(finding.metric)))


def _gap_curves(gaps: _Gaps, finding: Finding, along: str, ax: Axes) -> None:
    x = finding.groups[along]
    ax.axhline(0, color=drawing.GREY, linewidth=0.8)
    for method, has in enumerate(~np.isnan(gaps.mean).T):
        style = drawing.style_of(method)
        own = (values[has, method] for values in (gaps.mean, gaps.low, gaps.high))
        drawing.band(ax, x[has], list(own), style | {"marker": "none"})
        marked = np.abs(gaps.outcome[:, method]) > 0
        drawing.points(ax, x[marked], gaps.mean[marked, method], style, size=4)
    drawing.scale_to(ax, x.tolist())
    ax.set_xlabel(escaping.figure(along))
