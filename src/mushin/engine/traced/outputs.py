"""Taking the traced arrays out of what a task returned, and putting each cell's back in."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from numpy.typing import NDArray

from mushin.core.extras import is_instance
from mushin.core.returns import as_mapping
from mushin.core.scalars import to_numpy
from mushin.engine.traced.diagnosis import TraceError


@dataclass(frozen=True)
class _Slot:
    number: int


class Template:
    """What a task returned, with a slot for each traced array. Strings and steps stay as they are.

    Attributes:
        tracers: The arrays that were taken out.
        texts: The strings that stayed, and the keys.
    """

    def __init__(self, returned: Any) -> None:
        self.tracers: list[Any] = []
        self.texts: list[str] = []
        self._shape = self._with_slots(returned)

    def _with_slots(self, value: Any) -> Any:
        # Not `jax.tree`, which would sort a dict's keys, and so the Dataset's variables.
        if is_instance(value, "flax.nnx", "Variable"):  # Such as `optimizer.step`.
            value = value[...]
        if isinstance(value, jax.core.Tracer):
            self.tracers.append(value)
            return _Slot(len(self.tracers) - 1)
        if type(value).__module__.startswith(("xarray.", "pandas")):
            raise TraceError(
                f"Under jit=, the task cannot return a {type(value).__name__}. Return a dict of "
                "arrays, with a 'step' array for curves, or a list of dicts with 'step'."
            )
        if (mapping := as_mapping(value)) is not None:
            self.texts += map(str, mapping)
            return {key: self._with_slots(each) for key, each in mapping.items()}
        if isinstance(value, list | tuple | deque):
            return list(map(self._with_slots, value))
        if isinstance(value, str):
            self.texts.append(value)
        return value

    def filled(self, outputs: Sequence[NDArray[Any]], count: int) -> Iterator[Any]:
        """What each of `count` cells returned, given each slot's array with a row for each."""
        columns = [each.tolist() if each.ndim == 1 else each for each in map(to_numpy, outputs)]
        shape = self._shape
        if type(shape) is dict and shape and all(type(each) is _Slot for each in shape.values()):
            return (dict(zip(shape, row, strict=True)) for row in zip(*columns, strict=True))
        return (_fill(shape, columns, row) for row in range(count))


def _fill(shape: Any, columns: list[Any], row: int) -> Any:
    if type(shape) is _Slot:
        return columns[shape.number][row]
    if type(shape) is dict:
        return {key: _fill(each, columns, row) for key, each in shape.items()}
    if type(shape) is list:
        return [_fill(each, columns, row) for each in shape]
    return shape
