"""A part of a larger config, such as `cfg.model` in a Hydra app, made to stand alone."""

import copy
import re
from collections.abc import Collection
from typing import Any

from omegaconf import Container, Node, OmegaConf

from mushin.core.errors import UsageError
from mushin.engine.config.settings import Path
from mushin.engine.config.trees import node_at, tree_of

_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(\.*)([\w-]+(?:\.[\w-]+|\[[\w-]+\])*)\s*\}")
_DEEPEST = 50


def detached(value: Any, parameters: Collection[str]) -> Any:
    """`value`, with what its interpolations read from the config around it written into it.

    They are copied unresolved, so that secrets stay where they are, and so that `${lr}` is still
    the cell's own if `lr` is one of `parameters`.
    """
    if not isinstance(value, Container) or value._get_parent() is None:
        return value
    part = copy.deepcopy(value)
    _Detacher(value, parameters).rewrite(part, ())
    part._set_parent(None)
    return part


class _Detacher:
    def __init__(self, part: Container, parameters: Collection[str]) -> None:
        self._root: Any = part._get_root()
        self._home = _place_of(part)
        self._parameters = parameters

    def rewrite(self, node: Any, below: Path) -> None:
        content = node._value()
        for key in list(content) if isinstance(content, dict) else range(len(content)):
            child, place = content[key], (*below, str(key))
            if child._is_interpolation():
                inlined = self._inlined(child._value(), (*self._home, *place), place, 0)
                OmegaConf.set_readonly(node, False)
                node[key] = inlined
            elif isinstance(child._value(), dict | list):
                self.rewrite(child, place)

    def _inlined(self, tree: Any, origin: Path, place: Path, depth: int) -> Any:
        """`tree`, which stood at `origin` in the whole config, for `place` in the part."""
        if depth > _DEEPEST:
            raise UsageError(f"{'.'.join(origin)} in the config refers to itself.")
        if type(tree) in (dict, list):
            items = tree.items() if type(tree) is dict else enumerate(tree)
            inner = {
                key: self._inlined(each, (*origin, str(key)), (*place, str(key)), depth)
                for key, each in items
            }
            return inner if type(tree) is dict else list(inner.values())
        if type(tree) is not str:
            return tree
        if whole := _REFERENCE.fullmatch(tree):
            return self._referred(whole, origin, place, depth)
        return _REFERENCE.sub(lambda m: _spelled(self._referred(m, origin, place, depth), m), tree)

    def _referred(self, reference: re.Match[str], origin: Path, place: Path, depth: int) -> Any:
        dots, keys = len(reference[1]), tuple(re.findall(r"[\w-]+", reference[2]))
        path = (*origin[:-dots], *keys) if dots else keys
        if path[: len(self._home)] == self._home and path != self._home:
            return f"${{{'.' * len(place)}{'.'.join(path[len(self._home) :])}}}"
        if path[0] in self._parameters:
            return f"${{{'.'.join(path)}}}"
        if (node := node_at(self._root, path)) is not None:
            return self._inlined(tree_of(node), path, place, depth + 1)
        return OmegaConf.select(self._root, ".".join(path), default=reference[0])


def _spelled(value: Any, reference: re.Match[str]) -> str:
    """A value within a text, or among a resolver's arguments."""
    before = reference.string[: reference.start()]
    if before.count("${") <= before.count("}") or (type(value) is str and "${" in value):
        return str(value)
    return "null" if value is None else repr(value)


def _place_of(node: Node) -> Path:
    parent = node._get_parent()
    return () if parent is None else (*_place_of(parent), str(node._key()))
