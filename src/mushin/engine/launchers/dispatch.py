"""The driver's side of every launcher: hand out batches, and account for each cell."""

import contextlib
import itertools
import math
import time
from collections.abc import Collection, Sequence
from typing import Protocol

from mushin.core.errors import LaunchError
from mushin.core.grid import Cells
from mushin.core.wording import counted, describe_cell, some_of
from mushin.engine.job import Job, Report
from mushin.engine.launchers.desk import Desk, Loss
from mushin.engine.launchers.ledger import Ledger
from mushin.engine.launchers.parcel import Parcel
from mushin.engine.options import RunOptions
from mushin.store.journal import JournalWriter

MOST_JOBS = 256
_MOST_TRACED_JOBS = 8
_FILE_SERVER_LAG_SECONDS = 90.0


class Carrier(Protocol):
    """Has `run_errand` called somewhere for each batch, and notices jobs that end without a word.

    Attributes:
        cores: How many jobs this machine runs at once; `None` if they run elsewhere.
        most_jobs: How many jobs to split a run into by default.
    """

    cores: int | None
    most_jobs: int

    def send(self, desk: Desk, numbers: Sequence[int], *, alone: bool = False) -> None:
        """Queue a job for each batch. `alone` keeps each from sharing another job's fate."""

    def losses(self, waiting: Collection[int]) -> dict[int, Loss]:
        """Of the batches that the driver waits for, those whose job is gone."""

    def cancel(self, unfinished: Collection[int]) -> None:
        """Cancel the jobs of these batches."""

    def close(self) -> None:
        """Tidy up, once the closed desk has told every job to stop."""


def split(
    cells: Cells, options: RunOptions, most_jobs: int = MOST_JOBS, cores: int | None = None
) -> list[Cells]:
    """The batches of a run, for a carrier with these attributes."""
    if options.cells_per_job is None and not options.jit:
        # Neighbours tend to take equally long, so dealing them out evens the jobs.
        return [cells[at::most_jobs] for at in range(min(most_jobs, len(cells)))]
    # Under `jit` each process pays for a compilation, which neighbours share.
    size = options.cells_per_job or math.ceil(len(cells) / (cores or _MOST_TRACED_JOBS))
    return [cells[at : at + size] for at in range(0, len(cells), size)]


def dispatch(
    carrier: Carrier, job: Job, parcel: Parcel, batches: Sequence[Cells], report: Report
) -> None:
    """Return once each cell has a record or the deadline has passed, and leave no job behind."""
    with contextlib.ExitStack() as cleanup:
        ledger = Ledger(job.run, report)
        cleanup.callback(ledger.read)
        journal = cleanup.enter_context(JournalWriter(job.run.path))
        desk = Desk.set_up(parcel, len(batches))
        run = _Dispatch(carrier, job, desk, ledger, journal)
        cleanup.callback(carrier.close)
        cleanup.callback(desk.close)
        cleanup.callback(carrier.cancel, run.waiting)
        run.send(batches)
        run.wait()


