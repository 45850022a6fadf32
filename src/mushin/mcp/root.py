"""The folder that the server may read, and nothing beside it."""

import functools
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mushin.core.errors import UsageError
from mushin.store.folder import is_sweep_folder
from mushin.store.listing import PARTS_OF_A_SWEEP

_ADVICE = "Give a path of list_experiments."
_OPENINGS = frozenset({"open", "os.scandir", "os.listdir"})


@dataclass(frozen=True)
class Root:
    """A folder, by its real path. Links count where they lead."""

    path: Path

    def resolve(self, given: str) -> Path:
        """The real path of what a client names, which is absolute or relative to the root."""
        if "\0" in given:
            raise UsageError("A path cannot hold a null character.")
        path = Path(os.path.realpath(self.path / given))
        # One message, whether or not something is there.
        if not path.is_relative_to(self.path):
            raise UsageError(f"{given!r} leads outside the root. {_ADVICE}")
        if not path.exists():
            raise UsageError(f"There is no {given!r} in the root. {_ADVICE}")
        return path

    def sweep(self, given: str) -> Path:
        """The real path of a sweep folder or a file."""
        path = self.resolve(given)
        if not path.is_file() and not is_sweep_folder(path):
            raise UsageError(f"{given!r} is not a sweep folder or a file. {_ADVICE}")
        return path

    def may_list(self, folder: Path) -> bool:
        """Whether a listing may enter `folder`."""
        if not (inside := self._holds(folder)):
            name = self.name_of(folder)
            warnings.warn(f"{name!r} leads outside the root, and is left out.", stacklevel=2)
        return inside

    def name_of(self, path: Path) -> str:
        """`path` as a client gives it."""
        return path.relative_to(self.path).as_posix()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """In this block, no file of a sweep is opened through a link that leaves the root.

        Which files the reader opens depends on what it finds, so each is checked as it is opened.
        """
        _watch_openings()
        token = _guarding.set(self)
        try:
            yield
        finally:
            _guarding.reset(token)

    def check_opening(self, path: Path) -> None:
        """Refuse a part of a sweep that is outside the root, or whose reading might never end."""
        # What else is opened meanwhile is Python's own modules, which may lie in the root too.
        parts = path.parts[len(self.path.parts) :] if path.is_relative_to(self.path) else ()
        if PARTS_OF_A_SWEEP.isdisjoint(parts):
            return
        if not self._holds(path):
            raise UsageError(f"{self.name_of(path)!r} leads outside the root, and is not read.")
        if not (path.is_file() or path.is_dir()) and path.exists():
            raise UsageError(f"{self.name_of(path)!r} is no ordinary file, and is not read.")

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.path)


_guarding: ContextVar[Root | None] = ContextVar("guarding", default=None)


@functools.cache  # An audit hook stays for good, so one is enough.
def _watch_openings() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        root = _guarding.get() if event in _OPENINGS else None
        if root is not None and isinstance(arguments[0], str | bytes | os.PathLike):
            root.check_opening(Path(os.fsdecode(arguments[0])))

    sys.addaudithook(hook)
