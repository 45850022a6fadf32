"""Running cells: the same few lines in the caller's process, a worker or a cluster job."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mushin.core.record import Record
from mushin.core.returns import ResultReader
from mushin.engine.cells import RunningCell, running_cell
from mushin.engine.job import Job, Report
from mushin.engine.signature import RESUME_PARAMETER
from mushin.store.journal import JournalWriter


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
