"""Draw aggregates over many tasks."""

from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from mushin.analysis import escaping
from mushin.analysis.figures import drawing
from mushin.analysis.figures.results import numeric_dimension, row_names
from mushin.analysis.labels import label_texts
from mushin.core.direction import bare_name
from mushin.stats.estimates import Floats

if TYPE_CHECKING:
    from mushin.analysis.comparing.many_tasks import ManyTasks


def plot_aggregate(tasks: "ManyTasks", statistic: str, ax: Axes | None) -> Axes:
    """One aggregate for each method: in rows, or as lines over a numeric dimension."""
    finding, methods = tasks.finding, label_texts(tasks.design.methods)
    name = "IQM" if statistic == "iqm" else statistic.replace("_", " ")
    title = f"{name} of {bare_name(finding.metric)}"
    along = numeric_dimension(finding)
    rows = row_names(finding, tasks.design) if along is None else []
    found = _numbers(tasks.aggregates(statistic)).reshape(-1, len(methods), 3)
    if along is None:
        ax = drawing.axes_for(ax, drawing.rows_size(len(rows)))
        for row, own in enumerate(found.reshape(-1, 3)):
            drawing.whisker(ax, row, own, drawing.style_of(row % len(methods)))
        drawing.name_rows(ax, rows)
        ax.set_xlabel(drawing.metric_title(title, tasks.direction_of(statistic)))
    else:
        ax, x = drawing.axes_for(ax), finding.groups[along]
        lines = [
            drawing.band(ax, x, found[:, method].T, drawing.style_of(method))
            for method in range(len(methods))
        ]
        drawing.legend(ax, lines, methods, tasks.design.by)
        drawing.scale_to(ax, x.tolist())
        ax.set(xlabel=escaping.figure(along), ylabel=escaping.figure(title))
    drawing.caption(ax, tasks.note)
    return ax


def plot_improvement(tasks: "ManyTasks", ax: Axes | None) -> Axes:
    """Each pair's probability of improvement, around the even chance."""
    methods = label_texts(tasks.design.methods)
    pairs = [f"{methods[a]} beats {methods[b]}" for a, b in zip(*tasks.design.pairs, strict=True)]
    rows = row_names(tasks.finding, tasks.design, pairs)
    ax = drawing.axes_for(ax, drawing.rows_size(len(rows)))
    ax.axvline(0.5, color=drawing.GREY, linewidth=0.8)
    for row, own in enumerate(_numbers(tasks.probability_of_improvement())):
        drawing.whisker(ax, row, own, drawing.style_of(0))
    drawing.name_rows(ax, rows)
    ax.set(xlabel="probability of improvement", xlim=(-0.02, 1.02))
    drawing.caption(ax, tasks.note)
    return ax


def plot_profile(tasks: "ManyTasks", thresholds: ArrayLike | None, ax: Axes | None) -> Axes:
    """The share of runs that beat each threshold."""
    names = row_names(tasks.finding, tasks.design)
    frame, methods = tasks.profile(thresholds), len(tasks.design.methods)
    found = _numbers(frame).reshape(len(tasks.scores), -1, methods, 3)
    x = frame["threshold"].to_numpy()[: found[0, :, :, 0].size : methods]
    ax = drawing.axes_for(ax)
    lines = [
        drawing.band(ax, x, found[line // methods, :, line % methods].T, drawing.style_of(line))
        for line in range(len(names))
    ]
    drawing.legend(ax, lines, names, tasks.design.by)
    side = "above" if tasks.finding.direction == "max" else "below"
    metric = escaping.figure(bare_name(tasks.finding.metric))
    ax.set(xlabel=f"{metric} τ", ylabel=f"share of runs {side} τ", ylim=(-0.02, 1.02))
    drawing.caption(ax, tasks.note)
    return ax


def _numbers(frame: pd.DataFrame) -> Floats:
    numbers: Floats = frame[["estimate", "ci_low", "ci_high"]].to_numpy()
    return numbers
