"""Importing a benchmark file so that it finds its siblings and the project."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

_NO_BYTECODE = "PYTHONDONTWRITEBYTECODE"


def import_root(file: Path) -> Path:
    """The folder that `file` is imported from: its own, or the one above its package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


class ImportScope:
    """The modules under one folder, visible only while its benchmarks are imported or run.

    So two folders can each have their own `helpers.py`.
    """

    def __init__(self, root: Path, files: Sequence[Path], given: Path) -> None:
        """`files` are the benchmark files under `root`, and `given` is the folder searched."""
        self._root = root
        here = Path.cwd()
        above = [folder for folder in (given, given.parent) if folder != root]
        project = [here, here / "src", *above, given.parent / "src"]
        self._project = [str(folder) for folder in dict.fromkeys(project) if folder.is_dir()]
        # `benchmarks/mnist.py` must not hide the `mnist` that it imports.
        elsewhere = [
            entry for entry in (*self._project, *sys.path) if Path(entry).resolve() != root
        ]
        self._hides = any(_exists(file.stem, elsewhere) for file in files if file.parent == root)
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Set the import path for the block, and write no `__pycache__` into the project."""
        path, known = sys.path[:], dict(sys.modules)
        own = [str(self._root)]
        # The working directory aside, the project's folders never hide an installed package.
        first, last = self._project[:1], self._project[1:]
        sys.path[:] = first + path + last + own if self._hides else own + first + path + last
        sys.modules.update(self._modules)
        importlib.invalidate_caches()
        try:
            # A file that changes directory must not move the baseline file with it.
            with _without_bytecode(), chdir(Path.cwd()):
                yield
        finally:
            sys.path[:] = path
            for name in [name for name in list(sys.modules) if name not in known]:
                if self._owns(sys.modules.get(name.partition(".")[0])):
                    self._modules[name] = sys.modules[name]
            for name in self._modules.keys() - known.keys():
                sys.modules.pop(name, None)

    def _owns(self, module: ModuleType | None) -> bool:
        spec = getattr(module, "__spec__", None)
        if spec is None:
            return False
        places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
        depth = 1 if spec.origin and spec.submodule_search_locations else 0
        return any(Path(place).parents[depth:][:1] == (self._root,) for place in places)

    def load(self, file: Path) -> ModuleType:
        """Import `file` by its own name where that is free, as workers then can too."""
        parts = file.relative_to(self._root).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        if not any("." in part for part in parts):
            spec = importlib.util.find_spec(name)
            if spec is not None and spec.origin and Path(spec.origin).resolve() == file.resolve():
                return importlib.import_module(name)
        loader = SourceFileLoader(f"mushin_benchmark_{name.replace('.', '_')}", str(file))
        spec = importlib.util.spec_from_file_location(loader.name, file, loader=loader)
        assert spec is not None
        module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        finally:
            # What cannot be imported by name travels to workers whole.
            del sys.modules[loader.name]
        return module


def _exists(name: str, path: list[str]) -> bool:
    spec = PathFinder.find_spec(name, path)
    return spec is not None or name in sys.stdlib_module_names or _installed(name)


def _installed(name: str) -> bool:
    """Whether an editable install, which is on no path, provides `name`."""
    finders = (finder for finder in sys.meta_path if finder is not PathFinder)
    return any(finder.find_spec(name, None) for finder in finders)


@contextmanager
def _without_bytecode() -> Iterator[None]:
    flag, variable = sys.dont_write_bytecode, os.environ.get(_NO_BYTECODE)
    sys.dont_write_bytecode, os.environ[_NO_BYTECODE] = True, "1"
    try:
        yield
    finally:
        sys.dont_write_bytecode = flag
        if variable is None:
            os.environ.pop(_NO_BYTECODE, None)
        else:
            os.environ[_NO_BYTECODE] = variable
