"""What `HydraConfig.get()` gives inside a cell. It is made only when the cell asks.

Hydra keeps one config for the process. Importing this module makes that attribute look at the
running cell first, so threads and nested sweeps each see their own, and nothing needs restoring.
Outside a cell it behaves as before.
"""

import copy
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from mushin.core.grid import Grid
from mushin.engine.arguments import Arguments
from mushin.engine.cells import RunningCell, cell_dir, running_cell
from mushin.engine.config.settings import Setting
from mushin.engine.config.sources import Configs
from mushin.engine.fingerprint.bytecode import read_program
from mushin.engine.fingerprint.reach import Reach

_FOLDER = "mushin_cell_dir"
_ASKING = frozenset({"HydraConfig", "get_original_cwd", "to_absolute_path"})
_UNMADE: Any = object()


@dataclass
class Slot:
    """One cell's place for its config.

    Attributes:
        make: Gives the config.
        folder: Gives the cell's folder.
        cell: The cell's position.
        config: The config, once it was asked for or set.
    """

    make: Callable[[], DictConfig]
    folder: Callable[[], object] = cell_dir
    cell: int = -1
    config: Any = _UNMADE


_slots: weakref.WeakKeyDictionary[RunningCell, Slot] = weakref.WeakKeyDictionary()
_stand_in: ContextVar[Slot | None] = ContextVar("stand_in", default=None)


def announce(slot: Slot) -> None:
    """Make `slot` that of the running cell."""
    if (running := running_cell.get()) is not None:
        slot.cell = running.cell
        _slots[running] = slot


@contextmanager
def standing_in(slot: Slot) -> Iterator[None]:
    """Use `slot` in a block that looks at a cell's config while the cell is not running."""
    token = _stand_in.set(slot)
    try:
        yield
    finally:
        _stand_in.reset(token)


def _slot() -> Slot | None:
    running = running_cell.get()
    if running is None or _stand_in.get() is not None:
        return _stand_in.get()
    if running not in _slots or _slots[running].cell != running.cell:
        announce(Slot(_plain_config))
    return _slots[running]


def _get(instance: HydraConfig) -> Any:
    if (slot := _slot()) is None:
        return vars(instance).get("cfg")
    if slot.config is _UNMADE:
        slot.config = slot.make()
    return slot.config


def _set(instance: HydraConfig, config: Any) -> None:
    if (slot := _slot()) is None:
        vars(instance)["cfg"] = config
    else:
        slot.config = config


HydraConfig.instance()
HydraConfig.cfg = property(_get, _set)  # type: ignore[assignment]


def register_resolvers() -> None:
    """Make `${hydra:...}` and `${now:...}` work, as composing with Hydra does."""
    if not OmegaConf.has_resolver("hydra"):
        setup_globals()
    if not OmegaConf.has_resolver(_FOLDER):
        OmegaConf.register_new_resolver(_FOLDER, lambda: str(_slot().folder()))  # type: ignore[union-attr]


def job_config(
    hydra: DictConfig,
    config: DictConfig,
    cell: int,
    overrides: Sequence[Override],
    choices: Mapping[str, Any],
) -> DictConfig:
    """A run's `hydra` node, filled in for the cell that has `config`."""
    register_resolvers()
    whole = OmegaConf.create({"hydra": hydra})
    node = whole.hydra
    node.mode = RunMode.MULTIRUN
    node.runtime.output_dir = f"${{{_FOLDER}:}}"
    node.runtime.choices = {**node.runtime.choices, **choices}
    node.overrides.task = [each.input_line.replace("${", "\\${") for each in overrides]  # type: ignore[union-attr]
    node.job.num, node.job.id = cell, str(cell)
    spelling = node.job.config.override_dirname
    node.job.override_dirname = get_overrides_dirname(
        list(overrides), spelling.exclude_keys, spelling.item_sep, spelling.kv_sep
    )
    if (running := running_cell.get()) is not None and _stand_in.get() is None:
        node.sweep.dir = str(running.run.sweep_folder)
    OmegaConf.set_readonly(node, True)
    # As in Hydra, the node can refer to the task's keys and to its own.
    root = copy.deepcopy(config)
    vars(root)["_content"]["hydra"] = node
    node._set_parent(root)
    return whole


def _plain_config() -> DictConfig:
    """The config of a cell whose sweep has no configs."""
    running = running_cell.get()
    assert running is not None
    labels = running.run.grid.labels_at(running.cell)
    overrides = [Setting(name, ()).override(label) for name, label in labels.items()]
    hydra = _default_hydra_node(running.run.task)
    return job_config(hydra, OmegaConf.create(), running.cell, overrides, {})


@functools.cache
def _default_hydra_node(task: str) -> DictConfig:
    from mushin.engine.config.composer import composing

    with composing(Configs(), (None, None)) as composer:
        composer.start([])
        node: DictConfig = composer.whole([]).hydra
    node.job.name = task
    return node


class ArgumentsWithHydra(Arguments):
    """`Arguments` whose unpickling loads this module, and `script_parts`, in a worker."""

    def __init__(
        self, grid: Grid, values: Mapping[str, Sequence[Any]], script_parts: object
    ) -> None:
        super().__init__(grid, values)
        self._script_parts = script_parts


def asks_hydra(reach: Reach) -> bool:
    """Whether the code that was reached names `HydraConfig`, or a helper that reads it."""
    names = (read_program(function.__code__).names for function in reach.functions)
    return any(not _ASKING.isdisjoint(each) for each in names) or any(
        variable.whole() is HydraConfig for variable, _ in reach.variables.values()
    )
