"""Pickling code that another process cannot import: that of a script or a notebook."""

import functools
import inspect
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from mushin.engine.fingerprint import libraries, project

Place = tuple[str, str, str]
"""A variable's module, its class or function or "", and its name."""

_CACHED = type(functools.cache(print))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the file name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED and not is_found_elsewhere(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if _wraps_a_library(value):  # Under its borrowed name, a worker would find the original.
            return self._dynamic_function_reduce(value)
        if _is_special_module(value):
            return import_module, (value.__name__,)
        if library := libraries.library_of_generator(value):
            # With a copy, `random.seed` would not seed what `from random import shuffle` gave.
            return libraries.global_generator, (library,)
        return super().reducer_override(value)


def _wraps_a_library(value: Any) -> bool:
    if type(value) is not FunctionType or not hasattr(value, "__wrapped__"):
        return False
    named = sys.modules.get(value.__module__)
    is_borrowed = named is not None and not project.is_project_module(named)
    return is_borrowed and project.is_project_function(value)


def _is_special_module(value: Any) -> bool:
    """Such as `torch.backends.cudnn`. cloudpickle knows only the plain kind."""
    is_subclass = issubclass(type(value), ModuleType) and type(value) is not ModuleType
    return is_subclass and sys.modules.get(value.__name__) is value


class _SharingPickler(_Pickler):
    places: Mapping[int, Place]

    def persistent_id(self, value: Any) -> Place | None:
        return self.places.get(id(value))


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, place: Place) -> Any:
        return getattr(holder_of(place), place[-1])


def holder_of(place: Place) -> Any:
    """The module, class, function or closure's cell that has the variable at `place`."""
    module, owner, _ = place
    holder: Any = import_module(module)
    for part in filter(None, owner.split(".")):
        holder = holder[int(part)] if part.isdigit() else getattr(holder, part)
    return holder


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def dumps(value: Any, places: Mapping[int, Place] | None = None) -> bytes:
    """`value` as bytes for `loads`.

    Args:
        value: What to send.
        places: By their ids, objects that the other process is to take from its own variables.
    """
    stream = io.BytesIO()
    pickler = (_SharingPickler if places else _Pickler)(stream, protocol=pickle.HIGHEST_PROTOCOL)
    pickler.places = places or {}
    pickler.dump(value)
    return stream.getvalue()


def loads(data: bytes) -> Any:
    """The value that `dumps` was given."""
    return _Unpickler(io.BytesIO(data)).load()


def is_found_elsewhere(name: Any) -> bool:
    """Whether another process can import this module: a library, or a file of the project."""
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
            if not is_found_elsewhere(name):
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
        and not is_found_elsewhere(cls.__module__)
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
