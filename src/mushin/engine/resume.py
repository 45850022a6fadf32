"""Which cells of a plan are finished, and whether the same code made them."""

import platform
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mushin.core.code import changed_names
from mushin.core.errors import CodeChangedError
from mushin.core.grid import Cells, Grid
from mushin.core.wording import counted, some_of
from mushin.engine.plan import Plan
from mushin.store.folder import Run, read_runs
from mushin.store.provenance import read_provenance
from mushin.store.results import Results


def finished_cells(folder: Path, plan: Plan, on_code_change: str) -> Results:
    """The results in `folder` that a resume of `plan` takes over."""
    runs = read_runs(folder)
    # A folder may hold several tasks with the same parameters. Another task's cells matter only
    # if this one has none: it may be the same task, renamed.
    own = [run for run in runs if run.task == plan.signature.task]
    reused = {name for run in own for name in run.reused}
    related = [run for run in runs if run.task == plan.signature.task or run.name in reused]
    results = Results.read(folder, plan.grid, related or runs)
    results.forget(np.flatnonzero(~results.completed()))
    if on_code_change == "keep":
        return results
    stale, changes = _made_by_other_code(results, plan)
    if stale.any() and on_code_change == "raise":
        raise CodeChangedError(_explain(results, stale, changes))
    results.forget(np.flatnonzero(stale))
    return results


def _made_by_other_code(results: Results, plan: Plan) -> tuple[NDArray[np.bool_], list[str]]:
    stale = np.zeros(plan.grid.size, dtype=bool)
    changes: dict[str, None] = {}
    for origin, run in results.sources().items():
        cells = np.flatnonzero(results.origins == origin)
        if names := changed_names(run.code, plan.code):
            stale[cells] = True
            changes |= dict.fromkeys(names)
        for parameter, position, before in results.code_in_use(origin):
            if names := changed_names(before, parameter.code.get(parameter.keys[position], {})):
                affected = cells[plan.grid.positions(parameter, cells) == position]
                stale[affected] = True
                changes |= dict.fromkeys(names if len(affected) else ())
    return stale, list(changes)


def _explain(results: Results, stale: NDArray[np.bool_], changes: list[str]) -> str:
    runs = [results.runs[origin] for origin in np.unique(results.origins[stale])]
    return (
        f"{counted(int(stale.sum()), 'finished cell')} in {results.folder} came from other code. "
        f"Changed: {some_of(changes, most=10)}.{_other_python(runs)} Nothing was run. "
        'If their results still hold, as after fixing a crash, pass on_code_change="keep". '
        'To run those cells again, pass on_code_change="rerun".'
    )


def _other_python(runs: list[Run]) -> str:
    now = platform.python_version()
    for run in runs:
        then = read_provenance(run.path).get("python", now)
        if then.split(".")[:2] != now.split(".")[:2]:
            return f" They ran on Python {then}, which compiles all code differently from {now}."
    return ""


def sampled_cells(grid: Grid, count: int) -> Cells:
    """The cells of `count` random configurations. A larger count keeps those of a smaller one."""
    seeds = [at for at, axis in enumerate(grid.axes) if axis.name.split("_")[-1] == "seed"]
    shape = [1 if at in seeds else length for at, length in enumerate(grid.shape)]
    # Unlike a `Generator`'s, this stream is the same in every numpy, so a resume draws the same.
    rank = np.random.RandomState(0).permutation(int(np.prod(shape))).reshape(shape)
    return np.flatnonzero(np.broadcast_to(rank < count, grid.shape))
