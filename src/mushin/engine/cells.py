"""The cell that is running, and the folder that it gets if it asks for one."""

import contextlib
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from mushin.core.code import Code, changed_names
from mushin.core.errors import UsageError
from mushin.core.files import sync
from mushin.core.scalars import to_plain
from mushin.store import curves
from mushin.store.checkpoints import attempt_folders, last_checkpoint
from mushin.store.folder import Run, file_name, write_json
from mushin.store.provenance import SUMMARY, read_provenance

_CONFIG = "config.yaml"
_LOCK = ".mushin_lock"


@dataclass(frozen=True)
class Resume:
    """What a task with a `mushin_resume` parameter gets.

    Attributes:
        dir: The cell's folder. A resume gives the same one to the same cell and code.
        is_resume: Whether an earlier attempt had this folder.
        last_ckpt: The latest checkpoint in the folder, or in a folder directly in it: the one with
            the highest number in its name, or else the one written last.
        attempt: 1 the first time, 2 the next.

    Example:
        >>> @mushin.sweep
        ... def experiment(seed, mushin_resume):
        ...     state = restore(mushin_resume.last_ckpt) if mushin_resume.last_ckpt else init(seed)
        ...     return train(state, save_in=mushin_resume.dir)
    """

    dir: Path
    is_resume: bool
    last_ckpt: Path | None
    attempt: int


class RunningCell:
    """The cell that a writer is at. One object serves all its cells, as most ask for nothing.

    Attributes:
        run: The run that the cell is in.
        cell: The cell's position in the run's grid.
        may_resume: Whether the run is a resume.
        folder: The cell's folder, once it was asked for.
    """

    def __init__(self, run: Run, *, resume: bool) -> None:
        self.run = run
        self.cell = -1
        self.folder: Path | None = None
        self.may_resume = resume
        self._attempt = 0
        self._on_disk = False
        self._held = contextlib.ExitStack()
        self._loggers: list[str] = []

    def open_folder(self) -> Path:
        """Make the cell's folder, or take over that of an unfinished attempt."""
        folder = self._open_folder()
        if not self._on_disk:  # Checkpoints may follow, which a resume finds by the summary.
            sync(folder / SUMMARY)
            sync(folder)
            self._on_disk = True
        return folder

    def _open_folder(self) -> Path:
        """The folder, without the wait for the disk, which is long beside a short training."""
        if self.folder is None:
            parent = curves.cell_parent(self.run, self.cell)
            code = curves.cell_code(self.run, self.cell)
            self.folder, self._attempt = self._claim(parent, code)
            config = self.run.grid.config_at(self.cell)
            (self.folder / _CONFIG).write_text(_as_yaml(config), encoding="utf-8")
            own = {"attempt": self._attempt, "code": code}
            self._on_disk = self._attempt > 1
            summary = read_provenance(self.run.path) | own
            write_json(self.folder / SUMMARY, summary, durable=self._on_disk)
        return self.folder

    def resume_point(self) -> Resume:
        """The argument for `mushin_resume`."""
        folder = self.open_folder()
        return Resume(folder, self._attempt > 1, last_checkpoint(folder), self._attempt)

    def open_curves(
        self, name: str, on_close: Callable[[], None]
    ) -> tuple[curves.CurveWriter, list[curves.Row]]:
        """A file for one callback's rows, and the rows of earlier attempts that it continues.

        `on_close` is called when the cell ends, before the file is closed. It must not raise.
        """
        folder = self._open_folder()
        if not self._loggers:
            curves.leave_note(self.run, self.cell, folder, self._attempt)
            self._held.callback(self._loggers.clear)
        self._loggers.append(name)
        logger = curves.Logger(name, self._loggers.count(name))
        earlier = curves.read_rows(folder, self._attempt - 1) if self._attempt > 1 else {}
        if name in curves.shared_names(earlier):
            earlier = {}
            warnings.warn(
                "This cell's last attempt made several MetricsCallbacks with one name, so none "
                "gets its earlier steps back. Give each its own, as in MetricsCallback('fold1').",
                stacklevel=5,
            )
        writer = curves.CurveWriter(folder, self._attempt, len(self._loggers), logger)
        self._held.callback(writer.close)
        self._held.callback(on_close)
        return writer, earlier.get(logger, [])

    def close_folder(self) -> str | None:
        """Let go of the cell's folder, and return its path within the sweep folder."""
        folder, self.folder = self.folder, None
        self._held.close()
        return None if folder is None else folder.relative_to(self.run.sweep_folder).as_posix()

    def _claim(self, parent: Path, code: Code) -> tuple[Path, int]:
        for folder, earlier in attempt_folders(parent).items():
            may_continue = self.may_resume or earlier["run"] == self.run.name  # Slurm requeued it.
            unchanged = not changed_names(earlier["code"], code)
            if may_continue and unchanged and self._lock(folder):
                return folder, earlier["attempt"] + 1
        labels = ",".join(f"{k}={v}" for k, v in self.run.grid.labels_at(self.cell).items())
        folder = parent / file_name(f"{self.run.name}-{labels}")
        folder.mkdir(parents=True, exist_ok=True)
        self._lock(folder)
        return folder, 1

    def _lock(self, folder: Path) -> bool:
        """False if a live process is writing checkpoints there."""
        from filelock import FileLock, Timeout

        try:
            self._held.enter_context(FileLock(folder / _LOCK, blocking=False))
        except Timeout:
            return False
        except (NotImplementedError, OSError):  # Some cluster file systems have no locks.
            pass
        return True


running_cell: ContextVar[RunningCell | None] = ContextVar("running_cell", default=None)


def cell_dir() -> Path:
    """The running cell's own folder, for checkpoints and other files. It is made on first use.

    Example:
        >>> @mushin.sweep
        ... def experiment(seed):
        ...     np.save(mushin.cell_dir() / "weights.npy", train(seed))
        ...     return {"folder": mushin.cell_dir()}
    """
    cell = running_cell.get()
    if cell is None:
        raise UsageError(
            "cell_dir() is for a task that run(...) is running, on the task's own thread and not "
            "under jit=. For one cell, call run with plain values."
        )
    return cell.open_folder()


def _as_yaml(config: dict[str, object]) -> str:
    import yaml

    def plain(label: object) -> object:
        if isinstance(label, list):
            return [plain(each) for each in label]
        return str(label) if isinstance(label, complex) else to_plain(label)

    labels = {name: plain(label) for name, label in config.items()}
    return str(yaml.safe_dump(labels, sort_keys=False, allow_unicode=True))
