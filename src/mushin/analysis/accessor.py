"""`ds.mushin`, on every Dataset and DataArray once this module is imported."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import xarray as xr

from mushin.analysis.labels import labels_of, position_of, require_dimension
from mushin.core.conventions import failures_of
from mushin.core.names import PROVENANCE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Data = TypeVar("Data", xr.Dataset, xr.DataArray)


class _Accessor(Generic[Data]):
    def __init__(self, data: Data) -> None:
        self._data: Data = data

    def sel(self, labels: Mapping[str, Any] | None = None, /, **more: Any) -> Data:
        """Select by label, also along a dimension named `method`, `drop` or `tolerance`.

        A list keeps the dimension, and a slice includes both of its ends.

        Example:
            >>> ds.mushin.sel(method="adam", seed=[0, 1], step=slice(None, 100))
        """
        data = self._data
        for dim, wanted in {**(labels or {}), **more}.items():
            require_dimension(data, dim, "the keyword")
            if isinstance(wanted, slice):
                data = data.sel({dim: wanted})
                continue
            if isinstance(wanted, np.ndarray | xr.DataArray):
                wanted = np.asarray(wanted).tolist()
            known = labels_of(data, dim)
            if isinstance(wanted, list | range):
                data = data.isel({dim: [position_of(label, known, dim) for label in wanted]})
            else:
                data = data.isel({dim: position_of(wanted, known, dim)})
        return data

    def plot(self, metric: str | None = None, **options: Any) -> "Axes":
        """Draw curves, a line over a parameter or a heat map, whichever fits the dimensions.

        The options are those of `mushin.analysis.figures.sweeps.plot_sweep`.

        Example:
            >>> ds.mushin.plot("accuracy").figure.savefig("accuracy.pdf")
        """
        from mushin.analysis.figures.sweeps import plot_sweep

        return plot_sweep(self._data, metric, **options)


@xr.register_dataarray_accessor("mushin")
class DataArrayAccessor(_Accessor[xr.DataArray]):
    """What `ds["accuracy"].mushin` offers."""


@xr.register_dataset_accessor("mushin")
class DatasetAccessor(_Accessor[xr.Dataset]):
    """What `ds.mushin` offers."""

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The sweep's first failures, each with `params`, `error` and `traceback`."""
        return failures_of(self._data)

    @property
    def provenance(self) -> Any:
        """The code, packages and machines behind the data; empty for data from elsewhere."""
        return json.loads(self._data.attrs.get(PROVENANCE, "{}"))