class _Dispatch:
    def __init__(
        self, carrier: Carrier, job: Job, desk: Desk, ledger: Ledger, journal: JournalWriter
    ) -> None:
        self.waiting: dict[int, Cells] = {}
        self._carrier = carrier
        self._job = job
        self._desk = desk
        self._ledger = ledger
        self._journal = journal
        self._numbers = itertools.count()
        self._second_tries: set[int] = set()
        self._ended: list[tuple[Cells, int]] = []

    def send(self, batches: Sequence[Cells], *, alone: bool = False) -> list[int]:
        numbered = {next(self._numbers): cells for cells in batches if len(cells)}
        if not numbered or time.time() > self._job.deadline:
            return []
        for number, cells in numbered.items():
            self._desk.assign(number, cells)
        self.waiting.update(numbered)
        self._carrier.send(self._desk, list(numbered), alone=alone)
        return list(numbered)

    def wait(self) -> None:
        started = time.monotonic()
        while self.waiting:
            time.sleep(min(2.0, 0.01 + (time.monotonic() - started) / 100))
            # In this order: a job that ends well leaves word before it is gone.
            losses = self._carrier.losses(self.waiting.keys())
            self._take_in(losses)
            self._ledger.read_if_due()
            late = time.time() > self._job.deadline
            if late and self._desk.marked("started").isdisjoint(self.waiting):
                break  # Jobs in the queue would start no cell.
        self._await_records()

    def _take_in(self, losses: dict[int, Loss]) -> None:
        for number in sorted(self._desk.marked("ended", "lost") & self.waiting.keys() | {*losses}):
            ending = self._desk.ending(number)
            if isinstance(ending, Loss):
                losses[number] = ending
            elif ending is not None:
                losses.pop(number, None)
                self._ended.append((self.waiting.pop(number), ending.completed + ending.failed))
                ending.raise_if_stopped()
        if losses:
            self._ledger.read()
            self._recover(losses)

    def _recover(self, losses: dict[int, Loss]) -> None:
        """Fail the cells that ended their jobs, and send the others out again."""
        started = self._desk.marked("started")
        batches = {number: self.waiting.pop(number) for number in losses}
        left = {number: self._ledger.unrecorded(cells) for number, cells in batches.items()}
        losses = {number: loss for number, loss in losses.items() if len(left[number])}
        pooled = {number for number in losses if losses[number].kind in ("shared", "broken")}
        suspects = {number: left[number][:1] for number in pooled & started}
        again, retried = [], []
        for number, loss in losses.items():
            cells = left[number]
            if loss.kind == "cancelled":
                self._fail(cells, f"{loss.cause}, and this cell did not finish.")
            elif loss.kind == "broken" or not started:
                raise self._cannot_go_on(loss, suspects.values())
            elif number not in started:
                if number in self._second_tries and not (number in pooled and suspects):
                    self._fail(cells, f"{loss.cause} before its first cell, for the second time.")
                else:
                    retried.append(cells)
            elif loss.kind == "interrupted" and len(cells) < len(batches[number]):
                again.append(cells)  # Its cell had only the rest of a job.
            elif number in suspects and len(suspects) > 1:
                again.append(cells[1:])
            else:
                self._fail(cells[:1], f"{loss.cause}.")
                again.append(cells[1:])
        if self._ledger.first_error and not self._job.keep_going:
            # The job of a failed cell was lost before it could bring the error itself.
            raise self._cannot_go_on(
                Loss("died", f"A cell failed ({self._ledger.first_error})"), ()
            )
        if len(suspects) > 1:
            self.send(list(suspects.values()), alone=True)
        sent = self.send([*retried, *again])
        self._second_tries.update(sent[: len(retried)])

    def _fail(self, cells: Cells, message: str) -> None:
        for cell in cells.tolist():
            self._job.record_failure(self._journal, cell, LaunchError(message))

    def _cannot_go_on(self, loss: Loss, suspects: Collection[Cells]) -> LaunchError:
        run = self._job.run
        message = f"{loss.cause}."
        if suspects:
            labels = [describe_cell(run.grid.labels_at(int(cells[0]))) for cells in suspects]
            message += f" Running then: {some_of(labels)}."
        if self._desk.marked("started"):
            message += " Finished cells are kept; go on with "
            message += f"working_dir={str(run.sweep_folder)!r}, resume=True."
        else:
            message += " No job has reached a cell. Each machine needs mushin, the task's packages"
            message += f" and {run.sweep_folder}, under the same path."
        return LaunchError(self._job.scrub(message))

    def _await_records(self) -> None:
        """A file server may show a job's last word before its last record."""
        limit = time.monotonic() + _FILE_SERVER_LAG_SECONDS
        while True:
            self._ledger.read()
            missing = sum(
                max(0, ran - len(cells) + len(self._ledger.unrecorded(cells)))
                for cells, ran in self._ended
            )
            if not missing:
                return
            if time.monotonic() > limit:
                raise LaunchError(
                    f"{counted(missing, 'cell')} ran, but {self._job.run.path} does not show "
                    "their records here. Check the file server, then run with resume=True."
                )
            time.sleep(0.5)
