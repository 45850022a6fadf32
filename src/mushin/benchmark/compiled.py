"""Running Flax NNX modules compiled and in eval mode, without touching the caller's object."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

from mushin.benchmark.batches import Batch
from mushin.metrics.base import as_array

_EVAL_FLAGS = {"train": False, "training": False, "is_training": False, "deterministic": True}


def eval_copy(model: Any) -> Any:
    """A copy of an NNX module, sharing its arrays, with dropout off and batch statistics fixed."""
    copy = nnx.clone(model)
    copy.eval()
    return copy


def call_in_eval_mode(model: Any, inputs: Any) -> Any:
    """`model(inputs)`, also switching a flag such as `train` that its call takes."""
    call = model.__call__ if isinstance(model, nnx.Module) else model
    parameters = inspect.signature(call).parameters
    return model(inputs, **{name: off for name, off in _EVAL_FLAGS.items() if name in parameters})


class Programs:
    """The compiled forward passes of one evaluation: one for each architecture.

    They are not kept longer, so that a later evaluation never runs code that has since changed.
    It traces anew, and finds an unchanged program in JAX's compilation cache.
    """

    def __init__(self, pick: Callable[[Any], Any]) -> None:
        self._pick = pick
        self._programs: list[tuple[Any, Callable[..., Any]]] = []
        self._rows_seen: dict[Any, int] = {}
        self._staged: tuple[Batch, Any, int] | None = None

    def predictor(self, model: Any) -> Callable[[Batch], Any]:
        """A function from a batch to the outputs of `model`."""
        parts: Any = nnx.split(model, nnx.RngState, ...)
        graph, random_state, rest = parts
        keys, keys_tree = jax.tree.flatten(random_state)
        weights, weights_tree = jax.tree.flatten(rest)
        weights = [jax.device_put(w) if isinstance(w, np.ndarray) else w for w in weights]
        program = self._program((graph, keys_tree, weights_tree))

        def predict(batch: Batch) -> Any:
            nonlocal keys  # A model that samples must not repeat its noise in every batch.
            inputs, rows = self._stage(batch)
            outputs, keys = program(keys, weights, inputs)
            if rows == batch.rows:
                return outputs
            leaves = outputs.values() if isinstance(outputs, Mapping) else [outputs]
            if all(_has_one_row_each(getattr(leaf, "shape", ()), rows) for leaf in leaves):
                return jax.tree.map(lambda leaf: as_array(leaf)[: batch.rows], outputs)
            return program(keys, weights, _for_jax(batch.inputs))[0]

        return predict

    def _program(self, architecture: tuple[Any, Any, Any]) -> Callable[..., Any]:
        for known, program in self._programs:
            if known == architecture:
                return program
        graph, keys_tree, weights_tree = architecture

        def forward(keys: list[Any], weights: list[Any], inputs: Any) -> tuple[Any, list[Any]]:
            model = nnx.merge(graph, keys_tree.unflatten(keys), weights_tree.unflatten(weights))
            model.eval()
            try:
                outputs = self._pick(call_in_eval_mode(model, inputs))
            except jax.errors.JAXTypeError as error:
                error.add_note("To run a model uncompiled, pass predict_fn=lambda m, x: m(x).")
                raise
            return outputs, jax.tree.leaves(nnx.state(model, nnx.RngState))

        self._programs.append((architecture, jax.jit(forward)))
        return self._programs[-1][1]

    def _stage(self, batch: Batch) -> tuple[Any, int]:
        """The inputs on the device, once for all models, padded to a size already compiled."""
        if self._staged is None or self._staged[0] is not batch:
            inputs, rows = _for_jax(batch.inputs), batch.rows
            shapes = [np.shape(leaf) for leaf in jax.tree.leaves(inputs)]
            if not isinstance(inputs, list) and all(shape[:1] == (rows,) for shape in shapes):
                example = tuple(shape[1:] for shape in shapes)
                rows = self._rows_seen[example] = max(rows, self._rows_seen.get(example, 0))
            if rows > batch.rows:
                repeat_last = np.arange(rows).clip(max=batch.rows - 1)
                inputs = jax.tree.map(lambda leaf: np.asarray(leaf)[repeat_last], inputs)
            self._staged = batch, jax.device_put(inputs), rows
        return self._staged[1:]


def _has_one_row_each(shape: tuple[int, ...], rows: int) -> bool:
    """A second axis of that length may hold the padding too, as in a matrix of similarities."""
    return shape[:1] == (rows,) and rows not in shape[1:]


def _for_jax(inputs: Any) -> Any:
    native = jax.Array | np.ndarray
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, native) else as_array(leaf), inputs)
