"""A cell's keyword arguments from its config. Nothing is resolved before the cell starts."""

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, ListConfig, OmegaConf

from mushin.engine.arguments import Arguments
from mushin.engine.cells import cell_dir, running_cell
from mushin.engine.config.job_config import (
    Slot,
    announce,
    job_config,
    register_resolvers,
    standing_in,
)
from mushin.engine.config.mistakes import explained
from mushin.engine.config.saving import write_cell_config, write_run_configs
from mushin.engine.config.schema import as_tuple
from mushin.engine.config.settings import Setting
from mushin.engine.config.targets import ScriptParts, instantiated, scrubber_for
from mushin.engine.config.templates import apply, top_keys
from mushin.engine.config.tracers import put_tracers
from mushin.engine.config.trees import is_data, node_at, tree_of

WHOLE_CONFIG = ("cfg", "zen_cfg")
"""The names of a parameter that takes the whole config."""

_FOR_HYDRA = frozenset({"_target_", "_convert_", "_recursive_", "_partial_"})
_VARIES = ...  # It stays itself when it is pickled.


@dataclass(frozen=True)
class Call:
    """What a function takes from a cell.

    Attributes:
        names: The top-level keys that it names.
        takes_any: Whether it takes all the others too.
        whole: Its parameter for the whole config, if it has one.
    """

    names: Sequence[str]
    takes_any: bool = False
    whole: str | None = None

    def keys(self, config: DictConfig) -> Sequence[str]:
        """The keys of `config` that the function gets."""
        if not self.takes_any:
            return self.names
        public = (key for key in top_keys(config) if not str(key).startswith("_"))
        return list(dict.fromkeys([*public, *self.names]))


@dataclass
class ConfigArguments:
    """A `Binder` that fills a template with a cell's values, and instantiates what is in it.

    Attributes:
        templates: A config for each combination of the swept groups' options.
        choices: For each template, the option of each group.
        hydra: The run's `hydra` node.
        given: The settings that the user gave, in order.
        late: The settings that are applied for each cell.
        strides: By axis, how many cells lie between one of its values and the next.
        python: Gives each cell its own copy of the values that need no config.
        copied: The late settings whose value comes from `python`.
        direct: The top-level keys whose value in `python` is the task's argument.
        tuples: The parameters that take a tuple.
        task: What the task takes.
        pre_task: What to call before anything is instantiated, and what that takes.
        secrets: The credentials that keys of the configs hold or read, to hide them.
        script_parts: What workers lack of the code that the configs name.
        chdir: Whether a cell runs in its own folder.
        environment: The variables to set.
    """

    templates: Sequence[DictConfig]
    choices: Sequence[Mapping[str, Any]]
    hydra: DictConfig
    given: Sequence[Setting]
    late: Sequence[Setting]
    strides: Mapping[str, int]
    python: Arguments
    copied: frozenset[str]
    direct: frozenset[str]
    tuples: frozenset[str]
    task: Call
    pre_task: tuple[Callable[..., Any], Call] | None
    secrets: Sequence[str]
    script_parts: ScriptParts
    chdir: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)
    _saved: bool = False
    _constants: dict[tuple[int, str], Any] = field(default_factory=dict)

    @property
    def values(self) -> Mapping[str, Sequence[Any]]:
        """The Python values, by parameter."""
        return self.python.values

    def __call__(self, cell: int, traced: Mapping[str, Any] | None = None, /) -> dict[str, Any]:
        """The arguments of `cell`, with `traced` in place of its values under `jit=`."""
        if not self._saved:
            self._start()
        own = CellConfig(self, cell, traced)
        announce(Slot(own.hydra, own.folder))
        if self.environment:
            os.environ.update(self.environment)
        if self.chdir:
            os.chdir(own.folder())
        if self.pre_task is not None:
            self.pre_task[0](**own.arguments(self.pre_task[1]))
        return own.arguments(self.task)

    def _start(self) -> None:
        register_resolvers()
        if (running := running_cell.get()) is not None:
            self.save_configs(running.run.path)
        self._saved = True

    def save_configs(self, run_path: Path) -> None:
        """Write the templates into a run's folder, unless they are there."""
        scrub = scrubber_for(self.secrets)
        write_run_configs(run_path, self.templates, self.choices, self.late, scrub)

    def position(self, setting: Setting, cell: int) -> int:
        """Which of the setting's values the cell has."""
        return cell // self.strides[setting.name] % len(setting.values) if setting.swept else 0

    def constant(self, number: int, name: str, make: Callable[[str], Any]) -> Any:
        """`make(name)`, which is called once for a template in which that is plain data."""
        if (number, name) not in self._constants:
            node = node_at(self.templates[number], (name,))
            is_plain = node is not None and is_data(tree_of(node))
            is_constant = is_plain and all(each.path[0] != name for each in self.late)
            self._constants[number, name] = make(name) if is_constant else _VARIES
        value = self._constants[number, name]
        return make(name) if value is _VARIES else copy.deepcopy(value)

    @functools.cached_property
    def swept_groups(self) -> list[Setting]:
        """The groups that are dimensions."""
        return [each for each in self.given if each.is_group and each.swept]


