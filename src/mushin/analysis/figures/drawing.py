"""What all figures share: colours, axes, bands and legends."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from mushin.analysis import escaping
from mushin.analysis.tables.table import ARROWS
from mushin.core.direction import Direction, bare_name
from mushin.stats.estimates import Floats

# Okabe and Ito's palette, which stays distinct under each kind of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = ("o", "s", "D", "^", "v", "P", "X")
GREY = "0.4"
_MOST_MARKED = 20
Style = dict[str, Any]


def axes_for(ax: Axes | None, size: tuple[float, float] = (6.0, 3.8)) -> Axes:
    """`ax`, or the axes of a new figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def split(ax: Axes) -> Axes:
    """Shrink `ax` to the left of its place, and return new axes on the right."""
    place = ax.get_subplotspec()
    if place is None:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom, 0.5 * width, height))
        return axes_for(ax.figure.add_axes((left + 0.6 * width, bottom, 0.4 * width, height)))
    halves = place.subgridspec(1, 2, width_ratios=(5, 4))
    ax.set_subplotspec(halves[0])
    return axes_for(ax.figure.add_subplot(halves[1]))


def style_of(index: int) -> Style:
    """A colour, a marker and dashes; together they differ for the first 28."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index // len(COLOURS) % len(DASHES)],
    }


def ramp(labels: Sequence[Any]) -> list[Any]:
    """Colours from dark to light, in the order of the numbers."""
    ranks = np.argsort(np.argsort(labels))
    return list(mpl.colormaps["viridis"](0.88 * ranks / max(len(labels) - 1, 1)))


def are_numbers(labels: Sequence[Any]) -> bool:
    """Whether labels have a place on a number line."""
    return all(type(x) in (int, float) and math.isfinite(x) for x in labels)


def scale_to(ax: Axes, x: Sequence[Any], log: bool | None = None) -> None:
    """Use a logarithmic x axis if it spaces `x` more evenly, with room for a 0."""
    values = np.unique(x)
    positive = values[values > 0]
    if log is None:
        wide = len(positive) > 2 and values[0] >= 0 and positive[-1] >= 8 * positive[0]
        log = bool(wide) and _unevenness(np.log(positive)) < _unevenness(positive)
    if log and len(positive) < len(values):
        ax.set_xscale("symlog", linthresh=np.abs(values[values != 0]).min(), linscale=0.8)
    elif log:
        ax.set_xscale("log")
    whole = (values == np.round(values)).all()
    if len(values) <= 9 and (whole or log):
        ax.set_xticks(values, [f"{value:g}" for value in values])
        ax.set_xticks([], minor=True)


def _unevenness(values: Floats) -> float:
    gaps = np.diff(values)
    return float(gaps.std() / gaps.mean())


def band(ax: Axes, x: ArrayLike, values: ArrayLike, style: Style) -> Line2D:
    """A line with its interval, in the order of `x`. `values` are the means, lows and highs."""
    order = np.argsort(x, kind="stable")
    along, (mean, low, high) = np.asarray(x, float)[order], np.asarray(values, float)[:, order]
    ax.fill_between(along, low, high, color=style["color"], alpha=0.18, linewidth=0)
    every = len(along) // 8 if len(along) > _MOST_MARKED else 1
    [line] = ax.plot(along, mean, markersize=4, markevery=every, linewidth=1.5, **style)
    if len(along) == 1:  # One point has no band to show.
        ax.vlines(along, low, high, colors=[style["color"]], linewidth=2)
    return line


def whisker(ax: Axes, row: float, values: ArrayLike, style: Style) -> None:
    """A point with its interval, lying in a row. `values` are the mean, the low and the high."""
    mean, low, high = np.asarray(values, float)
    ax.plot([low, high], [row, row], color=style["color"], linewidth=2, solid_capstyle="butt")
    points(ax, [mean], [row], style, size=6.5)


def points(ax: Axes, x: ArrayLike, y: ArrayLike, style: Style, size: float = 6) -> Line2D:
    """Markers with no line between them."""
    unjoined: Style = style | {"linestyle": "none"}
    return ax.plot(x, y, markersize=size, **unjoined)[0]


def name_rows(ax: Axes, texts: Sequence[str]) -> None:
    """Label rows 0, 1, ... from the top."""
    ax.set_yticks(range(len(texts)), [escaping.figure(text) for text in texts])
    ax.set_ylim(len(texts) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=5)


def rows_size(rows: int, width: float = 6.0) -> tuple[float, float]:
    """The size of a figure that holds `rows`."""
    return width, 1.5 + 0.34 * rows


def legend(ax: Axes, lines: Sequence[Any], texts: Sequence[str], title: str) -> None:
    """A legend; beside the axes where it would hide the data."""
    beside: dict[str, Any] = (
        {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(lines) > 5 else {}
    )
    box = ax.legend(
        lines,
        ["-"] * len(lines),
        title=escaping.figure(title),
        frameon=False,
        fontsize="small",
        ncols=1 + (len(lines) - 1) // 16,
        **beside,
    )
    for shown, text in zip(box.get_texts(), texts, strict=True):
        shown.set_text(escaping.figure(text))  # As a label, one with a leading _ would be skipped.


def caption(ax: Axes, text: str) -> None:
    """Say in small print, under the x axis, what the marks stand for."""
    ax.annotate(
        "\n".join(map(escaping.figure, textwrap.wrap(text, 64))),
        xy=(0.5, 0),
        xycoords=("axes fraction", ax.xaxis.label),
        xytext=(0, -4),
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize="x-small",
        color=GREY,
        annotation_clip=False,
        gid="caption",
    )


def metric_title(metric: str, direction: Direction) -> str:
    """The metric with its direction, for an x axis: on a y axis the arrow would turn."""
    return f"{escaping.figure(bare_name(metric))} {ARROWS[direction]}"
