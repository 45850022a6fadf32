"""Finding what the user has put in a library, as with `jax.nn.relu = leaky`."""

from collections.abc import Iterable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from mushin.engine.fingerprint import project

# What a task patches as it runs is part of its own code, and is not there in a new process.
_by_tasks: dict[tuple[int, str], Any] = {}


class Patches:
    """Looks into libraries' modules and classes, and remembers what it saw."""

    def __init__(self) -> None:
        self._seen: list[tuple[ModuleType | type, dict[str, Any]]] = []

    def among(self, holder: ModuleType | type, names: Iterable[str]) -> list[str]:
        """Those of `names` that the user has patched, outside any task."""
        members = {name: vars(holder).get(name) for name in names}
        self._seen.append((holder, members))
        return [
            name
            for name, member in members.items()
            if _is_patch(member) and _by_tasks.get((id(holder), name)) is not member
        ]

    def forgive(self) -> None:
        """After the task ran here: take what has been patched since as its doing."""
        for holder, before in self._seen:
            for name in list(vars(holder) if isinstance(holder, type) else before):
                if (now := vars(holder).get(name)) is not before.get(name):
                    _by_tasks[id(holder), name] = now


def _is_patch(member: Any) -> bool:
    if isinstance(member, partial):  # Counting a library's own does no harm.
        return True
    # `functools.wraps` hides whose it is, but not its file. Generated methods have none.
    file = member.__code__.co_filename if isinstance(member, FunctionType) else "<>"
    return project.is_project_name(member) or (file[0] != "<" and project.is_project_file(file))
