"""Whether a user's metric takes the targets before the outputs, as its parameters' names say."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

_TARGET_WORD = re.compile(r"y?(true|truth|gt|gold|targets?|refs?|references?|expected|observed)")
_OUTPUT_WORD = re.compile(r"y?(preds?|predicted|predictions?|hat|hyps?|hypothes[ie]s|forecasts?)")


def parameters_of(function: Callable[..., Any]) -> list[str]:
    """The names of `function`'s parameters; none for a function in C that does not tell."""
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return []


def takes_targets_first(
    parameters: Sequence[str], *, targets: Collection[str] = (), outputs: Collection[str] = ()
) -> bool:
    """Whether the first name is more like a target's than the second, as in `(gold, answer)`.

    Args:
        parameters: A metric's parameters.
        targets: More names of targets. They count for less than those that can be nothing else.
        outputs: More names of outputs.
    """

    def likeness(name: str) -> int:
        words = name.lower().split("_")
        is_target = any(map(_TARGET_WORD.fullmatch, words))
        is_output = name in outputs or any(map(_OUTPUT_WORD.fullmatch, words))
        return 2 * (is_target - is_output) + (name in targets)

    return len(parameters) > 1 and likeness(parameters[0]) > likeness(parameters[1])
