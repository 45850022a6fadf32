"""The rows behind a `MetricsCallback`: checked, kept, and written to the running cell's folder."""

import contextlib
import itertools
import math
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mushin.core.errors import ResultError, UsageError
from mushin.core.names import STEP
from mushin.core.scalars import PLAIN, to_numpy
from mushin.engine.cells import running_cell
from mushin.store.curves import CurveWriter, Points, Row, points_of, still_valid

# A thread that woke for each row would take the GIL from a fast training loop at each step.
_GATHER_SECONDS = 0.02

_tokens = itertools.count(1)
_books: "weakref.WeakValueDictionary[int, Logbook]" = weakref.WeakValueDictionary()
_books_lock = threading.Lock()


class Logbook:
    """Takes rows from any thread. What is wrong with one is raised by the next `check`.

    Attributes:
        token: Stands for this logbook in a compiled program. No other ever has it.
        cell: The running cell's writer, if the logbook was made in one.
        closed: Whether that cell has ended.
        compiled: Whether a compiled program has sent a row.
        known_names: The metrics whose names were checked.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.cell = running_cell.get()
        self.closed = False
        self.compiled = False
        self.known_names: set[str] = set()
        self._points: Points = {}
        self._joined: Points | None = None
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._earlier: list[Row] = []
        self._writer: CurveWriter | None = None
        self._error: Exception | None = None
        self._lock = threading.Lock()
        self._waiting: deque[Row] = deque()
        self._fetch_is_due = False
        self._hurry = threading.Event()
        self._fetcher: ThreadPoolExecutor | None = None
        if self.cell is not None:
            self._writer, self._earlier = self.cell.open_curves(name, self._close)
        with _books_lock:
            self.token = next(_tokens)
            _books[self.token] = self

    def add(self, logged: Row) -> None:
        """Keep the values of one `log` call. This waits for any that a device is computing."""
        try:
            rows = _rows_in(logged)
            with self._lock:
                self._joined = None
                for row in rows:
                    self._keep(row)
                if self._writer is not None:
                    self._writer.append(rows)
        except Exception as error:  # Raised in a compiled program, it would break JAX's runtime.
            self._error = self._error or error

    def add_later(self, logged: Row) -> None:
        """Let another thread wait for the device, so that a row is stored once it exists."""
        self._waiting.append(logged)
        if not self._fetch_is_due:
            self._fetch_is_due = True
            self._fetcher = self._fetcher or ThreadPoolExecutor(1, "mushin-metrics")
            self._fetcher.submit(self._fetch, _GATHER_SECONDS)

    def _fetch(self, delay: float) -> None:
        self._hurry.wait(delay)
        self._fetch_is_due = False  # Before the count, so that no row is left waiting.
        for _ in range(len(self._waiting)):
            self.add(self._waiting.popleft())

    def flush(self) -> None:
        """Wait for every row that is on its way."""
        if self._fetcher is not None:
            self._hurry.set()
            self._fetcher.submit(self._fetch, 0).result()
            self._hurry.clear()
        wait_for_compiled_rows()

    def check(self) -> None:
        """Raise what went wrong with a row since the last check."""
        if self._error is not None:
            error, self._error = self._error, None
            raise error

    def points(self) -> Points:
        """All that arrived, after the steps of earlier attempts that were not trained again."""
        with self._lock:
            if self._joined is None:
                kept = still_valid(self._earlier, self._points) if self._earlier else []
                self._joined = points_of(kept)
                for name, values in self._points.items():
                    self._joined.setdefault(name, {}).update(values)
            return self._joined

    def _keep(self, row: Row) -> None:
        step = row[STEP]
        for name, value in row.items():
            if name == STEP:
                continue
            shape = np.shape(value) if type(value) is list else ()
            if self._shapes.setdefault(name, shape) != shape:
                raise ResultError(
                    f"{name!r} was logged with shape {self._shapes[name]}, and at step {step} "
                    f"with shape {shape}. Give them different names."
                )
            before = self._points.setdefault(name, {}).setdefault(step, value)
            if before is not value and before != value and repr(before) != repr(value):  # NaN
                raise ResultError(
                    f"{name!r} was logged twice at step {step}, as {before} and {value}. Count "
                    "steps on across epochs, average over vmap or devices before logging, and "
                    "make a new MetricsCallback for each training."
                )

    def _close(self) -> None:
        with contextlib.suppress(Exception):  # The task has met its device's error already.
            self.flush()
        with self._lock:
            self.closed, self._writer = True, None
        if self._fetcher is not None:
            self._fetcher.shutdown()
            self._fetcher = None


def find(token: int) -> Logbook | None:
    """The logbook with this token, if it still exists."""
    return _books.get(token)


_compiled_rows_expected = threading.Event()


def expect_compiled_rows() -> None:
    """Note that a program logs. Until one does, nobody needs to wait for JAX."""
    _compiled_rows_expected.set()


def wait_for_compiled_rows() -> None:
    """Wait until the programs that this thread started have logged."""
    if _compiled_rows_expected.is_set():
        import jax

        with contextlib.suppress(RuntimeError):  # JAX raises an old failure here again and again.
            jax.effects_barrier()


def deliver(token: int, logged: Row) -> None:
    """Take a row from a compiled program, which may be older than the callback in use."""
    book = find(token)
    if book is not None and not book.closed:
        book.compiled = True
        book.add(logged)
        if book.cell is not None:
            return
    with _books_lock:
        newer = [each for each in _books.values() if each.token > token and not each.closed]
    for each in newer:
        if book is None or book.closed or each.cell is not None:
            each._error = each._error or UsageError(
                "A jitted function logs to an earlier MetricsCallback: JAX compiled it with that "
                "one, and does not see that the variable changed. Pass the callback to the "
                "function as an argument, as in train_step(model, batch, step, metrics)."
            )


def _rows_in(logged: Row) -> list[Row]:
    """The rows of one `log` call, in plain values: several if `step` is an array."""
    row = {
        name: value if type(value) in PLAIN else to_numpy(value).tolist()
        for name, value in logged.items()
    }
    rows = list(_by_step(row)) if type(row[STEP]) is list else [row]
    for each in rows:
        step = each[STEP]
        if type(step) is not int and (type(step) is not float or not math.isfinite(step)):
            raise ResultError(f"A step must be a finite number, but log got {step!r}.")
    return rows


def _by_step(columns: Row) -> Iterator[Row]:
    count = len(columns[STEP])
    for name, column in columns.items():
        if type(column) is not list or len(column) != count:
            raise ResultError(
                f"log got {count} steps, and {name!r} with shape {np.shape(column)}. "
                "Give it one value for each step."
            )
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, values, strict=True))
