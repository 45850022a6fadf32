"""Importing what an optional extra brings."""

import importlib
from types import ModuleType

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
