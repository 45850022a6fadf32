"""Finding a cell's folders, and the checkpoints in them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mushin.core.errors import StoreError
from mushin.store.folder import read_json
from mushin.store.provenance import SUMMARY

_CHECKPOINT = re.compile(
    r"\d+|(ckpt|checkpoint|step|epoch)[_=.-]?\d.*"
    r"|.*\.(ckpt|pt|pth|msgpack|safetensors|npz|pkl|joblib|eqx|keras|h5)",
    re.IGNORECASE,
)
_NAMED_BY_STEP = re.compile(r"(?:(?:ckpt|checkpoint|.*step)[_=.-]?)?(?P<step>\d+)", re.IGNORECASE)
_UNFINISHED = re.compile(r"^\.|(^|[._-])(tmp|partial)([._-]|$)")
_ORBAX_MARK = "_CHECKPOINT_METADATA"


def attempt_folders(parent: Path) -> dict[Path, dict[str, Any]]:
    """The folders that one cell has had, newest first, each with its provenance."""
    found = {}
    for summary in sorted(parent.glob(f"*/{SUMMARY}"), reverse=True):
        try:
            found[summary.parent] = read_json(summary)
        except StoreError:  # Where a cell only logged, a power cut can leave it empty.
            if last_checkpoint(summary.parent) is not None:
                raise
    return found


def last_checkpoint(folder: Path) -> Path | None:
    """The latest of `checkpoints_in(folder)`."""
    return max(checkpoints_in(folder), key=checkpoint_order, default=None)


def checkpoint_order(path: Path) -> tuple[bool, list[int], int]:
    """Sorts checkpoints by the numbers in their names, then by age. `last.ckpt` is last."""
    stem = path.name if path.is_dir() else path.stem
    numbers = [int(each) for each in re.findall(r"\d+", stem)]
    return stem in ("last", "latest"), numbers, path.stat().st_mtime_ns


def checkpoint_step(path: Path) -> int | None:
    """The step that a name such as `1000` or `step_1000.npz` gives. An epoch is no step."""
    match = _NAMED_BY_STEP.fullmatch(path.name if path.is_dir() else path.stem)
    return None if match is None else int(match["step"])


def checkpoints_in(folder: Path, *, depth: int = 1) -> Iterator[Path]:
    """The finished checkpoints in a cell's folder, known by their names."""
    for path in folder.iterdir():
        if _UNFINISHED.search(path.name):
            continue
        if _CHECKPOINT.fullmatch(path.name) or (path / _ORBAX_MARK).exists():
            yield path
        elif depth and path.is_dir():
            yield from checkpoints_in(path, depth=depth - 1)
