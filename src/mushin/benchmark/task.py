"""A task: a battery of metrics with a way to get predictions."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np

from mushin.benchmark.batches import Batch, batches_of, check_data
from mushin.benchmark.battery import Battery, Metrics, Settings, check_setting
from mushin.benchmark.predictors import PredictFn, Predictors, is_nnx, refuse_regressor
from mushin.core.errors import UsageError

_MODELS_AHEAD = 8


@dataclass(frozen=True)
class TaskResult:
    """What a suite's task returns.

    Attributes:
        task: The task's name.
        metrics: Numbers by name. `min:` before a name says that lower is better.

    Example:
        >>> TaskResult(task="memory", metrics={"min:megabytes": 512.0})
    """

    task: str
    metrics: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Task:
    """A battery of metrics with a prediction function, for `compare`, `Study` or a suite.

    Attributes:
        battery: Metrics by name, or a function that makes them. The function's parameters,
            such as `num_classes`, are filled from the keywords given to `compare`.
        predict_fn: `(model, x) -> outputs`, in place of calling the model.
        description: What `list_tasks` shows.
        name: The task's name in a suite's report.
        data: What to evaluate on. This and the next three are set with `bind`.
        metrics: What to compute in place of the whole battery.
        batch_size: How many rows of an `(x, y)` pair a model gets at once.
        settings: The keywords for `battery`.

    Example:
        >>> pinball = Task({"min:pinball": pinball_loss}, predict_fn=lambda m, x: m(x)[:, 0])
        >>> mushin.compare(methods=models, data=(x, y), task=pinball)
    """

    battery: Callable[..., Metrics] | Metrics
    predict_fn: PredictFn | None = None
    description: str = ""
    name: str = "task"
    data: Any = field(default=None, repr=False)
    metrics: Metrics | None = None
    batch_size: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def bind(
        self,
        data: Any = None,
        *,
        name: str | None = None,
        metrics: Metrics | None = None,
        predict_fn: PredictFn | None = None,
        batch_size: int | None = None,
        **settings: Unpack[Settings],
    ) -> "Task":
        """A copy with data or settings filled in. `None` keeps what is there.

        Example:
            >>> held_out = get_task("classification").bind((x, y), name="test", num_classes=10)
        """
        given = {key: value for key, value in settings.items() if value is not None}
        changes: dict[str, Any] = {
            "data": data,
            "name": name,
            "metrics": metrics,
            "predict_fn": predict_fn,
            "batch_size": batch_size,
            "settings": {**self.settings, **given},
        }
        return replace(self, **{key: value for key, value in changes.items() if value is not None})

    def __deepcopy__(self, memo: dict[int, Any]) -> "Task":
        return self  # Nothing changes a task, and a sweep would copy its data for every cell.

    def replayable(self) -> "Task":
        """The task with a generator's batches in a list, for models that come one at a time."""
        if not isinstance(self.data, Iterator):
            return self
        return replace(self, data=[deepcopy(batch[:2]) for batch in batches_of(self.data)])

    def new_battery(self) -> Battery:
        """Fresh metrics for one model."""
        return Battery(self.battery, self.metrics, self.settings)

    def check(self) -> None:
        """Raise if the task cannot run as it is, without running anything."""
        if self.data is None:
            raise UsageError(f"The task {self.name!r} has no data. Pass data=, or use .bind(data).")
        for name, value in {**self.settings, "batch_size": self.batch_size}.items():
            if value is not None:
                check_setting(name, value)
        check_data(self.data, self.batch_size)
        self.new_battery()

    def score(self, models: Sequence[Any], labels: Sequence[str] = ()) -> list[dict[str, float]]:
        """The metrics of each model, from one pass over the data.

        So a generator serves every model, loading is paid for once, and a loader that shuffles
        or augments shows them all the same examples. `labels` name the models in errors.
        """
        batteries = [self.new_battery() for _ in models]
        predictors = Predictors(self.predict_fn, classes=batteries[0].classes)
        at = None
        try:
            with ExitStack() as stack:
                running = []
                for at in range(len(models)):
                    if self.predict_fn is None and batteries[0].classes and batteries[0].standard:
                        refuse_regressor(models[at])
                    running.append(stack.enter_context(predictors.running(models[at])))
                at = None
                # JAX runs compiled models in the background, while earlier outputs are scored.
                compiled = self.predict_fn is None and all(map(is_nnx, models))
                waiting: deque[tuple[int, Any]] = deque()
                for batch in batches_of(self.data, self.batch_size):
                    for number, predict in enumerate(running):
                        at = number
                        waiting.append((at, predict(batch)))
                        is_last = number == len(running) - 1  # A loader may reuse its buffers.
                        while len(waiting) > (_MODELS_AHEAD if compiled and not is_last else 0):
                            at, outputs = waiting.popleft()
                            batteries[at].update(_batched(outputs, batch), batch.targets)
                    at = None
            scores = []
            for at in range(len(models)):
                scores.append(batteries[at].compute())
        except Exception as error:
            if labels and at is not None:
                error.add_note(f"This happened while evaluating {labels[at]}.")
            raise
        return scores

    def run(self, paradigm: Any, model: Any, config: Any = None, rng: Any = None) -> TaskResult:
        """Score one model on all of the task's data, as a suite does."""
        self.check()
        standard = self.new_battery().standard
        scores = self.score([model])[0].items()
        defined = {name: x for name, x in scores if name not in standard or not np.isnan(x)}
        return TaskResult(self.name, defined)


def _batched(outputs: Any, batch: Batch) -> Any:
    """Give back the batch axis that `squeeze()` takes from a batch of one."""
    if batch.rows == 1 and hasattr(outputs, "shape") and outputs.shape[:1] != (1,):
        return outputs[None]
    return outputs
