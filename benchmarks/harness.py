"""What every speed benchmark shares: fresh processes, the peers' environment, the report."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OURS = sys.executable
PEERS = str(ROOT / ".venv-peers" / "bin" / "python")


@dataclass(frozen=True)
class Row:
    """One measured figure beside its reference, in the same unit. Lower is better."""

    work: str
    ours: float
    peer: str
    theirs: float
    goal: float | None = None  # The least `theirs / ours` that meets the goal.
    unit: str = "s"

    def __str__(self):
        ratio = self.theirs / self.ours
        goal = "" if self.goal is None else f"{_rounded(self.goal, 3)}×"
        if self.goal is not None:
            goal += " met" if ratio >= self.goal else " **missed**"
        return (
            f"| {self.work} | {_rounded(self.ours, 4)} {self.unit} | {self.peer} "
            f"| {_rounded(self.theirs, 4)} {self.unit} | {ratio:,.2f}× | {goal} |"
        )


def _rounded(number, digits):
    return f"{float(f'{number:.{digits}g}'):,g}"


def measure(python, script, *args):
    """Run `benchmarks/jobs/<script>` in an empty folder with a cold cache.

    The job prints its figures as JSON on its last line, and they are returned.
    """
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [python, ROOT / "benchmarks" / "jobs" / script, *map(str, args)],
            cwd=folder,
            env={**os.environ, "XDG_CACHE_HOME": folder},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise RuntimeError(f"{script} {args} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def fastest(*job, repeats=3):
    """The figures of the run with the least `seconds`, which other load disturbed least."""
    return fastest_by_turns([job], repeats)[0]


def fastest_by_turns(jobs, repeats=3):
    """The same for each of several jobs. They take turns, so that other load falls on all alike."""
    turns = [[measure(*job) for job in jobs] for _ in range(repeats)]
    return [min(runs, key=itemgetter("seconds")) for runs in zip(*turns, strict=True)]
