"""A comparison as tidy DataFrames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mushin.analysis.comparing.findings import Design, Finding
from mushin.analysis.comparing.verdicts import Verdicts, against
from mushin.analysis.escaping import one_line, without_mathjax
from mushin.analysis.labels import label_array
from mushin.analysis.tables.digits import aligned

Columns = Mapping[str, NDArray[Any]]
_MOST_PRINTED = 200
_CENTRES = ("mean", "mean_diff", "estimate")
_FORMATS = {
    **dict.fromkeys(("effect_size", "p_value", "p_corrected", "difference", "detectable"), ".3g"),
    "seeds_needed": ".0f",
}


class Readable(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that prints every column, with the digits that its intervals support."""

    @property
    def _constructor(self) -> type["Readable"]:
        return Readable  # So a few rows of it print in the same way.

    def __repr__(self) -> str:
        texts = self._texts()
        return str(pd.DataFrame(self)) if texts is None else texts.to_string() + self._rest()

    def _repr_html_(self) -> str | None:
        texts = self._texts()
        html = pd.DataFrame(self)._repr_html_() if texts is None else texts.to_html() + self._rest()
        return None if html is None else without_mathjax(html)

    def _rest(self) -> str:
        more = len(self) - _MOST_PRINTED
        return f"\n... and {more:,} more rows" if more > 0 else ""

    def _texts(self) -> pd.DataFrame | None:
        """The first rows as text; `None` once the frame is no longer the shape that it was."""
        if self.empty or self.columns.nlevels > 1 or self.columns.has_duplicates:
            return None
        floats = {name for name, dtype in self.dtypes.items() if dtype.kind == "f"}
        centres = [name for name in _CENTRES if {name, "ci_low", "ci_high"} <= floats]
        if not centres and "seeds_needed" not in floats:
            return None
        shown = pd.DataFrame(self.head(_MOST_PRINTED)).astype(object)
        for centre in centres[:1]:
            names = [name for name in (centre, "ci_low", "ci_high", "std") if name in floats]
            shown[names] = [aligned(*row) for row in shown[names].to_numpy()]
        for name in floats & _FORMATS.keys():
            shown[name] = [format(x, _FORMATS[name]) if x == x else x for x in shown[name]]
        texts = shown.map(
            lambda value: one_line(str(value)) if value is pd.NA or value == value else ""
        )
        return texts.rename(columns=lambda name: one_line(str(name)))


def tidy(findings: Sequence[Finding], columns: Sequence[Columns], after: str) -> Readable:
    """Stack each finding's columns of group × anything, with the groups' labels `after` one."""
    dims = list(dict.fromkeys(dim for finding in findings for dim in finding.groups))
    shapes = [np.broadcast_shapes(*(np.shape(array) for array in own.values())) for own in columns]
    stacked = {}
    for name in columns[0]:
        parts = [np.broadcast_to(own[name], s) for own, s in zip(columns, shapes, strict=True)]
        stacked[name] = _joined([part.ravel() for part in parts])
        for dim in dims if name == after else ():
            labels = [
                finding.groups.get(dim, np.full(height, np.nan, dtype=object)).repeat(width)
                for finding, (height, width) in zip(findings, shapes, strict=True)
            ]
            stacked[f"{dim}_" if dim in columns[0] else dim] = _joined(labels)
    return Readable(stacked)


def _joined(parts: Sequence[NDArray[Any]]) -> Any:
    joined = np.concatenate(parts)
    if joined.dtype == object and pd.api.types.infer_dtype(joined, skipna=False) != "string":
        return pd.Series(joined, dtype=object)  # Or pandas would turn the label None into NaN.
    return joined


def constant(text: str) -> NDArray[Any]:
    """A column for `tidy` that holds `text` in every row."""
    return np.array(text, dtype=object)


def pair_columns(finding: Finding, design: Design) -> dict[str, NDArray[Any]]:
    """The columns that say which pair a row is about."""
    methods, (first, second) = label_array(design.methods), design.pairs
    return {
        "metric": constant(finding.metric),
        "method_a": methods[first],
        "method_b": methods[second],
        "mean_diff": finding.differences.mean_diff,
    }


def comparisons_frame(
    findings: Sequence[Finding], verdicts: Sequence[Verdicts], design: Design
) -> Readable:
    """One row for each pair, metric and group."""
    methods, (first, second) = label_array(design.methods).astype(object), design.pairs
    columns = []
    for finding, verdict in zip(findings, verdicts, strict=True):
        difference, significant = finding.differences, np.abs(verdict.outcome) == 1
        winners = np.where(verdict.outcome > 0, methods[first], methods[second])
        winners[~significant] = None
        columns.append(
            pair_columns(finding, design)
            | {
                "ci_low": np.where(finding.judged, difference.ci_low, np.nan),
                "ci_high": np.where(finding.judged, difference.ci_high, np.nan),
                "effect_size": difference.effect_size,
                "p_value": verdict.p_value,
                "p_corrected": verdict.p_corrected,
                "significant": significant,
                "better": winners,
                "test": np.where(np.isnan(verdict.p_value), "not tested", difference.test),
                "n_a": difference.n_a,
                "n_b": difference.n_b,
            }
        )
    return tidy(findings, columns, after="metric")


def summary_frame(
    findings: Sequence[Finding], verdicts: Sequence[Verdicts], design: Design, reference: int
) -> Readable:
    """One row for each method, metric and group."""
    words = np.array(["worse", "", "better", "not tested"], dtype=object)
    columns = []
    for finding, verdict in zip(findings, verdicts, strict=True):
        outcomes = np.nan_to_num(against(reference, verdict, design), nan=2)
        columns.append(
            {
                "method": label_array(design.methods),
                "metric": constant(finding.metric),
                "mean": finding.estimates.mean,
                "ci_low": finding.estimates.ci_low,
                "ci_high": finding.estimates.ci_high,
                "significant_vs_ref": words[outcomes.astype(int) + 1],
                "n": finding.estimates.n,
                "std": finding.estimates.std,
                "direction": constant(finding.direction),
            }
        )
    return tidy(findings, columns, after="metric")
