"""What a system must be, and what it must return."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from mushin.core.errors import UsageError
from mushin.core.wording import counted
from mushin.engine.fingerprint.content import is_config

_FORM = "system(inputs, seed), which returns a list with an output for each input"


def check_systems(systems: Any) -> None:
    """Refuse what is not `{name: system}`. A config is checked when it is built."""
    if not isinstance(systems, Mapping) or not systems:
        raise UsageError(f"systems must be a dict from names to functions {_FORM}.")
    for name, system in systems.items():
        if not isinstance(name, str):
            raise UsageError(f"A system's name must be a string, but one is {name!r}.")
        if not is_config(system) and not takes_two(system):
            raise UsageError(f"The system {name!r} must be a hydra-zen config, or a {_FORM}.")


def takes_two(function: Any) -> bool:
    """Whether `function` can be called with two arguments, as far as its signature tells."""
    try:
        with contextlib.suppress(ValueError):
            inspect.signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    return True


def built(system: Any, name: str) -> Callable[..., Any]:
    """The function that `system` is, or that its config builds."""
    if is_config(system):
        from mushin.engine.config.targets import build

        system = build(system, "system", {})
        if not takes_two(system):
            raise UsageError(
                f"The config of {name!r} builds a {type(system).__name__}, not a {_FORM}."
            )
    function: Callable[..., Any] = system
    return function


def outputs_of(returned: Any, inputs: int) -> list[Any]:
    """What a system returned, as a list with an output for each input."""
    if isinstance(returned, str | bytes | Mapping | Set) or not isinstance(returned, Iterable):
        raise UsageError(f"The system returned a {type(returned).__name__}. Write it as {_FORM}.")
    outputs = returned.tolist() if hasattr(returned, "tolist") else list(returned)
    if len(outputs) != inputs:
        raise UsageError(
            f"The system returned {counted(len(outputs), 'output')} for "
            f"{counted(inputs, 'input')}. It must return one for each, in their order."
        )
    if {str}.issuperset(map(type, outputs)):
        return outputs
    if any(map(inspect.isawaitable, outputs)):
        raise UsageError("The system returned coroutines. Make it async, and await each output.")
    return [each.item() if isinstance(each, np.generic) else each for each in outputs]
