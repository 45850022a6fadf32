"""`@sweep`."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from mushin.core.errors import UsageError
from mushin.engine.config.sources import Configs
from mushin.engine.options import RunOptions
from mushin.workflows.metrics import MultiRunMetricsWorkflow

if TYPE_CHECKING:
    import xarray as xr

P = ParamSpec("P")
R = TypeVar("R")


class Sweep(Generic[P, R]):
    """A function that can also be run over a grid. `@sweep` makes one.

    Attributes:
        task: The function.
        run_options: The options that `run` starts from.
        configs: Where its configs come from.

    Example:
        >>> experiment(lr=0.1, seed=0)  # one plain call
        >>> ds = experiment.run(lr=multirun([0.1, 0.01]), seed=multirun(range(5)))
    """

    def __init__(
        self, task: Callable[P, R], run_options: RunOptions, configs: Configs | None = None
    ) -> None:
        functools.update_wrapper(self, task, updated=())
        self.task = task
        self.run_options = run_options
        self.configs = configs or Configs()
        self._base: type[MultiRunMetricsWorkflow] = MultiRunMetricsWorkflow
        # A list, which the copies that `options` makes share with the original.
        self._last_run: list[MultiRunMetricsWorkflow] = []

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function itself."""
        return self.task(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task, self.run_options, self.configs)

    def options(self, **options: Any) -> Self:
        """The same sweep with other run options or configs.

        Use it for an option whose name is also one of the task's parameters.

        Example:
            >>> experiment.options(workers=2).run(seed=multirun(range(5)))
        """
        configs, options = self.configs.take(options)
        other = type(self)(self.task, self.run_options.updated(options), configs)
        other._base, other._last_run = self.workflow_cls, self._last_run
        return other

    def run(self, /, **keywords: Any) -> "xr.Dataset":
        """Run the function over a grid.

        Args:
            **keywords: The function's arguments, each a value or a `multirun` of values, and any
                of the `RunOptions`. With configs, also their keys and the names of groups' options.

        Returns:
            A Dataset with a dimension for each `multirun` and a variable for each result.

        Example:
            >>> ds = experiment.run(lr=1e-3, seed=multirun(range(5)), workers=2)
        """
        workflow = self._new_workflow()
        workflow.run(**keywords)
        return workflow.to_xarray()

    def _new_workflow(self) -> MultiRunMetricsWorkflow:
        self._last_run[:] = [self.workflow_cls()]
        return self._last_run[0]

    def main(
        self,
        config_path: str | os.PathLike[str] | None = None,
        config_name: str | None = None,
        *,
        argv: Sequence[str] | None = None,
    ) -> "xr.Dataset":
        """Run the sweep that the command line asks for, and print its results.

        It exits with 1 if a cell failed, with 2 after a mistake, and with 0 if nothing was to run,
        as after `--help`. Otherwise it returns.

        Args:
            config_path: A folder of YAML files, relative to the function's file.
            config_name: The primary config.
            argv: The arguments; by default the program's.

        Example:
            >>> if __name__ == "__main__":
            ...     experiment.main()  # python train.py lr=1e-3,1e-2 'seed=range(5)'
        """
        from mushin.workflows.command_line import run_command

        if argv is None and "ipykernel" in Path(sys.argv[0]).name:
            raise UsageError(
                "A notebook has no command line. Call run(...), or main(argv=['lr=0.1,0.01'])."
            )
        given = {"config_path": config_path, "config_name": config_name}
        sweep = self.options(**{name: each for name, each in given.items() if each is not None})
        code, dataset = run_command(sweep, sys.argv[1:] if argv is None else argv)
        if code or dataset is None:
            raise SystemExit(code)
        return dataset

    @functools.cached_property
    def workflow_cls(self) -> type[MultiRunMetricsWorkflow]:
        """A workflow class with this task, options and configs, to instantiate or to subclass."""
        members = {
            "task": staticmethod(self.task),
            "_options": self.run_options,
            "_configs": self.configs,
            "__doc__": self.task.__doc__,
        }
        return type(getattr(self.task, "__name__", "Workflow"), (self._base,), members)

    @property
    def workflow(self) -> MultiRunMetricsWorkflow | None:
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
        **options: `RunOptions` for all its runs, and its `Configs`: `config_path` and
            `config_name`, or `config`.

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
    configs, options = Configs().take(options)
    return Sweep(task, RunOptions().updated(options), configs)
