"""Sweeps over config groups beside `hydra_zen.launch`, and how soon `mushin --help` answers."""

import math

from harness import OURS, Row, fastest, measure

# Options of two groups, learning rates, seeds.
USUAL, MANY_OPTIONS, LARGE, SMALL = (4, 5, 5, 10), (10, 10, 2, 5), (4, 5, 5, 100), (2, 2, 1, 1)
# `launch` composes each cell anew, so a fifth of the grid gives its time per cell.
FOR_THE_PEER = (4, 5, 5, 2)


def per_cell(way, shape, repeats=3):
    seconds = fastest(OURS, "hydra_sweep.py", way, *shape, repeats=repeats)["seconds"]
    return 1000 * seconds / math.prod(shape)


def rows():
    peer, theirs = "hydra_zen.launch", per_cell("zen", FOR_THE_PEER, repeats=1)
    for work, way, shape in [
        ("1,000 cells over two groups and two values, from Python", "python", USUAL),
        ("The same from the shell, with start-up and the table", "shell", USUAL),
        ("1,000 cells over 100 choices of groups, from the shell", "shell", MANY_OPTIONS),
        ("10,000 cells, from the shell", "shell", LARGE),
    ]:
        ours = per_cell(way, shape, repeats=1 if shape is LARGE else 3)
        yield Row(work, ours, peer, theirs, goal=30, unit="ms/cell")
    small = per_cell("python", SMALL), peer, per_cell("zen", SMALL)
    yield Row("4 cells over two groups, from Python", *small, goal=2, unit="ms/cell")

    ours = fastest(OURS, "hydra_help.py", "help")
    assert not ours["heavy"], f"mushin --help imports {ours['heavy']}"
    xarray = measure(OURS, "hydra_help.py", "xarray")["seconds"]
    yield Row(
        "`mushin --help`, with neither xarray nor JAX", ours["seconds"], "import xarray", xarray
    )
