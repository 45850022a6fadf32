"""What both tuners share: a training step on a copy of the model, and a description of it."""

import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from mushin.core.errors import UsageError
from mushin.core.scalars import to_numpy
from mushin.engine.fingerprint.content import hash_parts
from mushin.engine.fingerprint.project import is_project_class, is_project_function
from mushin.engine.fingerprint.reach import Reach

LossFunction = Callable[[Any, Any], Any]
"""Takes a model and a batch. Returns the mean loss, or a tuple that starts with it."""


class Trial:
    """Trains a model's state, and never the model.

    Attributes:
        state: The model's trained parameters, and the rest of its state.
    """

    def __init__(self, model: Any, loss_fn: LossFunction, wrt: Any) -> None:
        if not isinstance(model, nnx.Module):
            raise UsageError(f"The model must be an nnx.Module, but got {model!r}.")
        if not callable(loss_fn):
            raise UsageError("loss_fn must be a function of the model and a batch.")
        self._model, self._loss_fn, self._wrt = model, loss_fn, wrt or nnx.Param
        self._graph, *state = nnx.split(model, self._wrt, ...)
        self.state: Any = jax.tree.map(_in_this_process, tuple(state))
        if not jax.tree.leaves(self.state[0]):
            raise UsageError(f"The model has no {self._wrt} to train.")

    def step(self, tx: Any, state: Any, moments: Any, batch: Any) -> tuple[Any, Any, Any]:
        """The state and the optimizer's state after one update, and the loss before it."""

        def loss_of(params: Any, rest: Any) -> tuple[Any, Any]:
            model = nnx.merge(self._graph, params, rest, copy=True)
            loss = self._loss_fn(model, batch)
            loss = loss[0] if isinstance(loss, tuple) else loss
            if np.shape(loss) != ():
                raise UsageError(
                    f"loss_fn returned shape {np.shape(loss)}. Return the mean over the batch."
                )
            # What the model sows on the way is left out, so that the state keeps its structure.
            after = dict(nnx.to_flat_state(nnx.state(model)))
            return loss, nnx.map_state(lambda path, old: after.get(path, old), rest)

        params, rest = state
        (loss, rest), grads = jax.value_and_grad(loss_of, has_aux=True)(params, rest)
        updates, moments = tx.update(grads, moments, params)
        return (optax.apply_updates(params, updates), rest), moments, loss

    def settings(self) -> dict[str, Any]:
        """The model and the loss, without the model's weights: seeds share a pin."""
        size = sum(math.prod(np.shape(each)) for each in jax.tree.leaves(self.state[0]))
        kind, outline = type(self._model).__name__, digest(self._outline(), shapes(self.state))
        return {
            "model": f"{kind} with {size:,} parameters ({outline})",
            "loss_fn": described(self._loss_fn),
        }

    def _outline(self) -> list[Any]:
        """Each module's class and the attributes that are not state, such as a dropout rate."""
        return [
            (path, type(node), {name: v for name, v in vars(node).items() if _is_setting(name, v)})
            for path, node in nnx.iter_graph(self._model)
            if isinstance(node, nnx.Module)
        ]


def _is_setting(name: str, value: Any) -> bool:
    holds_state = any(
        isinstance(each, nnx.Pytree | nnx.Variable | jax.Array | np.ndarray)
        for each in jax.tree.leaves(value, is_leaf=lambda each: isinstance(each, nnx.Pytree))
    )
    return not holds_state and not name.startswith("_pytree_")


def _in_this_process(array: Any) -> Any:
    """A replicated array's copy on one device, so that no other process has to take part."""
    if not isinstance(array, jax.Array) or len(array.sharding.device_set) == 1:
        return array
    if not array.is_fully_replicated:
        raise UsageError(
            "Tuning needs a model that is whole on each device, and this one is split over several."
        )
    return array.addressable_data(0)


def as_batch(batch: Any) -> Any:
    """A batch from any loader as numpy arrays."""
    return jax.tree.map(_on_host, batch)


def _on_host(value: Any) -> Any:
    return to_numpy(value) if hasattr(value, "detach") else np.asarray(value)


def shapes(tree: Any) -> str:
    """Such as `float32[64, 784], int32[64]`."""
    arrays = jax.tree.leaves(jax.eval_shape(lambda: tree))
    return ", ".join(f"{each.dtype}{list(each.shape)}" for each in arrays)


class _WhereverDefined(Reach):
    """Leaves out the names of the user's modules: a script has another in a worker."""

    def _function(self, function: FunctionType) -> tuple[object, ...]:
        name, *rest = super()._function(function)
        return function.__name__ if is_project_function(function) else name, *rest

    def _class(self, cls: type) -> tuple[object, ...]:
        name, *rest = super()._class(cls)
        return cls.__name__ if is_project_class(cls) else name, *rest


def digest(*values: Any) -> str:
    """A short hash of `values`, and of the user's code that they reach."""
    reach = _WhereverDefined()
    content = reach.digest(values)
    code = sorted((name.rpartition(".")[2], each) for name, each in reach.code.items())
    return hash_parts(content, code)[:8]


def described(function: Any) -> str:
    """A function's name and its hash."""
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return f"{name} ({digest(function)})"


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value`, if it is an integer of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return operator.index(value)
