"""The folder that the server may read, and nothing beside it."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

from mushin.core.errors import UsageError
from mushin.store.folder import is_sweep_folder, run_paths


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
            raise UsageError(f"{given!r} leads outside the root. Give a path of list_experiments.")
        if not path.exists():
            raise UsageError(f"There is no {given!r} in the root. Give a path of list_experiments.")
        return path

    def sweep(self, given: str) -> Path:
        """A sweep folder or a file, of which the reader will open nothing outside the root."""
        path = self.resolve(given)
        if path.is_file():
            return path
        if (stray := self._stray(path / "runs")) is not None:
            raise UsageError(self._refusal(stray))
        if not is_sweep_folder(path):
            raise UsageError(f"{given!r} is not a sweep folder. Give a path of list_experiments.")
        return path

    def may_list(self, folder: Path) -> bool:
        """Whether a listing may enter `folder`, and read its runs if it has any."""
        stray = self._stray(folder / "runs") if self._holds(folder) else folder
        if stray is not None:
            warnings.warn(self._refusal(stray), stacklevel=2)
        return stray is None

    def name_of(self, path: Path) -> str:
        """`path` as a client gives it."""
        return path.relative_to(self.path).as_posix()

    def _refusal(self, stray: Path) -> str:
        return (
            f"{self.name_of(stray)!r} leads outside the root, or is no ordinary file, so its "
            "sweep is not read."
        )

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.path)

    def _is_own_file(self, entry: os.DirEntry[str]) -> bool:
        return entry.is_file() and (not entry.is_symlink() or self._holds(Path(entry.path)))

    def _stray(self, runs: Path) -> Path | None:
        """The first thing in the runs that leads outside the root, or that would block a read."""
        if not os.path.lexists(runs):
            return None
        if not self._holds(runs):
            return runs
        folders = run_paths(runs.parent)
        seen = set[str]()
        while folders:
            folder = folders.pop()
            if not self._holds(folder):
                return folder
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir():
                        folders.append(Path(entry.path))
                    elif not self._is_own_file(entry):
                        return Path(entry.path)
        return None
