"""`load` and `save`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

import mushin.analysis.accessor  # noqa: F401  (registers `ds.mushin`)
from mushin.core.errors import UsageError
from mushin.store.netcdf import read_netcdf, write_netcdf
from mushin.store.union import read_folder


def load(
    path: str | os.PathLike[str],
    *,
    run: int | str | None = None,
    where: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Open a sweep folder, also while it runs, or a netCDF file. No code is run.

    A folder gives the union of its runs, with the newest record of each cell. If it holds sweeps
    with different tasks, axes or fixed values, an error lists them, and `run` or `where` chooses.

    Args:
        path: A run's `working_dir`, or a file.
        run: The sweep that this run belongs to, without what later runs added: the run's number,
            its name, or `"latest"`.
        where: The sweep with these fixed values.

    Example:
        >>> ds = mushin.load("outputs/study")
        >>> ds = mushin.load("outputs/study", where={"steps": 1000})
    """
    path = Path(path).expanduser()
    if path.is_dir():
        return read_folder(path, run=run, where=where).to_xarray()
    if not path.exists():
        raise UsageError(f"There is no {path}. Give a sweep folder or a netCDF file.")
    if run is not None or where:
        raise UsageError(f"run= and where= choose among a folder's sweeps, but {path} is a file.")
    return read_netcdf(path)


def save(dataset: xr.Dataset | xr.DataArray, path: str | os.PathLike[str]) -> Path:
    """Write one netCDF file that `load` gives back exactly.

    Unlike `Dataset.to_netcdf`, it takes names such as `val/acc`, mixed labels and `None`.

    Args:
        dataset: What a run returned, or anything made from it.
        path: The file. Its folder is made if need be.

    Returns:
        The file's path.

    Example:
        >>> mushin.save(ds, "outputs/results.nc")
    """
    if isinstance(dataset, xr.DataArray):
        dataset = dataset.to_dataset(name=dataset.name or "score")
    if not isinstance(dataset, xr.Dataset):
        raise UsageError(
            f"save(dataset, path) takes a Dataset first, but got a {type(dataset).__name__}."
        )
    path = Path(path).expanduser()
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give a file name, such as {path / 'results.nc'}.")
    write_netcdf(dataset, path)
    return path
