"""Compiling a function of a model, with the weights as arguments."""

from collections.abc import Callable
from typing import Any

from mushin.benchmark.predictors import is_nnx, logits_of


def forward(model: Any, inputs: Any) -> Any:
    """The model's logits, in eval mode."""
    from mushin.benchmark.compiled import call_in_eval_mode

    return logits_of(call_in_eval_mode(model, inputs))


def jitted(function: Callable[..., Any], model: Any) -> tuple[Any, list[Any]]:
    """`function(model, *args)` as `program(weights, *args)`, and the weights.

    Weights that a program closes over become constants, which are slow to compile and which
    the compiler may fold away, to the good of a timing.
    """
    import jax
    import numpy as np
    from flax import nnx

    from mushin.benchmark.compiled import eval_copy

    graph, state = nnx.split(eval_copy(model)) if is_nnx(model) else (None, model)
    leaves, tree = jax.tree.flatten(state)
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)]

    def program(weights: list[Any], *args: Any) -> Any:
        given = dict(zip(places, weights, strict=True))
        rebuilt = jax.tree.unflatten(tree, [given.get(at, leaf) for at, leaf in enumerate(leaves)])
        return function(rebuilt if graph is None else nnx.merge(graph, rebuilt), *args)

    return jax.jit(program), jax.device_put([leaves[at] for at in places])


def compiled_if_possible(function: Callable[..., Any], model: Any) -> Callable[..., Any]:
    """`function` of `model` and further arrays; run as it is if it needs concrete values."""
    import jax

    from mushin.benchmark.compiled import eval_copy

    program, weights = jitted(function, model)

    def call(*args: Any) -> Any:
        nonlocal program
        if program is not None:
            try:
                return program(weights, *args)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                program = None
        return function(eval_copy(model) if is_nnx(model) else model, *args)

    return call
