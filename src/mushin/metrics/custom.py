"""Feeding the user's own metrics the outputs in the form that they ask for."""

from copy import deepcopy
from typing import Any

import numpy as np

from mushin.core.direction import direction_of, stated_direction
from mushin.core.errors import UsageError
from mushin.metrics.adapters import Adapter, adapter_for
from mushin.metrics.base import Array, Metric, aligned, as_array, as_arrays
from mushin.metrics.class_layout import ClassBatch, ClassLayout
from mushin.metrics.class_reader import ClassMetric, NamedPrediction, as_logits, as_probabilities


def custom_metric(name: str, metric: Any, layout: ClassLayout | None) -> Metric:
    """A fresh `Metric` that leaves `metric` untouched. `layout` is `None` without classes."""
    adapter = adapter_for(_directed(name, getattr(metric, "higher_is_better", None)), metric)
    layout = adapter.class_layout(layout)
    return _AsReturned(adapter) if layout is None else _Converted(adapter, layout)


def _directed(name: str, higher_is_better: bool | None) -> str:
    direction = "max" if higher_is_better else "min"
    if higher_is_better is None or stated_direction(name) or direction_of(name) == direction:
        return name
    return f"{direction}:{name}"


class _AsReturned:
    names: tuple[str, ...] = ()

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def update(self, outputs: Any, targets: Any) -> None:
        if isinstance(outputs, NamedPrediction):
            outputs = outputs.labels if outputs.probabilities is None else outputs.probabilities
        outputs, targets = as_arrays(outputs), as_arrays(targets)
        if isinstance(outputs, np.ndarray) and isinstance(targets, np.ndarray):
            outputs, targets = aligned(outputs, targets)
        # Copies, as other metrics and models come after this one.
        self._adapter.update(deepcopy(outputs), deepcopy(targets))

    def compute(self) -> dict[str, float]:
        return self._adapter.compute()


class _Converted(ClassMetric):
    names = ()

    def __init__(self, adapter: Adapter, layout: ClassLayout) -> None:
        super().__init__(layout)
        self._adapter = adapter
        self.needs_probabilities = adapter.form != "classes"

    def update(self, outputs: Any, targets: Any) -> None:
        if isinstance(outputs, NamedPrediction) and self._adapter.form == "classes":
            # The model's own labels, so that an argument such as pos_label keeps its meaning.
            labels, targets = aligned(outputs.labels, as_array(targets))
            keep = targets != self.layout.ignore_index
            self._any_rows = True
            self._adapter.update(labels[keep], targets[keep])
        else:
            super().update(outputs, targets)

    def add(self, batch: ClassBatch) -> None:
        self._adapter.update_classes(self._outputs(batch).copy(), self._targets(batch).copy())

    def result(self) -> dict[str, float]:
        return self._adapter.compute()

    def _outputs(self, batch: ClassBatch) -> Array:
        form = self._adapter.form
        if form == "classes" or (batch.scores is None and self._adapter.takes_classes):
            return batch.predicted()
        if batch.scores is None:
            raise UsageError(f"The metric {self._adapter.name!r} needs {form}, not labels alone.")
        return (as_logits if form == "logits" else as_probabilities)(batch.scores, batch.kind)

    def _targets(self, batch: ClassBatch) -> Array:
        if batch.one_hot and batch.scores is not None and self._adapter.takes_one_hot:
            return np.asarray(batch.labels[:, None] == np.arange(batch.scores.shape[1]), np.float32)
        return batch.labels
