"""Reading `data`, a pair of arrays or any iterable of batches, as a stream of batches."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mushin.core.errors import UsageError

_TARGET_KEYS = ("label", "labels", "target", "targets", "y")
_MOST_ROWS = 256
_MOST_VALUES = 2**22  # Keeps a default batch of large images, and its activations, in memory.
_SHAPES = "an (x, y) pair or an iterable of (x, y) batches"


class Batch(NamedTuple):
    """Inputs and targets of `rows` examples, as the data gave them."""

    inputs: Any
    targets: Any
    rows: int


def check_data(data: Any, batch_size: int | None) -> None:
    """Refuse what cannot be data, without reading any of it."""
    indexed = hasattr(data, "__getitem__")
    if isinstance(data, str | bytes) or hasattr(data, "shape") or data is None:
        raise UsageError(f"data must be {_SHAPES}, not {type(data).__name__}.")
    if not (isinstance(data, Iterable) or indexed or callable(data)):
        raise UsageError(f"data must be {_SHAPES}, not {type(data).__name__}.")
    if _is_whole(data):
        whole = _as_batch(data)
        _take(whole.inputs, slice(0), whole.rows)
    elif batch_size is not None:
        raise UsageError("batch_size cuts an (x, y) pair, but this data is already in batches.")


def batches_of(data: Any, batch_size: int | None = None) -> Iterator[Batch]:
    """One pass over `data`, leaving out empty batches."""
    if callable(data) and not isinstance(data, Iterable):
        data = data()
    batches = _cut(_as_batch(data), batch_size) if _is_whole(data) else map(_as_batch, data)
    empty = True
    for batch in batches:
        if batch.rows:
            empty = False
            yield batch
    if empty:
        raise UsageError("data gave no examples. If it is a generator, was it used up before?")


def _is_whole(data: Any) -> bool:
    """Whether `data` is one pair; a list or tuple of two batches looks much like one."""
    if isinstance(data, Mapping):
        return True
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    two_lists = isinstance(data, tuple) and all(isinstance(part, list) for part in data)
    return two_lists or not all(map(_is_batch, data))


def _is_batch(item: Any) -> bool:
    if isinstance(item, Mapping):
        return any(key in item for key in _TARGET_KEYS) and "boxes" not in item
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    return not np.isscalar(item[0]) and not all(isinstance(part, Mapping) for part in item)


def _as_batch(item: Any) -> Batch:
    if isinstance(item, Mapping):
        keys = [key for key in _TARGET_KEYS if key in item]
        if len(keys) != 1 or len(item) < 2:
            raise UsageError(
                f"Cannot tell inputs from targets in a batch with the keys {list(item)}. "
                f"Name the targets one of {_TARGET_KEYS}, or give (x, y) batches."
            )
        rest = {key: value for key, value in item.items() if key != keys[0]}
        item = (rest if len(rest) > 1 else next(iter(rest.values())), item[keys[0]])
    if not isinstance(item, tuple | list) or len(item) != 2:
        found = f"{len(item)} parts" if isinstance(item, tuple | list) else type(item).__name__
        raise UsageError(f"data must be {_SHAPES}; got {found} in place of (x, y).")
    inputs, targets = item
    if np.isscalar(targets) or getattr(targets, "shape", None) == ():
        raise UsageError(f"data gave a single example, but it must be {_SHAPES}.")
    return Batch(inputs, targets, _length(targets))


def _length(part: Any) -> int:
    if isinstance(part, Mapping):
        return _length(next(iter(part.values())))
    if _is_fields(part):
        return _length(part[0])
    return int(part.shape[0]) if hasattr(part, "shape") else len(part)


def _is_fields(part: Any) -> bool:
    """Whether `part` is a tuple of columns, as opposed to a sequence of examples."""
    return isinstance(part, tuple) and bool(part) and hasattr(part[0], "shape")


def _cut(whole: Batch, batch_size: int | None) -> Iterator[Batch]:
    inputs, targets, rows = whole
    if batch_size is None:
        example = inputs[0] if isinstance(inputs, list | tuple) and rows else inputs
        shape = tuple(getattr(example, "shape", ()))
        values = math.prod(shape if isinstance(inputs, list) else shape[1:])
        batch_size = min(_MOST_ROWS, max(1, _MOST_VALUES // max(1, values)))
    if isinstance(inputs, list) and rows and _holds_numbers(inputs[0]):
        with suppress(ValueError):  # Rows of different lengths stay lists.
            inputs = np.asarray(inputs)
    for start in range(0, rows, batch_size):
        span = slice(start, start + batch_size)
        size = min(batch_size, rows - start)
        yield Batch(_take(inputs, span, rows), _take(targets, span, rows), size)


def _holds_numbers(example: Any) -> bool:
    if isinstance(example, list) and example:
        return _holds_numbers(example[0])
    return isinstance(example, int | float)


def _take(part: Any, span: slice, rows: int) -> Any:
    if isinstance(part, Mapping):
        return {key: _take(value, span, rows) for key, value in part.items()}
    if _is_fields(part):
        return tuple(_take(column, span, rows) for column in part)
    if _length(part) != rows:
        raise UsageError(f"data has {rows:,} targets, but {_length(part):,} rows beside them.")
    return part.iloc[span] if hasattr(part, "iloc") else part[span]
