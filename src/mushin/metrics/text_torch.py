"""A torchmetrics text metric, taken apart into what each item adds to it."""

import inspect
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mushin.core.direction import Direction
from mushin.core.errors import UsageError
from mushin.metrics.text import Floats, Scored, alternatives, as_text


class TorchText:
    """Scores outputs with a copy of `metric`. The result has the key `""` for a bare number."""

    def __init__(self, metric: Any) -> None:
        self._metric = metric.clone()
        self._metric.reset()
        self._metric.compute_with_cache = False
        self._name = type(metric).__name__
        self._states = dict(self._metric.metric_state)
        # torchmetrics says that less is better for the information preserved, too.
        higher = metric.higher_is_better or self._name == "WordInfoPreserved"
        self._direction: Direction | None = "max" if higher else "min"
        if metric.higher_is_better is None:
            self._direction = None
        target = list(inspect.signature(metric.update).parameters.values())[1:2]
        self._takes_alternatives = str(target).count("Sequence[") > 1

    def __call__(self, outputs: Sequence[Any], references: Sequence[Any]) -> dict[str, Scored]:
        """Each of the metric's numbers."""
        pairs = [self._pair(*each) for each in zip(outputs, references, strict=True)]
        reductions = self._metric._reductions.values()
        if not all(getattr(each, "__name__", "") == "dim_zero_sum" for each in reductions):
            return self._means(pairs)
        counts = np.array([self._counts(pair) for pair in pairs])
        return {
            key: Scored(counts, partial(self._finish, key), self._direction)
            for key in self._compute()
        }

    def _pair(self, output: Any, reference: Any) -> tuple[Any, Any]:
        if isinstance(output, dict):  # SQuAD's records.
            return output, reference
        wrap = alternatives if self._takes_alternatives else as_text
        return as_text(output), wrap(reference)

    def _take(self, *pairs: tuple[Any, Any]) -> None:
        self._metric.reset()
        self._metric.update(*map(list, zip(*pairs, strict=True)))

    def _compute(self) -> dict[str, float]:
        result = self._metric.compute()
        named = result if isinstance(result, dict) else {"": result}
        if not all(hasattr(each, "double") for each in named.values()):
            raise UsageError(f"{self._name} must give a tensor, or a dict of them.")
        return {key: float(each.double().mean()) for key, each in named.items()}

    def _counts(self, pair: tuple[Any, Any]) -> Floats:
        self._take(pair)
        states = [getattr(self._metric, name).cpu().ravel() for name in self._states]
        return np.concatenate(states, dtype=float)

    def _finish(self, key: str, sums: Floats) -> Floats:
        import torch

        widths = [state.numel() for state in self._states.values()]
        scores = []
        for row in torch.tensor(sums):
            for (name, like), part in zip(self._states.items(), row.split(widths), strict=True):
                setattr(self._metric, name, part.reshape(like.shape).to(like))
            scores.append(self._compute()[key])
        return np.array(scores)

    def _means(self, pairs: list[tuple[Any, Any]]) -> dict[str, Scored]:
        """A metric that keeps lists, as `ROUGEScore` does, must be a mean over items."""
        rows = []
        for pair in pairs:
            self._take(pair)
            rows.append(self._compute())
        self._take(*pairs)
        scored = {}
        for key, whole in self._compute().items():
            scored[key] = Scored(np.array([row[key] for row in rows]), None, self._direction)
            if not math.isclose(scored[key].overall, whole, rel_tol=1e-4, abs_tol=1e-6):
                raise UsageError(
                    f"{self._name} is neither a mean over items nor made of sums over them, so "
                    "its items cannot be compared. Pass a function (output, reference) instead."
                )
        return scored
