"""Scalars that JSON has no form for, each written as an object with one key."""

import math
from typing import Any

import numpy as np


def tag(value: Any) -> Any:
    """`value`, a scalar or a list of them, in a form that JSON keeps exactly."""
    kind = type(value)
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if kind is complex:
        return {"complex": repr(value)}
    if kind is np.float32:
        return {"float32": str(value)}
    if kind is list:
        return [tag(each) for each in value]
    return value


_READERS: dict[str, Any] = {"float": float, "complex": complex, "float32": np.float32}


def untag(stored: Any) -> Any:
    """The reverse of `tag`."""
    if type(stored) is dict:
        [(kind, text)] = stored.items()
        return _READERS[kind](text)
    if type(stored) is list:
        return [untag(each) for each in stored]
    return stored
