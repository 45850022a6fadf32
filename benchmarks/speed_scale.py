"""Unusual shapes at one and at ten times their size, and how long each command takes to start."""

import subprocess
import time
from pathlib import Path

from harness import OURS, Row, fastest

SHAPES = {
    "curves": "100 cells × 100,000 steps, as arrays",
    "rows": "100 cells × 10,000 steps, as rows",
    "short_curves": "100,000 cells × 10 steps",
    "metrics": "100 cells × 5,000 metrics",
    "arguments": "100 cells with a 400 MB argument",
    "results": "100 cells that return 4 MB each",
}
COMMANDS = ["", "run", "ls", "show", "diff", "compare", "gate"]


def seconds_to_run(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def rows():
    for shape, name in SHAPES.items():
        small, large = (fastest(OURS, "shapes.py", shape, scale, repeats=2) for scale in (1, 10))
        reference = "10 × a tenth of it"
        yield Row(f"{name}: run", large["seconds"], reference, 10 * small["seconds"], 0.5)
        yield Row(f"{name}: resume", large["resume"], reference, 10 * small["resume"], 0.5)
        yield Row(
            f"{name}: memory", large["megabytes"], reference, 10 * small["megabytes"], 1, "MB"
        )

    script = Path(OURS).with_name("mushin")
    xarray = min(seconds_to_run(OURS, "-c", "import xarray") for _ in range(3))
    for command in COMMANDS:
        ours = min(seconds_to_run(script, *command.split(), "--help") for _ in range(3))
        yield Row(f"`mushin {command} --help`".replace("  ", " "), ours, "`import xarray`", xarray)