class CellConfig:
    """One cell's config, made when something needs it."""

    def __init__(
        self, binder: ConfigArguments, cell: int, traced: Mapping[str, Any] | None = None
    ) -> None:
        self._binder, self._cell, self._traced = binder, cell, traced or {}
        self._python = binder.python(cell)
        self._number = 0
        for group in binder.swept_groups:
            self._number = self._number * len(group.values) + binder.position(group, cell)

    @functools.cached_property
    def config(self) -> DictConfig:
        """The config, unresolved, as `hydra.compose` gives it."""
        return self._fresh()

    def _fresh(self) -> DictConfig:
        binder = self._binder
        config = copy.deepcopy(binder.templates[self._number])
        for each in binder.late:
            if each.name in binder.copied:
                apply(config, each, self._python[each.name])
            else:
                apply(config, each, each.values[binder.position(each, self._cell)])
        if self._traced:
            put_tracers(config, self._traced)
        return config

    def overrides(self) -> list[Override]:
        """The overrides that give this cell alone."""
        binder = self._binder
        return [e.override(e.values[binder.position(e, self._cell)]) for e in binder.given]

    def hydra(self) -> DictConfig:
        """What `HydraConfig` holds for this cell."""
        choices = self._binder.choices[self._number]
        return job_config(self._binder.hydra, self.config, self._cell, self.overrides(), choices)

    def inspected(self) -> AbstractContextManager[None]:
        """A block in which the config can be resolved before the run, and makes no folder."""
        return standing_in(Slot(self.hydra, lambda: "<the cell's folder>"))

    def folder(self) -> Path:
        """Make the cell's folder, with its config where Hydra puts it."""
        folder, subdir = cell_dir(), self._binder.hydra.output_subdir
        if subdir is not None:
            # Not `config`, which instantiating may have resolved in part.
            write_cell_config(folder / subdir, self._fresh(), scrubber_for(self._binder.secrets))
        return folder

    def arguments(self, call: Call) -> dict[str, Any]:
        """What `call` takes, instantiated."""
        direct, python = self._binder.direct, self._python | dict(self._traced)
        arguments = {
            name: python[name] if name in direct else self._argument(name)
            for name in call.keys(self._binder.templates[self._number])
        }
        if call.whole is not None:
            arguments[call.whole] = self._fresh()
        return arguments

    def _argument(self, name: str) -> Any:
        if self._traced:
            return self._value(name)
        return self._binder.constant(self._number, name, self._value)

    def _value(self, name: str) -> Any:
        """As `hydra_zen.zen` gives it: targets are built, and the rest is Python's own types."""
        value = _built(self.config, name, name)
        return as_tuple(value) if name in self._binder.tuples else value


def _built(parent: Any, key: Any, name: str) -> Any:
    with explained(f"Cannot resolve {name!r}"):
        value = parent[key]
    # Part by part: `instantiate` puts what it built into a config, which reads a `${` in it anew.
    if isinstance(value, ListConfig):
        return [_built(value, at, name) for at in range(len(value))]
    if not isinstance(value, DictConfig):
        return value
    if OmegaConf.get_type(value) is dict and _FOR_HYDRA.isdisjoint(value):
        return {each: _built(value, each, name) for each in value}
    value = instantiated(value, name)
    return OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
