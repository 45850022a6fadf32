"""Values that are configs, such as those of `hydra_zen.builds`, and the code that they name."""

import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hydra._internal.utils import _locate
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

from mushin.core.errors import UsageError
from mushin.core.scalars import PLAIN
from mushin.engine.config.mistakes import explained
from mushin.engine.config.tracers import is_tracer, put_tracers
from mushin.engine.config.trees import texts_in, tree_of
from mushin.engine.fingerprint.content import is_config
from mushin.engine.secrets import Scrubber, is_credential, is_secret, is_secret_variable

_ENVIRONMENT = re.compile(r"\$\{\s*(?:oc\.)?env:\s*['\"]?(\w*)(\$?)")
_RESOLVER = re.compile(r"\$\{\s*([\w.-]+)\s*:")
_BUILT_IN_RESOLVERS = re.compile(r"oc\..*|hydra|now|python_version")
_DEEPEST = 8
_TARGET_KEYS = ("_target_", "_zen_target", "_zen_wrappers")
_GETTERS = (".get_obj", ".get_object", ".get_class", ".get_method", ".get_static_method")


def config_content(config: Any) -> Any:
    """All that a config's result depends on: its values, its targets, and the environment.

    Interpolations stay as they are written, and credentials are left out.
    """
    return with_code(unresolved(config))


def unresolved(config: Any) -> Any:
    """A config as a tree."""
    if not OmegaConf.is_config(config):
        config = OmegaConf.structured(config, flags={"allow_objects": True})
    return tree_of(config)


def configs_in(values: Iterable[Any], depth: int = 0) -> Iterator[Any]:
    """The trees of the configs among `values`, and in their lists, tuples and dicts."""
    for value in values:
        if type(value) in (list, tuple, dict):
            inner = value.values() if type(value) is dict else value
            if depth < _DEEPEST and not PLAIN.issuperset(map(type, inner)):
                yield from configs_in(inner, depth + 1)
        elif is_config(value):
            yield unresolved(value)


def names_code(key: object, parent: Mapping[Any, Any]) -> bool:
    """Whether the text under `key` is the import path of a function or a class."""
    return key in _TARGET_KEYS or (key == "path" and str(parent.get("_target_")).endswith(_GETTERS))


def with_code(tree: Any, *, is_path: bool = False) -> Any:
    """`tree`, with what its targets name and what its interpolations read from outside it."""
    if type(tree) is dict:
        return {
            key: None
            if is_credential(key, each)
            else with_code(each, is_path=names_code(key, tree))
            for key, each in tree.items()
        }
    if type(tree) is list:
        return [with_code(each, is_path=is_path) for each in tree]
    if type(tree) is not str:
        return tree
    if "${" in tree:
        names = (name for name in _variables_in(tree) if not is_secret_variable(name))
        functions = map(_function_of, resolvers_in([tree]).values())
        return tree, [(name, os.environ.get(name)) for name in names], list(functions)
    return (_found(tree),) if is_path else tree


def _variables_in(text: str) -> Iterator[str]:
    """The environment variables that `text` may read: for `DATA_${name}`, all with that start."""
    for start, is_computed in _ENVIRONMENT.findall(text):
        if not start:
            raise UsageError(
                f"{text} may read any environment variable, so a resume could not tell when it "
                "changes. Spell out the variable's name, or at least its start."
            )
        yield from sorted(n for n in os.environ if n.startswith(start)) if is_computed else [start]


def _found(path: str) -> Any:
    try:
        return _locate(path)
    except (ImportError, ValueError):
        return path


def code_paths(tree: Any, *, is_path: bool = False) -> Iterator[str]:
    """The import paths in a tree."""
    if type(tree) is dict:
        for key, each in tree.items():
            yield from code_paths(each, is_path=names_code(key, tree))
    elif type(tree) is list:
        for each in tree:
            yield from code_paths(each, is_path=is_path)
    elif is_path and type(tree) is str:
        yield tree


def secrets_of(name: str, value: Any) -> list[str]:
    """The credentials that the key `name` holds, or reads from the environment."""
    if not is_secret(name, value):
        return []
    return [os.environ.get(each, "") for each in _variables_in(value)] or [value]


def scrubber_for(secrets: Iterable[str]) -> Scrubber:
    """Hides `secrets`, and the credentials in this process's environment."""
    return Scrubber({f"{number}.secret": each for number, each in enumerate(secrets)})


def resolvers_in(texts: Iterable[str]) -> dict[str, Any]:
    """The resolvers of the user's own that these interpolations call."""
    names = dict.fromkeys(name for text in texts for name in _RESOLVER.findall(text))
    known = BaseContainer._resolvers
    return {n: known[n] for n in names if n in known and not _BUILT_IN_RESOLVERS.fullmatch(n)}


def _function_of(resolver: Any) -> Any:
    return inspect.getclosurevars(resolver).nonlocals.get("resolver", resolver)


class ScriptParts:
    """What configs name that only the script defines: its targets, and its resolvers.

    A worker never runs the script, so unpickling this sets them up there.
    """

    def __init__(self, trees: Iterable[Any]) -> None:
        trees = list(trees)
        self.paths = set(code_paths(trees))
        self.resolvers = resolvers_in(texts_in(trees))
        self.targets: dict[str, Any] = {}
        self.add_targets(self.paths)

    def add_targets(self, paths: Iterable[str]) -> None:
        """Take along those of `paths` that are in the script."""
        script = vars(sys.modules["__main__"])
        names = {path.split(".")[1] for path in paths if path.startswith("__main__.")}
        self.targets |= {name: script[name] for name in names & script.keys()}

    def __bool__(self) -> bool:
        return bool(self.targets or self.resolvers)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(sys.modules["__main__"]).update(self.targets)
        BaseContainer._resolvers.update(self.resolvers)


def config_label(config: Any) -> str | None:
    """The name of what `config` builds."""
    node = unresolved(config)
    if not isinstance(node, dict) or "_target_" not in node:
        return None
    key = "path" if names_code("path", node) else "_zen_target"
    return str(node.get(key, node["_target_"])).rpartition(".")[2]


def config_arguments(config: Any) -> dict[str, Any]:
    """The arguments that `config` passes to its target."""
    node = unresolved(config)
    return {
        key: each
        for key, each in node.items()
        if not (key.startswith("_") or names_code(key, node))
    }


def build(config: Any, name: str, siblings: Mapping[str, Any]) -> Any:
    """Instantiate the value of the parameter `name`, in which `${lr}` is the cell's `lr`."""
    # Hydra would read a `${` in a sibling's own text as one more interpolation.
    literal = {
        key: each
        for key, each in siblings.items()
        if isinstance(each, bool | int | float | str | None) and "${" not in str(each)
    }
    root = OmegaConf.create(literal | {name: config}, flags={"allow_objects": True})
    if traced := {key: each for key, each in siblings.items() if is_tracer(each)}:
        put_tracers(root, traced)
    return instantiated(root[name], name)


def instantiated(node: Any, name: str) -> Any:
    """Hydra's `instantiate`, but a target's own error is raised as it is."""
    try:
        with explained(f"Cannot build {name!r} from its config", unless=InstantiationException):
            return instantiate(node)
    except InstantiationException as error:
        if error.__cause__ is None:
            raise UsageError(f"Cannot build {name!r} from its config: {error}") from None
        cause = error.__cause__
    raise cause
