"""A job of several processes, which train one model together.

Rank 0 announces each cell, hears from every other rank how it went, and alone records it. After a
failure on one rank the others may wait for it inside a collective that nothing can interrupt, so
any failure ends the whole job, and the driver sends the rest of the batch out again.
"""

import contextlib
import dataclasses
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from mushin.core.errors import LaunchError, ResultError
from mushin.core.record import Record
from mushin.engine.cells import Resume, running_cell
from mushin.engine.compilation import compiling_once
from mushin.engine.job import Job, Runner
from mushin.engine.launchers.batch import BatchRunner, Outcome, RemoteTraceback, sendable
from mushin.engine.launchers.desk import Desk, Loss
from mushin.engine.launchers.errand import open_job, run_errand
from mushin.engine.launchers.team import Place, Team, assemble
from mushin.engine.signature import RESUME_PARAMETER
from mushin.store.journal import JournalWriter

# Most errors hit all ranks, and rank 0 can raise its own in the driver as what it is.
_OWN_ERROR_SECONDS = 2.0


def leave(code: int = 1) -> NoReturn:
    """End this process now. An orderly exit would wait for the other ranks."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code)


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
    _follow(desk, team)
    return Outcome()


def _open(desk: Desk, team: Team) -> Job:
    # Opening the parcel may make arrays, after which JAX can no longer join the others.
    if desk.parcel().jax_config:
        team.start_jax()
    return open_job(desk)


def _arguments_with(job: Job, cell: int, point: Resume) -> dict[str, Any]:
    return job.arguments(cell) | ({RESUME_PARAMETER: point} if job.takes_resume else {})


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
        self._job = _open(desk, self._team)
        self._journal = JournalWriter(desk.run_path, journal)
        job = dataclasses.replace(self._job, arguments=self._announce, takes_resume=False)
        return BatchRunner(job, self)  # type: ignore[arg-type]

    def _announce(self, cell: int) -> dict[str, Any]:
        """Have all ranks start `cell`, with one folder and one checkpoint."""
        running = running_cell.get()
        assert running is not None
        self._running = cell, running.resume_point()
        self._tell(self._running)
        return _arguments_with(self._job, *self._running)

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


class _Messenger:
    """Stands in for the journal on the other ranks, and tells rank 0 how each cell went."""

    def __init__(self, line: Any) -> None:
        self._line = line

    def append(self, record: Record) -> None:
        self.send(None if record.error is None else (record.error, record.traceback))

    def send(self, failure: tuple[str, str | None] | None) -> None:
        self._line.send(failure)
        if failure is not None:
            print(failure[1], file=sys.stderr)
            threading.Event().wait()  # Rank 0 ends the job, once it has recorded the true cause.


def _follow(desk: Desk, team: Team) -> None:
    (line,) = team.lines
    orders: queue.Queue[tuple[int, Resume] | None] = queue.Queue()
    points: dict[int, Resume] = {}

    def listen() -> None:
        try:
            while (order := line.recv()) is not None:
                orders.put(order)
        except (EOFError, OSError):
            leave()
        orders.put(None)

    def cells() -> Iterator[int]:
        while (order := orders.get()) is not None:
            points[order[0]] = order[1]
            yield order[0]

    def arguments(cell: int) -> dict[str, Any]:
        running, point = running_cell.get(), points.pop(cell)
        assert running is not None
        running.folder = point.dir
        return _arguments_with(job, cell, point)

    def task(**keywords: Any) -> int:
        job.task(**keywords)
        return 0  # Only rank 0's result counts, so the others may return anything.

    threading.Thread(target=listen, daemon=True).start()
    messenger: Any = _Messenger(line)
    try:
        job = _open(desk, team)
    except Exception as error:
        messenger.send((desk.scrubber()(f"{type(error).__name__}: {error}"), ""))
    own = dataclasses.replace(
        job, task=task, arguments=arguments, takes_resume=False, deadline=math.inf
    )
    with compiling_once():
        Runner(own, messenger).run(cells(), lambda completed, failed: None)
