"""Sending a job to another process, so that it gives the results that it would give here."""

import dataclasses
import gc
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

from mushin.core.errors import LaunchError
from mushin.engine.fingerprint import libraries, project
from mushin.engine.fingerprint.bytecode import digest_of, nested_code
from mushin.engine.fingerprint.reach import Reach
from mushin.engine.fingerprint.variable import Variable
from mushin.engine.job import Job
from mushin.engine.launchers.pickling import (
    dumps,
    is_importable,
    loads,
    pytree_registrations,
    unimportable_by_value,
)
from mushin.engine.launchers.variables import Variables, pack_variables, set_variables
from mushin.engine.secrets import Scrubber, is_secret_variable

_FROM_ENVIRONMENT = re.compile(rb"\$\{\s*oc\.env:\s*['\"]?(\w+)")

# What a long-lived worker had before a run changed it.
_jax_settings_found: dict[str, Any] = {}
_environment_found: dict[str, str | None] = {}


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
        secrets: The credentials that the job and the variables hold. No others are sent.
        environment: The variables to set, in a process that does not inherit the driver's.
        torch_dtype: The name of torch's default dtype, if it was changed.
    """

    run: str
    paths: Sequence[str]
    jax_config: dict[str, Any]
    functions: dict[str, set[tuple[str, str]]]
    variables: Variables
    job: bytes
    secrets: list[str]
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    torch_dtype: str | None = None

    def with_environment(self, job: Job) -> "Parcel":
        """With the variables that configs read or set, as a cell is known by their values here."""
        contents = [self.job, *(value for _, value in self.variables.values())]
        named = (name.decode() for each in contents for name in _FROM_ENVIRONMENT.findall(each))
        names = os.environ.keys() & named
        variables = {name: os.environ[name] for name in names if not is_secret_variable(name)}
        variables |= getattr(job.arguments, "environment", {})
        return dataclasses.replace(self, environment=variables)

    def open(self, start_jax: Callable[[], None] | None = None) -> Job:
        """Set this process up, and return the job.

        Args:
            start_jax: Called if the driver has JAX: after its settings are applied, which would
                undo any that this makes, and before anything is loaded that may make an array.
        """
        sys.path[:] = [*self.paths, *(path for path in sys.path if path not in self.paths)]
        _set_up_environment(self.environment)
        _set_up_jax(self.jax_config)
        if start_jax and self.jax_config:
            start_jax()
        if self.torch_dtype or "torch" in sys.modules:
            torch = importlib.import_module("torch")
            torch.set_default_dtype(getattr(torch, self.torch_dtype or "float32"))
        if _holds_older_code(self.functions):
            _forget_project()
        for module, functions in self.functions.items():
            _check_unedited(importlib.import_module(module), functions)
        set_variables(self.variables)
        unpacked: tuple[Job, list[Any]] = loads(self.job)
        job, registrations = unpacked
        for register in registrations:
            register()
        return dataclasses.replace(job, scrub=scrubber_of(self.secrets))


def scrubber_of(secrets: Iterable[str]) -> Scrubber:
    """Hides `secrets`, and the credentials in this process's environment."""
    return Scrubber({f"{at}.secret": each for at, each in enumerate(secrets)})


def pack(job: Job, reaches: Sequence[Reach]) -> Parcel:
    """Pack `job`, whose task and values met `reaches`.

    Raises:
        LaunchError: Naming what cannot be sent.
    """
    functions: dict[str, set[tuple[str, str]]] = {}
    reached = [each for reach in reaches for each in reach.functions]
    for function in reached:
        module, code = function.__globals__.get("__name__", ""), function.__code__
        if is_importable(module) and code.co_filename == function.__globals__["__file__"]:
            functions.setdefault(module, set()).add((code.co_qualname, digest_of(code)))
    read = [variable for reach in reaches for variable, _ in reach.variables.values()]
    names = {name for reach in reaches for name in reach.code}
    with unimportable_by_value({each.__module__ for each in reached}):
        variables, places = pack_variables(read, reached)
        try:
            # The scrubber knows every credential in the environment, needed or not.
            bare = dataclasses.replace(job, scrub=None)  # type: ignore[arg-type]
            packed = dumps((bare, pytree_registrations(names)), places)
        except Exception as error:
            raise LaunchError(
                f"{_culprit(job, read)} cannot be sent to another process ({error}). Make it "
                "inside the task, or define it in a module that the task imports."
            ) from error
    jax = sys.modules.get("jax")
    everything = {} if jax is None else jax.config.values
    settings = {k: v for k, v in everything.items() if isinstance(v, int | float | str | Enum)}
    paths = [path or job.start_dir for path in sys.path]
    contents = [packed, *(value for _, value in variables.values())]
    secrets = [
        secret
        for secret in job.scrub.secrets
        if any(secret.encode(errors="surrogatepass") in content for content in contents)
    ]
    dtype = libraries.changed_settings().get(libraries.TORCH_DTYPE)
    return Parcel(
        str(job.run.path), paths, settings, functions, variables, packed, secrets, torch_dtype=dtype
    )


def _set_up_environment(variables: dict[str, str]) -> None:
    for name, value in (_environment_found | variables).items():
        _environment_found.setdefault(name, os.environ.get(name))
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _set_up_jax(settings: dict[str, Any]) -> None:
    """Apply the driver's settings, and undo those of an earlier run in a long-lived worker."""
    for name, value in (_jax_settings_found | settings).items():
        import jax

        if jax.config.values.get(name, value) != value:
            _jax_settings_found.setdefault(name, jax.config.values[name])
            jax.config.update(name, value)


def _holds_older_code(functions: dict[str, set[tuple[str, str]]]) -> bool:
    """Whether a long-lived worker, such as Dask's, imported a module before it was edited."""
    missing = {name: set(each) for name, each in functions.items() if name in sys.modules}
    for function in gc.get_objects() if missing else ():
        if type(function) is FunctionType:
            name = function.__globals__.get("__name__", "")
            if name in missing and function.__globals__ is vars(sys.modules[name]):
                codes = nested_code(function.__code__)
                missing[name] -= {(code.co_qualname, digest_of(code)) for code in codes}
    return any(missing.values())


def _forget_project() -> None:
    # All of it: one module holds another's functions through `from ... import`.
    for name, module in list(sys.modules.items()):
        is_own = isinstance(module, ModuleType) and project.is_project_module(module)
        if is_own and is_importable(name):
            del sys.modules[name]
    importlib.invalidate_caches()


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
