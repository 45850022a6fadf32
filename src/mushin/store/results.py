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
from mushin.core.record import Record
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

    def to_xarray(self) -> "xr.Dataset":
        """The Dataset."""
        from mushin.core.dataset import build_dataset

        dataset = build_dataset(self.grid, self.records)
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
