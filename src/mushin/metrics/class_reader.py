"""Telling logits from probabilities, once for a model and never batch by batch."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from mushin.core.errors import UsageError
from mushin.metrics.base import Array, as_array, without_unit_axes
from mushin.metrics.class_layout import ClassBatch, ClassLayout, OutputKind, read_batch

_ROWS_TO_TRUST = 256  # So many rows of logits do not all sum to one by chance.
_ROWS_TO_GIVE_UP = 100_000
_SUM_TOLERANCE = 0.02  # Wide enough for a softmax in bfloat16.
_RANGE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class NamedPrediction:
    """A prediction in the model's own labels, as a scikit-learn classifier makes it.

    Attributes:
        labels: The predicted labels, of any type.
        probabilities: One column for each of `classes`, if the model has probabilities.
        classes: The labels that the model was trained on.
    """

    labels: Array
    probabilities: Array | None
    classes: Array


class ClassMetric:
    """A metric over classes. Subclasses write `add` and `result`.

    Batches are held back until the outputs have shown what they are.
    """

    names: tuple[str, ...]
    needs_probabilities = True

    def __init__(self, layout: ClassLayout) -> None:
        self.layout = layout
        self._kind: OutputKind | None = None
        self._held: list[ClassBatch] = []
        self._held_rows = 0
        self._index_of: dict[Any, int] = {}
        self._any_rows = False
        self._one_hot: bool | None = None

    def add(self, batch: ClassBatch) -> None:
        """Take in rows whose kind is known, if it matters."""
        raise NotImplementedError

    def result(self) -> dict[str, float]:
        """The numbers for all rows."""
        raise NotImplementedError

    def update(self, outputs: Any, targets: Any) -> None:
        """Take in one batch."""
        if isinstance(outputs, NamedPrediction):
            batch = self._numbered(outputs, targets)
        else:
            batch = read_batch(outputs, targets, self.layout)
        if not len(batch.labels):
            return
        if self._one_hot not in (None, batch.one_hot):
            raise UsageError(
                "The targets look one-hot in some batches only. If each of their values is a "
                "label of its own, and the model gives labels too, pass outputs='labels'."
            )
        self._any_rows, self._one_hot = True, batch.one_hot
        if batch.scores is None or batch.stated is not None:
            self.add(batch)
        elif batch.scores.ndim == 2 and not self.needs_probabilities:
            self.add(batch)  # The largest score wins, whatever its kind.
        elif self._kind is not None:
            self._add_as(self._kind, batch)
        else:
            self._held_rows += len(batch.labels)
            self._held.append(deepcopy(batch))  # A loader may reuse its arrays.
            telling = batch.kind or _sum_to_one(batch.scores)
            enough = _ROWS_TO_TRUST if telling else _ROWS_TO_GIVE_UP
            if self._held_rows >= enough or _outside_unit_range(batch.scores):
                self._release()

    def compute(self) -> dict[str, float]:
        """The numbers for all batches together."""
        if not self._any_rows:
            raise UsageError("Every target equals ignore_index, so there is nothing to score.")
        if self._held:
            self._release()
        return self.result()

    def _release(self) -> None:
        scores = np.concatenate([batch.scores for batch in self._held if batch.scores is not None])
        self._kind = _kind_of(scores, self.layout.outputs)
        for batch in self._held:
            self._add_as(self._kind, batch)
        self._held = []

    def _add_as(self, kind: OutputKind, batch: ClassBatch) -> None:
        scores = batch.scores
        assert scores is not None
        if kind == "probabilities" and (
            _outside_unit_range(scores) or (scores.ndim == 2 and not _sum_to_one(scores))
        ):
            raise UsageError(
                "The outputs were taken for probabilities, but some lie outside [0, 1] or do "
                "not sum to 1. Pass outputs='logits', or normalize them in predict_fn."
            )
        self.add(ClassBatch(batch.labels, scores, None, kind, batch.one_hot))

    def _numbered(self, prediction: NamedPrediction, targets: Any) -> ClassBatch:
        """Number the labels. One that the model never saw gets a number without a column."""
        labels = without_unit_axes(as_array(targets))
        if labels.ndim != 1 or labels.shape != prediction.labels.shape:
            raise UsageError(f"Expected one label for each example, got the shape {labels.shape}.")
        keep = labels != self.layout.ignore_index
        classes = prediction.classes.tolist()
        if len(labels) and isinstance(labels[0], str) != isinstance(classes[0], str):
            raise UsageError(f"The model predicts labels like {classes[0]!r}, unlike the targets.")
        numbered = range(self.layout.num_classes or 0)
        columns = list(numbered) if all(label in numbered for label in classes) else classes
        self._index_of = self._index_of or {label: at for at, label in enumerate(columns)}
        scores = None
        if prediction.probabilities is not None:
            scores = np.zeros((keep.sum(), len(columns)))
            scores[:, self._indices(prediction.classes)] = prediction.probabilities[keep]
        stated = self._indices(prediction.labels[keep])
        return ClassBatch(self._indices(labels[keep]), scores, stated, "probabilities")

    def _indices(self, labels: Array) -> Array:
        known = self._index_of
        return np.array([known.setdefault(name, len(known)) for name in labels.tolist()], np.intp)


def _outside_unit_range(scores: Array) -> bool:
    return bool(scores.min() < -_RANGE_TOLERANCE or scores.max() > 1 + _RANGE_TOLERANCE)


def _sum_to_one(scores: Array) -> bool:
    return scores.ndim == 2 and bool(np.abs(scores.sum(axis=1) - 1).max() <= _SUM_TOLERANCE)


def _kind_of(scores: Array, stated: OutputKind | None) -> OutputKind:
    if stated == "labels":
        raise UsageError("outputs='labels', but the model gives a score for each class.")
    if _outside_unit_range(scores):
        return stated or "logits"
    if _sum_to_one(scores):
        if stated == "logits":
            raise UsageError(
                "outputs='logits', but every row of the outputs sums to 1: the model already "
                "ends in a softmax. Leave outputs= out, or pass outputs='probabilities'."
            )
        return "probabilities"
    if stated is not None:
        return stated
    raise UsageError(
        "The outputs all lie in [0, 1] but are not rows that sum to 1, so they could be logits "
        "or probabilities. Pass outputs='logits', outputs='probabilities' or outputs='labels'."
    )


def log_normalizer(logits: Array) -> Array:
    """The log-sum-exp of each row in float64, without a float64 copy of the whole."""
    step = max(1, 2**16 // logits.shape[1])
    parts = []
    for start in range(0, len(logits), step):
        columns = np.array(logits[start : start + step].T, np.float64, order="C")
        largest = columns.max(axis=0)
        columns -= largest
        parts.append(largest + np.log(np.exp(columns, out=columns).sum(axis=0)))
    return np.concatenate(parts)


def as_probabilities(scores: Array, kind: OutputKind | None) -> Array:
    """Probabilities in the shape of `scores`."""
    if kind != "logits":
        return np.asarray(scores.clip(0, 1), np.float64)
    if scores.ndim == 1:
        return np.asarray(np.exp(-np.logaddexp(0, -scores, dtype=np.float64)))
    return np.asarray(np.exp(scores - log_normalizer(scores)[:, None]))


def as_logits(scores: Array, kind: OutputKind | None) -> Array:
    """Logits in the shape of `scores`."""
    if kind == "logits":
        return scores
    probabilities = as_probabilities(scores, kind)
    with np.errstate(divide="ignore"):
        logits = np.log(probabilities)
        return np.asarray(logits - np.log1p(-probabilities) if scores.ndim == 1 else logits)
