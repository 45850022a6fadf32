"""Hydra's composition, from files that are read once and with no global Hydra.

Hydra's own `hydra` node takes nine tenths of a composition's time. It is composed once a run, and
left out when the task's part is composed for each choice of groups.
"""

import copy
import dataclasses
import functools
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository, IConfigRepository
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import DefaultsList, create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import DefaultsTreeNode, GroupDefault, InputDefault, ResultDefault
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import ConfigCompositionException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from mushin.engine.config.mistakes import explained
from mushin.engine.config.settings import Setting, from_override
from mushin.engine.config.sources import Configs
from mushin.engine.config.trees import unlocked


@dataclass(frozen=True)
class Composed:
    """The task's config for one choice of groups, before any value is overridden.

    Attributes:
        config: The config, without the `hydra` node.
        choices: The option of each group.
        owners: For each group, the one that answers for it: itself if the user or the primary
            config chose it, else the group whose option brought it in.
        layers: The files in the order of merging, each with the group that answers for it.
    """

    config: DictConfig
    choices: dict[str, Any]
    owners: dict[str, str]
    layers: list[tuple[str | None, DictConfig]]


class _YamlFolder(FileConfigSource):
    """Behind a byte order mark or `---`, Hydra would miss `# @package`, and misplace the keys."""

    def load_config(self, config_path: str) -> ConfigResult:
        result = super().load_config(config_path)
        text = Path(self.path, self._normalize_file_name(config_path)).read_text("utf-8-sig")
        return dataclasses.replace(result, header=self._get_header_dict(text.removeprefix("---")))


class Composer(ConfigLoaderImpl):
    """Composes a sweep's configs. `composing` makes one.

    Attributes:
        appendable: The groups that are added to the defaults list if it lacks them.
    """

    def __init__(self, folders: tuple[str | None, str | None], name: str | None) -> None:
        search_path = create_config_search_path(folders[0])
        if folders[1] is not None:
            search_path.prepend("command-line", folders[1], SearchPathQuery(provider="schema"))
        super().__init__(search_path)
        self.appendable: Collection[str] = ()
        self._name = name
        self._files = CachingConfigRepository(self.repository)
        self._layers: dict[tuple[object, ...], ConfigResult] = {}
        self._overrides: list[Override] = []
        self._needs_hydras_groups = False

    def parse(self, lines: Sequence[str]) -> list[Override]:
        """Parse overrides with Hydra's parser."""
        return OverridesParser.create(config_loader=self).parse_overrides(list(lines))

    def start(self, overrides: list[Override]) -> None:
        """Settle the search path, which the primary config and `overrides` may extend."""
        self.ensure_main_config_source_available()
        self._process_config_searchpath(self._name, overrides, self._files)
        sources = self._files.get_sources()
        sources[:] = [
            _YamlFolder(each.provider, each.path) if each.scheme() == "file" else each
            for each in sources
        ]
        for name in ("group_exists", "config_exists"):
            setattr(self._files, name, functools.cache(getattr(self._files, name)))

    def setting(self, override: Override) -> Setting:
        """The setting that an override makes."""
        return from_override(override, is_group=self.is_group(override.key_or_group))

    def is_group(self, name: str) -> bool:
        """Whether there is a config group of this name."""
        return self._files.group_exists(name.partition("@")[0])

    def options(self, group: str) -> list[str]:
        """The options of a group."""
        return self._files.get_group_options(group.partition("@")[0])

    def groups(self, parent: str = "") -> Iterator[str]:
        """The groups below `parent` that have options."""
        for name in self._files.get_group_options(parent, ObjectType.GROUP):
            group = f"{parent}/{name}".lstrip("/")
            if self.options(group):
                yield group
            yield from self.groups(group)

    def whole(self, overrides: list[Override]) -> DictConfig:
        """The config with its `hydra` node. A group that must be chosen may be left open."""
        _, self._overrides = self._defaults(overrides, skip_missing=True)
        try:
            return self.load_configuration(self._name, [], RunMode.MULTIRUN)
        finally:
            self._overrides = []

    def compose(self, choices: list[Override]) -> Composed:
        """The task's config for these options of groups."""
        found = self._tasks_defaults(choices)
        defaults = [each for each in found.defaults if not _is_hydras(each.package)]
        config = self._compose_config_from_defaults_list(defaults, self._files)
        with unlocked(config):
            if "hydra" in config:
                del config["hydra"]
        OmegaConf.set_struct(config, True)
        given = {each.get_key_element().lstrip("+~") for each in choices}
        of_file, of_group = _owners(found, given)
        layers = [
            (of_file.get((each.config_path, each.package)), self._layer(each).config)
            for each in defaults
        ]
        known = {k: v for k, v in found.overrides.known_choices.items() if not _is_hydras(k)}
        return Composed(config, known, of_group, layers)  # type: ignore[arg-type]

    def _tasks_defaults(self, choices: list[Override]) -> DefaultsList:
        if not self._needs_hydras_groups:
            with suppress(ConfigCompositionException):
                return create_defaults_list(self._files, self._name, choices, False, False)
        self._needs_hydras_groups = True  # A file overrides one of them, or has a mistake.
        return self._defaults(choices, skip_missing=False)[0]

    def _defaults(
        self, overrides: list[Override], *, skip_missing: bool
    ) -> tuple[DefaultsList, list[Override]]:
        try:
            found = create_defaults_list(self._files, self._name, overrides, True, skip_missing)
        except ConfigCompositionException as error:
            for at, each in enumerate(overrides):
                key = each.get_key_element()
                if key in self.appendable and f"override '{key}'. No match" in str(error):
                    added = dataclasses.replace(each, type=OverrideType.ADD)
                    changed = [*overrides[:at], added, *overrides[at + 1 :]]
                    return self._defaults(changed, skip_missing=skip_missing)
            raise
        return found, overrides

    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str]
    ) -> tuple[list[Override], CachingConfigRepository]:
        return self._overrides, self._files

    def _load_single_config(self, default: ResultDefault, repo: IConfigRepository) -> ConfigResult:
        layer = self._layer(default)  # Merging uses up what it is given.
        return dataclasses.replace(layer, config=copy.deepcopy(layer.config))

    def _layer(self, default: ResultDefault) -> ConfigResult:
        key = default.config_path, default.package
        if key not in self._layers:
            self._layers[key] = super()._load_single_config(default, self._files)
        return self._layers[key]


