"""A task's signature as a hydra-zen config, which converts and checks what is typed for it."""

import dataclasses
import enum
import pathlib
import types
import typing
from typing import Any, Literal, Optional

from hydra_zen import ZenField, make_config
from omegaconf import MISSING, OmegaConf

from mushin.core.errors import UsageError
from mushin.engine.config.mistakes import explained
from mushin.engine.config.trees import is_data
from mushin.engine.fingerprint.content import is_config
from mushin.engine.signature import Signature

_SCALARS = (bool, int, float, str, pathlib.Path)
_TUPLE_HINTS = ("tuple", "typing.tuple", "<class 'tuple'>")


class Schema:
    """The types of a task's parameters."""

    def __init__(self, signature: Signature) -> None:
        self._hints = {name: without_none(hint) for name, hint in signature.hints.items()}
        self._defaults = signature.defaults
        fields = [
            ZenField(Optional[hint], None, name)  # noqa: UP045  (hydra-zen widens `X | None` to Any)
            for name, hint in self._hints.items()
            if hint in _SCALARS or isinstance(hint, enum.EnumType)
        ]
        self._config = OmegaConf.structured(make_config(*fields)) if fields else {}
        self._typed = {field.name for field in fields}

    def converted(self, name: str, values: list[Any]) -> list[Any]:
        """Values from a command line or a file, as the parameter `name` is declared."""
        hint = self._hints.get(name)
        if typing.get_origin(hint) is Literal:
            return [_choice(name, value, typing.get_args(hint)) for value in values]
        if self.wants_tuple(name):
            return [as_tuple(value) if is_data(value) else value for value in values]
        if name not in self._typed or set(map(type, values)) == {hint}:
            return values
        with explained(f"{name} is declared as {getattr(hint, '__name__', hint)}"):
            return [self._scalar(name, value) for value in values]

    def _scalar(self, name: str, value: Any) -> Any:
        if not is_data(value):
            return value
        if self._hints[name] is int and type(value) is float and value.is_integer():
            return int(value)  # steps=1e4
        self._config[name] = value
        return self._config[name]

    def wants_tuple(self, name: str) -> bool:
        """Whether the parameter is a tuple, for which neither YAML nor Hydra has a spelling."""
        hint = self._hints.get(name)
        return tuple in (hint, typing.get_origin(hint), type(self._defaults.get(name)))

    def may_hold_tuples(self, name: str) -> bool:
        """Whether the parameter is a tuple, or a dataclass, whose tuples a config makes lists."""
        start = self.starting_point(name)
        return self.wants_tuple(name) or (dataclasses.is_dataclass(start) and not is_config(start))

    def starting_point(self, name: str) -> Any:
        """What a dotted key below the parameter changes: its default, or else its dataclass."""
        hint, default = self._hints.get(name), self._defaults.get(name)
        if default is None and dataclasses.is_dataclass(hint):
            return hint
        return self._defaults.get(name, MISSING)


def as_tuple(value: Any) -> Any:
    """A list as a tuple, and so for a new dataclass's fields that are declared as tuples."""
    for field in dataclasses.fields(value) if _is_instance(value) else ():
        part = getattr(value, field.name, None)
        if _is_instance(part) or str(field.type).lower().startswith(_TUPLE_HINTS):
            object.__setattr__(value, field.name, as_tuple(part))
    return tuple(map(as_tuple, value)) if type(value) is list else value


def _is_instance(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def without_none(hint: Any) -> Any:
    """`int` for `int | None`."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        others = [each for each in typing.get_args(hint) if each is not type(None)]
        return others[0] if len(others) == 1 else hint
    return hint


def _choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if value is None or value in choices or not is_data(value):
        return value
    if str(value) in choices:
        return str(value)
    raise UsageError(f"{name} must be one of {', '.join(map(str, choices))}, but is {value!r}.")
