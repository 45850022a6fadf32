"""Readable labels for values that are no number or string."""

import contextlib
import dataclasses
import datetime
import enum
import functools
import inspect
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from mushin.core.extras import is_instance
from mushin.core.scalars import PLAIN, is_array, to_numpy
from mushin.engine.fingerprint.content import is_config
from mushin.engine.secrets import HIDDEN, is_secret

_LONGEST = 80
_MOST_ITEMS = 16


class _Opaque(Exception):
    """The value has no short spelling that tells it from others of its kind."""


def label_of(value: Any, key: str) -> str:
    """`value` spelled out where that is short, else its kind and the start of its key."""
    if isinstance(value, PurePath):
        return str(value)
    for spell in _spelled, _without_defaults:
        with contextlib.suppress(_Opaque):
            if len(label := spell(value, depth=0)) <= _LONGEST:
                return label
    return tagged(_kind(value), key)


def tagged(label: str, key: str) -> str:
    """`label` made distinct by the content of its value."""
    return f"{label}#{key[:6]}"


def _kind(value: Any) -> str:
    if is_config(value):
        from mushin.engine.config.targets import config_label

        return config_label(value) or "config"
    if is_array(value):
        return f"{getattr(value, 'dtype', type(value).__name__)}{list(value.shape)}"
    if isinstance(value, functools.partial):
        return _kind(value.func)
    return (_name_of(value) or type(value).__name__).strip("<>")


def _name_of(value: Any) -> str | None:
    name = getattr(value, "__name__", None) if callable(value) or inspect.ismodule(value) else None
    return name if isinstance(name, str) else None


def _spelled(value: Any, depth: int) -> str:
    def each(items: Iterable[Any]) -> list[str]:
        return [_spelled(item, depth + 1) for item in items]

    def named(items: Mapping[Any, Any], form: str = "{}={}") -> list[str]:
        return [
            form.format(name, HIDDEN if is_secret(name, item) else _spelled(item, depth + 1))
            for name, item in items.items()
        ]

    if isinstance(value, enum.Enum):
        return value.name
    if type(value) in PLAIN or type(value) in (range, bytes):
        return repr(value)
    if isinstance(value, np.generic | PurePath | np.dtype | datetime.date | datetime.timedelta):
        return str(value)
    if depth > 3 or (isinstance(value, list | tuple | set | dict) and len(value) > _MOST_ITEMS):
        raise _Opaque
    if is_config(value):
        from mushin.engine.config.targets import config_arguments, config_label

        if (target := config_label(value)) is not None:
            return _call(target, named(config_arguments(value)))
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        return _call(type(value).__name__, named(dict(zip(value._fields, value, strict=True))))
    elif isinstance(value, tuple):
        return f"({', '.join(each(value))}{',' * (len(value) == 1)})"
    elif isinstance(value, list):
        return f"[{', '.join(each(value))}]"
    elif isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(each(value)))}}}"
    elif isinstance(value, dict) and all(type(key) in PLAIN for key in value):
        return f"{{{', '.join(named(value, '{!r}: {}'))}}}"
    elif isinstance(value, functools.partial):
        return _call(_spelled(value.func, depth + 1), each(value.args) + named(value.keywords))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (field.name for field in dataclasses.fields(value) if field.repr)
        return _call(type(value).__name__, named({name: getattr(value, name) for name in fields}))
    elif _is_named(value):
        return str(value.__name__)
    elif _is_small_array(value):
        return _spelled(to_numpy(value).tolist(), depth + 1)
    raise _Opaque


def _without_defaults(value: Any, depth: int) -> str:
    """A dataclass or an unfitted estimator, by the arguments that are not at their defaults."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not is_config(value):
        fields = [field for field in dataclasses.fields(value) if field.repr]
        arguments = {field.name: getattr(value, field.name) for field in fields}
        defaults = {field.name: field.default for field in fields}
    elif is_instance(value, "sklearn.base", "BaseEstimator") and not _is_fitted(value):
        arguments = value.get_params(deep=False)
        defaults = {k: v.default for k, v in inspect.signature(type(value)).parameters.items()}
    else:
        raise _Opaque
    given = [
        f"{name}={HIDDEN if is_secret(name, each) else _spelled(each, depth + 1)}"
        for name, each in arguments.items()
        if not _is_default(each, defaults.get(name, dataclasses.MISSING))
    ]
    return _call(type(value).__name__, given)


def _is_default(value: Any, default: Any) -> bool:
    return value is default or ({type(value), type(default)} <= PLAIN and value == default)


def _is_fitted(estimator: Any) -> bool:
    return any(name.endswith("_") for name in vars(estimator))


def _call(name: str, arguments: list[str]) -> str:
    return f"{name}({', '.join(arguments)})" if arguments else name


def _is_named(value: Any) -> bool:
    """Whether `value` is a function, class or module that its name alone describes."""
    if _name_of(value) is None or inspect.ismethod(value):
        return False
    function = inspect.unwrap(value) if inspect.isfunction(value) else value
    return value.__name__ != "<lambda>" and not getattr(function, "__closure__", None)


def _is_small_array(value: Any) -> bool:
    has_dtype = is_array(value) and hasattr(value, "dtype")
    return has_dtype and "key" not in str(value.dtype) and np.prod(value.shape) <= 4
