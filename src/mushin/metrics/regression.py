"""The regression battery."""

from typing import Any

import numpy as np

from mushin.metrics.base import Array, Metric, Rows, paired


def regression() -> list[Metric]:
    """MSE, MAE, RMSE, R², Pearson and Spearman. Several outputs count equally."""
    return [Errors(), Agreement()]


class Errors:
    """Mean errors over all values."""

    names: tuple[str, ...] = ("mse", "mae", "rmse")

    def __init__(self) -> None:
        self._squared = self._absolute = 0.0
        self._count = 0

    def update(self, outputs: Any, targets: Any) -> None:
        """Take in one batch."""
        errors = np.subtract(*paired(outputs, targets), dtype=np.float64)
        self._squared += float(np.square(errors).sum())
        self._absolute += float(np.abs(errors).sum())
        self._count += errors.size

    def compute(self) -> dict[str, float]:
        """The means."""
        mse = self._squared / self._count
        return {"mse": mse, "mae": self._absolute / self._count, "rmse": mse**0.5}


class Agreement:
    """R² and correlations for each output, averaged. Undefined where a side is constant."""

    names: tuple[str, ...] = ("r2", "pearson", "spearman")

    def __init__(self) -> None:
        self._outputs, self._targets = Rows(), Rows()

    def update(self, outputs: Any, targets: Any) -> None:
        """Keep the rows: Spearman's correlation ranks them all."""
        outputs, targets = paired(outputs, targets)
        self._outputs.append(outputs.reshape(len(outputs), -1))
        self._targets.append(targets.reshape(len(targets), -1))

    def compute(self) -> dict[str, float]:
        """The averages over outputs."""
        from scipy.stats import rankdata

        outputs = self._outputs.array().astype(np.float64, copy=False)
        targets = self._targets.array().astype(np.float64, copy=False)
        unexplained = np.square(outputs - targets).sum(axis=0)
        ranks = rankdata(outputs, axis=0), rankdata(targets, axis=0)
        return {
            "r2": float(np.mean(1 - unexplained / np.square(_centered(targets)).sum(axis=0))),
            "pearson": _correlation(outputs, targets),
            "spearman": _correlation(*ranks),
        }


def _centered(values: Array) -> Array:
    """Columns less their means; NaN for a constant one, where only rounding would be left."""
    return np.where(np.ptp(values, axis=0) > 0, values - values.mean(axis=0), np.nan)


def _correlation(first: Array, second: Array) -> float:
    first, second = _centered(first), _centered(second)
    scale = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return float(np.mean(((first * second).sum(axis=0) / scale).clip(-1, 1)))
