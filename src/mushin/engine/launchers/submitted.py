"""What runs inside a job that submitit started."""

import atexit
import contextlib
import dataclasses
import json
import os
import signal
from dataclasses import dataclass
from types import FrameType
from typing import Any

import submitit

from mushin.core.errors import LaunchError
from mushin.engine.launchers.batch import Outcome, sendable
from mushin.engine.launchers.desk import Desk, Loss
from mushin.engine.launchers.errand import fail_if_cells_did, minding, run_errand
from mushin.engine.launchers.following import leave
from mushin.engine.launchers.ranks import run_as_rank
from mushin.engine.launchers.team import Place

CREDENTIALS = "MUSHIN_CREDENTIALS"
"""The environment variable that brings what is blanked out of the parcel's file."""


class _Interrupted(BaseException):
    """The scheduler wants the node back. It is no failure of the cell, and no task may catch it.

    Attributes:
        requeued: If the job will start again, the exit code that says so.
    """

    def __init__(self, requeued: int | None) -> None:
        self.requeued = requeued


@dataclass(frozen=True)
class Submitted:
    """Runs the batch whose number it is called with."""

    desk: Desk

    def __call__(self, number: int) -> None:
        """Run the batch, and raise if a cell failed, so that the job shows as failed."""
        here = submitit.JobEnvironment()
        _raise_on_preemption(here._usr_sig())
        atexit.register(here.paths.result_pickle.unlink, missing_ok=True)
        try:
            with minding(self.desk, number):
                outcome = self._run(number, here)
        except _Interrupted as interruption:
            if interruption.requeued is None:
                cause = f"Job {here.job_id} ran out of time or was preempted (see timeout_min)"
                self.desk.end(number, Loss("interrupted", cause))
            leave(interruption.requeued or 1)
        here.paths.submitted_pickle.unlink(missing_ok=True)
        fail_if_cells_did(outcome)

    def checkpoint(self, number: int) -> Any:
        """Let submitit requeue the job. It then skips the cells that are recorded."""
        return submitit.helpers.DelayedSubmission(self, number)

    def _run(self, number: int, here: Any) -> Outcome:
        credentials = json.loads(os.environ.get(CREDENTIALS, "{}"))
        if credentials.keys() != self.desk.credentials.keys():
            error = LaunchError(
                "The task holds a credential, which reaches a job only through its environment, "
                "and Slurm passed none on. Set additional_parameters={'export': 'ALL'}, or read "
                "the credential inside the task."
            )
            self.desk.end(number, Outcome(stop=sendable(error)))
            raise error
        desk = dataclasses.replace(self.desk, credentials=credentials)
        if here.num_tasks == 1:
            return run_errand(desk, number)
        place = Place(here.global_rank, here.num_tasks, here.local_rank, here.num_nodes)
        return run_as_rank(desk, number, place)


def _raise_on_preemption(warning: int) -> None:
    """The errors of submitit's own handler would pass for errors of the running cell."""
    submitits: Any = signal.getsignal(warning)

    def handle(number: int, frame: FrameType | None) -> None:
        with contextlib.suppress(Exception):  # It raises when it does not requeue the job.
            try:
                submitits(number, frame)
            except SystemExit as leaving:
                raise _Interrupted(int(leaving.code or 1) % 256) from None
            return  # On a rank other than 0, which ends with rank 0.
        raise _Interrupted(None)

    signal.signal(warning, handle)
