"""Telling the user, and `mushin ls`, how far a run has got."""

import threading
import time
from pathlib import Path

from mushin.engine.bars import new_bar, someone_is_watching
from mushin.engine.cells import running_cell
from mushin.engine.job import Report
from mushin.store.provenance import write_progress

_SECONDS_BETWEEN_FILES = 2.0


class Progress:
    """Counts cells, on a bar and in the run's folder."""

    def __init__(
        self,
        run_path: Path,
        title: str,
        *,
        total: int,
        finished: int,
        to_run: int,
        show: bool | None,
        watch: Report | None,
    ) -> None:
        self.completed = finished
        self.failed = 0
        self._run_path = run_path
        self._total = total
        if show is None:
            show = running_cell.get() is None and someone_is_watching()
        self._bar = None
        if show and to_run:
            counts = {"initial": finished, "total": finished + to_run}
            self._bar = new_bar(title, unit="cell", postfix="0 failed", **counts)
        self._watch = watch
        self._write("running")
        # A thread, so that quick cells are counted while a long one runs after them.
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)
        self._writer.start()

    def report(self, completed: int, failed: int) -> None:
        """Count more cells."""
        self.completed += completed
        self.failed += failed
        if self._bar is not None:
            if failed:
                self._bar.set_postfix_str(f"{self.failed} failed", refresh=False)
            self._bar.update(completed + failed)
        if self._watch is not None:
            self._watch(completed, failed)

    def close(self, state: str) -> None:
        """End the bar, and leave the last counts."""
        if self._bar is not None:
            self._bar.close()
        self._closing.set()
        self._writer.join()
        self._write(state)

    def _keep_writing(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_FILES):
            if self.completed + self.failed != self._written:
                self._write("running")

    def _write(self, state: str) -> None:
        counts = {"total": self._total, "completed": self.completed, "failed": self.failed}
        write_progress(self._run_path, {"state": state, "updated": time.time()} | counts)
        self._written = counts["completed"] + counts["failed"]
