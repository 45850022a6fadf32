"""The other process's side of a launcher: open the parcel, run a batch, say how it went."""

import pickle
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass

import cloudpickle

from mushin.core.errors import LaunchError
from mushin.engine.compilation import compiling_once
from mushin.engine.environment import describe_machine
from mushin.engine.job import Runner
from mushin.engine.launchers.parcel import Parcel
from mushin.store.journal import JournalWriter
from mushin.store.provenance import write_machine


class RemoteTraceback(Exception):
    """The text of a traceback from another process, shown as an exception's cause."""


@dataclass
class Outcome:
    """How a batch went.

    Attributes:
        completed: How many cells completed.
        failed: How many failed.
        seconds: How long they took.
        stop: If the sweep is to stop, the pickled exception and its traceback.
    """

    completed: int = 0
    failed: int = 0
    seconds: float = 0.0
    stop: tuple[bytes, str] | None = None

    def count(self, completed: int, failed: int) -> None:
        """Count more cells."""
        self.completed += completed
        self.failed += failed

    def raise_if_stopped(self) -> None:
        """Raise here what stopped the batch there."""
        if self.stop is not None:
            raise pickle.loads(self.stop[0]) from RemoteTraceback(f"\n{self.stop[1]}")


class BatchRunner:
    """Runs batches of one run in this process, into a journal of its own."""

    def __init__(self, parcel: Parcel, journal_name: str | None = None) -> None:
        job = parcel.open()
        self._run_path = job.run.path
        self._journal = JournalWriter(job.run.path, journal_name)
        self._runner = Runner(job, self._journal)
        self._introduced = False

    def run(self, cells: Sequence[int]) -> Outcome:
        """Run `cells`. An error that stops the sweep is in the outcome, and is not raised."""
        outcome = Outcome()
        started = time.perf_counter()
        try:
            with compiling_once():
                self._runner.run(cells, outcome.count)
        except Exception as error:
            outcome.stop = _sendable(error)
        outcome.seconds = time.perf_counter() - started
        if not self._introduced and outcome.stop is None:
            write_machine(self._run_path, describe_machine())
            self._introduced = True
        return outcome

    def close(self) -> None:
        """Close the journal."""
        self._journal.close()


def _sendable(error: Exception) -> tuple[bytes, str]:
    trace = "".join(traceback.format_exception(error))
    try:
        packed: bytes = cloudpickle.dumps(error)
        pickle.loads(packed)
    except Exception:  # Many exceptions with arguments of their own do not survive pickling.
        packed = pickle.dumps(LaunchError("".join(traceback.format_exception_only(error)).strip()))
    return packed, trace
