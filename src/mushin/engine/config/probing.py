"""Trying cells' configs before the run: a few of each kind, or all where targets are computed."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mushin.core.errors import UsageError
from mushin.core.grid import Grid
from mushin.engine.config.binding import CellConfig, ConfigArguments
from mushin.engine.config.checks import Inspector
from mushin.engine.config.mistakes import explained
from mushin.engine.config.run_settings import job_environment
from mushin.engine.config.targets import with_code
from mushin.engine.config.trees import is_data, tree_of
from mushin.engine.plan import Describer


def probed(grid: Grid, binder: ConfigArguments, describer: Describer, *, elsewhere: bool) -> Grid:
    """Refuse what cannot be resolved. The grid gains the code of targets such as `lib.${name}`."""
    inspector = Inspector(elsewhere=elsewhere)
    calls = [binder.task, *(binder.pre_task[1:] if binder.pre_task else ())]

    def targets(cell: int) -> tuple[str, ...]:
        own = CellConfig(binder, cell)
        with explained(), own.inspected():
            keys = {key: None for call in calls for key in call.keys(own.config)}
            return tuple(inspector.targets(own.config, (k for k in keys if k not in binder.direct)))

    for cell in dict.fromkeys(_kinds_of_cells(grid, binder)):
        targets(cell)
    if not any("${" in path for path in binder.script_parts.paths):
        return grid
    distinct: dict[tuple[str, ...], int] = {}
    numbers = [distinct.setdefault(targets(cell), len(distinct)) for cell in range(grid.size)]
    binder.script_parts.add_targets(path for paths in distinct for path in paths)
    return _with_code(grid, np.reshape(numbers, grid.shape), list(distinct), describer)


def refuse_varying_environment(grid: Grid, binder: ConfigArguments) -> None:
    """Refuse a `hydra.job.env_set` that follows a swept value: all cells would get the first."""
    if is_data(tree_of(binder.hydra.job.env_set)):
        return
    axes = [each for each in binder.late if each.swept]
    to_last = [(len(each.values) - 1) * grid.strides[each.name] for each in axes]
    for first, move in itertools.product(_first_cells(grid, binder), {0, *to_last}):
        own = CellConfig(binder, first + move)
        with explained("Cannot resolve Hydra's settings"), own.inspected():
            environment = job_environment(own.hydra().hydra)
        for name in (name for name in environment if environment[name] != binder.environment[name]):
            raise UsageError(
                f"hydra.job.env_set.{name} changes from cell to cell, and is set once for a whole "
                f"run. Set os.environ[{name!r}] in the task, or run the values one by one."
            )


def _first_cells(grid: Grid, binder: ConfigArguments) -> list[int]:
    """The first cell of each template."""
    firsts = [0]
    for group in binder.swept_groups:
        stride = grid.strides[group.name]
        firsts = [first + at * stride for first in firsts for at in range(len(group.values))]
    return firsts


def _kinds_of_cells(grid: Grid, binder: ConfigArguments) -> Iterator[int]:
    """For each template, its first cell and each value that is more than a number or a text."""
    firsts = _first_cells(grid, binder)
    yield from firsts
    for axis in (each for each in binder.late if each.swept and each.name not in binder.direct):
        is_target = axis.path[-1] in ("_target_", "path")
        for at, value in enumerate(axis.values):
            if is_target or not is_data(value) or not isinstance(value, int | float | str):
                yield from (first + at * grid.strides[axis.name] for first in firsts)


def _with_code(
    grid: Grid, numbers: np.ndarray, paths: list[tuple[str, ...]], describer: Describer
) -> Grid:
    """Give each cell's targets to its value on the first axis along which they change."""
    varying = (at for at in range(numbers.ndim) if np.diff(numbers, axis=at).any())
    at = next(varying, None)
    holder = grid.parameters[0] if at is None else grid.axes[at]
    code = {}
    for position, key in enumerate(holder.keys):
        met = np.unique(numbers if at is None else numbers.take(position, axis=at))
        found = with_code([path for number in met for path in paths[number]], is_path=True)
        code[key] = {**holder.code.get(key, {}), **describer.code_of(found)}
    changed = replace(holder, code={key: each for key, each in code.items() if each})
    return Grid(tuple(changed if each is holder else each for each in grid.parameters))
