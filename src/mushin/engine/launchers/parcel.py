"""Sending a job to another process, so that it gives the results that it would give here."""

import importlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Any

from mushin.core.errors import LaunchError
from mushin.engine.fingerprint.bytecode import digest_of, nested_code
from mushin.engine.fingerprint.reach import Reach, Variable
from mushin.engine.job import Job
from mushin.engine.launchers.pickling import (
    dumps,
    is_importable,
    pytree_registrations,
    unimportable_by_value,
)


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
        unpacked: tuple[Job, list[Any]] = pickle.loads(self.job)
        job, registrations = unpacked
        for register in registrations:
            register()
        return job


def pack(job: Job, reaches: Sequence[Reach]) -> Parcel:
    """Pack `job`, whose task and values met `reaches`.

    Raises:
        LaunchError: Naming what cannot be sent.
    """
    functions: dict[str, set[tuple[str, str]]] = {}
    for function in (each for reach in reaches for each in reach.functions):
        module, code = function.__globals__.get("__name__", ""), function.__code__
        if is_importable(module) and code.co_filename == function.__globals__["__file__"]:
            functions.setdefault(module, set()).add((code.co_qualname, digest_of(code)))
    read = [variable for reach in reaches for variable, _ in reach.variables.values()]
    names = {name for reach in reaches for name in reach.code}
    with unimportable_by_value({each.__module__ for reach in reaches for each in reach.functions}):
        try:
            packed = dumps((job, pytree_registrations(names)))
        except Exception as error:
            raise LaunchError(
                f"{_culprit(job, read)} cannot be sent to another process ({error}). Make it "
                "inside the task, or define it in a module that the task imports."
            ) from error
        variables = dict(_module_variables(read))
    jax = sys.modules.get("jax")
    everything = {} if jax is None else jax.config.values
    settings = {k: v for k, v in everything.items() if isinstance(v, int | float | str | Enum)}
    paths = [path or job.start_dir for path in sys.path]
    return Parcel(str(job.run.path), paths, settings, functions, variables, packed)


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
        if is_importable(module) and not is_member and not isinstance(value, ModuleType):
            try:
                yield (module, owner, variable.name), (Reach().digest(value), dumps(value))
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
            dumps(value)
        except Exception:
            return description
    return "Something that the task refers to"
