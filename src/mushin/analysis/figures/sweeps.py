"""Draw one metric of a sweep in the form that fits its dimensions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from mushin.analysis import escaping
from mushin.analysis.comparing.footnotes import percent
from mushin.analysis.comparing.scores import Reading, metrics_in, read_scores
from mushin.analysis.figures import drawing
from mushin.analysis.labels import label_texts, labels_of, require_choice, require_dimension
from mushin.core.direction import bare_name, direction_of
from mushin.core.errors import UsageError
from mushin.core.names import FAILED, MISSING, SCORE, STATUS, STEP
from mushin.core.wording import counted
from mushin.stats.curves import filled_between
from mushin.stats.estimates import estimate

_MOST_LINES = 28
_MOST_CURVES = 16
_MOST_WRITTEN = 150
_MOST_TICKS = 16


@dataclass(frozen=True)
class _Means:
    """Means over seeds. `values` holds `mean`, `low`, `high`, and `logged` where there is a run."""

    values: xr.Dataset
    metric: str
    runs: str
    interval: str
    remarks: list[str]

    def note(self, *, interval: bool = True) -> str:
        start = f"Mean{self.interval if interval else ''} over {self.runs}." if self.runs else ""
        return " ".join([start, *self.remarks]).strip()


def plot_sweep(
    data: xr.Dataset | xr.DataArray,
    metric: str | None = None,
    *,
    x: str | None = None,
    kind: str = "auto",
    at: str | float | None = None,
    over: str = "seed",
    step: str = STEP,
    log: bool | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean over seeds. No other dimension is averaged.

    A point at which a run is not finite stays blank, as the other runs' mean would flatter it.

    Args:
        data: A sweep's Dataset, which may be incomplete, or one of its variables.
        metric: By default the first numeric variable.
        x: The dimension along the x axis. By default `step`, or else a numeric parameter.
        kind: `"line"` or `"heatmap"`; `"auto"` draws a heat map of two numeric parameters.
        at: Read curves at `"final"`, a step or `"auc"` instead of drawing them. That is the
            default where there would be more than 16.
        over: The dimension of the repetitions, if there is one.
        step: The dimension of curves.
        log: Whether the x axis is logarithmic; by default, if that spaces the values more evenly.
        alpha: Bands cover `1 - alpha`.
        ax: Where to draw; by default in a new figure.

    Returns:
        The axes.
    """
    require_choice("kind", kind, ("auto", "line", "heatmap"))
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=str(data.name or SCORE))
    name = metrics_in(data, metric)[0]
    if over != "seed":
        require_dimension(data[name], over, "over")
    if x is not None:
        require_dimension(data[name], x, "x")
    if data[name].size == 0:
        raise UsageError(f"There is nothing to draw: {name!r} is empty.")
    curves = math.prod(size for dim, size in data[name].sizes.items() if dim not in (over, step))
    if at is None:
        drawn = x == step or (x is None and kind != "heatmap" and curves <= _MOST_CURVES)
        at = "all" if drawn else "final"
    # Along the x axis, the repetitions are shown one by one.
    means = _means(
        data, name, Reading("mushin_run" if x == over else over, at, step, "omit"), alpha
    )
    dims = [str(dim) for dim, size in means.values["mean"].sizes.items() if size > 1 or dim == x]
    numeric = [dim for dim in dims if drawing.are_numbers(labels_of(means.values, dim))]
    longest = max(numeric or dims, key=lambda dim: means.values.sizes[dim], default=None)
    along = x or (step if step in dims else longest)
    others = [dim for dim in dims if dim != along]
    lines = math.prod(means.values.sizes[dim] for dim in others)
    suits_heat = len(dims) == 2 and step not in dims and (len(numeric) == 2 or lines > 10)
    if kind == "heatmap" or (kind == "auto" and x is None and suits_heat):
        if len(dims) != 2:
            raise UsageError(f"A heat map needs two dimensions, not {dims}. Use ds.mushin.sel.")
        return _heat_map(means, str(along), others[0], drawing.axes_for(ax))
    if lines > _MOST_LINES:
        raise UsageError(
            f"{' × '.join(others)} make {lines:,} lines, too many to read. Fix some with "
            f"ds.mushin.sel({others[-1]}=...), or keep the best with mushin.select_best."
        )
    return _lines(means, along, others, log, drawing.axes_for(ax))


def _means(data: xr.Dataset, metric: str, reading: Reading, alpha: float) -> _Means:
    if reading.over not in data[metric].dims:
        data = data.drop_vars(reading.over, errors="ignore").drop_dims(
            reading.over, errors="ignore"
        )
        data = data.assign({metric: data[metric].expand_dims(reading.over)})
    scores = read_scores(data, metric, reading)
    samples = scores.values.reset_coords(drop=True)
    broken = samples.copy(data=scores.broken).any(reading.over)
    steps = labels_of(samples, reading.step) if reading.step in samples.dims else []
    if len(steps) > 1 and reading.step != reading.over and drawing.are_numbers(steps):
        # Or the mean would jump between whichever runs logged each step.
        along = samples.transpose(..., reading.step)
        filled = filled_between(np.array(steps, float), along.values)
        samples = along.copy(data=filled).transpose(*samples.dims)
    found = estimate(samples.values, alpha)
    values = xr.Dataset(
        {
            name: broken.copy(data=np.where(broken.values, np.nan, numbers))
            for name, numbers in {
                "mean": found.mean,
                "low": found.ci_low,
                "high": found.ci_high,
            }.items()
        }
    ).assign(logged=broken.copy(data=(found.n > 0) | broken.values))
    sizes = found.n[(found.n > 0) & ~broken.values]
    least, most = (int(sizes.min()), int(sizes.max())) if sizes.size else (0, 0)
    runs = ("" if least == most else f"{least} to ") + counted(most, reading.over)
    remarks = [f"Read {scores.when}."] * bool(scores.when)
    remarks += ["Blank where a run is not finite."] * bool(broken.any())
    if STATUS in data.coords and (unfinished := int(data[STATUS].isin([FAILED, MISSING]).sum())):
        remarks.append(f"Left out: {counted(unfinished, 'failed or missing run')}.")
    return _Means(values, metric, runs if most > 1 else "", f" ± {percent(alpha)} CI", remarks)


