"""`workers=N`: warm processes on this machine, fed batches sized to the cells' duration."""

import math
import os
import re
import signal
import threading
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count

from mushin.core.errors import LaunchError
from mushin.core.grid import Cells
from mushin.engine.environment import gpu_names
from mushin.engine.job import Job, Report
from mushin.engine.launchers.batch import BatchRunner, Outcome
from mushin.engine.launchers.ledger import Ledger
from mushin.engine.launchers.parcel import Parcel
from mushin.store.journal import JournalWriter

_BATCH_SECONDS = 0.2
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NPROC",  # XLA's
)


def run_on_workers(job: Job, parcel: Parcel, cells: Cells, report: Report, count: int) -> None:
    """Run `cells` on `count` new processes, or one a core, and leave none behind."""
    count = min(cpu_count() if count == -1 else count, len(cells))
    queue = deque([cells])
    ledger = Ledger(job.run, report)
    # Each process compiles a traced task once, and runs large chunks fastest.
    least = math.ceil(len(cells) / count) if job.jit else 1
    with ExitStack() as cleanup:
        cleanup.callback(ledger.read)
        journal = cleanup.enter_context(JournalWriter(job.run.path))
        workers = [_Worker(parcel, worker_environment(number, count)) for number in range(count)]
        for worker in workers:
            cleanup.callback(worker.stop)
        busy: dict[Future[Any], _Worker] = {worker.start(): worker for worker in workers}
        while busy:
            for future in wait(busy, timeout=_BATCH_SECONDS, return_when=FIRST_COMPLETED).done:
                worker = busy.pop(future)
                try:
                    worker.finish(future.result())
                except BrokenProcessPool as error:
                    queue.appendleft(worker.bury(job, error, journal, ledger))
                    busy[worker.start()] = worker
                    continue
                batch = _take(queue, least, worker.batch_size, count)
                if len(batch) and time.time() <= job.deadline:
                    busy[worker.submit(batch)] = worker
                else:
                    busy |= worker.retire()
            ledger.read_if_due()


def _take(queue: deque[Cells], least: int, most: int, workers: int) -> Cells:
    """The next batch. Batches shrink towards the end, so that the workers end together."""
    while len(queue) > 1 and not len(queue[0]):
        queue.popleft()
    size = max(least, min(most, sum(map(len, queue)) // (2 * workers) + 1))
    batch, queue[0] = queue[0][:size], queue[0][size:]
    return batch


def worker_environment(number: int, count: int) -> dict[str, str]:
    """A worker's share of the cores and the GPUs. What the user has set stays."""
    threads = str(max(1, cpu_count() // count))
    defaults = dict.fromkeys(_THREAD_LIMITS, threads) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment = {name: value for name, value in defaults.items() if name not in os.environ}
    everything = ",".join(map(str, range(len(gpu_names()))))
    gpus = [each for each in os.environ.get("CUDA_VISIBLE_DEVICES", everything).split(",") if each]
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[number % len(gpus) :: count])
    return environment


class _Worker:
    """One process, in a pool of its own: a pool that loses a process fails all that it holds."""

    def __init__(self, parcel: Parcel, environment: dict[str, str]) -> None:
        self.batch_size = 1
        self._parcel = parcel
        self._environment = environment
        self._pool: Any = None
        self._batch: Any = None
        self._retired = False

    def start(self) -> Future[Any]:
        self._pool = ProcessPoolExecutor(
            1, initializer=_follow_driver, initargs=(os.getpid(),), env=self._environment
        )
        self._batch = None
        future: Future[Any] = self._pool.submit(_open, self._parcel)
        return future

    def submit(self, batch: Cells) -> Future[Any]:
        self._batch = batch
        future: Future[Any] = self._pool.submit(_run, batch.tolist())
        return future

    def finish(self, outcome: Outcome | None) -> None:
        self._batch = None
        if outcome is not None:
            outcome.raise_if_stopped()
            done = outcome.completed + outcome.failed
            fitting = _BATCH_SECONDS * done / max(outcome.seconds, 1e-6)
            self.batch_size = max(1, int(min(fitting, 8 * self.batch_size)))

    def retire(self) -> dict[Future[Any], "_Worker"]:
        """Have the journal closed, once."""
        retired, self._retired = self._retired, True
        return {} if retired else {self._pool.submit(_close): self}

    def bury(self, job: Job, error: Exception, journal: JournalWriter, ledger: Ledger) -> Cells:
        """Record the cell that the process died in as failed, and return the cells after it."""
        cause = _cause_of_death(error)
        if self._batch is None:
            raise LaunchError(f"A worker died outside any cell: {cause}.") from error
        self.stop()
        ledger.read()
        left = ledger.unrecorded(self._batch)
        if len(left):
            job.record_failure(journal, int(left[0]), LaunchError(f"The worker died: {cause}."))
        return left[1:]

    def stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=not self._retired)


def _cause_of_death(error: Exception) -> str:
    code = re.search(r"exit codes of the workers are \{(.*?)\}", str(error))
    if code is None:
        return str(error)
    return code[1] + (", as when memory runs out" if "SIGKILL" in code[1] else "")


# The rest runs in the worker.

_runner: BatchRunner


def _follow_driver(driver: int) -> None:
    """Leave Ctrl-C to the driver, and end with it, however it ends."""

    def watch() -> None:
        while os.getppid() == driver:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)  # `SIG_IGN` would pass to the task's children.
    threading.Thread(target=watch, daemon=True).start()


def _open(parcel: Parcel) -> None:
    global _runner
    job = parcel.open()
    _runner = BatchRunner(job, JournalWriter(job.run.path))


def _run(cells: list[int]) -> Outcome:
    return _runner.run(cells)


def _close() -> None:
    _runner.close()
