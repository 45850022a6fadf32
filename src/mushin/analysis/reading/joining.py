"""One Dataset from each method's own, as when the methods were swept apart."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from mushin.analysis.comparing.choices import CHOICES, choices_of
from mushin.analysis.labels import label_array
from mushin.core.conventions import padding_of
from mushin.core.errors import UsageError
from mushin.core.names import CODE, COMPLETED, PADDING, SCORE, STATUS

_LOGGED = "mushin_logged:"


def join_methods(parts: Mapping[Any, xr.Dataset | xr.DataArray], by: str) -> xr.Dataset:
    """Join by label. What a method lacks becomes padding, and a NaN that it returned stays one."""
    datasets = [
        part if isinstance(part, xr.Dataset) else part.to_dataset(name=part.name or SCORE)
        for part in parts.values()
    ]
    names = list(dict.fromkeys(name for dataset in datasets for name in dataset.data_vars))
    for name in names:
        # xarray would copy a score along a dimension that it lacks: one run would pass for five.
        shapes = {frozenset(dataset[name].dims) for dataset in datasets if name in dataset}
        if len(shapes) > 1 or by in shapes.pop():
            raise UsageError(
                f"{name!r} must have the same dimensions for every {by}, and {by!r} must not be "
                "among them. Select or choose along the others first, as with select_best."
            )
    datasets = _with_status(datasets)
    labels = label_array(list(parts))
    index = pd.Index(labels, dtype=labels.dtype, name=by, tupleize_cols=False)
    try:
        joined = xr.concat(
            [_flattened(dataset, by) for dataset in datasets],
            index,
            data_vars="all",
            join="outer",
            combine_attrs="drop",
        )
    except ValueError as error:
        raise UsageError(f"The {by}s' results cannot be joined by label: {error}") from error
    for number, name in enumerate(names):
        mask = f"{PADDING}_{number}"
        joined.coords[mask] = joined[f"{_LOGGED}{name}"] != 1
        choices = [one for own in datasets if name in own for one in choices_of(own[name])]
        joined[name].attrs = {PADDING: mask} | ({CHOICES: json.dumps(choices)} if choices else {})
    beside = [name for name in joined.data_vars if name not in names]
    return joined.set_coords(beside).drop_vars([f"{_LOGGED}{name}" for name in names])


def _with_status(datasets: list[xr.Dataset]) -> list[xr.Dataset]:
    """Beside a sweep, results from elsewhere count as completed."""
    swept = {dim for own in datasets if STATUS in own.coords for dim in own[STATUS].dims}
    marked = []
    for own in datasets:
        if swept and STATUS not in own.coords:
            sizes = {dim: size for dim, size in own.sizes.items() if dim in swept}
            own = own.assign_coords({STATUS: xr.Variable((), COMPLETED).set_dims(sizes)})
        marked.append(own)
    return marked


def _flattened(dataset: xr.Dataset, by: str) -> xr.Dataset:
    """The Dataset with only variables, which xarray fills in where another method lacks them."""
    logged = {f"{_LOGGED}{name}": ~padding_of(own).variable for name, own in dataset.items()}
    unwanted = [
        name
        for name in dataset.coords
        if name == by or (name not in (STATUS, CODE, *dataset.dims) and dataset[name].ndim)
    ]
    return dataset.drop_vars(unwanted).reset_coords().assign(logged)