def _is_hydras(name: str | None) -> bool:
    return f"{name}.".startswith(("hydra.", "hydra/"))


def _owners(found: DefaultsList, given: set[str]) -> tuple[dict[Any, str | None], dict[str, str]]:
    """The group that answers for each file, by its path and package, and for each group."""
    of_file: dict[Any, str | None] = {}
    of_group: dict[str, str] = {}
    of_path: dict[str | None, str | None] = {}

    def visit(tree: DefaultsTreeNode | InputDefault, owner: str | None) -> None:
        node = tree.node if isinstance(tree, DefaultsTreeNode) else tree
        if node.is_self():
            return
        if isinstance(node, GroupDefault):
            key = node.get_override_key()
            chosen = found.overrides.override_metadata.get(key)
            chooser = chosen and of_path.get(chosen.containing_config_path)
            owner = of_group[key] = key if key in given else chooser or owner or key
        if not (node.is_virtual() or node.is_missing() or node.get_name() is None):
            of_path[node.get_config_path()] = owner
            of_file[node.get_config_path(), node.get_final_package()] = owner
        children = tree.children if isinstance(tree, DefaultsTreeNode) else None
        for child in reversed(children or ()):  # An option overrides groups that come before it.
            visit(child, owner)

    visit(found.defaults_tree, None)
    return of_file, {key: owner for key, owner in of_group.items() if not _is_hydras(key)}


@contextmanager
def composing(configs: Configs, folders: tuple[str | None, str | None]) -> Iterator[Composer]:
    """A composer for the block, after which Hydra's state is as it was."""
    with ExitStack() as undo, explained():
        base = version.VersionBase.instance()
        undo.callback(setattr, base, "version_base", base.version_base)
        version.setbase("1.3")
        name = configs.config_name
        if configs.config is not None:
            name, store = f"config_{uuid.uuid4().hex[:8]}", ConfigStore.instance()
            with explained("config cannot be used"):
                store.store(name, configs.config)
            undo.callback(store.repo.pop, f"{name}.yaml")
        yield Composer(folders, name)
