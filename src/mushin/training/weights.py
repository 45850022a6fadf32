"""Loading an orbax checkpoint into an NNX module."""

import operator
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mushin.core.errors import UsageError
from mushin.core.wording import did_you_mean, some_of
from mushin.training.orbax_files import Name, Saved, find_checkpoint, list_arrays, read_arrays

Model = TypeVar("Model")

_BOXED = ("value",)  # The last key of a variable saved from `nnx.state`, and not of a pure dict.
# An optimizer keeps trees of the model's shape, which must never pass for its weights.
_OPTIMIZER_KEYS = {"opt_state", "mu", "nu", "trace", "acc_grads", "sum_of_squares"}


def load_from_checkpoint(
    model: Model,
    ckpt: str | os.PathLike[str] | None,
    *,
    weights_key: str | Sequence[str] | None = None,
    model_attr: str | None = None,
    strict: bool = True,
) -> Model:
    """Put the arrays of an orbax checkpoint into an NNX module, and return the module.

    Each array gets the type and the sharding of the one that it replaces. After an error the
    module is unchanged.

    Args:
        model: A module or an `nnx.Optimizer`. It may be abstract, from `nnx.eval_shape`.
        ckpt: A checkpoint, or a folder of numbered ones, of which the last is taken. `None`
            changes nothing, which suits `mushin_resume.last_ckpt`.
        weights_key: Where in the checkpoint the weights are, with dots between keys. It is needed
            only if several parts fit. Give a list for a model saved in parts.
        model_attr: Load into this attribute of `model` only.
        strict: If false, load what fits and warn of the rest, as for a model with a new head.

    Raises:
        UsageError: If an array is missing, left over or of another shape. It is named.

    Example:
        >>> model = mushin.load_from_checkpoint(MLP(nnx.Rngs(0)), ckpt="checkpoints/1000")
    """
    from flax import nnx

    target = operator.attrgetter(model_attr)(model) if model_attr else model
    if not isinstance(target, nnx.Pytree):
        raise UsageError(
            f"load_from_checkpoint(model, ckpt=...) takes an NNX module first, but got {target!r}. "
            "Build the model, then load into it."
        )
    if ckpt is None:
        return model
    checkpoint = find_checkpoint(Path(ckpt).expanduser().absolute())
    state = list(nnx.to_flat_state(nnx.state(target)))
    leaves = {tuple(map(str, path)): leaf for path, leaf in state}
    saved = _weights_in(checkpoint, leaves, weights_key)
    fitting = _fitting(checkpoint, leaves, saved, strict=strict)
    arrays = read_arrays(fitting.values())
    loaded = [
        (path, _placed(arrays[fitting[name]], _array_of(leaf)))
        for (path, leaf), name in zip(state, leaves, strict=True)
        if name in fitting
    ]
    nnx.update(target, nnx.traversals.unflatten_mapping(dict(loaded)))
    return model


def _weights_in(
    checkpoint: Path, leaves: dict[Name, Any], weights_key: str | Sequence[str] | None
) -> dict[Name, Saved]:
    """The part of the checkpoint that is the model, by the model's names."""
    saved = list_arrays(checkpoint)
    if weights_key is None:
        prefixes = [_best_prefix(checkpoint, saved, leaves)]
    else:
        keys = [weights_key] if isinstance(weights_key, str) else weights_key
        prefixes = [_named_prefix(checkpoint, saved, key) for key in keys]
    weights = {}
    for prefix in prefixes:
        for name, array in saved.items():
            if name[: len(prefix)] == prefix:
                inner = name[len(prefix) :]
                boxed = inner[-1:] == _BOXED and inner not in leaves
                weights[inner[:-1] if boxed else inner] = array
    return weights


def _named_prefix(checkpoint: Path, saved: dict[Name, Saved], key: str) -> Name:
    known = {
        ".".join(name[:length]): name[:length] for name in saved for length in range(len(name))
    }
    if key not in known:
        first = list(dict.fromkeys(repr(name[0]) for name in saved))
        raise UsageError(
            f"{checkpoint} has nothing under weights_key={key!r}.{did_you_mean(key, known)} "
            f"Its keys are: {some_of(first, most=10)}."
        )
    return known[key]


