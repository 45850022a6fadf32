"""Matching the keywords of `run(...)` to a task's parameters."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from mushin.core.errors import UsageError
from mushin.core.names import RESERVED_PREFIX
from mushin.core.wording import did_you_mean
from mushin.engine.options import OPTION_NAMES

RESUME_PARAMETER = "mushin_resume"


@dataclass(frozen=True)
class Signature:
    """What a task takes.

    Attributes:
        task: The task's name.
        names: Its parameters, without `mushin_resume`.
        defaults: The defaults of those that have one.
        takes_any: Whether it has `**kwargs`.
        takes_resume: Whether it has `mushin_resume`.
    """

    task: str
    names: tuple[str, ...]
    defaults: Mapping[str, Any]
    takes_any: bool
    takes_resume: bool

    @classmethod
    def of(cls, task: Callable[..., Any]) -> Self:
        """Read the signature of `task`."""
        inner = getattr(task, "func", task)  # A `functools.partial` has no name of its own.
        name = str(getattr(inner, "__name__", type(inner).__name__))
        parameters = inspect.signature(task).parameters
        for each in parameters.values():
            if each.kind is each.POSITIONAL_ONLY and each.default is each.empty:
                raise UsageError(f"{name} must take {each.name!r} by keyword. Remove its `/`.")
        named = [
            each
            for each in parameters.values()
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            and each.name != RESUME_PARAMETER
        ]
        return cls(
            name,
            tuple(each.name for each in named),
            {each.name: each.default for each in named if each.default is not each.empty},
            any(each.kind is each.VAR_KEYWORD for each in parameters.values()),
            RESUME_PARAMETER in parameters,
        )

    def split(self, keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords that are the task's, and those that are run options."""
        from mushin.engine.config.markers import as_axis

        values, options = {}, {}
        for name, value in keywords.items():
            swept = as_axis(value) is not None
            if name in self.names or name not in OPTION_NAMES or (swept and self.takes_any):
                values[name] = value
            elif swept:
                raise UsageError(f"{name} is a run option, which cannot be swept.")
            else:
                options[name] = value
        return values, options

    def check(self, given: Collection[str]) -> None:
        """Refuse a name that the task does not take, and a call that leaves one out."""
        missing = [name for name in self.names if name not in given and name not in self.defaults]
        for name in given:
            if name.startswith(RESERVED_PREFIX):
                raise UsageError(f"Names that start with {RESERVED_PREFIX!r} are taken: {name!r}.")
            if name not in self.names and not self.takes_any:
                hint = did_you_mean(name, missing) or did_you_mean(name, self.names + OPTION_NAMES)
                raise UsageError(
                    f"{self.task} has no parameter {name!r}.{hint} "
                    f"It takes: {', '.join(self.names) or 'nothing'}."
                )
        if missing:
            raise UsageError(
                f"{self.task} needs a value for {', '.join(map(repr, missing))}. "
                f"Give one, or sweep it: {missing[0]}=multirun([...])."
            )
