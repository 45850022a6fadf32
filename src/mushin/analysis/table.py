"""What a paper's table holds, before it is written in any format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mushin.analysis.digits import shared_rounding
from mushin.analysis.findings import Design, Finding
from mushin.analysis.labels import label_texts
from mushin.analysis.verdicts import Verdicts, against
from mushin.core.direction import bare_name

BETTER, WORSE = "▲", "▽"
"""Unlike in fill as well as in shape, so that neither is taken for the other."""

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


def lay_out(
    findings: Sequence[Finding],
    verdicts: Sequence[Verdicts],
    design: Design,
    reference: int,
    notes: Sequence[str],
) -> Layout:
    """Round, mark and arrange the findings."""
    dims = list(dict.fromkeys(dim for finding in findings for dim in finding.groups))
    methods = label_texts(design.methods)
    columns = [
        dict(zip(places_of(finding), _cells(finding, against(reference, own, design)), strict=True))
        for finding, own in zip(findings, verdicts, strict=True)
    ]
    nothing = [Cell()] * len(methods)
    blocks = []
    for place in dict.fromkeys(place for column in columns for place in column):
        labels = [dict(place).get(dim, "") for dim in dims]
        by_method = zip(methods, *(column.get(place, nothing) for column in columns), strict=True)
        blocks.append(tuple(Row((*labels, name), tuple(cells)) for name, *cells in by_method))
    names = [bare_name(finding.metric) for finding in findings]
    if len(set(names)) < len(names):
        names = [finding.metric for finding in findings]
    headings = [f"{name} {ARROWS[f.direction]}" for name, f in zip(names, findings, strict=True)]
    legend = ["Bold: best mean."] * (len(methods) > 1)
    if any(verdict.family_size for verdict in verdicts):
        legend.append(
            f"{BETTER} / {WORSE}: significantly better / worse than {methods[reference]}."
        )
    footnote = " ".join([notes[0], *legend, *notes[1:]])
    return Layout((*dims, design.by), tuple(headings), tuple(blocks), footnote)


def places_of(finding: Finding) -> list[Place]:
    """Each group's dimensions and labels, as text."""
    texts = [
        [(dim, text) for text in _texts(labels.tolist())] for dim, labels in finding.groups.items()
    ]
    return list(zip(*texts, strict=True)) if texts else [()]


def _texts(labels: list[Any]) -> list[str]:
    distinct = {repr(label): label for label in labels}
    texts = dict(zip(distinct, label_texts(list(distinct.values())), strict=True))
    return [texts[repr(label)] for label in labels]


def _cells(finding: Finding, outcomes: np.ndarray) -> Iterator[list[Cell]]:
    estimates = finding.estimates
    # A bootstrap interval may be lopsided; its longer arm does not overstate the precision.
    margins = np.maximum(estimates.ci_high - estimates.mean, estimates.mean - estimates.ci_low)
    merits = estimates.mean * (1 if finding.direction == "max" else -1)
    tops = np.fmax.reduce(merits, axis=1, keepdims=True)
    bests = np.isclose(merits, tops, rtol=1e-14, atol=0) & (merits.shape[1] > 1)
    for means, own, best, outcome in zip(
        estimates.mean.tolist(), margins.tolist(), bests.tolist(), outcomes.tolist(), strict=True
    ):
        yield [
            Cell(
                mean=rounding.digits(mean),
                margin="" if margin != margin else rounding.digits(margin) if margin else "0",
                exponent=rounding.exponent,
                best=is_best,
                mark=BETTER if verdict > 0 else WORSE if verdict < 0 else "",
            )
            if mean == mean
            else Cell()
            for rounding, mean, margin, is_best, verdict in zip(
                shared_rounding(means, own), means, own, best, outcome, strict=True
            )
        ]
