"""Finding the sweeps under a folder, from each run's provenance and progress alone."""

import datetime
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mushin.core.errors import MushinError, UsageError
from mushin.store.folder import run_paths
from mushin.store.provenance import read_progress, read_provenance
from mushin.store.tags import untag

MOST_FOLDERS = 200_000
PARTS_OF_A_SWEEP = frozenset({"runs", "cells"})

_NEVER_RESULTS = ("__pycache__", "node_modules", "site-packages")
_FRESH_SECONDS = 10


@dataclass(frozen=True)
class Listed:
    """A sweep, as its latest run describes it.

    Attributes:
        path: The sweep folder.
        run: The name of the latest run.
        shares_folder: Whether the folder holds other sweeps too.
        task: The task's name, or `None` if the provenance is lost.
        started: When the run started, in ISO 8601.
        axes: The length of each axis.
        fixed: The parameters that are not swept.
        state: As `state_of` gives it.
        total: The run's cells, or `None` if it left no count.
        completed: Those with a result. Until a run ends, the count may lag behind.
        failed: Those that failed.
        silent_seconds: For a run that is said to be running, the age of its last count.
        host: Where the run was started.
        tags: The tags of all the sweep's runs.
        notes: The latest notes.
    """

    path: Path
    run: str
    shares_folder: bool
    task: str | None
    started: str | None
    axes: dict[str, int]
    fixed: dict[str, Any]
    state: str
    total: int | None
    completed: int
    failed: int
    silent_seconds: float | None
    host: str | None
    tags: list[str]
    notes: str | None


def list_sweeps(
    root: Path, *, tags: tuple[str, ...] = (), may_read: Callable[[Path], bool] | None = None
) -> list[Listed]:
    """The sweeps in and below `root` that have all of `tags`, the newest first.

    `may_read` is asked of each folder before anything in it is read.
    """
    if not root.is_dir():
        raise UsageError(f"There is no folder {root}. Give one that has sweeps in or below it.")
    sweeps = []
    for folder, runs in _sweep_folders(root, may_read or (lambda _: True)):
        try:
            sweeps += _sweeps_in(folder, runs)
        except (OSError, MushinError) as error:
            _leave_out(folder, error)
    tagged = (sweep for sweep in sweeps if set(tags) <= set(sweep.tags))
    return sorted(tagged, key=lambda sweep: (sweep.started or "", sweep.path), reverse=True)


def _sweep_folders(
    root: Path, may_read: Callable[[Path], bool]
) -> Iterator[tuple[Path, list[Path]]]:
    # Links come last, so that a sweep is listed under its own name and not as `latest`.
    folders, links, seen = [root], list[Path](), set[tuple[int, int]]()
    while folders or links:
        folder = (folders or links).pop()
        try:
            identity = folder.stat()
            if (identity.st_dev, identity.st_ino) in seen or not may_read(folder):
                continue
            seen.add((identity.st_dev, identity.st_ino))
            with os.scandir(folder) as entries:
                below = {each.name: each.is_symlink() for each in entries if _is_folder(each)}
            runs = run_paths(folder) if "runs" in below else []
        except (OSError, MushinError) as error:
            _leave_out(folder, error)
            continue
        if len(seen) + len(folders) > MOST_FOLDERS:
            raise UsageError(f"{root} has over {MOST_FOLDERS:,} folders. Give one inside it.")
        if runs:
            yield folder, runs
        for name, is_link in below.items():
            if not (runs and name in PARTS_OF_A_SWEEP):
                (links if is_link else folders).append(folder / name)
            elif name == "runs":  # As with working_dir="." beside working_dir="runs/first".
                folders += filter(Path.is_dir, set((folder / name).iterdir()) - set(runs))


def _leave_out(folder: Path, error: Exception) -> None:
    warnings.warn(
        f"{folder} is left out: {getattr(error, 'strerror', None) or error}", stacklevel=2
    )


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.name[0] != "." and entry.name not in _NEVER_RESULTS and entry.is_dir()
    except OSError:  # A link that leads back to itself.
        return False


def _sweeps_in(folder: Path, runs: list[Path]) -> list[Listed]:
    groups: dict[object, list[dict[str, Any]]] = {}
    for provenance in map(read_provenance, runs):
        fixed = frozenset((name, repr(label)) for name, label in _fixed(provenance).items())
        key = (provenance.get("task"), frozenset(provenance.get("axes", ())), fixed)
        groups.setdefault(key, []).append(provenance)
    return [_listed(folder, group, shares_folder=len(groups) > 1) for group in groups.values()]


def _fixed(provenance: Mapping[str, Any]) -> dict[str, Any]:
    axes, config = provenance.get("axes", ()), provenance.get("config", {})
    return {name: untag(label) for name, label in config.items() if name not in axes}


def _listed(folder: Path, runs: list[dict[str, Any]], *, shares_folder: bool) -> Listed:
    latest = runs[-1]
    progress = read_progress(folder / "runs" / latest["run"])
    state = state_of(latest, progress)
    return Listed(
        path=folder,
        run=latest["run"],
        shares_folder=shares_folder,
        task=latest.get("task"),
        started=latest.get("started"),
        axes=latest.get("axes", {}),
        fixed=_fixed(latest),
        state=state,
        total=progress.get("total"),
        completed=progress.get("completed", 0),
        failed=progress.get("failed", 0),
        silent_seconds=_silence(latest, progress) if state == "running" else None,
        host=latest.get("host"),
        tags=list(dict.fromkeys(tag for run in runs for tag in run.get("tags", ()))),
        notes=next((run["notes"] for run in reversed(runs) if run.get("notes")), None),
    )


def state_of(provenance: Mapping[str, Any], progress: Mapping[str, Any]) -> str:
    """How a run stands.

    It is `finished`; `partial`, if it ended as asked with cells to go; `stopped`, by an error or
    Ctrl-C; `killed`, if its process on this machine is gone; `running`; or `unknown`.
    """
    state = progress.get("state")
    if state == "finished":
        done = progress["completed"] + progress["failed"] >= progress["total"]
        return "finished" if done else "partial"
    if state == "stopped":
        return "stopped"
    if provenance.get("finished") or "started" not in provenance:
        return "unknown"
    # A container may share the host's name and not its processes: fresh news outweighs the pid.
    is_fresh = _silence(provenance, progress) < _FRESH_SECONDS
    return "killed" if not is_fresh and _is_gone(provenance) else "running"


def _silence(provenance: Mapping[str, Any], progress: Mapping[str, Any]) -> float:
    started = datetime.datetime.fromisoformat(provenance["started"]).timestamp()
    return max(time.time() - float(progress.get("updated", started)), 0.0)


def _is_gone(provenance: Mapping[str, Any]) -> bool:
    # On Windows, signal 0 is Ctrl-C.
    if os.name != "posix" or provenance.get("host") != platform.node():
        return False
    try:
        os.kill(provenance["pid"], 0)
    except ProcessLookupError:
        return True
    except PermissionError:  # Another user's.
        pass
    return False
