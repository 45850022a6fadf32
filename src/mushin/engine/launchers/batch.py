"""The other process's side of a launcher: run a batch, and say how it went."""

import contextlib
import pickle
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cloudpickle

from mushin.core.errors import LaunchError
from mushin.engine.compilation import compiling_once
from mushin.engine.environment import describe_machine
from mushin.engine.job import Job
from mushin.engine.runner import Runner
from mushin.engine.secrets import HIDDEN, Scrubber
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

    def raise_if_stopped(self) -> None:
        """Raise here what stopped the batch there."""
        if self.stop is not None:
            raise pickle.loads(self.stop[0]) from RemoteTraceback(f"\n{self.stop[1]}")


class BatchRunner:
    """Runs batches of one run in this process.

    Attributes:
        job: What it runs.
        cache: Whether to use this machine's compilation cache. The ranks of one job must not:
            they compile together, and would wait for ever for one that found the program there.
    """

    def __init__(self, job: Job, journal: JournalWriter, *, cache: bool = True) -> None:
        self.job = job
        self.cache = cache
        self._journal = journal
        self._runner = Runner(job, journal)
        self._introduced = False

    def run(self, cells: Sequence[int], between: Callable[[], None] = lambda: None) -> Outcome:
        """Run `cells`. An error that stops the sweep is in the outcome, and is not raised.

        Args:
            cells: The batch.
            between: Called after each completed cell is recorded.
        """
        outcome = Outcome()

        def report(completed: int, failed: int) -> None:
            outcome.completed += completed
            outcome.failed += failed
            if not failed:
                between()

        started = time.perf_counter()
        try:
            with compiling_once() if self.cache else contextlib.nullcontext():
                self._runner.run(cells, report)
        except Exception as error:
            outcome.stop = sendable(error)
        outcome.seconds = time.perf_counter() - started
        if not self._introduced and outcome.stop is None:
            write_machine(self.job.run.path, describe_machine())
            self._introduced = True
        return outcome

    def sync(self) -> None:
        """Wait until the records are on the disk, where other machines see them."""
        self._journal.sync()

    def close(self) -> None:
        """Close the journal."""
        self._journal.close()


def sendable(error: BaseException) -> tuple[bytes, str]:
    """`error` pickled, or else a `LaunchError` with its text, and its traceback."""
    trace = "".join(traceback.format_exception(error))
    try:
        packed: bytes = cloudpickle.dumps(error)
        pickle.loads(packed)
    except Exception:  # Many exceptions with arguments of their own do not survive pickling.
        packed = pickle.dumps(LaunchError("".join(traceback.format_exception_only(error)).strip()))
    return packed, trace


def without_secrets(stop: tuple[bytes, str], scrub: Scrubber) -> tuple[bytes, str]:
    """What `sendable` gave, fit to be written."""
    packed, trace = stop
    if HIDDEN in scrub(packed.decode(errors="replace")):
        text = "".join(traceback.format_exception_only(pickle.loads(packed)))
        packed = pickle.dumps(LaunchError(scrub(text.strip())))
    return packed, scrub(trace)
