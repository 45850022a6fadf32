"""Which cells share a compiled program. JAX is not needed for this, so the driver can ask."""

import random
from collections.abc import Sequence

import numpy as np

from mushin.core.errors import UsageError
from mushin.core.grid import Cells, Grid
from mushin.core.wording import did_you_mean
from mushin.engine.fingerprint.bytecode import read_program
from mushin.engine.fingerprint.reach import Reach
from mushin.engine.signature import RESUME_PARAMETER, Signature

_VARYING = frozenset({"default_rng", "RandomState", "Random", "time", "perf_counter", "monotonic"})


def check_traced(names: tuple[str, ...], grid: Grid, signature: Signature) -> None:
    """Refuse a `jit=` that cannot work, whatever the task does."""
    for name in names:
        if name not in grid.strides:
            raise UsageError(
                f"jit names {name!r}, which is no parameter of {signature.task}."
                f"{did_you_mean(name, grid.strides)}"
            )
    if signature.takes_resume:
        raise UsageError(
            f"Under jit=, {signature.task} runs as one compiled program, which cannot save "
            f"checkpoints on the way. Drop jit= or the {RESUME_PARAMETER} parameter."
        )


def may_vary(reaches: Sequence[Reach]) -> bool:
    """Whether the code reads the clock, or has a random generator that is not JAX's."""
    programs = (read_program(each.__code__) for reach in reaches for each in reach.functions)
    values = (each.part() for reach in reaches for each, _ in reach.variables.values())
    return any(program.names & _VARYING for program in programs) or any(
        isinstance(value, np.random.Generator | np.random.RandomState | random.Random)
        for value in values
    )


def groups_of(cells: Cells, grid: Grid, names: tuple[str, ...]) -> Cells:
    """For each cell, the first cell of the grid that differs from it only in traced values."""
    groups = cells.copy()
    for axis in grid.axes:
        if axis.name in names:
            groups -= grid.positions(axis, cells) * grid.strides[axis.name]
    return groups


def by_group(cells: Cells, grid: Grid, names: tuple[str, ...]) -> Cells:
    """`cells`, with those that share a program next to each other."""
    return cells[np.argsort(groups_of(cells, grid, names), kind="stable")]
