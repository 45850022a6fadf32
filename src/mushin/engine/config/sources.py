"""Where a sweep's configs come from."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mushin.core.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Configs:
    """The configs of a sweep. Give these where run options are given.

    Attributes:
        config_path: A folder of YAML files, relative to the task's file, or a `pkg://` path.
        config_name: The primary config: a file in that folder, or a name in Hydra's store.
        config: The primary config as an object: a hydra-zen config, a dataclass or a dict.
        config_dir: One more folder to search, relative to the working directory.

    Example:
        >>> @mushin.sweep(config_path="configs", config_name="mnist")
        ... def experiment(model, method, seed): ...
    """

    config_path: str | os.PathLike[str] | None = None
    config_name: str | None = None
    config: Any = None
    config_dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.config is not None and self.config_name is not None:
            raise UsageError("config and config_name both give the primary config. Drop one.")
        if isinstance(self.config, str | os.PathLike):
            raise UsageError(
                f"config takes a config object, but is {self.config!r}. For a file, give its "
                "folder as config_path and its name as config_name."
            )

    def __bool__(self) -> bool:
        return any(getattr(self, name) is not None for name in CONFIG_NAMES)

    def take(self, keywords: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """These configs with what `keywords` say of them, and the other keywords."""
        changes = {name: keywords[name] for name in CONFIG_NAMES if name in keywords}
        others = {name: value for name, value in keywords.items() if name not in changes}
        if changes.get("config") is not None or changes.get("config_name") is not None:
            changes = {"config": None, "config_name": None} | changes
        return dataclasses.replace(self, **changes), others

    def folders(self, task: Callable[..., Any]) -> tuple[str | None, str | None]:
        """`config_path` and `config_dir` as Hydra's search path takes them."""
        code = getattr(inspect.unwrap(getattr(task, "func", task)), "__globals__", {})
        beside = Path(code["__file__"]).parent if code.get("__file__") else Path.cwd()
        return (
            _located("config_path", self.config_path, beside),
            _located("config_dir", self.config_dir, Path.cwd()),
        )


CONFIG_NAMES = tuple(field.name for field in dataclasses.fields(Configs))


def _located(name: str, path: str | os.PathLike[str] | None, base: Path) -> str | None:
    if path is None or "://" in str(path):
        return None if path is None else str(path)
    folder = (base / Path(path).expanduser()).resolve()
    if not folder.is_dir():
        raise UsageError(
            f"{name} must be a folder, and {folder} is none. It is relative to {base}."
        )
    return f"file://{folder}"
