"""Any `concurrent.futures.Executor` as a launcher."""

import os
import sys
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from mushin.core.errors import LaunchError, UsageError
from mushin.core.grid import Cells
from mushin.engine.compilation import compiling_once
from mushin.engine.job import Job, Report
from mushin.engine.launchers.desk import Desk, Loss
from mushin.engine.launchers.dispatch import MOST_JOBS
from mushin.engine.launchers.errand import run_errand
from mushin.engine.runner import Runner
from mushin.store.journal import JournalWriter


class ExecutorCarrier:
    """Carries batches to an executor's processes. The executor stays the caller's, and open."""

    cores: int | None = None
    most_jobs = MOST_JOBS

    def __init__(self, executor: Executor) -> None:
        if _would_fork_jax(executor):
            raise UsageError(
                "This ProcessPoolExecutor forks, and JAX hangs in a process forked after its "
                'first use. Pass it mp_context=multiprocessing.get_context("spawn"), or use '
                "workers= in its place."
            )
        self._executor = executor
        self._futures: dict[int, Future[Any]] = {}

    def send(self, desk: Desk, numbers: Sequence[int], *, alone: bool = False) -> None:
        """Submit each batch."""
        for number in numbers:
            try:
                self._futures[number] = self._executor.submit(run_errand, desk, number)
            except Exception as error:
                self._futures[number] = Future()
                self._futures[number].set_exception(BrokenExecutor(error))

    def losses(self, waiting: Collection[int]) -> dict[int, Loss]:
        """The batches whose future is done."""
        done = (number for number in waiting if self._futures[number].done())
        losses = {number: _loss(self._futures[number]) for number in done}
        if broken := next(
            (each for each in losses.values() if each and each.kind == "broken"), None
        ):
            return dict.fromkeys(waiting, broken)
        return {number: loss for number, loss in losses.items() if loss is not None}

    def cancel(self, unfinished: Collection[int]) -> None:
        """Cancel what has not started. A running batch stops after its cell."""
        for number in self._futures.keys() & unfinished:
            self._futures[number].cancel()

    def close(self) -> None:
        """Let go of the futures."""
        self._futures.clear()


def _would_fork_jax(executor: Any) -> bool:
    if not isinstance(executor, ProcessPoolExecutor) or executor._processes:
        return False
    bridge = sys.modules.get("jax._src.xla_bridge")
    forks = executor._mp_context is not None and executor._mp_context.get_start_method() == "fork"
    return forks and bridge is not None and bridge.backends_are_initialized()


def _loss(future: Future[Any]) -> Loss | None:
    if future.cancelled():
        return Loss("cancelled", "The executor cancelled the job")
    error = future.exception()
    if error is None:
        return None
    if isinstance(error, LaunchError):
        raise error
    text = f"{type(error).__name__}: {error}".rstrip(".")
    if isinstance(error, BrokenExecutor):
        return Loss("broken", f"The executor takes no more jobs ({text})")
    return Loss("died", f"The executor lost the job ({text})")


class _Stopped(BaseException):
    """Another thread's cell failed, or the user pressed Ctrl-C."""


def run_on_threads(executor: Executor, job: Job, batches: Sequence[Cells], report: Report) -> None:
    """Run batches on threads of this process. Nothing is pickled."""
    stop, lock, own = threading.Event(), threading.Lock(), threading.local()

    def count(completed: int, failed: int) -> None:
        with lock:
            report(completed, failed)
        if stop.is_set() and not failed:
            raise _Stopped

    def run(cells: Cells) -> None:
        if stop.is_set():
            return
        try:
            if not hasattr(own, "runner"):
                with lock:
                    own.runner = Runner(job, journals.enter_context(JournalWriter(job.run.path)))
            own.runner.run(cells.tolist(), count)
        except _Stopped:
            pass
        except BaseException:
            stop.set()
            raise

    futures: list[Future[None]] = []
    # What the process has only one of is set once and put back once, when no thread needs it.
    with compiling_once(), ExitStack() as journals:
        journals.callback(os.chdir, job.start_dir)
        try:
            futures.extend(executor.submit(run, cells) for cells in batches)
            for future in futures:
                future.result()
        finally:
            stop.set()
            wait([future for future in futures if not future.cancel()])
