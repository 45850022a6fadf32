"""Giving the modules that a worker imports the values that they have in the driver."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from types import CellType, FunctionType, ModuleType
from typing import Any

from mushin.core.errors import LaunchError
from mushin.core.scalars import PLAIN
from mushin.engine.fingerprint.project import is_project_function, is_project_module
from mushin.engine.fingerprint.reach import Reach
from mushin.engine.fingerprint.variable import Variable
from mushin.engine.launchers.pickling import (
    Place,
    dumps,
    holder_of,
    is_found_elsewhere,
    is_importable,
    loads,
)

Variables = dict[Place, tuple[str, bytes]]
"""Each variable's digest and pickled value."""

_DEFAULTS = ("__defaults__", "__kwdefaults__")
_CONTENTS = "cell_contents"
_SET_IT = ""
_UNSENT = b""

# What a long-lived worker had in a library before a run patched it.
_unpatched: dict[Place, Any] = {}


class _WithSecrets(Reach):
    """A worker needs the driver's API key, though a resume does not care which it is."""

    def _items(self, mapping: Any) -> tuple[object, ...]:
        return self._each(mapping), self._each(mapping.values())


def pack_variables(
    read: Sequence[Variable], functions: Iterable[FunctionType]
) -> tuple[Variables, dict[int, Place]]:
    """The variables to send, and the first place of each object among them.

    `from config import cfg` gives one object several names. It must stay one, as a task may set
    `cfg.lr` for a helper to read.
    """
    variables: Variables = {}
    places: dict[int, Place] = {}
    named = dict(_importable(read))
    cells = {id(each.holder) for each in read if isinstance(each.holder, CellType)}
    enclosed = (_enclosed(place, value, cells) for place, value in named.items())
    for place, value in dict(chain(named.items(), *map(_defaults, functions), *enclosed)).items():
        try:
            digest = _SET_IT if id(value) in places else _WithSecrets().digest(value)
            variables[place] = digest, dumps(value, places)
        except Exception:  # A lock or a connection: importing the module makes one there.
            if _is_from_script(value) or _is_in_library(place):
                variables[place] = _WithSecrets().digest(value), _UNSENT
            continue
        if _has_state(value):
            places.setdefault(id(value), place)
    return variables, places


def set_variables(variables: Variables) -> None:
    """Set those that importing their module left with another value."""
    for place in _unpatched.keys() - variables.keys():
        setattr(holder_of(place), place[-1], _unpatched.pop(place))
    for place, (digest, value) in variables.items():
        holder, name = holder_of(place), place[-1]
        own = {name: getattr(holder, name)} if name in (*_DEFAULTS, _CONTENTS) else vars(holder)
        if digest == _SET_IT or name not in own or _WithSecrets().digest(own[name]) != digest:
            if value == _UNSENT:
                raise LaunchError(
                    f"What you put in {'.'.join(filter(None, place))} cannot be sent to another "
                    "process. Set it inside the task, or in a module that the task uses."
                )
            if name in own and _is_in_library(place):
                _unpatched.setdefault(place, own[name])
            setattr(holder, name, loads(value))


def _is_in_library(place: Place) -> bool:
    return not is_project_module(sys.modules[place[0]])


def _is_from_script(value: Any) -> bool:
    return isinstance(value, FunctionType) and value.__globals__.get("__name__") == "__main__"


def _has_state(value: Any) -> bool:
    return type(value) not in PLAIN and not isinstance(value, type | FunctionType | tuple)


def _importable(read: Iterable[Variable]) -> Iterator[tuple[Place, Any]]:
    for variable in {(id(each.holder), each.name): each for each in read}.values():
        holder, value = variable.holder, variable.whole()
        if isinstance(holder, dict):
            module, owner = holder.get("__name__"), ""
        elif isinstance(holder, type) and "<locals>" not in holder.__qualname__:
            module, owner = holder.__module__, holder.__qualname__
            if _comes_with_class(variable.name, value):
                continue
        else:
            continue
        if is_found_elsewhere(module) and not isinstance(value, ModuleType):
            yield (str(module), owner, variable.name), value


def _enclosed(place: Place, value: Any, cells: set[int]) -> Iterator[tuple[Place, Any]]:
    """For `@scaled(CFG)`: what the function at `place` closes over. Each cell is taken once."""
    if not isinstance(value, FunctionType) or not is_project_function(value):
        return
    module, owner, name = place
    for number, cell in enumerate(value.__closure__ or ()):
        if id(cell) in cells:
            cells.remove(id(cell))
            inner = (module, f"{owner}.{name}.__closure__.{number}".lstrip("."), _CONTENTS)
            held = Variable(cell, _CONTENTS).whole()
            if isinstance(held, FunctionType):
                yield from _enclosed(inner, held, cells)
            elif type(held) is not object and not isinstance(held, type | ModuleType):
                yield inner, held


def _comes_with_class(name: str, value: Any) -> bool:
    """Whether it is a method or a library's bookkeeping, and not what a script put there."""
    if isinstance(value, FunctionType):
        return not _is_from_script(value)
    return hasattr(value, "__get__") or (name.startswith("_") and type(value) not in PLAIN)


def _defaults(function: FunctionType) -> Iterator[tuple[Place, Any]]:
    """For `def fit(cfg=CFG)`: the global, and then the defaults that hold it."""
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    held = {id(each) for each in values if _has_state(each) and not isinstance(each, ModuleType)}
    module = function.__globals__.get("__name__", "")
    shared = {k: v for k, v in function.__globals__.items() if id(v) in held} if held else {}
    if not shared or not is_importable(module):
        return
    yield from (((module, "", name), value) for name, value in shared.items())
    owner = function.__qualname__
    with contextlib.suppress(AttributeError):  # A function defined in another has no such place.
        while holder_of((module, owner, "")) is not function:
            owner += ".__wrapped__"
        yield from (((module, owner, name), getattr(function, name)) for name in _DEFAULTS)
