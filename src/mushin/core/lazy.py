"""Exports that are imported on first use, so nobody waits for a library that they do not use."""

from __future__ import annotations

import importlib
import sys

TYPE_CHECKING = False  # Importing `typing` would cost more than the rest of `import mushin`.

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping


def lazy_exports(
    package: str, module_of: Mapping[str, str], subpackages: Collection[str] = ()
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of `package`. `module_of` names modules under `mushin`."""

    def export(name: str) -> object:
        if name in subpackages:
            return importlib.import_module(f"{package}.{name}")
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"mushin.{module_of[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return export, lambda: sorted(module_of)
