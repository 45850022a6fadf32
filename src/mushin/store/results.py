"""The one reader of records: the newest for each cell of a grid, from any runs."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from mushin.core import names
from mushin.core.code import Code, changed_names
from mushin.core.grid import Cells, Grid, Parameter
from mushin.core.record import Array, Record, Values
from mushin.store import curves
from mushin.store.folder import Run
from mushin.store.provenance import summarize

if TYPE_CHECKING:
    import xarray as xr

_MOST_FAILURES_IN_ATTRS = 100


@dataclass
class Results:
    """What a sweep folder holds for one grid.

    Attributes:
        folder: The sweep folder.
        grid: The cells asked for.
        runs: The runs that were read, oldest first.
        records: Each cell's record, or `None`.
        origins: For each cell, which of `runs` wrote its record, or -1.
    """

    folder: Path
    grid: Grid
    runs: list[Run]
    records: list[Record | None]
    origins: NDArray[np.int32]

    @classmethod
    def read(cls, folder: Path, grid: Grid, runs: Iterable[Run]) -> Self:
        """Read `runs`, oldest first. Where two have a cell, the later one counts."""
        results = cls(folder, grid, [], [None] * grid.size, np.full(grid.size, -1, np.int32))
        for run in runs:
            results.add(run)
        return results

    def add(self, run: Run) -> None:
        """Lay the records of a later run over those held."""
        if run.grid is not self.grid and not self.grid.overlaps(run.grid):
            return
        records = run.records()
        theirs = np.array([record.cell for record in records], dtype=np.int64)
        cells = self.grid.locate(theirs, run.grid)
        for cell, record in zip(cells.tolist(), records, strict=True):
            if cell >= 0:
                self.records[cell] = record
        self.origins[cells[cells >= 0]] = len(self.runs)
        self.runs.append(run)

    def forget(self, cells: Cells) -> None:
        """Treat `cells` as not run."""
        for cell in cells[self.origins[cells] >= 0].tolist():
            self.records[cell] = None
        self.origins[cells] = -1

    def completed(self) -> NDArray[np.bool_]:
        """Whether each cell has a result."""
        return np.array([each is not None and each.error is None for each in self.records])

    def sources(self) -> dict[int, Run]:
        """The runs that gave a record, by their place in `runs`."""
        return {int(at): self.runs[at] for at in np.unique(self.origins) if at >= 0}

    def failures(self) -> Iterator[dict[str, Any]]:
        """Each failed cell's `params`, `error` and `traceback`."""
        for cell, record in enumerate(self.records):
            if record is not None and record.error is not None:
                params = self.grid.labels_at(cell)
                yield {"params": params, "error": record.error, "traceback": record.traceback}

    def provenance(self) -> dict[str, Any]:
        """The provenance of the runs that gave a record."""
        return summarize(run.path for run in self.sources().values() or self.runs[-1:])

    def curves_so_far(self) -> dict[int, Values]:
        """What a `MetricsCallback` logged in each cell that is running, was killed or failed."""
        so_far = {}
        for cell, (origin, theirs) in self._last_to_log().items():
            run, record = self.runs[origin], self.records[cell]
            note = curves.read_note(run, theirs)
            *_, newest = self.runs_with(cell)
            if not note or changed_names(curves.cell_code(run, theirs), curves.cell_code(*newest)):
                continue
            folder, attempt = note
            failed_later = record if self.origins[cell] > origin else None
            if failed_later is not None and Path(failed_later.folder or "").name != folder.name:
                continue
            if logged := curves.read_curves(folder, attempt):
                so_far[cell] = logged
        return so_far

    def _last_to_log(self) -> dict[int, tuple[int, int]]:
        """For unfinished cells, the last of `runs` that logged, and the cell's place in that."""
        last = {}
        for origin, run in enumerate(self.runs):
            theirs = curves.noted_cells(run)
            if not theirs:
                continue
            cells = self.grid.locate(np.array(theirs), run.grid)
            for cell, place in zip(cells.tolist(), theirs, strict=True):
                if not 0 <= cell < self.grid.size:
                    continue
                record = self.records[cell]
                if record is None or record.error is not None:
                    last[cell] = origin, place
        return last

    def runs_with(self, cell: int) -> Iterator[tuple[Run, int]]:
        """The runs that planned `cell`, oldest first, each with the cell's place in its grid."""
        for run in self.runs:
            [place] = run.grid.locate(np.array([cell]), self.grid).tolist()
            if place >= 0:
                yield run, place

    def _with_curves(self, so_far: dict[int, Values]) -> "xr.Dataset":
        """The Dataset with these curves, in which finished cells have the results that they had."""
        from mushin.core.dataset import build_dataset

        dims: dict[str, object] = {}
        for record in filter(None, self.records):
            for name in record.values.keys() - dims.keys():
                value = record.values[name]
                dims[name] = value.dims if type(value) is Array else ()
        records = list(self.records)
        shown: set[str] = set()
        for cell, logged in so_far.items():
            values = {
                name if dims.get(name, curve.dims) == curve.dims else f"{name} (so far)": curve
                for name, curve in logged.items()
            }
            records[cell] = Record(cell, 0.0, values, error="unfinished")
            shown.update(values)
        dataset = build_dataset(self.grid, records)
        running = [cell for cell in so_far if self.records[cell] is None]
        dataset[names.STATUS].values.flat[running] = names.MISSING
        # What finished cells do not return is no result, and must not be compared as one.
        logged_only = [name for name in dataset.data_vars if name in shown and name not in dims]
        return dataset.set_coords(logged_only) if dims else dataset

    def to_xarray(self) -> "xr.Dataset":
        """The Dataset."""
        from mushin.core.dataset import build_dataset

        so_far = self.curves_so_far()
        dataset = self._with_curves(so_far) if so_far else build_dataset(self.grid, self.records)
        versions = self._code_versions()
        if len(set(versions.values())) > 1:
            of_run = np.array([versions.get(at, "") for at in range(len(self.runs))] + [""])
            dims = dataset[names.STATUS].dims
            dataset.coords[names.CODE] = (dims, of_run[self.origins].reshape(self.grid.shape))
        dataset.attrs[names.WORKING_DIR] = str(self.folder)
        dataset.attrs[names.PROVENANCE] = json.dumps(self.provenance())
        if (dataset[names.STATUS].values == names.FAILED).any():
            first = zip(self.failures(), range(_MOST_FAILURES_IN_ATTRS), strict=False)
            dataset.attrs[names.FAILURES] = json.dumps([each for each, _ in first], default=str)
        return dataset

    def code_in_use(self, origin: int) -> Iterator[tuple[Parameter, int, Code]]:
        """The code that the run `runs[origin]` had for each value of the grid that is code."""
        theirs = {each.name: each.code for each in self.runs[origin].grid.parameters}
        for parameter in self.grid.parameters:
            if code := theirs[parameter.name]:
                for position, key in enumerate(parameter.keys):
                    if key in code:
                        yield parameter, position, code[key]

    def _code_versions(self) -> dict[int, str]:
        """A version for each source. Runs share one unless code that both used differs."""
        known: dict[str, dict[object, Code]] = {}
        versions = {}
        for origin, run in self.sources().items():
            cells = np.flatnonzero(self.origins == origin)
            used: dict[object, Code] = {"task": run.code}
            for parameter, position, code in self.code_in_use(origin):
                if (self.grid.positions(parameter, cells) == position).any():
                    used[parameter.name, position] = code
            own = hashlib.sha256(repr(used).encode()).hexdigest()[:8]
            versions[origin] = next((name for name in known if _agree(known[name], used)), own)
            known.setdefault(versions[origin], {}).update(used)
        return versions


def _agree(one: dict[object, Code], other: dict[object, Code]) -> bool:
    return not any(changed_names(one[part], other[part]) for part in one.keys() & other.keys())
