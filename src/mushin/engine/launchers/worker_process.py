"""What runs in a process of `workers=N`: a parcel, and then batch after batch."""

import contextlib
import os
import signal
import threading
import time
from multiprocessing.connection import Connection

from mushin.engine.launchers.batch import BatchRunner, Outcome, sendable
from mushin.store.journal import JournalWriter


def serve(line: Connection, driver: int) -> None:
    """Answer the parcel and each batch with an `Outcome`, until the driver sends `None`."""
    os.set_inheritable(line.fileno(), False)
    threading.Thread(target=_end_with, args=(driver,), daemon=True).start()
    try:
        job = line.recv().open()
        runner = BatchRunner(job, JournalWriter(job.run.path))
        line.send(Outcome())
        for cells in iter(line.recv, None):
            line.send(runner.run(cells))
    except BaseException as error:
        with contextlib.suppress(OSError):
            line.send(Outcome(stop=sendable(error)))
        _end_with(driver)
    runner.close()


def _end_with(driver: int) -> None:
    """However the driver ends, so do this process and those that its cells started."""
    while os.getppid() == driver:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)
