"""Matching the keywords of `run(...)` to a task's parameters."""

import inspect
import sys
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Self

from mushin.core.errors import UsageError
from mushin.core.names import RESERVED_PREFIX
from mushin.core.wording import did_you_mean
from mushin.engine.config.sources import CONFIG_NAMES
from mushin.engine.options import OPTION_NAMES

RESUME_PARAMETER = "mushin_resume"

_LAZY_ANNOTATIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # Else an annotation that only a type checker knows would raise.
    from annotationlib import Format

    _LAZY_ANNOTATIONS["annotation_format"] = Format.FORWARDREF


@dataclass(frozen=True)
class Signature:
    """What a task takes.

    Attributes:
        task: The task's name.
        names: Its parameters, without `mushin_resume`.
        defaults: The defaults of those that have one.
        takes_any: Whether it has `**kwargs`.
        takes_resume: Whether it has `mushin_resume`.
        hints: The annotations of those that have one.
    """

    task: str
    names: tuple[str, ...]
    defaults: Mapping[str, Any]
    takes_any: bool
    takes_resume: bool
    hints: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, task: Callable[..., Any]) -> Self:
        """Read the signature of `task`."""
        inner = getattr(task, "func", task)  # A `functools.partial` has no name of its own.
        name = str(getattr(inner, "__name__", type(inner).__name__))
        parameters = inspect.signature(task, **_LAZY_ANNOTATIONS).parameters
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
            {e.name: _hint(e.annotation, inner) for e in named if e.annotation is not e.empty},
        )

    def split(self, keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords that are the task's, and those that are run options."""
        from mushin.engine.config.markers import as_axis

        values, options = {}, {}
        for name, value in keywords.items():
            swept = as_axis(value) is not None
            is_option = name in OPTION_NAMES or name in CONFIG_NAMES
            if name in self.names or not is_option or (swept and self.takes_any):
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
            check_name(name)
            if name not in self.names and not self.takes_any:
                raise UsageError(self.unknown(name, likely=missing))
        if missing:
            raise UsageError(
                f"{self.task} needs a value for {', '.join(map(repr, missing))}. "
                f"Give one, or sweep it: {missing[0]}=multirun([...])."
            )

    def unknown(self, name: str, *, likely: Sequence[str] = (), also: Sequence[str] = ()) -> str:
        """The message for a name that is no parameter, nor one of the config's keys `also`."""
        keys = [key for key in also if key not in self.names and not key.startswith("_")]
        hint = did_you_mean(name, likely) or did_you_mean(name, [*self.names, *keys, *OPTION_NAMES])
        return (
            f"{self.task} has no parameter {name!r}.{hint} "
            f"It takes: {', '.join(self.names) or 'nothing'}."
            + (f" Its config also has: {', '.join(keys)}." if keys else "")
        )


def check_name(name: str) -> None:
    """Refuse a name that mushin keeps for parts of a Dataset."""
    if name.startswith(RESERVED_PREFIX):
        raise UsageError(f"Names that start with {RESERVED_PREFIX!r} are taken: {name!r}.")


def _hint(annotation: Any, task: Any) -> Any:
    """An annotation as a type, or `Any` if it names what only a type checker imports."""
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    try:
        namespace = getattr(inspect.unwrap(task), "__globals__", {})
        return typing.get_type_hints(holder, namespace)["hint"]
    except Exception:
        return Any
