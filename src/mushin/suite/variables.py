"""From what a task returned to variables that name their task and their direction."""

import re
from collections.abc import Mapping
from typing import Any

from mushin.core.direction import bare_name, direction_of, stated_direction
from mushin.core.errors import UsageError
from mushin.metrics.base import as_array

_TIME_UNIT = re.compile(r"_(ms|us|ns)$")
_RATE = re.compile(r"(?:^|_)per_(?:s|sec|seconds?|ms)$")


def check_task_name(name: Any) -> str:
    """`name`, if it can start a variable's name."""
    if not isinstance(name, str) or not name or set(name) & set(".:"):
        raise UsageError(f"A task needs a name without '.' or ':', such as 'top_5', not {name!r}.")
    return name


def variables_of(task: str, result: Any) -> dict[str, float]:
    """The result's metrics as `task.metric`, with `min:` before those where lower is better."""
    metrics = result.get("metrics") if isinstance(result, Mapping) else None
    metrics = getattr(result, "metrics", metrics)
    if not isinstance(metrics, Mapping) or not metrics:
        raise UsageError(
            "The task must return TaskResult(task=self.name, metrics={name: number}) with at "
            f"least one metric, but returned {result!r:.80}."
        )
    variables = {}
    for metric, value in metrics.items():
        number = as_array(None if isinstance(value, Mapping | tuple) else value)
        if number.size != 1 or number.dtype.kind not in "biuf":
            raise UsageError(f"The metric {metric!r} must be one number, not {value!r:.80}.")
        variables[_variable_name(task, str(metric))] = float(number.item())
    return variables


def _variable_name(task: str, metric: str) -> str:
    bare = bare_name(metric)
    name = task if bare == task and task not in ("method", "task", "seed") else f"{task}.{bare}"
    guessed = "max" if _RATE.search(bare) else "min" if _TIME_UNIT.search(bare) else None
    direction = stated_direction(metric) or guessed or direction_of(bare)
    # The task's name must not decide it: `latency.tokens_per_second` is better when higher.
    return name if direction == direction_of(name) == "max" else f"{direction}:{name}"


def task_and_metric(variable: str) -> tuple[str, str]:
    """The two parts of a variable's name."""
    task, _, metric = bare_name(variable).partition(".")
    return task, metric or task
