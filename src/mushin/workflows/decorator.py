"""`@sweep`."""

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from mushin.core.errors import UsageError
from mushin.engine.options import RunOptions
from mushin.workflows.base import BaseWorkflow

if TYPE_CHECKING:
    import xarray as xr

P = ParamSpec("P")
R = TypeVar("R")


class Sweep(Generic[P, R]):
    """A function that can also be run over a grid. `@sweep` makes one.

    Attributes:
        task: The function.
        run_options: The options that `run` starts from.

    Example:
        >>> experiment(lr=0.1, seed=0)  # one plain call
        >>> ds = experiment.run(lr=multirun([0.1, 0.01]), seed=multirun(range(5)))
    """

    def __init__(self, task: Callable[P, R], run_options: RunOptions) -> None:
        functools.update_wrapper(self, task, updated=())
        self.task = task
        self.run_options = run_options
        # A list, which the copies that `options` makes share with the original.
        self._last_run: list[BaseWorkflow] = []

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function itself."""
        return self.task(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task, self.run_options)

    def options(self, **options: Any) -> Self:
        """The same sweep with other run options.

        Use it for an option whose name is also one of the task's parameters.

        Example:
            >>> experiment.options(workers=2).run(seed=multirun(range(5)))
        """
        other = copy.copy(self)
        other.run_options, other._last_run = self.run_options.updated(options), self._last_run
        return other

    def run(self, /, **keywords: Any) -> "xr.Dataset":
        """Run the function over a grid.

        Args:
            **keywords: The function's arguments, each a value or a `multirun` of values, and any
                of the `RunOptions`.

        Returns:
            A Dataset with a dimension for each `multirun` and a variable for each result.

        Example:
            >>> ds = experiment.run(lr=1e-3, seed=multirun(range(5)), workers=2)
        """
        workflow = BaseWorkflow()
        workflow.task, workflow._options = self.task, self.run_options
        self._last_run[:] = [workflow]
        workflow.run(**keywords)
        return workflow.to_xarray()

    @property
    def workflow(self) -> BaseWorkflow | None:
        """The last run, also one that raised; `None` before the first."""
        return self._last_run[0] if self._last_run else None


@overload
def sweep(task: Callable[P, R], /, **options: Any) -> Sweep[P, R]: ...
@overload
def sweep(**options: Any) -> Callable[[Callable[P, R]], Sweep[P, R]]: ...
def sweep(task: Any = None, /, **options: Any) -> Any:
    """Make a function runnable over a grid. It stays callable as it was.

    Args:
        task: A function that returns a number, a dict, a list of dicts with `step`, a dict of
            arrays with a `step` array, an xarray object or a DataFrame.
        **options: `RunOptions` for all its runs.

    Example:
        >>> @mushin.sweep(workers=2)
        ... def experiment(lr, seed):
        ...     return {"accuracy": train(lr, seed)}
        >>> ds = experiment.run(lr=multirun([0.1, 0.01]), seed=multirun(range(5)))
    """
    if task is None:
        return functools.partial(sweep, **options)
    if isinstance(task, Sweep):
        return task.options(**options)
    if not callable(task):
        raise UsageError(f"sweep decorates a function, but got {task!r}. Give options by name.")
    return Sweep(task, RunOptions().updated(options))
