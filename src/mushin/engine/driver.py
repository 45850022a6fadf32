"""One run from start to end: plan, minus what is finished, through a launcher, into the store."""

import contextlib
import math
import time
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mushin.core.errors import UsageError
from mushin.core.grid import Cells
from mushin.core.wording import counted, describe_cell, printable, some_of
from mushin.engine import environment
from mushin.engine.job import Job, Report
from mushin.engine.launchers.choice import check_launcher, launch
from mushin.engine.options import RunOptions
from mushin.engine.plan import Plan
from mushin.engine.progress import Progress
from mushin.engine.resume import finished_cells, sampled_cells
from mushin.engine.traced.groups import by_group, check_traced, may_vary
from mushin.store.folder import DEFAULT_ROOT, Run, new_default_folder, start_run
from mushin.store.provenance import write_provenance
from mushin.store.results import Results


class Driver:
    """Runs a plan. Making one checks all that can be checked, and writes nothing.

    Attributes:
        plan: What to run.
        options: How.
        to_run: The cells that `run` will run.
    """

    def __init__(self, plan: Plan, options: RunOptions) -> None:
        self.plan = plan
        self.options = options
        self._run: Run | None = None
        check_launcher(options, plan.signature.task)
        folder = Path(options.working_dir or DEFAULT_ROOT).expanduser().absolute()
        if not options.resume:
            self._finished = Results.read(folder, plan.grid, [])
        elif options.working_dir is None:
            raise UsageError("resume=True needs the sweep's folder: working_dir='DIR'.")
        else:
            self._finished = finished_cells(folder, plan, options.on_code_change)
        self.to_run: Cells = np.flatnonzero(self._finished.origins < 0)
        if options.sample is not None:
            self.to_run = np.intersect1d(self.to_run, sampled_cells(plan.grid, options.sample))
        if options.jit:
            check_traced(tuple(options.jit), plan.grid, plan.signature)
            self.to_run = by_group(self.to_run, plan.grid, tuple(options.jit))

    @cached_property
    def results(self) -> Results:
        """The finished cells that were taken over, and this run's own, read from the store.

        Another process's records in the same folder have no part in them.
        """
        if self._run is not None:
            self._finished.add(self._run)
        return self._finished

    def own_results(self) -> Results:
        """What this run has recorded so far."""
        runs = [] if self._run is None else [self._run]
        return Results.read(self._finished.folder, self.plan.grid, runs)

    def run(self, watch: Report | None = None) -> None:
        """Run the cells. If this raises, `results` still has those that finished.

        Args:
            watch: Told of cells as they end. What it raises ends the run.
        """
        if self.options.dry_run:
            print(printable(self._preview()))
            return
        plan, options, finished = self.plan, self.options, self._finished
        deadline = time.time() + (options.max_total_seconds or math.inf)
        provenance = environment.describe_run(plan, options)
        if options.working_dir is None:
            finished.folder = new_default_folder(plan.signature.task)
        reused = tuple(run.name for run in finished.sources().values())
        run = self._run = start_run(
            finished.folder, plan.signature.task, plan.grid, plan.code, reused
        )
        write_provenance(run.path, provenance)
        progress = Progress(
            run.path,
            plan.signature.task,
            total=plan.grid.size,
            finished=self._finished_count(),
            to_run=len(self.to_run),
            show=options.progress,
            watch=watch,
        )
        state = "stopped"
        try:
            if len(self.to_run):
                launch(plan, options, self._job(run, deadline), self.to_run, progress.report)
            state = "finished"
        finally:
            progress.close(state)
            self._sign_off(run, provenance)
        self._warn_of_gaps(progress)

    def _job(self, run: Run, deadline: float) -> Job:
        return Job(
            self.plan.task,
            self.plan.arguments,
            run,
            str(Path.cwd()),
            self.plan.scrub,
            takes_resume=self.plan.signature.takes_resume,
            resume=self.options.resume,
            keep_going=self.options.on_error == "nan",
            deadline=deadline,
            jit=tuple(self.options.jit),
            jit_strategy=self.options.jit_strategy,
            may_vary=bool(self.options.jit) and may_vary(self.plan.reaches),
        )

    def _finished_count(self) -> int:
        return int((self._finished.origins >= 0).sum())

    def _sign_off(self, run: Run, provenance: dict[str, Any]) -> None:
        ending = environment.describe_machine() | {"finished": environment.now()}
        with contextlib.suppress(OSError):  # On a full disk, the first error is the one to show.
            write_provenance(run.path, provenance | ending)

    def _preview(self) -> str:
        grid = self.plan.grid
        shape = " × ".join(f"{axis.name} ({len(axis.keys):,})" for axis in grid.axes)
        lines = [
            f"{self.plan.signature.task}: {counted(grid.size, 'cell')}, {shape or 'no axes'}",
            f"{self._finished_count():,} finished, {len(self.to_run):,} would run",
        ]
        if grid.fixed:
            lines.insert(1, f"with {describe_cell({p.name: p.labels[0] for p in grid.fixed})}")
        lines += [f"  {describe_cell(grid.labels_at(cell))}" for cell in self.to_run[:20]]
        if len(self.to_run) > 20:
            lines.append(f"  and {len(self.to_run) - 20:,} more")
        return "\n".join(lines)

    def _warn_of_gaps(self, progress: Progress) -> None:
        not_started = (
            self._finished_count() + len(self.to_run) - progress.completed - progress.failed
        )
        gaps = []
        if progress.failed:
            first = zip(self.results.failures(), range(3), strict=False)
            examples = [
                f"{describe_cell(each['params'])}: {each['error']}".removeprefix(": ")
                for each, _ in first
            ]
            gaps.append(
                f"{counted(progress.failed, 'cell')} of {self.plan.grid.size:,} failed, with NaN "
                f"in place of their results ({some_of(examples, total=progress.failed)}). "
                "`mushin show FOLDER --failures` has the tracebacks."
            )
        if not_started > 0:
            gaps.append(f"max_total_seconds ran out with {counted(not_started, 'cell')} to go.")
        if gaps:
            way_on = f"To finish, run with working_dir={str(self._finished.folder)!r}, resume=True."
            warnings.warn(printable(" ".join([*gaps, way_on])), stacklevel=5)
