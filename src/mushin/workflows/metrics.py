"""A workflow whose task returns results."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from mushin.core.errors import UsageError
from mushin.core.record import Array, Record, Values
from mushin.core.returns import to_values
from mushin.workflows.base import BaseWorkflow, plain

if TYPE_CHECKING:
    import xarray as xr


class MultiRunMetricsWorkflow(BaseWorkflow):
    """Runs `task` over a grid, and gathers what it returns. `@sweep` makes one of these.

    Args:
        eval_task_cfg: The primary config: a hydra-zen config, a dataclass or a dict.

    Example:
        >>> class Training(MultiRunMetricsWorkflow):
        ...     @staticmethod
        ...     def pre_task(seed):
        ...         np.random.seed(seed)
        ...
        ...     @staticmethod
        ...     def task(model, lr):
        ...         return {"accuracy": train(model, lr)}
        >>> workflow = Training(make_config(model=builds(MLP)))
        >>> workflow.run(lr=multirun([0.1, 0.01]), seed=multirun(range(5)))
        >>> ds = workflow.to_xarray()
    """

    _needs_result = True

    @functools.cached_property
    def metrics(self) -> dict[str, list[Any]]:
        """By name, each cell's result in the grid's order, or NaN.

        What `jobs_post_process` adds to it, changes or removes shows in `to_xarray`.
        """
        cells = [{} if each is None else each.values for each in self._results.records]
        names = dict.fromkeys(name for values in cells for name in values)
        return {name: [plain(each.get(name, math.nan)) for each in cells] for name in names}

    def to_xarray(self) -> "xr.Dataset":
        """The results, with a dimension for each swept parameter."""
        results = self._results
        if "metrics" not in vars(self):
            return self._dataset(results)
        for name, column in self.metrics.items():
            if len(column) != results.grid.size:
                raise UsageError(
                    f"metrics[{name!r}] has {len(column):,} values, and needs one for each of the "
                    f"{results.grid.size:,} cells."
                )
        records = [_with(self.metrics, cell, each) for cell, each in enumerate(results.records)]
        return self._dataset(replace(results, records=records))


def _with(metrics: Mapping[str, Sequence[Any]], cell: int, record: Record | None) -> Record | None:
    if record is None or record.error is not None:
        return record
    values: Values = {}
    for name, column in metrics.items():
        value, stored = column[cell], record.values.get(name, math.nan)
        if value is not plain(stored):
            values |= _changed(name, value, stored)
        elif name in record.values:
            values[name] = stored
    return msgspec.structs.replace(record, values=values)


def _changed(name: str, value: Any, stored: Any) -> Values:
    if type(stored) is Array and np.shape(value) == stored.values.shape:
        return {name: stored._replace(values=np.asarray(value))}  # A curve keeps its steps.
    return to_values({name: value})
