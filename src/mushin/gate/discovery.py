"""Finding the `bench_*` functions under a path, and their settings."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from mushin.core.errors import UsageError
from mushin.gate.importing import ImportScope, import_root
from mushin.gate.outcome import Outcome

_PREFIX = "bench_"
_SETTINGS = ("n_seeds", "alpha", "min_effect", "workers", "jit")


@dataclass(frozen=True)
class Benchmark:
    """A function of a seed. Its settings are the defaults of parameters with these names."""

    name: str
    function: Callable[..., Any]
    file: Path
    scope: ImportScope
    n_seeds: int = 30
    alpha: float = 0.05
    min_effect: float | None = None
    workers: int | None = None
    jit: Any = None


@dataclass(frozen=True)
class Found:
    """The benchmarks by name, in order, and an error for each file that did not import."""

    benchmarks: dict[str, Benchmark]
    broken: list[Outcome]


def discover(path: Path) -> Found:
    """Import the files under `path` that mention `bench_`."""
    if not path.exists():
        raise UsageError(f"There is no {path}. Give the folder or file of your bench_* functions.")
    path = path.absolute().parent.resolve() / path.name if path.is_file() else path.resolve()
    files = [path] if path.is_file() else _python_files(path)
    by_root: dict[Path, list[Path]] = {}
    for file in files:
        if file.suffix == ".py" and _PREFIX.encode() in _source(file):
            by_root.setdefault(import_root(file), []).append(file)

    benchmarks: dict[str, Benchmark] = {}
    broken = []
    for root, files in by_root.items():
        scope = ImportScope(root, files, path if path.is_dir() else path.parent)
        for file in files:
            try:
                with scope.entered():
                    defined = list(_defined_in(scope.load(file), file, scope))
            except (Exception, SystemExit) as error:
                broken.append(Outcome.error(os.path.relpath(file), error))
                continue
            for benchmark in defined:
                if (other := benchmarks.setdefault(benchmark.name, benchmark)) is not benchmark:
                    raise UsageError(
                        f"{benchmark.name} is defined in both {os.path.relpath(other.file)} and "
                        f"{os.path.relpath(file)}. Rename one: a baseline is known by the name."
                    )
    return Found(dict(sorted(benchmarks.items())), broken)


def _defined_in(module: ModuleType, file: Path, scope: ImportScope) -> Iterator[Benchmark]:
    for name, value in vars(module).items():
        if not name.startswith(_PREFIX) or not callable(value) or inspect.isclass(value):
            continue
        # One that is imported under its own name belongs to the file that defines it.
        home = getattr(value, "__module__", module.__name__)
        if home != module.__name__ and getattr(value, "__name__", None) == name:
            continue
        parameters = inspect.signature(value).parameters
        settings = {
            key: parameters[key].default
            for key in _SETTINGS
            if key in parameters and parameters[key].default is not inspect.Parameter.empty
        }
        yield Benchmark(name, value, file, scope, **settings)


def defined_outside(path: Path, names: Collection[str]) -> set[str]:
    """Those of `names` that the project seems to define in files that are not under `path`."""
    definition = re.compile(rf"^(?:def +)?({_PREFIX}\w*) *[(=]", re.MULTILINE)
    defined: set[str] = set()
    for file in _python_files(Path.cwd()) if names else []:
        if not file.is_relative_to(path.resolve()):
            defined.update(definition.findall(_source(file).decode("utf-8-sig", "replace")))
    return defined.intersection(names)


def _python_files(folder: Path) -> list[Path]:
    """Hidden folders, such as a notebook's checkpoints, and virtual environments are left out."""
    found = []
    for parent, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in files if re.fullmatch(r"[^.].*\.py", name)]
    return sorted(found)


def _source(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {os.path.relpath(file)}: {error.strerror}.") from error
