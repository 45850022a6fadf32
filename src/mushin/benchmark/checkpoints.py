"""Knowing which model a checkpoint holds, so that none stands in for another."""

import hashlib
import inspect
import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mushin.core.code import Code, changed_names
from mushin.core.errors import ResultError, StoreError
from mushin.core.wording import describe_cell
from mushin.engine.cells import RunningCell
from mushin.engine.fingerprint.content import hash_parts
from mushin.engine.signature import RESUME_PARAMETER
from mushin.store.folder import read_json, write_json

FORMAT = 1
_FOLDER = "trained"
OWN_PATH = "Give each its own path, such as mushin.cell_dir() / 'model'."

one_at_a_time: ContextVar[bool] = ContextVar("one_at_a_time", default=False)
"""True in cells that the caller's own thread runs. Workers do not see it set."""


@dataclass(frozen=True)
class Checkpoint:
    """A model on disk.

    Attributes:
        cell: Whose it is, as `method='cnn', seed=0`.
        path: As the user gave it.
        digest: Of its content; empty if nothing is at the path, as with a URL.
        alone: Whether no other cell was training beside it.
    """

    cell: str
    path: str | os.PathLike[str]
    digest: str
    alone: bool = True

    @classmethod
    def at(cls, cell: str, path: Any, *, alone: bool = True) -> "Checkpoint":
        """What is at `path` now."""
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ResultError(
                f"Expected the path of a checkpoint for {cell}, got {type(path).__name__}. "
                "Save the model and return its path; for models in memory, use compare."
            )
        return cls(cell, path, _digest(Path(path)), alone)

    @property
    def place(self) -> str:
        """The same for all spellings of the path."""
        return str(Path(self.path).resolve()) if self.digest else os.fspath(self.path)


def _digest(path: Path) -> str:
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on an overlong name.)
        return ""
    parts = []
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file() and not file.name.startswith(("mushin_", ".mushin_")):
            with file.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").hexdigest()
            parts.append((file.relative_to(path).as_posix(), content))
    return hash_parts(parts)


def refuse_stand_ins(checkpoints: Iterable[Checkpoint]) -> None:
    """Raise if two cells may have got one model through the same path."""
    by_place: dict[str, list[Checkpoint]] = {}
    for ours in checkpoints:
        for theirs in by_place.setdefault(ours.place, []):
            both = f"{theirs.cell} and {ours.cell} both have the checkpoint {ours.place}"
            if theirs.digest == ours.digest:
                raise ResultError(f"{both}, so one model would count as two. {OWN_PATH}")
            if not (theirs.alone and ours.alone):
                raise ResultError(
                    f"{both}, and workers may have overwritten one with the other. {OWN_PATH}"
                )
        by_place[ours.place].append(ours)


def trained(train_fn: Callable[..., Any], seed: Any, cell: RunningCell) -> Checkpoint:
    """The cell's checkpoint: on a resume, an intact one that the same code made; else a new one.

    Each training leaves a note of its own, apart from the cell's result. So neither a crash in
    the evaluation nor a change of metrics or test data costs the training.
    """
    grid, folder = cell.run.grid, cell.run.sweep_folder / _FOLDER
    method, seeds = grid.axes
    key = method.keys[grid.positions(method, cell.cell)]
    identity = hash_parts(key, seeds.keys[grid.positions(seeds, cell.cell)])
    code, label = method.code.get(key, {}), describe_cell(grid.labels_at(cell.cell))
    if cell.may_resume and (earlier := _intact(folder, identity, code)):
        return earlier

    checkpoint = Checkpoint.at(label, _train(train_fn, seed, cell), alone=one_at_a_time.get())
    note = {
        "format": FORMAT,
        "cell": label,
        "path": os.fspath(checkpoint.path),
        "is_text": isinstance(checkpoint.path, str),
        "digest": checkpoint.digest,
        "alone": checkpoint.alone,
        "code": code,
    }
    ending = f"{hash_parts(cell.run.name, checkpoint.place)}.json"
    folder.mkdir(exist_ok=True)
    write_json(folder / f"{identity}-{ending}", note)
    refuse_stand_ins(_read(path)[0] for path in sorted(folder.glob(f"*-{ending}")))
    return checkpoint


def _train(train_fn: Callable[..., Any], seed: Any, cell: RunningCell) -> Any:
    parameters = inspect.signature(train_fn).parameters
    extra = {RESUME_PARAMETER: cell.resume_point()} if RESUME_PARAMETER in parameters else {}
    by_name = "seed" in parameters and parameters["seed"].kind != inspect.Parameter.POSITIONAL_ONLY
    return train_fn(seed=seed, **extra) if by_name else train_fn(seed, **extra)


def _intact(folder: Path, identity: str, code: Code) -> Checkpoint | None:
    notes = sorted(folder.glob(f"{identity}-*.json"), key=lambda path: -path.stat().st_mtime)
    for path in notes:
        checkpoint, its_code = _read(path)
        shared = len(list(folder.glob(f"*-{path.name.partition('-')[2]}"))) > 1
        suspect = shared and not checkpoint.alone
        same_code = not changed_names(its_code, code)
        if same_code and not suspect and _digest(Path(checkpoint.path)) == checkpoint.digest:
            return checkpoint
    return None


def _read(path: Path) -> tuple[Checkpoint, Code]:
    note = read_json(path)
    if note["format"] > FORMAT:
        raise StoreError(f"A newer mushin wrote {path}. Upgrade to resume this study.")
    given = note["path"] if note["is_text"] else Path(note["path"])
    return Checkpoint(note["cell"], given, note["digest"], note["alone"]), note["code"]
