"""A job's side of every launcher: fetch a batch from the desk, run it, and leave word."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from mushin.core.errors import LaunchError
from mushin.engine.job import Job
from mushin.engine.launchers.batch import BatchRunner, Outcome, sendable, without_secrets
from mushin.engine.launchers.desk import Desk
from mushin.engine.launchers.ledger import entries_of
from mushin.store.journal import JournalWriter

_SECONDS_BETWEEN_LOOKS = 1.0

# Cells share a process's working directory and random state, so its threads take turns.
_turn = threading.Lock()
_warm: dict[Path, tuple[BatchRunner, str]] = {}

Opener = Callable[[Desk, str], BatchRunner]
"""Makes a runner that writes to the journal of the given name."""


class _Closed(BaseException):
    """The driver ended the run. A task's `except Exception` must not see this."""


def open_job(desk: Desk, start_jax: Callable[[], None] | None = None) -> Job:
    """Set this process up for the run at `desk`."""
    job = desk.parcel().open(start_jax)
    if not Path(job.start_dir).is_dir():
        raise LaunchError(
            f"A job on {os.uname().nodename} cannot see {job.start_dir}, where the sweep was "
            "started. Start it in a folder that all machines share."
        )
    return job


def _open_runner(desk: Desk, journal: str) -> BatchRunner:
    return BatchRunner(open_job(desk), JournalWriter(desk.run_path, journal))


def run_errand(desk: Desk, number: int, opener: Opener = _open_runner) -> Outcome:
    """Run batch `number`, but for the cells that an earlier attempt at it recorded."""
    desk.check_visible()
    with _turn:
        try:
            runner, journal = _runner_for(desk, opener)
            outcome = _run(desk, number, runner, journal)
        except _Closed:
            return Outcome()
        except Exception as error:
            outcome = Outcome(stop=None if desk.is_closed() else sendable(error))
        if outcome.stop is not None:
            outcome.stop = without_secrets(outcome.stop, desk.scrubber())
        desk.end(number, outcome)
        return outcome


def _runner_for(desk: Desk, opener: Opener) -> tuple[BatchRunner, str]:
    """One runner serves all of a run's batches in a process, with what it has compiled."""
    if desk.run_path not in _warm:
        while _warm:
            _warm.popitem()[1][0].close()
        journal = uuid.uuid4().hex[:12]
        _warm[desk.run_path] = opener(desk, journal), journal
    return _warm[desk.run_path]


def _run(desk: Desk, number: int, runner: BatchRunner, journal: str) -> Outcome:
    paths = (desk.run_path / f"{name}.jsonl" for name in desk.start(number, journal))
    earlier = {each.cell: each.error for p in paths if p.exists() for each in entries_of(p)[0]}
    cells = desk.cells(number)
    due = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def stop_if_closed() -> None:
        nonlocal due
        if time.monotonic() >= due:
            if desk.is_closed():
                raise _Closed
            due = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    try:
        outcome = runner.run([cell for cell in cells if cell not in earlier], stop_if_closed)
    finally:
        runner.sync()
    outcome.failed += sum(earlier.get(cell) is not None for cell in cells)
    return outcome


@contextlib.contextmanager
def minding(desk: Desk, number: int) -> Iterator[None]:
    """In a process made for the job: show life, and end in mid-cell once the desk is closed."""
    done = threading.Event()

    def mind() -> None:
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            # The driver closes the desk on a job's last word, which must not make that job fail.
            if desk.is_closed() and not done.wait(_SECONDS_BETWEEN_LOOKS):
                os._exit(1)
            desk.beat(number)

    threading.Thread(target=mind, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def fail_if_cells_did(outcome: Outcome) -> None:
    """Raise, so that the scheduler shows a failed job."""
    outcome.raise_if_stopped()
    if outcome.failed:
        raise LaunchError(f"{outcome.failed} of this job's cells failed. `mushin show` has why.")
