"""Traced values as arrays. A value arrives as it is, or the sweep is refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from mushin.core.errors import UsageError
from mushin.core.grid import Grid, Parameter
from mushin.core.scalars import to_plain
from mushin.engine.arguments import Binder

_X64 = 'Call jax.config.update("jax_enable_x64", True) first, or take {name!r} out of jit=.'


@dataclass(frozen=True)
class Input:
    """A traced parameter.

    Attributes:
        parameter: The parameter.
        values: Its values, in the type that the program takes.
        weak: Whether it takes on the type of what it is combined with, as a Python number does.
    """

    parameter: Parameter
    values: NDArray[Any]
    weak: bool

    @property
    def abstract(self) -> Any:
        """What the task is traced with."""
        return jax.ShapeDtypeStruct((), self.values.dtype, weak_type=self.weak)


def read_inputs(names: Sequence[str], grid: Grid, arguments: Binder) -> list[Input]:
    """The traced parameters of `grid`."""
    inputs = []
    for parameter in (each for each in grid.parameters if each.name in names):
        name, values = parameter.name, parameter.labels
        if list(map(repr, values)) != list(parameter.keys):  # The labels are not the values.
            stride = grid.strides[name]
            values = [arguments(at * stride)[name] for at in range(len(parameter.keys))]
        array = _as_array(name, [_number(name, value) for value in values])
        # A weak unsigned integer would turn signed, and negative, in `seed + 1`.
        weak = type(values[0]) in (int, float) and array.dtype.kind != "u"
        inputs.append(Input(parameter, array, weak))
    return inputs


def _number(name: str, value: Any) -> bool | int | float:
    plain = to_plain(value) if getattr(value, "ndim", None) == 0 else value
    if not isinstance(plain, bool | int | float):
        raise UsageError(
            f"jit= traces numbers, but {name!r} can be {value!r}. Take it out of jit=: the task "
            "is then compiled once for each of its values."
        )
    return plain


def _as_array(name: str, values: list[bool | int | float]) -> NDArray[Any]:
    types = set(map(type, values))
    if types == {bool}:
        return np.array(values)
    x64 = jax.config.values["jax_enable_x64"]
    fix = f"Take {name!r} out of jit=." if x64 else _X64.format(name=name)
    if float in types:
        return _as_floats(name, values, np.float64 if x64 else np.float32, fix)
    low, high = min(values), max(values)
    for dtype in (np.int64, np.uint64) if x64 else (np.int32, np.uint32):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return np.array(values, dtype)
    raise UsageError(
        f"{name!r} runs from {low} to {high}, which JAX's {64 if x64 else 32}-bit integers "
        f"cannot hold. {fix}"
    )


def _as_floats(name: str, values: list[Any], dtype: Any, fix: str) -> NDArray[Any]:
    with np.errstate(over="ignore", under="ignore"):
        array: NDArray[Any] = np.array(values, dtype)
    bits, tiny = 8 * array.itemsize, float(np.finfo(dtype).tiny)  # XLA reads less than it as 0.
    first: dict[float, Any] = {}
    for value, rounded in zip(values, array.tolist(), strict=True):
        must_be_exact = type(value) is int or abs(rounded) == np.inf
        if 0 < abs(value) < tiny or (must_be_exact and rounded != value):
            raise UsageError(f"{name}={value!r} does not fit in a {bits}-bit float. {fix}")
        other = first.setdefault(rounded, value)
        if other != value and value == value:
            raise UsageError(f"In {bits} bits, {name}={other!r} and {value!r} are the same. {fix}")
    return array
