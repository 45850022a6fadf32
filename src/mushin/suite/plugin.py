"""What a suite asks of a task and of a paradigm."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

from mushin.benchmark.task import TaskResult
from mushin.suite.config import BenchmarkConfig


class Paradigm(Protocol):
    """How a model is trained. Any object with this method is one."""

    def loss_fn(self, model: Any, batch: Any, rng: Any) -> tuple[Any, Any]:
        """The batch's mean loss, and anything else of interest."""


class BenchmarkTask(ABC):
    """One measurement of a model. Any object with `name` and `run` serves as well.

    Example:
        >>> class Parameters(BenchmarkTask):
        ...     name = "parameters"
        ...
        ...     def run(self, paradigm, model, config, rng):
        ...         count = sum(p.size for p in jax.tree.leaves(nnx.state(model, nnx.Param)))
        ...         return TaskResult(task=self.name, metrics={"min:count": count})
    """

    name: str

    @abstractmethod
    def run(self, paradigm: Any, model: Any, config: BenchmarkConfig, rng: Any) -> TaskResult:
        """Measure `model`. Raise if that fails: the report then shows the task as failed.

        Args:
            paradigm: The object with `loss_fn` that the suite was given.
            model: The model. An NNX module comes as a copy in eval mode.
            config: The suite's settings.
            rng: A JAX key that depends only on the seed and the task's name.
        """


def vocab_size_of(paradigm: Any, model: Any) -> int | None:
    """The `vocab_size` of either, or of its `config` or `model_config`."""
    for owner in (paradigm, model):
        for holder in (owner, getattr(owner, "config", None), getattr(owner, "model_config", None)):
            if size := getattr(holder, "vocab_size", None):
                return int(size)
    return None
