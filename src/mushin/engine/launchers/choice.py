"""Picking the launcher that a run's options ask for."""

from mushin.core.grid import Cells
from mushin.engine.job import Job, Report
from mushin.engine.launchers.serial import run_here
from mushin.engine.options import RunOptions
from mushin.engine.plan import Plan


def launch(plan: Plan, options: RunOptions, job: Job, cells: Cells, report: Report) -> None:
    """Have `cells` run, and return once their records are in the run's folder."""
    if options.workers == 1:
        try:
            run_here(job, cells, report)
        finally:
            for reach in plan.reaches:
                reach.forgive_updates()
        return
    from mushin.engine.launchers.parcel import pack
    from mushin.engine.launchers.workers import run_on_workers

    run_on_workers(job, pack(job, plan.reaches), cells, report, options.workers)
