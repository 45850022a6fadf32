"""What a paper's table holds, before it is written in any format."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mushin.analysis.comparing.findings import Design, Finding
from mushin.analysis.comparing.verdicts import Verdicts, against
from mushin.analysis.labels import headings_of, label_texts
from mushin.analysis.tables.digits import Rounding, shared_rounding
from mushin.core.direction import Direction
from mushin.stats.estimates import Floats

BETTER, WORSE = "▲", "▽"
"""Unlike in fill as well as in shape, so that neither is taken for the other."""

BEST = "Bold: best."
ARROWS = {"max": "↑", "min": "↓"}
Place = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Cell:
    """`(mean ± margin) × 10**exponent`. The mean is empty without scores, the margin with one."""

    mean: str = ""
    margin: str = ""
    exponent: int = 0
    best: bool = False
    mark: str = ""


@dataclass(frozen=True)
class Row:
    """The labels along `Layout.dims`, the method's last, and a cell for each metric."""

    labels: tuple[str, ...]
    cells: tuple[Cell, ...]


@dataclass(frozen=True)
class Layout:
    """A block of rows for each place along the other dimensions."""

    dims: tuple[str, ...]
    headings: tuple[str, ...]
    blocks: tuple[tuple[Row, ...], ...]
    footnote: str


@dataclass(frozen=True)
class Column:
    """One metric's numbers, as arrays of group × method. `outcomes` decide the marks."""

    name: str
    direction: Direction
    groups: Mapping[str, NDArray[Any]]
    mean: Floats
    ci_low: Floats
    ci_high: Floats
    outcomes: Floats | None = None


def lay_out(
    findings: Sequence[Finding],
    verdicts: Sequence[Verdicts],
    design: Design,
    reference: int,
    notes: Sequence[str],
) -> Layout:
    """The table of a comparison, marked against the method at `reference`."""
    names = headings_of([finding.metric for finding in findings])
    columns = []
    for name, finding, own in zip(names, findings, verdicts, strict=True):
        found, outcomes = finding.estimates, against(reference, own, design)
        numbers = (found.mean, found.ci_low, found.ci_high, outcomes)
        columns.append(Column(name, finding.direction, finding.groups, *numbers))
    legend = [BEST] * (len(design.methods) > 1)
    if any(verdict.family_size for verdict in verdicts):
        method = label_texts(design.methods)[reference]
        legend.append(f"{BETTER} / {WORSE}: significantly better / worse than {method}.")
    return arrange(columns, design, " ".join([notes[0], *legend, *notes[1:]]))


def arrange(columns: Sequence[Column], design: Design, footnote: str) -> Layout:
    """Round the columns, and line their groups up."""
    dims = list(dict.fromkeys(dim for column in columns for dim in column.groups))
    methods = label_texts(design.methods)
    filled = [dict(zip(places_of(own.groups), _cells(own), strict=True)) for own in columns]
    nothing = [Cell()] * len(methods)
    blocks = []
    for place in dict.fromkeys(place for own in filled for place in own):
        labels = [dict(place).get(dim, "") for dim in dims]
        by_method = zip(methods, *(own.get(place, nothing) for own in filled), strict=True)
        blocks.append(tuple(Row((*labels, name), tuple(cells)) for name, *cells in by_method))
    headings = tuple(f"{column.name} {ARROWS[column.direction]}" for column in columns)
    return Layout((*dims, design.by), headings, tuple(blocks), footnote)


def places_of(groups: Mapping[str, NDArray[Any]]) -> list[Place]:
    """Each group's dimensions and labels, as text."""
    texts = [[(dim, text) for text in _texts(labels.tolist())] for dim, labels in groups.items()]
    return list(zip(*texts, strict=True)) if texts else [()]


def _texts(labels: list[Any]) -> list[str]:
    distinct = {repr(label): label for label in labels}
    texts = dict(zip(distinct, label_texts(list(distinct.values())), strict=True))
    return [texts[repr(label)] for label in labels]


def _cells(column: Column) -> Iterator[list[Cell]]:
    # A bootstrap interval may be lopsided; its longer arm does not overstate the precision.
    margins = np.maximum(column.ci_high - column.mean, column.mean - column.ci_low)
    merits = column.mean * (1 if column.direction == "max" else -1)
    tops = np.fmax.reduce(merits, axis=1, keepdims=True)
    bests = np.isclose(merits, tops, rtol=1e-14, atol=0) & (merits.shape[1] > 1)
    outcomes = np.zeros(merits.shape) if column.outcomes is None else column.outcomes
    for group, (means, own) in enumerate(zip(column.mean.tolist(), margins.tolist(), strict=True)):
        yield list(
            map(_cell, shared_rounding(means, own), means, own, bests[group], outcomes[group])
        )


def _cell(rounding: Rounding, mean: float, margin: float, best: bool, outcome: float) -> Cell:
    if math.isnan(mean):
        return Cell()
    spread = "" if math.isnan(margin) else rounding.digits(margin) if margin else "0"
    mark = BETTER if outcome > 0 else WORSE if outcome < 0 else ""
    return Cell(rounding.digits(mean), spread, rounding.exponent, bool(best), mark)
