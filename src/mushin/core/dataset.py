"""The one function that builds a Dataset, from a grid and each cell's record."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from mushin.core.errors import UsageError
from mushin.core.grid import Grid
from mushin.core.names import COMPLETED, FAILED, MISSING, PADDING, STATUS, STEP
from mushin.core.record import Array, Record
from mushin.core.scalars import common_dtype, objects, pack, to_plain

_MOST_PADDED_VALUES = 500_000_000

_Column = tuple[Sequence[int], list[Any]]
"""The cells that returned one variable, and what each returned."""


def build_dataset(grid: Grid, records: Sequence[Record | None]) -> xr.Dataset:
    """The Dataset of `grid`, given the record of each of its cells, or `None`.

    It accepts any mix of types and shapes, so that what was recorded can be opened.
    """
    swept = tuple(axis.name for axis in grid.axes)
    status = np.array([COMPLETED, FAILED, MISSING])[
        [2 if record is None else 0 if record.error is None else 1 for record in records]
    ].reshape(grid.shape)
    coords: dict[str, Any] = {axis.name: index_of(axis.name, axis.labels) for axis in grid.axes}
    coords[STATUS] = (swept, status)

    columns = dict(_by_dims(_columns(records)))
    joined = _join_dims(columns, swept)
    coords |= {dim: index_of(dim, each.labels) for dim, each in joined.items() if each.labelled}
    masks: dict[str, tuple[tuple[str, ...], NDArray[np.bool_]]] = {}
    variables = {}
    completed = np.asarray(status == COMPLETED)
    for name, (cells, values) in columns.items():
        own = values[0].dims if type(values[0]) is Array else ()
        if type(values[0]) is Array:
            data, filled = _stack_arrays(grid.size, cells, values, [joined[dim] for dim in own])
        else:
            data, filled = _stack_scalars(grid.size, cells, values)
        dims, shape = swept + own, grid.shape + data.shape[1:]
        padding = (~filled & completed.reshape(-1, *[1] * len(own))).reshape(shape)
        attrs = {PADDING: _share_mask(masks, dims, padding)} if padding.any() else {}
        key = f"{name} (result)" if name in coords or name in joined else name
        variables[key] = variable_of(dims, data.reshape(shape), attrs)
    fixed = {parameter.name: parameter.labels[0] for parameter in grid.fixed}
    return xr.Dataset(variables, coords | masks, fixed)


def index_of(name: str, labels: Sequence[Any] | NDArray[Any]) -> Any:
    """Labels as a coordinate that keeps their values and, where they share one, their type."""
    if isinstance(labels, np.ndarray):
        array = labels
    elif (types := set(map(type, labels))) == {np.float32}:
        array = np.array(labels)
    else:
        plain = [to_plain(label) for label in labels] if np.float32 in types else labels
        array = objects(plain) if len(types) > 1 and types & {bool, type(None)} else pack(plain)
    return pd.Index(array, dtype=object, name=name) if array.dtype == object else array


def variable_of(dims: tuple[str, ...], data: NDArray[Any], attrs: dict[str, Any]) -> xr.Variable:
    """A variable of exactly `data`: left alone, xarray turns `None` beside strings into NaN."""
    if data.dtype != object or not data.ndim:
        return xr.Variable(dims, data, attrs)
    return xr.Variable(dims, data, attrs, fastpath=True)


def _columns(records: Sequence[Record | None]) -> Iterator[tuple[str, _Column]]:
    cells_with: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for cell, record in enumerate(records):
        if record is not None:
            cells_with[tuple(record.values)].append(cell)
    cells_of: dict[str, list[int]] = defaultdict(list)
    for names, cells in cells_with.items():
        for name in names:
            cells_of[name] += cells
    for name, cells in cells_of.items():
        cells.sort()
        yield name, (cells, [records[cell].values[name] for cell in cells])  # type: ignore[union-attr]


def _by_dims(columns: Iterator[tuple[str, _Column]]) -> Iterator[tuple[str, _Column]]:
    """Split a name that is a curve in some cells and, say, a scalar in others."""
    for name, (cells, values) in columns:
        if Array not in set(map(type, values)):
            yield name, (cells, values)
            continue
        parts: dict[tuple[str, ...], tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        for cell, value in zip(cells, values, strict=True):
            part = parts[value.dims if type(value) is Array else ()]
            part[0].append(cell)
            part[1].append(value)
        main, *others = sorted(parts, key=len, reverse=True)
        yield name, parts[main]
        for dims in others:
            apart = f"{name} ({', '.join(dims) or 'scalar'})"
            warnings.warn(
                f"{name!r} has other dimensions in some cells; those are kept as {apart!r}.",
                stacklevel=2,
            )
            yield apart, parts[dims]


class _Dimension:
    """One dimension of the arrays that cells returned, with their labels joined by value."""

    def __init__(self, name: str, pieces: list[NDArray[Any] | int]) -> None:
        self.labelled = any(isinstance(piece, np.ndarray) for piece in pieces)
        distinct = {_identity(piece): piece for piece in pieces}
        arrays = [np.arange(each) if isinstance(each, int) else each for each in distinct.values()]
        dtype = common_dtype([each for each in arrays if each.size] or arrays, holes=False)
        index = pd.Index(np.concatenate([each.astype(dtype) for each in arrays]), dtype).unique()
        if dtype.kind in "iuf" and (name == STEP or len(arrays) > 1):
            index = index.sort_values()
        self.labels: NDArray[Any] = np.asarray(index, dtype=dtype)
        self._places = {
            identity: _as_slice(index.get_indexer(array.astype(dtype)))
            for identity, array in zip(distinct, arrays, strict=True)
        }

    def place(self, piece: NDArray[Any] | int) -> Any:
        """Where an array with these labels, or this many unlabelled values, belongs."""
        return self._places[_identity(piece)]


def _identity(piece: NDArray[Any] | int) -> object:
    # The journal's reader gives equal labels as one object, so `id` finds the distinct ones.
    return piece if isinstance(piece, int) else (id(piece),)


def _as_slice(positions: NDArray[Any]) -> Any:
    if len(positions) and (np.diff(positions) == 1).all():
        return slice(positions[0], positions[-1] + 1)
    return positions


def _pieces(array: Array) -> list[NDArray[Any] | int]:
    return [
        length if labels is None else labels
        for labels, length in zip(array.labels, array.values.shape, strict=True)
    ]


def _join_dims(columns: dict[str, _Column], swept: tuple[str, ...]) -> dict[str, _Dimension]:
    pieces: dict[str, list[NDArray[Any] | int]] = defaultdict(list)
    for _, values in columns.values():
        if type(values[0]) is not Array:
            continue
        if set(values[0].dims) & set(swept):  # A parameter that was fixed then is swept now.
            dims = tuple(f"{dim} (result)" if dim in swept else dim for dim in values[0].dims)
            values[:] = [array._replace(dims=dims) for array in values]
        for array in values:
            for dim, piece in zip(array.dims, _pieces(array), strict=True):
                pieces[dim].append(piece)
    return {dim: _Dimension(dim, each) for dim, each in pieces.items()}


def _blank(shape: tuple[int, ...], dtype: np.dtype[Any], *, holes: bool) -> NDArray[Any]:
    if not holes:
        return np.empty(shape, dtype)
    return np.full(shape, "NaT" if dtype.kind in "Mm" else np.nan, dtype)


def _stack_scalars(
    size: int, cells: Sequence[int], values: list[Any]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The scalars in one array, and where it is filled."""
    packed = pack(values)
    if len(cells) == size:
        return packed, np.ones(size, dtype=bool)
    data = _blank((size,), common_dtype([packed], holes=True), holes=True)
    filled = np.zeros(size, dtype=bool)
    data[cells], filled[cells] = packed, True
    return data, filled


