"""Rows that a cell logs while it trains: a file for each callback and attempt, in its folder.

A note in the run's folder points there, so a sweep that logs nothing has nothing to search.
"""

import contextlib
import io
import itertools
import math
import os
import re
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from mushin.core.code import Code
from mushin.core.errors import ResultError, StoreError
from mushin.core.names import STEP
from mushin.core.record import Array, Values
from mushin.core.returns import to_values
from mushin.store.folder import Run, file_name, read_json, write_json
from mushin.store.tags import tag, untag

CURVES_FORMAT = 1

Row = dict[str, Any]
"""A `step`, and the metrics logged with it: plain values, or nested lists of numbers."""

Points = dict[str, dict[Any, Any]]
"""Each metric's values by step."""

_NOTES = "curves"
_FILE = re.compile(r"\.mushin_curves-(\d+)-(\d+)\.jsonl")
_MOST_UNSYNCED_SECONDS = 5.0

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Row).decode


class Logger(NamedTuple):
    """Which of a cell's callbacks: the `number`-th one that was made with this `name`."""

    name: str
    number: int


def cell_parent(run: Run, cell: int) -> Path:
    """Where the folders of a cell lie, whichever run made them."""
    return run.sweep_folder / "cells" / run.grid.identity_of(cell)


def cell_code(run: Run, cell: int) -> Code:
    """The fingerprint of the task, and of those of the cell's values that are code."""
    code = dict(run.code)
    for each in run.grid.parameters:
        own = each.code.get(each.keys[run.grid.positions(each, cell)], {})
        code |= {f"{each.name}: {name}": digest for name, digest in own.items()}
    return code


def leave_note(run: Run, cell: int, folder: Path, attempt: int) -> None:
    """Tell readers of `run` that this attempt at `cell` logs into `folder`."""
    (run.path / _NOTES).mkdir(exist_ok=True)
    note = {"folder": folder.name, "attempt": attempt}
    write_json(run.path / _NOTES / f"{cell}.json", note, durable=False)


def noted_cells(run: Run) -> list[int]:
    """The cells of `run` that made a callback."""
    paths = (run.path / _NOTES).glob("*.json")
    return [int(path.stem) for path in paths if path.stem.isdecimal()]


def read_note(run: Run, cell: int) -> tuple[Path, int] | None:
    """The folder and the attempt of `leave_note`, unless the note did not reach the disk."""
    with contextlib.suppress(OSError, KeyError):
        note = read_json(run.path / _NOTES / f"{cell}.json")
        return cell_parent(run, cell) / file_name(note["folder"]), note["attempt"]
    return None


class CurveWriter:
    """Appends rows to a new file. They have reached the operating system when `append` returns."""

    def __init__(self, folder: Path, attempt: int, position: int, logger: Logger) -> None:
        self._path = folder / f".mushin_curves-{attempt}-{position}.jsonl"
        self._file = io.BufferedWriter(io.FileIO(self._path, "w"))
        self._sync_due = time.monotonic() + _MOST_UNSYNCED_SECONDS
        self.append([{"format": CURVES_FORMAT} | logger._asdict()])

    def append(self, rows: Iterable[Row]) -> None:
        """Write `rows`. Training is worth more than its log, so a full disk only warns."""
        if self._file.closed:
            return
        try:
            for row in rows:
                line = _encode(row) if _is_json(row) else _encode(_each(tag, row))
                self._file.write(line + b"\n")
            self._file.flush()
            if time.monotonic() >= self._sync_due:
                os.fsync(self._file.fileno())
                self._sync_due = time.monotonic() + _MOST_UNSYNCED_SECONDS
        except OSError as error:
            self.close()
            warnings.warn(
                f"Cannot write to {self._path}: {error.strerror}. Training goes on, but if this "
                "cell does not finish, the rest of its curves is lost.",
                stacklevel=2,
            )

    def close(self) -> None:
        """Close the file."""
        with contextlib.suppress(OSError):
            self._file.close()


