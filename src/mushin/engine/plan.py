"""From a task and its values to a grid of cells, refusing what cannot work before any runs."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mushin.core.code import Code
from mushin.core.errors import UsageError
from mushin.core.grid import MAX_CELLS, Grid, Parameter
from mushin.core.scalars import PLAIN, is_array, to_plain
from mushin.engine.arguments import Arguments, Binder
from mushin.engine.config.job_config import ArgumentsWithHydra, asks_hydra
from mushin.engine.config.markers import as_axis, unmarked
from mushin.engine.config.targets import ScriptParts, configs_in
from mushin.engine.fingerprint.content import hash_parts
from mushin.engine.fingerprint.reach import Reach
from mushin.engine.labels import label_of, tagged
from mushin.engine.secrets import HIDDEN, Scrubber, is_credential, is_secret
from mushin.engine.signature import Signature

_NUMBERS = frozenset({bool, int, float, complex, type(None)})
_LONGEST_LIST_IN_ATTRS = 32


@dataclass(frozen=True)
class Plan:
    """A sweep, ready to run.

    Attributes:
        task: The function to call.
        signature: What it takes.
        grid: The cells.
        arguments: Gives each cell's keyword arguments.
        code: The task's fingerprint.
        reaches: What was met in the task, and in each value that holds code.
        scrub: Hides credentials in a text that is about to be written.
    """

    task: Callable[..., Any]
    signature: Signature
    grid: Grid
    arguments: Binder
    code: Code
    reaches: Sequence[Reach]
    scrub: Scrubber


def plan_sweep(task: Callable[..., Any], given: Mapping[str, Any]) -> Plan:
    """Plan `task` over `given`, in which each `multirun` is an axis."""
    signature = Signature.of(task)
    signature.check(given)
    given = {**given, **{k: v for k, v in signature.defaults.items() if k not in given}}
    axes = {name: axis for name, value in given.items() if (axis := as_axis(value)) is not None}
    check_size({name: len(values) for name, (values, _) in axes.items()})
    describer = Describer(Scrubber(given), signature)
    parameters, values = [], {}
    for name, value in given.items():
        if name in axes:
            values[name] = without_markers(name, axes[name][0])
            parameters.append(describer.axis(name, values[name], axes[name][1]))
        else:
            values[name] = without_markers(name, [value])
            parameters.append(describer.fixed(name, values[name][0]))
    grid = Grid(tuple(parameters))
    plan = describer.plan(task, grid, Arguments(grid, values))
    script_parts = ScriptParts(configs_in(values.values()))
    if not script_parts and not any(map(asks_hydra, plan.reaches)):
        return plan  # Its workers need not import Hydra.
    return replace(plan, arguments=ArgumentsWithHydra(grid, values, script_parts))


def check_size(lengths: Mapping[str, int]) -> None:
    """Refuse an empty axis, and a grid past the limit."""
    for name, length in lengths.items():
        if not length:
            raise UsageError(f"The multirun for {name!r} is empty. Give it at least one value.")
    size = math.prod(lengths.values())
    if size > MAX_CELLS:
        shape = " × ".join(f"{name} ({length:,})" for name, length in lengths.items())
        raise UsageError(
            f"This grid has {size:,} cells, {shape}; the limit is {MAX_CELLS:,}. "
            "Use fewer values, or loop over an axis inside the task."
        )


def without_markers(name: str, values: list[Any]) -> list[Any]:
    """A parameter's values as the task gets them. Those that cannot work are refused."""
    if PLAIN.issuperset(map(type, values)):
        return list(values)
    for value in values:
        if isinstance(value, Iterator):
            raise UsageError(
                f"{name!r} is a {type(value).__name__}, which the first cell would use up. "
                "Pass a list, or a function that makes it; to sweep it, write multirun(...)."
            )
        inner = value.values() if type(value) is dict else value if type(value) is list else ()
        if any(type(each) not in PLAIN and as_axis(each) is not None for each in (value, *inner)):
            raise UsageError(
                f"{name!r} holds a multirun, which would reach the task as a list. "
                "Give the multirun a parameter of its own."
            )
    return [unmarked(value) for value in values]


