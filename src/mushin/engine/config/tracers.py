"""JAX's tracers in a config, so that under `jit=` a target gets each cell's own `${lr}`."""

import contextlib
import copy
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import AnyNode, Container, DictConfig, ValueNode
from omegaconf.errors import OmegaConfBaseException

from mushin.core.errors import UsageError
from mushin.engine.config.settings import Setting


def is_tracer(value: Any) -> bool:
    """Whether JAX is tracing `value`."""
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer)


def put_tracers(config: DictConfig, traced: Mapping[str, Any]) -> None:
    """Give each tracer to its key and to all that refer to it, also where a number is declared."""
    for name, tracer in traced.items():
        *above, last = Setting(name, ()).path
        parent: Any = config
        for key in above:
            parent = parent._get_node(int(key) if isinstance(parent._value(), list) else key)
        _put(parent, int(last) if isinstance(parent._value(), list) else last, tracer)
    untyped = copy.deepcopy(config)
    places = list(_interpolations(untyped))
    for parent, key in places:
        _put(parent, key, parent._value()[key]._value())
    for (parent, key), real in zip(places, list(_interpolations(config)), strict=True):
        value = None
        with contextlib.suppress(OmegaConfBaseException):  # It shows if the task needs the value.
            value = parent[key]
        if is_tracer(value):
            _put(*real, value)
        elif isinstance(value, str) and any(str(each) in value for each in traced.values()):
            raise UsageError(
                f"{parent._get_full_key(key)} makes a text of a value in jit=, which has none "
                "while it is traced. Take that value out of jit=."
            )


def _put(parent: Any, key: Any, value: Any) -> None:
    parent._value()[key] = AnyNode(value, key, parent, flags={"allow_objects": True})


def _interpolations(node: Container) -> Iterator[tuple[Any, Any]]:
    content = node._value()
    if isinstance(content, dict | list):
        for key, child in content.items() if isinstance(content, dict) else enumerate(content):
            if isinstance(child, Container):
                yield from _interpolations(child)
            elif isinstance(child, ValueNode) and child._is_interpolation():
                yield node, key
