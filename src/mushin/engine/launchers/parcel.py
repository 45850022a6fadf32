"""Sending a job to another process, so that it gives the results that it would give here."""

import functools
import importlib
import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from mushin.core.errors import LaunchError
from mushin.engine.fingerprint import project
from mushin.engine.fingerprint.bytecode import digest_of, nested_code
from mushin.engine.fingerprint.reach import Reach, Variable
from mushin.engine.job import Job

_CACHED = type(functools.cache(print))


@dataclass(frozen=True)
class Parcel:
    """A job as bytes, with what its process must set up first. Any pickler can carry it.

    The other process imports the project's modules from disk, so `open` checks that they still
    hold the code that was fingerprinted, and gives their variables the values they have here.

    Attributes:
        run: The path of the run, which tells this parcel from any other.
        paths: The import path.
        jax_config: JAX's settings, if it is loaded here.
        functions: By module, the name and digest of each function that the task reaches in it.
        variables: By module, class and name, each variable that the task reads there.
        job: The job.
    """

    run: str
    paths: Sequence[str]
    jax_config: dict[str, Any]
    functions: dict[str, set[tuple[str, str]]]
    variables: dict[tuple[str, str, str], tuple[str, bytes]]
    job: bytes

    def open(self) -> Job:
        """Set this process up, and return the job."""
        sys.path[:] = [*self.paths, *(path for path in sys.path if path not in self.paths)]
        if self.jax_config:
            import jax

            for name, value in self.jax_config.items():
                if jax.config.values.get(name, value) != value:
                    jax.config.update(name, value)
        for module, functions in self.functions.items():
            _check_unedited(importlib.import_module(module), functions)
        for (module, owner, name), (digest, value) in self.variables.items():
            holder: Any = importlib.import_module(module)
            for part in filter(None, owner.split(".")):
                holder = getattr(holder, part)
            if name not in vars(holder) or Reach().digest(vars(holder)[name]) != digest:
                setattr(holder, name, pickle.loads(value))
        job: Job = pickle.loads(self.job)
        return job


def pack(job: Job, reaches: Sequence[Reach]) -> Parcel:
    """Pack `job`, whose task and values met `reaches`.

    Raises:
        LaunchError: Naming what cannot be sent.
    """
    functions: dict[str, set[tuple[str, str]]] = {}
    for function in (each for reach in reaches for each in reach.functions):
        module, code = function.__globals__.get("__name__", ""), function.__code__
        if _is_importable(module) and code.co_filename == function.__globals__["__file__"]:
            functions.setdefault(module, set()).add((code.co_qualname, digest_of(code)))
    read = [variable for reach in reaches for variable, _ in reach.variables.values()]
    with _unimportable_by_value(reaches):
        try:
            packed = _dumps(job)
        except Exception as error:
            raise LaunchError(
                f"{_culprit(job, read)} cannot be sent to another process ({error}). Make it "
                "inside the task, or define it in a module that the task imports."
            ) from error
        variables = dict(_module_variables(read))
    jax = sys.modules.get("jax")
    settings = {} if jax is None else dict(jax.config.values)
    paths = [path or job.start_dir for path in sys.path]
    return Parcel(str(job.run.path), paths, settings, functions, variables, packed)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Also send a script's `@functools.cache` functions, which pickle can only name."""
        if type(value) is _CACHED and not _is_found_elsewhere(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dumps(value: Any) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream, protocol=pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


def _is_found_elsewhere(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and (_is_importable(name) or not project.is_project_module(module))


def _is_importable(name: Any) -> bool:
    """Whether importing a module of the project by name gives the file that it came from."""
    module = sys.modules.get(name)
    if name == "__main__" or type(getattr(module, "__loader__", None)) is not SourceFileLoader:
        return False
    top = name.partition(".")[0]
    origin = getattr(sys.modules.get(top), "__file__", None)
    specs = (finder.find_spec(top, None) for finder in sys.meta_path)
    return any(spec is not None and spec.origin == origin for spec in specs)


@contextmanager
def _unimportable_by_value(reaches: Sequence[Reach]) -> Iterator[None]:
    """Send the code itself of modules that were loaded from a path, as a script's is."""
    names = {function.__module__ for reach in reaches for function in reach.functions}
    names -= {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    with ExitStack() as undo:
        for name in names & sys.modules.keys():
            if not _is_found_elsewhere(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def _module_variables(read: list[Variable]) -> Iterator[tuple[Any, tuple[str, bytes]]]:
    for variable in {(id(each.holder), each.name): each for each in read}.values():
        holder, value = variable.holder, variable.whole()
        if isinstance(holder, dict):
            module, owner = holder.get("__name__"), ""
        elif isinstance(holder, type) and "<locals>" not in holder.__qualname__:
            module, owner = holder.__module__, holder.__qualname__
        else:
            continue
        is_member = bool(owner) and (hasattr(value, "__get__") or variable.name.startswith("_"))
        if _is_importable(module) and not is_member and not isinstance(value, ModuleType):
            try:
                yield (module, owner, variable.name), (Reach().digest(value), _dumps(value))
            except Exception:  # A lock or a connection: importing the module makes one there.
                continue


def _check_unedited(module: ModuleType, functions: set[tuple[str, str]]) -> None:
    loader: Any = module.__loader__
    wanted = {name for name, _ in functions}
    on_disk = {
        (code.co_qualname, digest_of(code))
        for code in nested_code(loader.get_code(module.__name__))
        if code.co_qualname in wanted
    }
    for name, _ in sorted(functions - on_disk):
        raise LaunchError(
            f"{module.__file__} was edited after it was imported, so a worker would run another "
            f"{name} than the sweep was started with. Restart Python, or reload the module, and "
            "run again with resume=True."
        )


def _culprit(job: Job, read: list[Variable]) -> str:
    """The first parameter or variable that cannot be pickled."""
    candidates = [(f"The variable {variable.name!r}", variable.whole()) for variable in read]
    candidates += [
        (f"The value of {name!r}", values)
        for name, values in getattr(job.arguments, "values", {}).items()
    ]
    for description, value in candidates:
        try:
            _dumps(value)
        except Exception:
            return description
    return "Something that the task refers to"
