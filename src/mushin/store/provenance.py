"""The files that say where, when and from what each run was made."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mushin.core.errors import StoreError
from mushin.store.folder import file_name, read_json, run_paths, write_json

SUMMARY = "mushin_provenance.json"

_PROVENANCE = "provenance.json"
_PROGRESS = "progress.json"


def write_provenance(run_path: Path, provenance: Mapping[str, Any]) -> None:
    """Write a run's provenance, and the sweep folder's summary of all its runs."""
    write_json(run_path / _PROVENANCE, provenance)
    folder = run_path.parents[1]
    write_json(folder / SUMMARY, summarize(run_paths(folder)), durable=False)


def write_machine(run_path: Path, machine: Mapping[str, Any]) -> None:
    """Add a machine that ran cells for a driver in another process."""
    path = run_path / f"machine-{file_name(machine['host'])}.json"
    write_json(path, machine, durable=False)


def read_provenance(run_path: Path) -> dict[str, Any]:
    """A run's provenance. A run killed in its first moment has only its name."""
    provenance = {"run": run_path.name} | _read_if_whole(run_path / _PROVENANCE)
    machines = [_read_if_whole(path) for path in sorted(run_path.glob("machine-*.json"))]
    return provenance | ({"machines": machines} if machines else {})


def summarize(paths: Iterable[Path]) -> dict[str, Any]:
    """The provenance of the last of these runs, with that of each under `runs`."""
    runs = [read_provenance(path) for path in paths]
    return (runs[-1] if runs else {}) | {"runs": runs}


def write_progress(run_path: Path, progress: Mapping[str, Any]) -> None:
    """Leave counts for listings, which read no records. A sweep never stops for want of them."""
    with contextlib.suppress(OSError):
        write_json(run_path / _PROGRESS, progress, durable=False)


def read_progress(run_path: Path) -> dict[str, Any]:
    """`state`, `updated`, and the `total`, `completed` and `failed` cells, as last written."""
    return _read_if_whole(run_path / _PROGRESS)


def _read_if_whole(path: Path) -> dict[str, Any]:
    try:
        return read_json(path)
    except (FileNotFoundError, StoreError):
        return {}
