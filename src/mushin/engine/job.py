"""What a process is given to run cells, and what it does when one fails."""

import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from mushin.core.errors import ResultError
from mushin.core.record import Record
from mushin.core.wording import describe_cell
from mushin.engine.arguments import Binder
from mushin.engine.secrets import Scrubber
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
        may_vary: Whether the task's Python may give something else each time that it is traced.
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
    may_vary: bool = False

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
            if isinstance(error, TypeError | ValueError):
                self._hint_at_multirun(error)
            raise error

    def _hint_at_multirun(self, error: BaseException) -> None:
        """`seed=range(5)` is the usual slip, and fails somewhere deep in a library."""
        for each in self.run.grid.fixed:
            label = each.labels[0]
            is_many = isinstance(label, list) or str(label).startswith("range(")
            if is_many and not self.run.grid.axes:
                error.add_note(
                    f"The task got {each.name}={label} as one value. "
                    f"To sweep it, write {each.name}=multirun({label})."
                )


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
