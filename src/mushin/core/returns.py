"""From what a task returned to the values of a record."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mushin.core.errors import ResultError
from mushin.core.extras import is_instance
from mushin.core.names import RESERVED_PREFIX, SCORE, STEP
from mushin.core.record import Array, Values
from mushin.core.scalars import PLAIN, pack, to_numpy, to_plain

_SHAPES = (
    "Return a number, a dict, a list of dicts with 'step', a dict of arrays with a 'step' array, "
    "an xarray object or a DataFrame."
)
_LONG_DOUBLES = (np.longdouble, np.clongdouble)  # Their bytes differ from machine to machine.


class ResultReader:
    """Reads the results of one sweep's cells, whose names must not clash with its axes."""

    def __init__(self, axes: Collection[str]) -> None:
        self._axes = frozenset(axes)
        self._scalar_names: set[str] = set()

    def __call__(self, returned: Any) -> Values:
        """The values in `returned`. They may share memory with it, so write them at once."""
        if (
            type(returned) is dict
            and self._scalar_names.issuperset(returned)
            and PLAIN.issuperset(map(type, returned.values()))
        ):
            return returned
        values = to_values(returned)
        dims = {dim for each in values.values() if type(each) is Array for dim in each.dims}
        for name in self._axes & (values.keys() | dims):
            raise ResultError(
                f"The task returned {name!r}, which is also a swept parameter. "
                "Rename one, or leave it out of the result: the Dataset has it as a dimension."
            )
        for name in values:
            if name in dims or name.startswith(RESERVED_PREFIX):
                raise ResultError(f"The task returned {name!r}, a name that is taken. Rename it.")
        self._scalar_names.update(name for name in values if name != STEP)
        return values


def to_values(returned: Any) -> Values:
    """Any of the shapes that a task may return, as flat named values."""
    if returned is None:
        raise ResultError(
            f"The task returned None: is `return` missing? {_SHAPES} For no result, return {{}}."
        )
    values: Values = {}
    _add(values, "", returned)
    return values


def _add(values: Values, name: str, value: Any) -> None:
    if type(value) in PLAIN:
        _put(values, name or SCORE, value)
    elif is_instance(value, "xarray", "Dataset") or is_instance(value, "xarray", "DataArray"):
        _add_xarray(values, name, value)
    elif is_instance(value, "pandas", "DataFrame"):
        _add_frame(values, name, value)
    elif is_instance(value, "pandas", "Series"):
        if value.index.name is None and all(isinstance(key, str) for key in value.index):
            _add_mapping(values, name, value.to_dict())
        else:
            _add_frame(values, "", value.to_frame(name or value.name or SCORE))
    elif (mapping := as_mapping(value)) is not None:
        _add_mapping(values, name, mapping)
    elif _is_rows(value) or (isinstance(value, Sequence) and len(value) == 0):
        _add_rows(values, name, value)
    else:
        _add_numbers(values, name, value)


def _put(values: Values, name: str, value: Any) -> None:
    if name in values:
        raise ResultError(f"The task returned two results named {name!r}. Rename one.")
    values[name] = value