class Describer:
    """Gives values their labels, keys and code, and gathers the code that it meets."""

    def __init__(self, scrub: Scrubber, signature: Signature) -> None:
        self._scrub = scrub
        self._signature = signature
        self._reaches: list[Reach] = []

    def plan(
        self, task: Callable[..., Any], grid: Grid, arguments: Binder, *helpers: Callable[..., Any]
    ) -> Plan:
        """The plan of a grid whose parameters this describer made. `helpers` run in cells too."""
        reach = Reach()
        for function in (task, *helpers):
            reach.add_task(function)
        reach.add_settings()
        reaches = (reach, *self._reaches)
        return Plan(task, self._signature, grid, arguments, reach.code, reaches, self._scrub)

    def code_of(self, value: Any) -> Code:
        """The fingerprint of the code in a value."""
        return self._digest(value)[1]

    def fixed(self, name: str, value: Any, contents: Sequence[Any] | None = None) -> Parameter:
        """A parameter with one value for all cells. `axis` describes `contents`."""
        if is_credential(name, value):
            return Parameter(name, [HIDDEN], [HIDDEN], swept=False)
        label, key, code = self._describe(value)
        label = HIDDEN if is_secret(name, value) else label
        key = self._float_keys(name, [label], [key])[0]
        if contents is not None:
            key, code = self._digest(contents[0])
        is_short = type(value) in (list, tuple) and len(value) <= _LONGEST_LIST_IN_ATTRS
        if is_short and PLAIN.issuperset(map(type, value)):
            label = [self._scrub(each) if type(each) is str else each for each in value]
        return Parameter(name, [label], [key], swept=False, code={key: code} if code else {})

    def axis(
        self,
        name: str,
        values: Sequence[Any],
        names: Sequence[Any] | None,
        contents: Sequence[Any] | None = None,
    ) -> Parameter:
        """A swept parameter.

        Args:
            name: Its name.
            values: Its values.
            names: The labels that the user chose, if any.
            contents: What each value stands for, where that is more than the value itself.
        """
        code_of = {}
        if names is None and contents is None and _NUMBERS.issuperset(map(type, values)):
            labels, keys = list(values), list(map(repr, values))
        else:
            labels, keys = [], []
            for position, value in enumerate(values):
                label, key, code = self._describe(value)
                if contents is not None:
                    key, code = self._digest(contents[position])
                if names is not None:
                    label, name_key, _ = self._describe(names[position])
                    key = hash_parts(name_key, key)
                elif is_secret(name, value):
                    label = tagged(HIDDEN, key)
                labels.append(label)
                keys.append(key)
                if code:
                    code_of[key] = code
        distinct = _distinct(name, values if names is None else names, labels, keys)
        keys = self._float_keys(name, labels, keys)
        return Parameter(name, distinct, keys, swept=True, code=code_of)

    def _float_keys(self, name: str, labels: list[Any], keys: list[str]) -> list[str]:
        """For `decay: float`, the 0 of Python and the 0.0 that the shell makes are one cell."""
        if self._signature.hints.get(name) not in (float, float | None):
            return keys
        return [
            f"{key}.0" if type(label) is int and key == repr(label) else key
            for label, key in zip(labels, keys, strict=True)
        ]

    def _describe(self, value: Any) -> tuple[Any, str, Code]:
        plain = _as_plain(value)
        if type(plain) in _NUMBERS:
            is_float32 = type(plain) is float and getattr(value, "dtype", None) == np.float32
            return np.float32(plain) if is_float32 else plain, repr(plain), {}
        if type(plain) is str:
            return self._scrub(plain), hash_parts(plain), {}
        key, code = self._digest(value)
        return self._scrub(label_of(value, key)), key, code

    def _digest(self, value: Any) -> tuple[str, Code]:
        reach = Reach()
        key = reach.digest(value)
        if reach.variables or reach.functions:
            self._reaches.append(reach)
        return key, reach.code


def _as_plain(value: Any) -> Any:
    """A numpy, JAX or torch scalar as the Python one that it equals; anything else as it is."""
    if not is_array(value) or value.ndim != 0:
        return value
    try:
        return to_plain(value)
    except TypeError:
        return value


def _distinct(name: str, values: Sequence[Any], labels: list[Any], keys: list[str]) -> list[Any]:
    """`labels`, told apart where different values share one. Equal values are refused."""
    if len(set(labels)) == len(set(keys)) == len(keys):
        return labels
    first: dict[Any, int] = {}
    for position, (label, key) in enumerate(zip(labels, keys, strict=True)):
        for identity in (key,) if type(label) is str else (key, (label,)):
            if (earlier := first.setdefault(identity, position)) != position:
                raise UsageError(
                    f"{name!r} has the same value twice: {labels[earlier]!r} and {label!r}, at "
                    f"positions {earlier} and {position}. Remove one, or name them: "
                    "multirun({'a': ..., 'b': ...})."
                )
    counts = Counter(labels)
    return [
        tagged(label, key) if counts[label] > 1 and not _is_itself(value, label) else label
        for value, label, key in zip(values, labels, keys, strict=True)
    ]


def _is_itself(value: Any, label: str) -> bool:
    return type(value) is str and value == label
