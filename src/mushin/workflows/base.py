"""A workflow: a task, and the last run of it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mushin.core.errors import UsageError
from mushin.engine.driver import Driver
from mushin.engine.options import RunOptions
from mushin.engine.plan import plan_sweep
from mushin.engine.signature import Signature
from mushin.store.results import Results

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class BaseWorkflow:
    """Runs `task` over a grid, and keeps what came of it.

    Example:
        >>> ds = experiment.run(seed=multirun(range(5)), on_error="nan")
        >>> experiment.workflow.failures
    """

    task: Any
    _options = RunOptions()
    _driver: Driver | None = None

    def run(self, /, **keywords: Any) -> None:
        """Run the task over the keywords that are its parameters; the others are run options."""
        values, changes = Signature.of(self.task).split(keywords)
        self._driver = Driver(plan_sweep(self.task, values), self._options.updated(changes))
        self._driver.run()

    @property
    def _results(self) -> Results:
        if self._driver is None:
            raise UsageError("This workflow has not run yet. Call run(...) first.")
        return self._driver.results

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

    def to_xarray(self) -> "xr.Dataset":
        """The results, with a dimension for each swept parameter."""
        import mushin.analysis.accessor  # noqa: F401  (registers `ds.mushin`)

        return self._results.to_xarray()

    def to_dataframe(self) -> "pd.DataFrame":
        """The results with a row for each cell, or for each step of each cell."""
        from mushin.core.names import PADDING

        dataset = self.to_xarray()
        dataset = dataset.drop_vars([name for name in dataset.coords if PADDING in str(name)])
        if not dataset.dims:
            return dataset.expand_dims("row").to_dataframe().reset_index(drop=True)
        swept = [axis.name for axis in self._results.grid.axes]
        order = swept + [str(dim) for dim in dataset.dims if dim not in swept]
        return dataset.to_dataframe(order).reset_index()
