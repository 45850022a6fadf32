"""Between OmegaConf's nodes and Python's values."""

import enum
import pathlib
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from omegaconf import Container, DictConfig, ListConfig, Node, OmegaConf, flag_override
from omegaconf._utils import is_structured_config

from mushin.engine.config.settings import Path
from mushin.engine.fingerprint.content import is_config

CLASS = "_class_"
"""In a tree, the key of the dataclass that a node stands for."""

VERBATIM = f"{__name__}.verbatim"

_MOST_ITEMS = 1000


class Verbatim:
    """Carries a value that OmegaConf would change or refuse through a config to its target."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: object) -> Self:
        return self


def verbatim(held: Verbatim) -> Any:
    """The target of a node that holds a `Verbatim`."""
    return held.value


def unlocked(config: Container) -> AbstractContextManager[Any]:
    """A block in which `config` takes any change."""
    return flag_override(config, ["readonly", "struct"], False)


def as_node(value: Any) -> Any:
    """A Python value in the form in which a config gives it back unchanged."""
    if is_config(value):
        return value
    if isinstance(value, np.generic):
        return as_node(value.item())
    if type(value) in (list, tuple) and len(value) <= _MOST_ITEMS:
        return [as_node(each) for each in value]
    if type(value) is dict and len(value) <= _MOST_ITEMS and set(map(type, value)) <= {str, int}:
        return {key: as_node(each) for key, each in value.items()}
    is_container = isinstance(value, list | tuple | dict) or is_structured_config(value)
    if is_container or not is_data(value):
        return {"_target_": VERBATIM, "held": Verbatim(value)}
    return value


def as_open_node(value: Any) -> Any:
    """`as_node`, but the fields of a dataclass can be overridden, also those of a frozen one."""
    if not is_structured_config(value):
        return as_node(value)
    node = OmegaConf.structured(value, flags={"allow_objects": True})
    _thaw(node)
    return node


def _thaw(node: Any) -> None:
    if isinstance(node, DictConfig) and isinstance(node._value(), dict):
        OmegaConf.set_readonly(node, None)
        for child in node._value().values():
            _thaw(child)


def tree_of(node: Node) -> Any:
    """A node as dicts and lists, with its interpolations as they are written."""
    content = node._value()
    if isinstance(node, ListConfig) and isinstance(content, list):
        return [tree_of(each) for each in content]
    if not (isinstance(node, DictConfig) and isinstance(content, dict)):
        return content.value if isinstance(content, Verbatim) else content
    tree = {key: tree_of(each) for key, each in content.items()}
    cls = node._metadata.object_type
    is_named = is_structured_config(cls) and cls.__module__ != "types"
    return tree | {CLASS: cls} if is_named and "_target_" not in tree else tree


def leaves_of(tree: Mapping[Any, Any], above: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each value of a tree with its place. A list is one value."""
    for key, value in tree.items():
        if type(value) is dict and value:
            yield from leaves_of(value, (*above, key))
        else:
            yield (*above, key), value


def nested(leaves: Mapping[Path, Any]) -> dict[Any, Any]:
    """The tree that has these leaves."""
    tree: dict[Any, Any] = {}
    for (*parents, last), value in leaves.items():
        node = tree
        for key in parents:
            node = node.setdefault(key, {})
        node[last] = value
    return tree


def texts_in(tree: Any) -> Iterator[str]:
    """The strings of a tree that hold an interpolation."""
    if type(tree) in (dict, list):
        for each in tree.values() if type(tree) is dict else tree:
            yield from texts_in(each)
    elif type(tree) is str and "${" in tree:
        yield tree


def is_data(tree: Any) -> bool:
    """Whether a task would get `tree` as it is: nothing to resolve, to build or to fill in."""
    if type(tree) is dict:
        return not ("_target_" in tree or CLASS in tree) and all(map(is_data, tree.values()))
    if type(tree) is list:
        return all(map(is_data, tree))
    return type(tree) is not str or not ("${" in tree or tree == "???")


def mentions(texts: list[str], name: str) -> bool:
    """Whether an interpolation may refer to the top-level key `name`."""
    pattern = re.compile(rf"[{{:,]\s*['\"]?\.*{re.escape(name)}(?![\w-])")
    return any(pattern.search(text) for text in texts)


def for_yaml(tree: Any) -> Any:
    """A tree with a name or a text in place of each object."""
    if type(tree) is dict:
        return {for_yaml(key): for_yaml(each) for key, each in tree.items() if key != CLASS}
    if type(tree) in (list, tuple):
        return [for_yaml(each) for each in tree]
    if isinstance(tree, bool | int | float | None) or type(tree) is str:
        return tree
    if isinstance(tree, enum.Enum | pathlib.PurePath):
        return tree.name if isinstance(tree, enum.Enum) else str(tree)
    return f"<{getattr(tree, '__name__', type(tree).__name__)}>"


def node_at(config: DictConfig, path: Path) -> Node | None:
    """The node at `path`, unresolved; `None` if there is none."""
    node: Any = config
    for key in path:
        content = node._value()
        if isinstance(content, list) and key.isdigit() and int(key) < len(content):
            node = content[int(key)]
        elif isinstance(content, dict) and key in content:
            node = content[key]
        else:
            return None
    return node  # type: ignore[no-any-return]
