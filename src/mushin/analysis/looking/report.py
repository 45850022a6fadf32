"""The parts of `mushin show` around its table: the heading, unfinished curves and failures."""

import datetime
import shutil
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from mushin.analysis import escaping
from mushin.analysis.columns import in_columns, shortened
from mushin.analysis.labels import labels_of, metric_named
from mushin.analysis.looking.opening import Failure, Opened
from mushin.core.names import COMPLETED, FAILED, STATUS, STEP
from mushin.core.wording import counted, describe_cell, printable, some_of
from mushin.stats.curves import last_index

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_KINDS = 3
_MOST_LINES = 24
_MOST_UNFINISHED = 10


def heading(sweep: Opened) -> str:
    """What ran, when, from which commit, and how far it got."""
    run, counts = sweep.latest_run(), sweep.counts()
    grid = " × ".join(f"{shortened(dim)} ({sweep.data.sizes[dim]:,})" for dim in sweep.axes)
    values = {name: repr(x) if isinstance(x, str) else x for name, x in sweep.fixed.items()}
    fixed = [shortened(f"{name}={value!s}", 60) for name, value in values.items()]
    gaps = [f"{n:,} {state}" for state, n in counts.items() if n and state != COMPLETED]
    done = counts and [f"{counts[COMPLETED]:,} of {sum(counts.values()):,} completed", *gaps]
    lines = {
        "task": shortened(run.get("task") or "", 80),
        "grid": grid,
        "fixed": some_of(fixed, most=20),
        "cells": ", ".join(done or ()),
        "run": _run(run),
        "tags": shortened(", ".join(run.get("tags") or ()), 200),
        "notes": shortened(run.get("notes") or "", 400),
    }
    width = max(shutil.get_terminal_size((120, 24)).columns, 20)
    return "\n".join(
        textwrap.fill(text, width, initial_indent=f"{name:<7}", subsequent_indent=" " * 7)
        for name, text in lines.items()
        if text
    )


def _run(run: dict[str, Any]) -> str:
    parts = [run.get("run"), run.get("state")]
    if "started" in run:
        started = datetime.datetime.fromisoformat(run["started"]).astimezone()
        parts.append(f"started {started:%Y-%m-%d %H:%M} on {run.get('host')}")
    if (git := run.get("git") or {}).get("sha"):
        parts.append(f"commit {git['sha'][:10]}{' (dirty)' * bool(git['dirty'])}")
    return shortened(", ".join(filter(None, parts)), 200)


def unfinished_curves(sweep: Opened, most: int = _MOST_UNFINISHED) -> tuple[list[Any], int]:
    """The first cells that have logged rows but no result, and how many such cells there are.

    Each has its `params`, its `status`, its last `step`, and each curve's `latest` number with its
    step in `latest_at`: a curve may be logged less often than the others, or have turned to NaN.
    """
    data, axes = sweep.data, sweep.axes
    if STATUS not in data.coords or STEP in axes:
        return [], 0
    status = data[STATUS].values.ravel()
    cells = np.flatnonzero(status != COMPLETED)
    curves = {
        str(name): curve.transpose(*axes, STEP).values.reshape(len(status), -1)[cells]
        for name, curve in data.variables.items()  # What only they have is a coordinate.
        if set(curve.dims) == {*axes, STEP} and curve.dtype.kind == "f" and curve.size
    }
    if not curves:
        return [], 0
    logged = np.logical_or.reduce([~np.isnan(curve) for curve in curves.values()])
    started = np.flatnonzero(logged.any(axis=-1))
    labels = {dim: labels_of(data, dim) for dim in (*axes, STEP)} if len(started) else {}
    found = []
    for at in started[:most]:
        place = np.unravel_index(cells[at], data[STATUS].shape)
        last = last_index(logged[at])
        ends = {name: last_index(~np.isnan(each[at, : last + 1])) for name, each in curves.items()}
        found.append(
            {
                "params": {dim: labels[dim][i] for dim, i in zip(axes, place, strict=True)},
                "status": str(status[cells[at]]),
                STEP: labels[STEP][last],
                "latest": {name: curves[name][at, end] for name, end in ends.items()},
                "latest_at": {name: labels[STEP][end] for name, end in ends.items()},
            }
        )
    return found, len(started)


