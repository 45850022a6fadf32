"""What differs between two sweeps."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from mushin.analysis.columns import ABSENT, in_columns, shortened
from mushin.analysis.escaping import one_line
from mushin.analysis.files import load
from mushin.analysis.looking import origins
from mushin.analysis.looking.means import SEED
from mushin.analysis.looking.origins import Changes
from mushin.analysis.looking.overview import footnote, no_mean
from mushin.analysis.looking.plain_values import plain
from mushin.analysis.looking.result_changes import COLUMNS, compare_results
from mushin.analysis.tables.digits import rounding_for
from mushin.core.errors import UsageError
from mushin.core.wording import counted, some_of

Sweep = str | os.PathLike[str] | xr.Dataset

_MOST_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Difference:
    """What differs between the sweeps A and B. It is true if anything does, and prints a report.

    Each mapping goes from a name to its value in A and in B. A side without it has `...`.

    Attributes:
        config: Parameters and overrides. A swept parameter's value is the list of its labels.
        code: The task, the commit, and the digest of each function or constant that it reached.
        packages: The versions of Python and of packages.
        machine: The platform, the accelerator and the limits on threads.
        results: A row for each setting and metric whose mean or spread over seeds differs, with
            `mean_a`, `mean_b`, `difference` (B − A), `std_a`, `std_b`, `n_a` and `n_b`.
        cells: For each result that differs in cells that both have: in how many, and of how many.
            Whole curves, arrays and text count, and `mushin_status` too.
        variables: The results that only one side has, or that have other dimensions.
        not_compared: Those of `code`, `packages`, `machine` and `results` that could not be.
        notes: Why, and how the results were read.
    """

    config: Changes
    code: Changes
    packages: Changes
    machine: Changes
    results: pd.DataFrame
    cells: dict[str, tuple[int, int]]
    variables: Changes
    not_compared: tuple[str, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        parts = (self.config, self.code, self.packages, self.machine, self.cells, self.variables)
        return any(parts) or not self.results.empty

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, most_rows: int | None = _MOST_ROWS) -> str:
        """The report, with at most `most_rows` in each table."""
        width = shutil.get_terminal_size((120, 24)).columns
        tables = {
            "config": _changes_table("config", self.config, most_rows),
            "code": _changes_table("code", self.code, most_rows),
            "packages": _changes_table("package", self.packages, most_rows),
            "machine": _changes_table("machine", self.machine, most_rows),
            "results": "\n\n".join(self._result_tables(most_rows, width)),
        }
        same = [
            name for name, table in tables.items() if not table and name not in self.not_compared
        ]
        ending = [f"No difference found in: {', '.join(same)}."] * bool(same)
        closing = "\n".join(
            line for note in (*ending, *self.notes) for line in footnote([note], width)
        )
        return "\n\n".join(filter(None, [*tables.values(), closing]))

    def to_json(self) -> str:
        """Everything, with every digit. A side that lacks a name is left out of its entry."""
        parts = ("config", "code", "packages", "machine", "variables")
        content = {part: _sides(getattr(self, part)) for part in parts} | {
            "results": [
                {name: None if value != value else value for name, value in row.items()}
                for row in self.results.to_dict("records")
            ],
            "cells": {name: {"differ": n, "of": of} for name, (n, of) in self.cells.items()},
            "not_compared": self.not_compared,
            "notes": self.notes,
        }
        return json.dumps(plain({"differs": bool(self)} | content))

    def _result_tables(self, most_rows: int | None, width: int) -> Iterator[str]:
        if not self.results.empty:
            yield _results_table(self.results, most_rows, width)
        if self.cells:
            lines = [[shortened(name), f"{n:,} of {of:,}"] for name, (n, of) in self.cells.items()]
            yield _bounded(["result", "shared cells that differ"], lines, most_rows)
        if self.variables:
            yield _changes_table("result", self.variables, most_rows)


def diff(a: Sweep, b: Sweep, *, over: str | None = SEED) -> Difference:
    """Find what differs between two sweeps in config, code, packages and results. No code is run.

    Args:
        a: A sweep folder, a netCDF file or a Dataset. Where a folder holds several sweeps, give
            `mushin.load(folder, run=...)`.
        b: The same for the other sweep.
        over: The dimension that results are averaged over, if there is one.

    Example:
        >>> changes = mushin.diff("outputs/before", "outputs/after")
        >>> print(changes)
        >>> changes.config
        {'epochs': (10, 20)}
    """
    first, second = _dataset(a), _dataset(b)
    one, other = origins.Origin.of(first), origins.Origin.of(second)
    found = compare_results(first, second, over)
    return Difference(
        config=origins.config_changes(one, other),
        code=origins.code_changes(one, other),
        packages=origins.package_changes(one, other),
        machine=origins.machine_changes(one, other),
        results=found.means,
        cells=found.cells,
        variables=found.variables,
        not_compared=origins.not_compared(one, other) + ("results",) * (not found.compared),
        notes=(*origins.unknowns(one, other), *found.notes),
    )


def _dataset(sweep: Sweep) -> xr.Dataset:
    if isinstance(sweep, xr.Dataset):
        return sweep
    if not isinstance(sweep, str | os.PathLike):
        raise UsageError(
            f"diff takes sweep folders, netCDF files or Datasets, not a {type(sweep).__name__}."
        )
    return load(sweep)


def _sides(changes: Changes) -> dict[str, Any]:
    return {
        name: {side: value for side, value in zip("ab", pair, strict=True) if value is not ...}
        for name, pair in changes.items()
    }


def _bounded(heading: list[str], lines: list[list[str]], most_rows: int | None) -> str:
    more = len(lines) - len(lines[:most_rows])
    return in_columns([heading, *lines[:most_rows]]) + (f"\nand {more:,} more" if more else "")


def _changes_table(title: str, changes: Changes, most_rows: int | None) -> str:
    lines = [[shortened(name, 60), *_told_apart(*pair)] for name, pair in changes.items()]
    return _bounded([title, "A", "B"], lines, most_rows) if lines else ""


def _told_apart(a: Any, b: Any) -> list[str]:
    """Short texts for two values, which show where they differ."""
    if isinstance(a, list) and isinstance(b, list) and max(len(str(a)), len(str(b))) > 40:
        return [_own_labels(a, b), _own_labels(b, a)]
    texts = [ABSENT if each is ... else one_line(str(each)) for each in (a, b)]
    if texts[0] == texts[1]:
        texts = [one_line(repr(each)) for each in (a, b)]
    short = [shortened(text) for text in texts]
    if short[0] != short[1]:
        return short
    start = max(len(os.path.commonprefix(texts)) - 10, 0)  # noqa: RUF071  (No paths.)
    return [f"…{text[start : start + 38]}…" for text in texts]


def _own_labels(ours: list[Any], theirs: list[Any]) -> str:
    known = set(map(repr, theirs))
    own = [shortened(str(label), 24) for label in ours if repr(label) not in known]
    return counted(len(ours), "value") + (f", alone with {some_of(own, most=3)}" if own else "")


def _results_table(results: pd.DataFrame, most_rows: int | None, width: int) -> str:
    dims = [name for name in results.columns if name not in COLUMNS]
    shown = results.loc[_largest(results)[:most_rows]].sort_index()
    lines = [[*map(shortened, dims), "metric", "A", "B", "B − A"]]
    for row in shown.to_dict("records"):
        labels = [shortened(str(row[name])) for name in (*dims, "metric")]
        lines.append([*labels, *_compared(row)])
    table = [in_columns(lines, width=width, keep=len(dims) + 1)]
    if len(shown) < len(results):
        table.append(f"These are the largest {len(shown):,} of {len(results):,} changes.")
    return "\n".join(table)


def _largest(results: pd.DataFrame) -> Any:
    """Each metric's largest change, then each one's second. A lost mean is the largest."""
    size = results["difference"].abs().fillna(float("inf"))
    rank = size.groupby(results["metric"]).rank(method="first", ascending=False)
    return rank.sort_values(kind="stable").index


def _compared(row: Mapping[str, Any]) -> list[str]:
    change = row["difference"]
    margins = [size for size in (abs(change), row["std_a"], row["std_b"]) if size > 0]
    texts = []
    for side in "ab":
        mean, std, n = (row[f"{part}_{side}"] for part in ("mean", "std", "n"))
        if mean != mean:
            texts.append(no_mean(n, row[f"not_finite_{side}"]))
            continue
        rounding = rounding_for(mean, min(margins, default=0.0) if change else std)
        texts.append(rounding.with_spread(mean, std) + f" (n={n})" * (std == std))
    return [*texts, ABSENT if change != change else f"{change:+.3g}"]
