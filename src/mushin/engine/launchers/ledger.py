"""Following the journals of a run while other processes write them."""

import time
from pathlib import Path

import msgspec
import numpy as np

from mushin.core.grid import Cells
from mushin.engine.job import Report
from mushin.store.folder import Run

_LEAST_SECONDS_BETWEEN_READS = 0.1


class _Entry(msgspec.Struct, gc=False):
    """The part of a record that says how its cell went."""

    cell: int
    error: str | None = None


_decode = msgspec.json.Decoder(_Entry).decode


class Ledger:
    """Which cells have a record. Each is reported once, whoever wrote it.

    Attributes:
        first_error: That of the first failed cell seen.
    """

    def __init__(self, run: Run, report: Report) -> None:
        self.first_error: str | None = None
        self._folder = run.path
        self._report = report
        self._recorded = bytearray(run.grid.size)
        self._offsets: dict[Path, int] = {}
        self._due = 0.0

    def read(self) -> None:
        """Take in what was appended since the last time."""
        started = time.monotonic()
        counts = [0, 0]
        for path in self._folder.glob("*.jsonl"):
            entries, self._offsets[path] = entries_of(path, self._offsets.get(path, 0))
            for entry in entries:
                if not self._recorded[entry.cell]:
                    self._recorded[entry.cell] = True
                    counts[entry.error is not None] += 1
                    self.first_error = self.first_error or entry.error
        self._report(*counts)
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS_BETWEEN_READS, 10 * (now - started))

    def read_if_due(self) -> None:
        """Read, but for no more than a tenth of the time, as a file server may be slow."""
        if time.monotonic() >= self._due:
            self.read()

    def unrecorded(self, cells: Cells) -> Cells:
        """Those of `cells` that had no record at the last read, in their order."""
        left: Cells = cells[~np.frombuffer(self._recorded, dtype=bool)[cells]]
        return left


def entries_of(journal: Path, offset: int = 0) -> tuple[list[_Entry], int]:
    """The whole lines of a journal from `offset` on, and the offset after them."""
    entries = []
    with journal.open("rb") as lines:
        lines.seek(offset)
        for line in lines:
            try:
                entry = _decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError):  # Torn, or still on its way.
                break
            if not line.endswith(b"\n"):
                break
            entries.append(entry)
            offset += len(line)
    return entries, offset
