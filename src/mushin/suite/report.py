"""What a suite found."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mushin.analysis import files
from mushin.analysis.columns import aligned
from mushin.analysis.tables.digits import rounding_for
from mushin.analysis.tables.table import ARROWS
from mushin.analysis.tables.table_formats import to_csv, written
from mushin.core.direction import direction_of
from mushin.core.errors import UsageError
from mushin.core.names import COMPLETED, FAILED, MISSING, STATUS
from mushin.suite.variables import task_and_metric

_COLUMNS = ["method", "task", "seed", "metric", "value", "direction", "status", "error"]


@dataclass(frozen=True, eq=False, repr=False)
class SuiteReport:
    """The results of `BenchmarkSuite.run`.

    Attributes:
        cells: The sweep's Dataset, of method × task × seed.
        failures: The `params`, `error` and `traceback` of each run of a task that failed.

    Example:
        >>> print(report.summary())
        >>> mushin.compare(report.data)
    """

    cells: xr.Dataset
    failures: list[dict[str, Any]]

    @cached_property
    def data(self) -> xr.Dataset:
        """A variable `task.metric` over method × seed, for `compare` and the gate.

        A seed counts as completed only if all its tasks did, so that neither takes a failed task
        for one that was never asked for.
        """
        status = self.cells[STATUS]
        worst = xr.where((status == COMPLETED).all("task"), COMPLETED, MISSING)
        worst = xr.where((status == FAILED).any("task"), FAILED, worst)
        # The other coordinates, such as masks of padding, are for each task apart.
        cells = self.cells.reset_coords(drop=True)
        variables = {
            name: variable.sel({"task": task_and_metric(str(name))[0]}, drop=True).drop_attrs()
            for name, variable in cells.data_vars.items()
        }
        coords = {"method": cells["method"], "seed": cells["seed"], STATUS: worst.variable}
        return xr.Dataset(variables, coords, cells.attrs)

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each metric of each run, and one with the `error` for each that failed."""
        errors = {tuple(each["params"].values()): each["error"] for each in self.failures}
        rows = []
        for cell, status in self.cells[STATUS].to_series().items():
            if status != COMPLETED:
                rows.append((*cell, None, np.nan, None, status, errors.get(cell)))
                continue
            for name, variable in self.cells.data_vars.items():
                task, metric = task_and_metric(str(name))
                if task == cell[1]:
                    value = variable.loc[cell].item()
                    rows.append((*cell, metric, value, direction_of(str(name)), status, None))
        return pd.DataFrame(rows, columns=_COLUMNS)

    def summary(self) -> str:
        """Each metric's mean, with its standard deviation over seeds, and each failure."""
        frame, seeds = self.to_dataframe(), self.cells.sizes["seed"]
        rows = [
            ("method", "task", "metric", f"mean ± sd of {seeds} seeds" if seeds > 1 else "value")
        ]
        for (method, task), own in frame.groupby(["method", "task"], sort=False):
            for (metric, direction), runs in own.groupby(["metric", "direction"], sort=False):
                heading = f"{metric} {ARROWS[direction]}"
                rows.append((method, task, heading, _mean(runs["value"], seeds)))
            for status, runs in own[own["status"] != COMPLETED].groupby("status"):
                error = "".join(f": {text}" for text in runs["error"].dropna().head(1))
                rows.append((method, task, status.upper(), f"{len(runs)} of {seeds}{error}"))
        first = 0 if self.cells.sizes["method"] > 1 else 1
        return "\n".join(aligned([[str(text) for text in row[first:]] for row in rows]))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `to_dataframe()` as `.csv`, or `data` as `.nc` for `mushin.load`."""
        path = Path(path)
        if path.suffix.lower() == ".nc":
            return files.save(self.data, path)
        if path.suffix.lower() != ".csv":
            raise UsageError(f"Name a .csv or a .nc file, not {path.name!r}.")
        written(to_csv(self.to_dataframe()), path)
        return path

    def __repr__(self) -> str:
        return self.summary()


def _mean(values: pd.Series, seeds: int) -> str:
    mean = float(values.mean(skipna=False))
    spread = float(values.std()) if np.isfinite(mean) else np.nan
    text = rounding_for(mean, spread).with_spread(mean, spread)
    return text if len(values) == seeds else f"{text} (n = {len(values)})"
