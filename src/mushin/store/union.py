"""Opening a sweep folder: the union of those of its runs that belong together."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mushin.core.errors import UsageError
from mushin.core.grid import MAX_CELLS, Grid, Parameter
from mushin.core.wording import describe_cell, some_of
from mushin.store.folder import Run, is_sweep_folder, read_runs
from mushin.store.provenance import read_progress
from mushin.store.results import Results


def read_folder(
    folder: Path, *, run: int | str | None = None, where: Mapping[str, Any] | None = None
) -> Results:
    """The newest record of every cell in `folder`. `mushin.load` describes `run` and `where`."""
    folder = folder.absolute()
    runs = read_runs(folder)
    if not runs:
        raise UsageError(_no_sweep(folder))
    if run is not None:
        runs = _up_to(run, runs)
    sweeps = _sweeps(runs)
    if run is not None:
        chosen = [sweep for sweep in sweeps if sweep[-1] is runs[-1]]
    elif where:
        chosen = sweeps
    else:
        kept = [each for each in sweeps if each[-1] is runs[-1] or not _came_to_nothing(each)]
        chosen = [one for one in kept if not any(_inside(one, other) for other in kept)]
    if where:
        chosen = [sweep for sweep in chosen if where.items() <= _fixed(sweep[-1]).items()]
    if len(chosen) != 1:
        raise UsageError(_choices(folder, chosen or sweeps, where))
    [sweep] = chosen
    return Results.read(folder, _union(sweep), (each for each in runs if _feeds(each, sweep)))


def _no_sweep(folder: Path) -> str:
    below = [path for depth in ("*", "*/*") for path in folder.glob(depth) if is_sweep_folder(path)]
    hint = f"The newest below it is {max(below)}." if below else "Give a run's working_dir."
    return f"{folder} is not a sweep folder. {hint}"


def _up_to(wanted: int | str, runs: list[Run]) -> list[Run]:
    if wanted == "latest":
        return runs
    found = [at for at, run in enumerate(runs) if str(wanted) in (run.name, str(run.number))]
    if len(found) != 1:
        known = ", ".join(repr(run.name) for run in runs)
        raise UsageError(f"run={wanted!r} does not name one run. Give 'latest' or one of {known}.")
    return runs[: found[0] + 1]


def _sweeps(runs: list[Run]) -> list[list[Run]]:
    """The runs, grouped by task, axes and fixed values."""
    groups: dict[object, list[Run]] = {}
    for run in runs:
        axes = frozenset(axis.name for axis in run.grid.axes)
        fixed = frozenset((each.name, each.keys[0]) for each in run.grid.fixed)
        groups.setdefault((run.task, axes, fixed), []).append(run)
    return list(groups.values())


def _came_to_nothing(sweep: list[Run]) -> bool:
    """Whether it has ended without a result, as after a mistyped value."""
    counts = [read_progress(run.path) for run in sweep]
    if any(each.get("state", "running") == "running" or each["completed"] for each in counts):
        return False
    # The count of a run that was stopped may lag behind its records.
    return all(record.error is not None for run in sweep for record in run.records())


def _feeds(run: Run, sweep: list[Run]) -> bool:
    return any(run.task == member.task or run.name in member.reused for member in sweep)


def _inside(one: list[Run], other: list[Run]) -> bool:
    """Whether `other` has all the cells of `one`, as after a fixed parameter became an axis."""
    if one is other or not all(_feeds(run, other) for run in one):
        return False
    ours, theirs = _keys(one), _keys(other)
    if ours == theirs:
        return one[-1].name < other[-1].name
    return ours.keys() == theirs.keys() and all(ours[name] <= theirs[name] for name in ours)


def _keys(sweep: list[Run]) -> dict[str, set[str]]:
    keys: dict[str, set[str]] = {}
    for run in sweep:
        for parameter in run.grid.parameters:
            keys.setdefault(parameter.name, set()).update(parameter.keys)
    return keys


def _fixed(run: Run) -> dict[str, Any]:
    return {parameter.name: parameter.labels[0] for parameter in run.grid.fixed}


def _choices(folder: Path, sweeps: list[list[Run]], where: Mapping[str, Any] | None) -> str:
    keys = [_keys(sweep) for sweep in sweeps]
    lines = []
    for sweep, own in zip(sweeps, keys, strict=True):
        run = sweep[-1]
        axes = " × ".join(f"{axis.name} ({len(own[axis.name])})" for axis in run.grid.axes)
        apart = {
            name: label
            for name, label in _fixed(run).items()
            if name in (where or ()) or any(other.get(name) != own[name] for other in keys)
        }
        lines.append(
            f"  run={run.number}: {run.task} over {axes or 'one cell'}"
            + (f", with {describe_cell(apart)}" if apart else "")
        )
    problem = (
        f"where={dict(where)} does not pick one sweep in {folder}."
        if where
        else f"{folder} holds sweeps with different tasks, axes or fixed values."
    )
    fix = "Choose one, as in load(path, run=2) or load(path, where={'lr': 0.1}):"
    return "\n".join([f"{problem} {fix}", *lines])


def _union(sweep: list[Run]) -> Grid:
    newest = sweep[-1].grid
    if len(sweep) == 1:
        return newest
    grid = Grid(
        tuple(_joined(each, sweep) if each.swept else each for each in newest.parameters),
    )
    if grid.size > MAX_CELLS:
        raise UsageError(
            f"Together the runs span {grid.size:,} cells, over the limit of {MAX_CELLS:,}. "
            "Open one run's grid by running it again with resume=True and dry_run=True."
        )
    return grid


def _joined(newest: Parameter, sweep: Sequence[Run]) -> Parameter:
    """An axis with the values of all runs: in the newest order that has them all."""
    labels: dict[str, Any] = {}
    for run in sweep:
        [axis] = (each for each in run.grid.axes if each.name == newest.name)
        own = dict(zip(axis.keys, axis.labels, strict=True))
        taken = set(axis.labels)
        if replaced := [key for key, label in labels.items() if key not in own and label in taken]:
            warnings.warn(
                f"Run {run.number} gave another value to {newest.name}="
                f"{some_of([repr(labels.pop(key)) for key in replaced])}. Cells with the earlier "
                f"value are left out; load(path, run={run.number - 1}) has them.",
                stacklevel=2,
            )
        labels = own if labels.keys() <= own.keys() else labels | own
    return Parameter(newest.name, list(labels.values()), list(labels), swept=True)
