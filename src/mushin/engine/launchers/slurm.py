"""Asking Slurm what became of jobs. `squeue` works on every cluster; `sacct` does not."""

import os
import subprocess
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

_INTERRUPTED = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")
_DIED = ("FAILED", "OUT_OF_MEMORY", "COMPLETED", "SPECIAL_EXIT")
# Reasons for which a job stays in the queue until somebody acts.
_HOPELESS = ("launch failed", "DependencyNeverSatisfied", "BadConstraints", "InvalidAccount")
_DOUBTFUL = ("PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig", "PerJob", "InvalidQOS")


class State(NamedTuple):
    """A job's state as `squeue` prints it, and the reason for it."""

    name: str
    reason: str = ""

    @property
    def end(self) -> Literal["died", "interrupted", "cancelled"] | None:
        """How the job ended; `None` while it may still write a record."""
        if self.name in ("CANCELLED", GONE.name):
            return "cancelled"
        if self.name in _INTERRUPTED or any(each in self.reason for each in _HOPELESS):
            return "interrupted"
        return "died" if self.name in _DIED else None

    @property
    def is_over_a_limit(self) -> bool:
        """Whether the job waits for something that the cluster's limits do not allow."""
        return self.name == "PENDING" and any(each in self.reason for each in _DOUBTFUL)


GONE = State("out of the queue")
"""Slurm forgets jobs minutes after their end, and at once those of an array that never began."""


def states(jobs: Collection[str], options: Sequence[str]) -> dict[str, State] | None:
    """The state of each job, or `None` if Slurm did not answer."""
    arrays = ",".join({job.partition("_")[0] for job in jobs})
    listing = ["--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r"]
    done = _call("squeue", *options, *listing, f"--jobs={arrays}")
    if done is None or (done.returncode and "Invalid job id" not in done.stderr):
        return None
    rows = (line.strip().split("|", 2) for line in done.stdout.splitlines() if "|" in line)
    found = {job: State(name, reason) for job, name, reason in rows}
    return {job: found.get(job, GONE) for job in jobs}


def cancel(jobs: Collection[str], options: Sequence[str]) -> None:
    """Cancel those of `jobs` that have not ended."""
    if jobs:
        _call("scancel", *options, "--quiet", *jobs)


def _call(*command: str) -> subprocess.CompletedProcess[str] | None:
    # These variables would filter the jobs, or make the command ask questions.
    hidden = ("SQUEUE_", "SCANCEL_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}
    try:
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    except subprocess.TimeoutExpired:
        return None
