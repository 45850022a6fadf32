"""The places that code reads, and the parts of their values."""

import argparse
import contextlib
import dataclasses
import enum
from types import CellType, ModuleType, SimpleNamespace
from typing import Any

from mushin.core.extras import is_instance
from mushin.engine.fingerprint import project
from mushin.engine.fingerprint.bytecode import Step
from mushin.engine.fingerprint.content import is_config

ABSENT = object()


@dataclasses.dataclass(frozen=True)
class Variable:
    """A place that code reads: a module's or a class's attribute, or a closure's cell.

    Attributes:
        holder: The module's namespace, the class or the cell.
        name: The variable's name there.
        path: The part of its value that is read.
    """

    holder: dict[str, Any] | type | CellType
    name: str
    path: tuple[Step, ...] = ()

    @property
    def place(self) -> object:
        """What tells this variable from any other."""
        return id(self.holder), self.name, self.path

    def whole(self) -> Any:
        """The variable's value now."""
        if isinstance(self.holder, CellType):
            with contextlib.suppress(ValueError):
                return self.holder.cell_contents
            return ABSENT
        namespace = self.holder if isinstance(self.holder, dict) else vars(self.holder)
        return namespace.get(self.name, ABSENT)

    def part(self) -> Any:
        """The part of it that is read."""
        value = self.whole()
        for step in self.path:
            value = follow(value, step)
        return value


def follow(value: Any, step: Step) -> Any:
    """The part of a module, a class, a namespace or a dict of settings that `step` reads."""
    if not step.is_attribute:
        return value.get(step.key, ABSENT) if type(value) is dict else ABSENT
    if is_instance(value, "absl.flags", "FlagValues") and step.key in value:
        return value[step.key].value
    if isinstance(value, ModuleType):
        is_settings = project.is_project_module(value)
    elif is_config(value) or isinstance(value, enum.EnumType):
        is_settings = False
    elif isinstance(value, type):
        is_data = step.key[0] != "_" and not hasattr(vars(value).get(step.key), "__get__")
        is_unique = "<locals>" not in value.__qualname__
        is_settings = is_data and is_unique and project.is_project_class(value)
    else:
        is_namespace = isinstance(value, argparse.Namespace | SimpleNamespace)
        is_settings = is_namespace or dataclasses.is_dataclass(value)
    return getattr(value, "__dict__", {}).get(step.key, ABSENT) if is_settings else ABSENT
