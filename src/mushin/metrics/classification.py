"""The classification and segmentation batteries."""

import numpy as np

from mushin.metrics.base import Array, Metric, Rows
from mushin.metrics.class_layout import ClassBatch, ClassLayout, OutputKind
from mushin.metrics.class_reader import ClassMetric, log_normalizer

_CALIBRATION_BINS = 15


def classification(
    num_classes: int | None = None,
    ignore_index: int | None = None,
    outputs: OutputKind | None = None,
    channel_axis: int | None = None,
) -> list[Metric]:
    """Accuracy; macro F1, precision and recall; one-against-rest AUROC; top-label ECE."""
    layout = ClassLayout(num_classes, ignore_index, outputs, channel_axis)
    return [Confusion(layout, ("accuracy", "f1", "precision", "recall")), Confidence(layout)]


def segmentation(
    num_classes: int | None = None,
    ignore_index: int | None = None,
    outputs: OutputKind | None = None,
    channel_axis: int | None = None,
) -> list[Metric]:
    """Mean IoU, Dice, pixel accuracy, precision and recall over the pixels of all images."""
    layout = ClassLayout(num_classes, ignore_index, outputs, channel_axis, per_pixel=True)
    return [Confusion(layout, ("miou", "dice", "pixel_acc", "precision", "recall"))]


class Confusion(ClassMetric):
    """Everything that follows from three counts for each class, so memory stays flat.

    A class that is neither in the targets nor predicted is left out of the macro averages.
    """

    needs_probabilities = False

    def __init__(self, layout: ClassLayout, names: tuple[str, ...]) -> None:
        super().__init__(layout)
        self.names = names
        self._counts = np.zeros((3, 0), np.int64)

    def add(self, batch: ClassBatch) -> None:
        """Count hits, true labels and predictions."""
        predicted = batch.predicted()
        hits = batch.labels[batch.labels == predicted]
        for row, classes in enumerate((hits, batch.labels, predicted)):
            counts = np.bincount(classes)
            if (missing := len(counts) - self._counts.shape[1]) > 0:
                self._counts = np.pad(self._counts, ((0, 0), (0, missing)))
            self._counts[row, : len(counts)] += counts

    def result(self) -> dict[str, float]:
        """The averages over classes."""
        present = self._counts.sum(axis=0) > 0
        ignored = self.layout.ignore_index
        if ignored is not None and 0 <= ignored < len(present) and not self._index_of:
            present[ignored] = False  # Predicting it is a miss, but it is no class to average.
        hits, true, predicted = self._counts[:, present]
        accuracy = hits.sum() / true.sum()
        f1 = np.mean(2 * hits / (true + predicted))
        values = {
            "accuracy": accuracy,
            "pixel_acc": accuracy,
            "f1": f1,
            "dice": f1,
            "miou": np.mean(hits / (true + predicted - hits)),
            "precision": np.mean(hits / np.maximum(predicted, 1)),
            "recall": np.mean(hits / np.maximum(true, 1)),
        }
        return {name: float(values[name]) for name in self.names}


class Confidence(ClassMetric):
    """Exact AUROC and expected calibration error. Undefined for a model without scores."""

    names = ("auroc", "ece")

    def __init__(self, layout: ClassLayout) -> None:
        super().__init__(layout)
        self._scores, self._labels = Rows(), Rows()

    def add(self, batch: ClassBatch) -> None:
        """Keep the rows: an exact AUROC ranks them all."""
        if batch.scores is not None:
            self._scores.append(batch.scores)
            self._labels.append(batch.labels)

    def result(self) -> dict[str, float]:
        """Rank and bin the probabilities."""
        if not self._scores:
            return dict.fromkeys(self.names, np.nan)
        scores, labels = self._scores.array(), self._labels.array()
        logits = self._kind == "logits"
        if scores.ndim == 1:
            scores = scores.astype(np.float64)
            scores = np.stack([np.zeros_like(scores) if logits else 1 - scores, scores], axis=1)
        # Log-probabilities rank as probabilities do, and do not underflow into ties.
        shift = log_normalizer(scores) if logits else np.zeros(len(scores))
        predicted = scores.argmax(axis=1)
        top = scores[np.arange(len(scores)), predicted] - shift
        if logits and scores.shape[1] == 2:
            # The margin does not saturate where the probabilities do.
            auroc = _auroc(np.subtract(scores[:, 1], scores[:, 0], dtype=float), labels == 1)
        else:
            auroc = _macro_auroc(scores, shift, labels)
        return {
            "auroc": auroc,
            "ece": _calibration_error(np.exp(top) if logits else top, predicted == labels),
        }


def _macro_auroc(scores: Array, shift: Array, labels: Array) -> float:
    present = np.flatnonzero(np.bincount(labels))
    areas = [
        _auroc(scores[:, label] - shift, labels == label) if label < scores.shape[1] else 0.5
        for label in present
    ]
    return float(np.mean(areas))


def _auroc(scores: Array, positive: Array) -> float:
    """The chance that a positive outscores a negative, with a tie as half."""
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    if not len(positives) or not len(negatives):
        return np.nan
    below = np.searchsorted(negatives, positives, "left").sum()
    not_above = np.searchsorted(negatives, positives, "right").sum()
    return float((below + not_above) / (2 * len(positives) * len(negatives)))


def _calibration_error(confidence: Array, correct: Array) -> float:
    # Rounding keeps a vote share such as 3/5 on its bin's edge in every float type.
    upper_edge = np.ceil(np.round(confidence * _CALIBRATION_BINS, 5)).astype(np.intp)
    gaps = np.bincount(upper_edge.clip(1, _CALIBRATION_BINS), weights=confidence - correct)
    return float(np.abs(gaps).sum() / len(confidence))