def _dotted(prefix: str, key: object) -> str:
    return f"{prefix}.{key}" if prefix else str(key)


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """A dict, a named tuple or a dataclass by its keys; `None` for anything else."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return None


def _is_rows(value: Any) -> bool:
    return isinstance(value, Sequence) and len(value) > 0 and isinstance(value[0], Mapping)


def _to_array(name: str, value: Any) -> NDArray[Any]:
    """A scalar, an array or nested lists as an array."""
    try:
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            if PLAIN.issuperset(map(type, value)):
                return pack(value)
            if isinstance(value[0], list | tuple) or getattr(value[0], "ndim", 0) > 0:
                return np.stack([_to_array(name, row) for row in value])
            return pack([to_plain(each) for each in value])
        if not hasattr(value, "__array__"):
            return pack([to_plain(value)]).reshape(())
        array = to_numpy(value)
        if array.dtype.kind in ("O", "T"):
            return pack([to_plain(each) for each in array.flat]).reshape(array.shape)
        if array.dtype.kind not in "biufcUMm" or array.dtype.type in _LONG_DOUBLES:
            raise TypeError(f"an array of {array.dtype}")
    except ResultError:
        raise
    except (TypeError, ValueError) as error:
        raise ResultError(
            f"The task's result {name!r} cannot be stored ({error}). {_SHAPES} "
            "Save other objects under mushin.cell_dir()."
        ) from None
    return array


def _add_numbers(values: Values, name: str, value: Any) -> None:
    array = _to_array(name or SCORE, value)
    if array.ndim == 0 and array.dtype.kind not in "Mm":
        _put(values, name or SCORE, array.item())
    elif name:
        _put(values, name, Array(_own_dims(name, array.ndim), array, (None,) * array.ndim))
    else:
        raise ResultError(f"The task returned a {type(value).__name__} without names. {_SHAPES}")


def _own_dims(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}_dim{number}" for number in range(count))


def _add_mapping(values: Values, prefix: str, mapping: Mapping[Any, Any]) -> None:
    if STEP not in mapping:
        for key, value in mapping.items():
            _add(values, _dotted(prefix, key), value)
        return
    steps = _to_array(STEP, mapping[STEP])
    if steps.ndim == 0:
        _add_rows(values, prefix, [mapping])
        return
    _check_steps(steps)
    beside: Values = {}
    _add_mapping(beside, prefix, {key: each for key, each in mapping.items() if key != STEP})
    for name, value in beside.items():
        if type(value) is Array and value.dims[:1] == _own_dims(name, 1):
            if len(value.values) != len(steps):
                raise ResultError(
                    f"The task returned {len(value.values)} values of {name!r} for {len(steps)} "
                    "steps. Give it one a step or, if it is no curve, return it as an "
                    "xarray.DataArray with a dimension of its own."
                )
            value = _curve(name, steps, value.values)
        _put(values, name, value)


def _add_rows(values: Values, prefix: str, rows: Sequence[Any]) -> None:
    steps_of: dict[str, list[Any]] = {}
    points_of: dict[str, list[Any]] = {}

    def add_points(name: str, step: Any, row: Mapping[Any, Any]) -> None:
        for key, point in row.items():
            if point is None or key == STEP:
                continue
            dotted = key if type(key) is str and not name else _dotted(name, key)
            if type(point) is not float and isinstance(point, Mapping):
                add_points(dotted, step, point)
            elif dotted in steps_of:
                steps_of[dotted].append(step)
                points_of[dotted].append(point)
            else:
                steps_of[dotted], points_of[dotted] = [step], [point]

    for number, row in enumerate(rows):
        if not isinstance(row, Mapping) or STEP not in row:
            raise ResultError(
                f"Row {number} of the task's result has no 'step'. Each row of a curve is a dict "
                "such as {'step': 100, 'loss': 0.3}; results without a step go beside the rows, "
                "as in {'history': rows, 'test_accuracy': 0.9}."
            )
        step = row[STEP]
        add_points(prefix, step if type(step) is int else _to_array(STEP, step).tolist(), row)
    for name, points in points_of.items():
        steps = _to_array(STEP, steps_of[name])
        _check_steps(steps)
        _put(values, name, _curve(name, steps, _to_array(name, points)))


def _check_steps(steps: NDArray[Any]) -> None:
    if steps.ndim != 1 or steps.dtype.kind not in "iuf" or not np.isfinite(steps).all():
        raise ResultError(f"Each 'step' must be one finite number, but the task gave {steps!r}.")


def _curve(name: str, steps: NDArray[Any], points: NDArray[Any]) -> Array:
    """A curve with rising steps, each step once."""
    if not (steps[1:] > steps[:-1]).all():
        unique, first, group = np.unique(steps, return_index=True, return_inverse=True)
        kept = points[first][group]
        differs = (kept != points) & ((kept == kept) | (points == points))
        if differs.any():
            at = np.argwhere(differs)[0][0]
            raise ResultError(
                f"The task returned two values of {name!r} at step {steps[at]}: {kept[at]} and "
                f"{points[at]}. Give them different names or different steps."
            )
        steps, points = unique, points[first]
    others = points.ndim - 1
    return Array((STEP, *_own_dims(name, others)), points, (steps, *[None] * others))


def _add_frame(values: Values, prefix: str, frame: Any) -> None:
    if STEP in frame.index.names:
        frame = frame.reset_index(STEP)
    if STEP in frame.columns:
        steps = _to_array(STEP, frame[STEP].to_numpy())
        _check_steps(steps)
        for key, column in frame.drop(columns=STEP).items():
            # Where rows share a step, a frame's NaN is the blank beside another row's value.
            filled = column.notna().to_numpy()
            keep = filled | ~np.isin(steps, steps[filled])
            name = _dotted(prefix, key)
            _put(values, name, _curve(name, steps[keep], _to_array(name, _cells(column)[keep])))
    elif len(frame) == 1 and frame.index.names == [None]:
        for key, column in frame.items():
            _add_numbers(values, _dotted(prefix, key), _cells(column)[0])
    else:
        named = frame.rename_axis("row") if frame.index.names == [None] else frame
        _add_xarray(values, prefix, named.to_xarray())


def _cells(column: Any) -> NDArray[Any]:
    cells: NDArray[Any] = column.to_numpy()
    return np.where(column.isna(), np.nan, cells) if cells.dtype == object else cells


def _add_xarray(values: Values, prefix: str, data: Any) -> None:
    if hasattr(data, "data_vars"):
        variables = {_dotted(prefix, key): each for key, each in data.data_vars.items()}
    else:
        variables = {prefix or str(SCORE if data.name is None else data.name): data}
    for name, variable in variables.items():
        array = _to_array(name, variable.values)
        dims = tuple(map(str, variable.dims))
        labels = tuple(
            _to_array(str(dim), variable[dim].values) if dim in variable.coords else None
            for dim in variable.dims
        )
        for dim, each in zip(dims, labels, strict=True):
            if each is not None and len(set(each.tolist())) < len(each):
                raise ResultError(f"The labels of {dim!r} in the task's {name!r} repeat.")
        if dims:
            _put(values, name, Array(dims, array, labels))
        else:
            _add_numbers(values, name, array)
