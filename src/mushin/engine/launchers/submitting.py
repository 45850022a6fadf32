"""`submitit_slurm` and `submitit_local`.

The plugin gives the settings, and the jobs go to submitit directly. The plugin's own `launch`
hands out no job to cancel, waits for ever for a killed one, and shows a failed one as completed.
"""

import contextlib
import dataclasses
import json
import math
import os
import shutil
import time
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import submitit
from loky import cpu_count

from mushin.core.errors import LaunchError, UsageError
from mushin.engine.config.launcher import Plugin
from mushin.engine.launchers import slurm
from mushin.engine.launchers.desk import Desk, Loss
from mushin.engine.launchers.dispatch import MOST_JOBS, Carrier
from mushin.engine.launchers.plugins import launcher_folder, remove_pickles
from mushin.engine.launchers.submitted import CREDENTIALS, Submitted
from mushin.engine.launchers.workers import worker_environment
from mushin.engine.secrets import HIDDEN, Scrubber

_LONGEST_ARRAY = 1000  # Slurm's default MaxArraySize.
_EXIT_SECONDS = 5.0
_SHARED_SETTINGS = (
    *("name", "timeout_min", "mem_gb", "nodes", "tasks_per_node"),
    *("cpus_per_task", "gpus_per_node", "stderr_to_stdout"),
)


def submitit_carrier(plugin: Plugin, *, jit: bool) -> Carrier:
    """The carrier for one of the two launchers, if its settings can work here."""
    settings = plugin.settings
    for name in ("nodes", "tasks_per_node", "timeout_min", "array_parallelism"):
        if settings.get(name, 1) < 1:
            raise UsageError(
                f"launcher_config: {name} must be at least 1, but is {settings[name]}."
            )
    processes = settings["nodes"] * settings["tasks_per_node"]
    if jit and processes > 1:
        raise UsageError("jit= needs one process a job. Leave it out, or set tasks_per_node=1.")
    if plugin.name == "submitit_local":
        if settings["nodes"] > 1:
            raise UsageError("submitit_local runs on this machine alone. Set nodes=1.")
        return _LocalCarrier(plugin, processes)
    for command in ("sbatch", "srun", "squeue", "scancel"):
        if shutil.which(command) is None:
            raise UsageError(
                f"submitit_slurm needs Slurm's {command}, which is not on the PATH. Start the "
                "sweep on a login node, or try it here with launcher='submitit_local'."
            )
    for name, value in settings.items():
        if HIDDEN in Scrubber({})(str(value)):
            raise UsageError(
                f"launcher_config: {name} holds a credential, which would be written into the job "
                "script. Jobs inherit this process's environment, so leave it out."
            )
    return _SlurmCarrier(plugin)


