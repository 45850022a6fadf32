"""What counts in libraries' objects and settings, where their pickled state would mislead."""

import contextlib
import random
import sys
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np

from mushin.core.extras import is_instance

_JAX_DEFAULTS = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
}
_VIEWS: tuple[type[Any], ...] = tuple(map(type, ({}.keys(), {}.values(), {}.items())))
_MOST_BYTES_TO_READ = 1 << 30
TORCH_DTYPE = "torch's default dtype"
SETTINGS = (*_JAX_DEFAULTS, TORCH_DTYPE)


def global_generator(library: str) -> Any:
    """The generator behind the functions of `random` or of `numpy.random`."""
    return random._inst if library == "random" else np.random.mtrand._rand


def library_of_generator(value: Any) -> str | None:
    """The library whose global generator `value` is, if any."""
    return next((each for each in ("random", "numpy") if value is global_generator(each)), None)


def changed_settings() -> dict[str, Any]:
    """The process's settings that alter numbers, where they are not at their defaults."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    now = jax.config.values if jax else {}
    changed = {k: now[k] for k, usual in _JAX_DEFAULTS.items() if now.get(k, usual) != usual}
    if torch and torch.get_default_dtype() != torch.float32:
        changed[TORCH_DTYPE] = str(torch.get_default_dtype()).removeprefix("torch.")
    return changed


def is_cache(function: FunctionType, name: str) -> bool:
    """Whether a library's function fills this variable of its closure at its first call."""
    return name == "trafo_fn" and function.__globals__.get("__name__") == "flax.linen.transforms"


def essence(value: Any) -> list[Any] | None:
    """What stands for an object whose state is hidden, or holds caches or clocks; else `None`."""
    # `from random import shuffle` and scipy's distributions hold these, in any state.
    if library_of_generator(value):
        return []
    if is_instance(value, "flax.ids", "FlaxId"):  # It counts the linen modules made so far.
        return []
    if is_instance(value, "jax.core", "Tracer"):  # A task under `jit=` left it in a global.
        return []
    if is_instance(value, "flax.nnx", "Pytree"):  # A transform sorts its attributes.
        return [dict(sorted(vars(value).items()))]
    if is_instance(value, "sklearn.feature_extraction.text", "_VectorizerMixin"):
        return [{name: each for name, each in vars(value).items() if name != "_stop_words_id"}]
    if isinstance(value, _VIEWS):  # They cannot be pickled.
        return list(value)
    if isinstance(value, ContextVar):
        with contextlib.suppress(LookupError):  # It is not set, and has no default.
            return [value.get()]
    if is_instance(value, "tqdm.std", "tqdm"):
        return [value.iterable]
    if is_instance(value, "pandas", "DataFrame"):  # Its blocks depend on how it was put together.
        columns = [(str(column.dtype), column.values) for _, column in value.items()]
        return [value.index, value.columns, value.attrs, columns]
    if is_instance(value, "xarray", "Dataset"):  # Reading `attrs` changes these three's state.
        return [dict(value.variables), list(value.coords), value.attrs]
    if is_instance(value, "xarray", "DataArray"):
        return [value.name, value.variable, dict(value.coords.variables)]
    if is_instance(value, "xarray", "Variable"):
        fits = value.nbytes <= _MOST_BYTES_TO_READ  # It may still be in its file.
        return [value.dims, value.attrs, value.data if fits else value._data]
    if any(is_instance(value, "sklearn.neighbors", tree) for tree in ("KDTree", "BallTree")):
        return [each for each in value.__getstate__() if type(each) is not int]  # It counts calls.
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        entries = value.tocoo()
        return [value.shape, entries.data, entries.coords]
    return None
