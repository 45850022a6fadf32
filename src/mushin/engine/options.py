"""The options of a run."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from mushin.core.errors import UsageError
from mushin.core.wording import did_you_mean


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a sweep runs. Give these to `@sweep(...)`, `experiment.options(...)` or `run(...)`.

    Attributes:
        working_dir: The sweep folder. By default each run gets a new one under `outputs/`.
        resume: Run only the cells that `working_dir` does not hold a result for.
        on_error: `"raise"` stops at the first failed cell; `"nan"` records it and goes on.
        on_code_change: What a resume does with finished cells that other code made: `"raise"`,
            `"keep"` them, or `"rerun"` them.
        workers: How many processes run cells; `-1` for one a core. With 1, the caller's does.
        launcher: The name of a Hydra launcher plugin, or a `concurrent.futures.Executor`.
        launcher_config: The plugin's settings: a dict, a `DictConfig` or a hydra-zen config.
        cells_per_job: How many cells a launcher carries in one job. By default there are at most
            256 jobs, and fewer on one machine or under `jit`.
        overrides: Hydra overrides, as they are typed on a command line.
        jit: The numeric parameters to trace, so that JAX compiles the task once for all of their
            values.
        jit_strategy: How a chunk of traced cells runs: `"loop"`, `"vmap"`, or `"auto"` to measure.
        dry_run: Say what would run and what is finished, and run and write nothing.
        sample: Run this many configurations, drawn at random with a fixed seed, each with all
            its seeds.
        max_total_seconds: Start no cell after this long.
        notes: Any text, kept in the provenance.
        tags: Words to find the run by, kept in the provenance.
        capture_env: Keep the version of every installed package in the provenance.
        progress: Whether to show a bar. By default it shows in terminals and notebooks.

    Example:
        >>> experiment.options(workers=2, on_error="nan").run(seed=multirun(range(5)))
    """

    working_dir: str | os.PathLike[str] | None = None
    resume: bool = False
    on_error: Literal["raise", "nan"] = "raise"
    on_code_change: Literal["raise", "keep", "rerun"] = "raise"
    workers: int = 1
    launcher: Any = None
    launcher_config: Any = None
    cells_per_job: int | None = None
    overrides: Sequence[str] = ()
    jit: Sequence[str] = ()
    jit_strategy: Literal["auto", "loop", "vmap"] = "auto"
    dry_run: bool = False
    sample: int | None = None
    max_total_seconds: float | None = None
    notes: str | None = None
    tags: Sequence[str] = ()
    capture_env: bool = False
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name in ("overrides", "jit", "tags"):
            words = getattr(self, name) or ()
            words = (words,) if isinstance(words, str) else words
            valid = isinstance(words, Sequence) and all(isinstance(each, str) for each in words)
            self._require(name, valid, "a list of strings")
            object.__setattr__(self, name, tuple(words))
        for name, choices in _CHOICES.items():
            self._require(name, getattr(self, name) in choices, " or ".join(map(repr, choices)))
        workers, seconds = self.workers, self.max_total_seconds
        self._require("workers", _is_count(workers) or workers == -1, "at least 1, or -1")
        for name in ("sample", "cells_per_job"):
            count = getattr(self, name)
            self._require(name, count is None or _is_count(count), "at least 1")
        valid = seconds is None or (isinstance(seconds, int | float) and 0 < seconds <= math.inf)
        self._require("max_total_seconds", valid, "a positive number")
        self._require("notes", isinstance(self.notes, str | None), "a string")
        valid = isinstance(self.working_dir, str | os.PathLike | None)
        self._require("working_dir", valid, "a path")
        if not isinstance(self.launcher_config, dict | None):
            from mushin.engine.config.launcher import as_dict

            settings = as_dict(self.launcher_config, "launcher_config")
            object.__setattr__(self, "launcher_config", settings)

    def _require(self, name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise UsageError(f"{name} must be {expected}, but is {getattr(self, name)!r}.")

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """These options with `changes`, whose names are checked."""
        for name in changes.keys() - OPTION_NAMES:
            hint = did_you_mean(name, OPTION_NAMES) or f" There are: {', '.join(OPTION_NAMES)}."
            raise UsageError(f"There is no run option {name!r}.{hint}")
        if self.launcher is not None and changes.get("launcher", self.launcher) != self.launcher:
            changes = {"launcher_config": None, **changes}  # They were another launcher's settings.
        return dataclasses.replace(self, **changes)


_CHOICES: dict[str, tuple[object, ...]] = {
    "on_error": ("raise", "nan"),
    "on_code_change": ("raise", "keep", "rerun"),
    "jit_strategy": ("auto", "loop", "vmap"),
    "resume": (True, False),
    "dry_run": (True, False),
    "capture_env": (True, False),
    "progress": (True, False, None),
}

OPTION_NAMES = tuple(field.name for field in dataclasses.fields(RunOptions))


def _is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value >= 1