def unfinished_table(sweep: Opened) -> str:
    """Where each unfinished cell's curve stands; empty if none has begun."""
    cells, total = unfinished_curves(sweep)
    if not cells:
        return ""
    names = list(cells[0]["latest"])[:6]
    lines = [[*sweep.axes, STEP, *names]]
    for cell in cells:
        found = ((cell["latest"][name], cell["latest_at"][name]) for name in names)
        values = (f"{x:.4g}" + f" at {step}" * (step != cell[STEP]) for x, step in found)
        lines.append([*cell["params"].values(), cell[STEP], *values])
    table = in_columns([[shortened(str(text)) for text in line] for line in lines])
    more = f"\nand {total - len(cells):,} more" * (total > len(cells))
    return (
        f"Unfinished, and in no mean: {counted(total, 'cell')} with a curve so far.\n{table}{more}"
    )


def draw_unfinished(sweep: Opened, metric: str, ax: "Axes") -> None:
    """Add the unfinished cells' curves so far, dotted, if `ax` shows the curves of `metric`."""
    name = metric_named(metric, sweep.data.data_vars)
    cells = [cell for cell in unfinished_curves(sweep)[0] if name in cell["latest"]]
    for cell in cells if ax.get_xlabel() == STEP else ():
        curve = sweep.data[name].mushin.sel(cell["params"]).dropna(STEP)
        if not curve.size:
            continue
        steps, values = curve[STEP].values, curve.values
        ax.plot(steps, values, ":o", color="0.35", markevery=[-1], markersize=3)
        state = "failed" if cell["status"] == FAILED else "unfinished"
        label = escaping.figure(f"{shortened(describe_cell(cell['params']), 60)} ({state})")
        style: dict[str, Any] = {"size": "x-small", "color": "0.35", "in_layout": False}
        style["bbox"] = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
        late = steps[-1] > np.mean(ax.get_xlim())
        style |= {
            "xytext": (0, 5),
            "textcoords": "offset points",
            "ha": "right" if late else "left",
        }
        ax.annotate(label, (steps[-1], values[-1]), **style)


def failures_text(sweep: Opened, *, whole: bool) -> str:
    """Each way in which cells failed, with a traceback. Unless `whole`, only the main ones."""
    failures = sweep.failures(None if whole else 5)
    shown = failures if whole else failures[:_MOST_KINDS]
    parts = [_failure(each, whole=whole) for each in shown]
    if others := sum(each.count for each in failures[len(shown) :]):
        parts.append(f"{counted(others, 'more cell')} failed in other ways; see --failures.")
    if unknown := sweep.counts().get(FAILED, 0) - sum(each.count for each in failures):
        parts.append(f"The file has no traceback for {counted(unknown, 'failed cell')}.")
    return "\n\n".join(parts)


def _failure(failure: Failure, *, whole: bool) -> str:
    title = f"{counted(failure.count, 'cell')} failed:"
    lines = printable(failure.traceback or failure.error).rstrip().split("\n")
    if whole:
        cells = [f"  {describe_cell(each['params'])}: {each['error']}" for each in failure.examples]
        return "\n".join([title, *(shortened(cell, 400) for cell in cells), *lines])
    cells = [shortened(describe_cell(each["params"]), 120) for each in failure.examples]
    if len(lines) > _MOST_LINES:
        hidden = f"  ... {len(lines) - _MOST_LINES:,} more lines; see --failures ..."
        lines = [*lines[: _MOST_LINES // 2], hidden, *lines[-_MOST_LINES // 2 :]]
    title += f" {some_of(cells, total=failure.count, most=3)}"
    return "\n".join([title, *(f"  {shortened(line, 400)}" for line in lines)])
