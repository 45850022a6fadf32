"""Pickling code that another process cannot import: that of a script or a notebook."""

import functools
import inspect
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from mushin.engine.fingerprint import project

_CACHED = type(functools.cache(print))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the file name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED and not _is_found_elsewhere(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def dumps(value: Any) -> bytes:
    """`value` as bytes for `pickle.loads`."""
    stream = io.BytesIO()
    _Pickler(stream, protocol=pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


def _is_found_elsewhere(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and (is_importable(name) or not project.is_project_module(module))


def is_importable(name: Any) -> bool:
    """Whether importing a module of the project by name gives the file that it came from."""
    module = sys.modules.get(name)
    if name == "__main__" or type(getattr(module, "__loader__", None)) is not SourceFileLoader:
        return False
    top = name.partition(".")[0]
    origin = getattr(sys.modules.get(top), "__file__", None)
    specs = (finder.find_spec(top, None) for finder in sys.meta_path)
    return any(spec is not None and spec.origin == origin for spec in specs)


@contextmanager
def unimportable_by_value(modules: set[str]) -> Iterator[None]:
    """Send the code itself of those modules that were loaded from a path, as a script's is."""
    names = modules - {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    with ExitStack() as undo:
        for name in names & sys.modules.keys():
            if not _is_found_elsewhere(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def pytree_registrations(names: Collection[str]) -> list[Callable[[], None]]:
    """Calls that make JAX know the named classes as pytrees, which a pickled class forgets."""
    registry = getattr(sys.modules.get("jax._src.tree_util"), "_registry", {})
    return [
        functools.partial(_register, cls, *functions)
        for cls, functions in registry.items()
        if project.qualified_name(cls) in names
        and not _is_found_elsewhere(cls.__module__)
        and not issubclass(cls, _self_registering())
    ]


def _self_registering() -> tuple[type, ...]:
    nnx = sys.modules.get("flax.nnx")
    return (nnx.Pytree, nnx.Variable) if nnx else ()


def _register(cls: type, flatten: Any, unflatten: Any) -> None:
    from jax import tree_util
    from jax._src.tree_util import _registry

    if cls in _registry:
        return
    fields = inspect.getclosurevars(flatten).nonlocals if inspect.isfunction(flatten) else {}
    if "data_fields" in fields:  # As a dataclass, its leaves keep their names.
        tree_util.register_dataclass(cls, fields["data_fields"], fields["meta_fields"])
    else:
        tree_util.register_pytree_node(cls, flatten, unflatten)
