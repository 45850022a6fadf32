"""Telling the user's project from the packages installed for it."""

import importlib.util
import sys
import sysconfig
from functools import cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_NOT_PROJECT = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2])


@cache
def is_project_file(file: str) -> bool:
    """Whether `file` is the user's. Code typed at a prompt is; an editable install is too."""
    if file.startswith("<"):
        return not file.startswith("<frozen")
    path = Path(file).resolve()
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not any(map(path.is_relative_to, _NOT_PROJECT))


def is_project_module(module: ModuleType) -> bool:
    """Whether `module` is the user's."""
    namespace = vars(module)
    if module.__name__ == "__main__":
        return True
    places = [namespace["__file__"]] if namespace.get("__file__") else namespace.get("__path__", ())
    return any(map(is_project_file, places))


def is_project_function(function: FunctionType) -> bool:
    """Whether `function` is the user's. A library's wrapper has their name, but is not."""
    file = function.__code__.co_filename
    if file.startswith("<"):  # Generated code, such as a dataclass's, goes with its module.
        file = function.__globals__.get("__file__") or file
    return is_project_file(file)


def is_project_class(cls: type) -> bool:
    """Whether `cls` is the user's."""
    module = sys.modules.get(cls.__module__)
    if module is None or cls.__module__ == "types":  # Loaded from a path, or made by a call.
        return bool(cls.__flags__ & (1 << 9))  # Py_TPFLAGS_HEAPTYPE
    return is_project_module(module)


def is_project_name(thing: Any) -> bool:
    """Whether `thing` is a function or class of the user's, or a library's wrapper of one."""
    if isinstance(thing, partial):
        return is_project_name(thing.func)
    if not callable(thing) or not hasattr(thing, "__qualname__"):
        return False
    module = sys.modules.get(getattr(thing, "__module__", None) or "")
    return module is not None and is_project_module(module)


def is_project_package(name: str) -> bool:
    """Whether the top-level module `name` is the user's, without importing it."""
    if name in sys.modules:
        return is_project_module(sys.modules[name])
    spec = importlib.util.find_spec(name)
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return any(place and is_project_file(place) for place in places)


def module_label(name: str | None) -> str:
    """A module's name, the same whether its file is run or imported."""
    file = getattr(sys.modules.get(name or ""), "__file__", None)
    return Path(file).stem if name == "__main__" and file else str(name)


def qualified_name(thing: Any) -> str:
    """`module.name` of a function or class."""
    return f"{module_label(thing.__module__)}.{thing.__qualname__}".replace(".<locals>", "")


def is_library_name(thing: Any) -> bool:
    """Whether `thing` is what an installed package offers under its name."""
    module = sys.modules.get(getattr(thing, "__module__", None) or "")
    if module is None or is_project_module(module):
        return False
    found: Any = module
    for part in str(getattr(thing, "__qualname__", "")).split("."):
        found = getattr(found, part, None)
    return found is thing
