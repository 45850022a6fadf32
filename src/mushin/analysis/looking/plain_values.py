"""Any label or result as a value of strict JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_AS_THEY_ARE = frozenset({str, int, bool, type(None)})


def plain(value: Any) -> Any:
    """`value` as strict JSON holds it. NaN and the infinities become text, as they are results."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [plain(each) for each in value]
    if isinstance(value, np.floating):
        return plain(float(str(value)))  # 0.1, not 0.10000000149.
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind not in "mM":
        return plain(value.item())
    return str(value)