def _is_json(row: Row) -> bool:
    for value in row.values():
        kind = type(value)
        if kind is not int and (kind is not float or value - value != 0):
            return False
    return True


def _each(convert: Any, row: Row) -> Row:
    return {name: convert(value) for name, value in row.items()}


def read_rows(folder: Path, last_attempt: int) -> dict[Logger, list[Row]]:
    """What each callback held when `last_attempt` last wrote, with earlier attempts' steps."""
    matches = (_FILE.fullmatch(path.name) for path in folder.glob(".mushin_curves-*"))
    files = sorted((int(match[1]), int(match[2]), match[0]) for match in matches if match)
    held: dict[Logger, list[Row]] = {}
    for attempt, group in itertools.groupby(files, key=lambda file: file[0]):
        if attempt > last_attempt:
            break
        logged = dict(each for *_, name in group for each in _read_file(folder / name))
        dropped = shared_names(held) & {logger.name for logger in logged}
        held = {logger: rows for logger, rows in held.items() if logger.name not in dropped}
        for logger, rows in logged.items():
            held[logger] = still_valid(held.get(logger, []), points_of(rows)) + rows
    return held


def shared_names(loggers: Iterable[Logger]) -> set[str]:
    """Names that several callbacks had. A later attempt cannot tell which of them it continues."""
    return {logger.name for logger in loggers if logger.number > 1}


def _read_file(path: Path) -> Iterator[tuple[Logger, list[Row]]]:
    lines = []
    for line in path.read_bytes().splitlines():
        with contextlib.suppress(ValueError, KeyError):  # Torn by a kill, or being written now.
            lines.append(_each(untag, _decode(line)))
    if not lines or STEP in lines[0] or "format" not in lines[0]:
        return
    header, *rows = lines
    if header["format"] > CURVES_FORMAT:
        raise StoreError(
            f"{path} has format {header['format']}, and this mushin reads up to {CURVES_FORMAT}. "
            "Upgrade mushin."
        )
    yield Logger(header["name"], header["number"]), [row for row in rows if STEP in row]


def still_valid(earlier: Sequence[Row], later: Points) -> list[Row]:
    """The rows of earlier attempts, without those of the steps that a later one trained again.

    Each metric ends where the later attempt begins it, so metrics may count steps differently, as
    by batch and by epoch. One that is logged only now and then also ends with the most frequent.
    """
    first = {name: min(values) for name, values in later.items()}

    def redone(name: str, row: Row) -> bool:
        return bool(row[STEP] >= first.get(name, math.inf))

    counts = Counter(name for row in earlier for name in row if name != STEP)
    frequent = max(counts, key=counts.__getitem__, default="")
    its_rows = [at for at, row in enumerate(earlier) if frequent in row]
    cut = next((at for at in its_rows if redone(frequent, earlier[at])), len(earlier))
    starts_over = its_rows[:1] == [cut]
    # Rows from a device are written late, so some after the cut are of steps before it.
    late = [] if starts_over else [row for row in earlier[cut:] if row[STEP] < first[frequent]]
    return [
        {name: value for name, value in row.items() if not redone(name, row)}
        for row in (*earlier[:cut], *late)
    ]


def points_of(rows: Iterable[Row]) -> Points:
    """`rows` by metric."""
    points: Points = {}
    for row in rows:
        for name, value in row.items():
            if name != STEP:
                points.setdefault(name, {})[row[STEP]] = value
    return points


def curve_of(name: str, values: Mapping[Any, Any]) -> Array:
    """One metric's values by step, as a record holds a curve."""
    curve: Array = to_values({STEP: list(values), name: list(values.values())})[name]
    return curve


def read_curves(folder: Path, last_attempt: int) -> Values:
    """The curves of all of a cell's callbacks. Of two with one name, the later one counts."""
    curves = {}
    for rows in read_rows(folder, last_attempt).values():
        for name, values in points_of(rows).items():
            with contextlib.suppress(ResultError):  # A folder always opens.
                curves[name] = curve_of(name, values)
    return curves
