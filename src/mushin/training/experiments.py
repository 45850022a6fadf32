"""`load_experiment`: a sweep folder, cell by cell."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mushin.core import names
from mushin.core.code import changed_names
from mushin.core.errors import UsageError
from mushin.core.record import Array, Values
from mushin.store import curves
from mushin.store.checkpoints import attempt_folders, checkpoint_order, checkpoints_in
from mushin.store.folder import is_sweep_folder, read_json
from mushin.store.provenance import SUMMARY
from mushin.store.results import Results
from mushin.store.union import read_folder


@dataclass(frozen=True)
class Experiment:
    """One cell of a sweep.

    Attributes:
        cfg: Its parameters, fixed ones too, as the Dataset labels them.
        metrics: What the task returned; if it has not, the curves that it has logged so far.
            Curves and other arrays are `xarray.DataArray`s.
        ckpts: The checkpoints in its folder, the latest last.
        working_dir: Its folder, if it asked for one.
        status: `"completed"`, `"failed"` or `"missing"`.
        error: For a failed cell, the exception's type and message.
    """

    cfg: dict[str, Any]
    metrics: dict[str, Any]
    ckpts: list[Path]
    working_dir: Path | None
    status: str
    error: str | None = None


def load_experiment(
    path: str | os.PathLike[str],
    *,
    run: int | str | None = None,
    where: Mapping[str, Any] | None = None,
) -> list[Experiment]:
    """The config, metrics and checkpoints of each cell, in the Dataset's order. No code is run.

    Args:
        path: A sweep folder, or the folder of one cell, which gives a list of one.
        run: As for `mushin.load`.
        where: As for `mushin.load`.

    Example:
        >>> cells = mushin.load_experiment("outputs/study")
        >>> best = max(cells, key=lambda cell: cell.metrics["val_accuracy"])
        >>> model = mushin.load_from_checkpoint(MLP(best.cfg["width"]), ckpt=best.ckpts[-1])
    """
    path = Path(path).expanduser().resolve()
    if not path.is_dir():
        raise UsageError(f"{path} is not a folder. Give a run's working_dir.")
    if path.parent.parent.name == "cells" and is_sweep_folder(path.parents[2]):
        return [_cell_in(path)]
    results = read_folder(path, run=run, where=where)
    so_far = results.curves_so_far()
    return [_experiment(results, cell, so_far) for cell in range(results.grid.size)]


def _cell_in(folder: Path) -> Experiment:
    results = read_folder(folder.parents[2], run=read_json(folder / SUMMARY)["run"])
    run, identity = results.runs[-1], folder.parent.name
    own = Results.read(results.folder, run.grid, [run])
    cell = next(each for each in range(run.grid.size) if run.grid.identity_of(each) == identity)
    return _experiment(own, cell, own.curves_so_far())


def _experiment(results: Results, cell: int, so_far: dict[int, Values]) -> Experiment:
    record = results.records[cell]
    values = so_far.get(cell) or (record.values if record else {})
    if record is None:
        status, folder = names.MISSING, _unfinished_folder(results, cell)
    else:
        status = names.COMPLETED if record.error is None else names.FAILED
        folder = results.folder / record.folder if record.folder else None
        if record.error is not None:  # A worker that died could not say where its folder is.
            folder = _unfinished_folder(results, cell) or folder
    found = checkpoints_in(folder) if folder and folder.is_dir() else ()
    return Experiment(
        results.grid.config_at(cell),
        {name: _labelled(name, value) for name, value in values.items()},
        sorted(found, key=checkpoint_order),
        folder,
        status,
        record.error if record else None,
    )


def _unfinished_folder(results: Results, cell: int) -> Path | None:
    """The folder that the cell had last, unless its code has changed since."""
    parent = results.folder / "cells" / results.grid.identity_of(cell)
    if not parent.exists():
        return None
    summaries = attempt_folders(parent)
    planned = list(results.runs_with(cell))
    order = {run.name: at for at, (run, _) in enumerate(planned)}
    folders = [
        folder
        for folder, summary in summaries.items()
        if summary["run"] in order
        and not changed_names(summary["code"], curves.cell_code(*planned[-1]))
    ]
    return max(folders, key=lambda folder: order[summaries[folder]["run"]], default=None)


def _labelled(name: str, value: Any) -> Any:
    if type(value) is not Array:
        return value
    import xarray as xr

    labels = zip(value.dims, value.labels, strict=True)
    coords = {dim: each for dim, each in labels if each is not None}
    return xr.DataArray(value.values.copy(), coords, value.dims, name)