def _stack_arrays(
    size: int, cells: Sequence[int], arrays: list[Array], dims: list[_Dimension]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The arrays in one, and where it is filled."""
    shape = (size, *(len(dim.labels) for dim in dims))
    contents = [array.values for array in arrays]
    if math.prod(shape) > max(_MOST_PADDED_VALUES, 10 * size * max(c.size for c in contents)):
        raise UsageError(
            f"The cells share too few labels of {arrays[0].dims}: joined, one variable would have "
            f"{math.prod(shape):,} values, nearly all padding. Log at the same steps in every "
            "cell. The records are kept: open a few cells at a time by running a part of the grid "
            "with resume=True."
        )
    holes = len(cells) < size or any(content.shape != shape[1:] for content in contents)
    data = _blank(shape, common_dtype(contents, holes=holes), holes=holes)
    filled = np.zeros(shape, dtype=bool)
    for cell, array in zip(cells, arrays, strict=True):
        places = [dim.place(piece) for dim, piece in zip(dims, _pieces(array), strict=True)]
        if len(places) > 1:
            ranges = (np.arange(n)[place] for n, place in zip(shape[1:], places, strict=True))
            places = list(np.ix_(*ranges))
        where = (cell, *places)
        data[where] = array.values
        filled[where] = True
    return data, filled


def _share_mask(
    masks: dict[str, tuple[tuple[str, ...], NDArray[np.bool_]]],
    dims: tuple[str, ...],
    padding: NDArray[np.bool_],
) -> str:
    """The name of a coordinate that equals `padding`, added to `masks` if none does."""
    for name, (its_dims, mask) in masks.items():
        if its_dims == dims and np.array_equal(mask, padding):
            return name
    name = f"{PADDING}_{len(masks) + 1}" if masks else PADDING
    masks[name] = (dims, padding)
    return name
