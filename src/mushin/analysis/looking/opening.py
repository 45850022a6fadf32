"""Opening a sweep as commands and tools name it: a path, a run, and conditions as text."""

import ast
import contextlib
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from mushin.analysis.files import load
from mushin.analysis.labels import label_texts, labels_of, typed_label
from mushin.core.conventions import failures_of
from mushin.core.errors import UsageError
from mushin.core.grid import Cells
from mushin.core.names import COMPLETED, FAILED, MISSING, RESERVED_PREFIX, STATUS
from mushin.core.wording import did_you_mean, some_of
from mushin.store.folder import read_runs
from mushin.store.listing import state_of
from mushin.store.provenance import read_progress, read_provenance
from mushin.store.results import Results
from mushin.store.union import read_folder

Conditions = Mapping[str, Sequence[str]]
"""By parameter, the values to keep, as they are typed. Quotes tell '1' from 1."""

# As Hydra and JSON spell them.
_KEYWORDS = {"true": "True", "false": "False", "null": "None", "none": "None"}


@dataclass(frozen=True)
class Failure:
    """Cells that failed in the same way: the first one's error and traceback, and their places."""

    error: str
    traceback: str
    count: int
    examples: list[dict[str, Any]]


@dataclass(frozen=True)
class Opened:
    """A sweep, or the part of it that was asked for.

    Attributes:
        data: Its Dataset. A dimension that was narrowed to one label is still a dimension.
        results: For a folder, what the store read.
        kept: By narrowed dimension, the positions that `data` has of it.
    """

    data: xr.Dataset
    results: Results | None
    kept: Mapping[str, list[int]]

    @property
    def fixed(self) -> dict[str, Any]:
        """The parameters that are not swept."""
        return fixed_of(self.data)

    @property
    def axes(self) -> list[str]:
        """The swept parameters; for data from elsewhere, all dimensions."""
        return axes_of(self.data)

    def selected(self) -> xr.Dataset:
        """`data`, in which an axis that was narrowed to one label is a fixed parameter."""
        single = [dim for dim, at in self.kept.items() if len(at) == 1 and dim in self.axes]
        return self.data.isel(dict.fromkeys(single, 0))

    def counts(self) -> dict[str, int]:
        """How many cells completed, failed and are missing; empty for data from elsewhere."""
        if STATUS not in self.data.coords:
            return {}
        status = self.data[STATUS].values
        return {state: int((status == state).sum()) for state in (COMPLETED, FAILED, MISSING)}

    def latest_run(self) -> dict[str, Any]:
        """The provenance of the latest run; for a folder, with its `state`."""
        if not self.results or not self.results.runs:
            return {k: v for k, v in self.data.mushin.provenance.items() if k != "runs"}
        path = self.results.runs[-1].path
        provenance = read_provenance(path)
        return provenance | {"state": state_of(provenance, read_progress(path))}

    def failures(self, most_examples: int | None = 5) -> list[Failure]:
        """The failed cells by the kind and place of their error, the most frequent first.

        A netCDF file has only its first failures.
        """
        groups: dict[tuple[str, str], list[tuple[str, str, Any]]] = {}
        for error, traceback, cell in self._failed():
            kind = (error.partition(":")[0], traceback.replace(error.partition(": ")[2], ""))
            groups.setdefault(kind, []).append((error, traceback, cell))
        return [
            Failure(*own[0][:2], len(own), [self._example(*each) for each in own[:most_examples]])
            for own in sorted(groups.values(), key=len, reverse=True)
        ]

    def _example(self, error: str, _: str, cell: Any) -> dict[str, Any]:
        params = self.results.grid.labels_at(cell) if self.results else cell
        return {"params": params, "error": error}

    def _failed(self) -> list[tuple[str, str, Any]]:
        if self.results is None:
            return [
                (each["error"], each["traceback"] or "", each["params"])
                for each in failures_of(self.data)
                if self._holds(each["params"])
            ]
        records = ((cell, self.results.records[cell]) for cell in self._failed_cells().tolist())
        return [(own.error or "", own.traceback or "", cell) for cell, own in records if own]

    def _failed_cells(self) -> Cells:
        status = self.data[STATUS]
        shape = self.results.grid.shape if self.results else status.shape
        cells = xr.Variable(status.dims, np.arange(math.prod(shape)).reshape(shape))
        return np.asarray(cells.isel(self.kept, missing_dims="ignore").values[status == FAILED])

    def _holds(self, params: Mapping[str, Any]) -> bool:
        """Whether a file, which may be a slice of its sweep, has this cell."""
        # JSON has kept numbers as they were, and made text of other labels.
        return all(
            label in self._labels[name] or str(label) in self._labels[name]
            for name, label in params.items()
            if name in self._labels
        )

    @cached_property
    def _labels(self) -> dict[Hashable, set[Any]]:
        coords = {name: each.values for name, each in self.data.coords.items() if each.ndim < 2}
        return {name: {*own.flat, *map(str, own.flat)} for name, own in coords.items()}


