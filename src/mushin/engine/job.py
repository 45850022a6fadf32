"""Running cells: the same few lines in the caller's process, a worker or a cluster job."""

import math
import os
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from mushin.core.errors import ResultError
from mushin.core.record import Record
from mushin.core.returns import ResultReader
from mushin.core.wording import describe_cell
from mushin.engine.arguments import Binder
from mushin.engine.cells import RunningCell, running_cell
from mushin.engine.secrets import Scrubber
from mushin.engine.signature import RESUME_PARAMETER
from mushin.store.folder import Run
from mushin.store.journal import JournalWriter

Report = Callable[[int, int], None]
"""Told how many more cells completed, and how many more failed."""


@dataclass(frozen=True)
class Job:
    """All that a process needs to run cells of one run.

    Attributes:
        task: The function to call.
        arguments: Gives each cell's keyword arguments.
        run: The run, with its grid and its folder.
        start_dir: The working directory that each cell starts in.
        scrub: Hides credentials in a failure's text.
        takes_resume: Whether the task has a `mushin_resume` parameter.
        resume: Whether a cell may take over the folder of an earlier attempt.
        keep_going: Whether to go on after a failed cell.
        deadline: The `time.time()` after which no cell starts.
        jit: The parameters to trace.
        jit_strategy: How to run a chunk of traced cells.
    """

    task: Callable[..., Any]
    arguments: Binder
    run: Run
    start_dir: str
    scrub: Scrubber
    takes_resume: bool = False
    resume: bool = False
    keep_going: bool = False
    deadline: float = math.inf
    jit: tuple[str, ...] = ()
    jit_strategy: str = "auto"

    def record_failure(
        self,
        journal: JournalWriter,
        cell: int,
        error: BaseException,
        *,
        seconds: float = 0.0,
        folder: str | None = None,
    ) -> None:
        """Record that `cell` failed, and raise `error` if the sweep is to stop."""
        error = _as_exception(error)
        trace = traceback.format_exception(type(error), error, _users_part(error.__traceback__))
        message = self.scrub(f"{type(error).__name__}: {error}")
        journal.append(Record(cell, seconds, {}, message, self.scrub("".join(trace)), folder))
        # A result that cannot be stored would waste every later cell too.
        if not self.keep_going or isinstance(error, ResultError):
            labels = describe_cell(self.run.grid.labels_at(cell))
            error.add_note(
                f"In the cell {labels or 'of this sweep'}. Finished cells are kept; go on with "
                f"working_dir={str(self.run.sweep_folder)!r}, resume=True."
            )
            raise error


class Runner:
    """Runs cells one by one. Each is in the journal before the next starts."""

    def __init__(self, job: Job, journal: JournalWriter) -> None:
        self._job = job
        self._journal = journal
        self._read = ResultReader([axis.name for axis in job.run.grid.axes])
        self._running = RunningCell(job.run, resume=job.resume)
        self._chunks = None
        if job.jit:
            from mushin.engine.traced.runner import ChunkRunner

            self._chunks = ChunkRunner(job, journal, self._read)

    def run(self, cells: Iterable[int], report: Report) -> None:
        """Run `cells`, or as many as start before the deadline."""
        job, running, clock = self._job, self._running, time.perf_counter
        with self._surroundings():
            if self._chunks is not None:
                self._chunks.run(cells, report)
                return
            for cell in cells:
                if time.time() > job.deadline:
                    return
                running.cell = cell
                os.chdir(job.start_dir)
                started = clock()
                try:
                    arguments = job.arguments(cell)
                    if job.takes_resume:
                        arguments[RESUME_PARAMETER] = running.resume_point()
                    values = self._read(job.task(**arguments))
                except (Exception, SystemExit) as error:
                    report(0, 1)
                    job.record_failure(
                        self._journal,
                        cell,
                        error,
                        seconds=clock() - started,
                        folder=running.close_folder(),
                    )
                else:
                    record = Record(cell, round(clock() - started, 6), values)
                    if running.folder is not None:
                        record.folder = running.close_folder()
                    self._journal.append(record)
                    report(1, 0)

    @contextmanager
    def _surroundings(self) -> Iterator[None]:
        before = os.getcwd()  # noqa: PTH109
        token = running_cell.set(None if self._job.jit else self._running)
        try:
            os.chdir(self._job.start_dir)
            yield
        finally:
            running_cell.reset(token)
            self._running.close_folder()
            os.chdir(before)


def _as_exception(error: BaseException) -> BaseException:
    """`sys.exit(0)` must not end the program as if the sweep had succeeded."""
    if not isinstance(error, SystemExit):
        return error
    failure = RuntimeError(f"The task called sys.exit({error.code!r}) and returned no result.")
    return failure.with_traceback(error.__traceback__)


def _users_part(trace: TracebackType | None) -> TracebackType | None:
    while trace is not None and trace.tb_frame.f_globals.get("__name__", "").startswith("mushin."):
        trace = trace.tb_next
    return trace
