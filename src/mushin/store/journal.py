"""Journals: append-only files of records, one for each writer, so that none needs a lock."""

import io
import json
import os
import time
import uuid
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from mushin.core.errors import StoreError
from mushin.core.files import sync
from mushin.core.record import Array, Record
from mushin.core.scalars import objects
from mushin.store.tags import tag, untag

_SLOW_CELL_SECONDS = 0.1
_MOST_UNSYNCED_SECONDS = 1.0
_LEAST_MAPPED_BYTES = 32 << 20

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


class JournalWriter:
    """Appends records to a new journal in `folder`, and their arrays to a file beside it.

    A record has reached the operating system when `append` returns, so it survives the process.
    That of a slow cell has reached the disk, so it survives the machine.
    """

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self._path = folder / f"{name or uuid.uuid4().hex[:12]}.jsonl"
        self._lines: io.FileIO | None = None
        self._arrays: io.FileIO | None = None
        self._arrays_size = 0
        self._last_labels: dict[str, tuple[NDArray[Any], dict[str, Any]]] = {}
        self._sync_due = time.monotonic() + _MOST_UNSYNCED_SECONDS
        self._has_new_file = False
        self._unsynced = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def append(self, *records: Record) -> None:
        """Write `records`, which it takes over and may change."""
        try:
            lines = b"".join([self._line(record) for record in records])
            if self._lines is None:
                self._lines = self._create(self._path)
            _write_all(self._lines, lines)
            self._unsynced = True
            slow = records[0].seconds * len(records) >= _SLOW_CELL_SECONDS
            if slow or time.monotonic() >= self._sync_due:
                self.sync()
        except OSError as error:
            raise StoreError(
                f"Cannot write to {self._path.parent}: {error.strerror}. The cells before this one "
                "are kept. Make room, or copy the sweep folder elsewhere, and run with resume=True."
            ) from error

    def sync(self) -> None:
        """Wait until all that was appended is on the disk."""
        for file in (self._arrays, self._lines):
            if file is not None and self._unsynced:
                os.fsync(file.fileno())
        if self._has_new_file:
            sync(self._path.parent)
        self._has_new_file = self._unsynced = False
        self._sync_due = time.monotonic() + _MOST_UNSYNCED_SECONDS

    def close(self) -> None:
        """Sync and close the files."""
        self.sync()
        for file in (self._arrays, self._lines):
            if file is not None:
                file.close()

    def _create(self, path: Path) -> io.FileIO:
        self._has_new_file = True
        return io.FileIO(path, "x")

    def _line(self, record: Record) -> bytes:
        for value in record.values.values():
            kind = type(value)
            if (kind is float and value - value != 0) or kind is Array or kind is complex:
                record.tagged = True
                record.values = {name: self._tag(each) for name, each in record.values.items()}
                break
        try:
            return _encode(record) + b"\n"
        except UnicodeEncodeError:  # Half an emoji, as in a cut reply, must not cost the cell.
            text = json.dumps(msgspec.to_builtins(record), ensure_ascii=False)
            return text.encode(errors="replace") + b"\n"

    def _tag(self, value: Any) -> Any:
        if type(value) is not Array:
            return tag(value)
        return {
            "dims": value.dims,
            "values": self._store(value.values),
            "labels": list(map(self._store_labels, value.dims, value.labels)),
        }

    def _store_labels(self, dim: str, labels: NDArray[Any] | None) -> dict[str, Any] | None:
        """Most curves have the steps of the one before, and then point to the same bytes."""
        if labels is None:
            return None
        last, stored = self._last_labels.get(dim, (None, {}))
        if last is None or last.dtype != labels.dtype or not np.array_equal(last, labels):
            stored = self._store(labels)
            self._last_labels[dim] = (labels.copy(), stored)
        return stored

    def _store(self, array: NDArray[Any]) -> dict[str, Any]:
        if array.dtype == object:
            return {"shape": array.shape, "items": tag(array.ravel().tolist())}
        if self._arrays is None:
            self._arrays = self._create(self._path.with_suffix(".bin"))
        content = array.ravel().view(np.uint8).data
        offset = self._arrays_size
        _write_all(self._arrays, content)
        self._arrays_size += len(content)
        return {
            "shape": array.shape,
            "dtype": array.dtype.str,
            "offset": offset,
            "crc32": zlib.crc32(content),
        }


def _write_all(file: io.FileIO, content: bytes | memoryview) -> None:
    written = file.write(content)
    while written < len(content):  # The disk is nearly full, or the content is over 2 GB.
        written += file.write(content[written:])


def read_journal(path: Path) -> list[Record]:
    """The whole records of a journal, which may still be growing, oldest first."""
    records = []
    damaged = 0
    with path.open("rb") as lines:
        for line in lines:
            try:
                records.append(_decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                if not line.endswith(b"\n"):  # Torn by a kill, or being written now.
                    break
                damaged += not line.isspace()
    if any(record.tagged for record in records):
        arrays = _ArrayReader(path.with_suffix(".bin"))
        whole = [record for record in records if not record.tagged or arrays.restore(record)]
        damaged += len(records) - len(whole)
        records = whole
    if damaged:
        warnings.warn(
            f"{path} has {damaged} damaged record(s). Their cells count as not run.", stacklevel=2
        )
    return records


class _ArrayReader:
    def __init__(self, path: Path) -> None:
        size = path.stat().st_size if path.exists() else 0
        # Mapped arrays are in memory only once, in the Dataset, but a map holds its file open.
        if size >= _LEAST_MAPPED_BYTES:
            self._content = np.memmap(path, mode="r").data
        else:
            self._content = memoryview(path.read_bytes() if size else b"")
        self._labels: dict[tuple[int, int, str], NDArray[Any]] = {}

    def restore(self, record: Record) -> bool:
        """Turn the record's tags back into values, and tell whether all were intact."""
        try:
            record.values = {name: self._value(each) for name, each in record.values.items()}
        except (ValueError, TypeError, KeyError):
            return False
        record.tagged = False
        return True

    def _value(self, stored: Any) -> Any:
        if type(stored) is not dict or "dims" not in stored:
            return untag(stored)
        labels = tuple(each and self._shared(each) for each in stored["labels"])
        return Array(tuple(stored["dims"]), self._array(stored["values"]), labels)

    def _shared(self, stored: dict[str, Any]) -> NDArray[Any]:
        if "items" in stored:
            return self._array(stored)
        place = (stored["offset"], stored["shape"][0], stored["dtype"])
        if place not in self._labels:
            self._labels[place] = self._array(stored)
        return self._labels[place]

    def _array(self, stored: dict[str, Any]) -> NDArray[Any]:
        shape: Sequence[int] = stored["shape"]
        if "items" in stored:
            return objects(untag(stored["items"])).reshape(shape)
        dtype = np.dtype(stored["dtype"])
        if dtype.hasobject:  # Bytes read as pointers would crash the reader.
            raise ValueError("not an array of numbers or text")
        array: NDArray[Any] = np.ndarray(shape, dtype, self._content, stored["offset"])
        if zlib.crc32(self._content[stored["offset"] :][: array.nbytes]) != stored["crc32"]:
            raise ValueError("the array did not reach the disk")
        return array
