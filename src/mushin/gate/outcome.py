"""What became of each benchmark, and the exit code of them all."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mushin.core.errors import MushinError
from mushin.gate.tables import Rows
from mushin.gate.verdict import Verdict

Status = Literal["PASS", "FAIL", "NEW", "UPDATED", "REMOVED", "ERROR"]

_MUSHIN = str(Path(__file__).parents[1])


class SeedError(MushinError):
    """A benchmark raised on one of its seeds; `trace` is the user's part of the traceback."""

    def __init__(self, message: str, trace: str) -> None:
        super().__init__(message)
        self.trace = trace


@dataclass(frozen=True)
class Outcome:
    """One entry of the report.

    Attributes:
        name: The benchmark, or a file that could not be imported.
        summary: What stands beside the status.
        moved: For an update, the table of what changed.
        trace: For an error in the user's code, its traceback.
    """

    name: str
    status: Status
    summary: str
    verdict: Verdict | None = None
    notes: tuple[str, ...] = ()
    moved: Rows = field(default_factory=list)
    trace: str = ""
    seconds: float = 0.0

    @classmethod
    def error(cls, name: str, error: BaseException) -> "Outcome":
        """The outcome of a benchmark that raised."""
        if isinstance(error, SeedError):
            return cls(name, "ERROR", str(error).partition("\n")[0], trace=error.trace.rstrip())
        if isinstance(error, MushinError):
            return cls(name, "ERROR", str(error))
        report = traceback.TracebackException.from_exception(error)
        frames = [f for f in report.stack if not f.filename.startswith((_MUSHIN, "<frozen "))]
        report.stack = traceback.StackSummary.from_list(frames)
        headline = f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")
        return cls(name, "ERROR", headline, trace="".join(report.format()).rstrip())


def exit_code(outcomes: Sequence[Outcome]) -> int:
    """2 if anything could not be judged, else 1 if anything regressed, else 0."""
    statuses = {outcome.status for outcome in outcomes}
    return 2 if "ERROR" in statuses else 1 if "FAIL" in statuses else 0