class _Submitter:
    cores: int | None = None
    most_jobs = MOST_JOBS

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._jobs: dict[int, Any] = {}
        self._folder: Path | None = None

    def _submit(self, desk: Desk, numbers: Sequence[int], **changes: Any) -> None:
        cluster = self._plugin.name.removeprefix("submitit_")
        self._folder = launcher_folder(desk)
        settings = self._plugin.settings_in(self._folder) | changes
        retries = {"slurm_max_num_timeout": settings.pop("max_num_timeout", 0)}
        executor = submitit.AutoExecutor(settings.pop("submitit_folder"), cluster, **retries)
        named = {k if k in _SHARED_SETTINGS else f"{cluster}_{k}": v for k, v in settings.items()}
        executor.update_parameters(**named)
        blank = dataclasses.replace(desk, credentials=dict.fromkeys(desk.credentials, ""))
        with _environment(self._variables() | {CREDENTIALS: json.dumps(desk.credentials)}):
            jobs = executor.map_array(Submitted(blank), numbers)
        self._jobs.update(zip(numbers, jobs, strict=True))

    def _variables(self) -> dict[str, str]:
        return {}

    def close(self) -> None:
        for job in self._jobs.values():
            job.paths.submitted_pickle.unlink(missing_ok=True)
        if self._folder is not None:
            remove_pickles(self._folder)  # Those of a submission that failed.

    def _log(self, number: int) -> str:
        paths = self._jobs[number].paths
        return f"its logs are in {paths.folder}" if paths.stdout.exists() else "it left no log"


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Jobs inherit `variables`, and nothing of a job that the driver itself runs in."""
    outer = ("SLURM_", "SLURMD_", "SUBMITIT_LOCAL_") if "SLURM_JOB_ID" in os.environ else ()
    names = [name for name in os.environ if name.startswith(outer) and "SLURM_CONF" not in name]
    before = {name: os.environ.pop(name) for name in (*names, *variables) if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


class _SlurmCarrier(_Submitter):
    def __init__(self, plugin: Plugin) -> None:
        super().__init__(plugin)
        clusters = plugin.settings["additional_parameters"].get("clusters")
        self._options = [f"--clusters={clusters}"] if clusters else []
        self._started = self._due = time.monotonic()
        self._seen_ended: set[str] = set()
        self._refused: dict[int, Loss] = {}
        self._warned = False

    def send(self, desk: Desk, numbers: Sequence[int], *, alone: bool = False) -> None:
        arrays = math.ceil(len(numbers) / _LONGEST_ARRAY)
        share = max(1, self._plugin.settings["array_parallelism"] // arrays)
        for at in range(0, len(numbers), _LONGEST_ARRAY):
            array = numbers[at : at + _LONGEST_ARRAY]
            try:
                self._submit(desk, array, array_parallelism=share)
            except submitit.core.utils.FailedJobError as error:
                cause = f"Slurm refused the jobs ({' '.join(str(error).split())})"
                if array[0] < desk.batches:
                    hint = "Check launcher_config; a higher cells_per_job makes fewer jobs."
                    raise LaunchError(f"{cause}. {hint}") from None
                # The cells of a lost job. The run's other jobs need not suffer for them.
                self._refused |= dict.fromkeys(array, Loss("cancelled", cause))

    def losses(self, waiting: Collection[int]) -> dict[int, Loss]:
        now = time.monotonic()
        if self._refused or now < self._due:
            refused, self._refused = self._refused, {}
            return refused
        self._due = now + min(30.0, 1.0 + (now - self._started) / 60)  # Spare the controller.
        numbers = {self._jobs[number].job_id: number for number in waiting}
        states = slurm.states(numbers, self._options) or {}
        self._warn_of_limits(states)
        # A job that Slurm requeues looks ended for a moment, so the second look decides.
        ended = {job for job, state in states.items() if state.end}
        lost, self._seen_ended = ended & self._seen_ended, ended
        slurm.cancel([job for job in lost if states[job].name == "PENDING"], self._options)
        return {numbers[job]: self._loss(numbers[job], states[job]) for job in lost}

    def _loss(self, number: int, state: slurm.State) -> Loss:
        assert state.end is not None
        reason = "" if state.reason in ("", "None") else f"{state.reason}; "
        job = self._jobs[number].job_id
        return Loss(state.end, f"Slurm job {job} was {state.name} ({reason}{self._log(number)})")

    def _warn_of_limits(self, states: dict[str, slurm.State]) -> None:
        for job, state in states.items():
            if state.is_over_a_limit and not self._warned:
                self._warned = True
                warnings.warn(
                    f"Slurm holds job {job} back for {state.reason}, so it may never start. "
                    "Press Ctrl-C, and ask for less in launcher_config.",
                    stacklevel=1,
                )

    def cancel(self, unfinished: Collection[int]) -> None:
        jobs = [self._jobs[number].job_id for number in unfinished if number in self._jobs]
        slurm.cancel(jobs, self._options)


class _LocalCarrier(_Submitter):
    def __init__(self, plugin: Plugin, processes: int) -> None:
        super().__init__(plugin)
        each = processes * (plugin.settings["cpus_per_task"] or 1)
        self.cores = self.most_jobs = max(1, cpu_count() // each)
        self._processes = self.most_jobs * processes
        self._queue: list[tuple[Desk, int]] = []
        self._unfinished: list[Any] = []

    def send(self, desk: Desk, numbers: Sequence[int], *, alone: bool = False) -> None:
        self._queue += [(desk, number) for number in numbers]

    def losses(self, waiting: Collection[int]) -> dict[int, Loss]:
        # Left to itself, submitit would start every job at once.
        while self._queue and len(self._jobs.keys() & waiting) < self.most_jobs:
            desk, number = self._queue.pop(0)
            self._submit(desk, [number])
        gone = [number for number in self._jobs.keys() & waiting if self._jobs[number].done()]
        return {n: Loss("died", f"The job's process died ({self._log(n)})") for n in gone}

    def _variables(self) -> dict[str, str]:
        shares = worker_environment(0, self._processes)
        return {name: value for name, value in shares.items() if name != "CUDA_VISIBLE_DEVICES"}

    def cancel(self, unfinished: Collection[int]) -> None:
        self._unfinished = [self._jobs[number] for number in self._jobs.keys() & unfinished]

    def close(self) -> None:
        # The closed desk ends a job within two seconds, without submitit's own traceback.
        limit = time.monotonic() + _EXIT_SECONDS
        for job in self._jobs.values():
            while not job.done() and time.monotonic() < limit:
                time.sleep(0.02)
        for job in self._unfinished:
            job.cancel()
        super().close()
