"""A sweep's results as a small table for a terminal."""

import math
import shutil
import textwrap

import xarray as xr

from mushin.analysis.columns import ABSENT, in_columns, shortened
from mushin.analysis.escaping import one_line
from mushin.analysis.labels import headings_of, label_texts
from mushin.analysis.looking.means import Means, Numbers, means_of
from mushin.analysis.tables.digits import Rounding, shared_rounding
from mushin.analysis.tables.table import ARROWS
from mushin.core.direction import direction_of
from mushin.core.names import COMPLETED, FAILED, MISSING
from mushin.core.wording import counted, some_of
from mushin.stats.estimates import Counts

MOST_ROWS = 40
MOST_METRICS = 12


def overview(data: xr.Dataset) -> str:
    """Each setting's final results, as the mean over seeds with its spread and its count.

    It shows at most 40 settings and 12 results, and says what it leaves out.

    Example:
        >>> print(overview(ds))
        method  n              accuracy ↑
        ────────────────────────────────────
        adam    5              0.912 ± 0.011
        sgd     4/5, 1 failed  0.871 ± 0.020
    """
    means = means_of(data)
    return table_of(means, means.order()[:MOST_ROWS])


def table_of(means: Means, rows: Counts, most_metrics: int | None = MOST_METRICS) -> str:
    """The table of these rows, with its footnote, as wide as the terminal at most."""
    names = means.names[:most_metrics]
    columns = label_columns(means, rows)
    keep = len(columns)
    if means.over or not names or not means.states[COMPLETED].all():
        columns.append(["n" if means.over else "state", *(_state(means, row) for row in rows)])
    for name, heading in zip(names, headings_of(names), strict=True):
        arrow = f" {ARROWS[direction_of(name)]}" if means.numbers(name) else ""
        columns.append([shortened(heading) + arrow, *cells_of(means, name, rows)])
    notes = [f"Mean ± standard deviation over {means.over}."] * (
        means.over is not None and bool(names) and int(means.counts[COMPLETED].max(initial=0)) > 1
    )
    notes += means.notes(names)
    if len(rows) < means.size:
        notes.insert(0, f"These are {len(rows):,} of {counted(means.size, 'row')}.")
    if more := means.names[len(names) :]:
        notes.append(f"Not shown, for want of room: {some_of(more)}.")
    width = shutil.get_terminal_size((120, 24)).columns
    table = in_columns(list(zip(*columns, strict=True)), width=width, keep=keep)
    return "\n".join([table, *footnote(notes, width)])


def footnote(notes: list[str], width: int) -> list[str]:
    """The lines of a paragraph of `notes`."""
    return textwrap.wrap(one_line(" ".join(notes)), min(width, 100), max_lines=20)


def label_columns(means: Means, rows: Counts) -> list[list[str]]:
    """For each dimension, its name and then its label in each of `rows`."""
    columns = []
    for dim, positions in means.positions(rows).items():
        shown = list(dict.fromkeys(positions.tolist()))
        whole = label_texts([means.labels[dim][at] for at in shown])
        short = [shortened(text) for text in whole]
        if len(set(short)) < len(short):
            short = [shortened(text, 200) for text in whole]
        text_at = dict(zip(shown, short, strict=True))
        columns.append([shortened(dim), *(text_at[at] for at in positions.tolist())])
    return columns


def cells_of(means: Means, name: str, rows: Counts) -> list[str]:
    """The variable's text in each of `rows`."""
    found = means.numbers(name)
    if found is None:
        return [_text(values) for values in means.distinct(name, rows)]
    alike = rows[~(found.std[rows] > 0)]
    distinct = dict(zip(alike.tolist(), means.distinct(name, alike), strict=True))
    roundings = shared_rounding(found.mean[rows].tolist(), found.std[rows].tolist())
    return [
        _text(distinct[row])
        if _is_plain(found, row, distinct.get(row, []))
        else _number(found, row, rounding)
        for row, rounding in zip(rows.tolist(), roundings, strict=True)
    ]


def _is_plain(found: Numbers, row: int, values: list[object]) -> bool:
    """Whether all runs gave one value that needs no arithmetic: True, 12, NaN or 'diverged'."""
    if len(values) != 1:
        return False
    return found.n[row] == 0 or (not found.not_finite[row] and isinstance(values[0], int))


def _text(values: list[object]) -> str:
    if len(values) > 1:
        return f"{len(values):,} values"
    return shortened(str(values[0])) if values else ABSENT


def _number(found: Numbers, row: int, rounding: Rounding) -> str:
    mean, std = float(found.mean[row]), float(found.std[row])
    if math.isnan(mean):
        return no_mean(found.n[row], found.not_finite[row])
    return rounding.with_spread(mean, std)


def no_mean(finite: int, not_finite: int) -> str:
    """What stands in place of a mean that cannot be given."""
    if not not_finite:
        return ABSENT
    return (
        "not finite"
        if finite + not_finite == 1
        else f"{not_finite}/{finite + not_finite} not finite"
    )


def _state(means: Means, row: int) -> str:
    counts = {state: int(own[row]) for state, own in means.counts.items()}
    if not means.over:
        return next((state for state, count in counts.items() if count), ABSENT)
    gaps = [f"{counts[state]} {state}" for state in (FAILED, MISSING) if counts[state]]
    total = f"/{sum(counts.values())}" if gaps else ""
    return ", ".join([f"{counts[COMPLETED]}{total}", *gaps])
