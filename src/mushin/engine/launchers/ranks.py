"""A job of several processes, which train one model together.

Rank 0 announces each cell, hears from every other rank how it went, and alone records it. After a
failure on one rank the others may wait for it inside a collective that nothing can interrupt, so
any failure ends the whole job, and the driver sends the rest of the batch out again.
"""

import contextlib
import dataclasses
import queue
import sys
import threading
import time
from typing import Any, NoReturn

from mushin.core.errors import LaunchError, ResultError
from mushin.core.record import Record
from mushin.engine.cells import Resume, running_cell
from mushin.engine.job import Job
from mushin.engine.launchers.batch import BatchRunner, Outcome, RemoteTraceback, sendable
from mushin.engine.launchers.desk import Desk, Loss
from mushin.engine.launchers.errand import open_job, run_errand
from mushin.engine.launchers.following import arguments_with, follow, leave
from mushin.engine.launchers.team import Place, Team, assemble
from mushin.store.journal import JournalWriter

# Most errors hit all ranks, and rank 0 can raise its own in the driver as what it is.
_OWN_ERROR_SECONDS = 2.0


def run_as_rank(desk: Desk, number: int, place: Place) -> Outcome:
    """Do this process's part of batch `number`."""
    desk.check_visible()
    try:
        team = assemble(desk.path / f"{number}.team", place)
    except LaunchError as error:
        desk.end(number, Loss("interrupted", str(error).rstrip(".")))
        raise
    if place.rank == 0:
        return _Leader(desk, number, team).run()
    follow(desk, team)
    return Outcome()


class _Leader:
    """Rank 0. It stands in for the journal, so that a cell counts once all ranks finished it."""

    def __init__(self, desk: Desk, number: int, team: Team) -> None:
        self._desk = desk
        self._number = number
        self._team = team
        self._finished: queue.Queue[None] = queue.Queue()
        self._lock = threading.Lock()
        self._running: tuple[int, Resume] | None = None
        self._over = False
        self._job: Job
        self._journal: JournalWriter

    def run(self) -> Outcome:
        for rank, line in enumerate(self._team.lines, start=1):
            threading.Thread(target=self._listen, args=(rank, line), daemon=True).start()
        outcome = run_errand(self._desk, self._number, self._open)
        if outcome.stop is not None:
            print(outcome.stop[1], file=sys.stderr)
            leave()
        self._over = True
        self._tell(None)
        return outcome

    def _open(self, desk: Desk, journal: str) -> BatchRunner:
        self._job = open_job(desk, self._team.start_jax)
        self._journal = JournalWriter(desk.run_path, journal)
        job = dataclasses.replace(self._job, arguments=self._announce, takes_resume=False)
        return BatchRunner(job, self, cache=False)  # type: ignore[arg-type]

    def _announce(self, cell: int, traced: object = None, /) -> dict[str, Any]:
        """Have all ranks start `cell`, with one folder and one checkpoint."""
        running = running_cell.get()
        assert running is not None
        self._running = cell, running.resume_point()
        self._tell(self._running)
        return arguments_with(self._job, *self._running)

    def _tell(self, message: Any) -> None:
        for line in self._team.lines:
            with contextlib.suppress(OSError):  # `_listen` reports a rank that is gone.
                line.send(message)

    def append(self, record: Record) -> None:
        if record.error is None:
            for _ in self._team.lines:
                self._finished.get()
        with self._lock:
            self._running = None
            self._journal.append(record)
            if record.error is None:
                return
            if self._job.keep_going and not record.error.startswith(ResultError.__name__):
                self._journal.sync()
                self._end(record.traceback or "")
            self._over = True  # The runner raises the error, which stops the sweep.

    def sync(self) -> None:
        self._journal.sync()

    def _listen(self, rank: int, line: Any) -> None:
        try:
            while (failure := line.recv()) is None:
                self._finished.put(None)
            time.sleep(_OWN_ERROR_SECONDS)
        except (EOFError, OSError):
            failure = "the process died", ""
        error, trace = f"On rank {rank}, {failure[0]}", failure[1]
        with self._lock:
            if self._over:
                return
            if self._running is None:
                self._end(f"{error}\n{trace}", cause=error)
            cell, point = self._running
            folder = point.dir.relative_to(self._job.run.sweep_folder).as_posix()
            self._fail(cell, error, trace, folder)

    def _fail(self, cell: int, message: str, trace: str, folder: str) -> NoReturn:
        error = LaunchError(message)
        error.__cause__ = RemoteTraceback(f"\n{trace}") if trace else None
        try:
            self._job.record_failure(self._journal, cell, error, folder=folder)
        except LaunchError:
            self._journal.sync()
            self._desk.end(self._number, Outcome(failed=1, stop=sendable(error)))
            print(message, trace, sep="\n", file=sys.stderr)
            leave()
        self._journal.sync()
        self._end(f"{message}\n{trace}")

    def _end(self, log: str, *, cause: str = "A cell failed") -> NoReturn:
        # `interrupted` blames no further cell.
        self._desk.end(self._number, Loss("interrupted", cause))
        print(log, file=sys.stderr)
        leave()
