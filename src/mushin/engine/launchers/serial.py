"""Running cells in the caller's own process."""

from mushin.core.grid import Cells
from mushin.engine.compilation import compiling_once
from mushin.engine.job import Job, Report
from mushin.engine.runner import Runner
from mushin.store.journal import JournalWriter


def run_here(job: Job, cells: Cells, report: Report) -> None:
    """Run `cells` one after another."""
    with compiling_once(), JournalWriter(job.run.path) as journal:
        Runner(job, journal).run(map(int, cells), report)
