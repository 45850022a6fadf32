"""One way to call plain functions, NNX metrics, torchmetrics objects and the like."""

import dataclasses
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Literal

import numpy as np

from mushin.core.errors import UsageError
from mushin.metrics.argument_order import parameters_of, takes_targets_first
from mushin.metrics.base import Array, Rows, as_array, map_leaves
from mushin.metrics.class_layout import ClassLayout

Form = Literal["outputs", "classes", "probabilities", "logits"]

_LIKELY_TARGETS = ("y", "y1", "y_test", "t", "actual", "label", "labels")
_FORM_OF: dict[str, Form] = {
    "classes": "classes",
    "predicted_labels": "classes",
    "logits": "logits",
    "probabilities": "probabilities",
    "probs": "probabilities",
    "y_prob": "probabilities",
    "y_proba": "probabilities",
}


def adapter_for(name: str, metric: Any) -> "Adapter":
    """The adapter that fits `metric`, with a state of its own."""
    if isinstance(metric, type):
        raise UsageError(f"The metric {name!r} is a class. Pass an instance: {metric.__name__}().")
    if hasattr(metric, "update") and hasattr(metric, "compute"):
        if _comes_from(metric, "torchmetrics"):
            return _Torch(name, metric)
        return (_Nnx if _comes_from(metric, "flax.nnx") else _Streaming)(name, metric)
    if callable(metric):
        module = str(getattr(getattr(metric, "func", metric), "__module__", ""))
        return (_Sklearn if module.startswith("sklearn.") else _Function)(name, metric)
    raise UsageError(
        f"The metric {name!r} is a {type(metric).__name__}. Pass a function of (outputs, "
        "targets), an object with update() and compute(), or a name from the battery."
    )


def _comes_from(metric: Any, package: str) -> bool:
    return any(base.__module__.startswith(package) for base in type(metric).__mro__)


class Adapter:
    """A metric, and what its first two parameters' names say about the arguments it wants."""

    takes_classes = False  # In place of probabilities, from a model that has none.

    def __init__(self, name: str, receiver: Callable[..., Any]) -> None:
        self.name = name
        self.parameters = parameters_of(receiver)
        forms = [_FORM_OF[each] for each in self.parameters[:2] if each in _FORM_OF]
        self.form: Form = forms[0] if forms else "outputs"
        self.takes_one_hot = self.form != "classes"

    def class_layout(self, layout: ClassLayout | None) -> ClassLayout | None:
        """How to read classes for this metric; `None` to hand over the outputs as they are."""
        return None if self.form == "outputs" else layout

    def update(self, outputs: Any, targets: Any) -> None:
        """Take in one batch."""
        raise NotImplementedError

    def update_classes(self, outputs: Array, targets: Array) -> None:
        """Take in one batch of rows in the form that was asked for."""
        self.update(outputs, targets)

    def compute(self) -> dict[str, float]:
        """The metric's numbers."""
        raise NotImplementedError

    def _in_order(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        names = self.parameters[:2]
        swapped = takes_targets_first(names, targets=_LIKELY_TARGETS, outputs=_FORM_OF)
        return (targets, outputs) if swapped or names == ["t", "y"] else (outputs, targets)


def _numbers(name: str, value: Any) -> dict[str, float]:
    """Flatten what a metric gave. A dict's keys and a vector's positions join the name."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not isinstance(value, Mapping):
        array = np.array(None) if isinstance(value, tuple) else as_array(value)
        if array.dtype.kind not in "biuf" or array.ndim > 1:
            raise UsageError(f"The metric {name!r} must give a number or a dict of numbers.")
        if array.size == 1:
            return {name: float(array.item())}
        value = dict(enumerate(array))
    parts = (_numbers(f"{name}.{key}", item) for key, item in value.items())
    return {key: number for part in parts for key, number in part.items()}


class _Function(Adapter):
    """Called once, on all rows: the mean of its values on batches would depend on their size."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name, function)
        self._function = function
        self._kept: Any = None

    def update(self, outputs: Any, targets: Any) -> None:
        self._kept = _keep(self._kept, (outputs, targets))

    def compute(self) -> dict[str, float]:
        outputs, targets = map_leaves(_whole, self._kept)
        try:
            value = self._function(*self._in_order(outputs, targets))
        except Exception as error:
            error.add_note(
                f"The metric {self.name!r} raised this. A classifier's outputs come as the model "
                "gave them, unless the parameter is named classes, probabilities or logits."
            )
            raise
        shape = tuple(getattr(value, "shape", ()))
        given = (getattr(each, "shape", ()) for each in (outputs, targets))
        if shape and any(shape == each[: len(shape)] for each in given):
            value = as_array(value).mean(dtype=np.float64)  # One for each example, as from optax.
        return _numbers(self.name, value)


def _keep(kept: Any, batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _keep(kept and kept[key], value) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_keep(kept and kept[at], value) for at, value in enumerate(batch))
    if isinstance(batch, list):
        kept = kept or []
        kept += batch
        return kept
    kept = kept or Rows()
    kept.append(as_array(batch))
    return kept


def _whole(leaf: Any) -> Any:
    return leaf.array() if isinstance(leaf, Rows) else leaf


class _Sklearn(_Function):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name, function)
        plain = getattr(function, "func", function)
        self.takes_one_hot = False
        if {"y_score", "y_proba"} & set(self.parameters) or "log_loss" in plain.__name__:
            self.form = "probabilities"
        elif "pred_decision" in self.parameters:
            self.form = "logits"
        elif "regression" not in plain.__module__:
            self.form = "classes"

    def update_classes(self, outputs: Array, targets: Array) -> None:
        if outputs.shape[1:] == (2,):  # For two classes it wants one score.
            outputs = outputs[:, 1] - (outputs[:, 0] if self.form == "logits" else 0)
        self.update(outputs, targets)


