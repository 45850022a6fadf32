"""A Dataset's values as the rows of a long table, made only when they are asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from mushin.analysis.labels import labels_of, metric_named
from mushin.core.conventions import padding_of
from mushin.core.names import COMPLETED, STATUS
from mushin.core.scalars import objects


@dataclass(frozen=True)
class RawValues:
    """A row for each place along `dims`, with the variables `names` and the cell's status."""

    data: xr.Dataset
    dims: tuple[str, ...]
    names: tuple[str, ...]
    others: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        """What a row's values are."""
        return [*self.dims, *self.names, *[STATUS] * (STATUS in self.data.coords)]

    @property
    def size(self) -> int:
        """The number of rows."""
        return math.prod(self.data.sizes[dim] for dim in self.dims)

    def rows(self, part: slice) -> list[list[Any]]:
        """These rows. Padding, and what an unfinished cell has not logged, is `None`."""
        flat = np.array(range(self.size)[part], dtype=np.int64)
        if not len(flat):
            return []
        shape = [self.data.sizes[dim] for dim in self.dims]
        places = dict(zip(self.dims, np.unravel_index(flat, shape), strict=True)) if shape else {}

        def picked(variable: xr.DataArray) -> Any:
            values = variable.values[tuple(places[str(dim)] for dim in variable.dims)]
            return np.broadcast_to(values, flat.shape)

        columns = [objects(labels_of(self.data, dim))[at] for dim, at in places.items()]
        status = [picked(self.data[STATUS])] if STATUS in self.data.coords else []
        for name in self.names:
            values, absent = picked(self.data[name]), picked(padding_of(self.data[name]))
            if status:
                absent = absent | ((status[0] != COMPLETED) & (values != values))
            columns.append(np.where(absent, objects([None]), objects(list(values))))
        return [[column[at] for column in (*columns, *status)] for at in range(len(flat))]


def raw_values(data: xr.Dataset, variables: Sequence[str] | None = None) -> RawValues:
    """The table of `variables`; by default, of those with no dimension that the first lacks."""
    known = [str(name) for name in data.data_vars]
    if variables:
        names = list(dict.fromkeys(metric_named(name, known) for name in variables))
    else:
        names = [name for name in known if set(data[name].dims) <= set(data[known[0]].dims)]
    holders = [*[STATUS] * (STATUS in data.coords), *names]
    dims = dict.fromkeys(str(dim) for name in holders for dim in data[name].dims)
    return RawValues(data, tuple(dims), tuple(names), tuple(n for n in known if n not in names))
