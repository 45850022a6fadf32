"""Tasks by name, for `compare`, `Study` and the suite alike."""

import inspect
from typing import Any

from mushin.benchmark.task import Task
from mushin.core.errors import UsageError
from mushin.core.wording import did_you_mean
from mushin.metrics.audio import audio
from mushin.metrics.classification import classification, segmentation
from mushin.metrics.detection import detection
from mushin.metrics.image_quality import image_quality
from mushin.metrics.regression import regression
from mushin.metrics.retrieval import retrieval

_BATTERIES = (classification, segmentation, detection, regression, retrieval, image_quality, audio)
_TASKS: dict[str, Any] = {
    battery.__name__: Task(battery, name=battery.__name__, description=battery.__doc__ or "")
    for battery in _BATTERIES
}


def register_task(name: str, task: Any, *, overwrite: bool = False) -> None:
    """Make `task` known by `name` to `compare`, `Study` and `BenchmarkSuite`.

    Args:
        name: What `task=` or a suite's list will say.
        task: A `Task`, or a suite's task with `run(paradigm, model, config, rng)`.
        overwrite: Replace a task that has this name.

    Example:
        >>> register_task("quantiles", Task({"min:pinball": pinball_loss}))
        >>> mushin.compare(methods=models, data=(x, y), task="quantiles")
    """
    if not isinstance(name, str) or not name:
        raise UsageError(f"A task's name must be a string that is not empty, not {name!r}.")
    if isinstance(task, type) or not callable(getattr(task, "run", None)):
        raise UsageError(f"{task!r} is no task. Pass a Task, or an instance of a BenchmarkTask.")
    if name in _TASKS and not overwrite:
        raise UsageError(f"There is already a task {name!r}. To replace it, pass overwrite=True.")
    _TASKS[name] = task


def get_task(name: str) -> Any:
    """The task with this name.

    Example:
        >>> top_5 = get_task("classification").bind(metrics={"top_5": top_5_accuracy})
    """
    if name not in _TASKS:
        raise UsageError(
            f"There is no task {name!r}.{did_you_mean(str(name), _TASKS)} "
            f"The tasks are: {', '.join(sorted(_TASKS))}. register_task adds your own."
        )
    return _TASKS[name]


def list_tasks() -> dict[str, str]:
    """Each task's name and description.

    Example:
        >>> "segmentation" in list_tasks()
        True
    """
    return {name: _description(_TASKS[name]) for name in sorted(_TASKS)}


def _description(task: Any) -> str:
    if isinstance(task, Task):
        return task.description
    return (inspect.getdoc(task) or "").partition("\n")[0]


def bound_task(task: str | Task | None, data: Any, **options: Any) -> Task:
    """The task that `compare` or `Study` was told to run, checked."""
    found = get_task(task or "classification") if isinstance(task, str | None) else task
    if not isinstance(found, Task):
        raise UsageError(
            f"task={task!r} is not a Task with a battery of metrics. "
            "A task with its own run() belongs in a mushin.suite.BenchmarkSuite."
        )
    bound = found.bind(data, **options)
    bound.check()
    return bound