class _Streaming(Adapter):
    def __init__(self, name: str, metric: Any) -> None:
        super().__init__(name, metric.update)
        self._metric = deepcopy(metric)
        if hasattr(self._metric, "reset"):
            self._metric.reset()

    def update(self, outputs: Any, targets: Any) -> None:
        self._metric.update(*self._in_order(outputs, targets))

    def compute(self) -> dict[str, float]:
        return _numbers(self.name, self._metric.compute())


class _Nnx(_Streaming):
    """An NNX metric, which takes its arrays by keyword."""

    def __init__(self, name: str, metric: Any) -> None:
        super().__init__(name, metric)
        if type(metric).update.__qualname__ in ("Average.update", "Welford.update"):
            raise UsageError(
                f"The metric {name!r} averages values that nothing computes. Pass the function "
                "that computes them from (outputs, targets) instead; its values are averaged."
            )
        if len(self.parameters) < 2:
            self.parameters, self.form = ["logits", "labels"], "logits"
        if hasattr(metric, "threshold"):  # Accuracy: a threshold is in the model's own units.
            self.takes_one_hot = False
            self.form = "logits" if metric.threshold is None else "outputs"

    def update(self, outputs: Any, targets: Any) -> None:
        if getattr(targets, "dtype", None) == np.bool_:
            targets = targets.astype(np.int32)
        arguments = zip(self.parameters[:2], self._in_order(outputs, targets), strict=True)
        self._metric.update(**dict(arguments))


class _Torch(_Streaming):
    """A torchmetrics object. Left alone, it would guess at logits anew for each batch."""

    takes_classes = True

    def __init__(self, name: str, metric: Any) -> None:
        super().__init__(name, metric)
        self._metric.cpu()
        self.takes_one_hot = False
        self._kind = type(metric).__name__
        # ExactMatch needs its examples whole, and takes only the largest score.
        if _comes_from(metric, "torchmetrics.classification") and "ExactMatch" not in self._kind:
            self.form = "probabilities"

    def class_layout(self, layout: ClassLayout | None) -> ClassLayout | None:
        if self.form == "outputs":
            return None
        layout = layout or ClassLayout()
        if self._kind.startswith("Multilabel"):
            return ClassLayout(2, outputs=layout.outputs, per_pixel=True, multi_label=True)
        if self._kind.startswith("Binary"):
            layout = dataclasses.replace(layout, num_classes=2, per_pixel=True)
        if layout.ignore_index is None:
            ignored = getattr(self._metric, "ignore_index", None)
            layout = dataclasses.replace(layout, ignore_index=ignored)
        return layout

    def update_classes(self, outputs: Array, targets: Array) -> None:
        if self._kind.startswith("Multilabel"):
            shape = (-1, self._metric.num_labels)
            outputs, targets = outputs.reshape(shape), targets.reshape(shape)
        elif self._kind.startswith("Binary") and outputs.ndim == 2:
            outputs = outputs[:, 1]
        self.update(outputs, targets)

    def update(self, outputs: Any, targets: Any) -> None:
        import torch

        outputs, targets = map_leaves(
            lambda leaf: torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf,
            (outputs, targets),
        )
        self._metric.update(outputs, *(targets if "indexes" in self.parameters else [targets]))
