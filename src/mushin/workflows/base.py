"""A workflow: a task, and the last run of it."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from mushin.core.errors import UsageError
from mushin.core.record import Array, Record
from mushin.engine.config.planning import PlannedRun, plan_run
from mushin.engine.config.sources import Configs
from mushin.engine.driver import Driver
from mushin.engine.options import RunOptions
from mushin.engine.signature import Signature
from mushin.store.results import Results

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.axes import Axes

_OF_THE_LAST_RUN = ("cfgs", "jobs", "metrics")


class BaseWorkflow:
    """Runs `task` over a grid, and keeps what came of it.

    A subclass defines `task` as a static method, and may define `pre_task` and
    `jobs_post_process`. Its task may return nothing.

    Args:
        eval_task_cfg: The primary config: a hydra-zen config, a dataclass or a dict.

    Example:
        >>> class Export(BaseWorkflow):
        ...     @staticmethod
        ...     def task(model, seed):
        ...         save(model, mushin.cell_dir() / "model.npz")
        >>> workflow = Export(make_config(model=builds(MLP)))
        >>> workflow.run(seed=multirun(range(5)))
        >>> [job.working_dir for job in workflow.jobs]
    """

    eval_task_cfg: Any = None
    _options = RunOptions()
    _configs = Configs()
    _needs_result = False
    _driver: Driver | None = None
    _loaded: Results | None = None

    def __init__(self, eval_task_cfg: Any = None) -> None:
        if eval_task_cfg is not None:
            self.eval_task_cfg = eval_task_cfg

    @staticmethod
    def task(*args: Any, **kwargs: Any) -> Any:
        """What each cell runs. Its parameters are keys of the config, or keywords of `run`."""
        raise NotImplementedError

    @staticmethod
    def pre_task(*args: Any, **kwargs: Any) -> None:
        """Runs in each cell before the task's arguments are instantiated, as seeding must."""

    def jobs_post_process(self) -> None:
        """Runs once, in the caller's process, after the last cell."""

    def run(self, /, **keywords: Any) -> None:
        """Run the task over the keywords that are its parameters; the others are run options."""
        planned = self._plan(keywords)
        driver = Driver(planned.plan, planned.options)
        self._take(driver, None)
        with planned.surroundings(driver):
            driver.run()
        if not planned.options.dry_run:
            self.jobs_post_process()

    def _plan(self, keywords: Mapping[str, Any]) -> PlannedRun:
        task = self._function("task")
        if task is None:
            raise UsageError(f"{type(self).__name__} has no task. Define it as a static method.")
        values, changes = Signature.of(task).split(keywords)
        configs = self._configs
        if self.eval_task_cfg is not None:
            configs, _ = configs.take({"config": self.eval_task_cfg})
        configs, changes = configs.take(changes)
        options = self._options.updated(changes)
        planned = plan_run(task, values, options, configs, self._function("pre_task"))
        plan = planned.plan
        if plan.signature.task == "task":
            plan = replace(plan, signature=replace(plan.signature, task=type(self).__name__))
        if not self._needs_result:
            plan = replace(plan, task=_with_result(task))
        return replace(planned, plan=plan)

    def _function(self, name: str) -> Callable[..., Any] | None:
        function = getattr(self, name)
        if inspect.ismethod(function) and function.__self__ is self:
            raise UsageError(
                f"{type(self).__name__}.{name} must be a static method, as cells run without the "
                "workflow. Put @staticmethod above it, and drop `self`."
            )
        return None if function is getattr(BaseWorkflow, name) else function

    def _take(self, driver: Driver | None, loaded: Results | None) -> None:
        self._driver, self._loaded = driver, loaded
        for name in _OF_THE_LAST_RUN:
            vars(self).pop(name, None)

    def load_from_dir(self, working_dir: str | os.PathLike[str], **choice: Any) -> Self:
        """Take a sweep folder as the last run. `run=` and `where=` are those of `mushin.load`.

        Example:
            >>> ds = Training().load_from_dir("outputs/study").to_xarray()
        """
        from mushin.store.union import read_folder

        self._take(None, read_folder(Path(working_dir).expanduser(), **choice))
        self.jobs_post_process()
        return self

    @property
    def _results(self) -> Results:
        if self._driver is not None:
            return self._driver.results
        if self._loaded is None:
            raise UsageError("This workflow has not run yet. Call run(...) first.")
        return self._loaded

    @property
    def working_dir(self) -> Path:
        """The sweep folder."""
        return self._results.folder

    @property
    def failures(self) -> list[dict[str, Any]]:
        """Each failed cell's `params`, `error` and `traceback`."""
        return list(self._results.failures())

    @property
    def is_complete(self) -> bool:
        """Whether every cell of the grid has a result."""
        return bool(self._results.completed().all())

    @property
    def provenance(self) -> dict[str, Any]:
        """Where, when and from what the results were made; `runs` has each run's part."""
        return self._results.provenance()

    @functools.cached_property
    def cfgs(self) -> list[Any]:
        """Each cell's `DictConfig`, in the grid's order. After `load_from_dir` it holds labels."""
        from mushin.engine.config.views import config_of, labelled_config

        grid = self._results.grid
        if self._driver is None:
            return [labelled_config(grid, cell) for cell in range(grid.size)]
        return [config_of(self._driver.plan, cell) for cell in range(grid.size)]

    @functools.cached_property
    def jobs(self) -> list[Any]:
        """Each cell as Hydra's `JobReturn`. Its `working_dir` is `None` if it asked for none."""
        from mushin.engine.config.views import job_of

        results = self._results
        task = results.runs[-1].task if results.runs else type(self).__name__
        return [
            job_of(
                task,
                results.grid.labels_at(cell),
                config,
                str(results.folder / record.folder) if record and record.folder else None,
                None if record is None else _outcome(record),
            )
            for cell, (record, config) in enumerate(zip(results.records, self.cfgs, strict=True))
        ]

    def to_xarray(self) -> "xr.Dataset":
        """The results, with a dimension for each swept parameter."""
        return self._dataset(self._results)

    @staticmethod
    def _dataset(results: Results) -> "xr.Dataset":
        import mushin.analysis.accessor  # noqa: F401  (registers `ds.mushin`)

        return results.to_xarray()

    def to_dataframe(self) -> "pd.DataFrame":
        """The results with a row for each cell, or for each step that a cell logged."""
        from mushin.analysis.reading.tidy_frames import dataset_to_frame

        return dataset_to_frame(self.to_xarray(), [axis.name for axis in self._results.grid.axes])

    def plot(self, metric: str | None = None, **options: Any) -> "Axes":
        """Draw a metric, as `ds.mushin.plot` does.

        Example:
            >>> workflow.plot("accuracy").figure.savefig("accuracy.pdf")
        """
        axes: Axes = self.to_xarray().mushin.plot(metric, **options)
        return axes


def _with_result(task: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(task)
    def run(**arguments: Any) -> Any:
        returned = task(**arguments)
        return {} if returned is None else returned

    return run


def _outcome(record: Record) -> Any:
    if record.error is not None:
        return RuntimeError(record.traceback or record.error)
    return {name: plain(value) for name, value in record.values.items()}


def plain(value: Any) -> Any:
    """A stored result as a number, a text or a numpy array."""
    return value.values if type(value) is Array else value
