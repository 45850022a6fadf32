"""What the user asked of the gate."""

import shlex
from dataclasses import dataclass
from pathlib import Path

DEFAULT_PATH = Path("benchmarks")
DEFAULT_BASELINE = Path(".pybench/baselines.jsonl")


@dataclass(frozen=True)
class Request:
    """The command's arguments. Those that are None are left to each benchmark.

    Attributes:
        path: The folder or file of benchmarks; None for all of the default folder.
        names: Only these benchmarks.
        strict: A benchmark without a baseline is an error.
        reports: The files that the command writes, which do not make a tree dirty.
    """

    path: Path | None = None
    baseline: Path = DEFAULT_BASELINE
    names: tuple[str, ...] = ()
    alpha: float | None = None
    min_effect: float | None = None
    tolerance: float = 1e-6
    n_seeds: int | None = None
    workers: int | None = None
    all_seeds: bool = False
    strict: bool = False
    progress: bool = True
    reports: tuple[Path, ...] = ()

    def update_command(self, name: str) -> str:
        """What to type to save a new baseline for one benchmark."""
        path = [] if self.path is None else [str(self.path)]
        baseline = [] if self.baseline == DEFAULT_BASELINE else ["--baseline", str(self.baseline)]
        return shlex.join(["mushin", "gate", "update", *path, *baseline, "--bench", name])
