"""Picking the launcher that a run's options ask for."""

from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING

from mushin.core.errors import UsageError
from mushin.core.grid import Cells
from mushin.engine.job import Job, Report
from mushin.engine.launchers.serial import run_here
from mushin.engine.options import RunOptions
from mushin.engine.plan import Plan

if TYPE_CHECKING:
    from mushin.engine.launchers.dispatch import Carrier


def check_launcher(options: RunOptions, task: str) -> "Carrier | ThreadPoolExecutor | None":
    """What carries the cells of a run; `None` is this process or its workers. Nothing starts.

    Raises:
        UsageError: For a launcher or a setting that cannot work.
        MissingExtraError: If the launcher's plugin is not installed.
    """
    launcher, settings = options.launcher, options.launcher_config
    if launcher is None and settings is None:
        return None
    if hasattr(launcher, "get_executor"):  # A Dask client.
        launcher = launcher.get_executor()
    if not isinstance(launcher, Executor):
        carrier = _plugin_carrier(options, task)
    elif settings is not None:
        raise UsageError("launcher_config is for Hydra's launchers. Set up an executor itself.")
    elif isinstance(launcher, ThreadPoolExecutor):
        carrier = launcher
    else:
        from mushin.engine.launchers.executors import ExecutorCarrier

        carrier = ExecutorCarrier(launcher)
    if carrier is not None and options.workers != 1:
        raise UsageError(
            f"workers={options.workers} and a launcher are two ways to run cells side by side. "
            "Leave one out: set workers=1, or launcher=None."
        )
    return carrier


def _plugin_carrier(options: RunOptions, task: str) -> "Carrier | ThreadPoolExecutor | None":
    from mushin.engine.config.launcher import read_launcher
    from mushin.engine.launchers.plugins import PluginCarrier

    plugin = read_launcher(options.launcher, options.launcher_config, task)
    if plugin.name == "basic":
        return None
    if plugin.name not in ("submitit_local", "submitit_slurm"):
        return PluginCarrier(plugin)
    from mushin.engine.launchers.submitting import submitit_carrier

    return submitit_carrier(plugin, jit=bool(options.jit))


def launch(plan: Plan, options: RunOptions, job: Job, cells: Cells, report: Report) -> None:
    """Have `cells` run, and return once their records are in the run's folder."""
    carrier = check_launcher(options, plan.signature.task)
    if isinstance(carrier, ThreadPoolExecutor) or (carrier is None and options.workers == 1):
        try:
            _run_in_this_process(carrier, options, job, cells, report)
        finally:
            for reach in plan.reaches:
                reach.forgive_updates()
        return
    from mushin.engine.launchers.parcel import pack

    parcel = pack(job, plan.reaches)
    if carrier is None:
        from mushin.engine.launchers.workers import run_on_workers

        run_on_workers(job, parcel, cells, report, options.workers)
    else:
        from mushin.engine.launchers.dispatch import dispatch, split
        from mushin.engine.launchers.executors import ExecutorCarrier

        if isinstance(carrier, ExecutorCarrier):
            parcel = parcel.with_environment(job)
        batches = split(cells, options, carrier.most_jobs, carrier.cores)
        dispatch(carrier, job, parcel, batches, report)


def _run_in_this_process(
    threads: Executor | None, options: RunOptions, job: Job, cells: Cells, report: Report
) -> None:
    if threads is None:
        run_here(job, cells, report)
    else:
        from mushin.engine.launchers.dispatch import split
        from mushin.engine.launchers.executors import run_on_threads

        run_on_threads(threads, job, split(cells, options), report)
