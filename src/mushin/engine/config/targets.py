"""Values that are configs, such as those of `hydra_zen.builds`."""

import os
import re
from collections.abc import Mapping
from typing import Any

import hydra_zen
from hydra.utils import get_object
from omegaconf import OmegaConf

from mushin.core.errors import UsageError
from mushin.engine.secrets import is_secret_variable

_ENVIRONMENT = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)")


def config_content(config: Any) -> Any:
    """All that a config's result depends on: its values, its targets, and the environment.

    Interpolations stay as they are written, and credentials are left out.
    """
    return _with_targets(_unresolved(config))


def _unresolved(config: Any) -> Any:
    node = config if OmegaConf.is_config(config) else OmegaConf.structured(config)
    return OmegaConf.to_container(node, resolve=False)


def _with_targets(node: Any, key: object = None) -> Any:
    if isinstance(node, dict):
        return {name: _with_targets(each, name) for name, each in node.items()}
    if isinstance(node, list):
        return [_with_targets(each) for each in node]
    if not isinstance(node, str):
        return node
    if "${" in node:
        names = (name for name in _ENVIRONMENT.findall(node) if not is_secret_variable(name))
        return node, [os.environ.get(name) for name in names]
    return _target(node) if key in ("_target_", "_zen_target", "path") and "." in node else node


def _target(path: str) -> Any:
    """What `path` names. Under the key `path`, hydra-zen's `just` has one, and so may a user."""
    try:
        return get_object(path)
    except (ImportError, ValueError):
        return path


def config_label(config: Any) -> str | None:
    """The name of what `config` builds."""
    node = _unresolved(config)
    if not isinstance(node, dict) or "_target_" not in node:
        return None
    return str(node.get("_zen_target", node["_target_"])).rpartition(".")[2]


def config_arguments(config: Any) -> dict[str, Any]:
    """The arguments that `config` passes to its target."""
    return {key: each for key, each in _unresolved(config).items() if not key.startswith("_")}


def build(config: Any, name: str, siblings: Mapping[str, Any]) -> Any:
    """Instantiate the value of the parameter `name`, in which `${lr}` is the cell's `lr`."""
    # Hydra would read a `${` in a sibling's own text as one more interpolation.
    literal = {
        key: each
        for key, each in siblings.items()
        if (isinstance(each, int | float | str | None) or hasattr(each, "aval"))  # JAX's tracers
        and not (isinstance(each, str) and "${" in each)
    }
    root = OmegaConf.create(literal | {name: config}, flags={"allow_objects": True})
    try:
        return hydra_zen.instantiate(root[name])
    except Exception as error:
        if error.__cause__ is None:
            raise UsageError(f"Cannot build {name!r} from its config: {error}") from error
        raise error.__cause__ from None  # The target's own error, which Hydra wrapped.
