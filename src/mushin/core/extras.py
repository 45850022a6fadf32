"""Libraries that may not be installed, or not be loaded."""

import importlib
import sys
from types import ModuleType
from typing import Any

from mushin.core.errors import MissingExtraError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which the '{extra}' extra brings. "
            f'In your clone of mushin, run: pip install ".[{extra}]"'
        ) from error


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without the import: a library that is not loaded made no value."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
