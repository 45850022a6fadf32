"""A hash of any value's content, the same in every process."""

import copyreg
import enum
import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePath
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from mushin.core.scalars import PLAIN, to_numpy
from mushin.engine.fingerprint.libraries import essence
from mushin.engine.fingerprint.project import is_library_name, is_project_class, qualified_name
from mushin.engine.secrets import is_credential

_DEEPEST = 80
_PIECE_BYTES = 16 << 20


def hash_parts(*parts: object) -> str:
    """A hash of strings and of containers of them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def is_config(value: Any) -> bool:
    """Whether `value` is an OmegaConf container or what `hydra_zen.builds` returns."""
    if str(type(value).__module__).startswith("omegaconf."):  # Cython's is no string.
        return type(value).__name__ in ("DictConfig", "ListConfig")
    cls = value if isinstance(value, type) else type(value)
    return "_target_" in getattr(cls, "__dataclass_fields__", ())


class Content:
    """Hashes data. A subclass says what functions, classes and modules stand for."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}
        self._depth = 0
        self._postponed: list[Any] = []

    def digest(self, value: Any) -> str:
        """The hash of `value`."""
        if type(value) in PLAIN:
            return hash_parts(value)
        if id(value) in self._known:
            return self._known[id(value)][1]
        if self._depth > _DEEPEST:  # Python's stack is short: the outermost call takes it up.
            self._postponed.append(value)
            return "postponed"
        self._known[id(value)] = (value, "cycle")  # Holding `value` keeps its id from reuse.
        self._depth += 1
        try:
            digest = hash_parts(*self._parts(value))
            while self._depth == 1 and self._postponed:
                digest = hash_parts(digest, self.digest(self._postponed.pop()))
        finally:
            self._depth -= 1
        self._known[id(value)] = (value, digest)
        return digest

    def _function(self, function: FunctionType) -> tuple[object, ...]:
        raise NotImplementedError

    def _class(self, cls: type) -> tuple[object, ...]:
        raise NotImplementedError

    def _module(self, module: ModuleType) -> tuple[object, ...]:
        raise NotImplementedError

    def _each(self, values: Iterable[Any]) -> list[object]:
        return [each if type(each) in PLAIN else (self.digest(each),) for each in values]

    def _items(self, mapping: Any) -> tuple[object, ...]:
        # A new API key does not change a result, and must not make finished cells run again.
        values = (None if is_credential(key, each) else each for key, each in mapping.items())
        return self._each(mapping), self._each(values)

    def _parts(self, value: Any) -> tuple[object, ...]:
        kind = type(value)
        if kind in (list, tuple):
            return kind.__name__, self._each(value)
        if kind in (dict, MappingProxyType):
            return "dict", *self._items(value)
        if isinstance(value, set | frozenset):
            return "set", sorted(map(self.digest, value)), *self._additions(value)
        if kind in (bytes, bytearray):
            return "bytes", hashlib.sha256(value).hexdigest()
        if isinstance(value, PurePath):
            return "path", str(value), *self._additions(value)
        if is_config(value):
            from mushin.engine.config.targets import config_content

            return "config", self.digest(config_content(value))
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, enum.Enum):
            # Its methods are code. Its other members are not its content.
            self._each(each for each in vars(kind).values() if _is_own_method(kind, each))
            return qualified_name(kind), value.name, self._each([value.value])
        if (array := _array_in(value)) is not None:
            return *self._array(value, array), *self._additions(value)
        if (inner := _inner_parts(value)) is not None:
            return kind.__name__, self._each(inner)
        if callable(value) and is_library_name(value):
            return (qualified_name(value),)
        return self._object(value)

    def _additions(self, value: Any) -> tuple[object, ...]:
        """The methods and attributes of the project's own kind of set, path or array."""
        if not is_project_class(type(value)):
            return ()
        return self.digest(type(value)), *self._items(getattr(value, "__dict__", {}))

    def _array(self, value: Any, array: Any) -> tuple[object, ...]:
        if array.dtype.kind in ("O", "T"):
            return "objects", array.shape, self._each(array.flat)
        if array.dtype.hasobject:
            return "records", str(array.dtype), self._each(array.ravel().tolist())
        content = _hash_bytes(array.ravel().view(np.uint8).data)
        return "array", str(value.dtype), array.shape, content

    def _object(self, value: Any) -> tuple[object, ...]:
        kind = type(value)
        state = getattr(value, "__dict__", {})
        if "__wrapped__" in state and not is_project_class(kind):
            # `jax.jit`, `functools.cache` and the like: the rest of their state is caches.
            functions = [each for each in state.values() if _is_function(each)]
            return kind.__name__, self._each([state["__wrapped__"], *functions])
        if (parts := essence(value)) is not None:
            return self.digest(kind), self._each(parts)
        # Looking into a library's iterator could use it up. Most of the environment is no setting.
        if (isinstance(value, Iterator) and not is_project_class(kind)) or value is os.environ:
            return (self.digest(kind),)
        reduce = copyreg.dispatch_table.get(kind)  # As for a regular expression.
        try:
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # A lock, a socket, or whatever else refuses to be pickled.
            return self.digest(kind), *self._items(state)
        if isinstance(reduced, str):
            return self.digest(kind), reduced
        items = [part and list(part) for part in reduced[3:5]]
        return self.digest(kind), self._each([*reduced[:3], *items, *reduced[5:]])


def _hash_bytes(content: memoryview) -> str:
    """A data set is hashed in pieces, on all cores."""
    if len(content) <= _PIECE_BYTES:
        return hashlib.sha256(content).hexdigest()
    pieces = (content[at : at + _PIECE_BYTES] for at in range(0, len(content), _PIECE_BYTES))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return hash_parts(*pool.map(_hash_bytes, pieces))


def _is_function(value: Any) -> bool:
    is_wrapper = "__wrapped__" in getattr(value, "__dict__", ())
    return is_wrapper or isinstance(value, FunctionType | functools.partial)


def _is_own_method(cls: type, member: Any) -> bool:
    return isinstance(member, FunctionType | property) and is_project_class(cls)


def _array_in(value: Any) -> Any:
    """The numbers in a numpy, JAX or torch array, else `None`."""
    if isinstance(value, np.ndarray | np.generic):
        return to_numpy(value)
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        readable = not value.is_deleted() and value.is_fully_addressable
        return to_numpy(jax.random.key_data(value) if is_key else value) if readable else None
    if torch and isinstance(value, torch.Tensor):
        return to_numpy(value.to_dense())
    return None


def _inner_parts(value: Any) -> list[Any] | None:
    """What a method or a descriptor is made of, else `None`."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, functools.partial | functools.partialmethod):
        return [value.func, value.args, dict(sorted(value.keywords.items()))]
    return None
