"""Finding a config's mistakes before any cell runs."""

import inspect
import re
from collections.abc import Collection, Iterable
from typing import Any

from hydra._internal.utils import _locate
from hydra.core.override_parser.types import OverrideType
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from mushin.core.errors import UsageError
from mushin.core.grid import Grid
from mushin.core.wording import did_you_mean
from mushin.engine.config.mistakes import explained
from mushin.engine.config.settings import Setting
from mushin.engine.config.targets import names_code
from mushin.engine.config.trees import CLASS, VERBATIM, mentions, tree_of
from mushin.engine.signature import Signature

_POSITION = re.compile(r"\$\{\s*hydra\s*:\s*job\.(num|id)\b")


class Inspector:
    """Resolves configs as a cell would, and imports their targets, but builds nothing.

    Args:
        elsewhere: Whether cells run on other machines, which have environments of their own.
    """

    def __init__(self, *, elsewhere: bool) -> None:
        self._elsewhere = elsewhere
        self._calls: set[tuple[str, tuple[str, ...]]] = set()

    def targets(self, config: DictConfig, keys: Iterable[str]) -> list[str]:
        """Check these keys of `config`, and return the import paths below them."""
        found: list[str] = []
        for key in keys:
            self._visit(config, key, key, found, may_lack=False)
        return found

    def _visit(self, parent: Any, key: Any, name: str, found: list[str], *, may_lack: bool) -> None:
        if OmegaConf.is_missing(parent, key):
            if may_lack:
                return
            raise UsageError(f"{name} is ??? in the config. Give it a value: {name}=...")
        if name.count(".") > 100:
            raise UsageError(f"{name.partition('.')[0]} refers to itself.")
        with explained(f"Cannot resolve {name}"):
            try:
                value = parent[key]
            except InterpolationResolutionError as error:
                if self._elsewhere and "Environment variable" in str(error):
                    return
                raise
        if type(value) is str and key != "_target_" and VERBATIM in value:
            raise UsageError(f"{name} puts a Python object into a text. Refer to a plain value.")
        if isinstance(value, DictConfig | ListConfig):
            self._visit_all(value, name, found)

    def _visit_all(self, node: DictConfig | ListConfig, name: str, found: list[str]) -> None:
        if isinstance(node, ListConfig):
            for at in range(len(node)):
                self._visit(node, at, f"{name}.{at}", found, may_lack=False)
            return
        tree = tree_of(node)
        is_partial = bool(tree.get("_partial_") or tree.get("_zen_partial"))
        for key in (key for key in tree if key != CLASS):
            self._visit(node, key, f"{name}.{key}", found, may_lack=is_partial)
            if names_code(key, tree) and isinstance(path := node[key], str):
                found.append(path)
                passed = [str(each) for each in tree if not str(each).startswith("_")]
                self._check_call(f"{name}.{key}", path, passed if key == "_target_" else ())

    def _check_call(self, name: str, path: str, passed: Collection[str]) -> None:
        if (path, tuple(passed)) in self._calls:
            return
        self._calls.add((path, tuple(passed)))
        try:
            target = _locate(path)
        except (ImportError, ValueError) as error:
            reason = error.__cause__ or error
            raise UsageError(f"{name} is {path!r}, which cannot be imported: {reason}") from None
        try:
            takes = inspect.signature(target, follow_wrapped=False).parameters
        except (TypeError, ValueError):  # Many built-in functions do not tell.
            return
        if not any(each.kind is each.VAR_KEYWORD for each in takes.values()):
            for key in (key for key in passed if key not in takes):
                raise UsageError(
                    f"{path} has no parameter {key!r}, which {name.rpartition('.')[0]} passes."
                    f"{did_you_mean(key, takes)} It takes: {', '.join(takes) or 'nothing'}."
                )


def refuse_positions(texts: Iterable[str]) -> None:
    """Refuse a value that depends on where its cell lies in the grid."""
    for text in filter(_POSITION.search, texts):
        raise UsageError(
            f"{text} changes when the grid does, so a resume could not trust it. For a seed, "
            "sweep one (seed=range(5)); for a folder, use ${hydra:runtime.output_dir}."
        )


def refuse_unused(settings: Iterable[Setting], signature: Signature, texts: list[str]) -> None:
    """Refuse to add or to sweep a key that nothing reads, as a misspelt one is."""
    for each in settings:
        name, is_new = each.path[0], each.kind in (OverrideType.ADD, OverrideType.FORCE_ADD)
        is_read = each.is_group or name in signature.names or mentions(texts, name)
        if (each.swept or is_new) and not is_read:
            raise UsageError(
                f"{signature.unknown(name)} No interpolation reads {name!r} either, so "
                f"{each.name} would change nothing."
            )


def check_traceable(traced: Iterable[str], grid: Grid, taken: Collection[str]) -> None:
    """Refuse `jit=` for a group, or for a value that is computed from others."""
    for each in (each for each in grid.parameters if each.name in traced):
        is_number = list(map(repr, each.labels)) == list(each.keys)
        if not is_number and each.name not in taken:
            raise UsageError(
                f"jit= traces numbers that are given as such, but {each.name!r} is "
                f"{each.labels[0]!r}. Name the number that it comes from, or take it out of jit=."
            )
