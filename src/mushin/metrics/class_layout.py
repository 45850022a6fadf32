"""Finding the class axis and the labels in whatever shapes a classifier and its data use."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mushin.core.errors import UsageError
from mushin.metrics.base import Array, aligned, as_array, without_unit_axes

OutputKind = Literal["logits", "probabilities", "labels"]


@dataclass(frozen=True)
class ClassLayout:
    """What the user said about classes. Anything left as `None` is read from the arrays."""

    num_classes: int | None = None
    ignore_index: int | None = None
    outputs: OutputKind | None = None
    channel_axis: int | None = None
    per_pixel: bool = False
    multi_label: bool = False  # Each value is a choice between two classes of its own.


@dataclass(frozen=True)
class ClassBatch:
    """One row for each example or pixel that counts.

    Attributes:
        labels: The true classes.
        scores: `(rows, classes)`, or `(rows,)` for the second of two classes; `None` from a
            model that gives labels alone.
        stated: The classes that the model named itself, if it did.
        kind: What `scores` are, once known.
        one_hot: Whether the data gave its labels one-hot.
    """

    labels: Array
    scores: Array | None
    stated: Array | None = None
    kind: OutputKind | None = None
    one_hot: bool = False

    def predicted(self) -> Array:
        """The predicted classes. A tie goes to the lowest."""
        if self.stated is not None:
            return self.stated
        assert self.scores is not None
        if self.scores.ndim == 1:
            return (self.scores > (0 if self.kind == "logits" else 0.5)).astype(np.intp)
        return np.asarray(self.scores.argmax(axis=1))

    def rows(self, keep: Array) -> "ClassBatch":
        """The rows where `keep` is true."""
        return replace(
            self,
            labels=self.labels[keep],
            scores=None if self.scores is None else self.scores[keep],
            stated=None if self.stated is None else self.stated[keep],
        )


def read_batch(outputs: Any, targets: Any, layout: ClassLayout) -> ClassBatch:
    """Flatten a batch to rows, drop the ignored ones, and check the rest."""
    batch = _flatten(*aligned(as_array(outputs), as_array(targets)), layout)
    if layout.ignore_index is not None:
        keep = batch.labels != layout.ignore_index
        if not keep.all():
            batch = batch.rows(keep)
    classes = layout.num_classes
    if batch.scores is not None:
        classes = _checked_width(batch.scores, classes)
    advice = "Renumber them or, if this one marks what should not count, pass it as ignore_index."
    return ClassBatch(
        labels=_indices(batch.labels, classes, "targets", advice),
        scores=batch.scores,
        stated=None if batch.stated is None else _indices(batch.stated, classes, "outputs", ""),
        kind=layout.outputs if batch.stated is None else "labels",
        one_hot=batch.one_hot,
    )


def _flatten(outputs: Array, targets: Array, layout: ClassLayout) -> ClassBatch:
    if outputs.shape != targets.shape:
        axis = _class_axis(outputs.shape, targets, layout)
        return ClassBatch(targets.ravel(), _as_rows(outputs, axis))
    hot_axis = _one_hot_axis(targets, layout)
    if hot_axis is not None:
        labels = targets.argmax(axis=hot_axis).ravel()
        return ClassBatch(labels, _as_rows(outputs, hot_axis), one_hot=True)
    if layout.outputs == "labels" or (layout.outputs is None and outputs.dtype.kind != "f"):
        return ClassBatch(targets.ravel(), None, stated=outputs.ravel())
    single = without_unit_axes(outputs).ndim == 1
    if layout.num_classes == 2 and (single or layout.per_pixel):
        return ClassBatch(targets.ravel(), outputs.ravel())
    if layout.num_classes is None and single:
        return ClassBatch(targets.ravel(), outputs.ravel())
    raise UsageError(
        f"Outputs and targets both have the shape {outputs.shape}, and the targets are not "
        "one-hot. Pass outputs='labels' if the model returns classes, or num_classes=2 if it "
        "returns one score for two classes. Soft or multi-label targets need your own metrics=."
    )


def _as_rows(scores: Array, axis: int) -> Array:
    if scores.ndim == 2:
        return scores
    return np.moveaxis(scores, axis, -1).reshape(-1, scores.shape[axis])


def _candidate_axes(ndim: int, layout: ClassLayout) -> list[int]:
    if ndim < 2 or layout.multi_label:
        return []
    return sorted({1, ndim - 1}) if layout.channel_axis is None else [layout.channel_axis % ndim]


def _class_axis(shape: tuple[int, ...], targets: Array, layout: ClassLayout) -> int:
    wanted = without_unit_axes(targets).shape
    fitting = [
        axis
        for axis in _candidate_axes(len(shape), layout)
        if (shape[0], *(n for at, n in enumerate(shape) if at not in (0, axis) and n != 1))
        == wanted
    ]
    if len(fitting) > 1 and len(wanted) > 1:
        raise UsageError(
            f"In outputs of shape {shape}, the classes could be on the second or the last axis. "
            "Pass channel_axis=1 or channel_axis=-1."
        )
    if not fitting:
        raise UsageError(
            f"Outputs of shape {shape} do not fit targets of shape {targets.shape}: they need "
            "the targets' shape, with or without a class axis. Check task= and predict_fn."
        )
    return fitting[0]


def _one_hot_axis(targets: Array, layout: ClassLayout) -> int | None:
    for axis in _candidate_axes(targets.ndim, layout):
        size = targets.shape[axis]
        # A mask or a sequence of labels can look one-hot by chance, so these need num_classes.
        plausible = size == layout.num_classes or (
            layout.num_classes is None and targets.ndim == 2 and not layout.per_pixel
        )
        if plausible and size > 1 and layout.outputs != "labels":
            hot = targets == 1
            if (hot | (targets == 0)).all() and (hot.sum(axis=axis) == 1).all():
                return axis
    return None


def _checked_width(scores: Array, num_classes: int | None) -> int:
    width = 2 if scores.ndim == 1 else scores.shape[1]
    if num_classes not in (None, width):
        raise UsageError(f"The model scores {width} classes, but num_classes={num_classes}.")
    # Minus infinity is a masked class, or the logarithm of a zero probability.
    if scores.size and not scores.max() < np.inf:
        raise UsageError("The model's outputs hold NaN or infinity. Did its training diverge?")
    return int(width)


def _indices(values: Array, classes: int | None, what: str, advice: str) -> Array:
    if values.dtype.kind not in "iub" and (values.dtype.kind != "f" or (values % 1 != 0).any()):
        raise UsageError(
            f"The {what} must be whole numbers that count classes from 0. "
            "For continuous values, pass task='regression'."
        )
    indices = values.astype(np.intp, copy=False)
    if indices.size:
        low, high = indices.min(), indices.max()
        if low < 0 or (classes is not None and high >= classes):
            span = "from 0" if classes is None else f"from 0 to {classes - 1}"
            raise UsageError(
                f"The {what} hold the class {low if low < 0 else high}, but classes run {span}. "
                f"{advice}".strip()
            )
    return indices