def _lines(means: _Means, along: str | None, others: list[str], log: bool | None, ax: Axes) -> Axes:
    values = means.values
    labels = labels_of(values, along) if along else [bare_name(means.metric)]
    numeric = drawing.are_numbers(labels)
    x = np.array(labels, float) if numeric else np.arange(len(labels), dtype=float)
    places = list(itertools.product(*(range(values.sizes[dim]) for dim in others)))
    texts = [label_texts(labels_of(values, dim)) for dim in others]
    handles = []
    for number, (place, style) in enumerate(zip(places, _styles(values, others), strict=True)):
        own = values.isel(dict(zip(others, place, strict=True)))
        logged = own["logged"].values.ravel()
        mean, low, high = (own[name].values.ravel()[logged] for name in ("mean", "low", "high"))
        if numeric:
            handles.append(drawing.band(ax, x[logged], [mean, low, high], style))
            continue
        beside = x[logged] + 0.6 * ((number + 0.5) / len(places) - 0.5)
        ax.vlines(beside, low, high, colors=[style["color"]], linewidth=2)
        handles.append(drawing.points(ax, beside, mean, style))
    if numeric:
        drawing.scale_to(ax, labels, log)
    else:
        _name_columns(ax, labels)
    if others:
        names = [", ".join(own[i] for own, i in zip(texts, place, strict=True)) for place in places]
        drawing.legend(ax, handles, names, ", ".join(others))
    ax.set_xlabel(escaping.figure(along or ""))
    ax.set_ylabel(escaping.figure(bare_name(means.metric)))
    drawing.caption(ax, means.note())
    return ax


def _styles(values: xr.Dataset, dims: Sequence[str]) -> list[drawing.Style]:
    """One dimension sets the colours. Of two, the shorter sets the dashes and the markers."""
    sizes = [values.sizes[dim] for dim in dims]
    dashed = int(np.argmin(sizes[::-1])) if len(dims) == 2 else None
    if not dims or len(dims) > 2 or (dashed is not None and min(sizes) > len(drawing.DASHES)):
        return [drawing.style_of(number) for number in range(math.prod(sizes))]
    coloured = dashed or 0  # Counted from the other end, it is the other dimension.
    labels = labels_of(values, dims[coloured])
    styles = [drawing.style_of(number) for number in range(len(labels))]
    if drawing.are_numbers(labels):
        colours = drawing.ramp(labels)
        styles = [
            own | {"color": c, "linestyle": "-"} for own, c in zip(styles, colours, strict=True)
        ]
    elif dashed is not None and len(labels) > len(drawing.COLOURS):
        return [drawing.style_of(number) for number in range(math.prod(sizes))]
    if dashed is None:
        return styles
    return [
        styles[place[coloured]]
        | {
            "linestyle": drawing.DASHES[place[1 - coloured]],
            "marker": drawing.MARKERS[place[1 - coloured]],
        }
        for place in np.ndindex(*sizes)
    ]


def _tick_texts(labels: Sequence[Any]) -> list[str]:
    short = [float(f"{x:.3g}") if isinstance(x, float) else x for x in labels]
    shown = short if len(set(map(repr, short))) == len(short) else labels
    return [escaping.figure(text) for text in label_texts(shown)]


def _name_columns(ax: Axes, labels: Sequence[Any]) -> None:
    stride = math.ceil(len(labels) / (_MOST_TICKS if drawing.are_numbers(labels) else 60))
    texts = _tick_texts(labels)[::stride]
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(texts) * max(map(len, texts)) > 48
    ax.set_xticks(range(0, len(labels), stride), texts, **(slant if crowded else {}))
    ax.set_xlim(-0.5, len(labels) - 0.5)


def _heat_map(means: _Means, along: str, up: str, ax: Axes) -> Axes:
    grid = means.values["mean"]
    grid = grid.squeeze([dim for dim in grid.dims if dim not in (along, up)]).transpose(up, along)
    for dim in (along, up):
        if drawing.are_numbers(labels := labels_of(grid, dim)):
            grid = grid.isel({dim: np.argsort(labels)})
    # The best cells are the brightest, whichever way the metric points.
    colours = "viridis" if direction_of(means.metric) == "max" else "viridis_r"
    image = ax.imshow(
        grid.values, cmap=colours, origin="lower", aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label=escaping.figure(bare_name(means.metric)))
    for (row, column), value in np.ndenumerate(grid.values) if grid.size <= _MOST_WRITTEN else ():
        if np.isfinite(value):
            dark = np.dot(image.to_rgba(value)[:3], (0.3, 0.59, 0.11)) < 0.5
            ink = "white" if dark else "black"
            ax.text(
                column,
                row,
                f"{value:#.3g}".rstrip("."),
                ha="center",
                va="center",
                color=ink,
                size="x-small",
            )
    _name_columns(ax, labels_of(grid, along))
    stride = math.ceil(grid.shape[0] / _MOST_TICKS)
    ax.set_yticks(range(0, grid.shape[0], stride), _tick_texts(labels_of(grid, up))[::stride])
    ax.set(xlabel=escaping.figure(along), ylabel=escaping.figure(up))
    drawing.caption(ax, means.note(interval=False))
    return ax
