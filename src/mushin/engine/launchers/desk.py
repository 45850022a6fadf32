"""The folder through which a driver and its jobs talk. It is private, and gone after the run."""

import contextlib
import os
import pickle
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import numpy as np

from mushin.core.errors import LaunchError
from mushin.core.files import replacing
from mushin.core.grid import Cells
from mushin.engine.launchers.batch import Outcome
from mushin.engine.launchers.parcel import Parcel, scrubber_of
from mushin.engine.secrets import Scrubber


@dataclass(frozen=True)
class Loss:
    """Why a job ended before its batch did.

    Attributes:
        kind: `died` is the running cell's doing, as far as anyone can tell. `interrupted` is
            not: time ran out, or the node was taken. `cancelled` is somebody's wish. `shared` is
            the end of a pool of jobs, which any one of them may have caused, and `broken` is such
            an end after which the launcher takes no more jobs.
        cause: What happened, as a sentence without its full stop.
    """

    kind: Literal["died", "interrupted", "cancelled", "shared", "broken"]
    cause: str


@dataclass(frozen=True)
class Desk:
    """Holds the parcel, and for each numbered batch its cells, its start and its end.

    Attributes:
        run_path: The run's folder.
        batches: How many batches the run began with.
        credentials: By the blank that stands for it in the parcel's file, each credential. They
            reach the jobs by another way than the disk.
    """

    run_path: Path
    batches: int
    credentials: dict[str, str] = field(repr=False)

    @classmethod
    def set_up(cls, parcel: Parcel, batches: int) -> Self:
        """Make the folder, with the parcel in it."""
        # A blank is as long as its credential, so the pickle stays whole.
        blanks = {secrets.token_hex(n := len(_raw(each)))[:n]: each for each in parcel.secrets}
        desk = cls(Path(parcel.run), batches, blanks)
        content = pickle.dumps(parcel)
        for blank, credential in blanks.items():
            content = content.replace(_raw(credential), _raw(blank))
        desk.path.mkdir(mode=0o700)
        desk._write("parcel", content)
        return desk

    @property
    def path(self) -> Path:
        """The folder."""
        return self.run_path / "desk"

    def parcel(self) -> Parcel:
        """The parcel, with its credentials."""
        content = (self.path / "parcel").read_bytes()
        for blank, credential in self.credentials.items():
            content = content.replace(_raw(blank), _raw(credential))
        parcel: Parcel = pickle.loads(content)
        return parcel

    def scrubber(self) -> Scrubber:
        """Hides the credentials of the parcel and of this process's environment."""
        return scrubber_of(self.credentials.values())

    def check_visible(self) -> None:
        """Refuse to work where the driver would never see the results."""
        if not self.run_path.is_dir():
            raise LaunchError(
                f"A job on {os.uname().nodename} cannot see {self.run_path.parents[1]}. Give a "
                "working_dir that all machines share under the same path."
            )

    def close(self) -> None:
        """Remove the folder, which tells any job that is left to stop."""
        closed = self.path.rename(self.path.with_suffix(".closed"))
        shutil.rmtree(closed, ignore_errors=True)

    def is_closed(self) -> bool:
        """Whether the driver has ended the run. One that was killed has not."""
        try:
            return self.path.name not in os.listdir(self.run_path)  # noqa: PTH208
        except OSError:  # A file server's hiccup must not end a job.
            return False

    def assign(self, number: int, cells: Cells) -> None:
        """Leave a batch for the job that is told its number."""
        self._write(f"{number}.cells", cells.astype("<i8").tobytes())

    def cells(self, number: int) -> list[int]:
        """A batch's cells."""
        cells: list[int] = np.fromfile(self.path / f"{number}.cells", dtype="<i8").tolist()
        return cells

    def start(self, number: int, journal: str) -> list[str]:
        """Mark a batch as started, and return the journals of earlier attempts at it."""
        with (self.path / f"{number}.started").open("a+") as file:
            file.seek(0)
            earlier = file.read().split()
            file.write(f"{journal}\n")
        return earlier

    def beat(self, number: int) -> None:
        """Show that a started batch's process is alive."""
        with contextlib.suppress(OSError):
            os.utime(self.path / f"{number}.started")

    def last_beat(self, number: int) -> float | None:
        """When a batch last showed life, by the file server's clock; `None` before its start."""
        try:
            return (self.path / f"{number}.started").stat().st_mtime
        except FileNotFoundError:
            return None

    def end(self, number: int, ending: Outcome | Loss) -> None:
        """Say how a batch ended. The last to end tidies up, in case the driver was killed."""
        with contextlib.suppress(FileNotFoundError):  # The driver has closed the desk.
            suffix = "lost" if isinstance(ending, Loss) else "ended"
            self._write(f"{number}.{suffix}", pickle.dumps(ending))
            if self.marked("ended").issuperset(range(self.batches)):
                (self.path / "parcel").unlink()

    def ending(self, number: int) -> Outcome | Loss | None:
        """What a batch said of its end, if anything."""
        for suffix in ("ended", "lost"):
            with contextlib.suppress(FileNotFoundError):
                said: Outcome | Loss = pickle.loads((self.path / f"{number}.{suffix}").read_bytes())
                return said
        return None

    def marked(self, *marks: Literal["started", "ended", "lost"]) -> set[int]:
        """The batches that have one of these marks."""
        names = (name.partition(".") for name in os.listdir(self.path))  # noqa: PTH208
        return {int(number) for number, _, mark in names if mark in marks}

    def _write(self, name: str, content: bytes) -> None:
        with replacing(self.path / name, durable=False) as scratch:
            scratch.touch(mode=0o600)
            scratch.write_bytes(content)


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # As pickle writes it.
