"""The baseline file: pybench's format, a line of JSON for each benchmark."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock
import msgspec
import numpy as np

from mushin.core.errors import StoreError, UsageError
from mushin.core.files import replacing
from mushin.gate.git import Checkout
from mushin.gate.scores import Scores, Slot

_CONFLICT = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")


class _Line(msgspec.Struct, kw_only=True):
    """Keys that are not here are ignored, and kept until that benchmark is updated."""

    bench: str
    timestamp: str = ""
    git_commit: str | None = None
    git_dirty: bool | None = None
    seeds: list[int]
    n: int | None = None
    scores: dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Baseline:
    """One benchmark's stored scores, where they came from, and the line that holds them."""

    name: str
    timestamp: str
    checkout: Checkout
    scores: Scores
    line: str

    @classmethod
    def of(cls, name: str, scores: Scores, checkout: Checkout) -> "Baseline":
        """A baseline of finite `scores`, made now."""
        by_step: dict[str, dict[str, list[float]]] = {}
        columns = zip(scores.slots, scores.values.T.tolist(), strict=True)
        for slot, values in sorted(columns, key=lambda column: (column[0].step, column[0].metric)):
            step = float(slot.step or 0)
            by_step.setdefault(str(int(step) if step.is_integer() else step), {})[slot.metric] = (
                values
            )
        fields = {
            "bench": name,
            "timestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "git_commit": checkout.commit,
            "git_dirty": checkout.dirty,
            "seeds": scores.seeds,
            "n": len(scores.seeds),
            "scores": by_step,
        }
        return _parse_line(json.dumps(fields, allow_nan=False))


def read(path: Path) -> dict[str, Baseline]:
    """The baselines by name; none if there is no file."""
    try:
        return parse(path.read_bytes(), str(path))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise StoreError(f"Cannot read the baseline file {path}: {error.strerror}.") from error


def parse(content: bytes, source: str) -> dict[str, Baseline]:
    """The baselines in a file's `content`. `source` names it in errors."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{source}, line {number}: this is not UTF-8. Save it as that.") from None
    baselines: dict[str, Baseline] = {}
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not line.strip():
            continue
        try:
            baseline = _parse_line(line.strip())
            if baselines.setdefault(baseline.name, baseline) is not baseline:
                raise ValueError(f"a second baseline for {baseline.name}. Delete one of the two")
        except (ValueError, msgspec.ValidationError) as error:
            raise UsageError(f"{source}, line {number}: {error}.") from None
    return baselines


def _parse_line(line: str) -> Baseline:
    if line.startswith(_CONFLICT):
        raise ValueError("git's conflict markers. Remove them, and keep one line a benchmark")
    try:
        # Unlike msgspec, `json` reads the NaN that pybench writes, so `update` can replace it.
        fields = msgspec.convert(json.loads(line, object_pairs_hook=_unique_keys), _Line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"this is cut short or is no line of JSON ({error.msg}, column {error.colno}). "
            "Restore the file from git, or delete the line to save a new baseline"
        ) from None
    seeds = tuple(fields.seeds)
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is there twice")
    if fields.n not in (None, len(seeds)):
        raise ValueError(f"n is {fields.n}, but there are {len(seeds)} seeds")
    columns = _unique_keys(
        (Slot(metric, _step(step)), values)
        for step, metrics in fields.scores.items()
        for metric, values in metrics.items()
    )
    if not seeds or not columns:
        raise ValueError("there are no scores")
    for slot, values in columns.items():
        if len(values) != len(seeds):
            raise ValueError(f"{slot} has {len(values)} scores for {len(seeds)} seeds")
    slots = tuple(sorted(columns))
    table = np.array([columns[slot] for slot in slots], dtype=np.float64).T
    scores = Scores(seeds, slots, table, np.ones(table.shape, dtype=bool))
    checkout = Checkout(fields.git_commit, fields.git_dirty)
    return Baseline(fields.bench, fields.timestamp, checkout, scores, line)


def _unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    unique: dict[Any, Any] = {}
    for key, value in pairs:
        if key in unique:
            raise ValueError(f"{str(key)!r} is there twice")
        unique[key] = value
    return unique


def _step(key: str) -> float:
    try:
        return msgspec.json.decode(key, type=int | float)
    except msgspec.DecodeError:
        raise ValueError(f"the step {key!r} is no number") from None


def require_writable(path: Path) -> None:
    """Raise, before anything is run for it, if a file at `path` could not be saved."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise StoreError(f"Cannot write a file at {path}. Choose another path.")


def write(path: Path, changes: Mapping[str, Baseline | None]) -> None:
    """Set some benchmarks' baselines, or remove them with None. Other lines stay as they are."""
    path = path.resolve()
    # The lock lies outside the project, where git does not see it.
    lock = f"mushin-{os.getuid()}-{hashlib.sha256(bytes(path)).hexdigest()[:16]}.lock"
    try:
        with filelock.FileLock(Path(tempfile.gettempdir(), lock)):
            baselines = sorted({**read(path), **changes}.items())
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as scratch:
                lines = (f"{baseline.line}\n" for _, baseline in baselines if baseline)
                scratch.write_bytes("".join(lines).encode())
    except OSError as error:
        raise StoreError(f"Cannot save the baseline file {path}: {error}") from error
