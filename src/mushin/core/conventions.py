"""What a sweep's Dataset holds beside its results, and how to read it."""

import json
from typing import Any

import numpy as np
import xarray as xr

from mushin.core.errors import IncompleteSweepError
from mushin.core.names import COMPLETED, FAILURES, PADDING, STATUS, WORKING_DIR
from mushin.core.wording import counted, describe_cell, some_of


def padding_of(variable: xr.DataArray) -> xr.DataArray:
    """True where a NaN means "nothing was logged here", not "the task returned NaN".

    Without a mask, as in data from elsewhere, no NaN counts as padding.
    """
    mask = variable.attrs.get(PADDING)
    if mask not in variable.coords:
        return xr.zeros_like(variable, dtype=bool)
    # Joining Datasets fills a mask with NaN, which must not count as true.
    padding: xr.DataArray = variable.isnull() & (variable.coords[mask] == 1)
    return padding


def failures_of(data: xr.Dataset | xr.DataArray) -> list[dict[str, Any]]:
    """The sweep's first failures, each with `params`, `error` and `traceback`."""
    failures: list[dict[str, Any]] = json.loads(data.attrs.get(FAILURES, "[]"))
    return failures


def require_complete(data: xr.Dataset | xr.DataArray) -> None:
    """Raise `IncompleteSweepError` if `data` holds a failed or missing cell."""
    if STATUS not in data.coords:
        return
    status = data.coords[STATUS]
    unfinished = np.argwhere(status.values != COMPLETED)
    if not len(unfinished):
        return
    selected = {
        str(name): coordinate.item()
        for name, coordinate in data.coords.items()
        if coordinate.ndim == 0 and not str(name).startswith("mushin_")
    }
    cells = []
    for position in unfinished[:5]:
        labels = {
            str(dim): status[dim][index].item()
            for dim, index in zip(status.dims, position, strict=True)
        }
        state = status.values[tuple(position)]
        cells.append(f"{describe_cell(selected | labels)} ({state})".strip())
    folder = repr(data.attrs[WORKING_DIR]) if WORKING_DIR in data.attrs else "..."
    raise IncompleteSweepError(
        f"{counted(len(unfinished), 'cell')} of {status.size:,} did not complete: "
        f"{some_of(cells, total=len(unfinished))}. Finish them with "
        f"run(..., working_dir={folder}, resume=True), or select a complete slice."
    )
