"""From the numbers of any framework to Python and numpy ones, without loss."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

PLAIN = frozenset({bool, int, float, complex, str, type(None)})

_EXACT_IN_FLOAT = 2**53
_LONGEST_PACKED_TEXT = 100


def is_array(value: Any) -> bool:
    """Whether `value` is an array or a scalar of any framework.

    Its class is asked first: a dict with attribute access may raise `KeyError` for any name.
    """
    return hasattr(type(value), "__array__") and hasattr(value, "ndim")


def to_numpy(value: Any) -> NDArray[Any]:
    """A numpy, JAX or torch array as a numpy array of one of numpy's own types."""
    if hasattr(value, "detach"):  # torch, which has no other way out for a gradient or a GPU
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()
    if isinstance(value, np.ma.MaskedArray):
        value = np.where(np.ma.getmaskarray(value), np.nan, value.data)
    array = np.asarray(value)
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array


def to_plain(value: Any) -> Any:
    """One number, string or `None` as a built-in Python value.

    Raises:
        TypeError: If `value` is something else.
    """
    if type(value) in PLAIN:
        return value
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "__array__"):
        array = to_numpy(value)
        if array.ndim == 0 and array.dtype.kind in "biufcUO" and type(array.item()) in PLAIN:
            return array.item()
    elif isinstance(value, str):
        return str.__str__(value)
    elif isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(f"a {type(value).__name__}")


def pack(values: Sequence[Any]) -> NDArray[Any]:
    """Plain values as an array of the narrowest type that keeps each of them.

    Beside numbers, `None` becomes NaN. Numbers never become strings.
    """
    types = set(map(type, values))
    if len(types) == 1 and types <= {float, bool, complex}:
        return np.array(values, dtype=types.pop())
    # Such an array gives every string the room of the longest.
    if types == {str} and max(map(len, values)) <= _LONGEST_PACKED_TEXT:
        return np.array(values, dtype=str)
    if str not in types and types != {type(None)}:
        integers = [each for each in values if type(each) is int] if int in types else [0]
        low, high = min(integers), max(integers)
        if types <= {int, bool}:
            if low >= -(2**63) and high < 2**63:
                return np.array(values, dtype=np.int64)
        elif low >= -_EXACT_IN_FLOAT and high <= _EXACT_IN_FLOAT:
            return np.array(values, dtype=complex if complex in types else float)
    return objects(values)


def objects(values: Sequence[Any]) -> NDArray[Any]:
    """`values` as they are, in a flat array."""
    return np.fromiter(values, dtype=object, count=len(values))


def common_dtype(arrays: Sequence[NDArray[Any]], *, holes: bool) -> np.dtype[Any]:
    """The type that keeps every value of `arrays` and, if there are `holes`, NaN."""
    dtypes = {array.dtype for array in arrays}
    kinds = {dtype.kind for dtype in dtypes}
    if kinds in ({"M"}, {"m"}) or (kinds == {"U"} and not holes):
        return np.result_type(*dtypes)
    if not kinds <= set("biufc"):
        return np.dtype(object)
    dtype = np.result_type(*dtypes)
    if dtype.kind in "biu":
        if not holes:
            return dtype
        dtype = np.dtype(float)
    too_large = any(
        array.size and max(int(array.max()), -int(array.min())) > _EXACT_IN_FLOAT
        for array in arrays
        if array.dtype.kind in "iu" and array.itemsize == 8
    )
    return np.dtype(object) if too_large else dtype
