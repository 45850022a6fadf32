"""The cost of a cell, and of starting."""

from harness import OURS, PEERS, Row, fastest, measure


def microseconds(figures, cells):
    return figures["seconds"] / cells * 1e6


def rows():
    ours = microseconds(fastest(OURS, "trivial.py", "mushin", 10_000), 10_000)
    work = "10,000 trivial cells, per cell"
    for peer, goal in ("pipefunc", 2), ("xyzpy", 2):
        theirs = microseconds(fastest(PEERS, "trivial.py", peer, 10_000), 10_000)
        yield Row(work, ours, peer, theirs, goal, "µs")
    theirs = microseconds(measure(PEERS, "trivial.py", "mushin", 200), 200)
    yield Row(work, ours, "mushin-py (200 cells)", theirs, 1000, "µs")

    large = measure(OURS, "trivial.py", "mushin", 1_000_000, "--reload")
    work = "1,000,000 trivial cells"
    yield Row(f"{work}, per cell", microseconds(large, 1e6), "10,000 cells", ours, 0.5, "µs")
    yield Row(f"{work}, peak memory", large["megabytes"], "the limit", 1000, 1, "MB")
    yield Row(f"{work}, `load`", large["reload"], "the run", large["seconds"], 1)

    for work, arguments, goal in (
        ("`import mushin`", [], 5),
        ("Import to a first Dataset", ["sweep"], 2),
    ):
        ours, theirs = (fastest(each, "importing.py", *arguments) for each in (OURS, PEERS))
        yield Row(work, ours["seconds"], "mushin-py", theirs["seconds"], goal)
