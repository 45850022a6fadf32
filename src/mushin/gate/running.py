"""Running a benchmark's seeds on the sweep engine, until they settle a question.

All seeds go into one run, which is cut short. So workers start once, and none waits for a batch.
"""

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import numpy as np
import platformdirs
import xarray as xr

from mushin.core.errors import MushinError, ResultError
from mushin.core.names import COMPLETED, STATUS, STEP
from mushin.core.wording import describe_cell
from mushin.engine.bars import new_bar, someone_is_watching
from mushin.engine.config.markers import multirun
from mushin.engine.config.planning import plan_run
from mushin.engine.driver import Driver
from mushin.engine.options import RunOptions
from mushin.gate.discovery import Benchmark
from mushin.gate.outcome import SeedError
from mushin.gate.request import Request
from mushin.gate.scores import SEED, metrics_of, require_directions
from mushin.workflows.decorator import Sweep, sweep

T = TypeVar("T")

FirstSeeds = Callable[[int], xr.Dataset]
"""Gives the results of that many seeds, counted from the first."""


def run_until(
    conclude: Callable[[FirstSeeds], T],
    benchmark: Benchmark,
    seeds: Sequence[Any],
    request: Request,
) -> T:
    """Run `seeds` in order until `conclude` returns or raises.

    `conclude` is broken off when it asks for seeds that have not run, and called anew once they
    have.
    """
    function = benchmark.function
    experiment = function if isinstance(function, Sweep) else sweep(_as_task(function))
    options = _options(experiment.run_options, benchmark, request)
    # A cluster's nodes see the home folder, but not this machine's temporary one.
    parent = options.launcher and platformdirs.user_cache_path("mushin", ensure_exists=True)
    with (
        benchmark.scope.entered(),
        tempfile.TemporaryDirectory(
            prefix="gate-", dir=parent, ignore_cleanup_errors=True
        ) as folder,
    ):
        planned = plan_run(experiment.task, {SEED: multirun(seeds)}, options, experiment.configs)
        own = planned.options.updated({"working_dir": folder, "progress": False})
        driver = Driver(planned.plan, own)
        with (
            planned.surroundings(driver),
            new_bar(
                benchmark.name,
                total=planned.plan.grid.size,
                unit="seed",
                leave=False,
                disable=not (request.progress and someone_is_watching()),
            ) as bar,
        ):
            return _Watch(conclude, driver, bar).conclusion()


def _options(options: RunOptions, benchmark: Benchmark, request: Request) -> RunOptions:
    # Stored results could come from other data or another environment, so none are reused.
    changes: dict[str, Any] = {"resume": False, "on_error": "raise"}
    changes |= {"sample": None, "dry_run": False, "max_total_seconds": None}
    for workers in (benchmark.workers, request.workers):
        if workers is not None:
            changes["workers"] = workers
    if benchmark.jit:
        changes["jit"] = [SEED] if benchmark.jit is True else benchmark.jit
    if options.jit_strategy == "auto":
        # It chooses by the clock, and `vmap` rounds differently: a rerun would not be identical.
        changes["jit_strategy"] = "loop"
    return options.updated(changes)


def _as_task(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function written for pybench, which gets its seed by position and no other argument."""

    def task(seed: Any) -> Any:
        result = function(seed)
        if isinstance(result, Mapping) and np.ndim(result.get(STEP, [])) == 0:
            result = _as_metric(STEP, result)
        if isinstance(result, list):
            return [_as_metric(SEED, row) for row in result]
        return _as_metric(SEED, result)

    return task


def _as_metric(name: str, result: Any) -> Any:
    """To pybench this name is a metric like any other; to a sweep it is a dimension."""
    if not isinstance(result, Mapping) or name not in result:
        return result
    return {f"max:{key}" if key == name else key: value for key, value in result.items()}


class _NotYet(Exception):
    """Seeds were asked for that are still to run."""


class _Settled(BaseException):
    """Ends the run. Like Ctrl-C, it passes through the engine's handling of failed cells."""


class _Watch(Generic[T]):
    """Tries to conclude whenever the seeds that it waits for may be there."""

    def __init__(self, conclude: Callable[[FirstSeeds], T], driver: Driver, bar: Any) -> None:
        self._conclude, self._driver, self._bar = conclude, driver, bar
        self._completed, self._awaited = 0, 1
        self._ending: list[T] | Exception = []

    def conclusion(self) -> T:
        try:
            with suppress(_Settled):
                self._driver.run(self._count)
                self._try()
        except Exception as error:
            for failure in self._driver.own_results().failures():
                trace = "" if isinstance(error, MushinError) else failure["traceback"]
                text = str(error) if isinstance(error, ResultError) else failure["error"]
                raise SeedError(f"{describe_cell(failure['params'])}: {text}", trace) from error
            raise
        if isinstance(self._ending, Exception):
            raise self._ending
        return self._ending[0]

    def _count(self, completed: int, failed: int) -> None:
        self._bar.update(completed)
        self._completed += completed
        if completed and not failed and self._completed >= self._awaited:
            self._try()

    def _try(self) -> None:
        try:
            data = self._driver.own_results().to_xarray()
            self._ending = [self._conclude(functools.partial(self._first, data))]
        except _NotYet:
            return
        except Exception as error:
            self._ending = error
        raise _Settled

    def _first(self, data: xr.Dataset, count: int) -> xr.Dataset:
        data = data.isel({SEED: slice(count)})
        if (data[STATUS] != COMPLETED).any():
            self._awaited = data[STATUS].size
            raise _NotYet
        require_directions([str(name) for name in metrics_of(data)])
        return data
