"""The ranks after 0 of a job: they run the cells that rank 0 announces, and write nothing."""

import contextlib
import dataclasses
import math
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from mushin.core.record import Record
from mushin.engine.cells import Resume, RunningCell, running_cell
from mushin.engine.job import Job
from mushin.engine.launchers.desk import Desk
from mushin.engine.launchers.errand import open_job
from mushin.engine.launchers.team import Team
from mushin.engine.runner import Runner
from mushin.engine.signature import RESUME_PARAMETER
from mushin.store import curves


def leave(code: int = 1) -> NoReturn:
    """End this process now. An orderly exit would wait for the other ranks."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code)


def arguments_with(job: Job, cell: int, point: Resume) -> dict[str, Any]:
    """A cell's arguments, with the folder and the checkpoint that rank 0 chose."""
    return job.arguments(cell) | ({RESUME_PARAMETER: point} if job.takes_resume else {})


def follow(desk: Desk, team: Team) -> None:
    """Run what rank 0 announces, until it says that the batch is done."""
    (line,) = team.lines
    orders: queue.Queue[tuple[int, Resume] | None] = queue.Queue()
    threading.Thread(target=_listen, args=(line, orders), daemon=True).start()
    messenger: Any = _Messenger(line)
    try:
        job = open_job(desk, team.start_jax)
    except Exception as error:
        messenger.send((desk.scrubber()(f"{type(error).__name__}: {error}"), ""))
    shadow = _Shadow(job)

    def cells() -> Iterator[int]:
        for shadow.cell, shadow.point in iter(orders.get, None):
            yield shadow.cell

    def arguments(cell: int, traced: object = None, /) -> dict[str, Any]:
        running_cell.set(shadow)
        return arguments_with(job, cell, shadow.point)

    def task(**keywords: Any) -> int:
        try:
            job.task(**keywords)
        finally:
            shadow.close_folder()
        return 0  # Only rank 0's result counts, so the others may return anything.

    changes: dict[str, Any] = {"takes_resume": False, "deadline": math.inf}
    own = dataclasses.replace(job, task=task, arguments=arguments, **changes)
    Runner(own, messenger).run(cells(), lambda completed, failed: None)


def _listen(line: Any, orders: queue.Queue[Any]) -> None:
    try:
        for order in iter(line.recv, None):
            orders.put(order)
    except (EOFError, OSError):
        leave()
    orders.put(None)


class _Shadow(RunningCell):
    """The running cell with rank 0's folder, in which it claims and logs nothing."""

    point: Resume

    def __init__(self, job: Job) -> None:
        super().__init__(job.run, resume=job.resume)

    def resume_point(self) -> Resume:
        return self.point

    def open_folder(self) -> Any:
        return self.point.dir

    def open_curves(self, name: str, on_close: Callable[[], None]) -> tuple[Any, list[curves.Row]]:
        # A task may go on from its last logged step, so all ranks must see the same ones.
        self._held.callback(on_close)
        earlier = curves.read_rows(self.point.dir, self.point.attempt - 1)
        shared = name in curves.shared_names(earlier)
        return _Nowhere(), [] if shared else earlier.get(curves.Logger(name, 1), [])


class _Nowhere:
    def append(self, rows: Iterable[curves.Row]) -> None:
        pass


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