def _best_prefix(checkpoint: Path, saved: dict[Name, Saved], leaves: dict[Name, Any]) -> Name:
    needed = {name for name, leaf in leaves.items() if not _is_optional(leaf)}
    spellings = needed | {name + _BOXED for name in needed}
    matches = Counter(
        name[:length]
        for name in saved
        for length in range(len(name))
        if name[length:] in spellings and _OPTIMIZER_KEYS.isdisjoint(name[:length])
    )
    most = max(matches.values(), default=0)
    best = [prefix for prefix, count in matches.items() if count == most]
    if len(best) > 1:
        keys = [repr(".".join(prefix)) for prefix in best]
        raise UsageError(
            f"Several parts of {checkpoint} have the model's names. Choose with weights_key=, "
            f"one of: {some_of(keys, most=10)}."
        )
    return best[0] if best else ()


def _fitting(
    checkpoint: Path, leaves: dict[Name, Any], saved: dict[Name, Saved], *, strict: bool
) -> dict[Name, Saved]:
    problems = dict(_mismatches(leaves, saved))
    fitting = {name: saved[name] for name in leaves if name in saved and name not in problems}
    if not problems:
        return fitting
    listed = some_of([f"{'.'.join(name)} {problem}" for name, problem in problems.items()], most=8)
    has_weights = any(not _is_optional(leaves[name]) for name in fitting)
    left_empty = any(_is_abstract(leaves.get(name)) for name in problems)
    if strict or left_empty or not has_weights:
        way_on = ", or pass strict=False to load what fits" if strict and has_weights else ""
        raise UsageError(
            f"{checkpoint} does not fit the model: {listed}. Nothing was loaded. "
            f"Build the model as it was when saved{way_on}."
        )
    warnings.warn(f"Not loaded from {checkpoint}: {listed}.", stacklevel=3)
    return fitting


def _mismatches(leaves: dict[Name, Any], saved: dict[Name, Saved]) -> Iterator[tuple[Name, str]]:
    for name, leaf in leaves.items():
        if name not in saved:
            if _is_abstract(leaf) or not _is_optional(leaf):
                yield name, "is not in the checkpoint"
            continue
        ours, theirs = _as_saved(_array_of(leaf)), saved[name]
        if ours.shape != theirs.shape:
            yield name, f"has shape {ours.shape} in the model and {theirs.shape} in the checkpoint"
        elif _kind(ours.dtype) != _kind(theirs.dtype):
            yield name, f"is {ours.dtype} in the model and {theirs.dtype} in the checkpoint"
    for name in saved:
        is_random_state = "rngs" in name and name[-1] in ("key", "count")
        if name not in leaves and not is_random_state:
            yield name, "is not in the model"


def _kind(dtype: Any) -> Any:
    import jax.numpy as jnp

    kinds = (jnp.floating, jnp.integer, jnp.complexfloating)
    return next((kind for kind in kinds if jnp.issubdtype(dtype, kind)), dtype)


def _array_of(leaf: Any) -> Any:
    from flax import nnx

    return leaf.get_value() if isinstance(leaf, nnx.Variable) else leaf


def _is_optional(leaf: Any) -> bool:
    """Whether a model gives the same predictions without this part of its state."""
    from flax import nnx

    return isinstance(leaf, nnx.RngState | nnx.Intermediate | nnx.Cache)


def _is_abstract(leaf: Any) -> bool:
    import jax

    return isinstance(_array_of(leaf), jax.ShapeDtypeStruct)


def _is_key(array: Any) -> bool:
    import jax

    return hasattr(array, "dtype") and jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)


def _as_saved(array: Any) -> Any:
    """Something with the shape and the type that orbax gives `array`."""
    import jax

    if _is_key(array):
        return jax.eval_shape(jax.random.key_data, array)
    return array if hasattr(array, "dtype") else np.asarray(array)


def _placed(new: NDArray[Any], old: Any) -> Any:
    """`new` as the kind of array that `old` is, on its devices."""
    import jax

    if not hasattr(old, "dtype"):
        return new.tolist()
    if isinstance(old, np.ndarray | np.generic):
        return new.astype(old.dtype)
    if _is_key(old):
        value: Any = jax.random.wrap_key_data(jax.numpy.asarray(new), impl=old.dtype._impl)
    else:
        value = new.astype(old.dtype, copy=False)
    sharding = old.sharding if getattr(old, "committed", True) else None
    if sharding is None or isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        return jax.device_put(value)
    return jax.make_array_from_callback(old.shape, sharding, lambda index: value[index])
