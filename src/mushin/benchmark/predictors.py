"""One way to get outputs from NNX modules, torch modules, estimators and plain callables."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from mushin.benchmark.batches import Batch
from mushin.core.errors import UsageError
from mushin.core.extras import is_instance
from mushin.engine.compilation import compiling_once
from mushin.metrics.base import as_array, map_leaves
from mushin.metrics.class_reader import NamedPrediction

if TYPE_CHECKING:
    from mushin.benchmark.compiled import Programs

PredictFn = Callable[[Any, Any], Any]


def is_nnx(model: Any) -> bool:
    """Whether `model` is a Flax NNX module."""
    return is_instance(model, "flax.nnx", "Module")


def logits_of(outputs: Any) -> Any:
    """The scores in a record of outputs, as transformers and torchvision return them."""
    if isinstance(outputs, Mapping):
        return outputs.get("logits", outputs.get("out", outputs))
    return getattr(outputs, "logits", outputs)


def check_model(model: Any, predict_fn: PredictFn | None) -> None:
    """Refuse what cannot be run."""
    if predict_fn is None and (isinstance(model, type) or not _runs(model)):
        found = "class" if isinstance(model, type) else type(model).__name__
        raise UsageError(
            f"A model must be callable or have .predict, but this is a {found}. For anything "
            "else pass predict_fn=lambda model, x: ...; for paths use Study.from_checkpoints."
        )


def refuse_regressor(model: Any) -> None:
    """On targets of 0 and 1, a regressor's predictions would pass for logits."""
    if is_instance(model, "sklearn.base", "BaseEstimator") and (
        sys.modules["sklearn.base"].is_regressor(model)
    ):
        raise UsageError(
            "This model is a regressor, but the task has classes. Pass task='regression'."
        )


def _runs(model: Any) -> bool:
    return callable(model) or hasattr(model, "predict")


class Predictors:
    """Makes a function from a batch to outputs for each model of one evaluation."""

    def __init__(self, predict_fn: PredictFn | None, *, classes: bool) -> None:
        self._predict_fn, self._classes = predict_fn, classes
        self._programs: Programs | None = None

    @contextmanager
    def running(self, model: Any) -> Iterator[Callable[[Batch], Any]]:
        """The model in eval mode, until the block ends."""
        check_model(model, self._predict_fn)
        if is_instance(model, "torch.nn", "Module"):
            with _torch_eval_mode(model):
                yield lambda batch: self._run_torch(model, batch.inputs)
        elif is_nnx(model) and self._predict_fn is None:
            from mushin.benchmark.compiled import Programs

            self._programs = self._programs or Programs(self._pick)
            with compiling_once():
                yield self._programs.predictor(model)
        else:
            if is_nnx(model):
                from mushin.benchmark.compiled import eval_copy

                model = eval_copy(model)
            # A model that scales its inputs in place must not spoil them for the next.
            yield lambda batch: self._run(model, map_leaves(_copied, batch.inputs))

    def _pick(self, outputs: Any) -> Any:
        return logits_of(outputs) if self._classes else outputs

    def _run(self, model: Any, inputs: Any) -> Any:
        if self._predict_fn is not None:
            return self._predict_fn(model, inputs)
        if callable(model):
            return self._pick(model(inputs))
        labels = model.predict(inputs)
        if not self._classes or not isinstance(getattr(model, "classes_", None), np.ndarray):
            return labels
        probabilities = model.predict_proba(inputs) if hasattr(model, "predict_proba") else None
        return NamedPrediction(as_array(labels), probabilities, model.classes_)

    def _run_torch(self, model: Any, inputs: Any) -> Any:
        import torch

        weight = next((w for w in model.parameters() if w.is_floating_point()), torch.zeros(()))

        def tensor(leaf: Any) -> Any:
            if not hasattr(leaf, "shape"):
                return leaf
            leaf = leaf if torch.is_tensor(leaf) else torch.from_numpy(as_array(leaf).copy())
            dtype = weight.dtype if leaf.is_floating_point() else None
            return leaf.to(weight.device, dtype, copy=True)

        with torch.no_grad():
            return self._run(model, map_leaves(tensor, inputs))


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) or hasattr(leaf, "iloc"):
        return leaf.copy()
    return leaf.clone() if is_instance(leaf, "torch", "Tensor") else leaf


@contextmanager
def _torch_eval_mode(model: Any) -> Iterator[None]:
    # Each part keeps its own mode: a frozen backbone stays in eval while its head trains.
    modes = [(part, part.training) for part in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training