def fixed_of(data: xr.Dataset) -> dict[str, Any]:
    """The parameters that have one value throughout `data`."""
    selected = {name: each.item() for name, each in data.coords.items() if each.ndim == 0}
    named = {str(name): value for name, value in (data.attrs | selected).items()}
    return {name: value for name, value in named.items() if not name.startswith(RESERVED_PREFIX)}


def axes_of(data: xr.Dataset) -> list[str]:
    """The swept parameters; for data from elsewhere, all dimensions."""
    return [str(dim) for dim in (data[STATUS].dims if STATUS in data.coords else data.dims)]


def open_sweep(path: Path, run: int | str | None = None, where: Conditions | None = None) -> Opened:
    """Open a sweep folder or a netCDF file.

    A condition on a dimension keeps those labels. One on a fixed parameter chooses among the
    sweeps of a folder, and must hold.
    """
    path, where = path.expanduser(), where or {}
    results = _chosen(path, run, where) if path.is_dir() else None
    data = results.to_xarray() if results else load(path, run=run)
    fixed, kept = fixed_of(data), {}
    for name, texts in where.items():
        if not texts:
            raise UsageError(f"No value is given for {name}.")
        if name in data.dims:
            kept[name] = _positions(data, name, texts)
        elif name not in fixed:
            known = [*map(str, data.dims), *fixed]
            raise UsageError(
                f"There is no parameter {name!r}.{did_you_mean(name, known)} "
                f"The names are: {some_of(known, most=20)}."
            )
        elif not any(_matches(text, fixed[name]) for text in texts):
            raise UsageError(f"This sweep has {name}={fixed[name]!r}, not {some_of(texts)}.")
    return Opened(data.isel(kept) if kept else data, results, kept)


def _chosen(folder: Path, run: int | str | None, where: Conditions) -> Results:
    try:
        return read_folder(folder, run=run)
    except UsageError:
        fixed = _fixed_among(folder, where) if run is None else {}
        if not fixed:
            raise
    return read_folder(folder, where=fixed)


def _fixed_among(folder: Path, where: Conditions) -> dict[str, Any]:
    """The conditions that are about fixed parameters, with the values that the runs know."""
    runs = read_runs(folder) if where else []
    swept = {axis.name for run in runs for axis in run.grid.axes}
    found: dict[str, Any] = {}
    for parameter in (each for run in runs for each in run.grid.fixed):
        texts = where.get(parameter.name, ())
        if len(texts) == 1 and _matches(texts[0], parameter.labels[0]):
            found[parameter.name] = parameter.labels[0]
        elif len(texts) == 1 and parameter.name not in swept:
            found.setdefault(parameter.name, texts[0])
    return found


def _positions(data: xr.Dataset, dim: str, texts: Sequence[str]) -> list[int]:
    labels = labels_of(data, dim)
    position_of = {repr(label): at for at, label in enumerate(labels)}
    shown = dict(zip(label_texts(labels), range(len(labels)), strict=True))
    found = []
    for text in texts:
        text = text if text in shown else _unquoted(text)
        text = text if text in shown else _KEYWORDS.get(text.lower(), text)
        found.append(
            shown[text] if text in shown else position_of[repr(typed_label(text, data, dim))]
        )
    return list(dict.fromkeys(found))


def _unquoted(text: str) -> str:
    with contextlib.suppress(ValueError, SyntaxError):
        if text[:1] in ("'", '"') and isinstance(inside := ast.literal_eval(text), str):
            return inside
    return text


def _matches(text: str, label: Any) -> bool:
    if isinstance(label, str):
        return label in (text, _unquoted(text))
    text = _unquoted(text)
    if str(label) in (text, _KEYWORDS.get(text.lower())):
        return True
    try:
        return not isinstance(label, bool) and math.isclose(float(text), label, rel_tol=1e-15)
    except (TypeError, ValueError):
        return False
