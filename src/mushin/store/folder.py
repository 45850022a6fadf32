"""A sweep folder and the runs in it. docs/folder-format.md describes the files."""

import datetime
import itertools
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from mushin.core.code import Code
from mushin.core.errors import StoreError
from mushin.core.files import replacing, sync
from mushin.core.grid import Grid, Parameter
from mushin.core.record import Record
from mushin.store.journal import read_journal
from mushin.store.tags import tag, untag

FORMAT_VERSION = 1
DEFAULT_ROOT = "outputs"

_RUNS = "runs"
_PLAN = "plan.json"
_RUN_NAME = re.compile(r"\d+-[0-9a-f]{6}")


@dataclass(frozen=True)
class Run:
    """One call of `run()`: what it planned. Its records and provenance lie in `path`.

    Attributes:
        path: The run's own folder, inside the sweep's.
        task: The task's name.
        grid: The parameters.
        code: The fingerprint of the task. Values that are code carry their own.
        reused: The runs whose finished cells this one took over.
    """

    path: Path
    task: str
    grid: Grid
    code: Code
    reused: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Its number in the sweep folder, and a suffix that keeps simultaneous runs apart."""
        return self.path.name

    @property
    def number(self) -> int:
        """1 for the first run in a sweep folder."""
        return _number(self.path)

    @property
    def sweep_folder(self) -> Path:
        """The sweep folder."""
        return self.path.parents[1]

    def records(self) -> list[Record]:
        """The records of all its writers. Where a cell was tried twice, a result comes last."""
        journals = sorted(self.path.glob("*.jsonl"))
        records = list(itertools.chain.from_iterable(map(read_journal, journals)))
        if len(journals) > 1:  # Not by the files' times, which a copy of the folder changes.
            records.sort(key=lambda record: record.error is None)
        return records


def _number(path: Path) -> int:
    return int(path.name.partition("-")[0])


def is_sweep_folder(path: Path) -> bool:
    """Whether a run was started in `path`."""
    return bool(run_paths(path))


def run_paths(folder: Path) -> list[Path]:
    """The folders of the runs in a sweep folder, oldest first. No file is read."""
    paths = (plan.parent for plan in (folder / _RUNS).glob(f"*/{_PLAN}"))
    runs = (path for path in paths if _RUN_NAME.fullmatch(path.name))
    return sorted(runs, key=lambda path: (_number(path), path.name))


def read_runs(folder: Path) -> list[Run]:
    """The runs in a sweep folder, oldest first."""
    return [_read_run(path) for path in run_paths(folder)]


def _read_run(path: Path) -> Run:
    plan = read_json(path / _PLAN)
    if plan["format"] > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {plan['format']}, and this mushin reads up to {FORMAT_VERSION}. "
            "Upgrade mushin."
        )
    parameters = (
        Parameter(**each | {"labels": untag(each["labels"])}) for each in plan["parameters"]
    )
    return Run(path, plan["task"], Grid(tuple(parameters)), plan["code"], tuple(plan["reused"]))


def start_run(folder: Path, task: str, grid: Grid, code: Code, reused: tuple[str, ...]) -> Run:
    """Add a run to a sweep folder. Its plan is on the disk before any record needs it."""
    number = max(map(_number, run_paths(folder)), default=0) + 1
    run = Run(folder / _RUNS / f"{number:04}-{uuid.uuid4().hex[:6]}", task, grid, code, reused)
    parameters = [vars(each) | {"labels": tag(list(each.labels))} for each in grid.parameters]
    plan = {"task": task, "reused": reused, "code": code, "parameters": parameters}
    with _writing(folder):
        run.path.mkdir(parents=True)
        write_json(run.path / _PLAN, {"format": FORMAT_VERSION} | plan, indent=0)
        sync(run.path.parent)
    return run


def new_default_folder(task: str) -> Path:
    """Make `outputs/<date>/<time>-<task>`, with a number after it if that is taken."""
    now = datetime.datetime.now()
    day = Path(DEFAULT_ROOT, f"{now:%Y-%m-%d}").absolute()
    name = f"{now:%H-%M-%S}-{file_name(task)}"
    with _writing(day):
        day.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = day / (name if number == 1 else f"{name}-{number}")
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            break
    return folder


def file_name(text: str) -> str:
    """The part of `text` that is safe in a file name on any system and in any shell."""
    return re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", text)[:80].strip("._-")


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to {folder}: {error.strerror}. Give another working_dir."
        ) from error


def write_json(
    path: Path, content: Mapping[str, Any], *, durable: bool = True, indent: int = 2
) -> None:
    """Replace `path` in one step."""
    with replacing(path, durable=durable) as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(content), indent=indent))


def read_json(path: Path) -> dict[str, Any]:
    """A file that `write_json` wrote."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise StoreError(f"{path} is damaged ({error}). Restore it from a copy.") from error
