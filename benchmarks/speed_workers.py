"""What a second process gains, and what a launcher costs. Each figure includes the start-up."""

from harness import OURS, Row, fastest


def seconds(kind, cells, way, repeats=1):
    return fastest(OURS, "workers_cells.py", kind, cells, way, repeats=repeats)["seconds"]


def rows():
    serial = seconds("python", 80, 1)
    work = "80 CPU-bound cells"
    yield Row(f"{work}, `workers=2`", seconds("python", 80, 2, 2), "`workers=1`", serial, goal=1.8)
    yield Row(f"{work}, joblib", seconds("python", 80, "joblib"), "`workers=1`", serial)
    yield Row(
        "200 empty cells, joblib",
        seconds("empty", 200, "joblib"),
        "Hydra with the same plugin",
        seconds("empty", 200, "hydra-joblib"),
        goal=2,
    )
