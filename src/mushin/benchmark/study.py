"""Train methods over seeds, evaluate each model, and compare."""

import gc
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from mushin.analysis.comparing.result import BenchmarkResult
from mushin.analysis.labels import labels_of
from mushin.benchmark.checkpoints import (
    OWN_PATH,
    Checkpoint,
    one_at_a_time,
    refuse_stand_ins,
    trained,
)
from mushin.benchmark.comparison import STATISTICS
from mushin.benchmark.evaluation import Cell, by_cell, check_statistics, describe, judge, seeds_of
from mushin.benchmark.registry import bound_task
from mushin.benchmark.task import Task
from mushin.core.errors import ResultError, UsageError
from mushin.core.names import STATUS
from mushin.engine.cells import running_cell
from mushin.engine.config.markers import multirun
from mushin.engine.options import OPTION_NAMES, RunOptions
from mushin.workflows.base import BaseWorkflow
from mushin.workflows.decorator import Sweep

LoadFn = Callable[[Any], Any] | Mapping[Any, Callable[[Any], Any]]

_STATISTICS = STATISTICS - {"notes"}  # A study's notes are the run option.
_PATH, _DIGEST, _TRAINED = "checkpoint", "checkpoint_digest", "checkpoint_trained"


class Study:
    """Train each method with each seed as a sweep, evaluate the models, and compare them.

    Args:
        methods: `{name: train_fn}`. `train_fn(seed)` saves a model and returns the path.
        load_fn: From such a path to a model; or `{name: load_fn}`.
        seeds: The seeds, or how many.
        data: What to evaluate on: an `(x, y)` pair, batches, or a function that gives either.
        task: A `Task`, or a name from `list_tasks()`. The default is `"classification"`.
        **options: Any keyword of `compare`, such as `num_classes` or `test`, and any run option,
            such as `working_dir`, `resume` or `workers`.

    Attributes:
        dataset: The last run's method × seed, also if the statistics refused it.

    Example:
        >>> study = Study({"cnn": train_cnn, "mlp": train_mlp}, load, range(5), (x_test, y_test))
        >>> study.run(working_dir="outputs/digits", resume=True).summary()
    """

    def __init__(
        self,
        methods: Mapping[Any, Callable[..., Any]],
        load_fn: LoadFn,
        seeds: Iterable[Any] | int,
        data: Any = None,
        *,
        task: str | Task | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(methods, Mapping) or not methods:
            raise UsageError("Give the methods as {name: train_fn}, where train_fn takes a seed.")
        for name, train_fn in methods.items():
            if not callable(train_fn):
                raise UsageError(
                    f"The method {name!r} is not a function of a seed. "
                    "For models that are trained, use compare or Study.from_checkpoints."
                )
        seeds = seeds_of(seeds)
        self._train_fns: Mapping[Any, Any] | None = dict(methods)
        self._paths: dict[Cell, Any] = {(name, seed): None for name in methods for seed in seeds}
        self._configure(load_fn, data, task, options)

    @classmethod
    def from_checkpoints(
        cls,
        checkpoints: Mapping[Any, Any],
        load_fn: LoadFn,
        data: Any = None,
        *,
        task: str | Task | None = None,
        **options: Any,
    ) -> Self:
        """A study of trained models: `{name: [a path for each seed]}` or `{name: {seed: path}}`.

        Example:
            >>> Study.from_checkpoints({"cnn": cnn_paths, "mlp": mlp_paths}, load, batches).run()
        """
        study = cls.__new__(cls)
        study._train_fns, study._paths = None, by_cell(checkpoints, "checkpoint")
        study._configure(load_fn, data, task, options)
        return study

    def _configure(self, load_fn: LoadFn, data: Any, task: Any, options: dict[str, Any]) -> None:
        for name, _ in self._paths:
            if not callable(_loader(load_fn, name)):
                raise UsageError(f"load_fn must be a function from a path to a model of {name!r}.")
        self._load_fn = load_fn
        self._statistics = _take(options, _STATISTICS)
        self._sweep = Sweep(study, RunOptions().updated(_take(options, OPTION_NAMES)))
        self._task = bound_task(task, data, **options).replayable()
        check_statistics(self._paths, self._task, self._statistics)
        self.dataset: xr.Dataset | None = None

    def run(self, **options: Any) -> BenchmarkResult:
        """Train, evaluate and compare. After `dry_run=True` there is no result, but `None`.

        Args:
            **options: Run options and statistics, in place of those given before.

        Raises:
            IncompleteSweepError: Some models failed or never ran. `resume=True` finishes them.
        """
        statistics = self._statistics | _take(options, _STATISTICS)
        check_statistics(self._paths, self._task, statistics)
        sweep = self._sweep.options(**options)
        if sweep.run_options.jit:
            raise UsageError("jit= cannot trace a study, which saves files. Use jit in train_fn.")
        seeds = list(dict.fromkeys(seed for _, seed in self._paths))
        token = one_at_a_time.set(True)
        try:
            data = sweep.run(
                method=multirun(self._train_fns or self._checkpoints_by_method()),
                seed=multirun(seeds),
                load_fn=self._load_fn,
                task=self._task,
            )
        finally:
            one_at_a_time.reset(token)
        if sweep.run_options.dry_run:
            return None  # type: ignore[return-value]
        self.dataset = self._tidied(data)
        return judge(self.dataset, self._task.new_battery().standard, statistics)

    @property
    def workflow(self) -> BaseWorkflow | None:
        """The last run, with its `failures` and `provenance`; `None` before the first."""
        return self._sweep.workflow

    @property
    def working_dir(self) -> Path | None:
        """The last run's folder; `None` before the first."""
        return None if self.workflow is None else self.workflow.working_dir

    def _checkpoints_by_method(self) -> dict[Any, dict[Any, Checkpoint]]:
        """Read now, so that a resume sees a file that was replaced as another model."""
        methods: dict[Any, dict[Any, Checkpoint]] = {}
        for (name, seed), path in self._paths.items():
            methods.setdefault(name, {})[seed] = Checkpoint.at(describe((name, seed)), path)
        for own in methods.values():
            refuse_stand_ins(own.values())
        return methods

    def _tidied(self, data: xr.Dataset) -> xr.Dataset:
        if _PATH not in data:
            return data
        if self._train_fns:
            _check_trained(data)
        elif len(self._paths) < data[STATUS].size:
            seeds = labels_of(data, "seed")
            given = [
                [(name, s) in self._paths for s in seeds] for name in labels_of(data, "method")
            ]
            # No status is how a Dataset says that a cell was never planned.
            data = data.assign_coords({STATUS: data[STATUS].astype(object).where(np.array(given))})
        return data.drop_vars([_DIGEST, _TRAINED]).set_coords(_PATH)


def study(method: Any, seed: Any, load_fn: LoadFn, task: Task) -> dict[str, Any]:
    """One cell: train a model unless it is given, then score it before another can replace it."""
    cell = running_cell.get()
    assert cell is not None
    checkpoint = trained(method, seed, cell) if callable(method) else method.get(seed)
    if checkpoint is None:
        return {}
    model = _loader(load_fn, cell.run.grid.labels_at(cell.cell)["method"])(checkpoint.path)
    scores = task.score([model])[0]
    with suppress(TypeError):  # Not every object allows a weak reference.
        alive = weakref.ref(model)
        del model
        if alive() is not None:
            gc.collect()  # A model with cycles would hold its memory while the next one trains.
    how = "alone" if checkpoint.alone else "in a worker"
    return {**scores, _PATH: checkpoint.place, _DIGEST: checkpoint.digest, _TRAINED: how}


def _check_trained(data: xr.Dataset) -> None:
    """Cells check the others of their own run. This also checks those of earlier runs."""
    rows = data.reset_coords(drop=True).to_dataframe().dropna(subset=[_PATH, _DIGEST, _TRAINED])
    refuse_stand_ins(
        Checkpoint(describe(cell), path, digest, how == "alone")
        for cell, path, digest, how in rows[[_PATH, _DIGEST, _TRAINED]].itertuples()
    )
    shared = rows[rows[_PATH].duplicated(keep=False)].drop(columns=[_DIGEST, _TRAINED])
    for path, scores in shared.groupby(_PATH):
        if len(scores.drop_duplicates()) == 1:  # A folder's logs may change, and its model not.
            raise ResultError(
                f"{len(scores)} models were saved as {path} and all score the same, so one model "
                f"may count as all. {OWN_PATH}"
            )
    if len(shared):
        warnings.warn(
            f"Several models were saved as {shared[_PATH].iloc[0]}. Each was scored before the "
            f"next replaced it, but only the last is kept. {OWN_PATH}",
            stacklevel=4,
        )


def _loader(load_fn: LoadFn, method: Any) -> Any:
    return load_fn.get(method) if isinstance(load_fn, Mapping) else load_fn


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}
