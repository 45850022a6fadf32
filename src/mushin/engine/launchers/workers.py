"""`workers=N`: warm processes on this machine, fed batches sized to the cells' duration."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections import deque
from multiprocessing.connection import Pipe, wait

from loky import cpu_count

from mushin.core.errors import LaunchError
from mushin.core.grid import Cells
from mushin.engine.environment import gpu_names
from mushin.engine.job import Job, Report
from mushin.engine.launchers.batch import Outcome
from mushin.engine.launchers.ledger import Ledger
from mushin.engine.launchers.parcel import Parcel
from mushin.store.journal import JournalWriter

_BATCH_SECONDS = 0.2
_EXIT_SECONDS = 5.0
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NPROC",  # XLA's
)
_START = """\
import sys
from multiprocessing.connection import Connection
line = Connection(int(sys.argv[1]))
sys.path[:], sys.argv[:], driver = line.recv()
from mushin.engine.launchers.worker_process import serve
serve(line, driver)
"""


def run_on_workers(job: Job, parcel: Parcel, cells: Cells, report: Report, count: int) -> None:
    """Run `cells` on `count` new processes, or one a core, and leave none behind."""
    # Threads decide how sums round, so a resume's few cells get the share that the others had.
    shares = cpu_count() if count == -1 else count
    count = min(shares, len(cells))
    queue = deque([cells])
    ledger = Ledger(job.run, report)
    # Each process compiles a traced task once, and runs large chunks fastest.
    least = math.ceil(len(cells) / count) if job.jit else 1
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(ledger.read)
        journal = cleanup.enter_context(JournalWriter(job.run.path))

        def start(number: int) -> _Worker:
            worker = _Worker(number, shares)
            cleanup.callback(worker.stop)
            return worker

        busy = [start(number) for number in range(count)]
        for worker in busy:
            worker.send(parcel)
        while busy:
            wait([worker.line for worker in busy], timeout=_BATCH_SECONDS)
            for worker in [each for each in busy if each.has_news()]:
                if not worker.finish():
                    queue.appendleft(worker.bury(job, journal, ledger))
                    busy.remove(worker)
                    if any(map(len, queue)):
                        busy.append(start(worker.number))
                        busy[-1].send(parcel)
                    continue
                batch = _take(queue, least, worker.batch_size, count)
                if len(batch) and time.time() <= job.deadline:
                    worker.submit(batch)
                else:
                    worker.retire()
                    busy.remove(worker)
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
    """One process. A pool fails all its work with one, and loky's replace one that grows."""

    def __init__(self, number: int, count: int) -> None:
        self.number = number
        self.batch_size = 1
        self.line, theirs = Pipe()
        self._batch: Cells | None = None
        self._retired = False
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *flags, "-PXfaulthandler", "-c", _START, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | worker_environment(number, count),
                start_new_session=True,  # Ctrl-C is the driver's, which ends the whole group.
            )
        self.send((sys.path, sys.argv, os.getpid()))

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `finish` finds that it has died.
            self.line.send(message)

    def submit(self, batch: Cells) -> None:
        self._batch = batch
        self.send(batch.tolist())

    def has_news(self) -> bool:
        # A process that a cell forked keeps the line of a dead worker open.
        return self.line.poll() or self._process.poll() is not None

    def finish(self) -> bool:
        """Take in the answer to the last message; false if the process died instead."""
        try:
            outcome: Outcome | None = self.line.recv() if self.line.poll() else None
        except (EOFError, OSError):
            outcome = None
        if outcome is None:
            return False
        self._batch = None
        outcome.raise_if_stopped()
        fitting = _BATCH_SECONDS * (outcome.completed + outcome.failed) / max(outcome.seconds, 1e-6)
        self.batch_size = max(1, int(min(fitting, 8 * self.batch_size)))
        return True

    def retire(self) -> None:
        self._retired = True
        self.send(None)

    def bury(self, job: Job, journal: JournalWriter, ledger: Ledger) -> Cells:
        """Record the cell that the process died in as failed, and return the cells after it."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)  # Python closes the line before it exits.
        self.stop()
        cause = _cause_of_death(self._process.returncode)
        if self._batch is None:
            raise LaunchError(f"A worker died outside any cell: {cause}.")
        ledger.read()
        left = ledger.unrecorded(self._batch)
        if len(left):
            job.record_failure(journal, int(left[0]), LaunchError(f"The worker died: {cause}."))
        return left[1:]

    def stop(self) -> None:
        """Wait for a retired process to exit. Kill any other, and those that it started."""
        if self.line.closed:
            return
        with self.line:
            try:
                if self._retired:
                    self._process.wait()
            finally:
                if not self._retired or self._process.returncode is None:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()


def _cause_of_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "it was killed, as when memory runs out"
    return f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"
