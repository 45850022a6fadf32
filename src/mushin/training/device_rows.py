"""Getting logged values off a device without making the training loop wait for it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from mushin.core.errors import UsageError
from mushin.store.curves import Row
from mushin.training import logbook

with jax.core.eval_context():
    _NOT_TRACING = core.get_opaque_trace_state()

_copy = jax.jit(jnp.copy)


def is_tracing() -> bool:
    """Whether the caller is inside `jit`, `scan`, `grad` or another of JAX's transformations."""
    return bool(core.get_opaque_trace_state() != _NOT_TRACING)


def send(book: logbook.Logbook, logged: Row) -> None:
    """Log values from outside any transformation."""
    arrays = {name: _local(name, each) for name, each in logged.items() if _on_device(each)}
    for array in arrays.values():
        if not array.is_ready():
            # The next step may donate an array, and so delete it, before it is read.
            book.add_later(logged | {name: _copy_of(each) for name, each in arrays.items()})
            return
    book.add(logged | arrays)


def _on_device(value: Any) -> bool:
    return isinstance(value, jax.Array)


def _local(name: str, array: Any) -> Any:
    if array.is_fully_addressable:
        return array
    if not array.is_fully_replicated:
        raise UsageError(f"{name!r} is split over several processes. Log its mean or its sum.")
    return array.addressable_data(0)


def _copy_of(array: Any) -> Any:
    try:
        return _copy(array)
    except ValueError:  # A mesh is set, and the array lies on other devices.
        return jax.device_put(array, may_alias=False)


def stage(token: Any, logged: Row) -> None:
    """Make the program being traced log these values, each time that it gets here."""
    # Python's numbers stay on the host, where a float64 keeps its digits.
    fixed = {name: None if _on_device(each) else each for name, each in logged.items()}
    arrays = {"": jnp.asarray(token, jnp.int32)} | {
        name: jax.lax.stop_gradient(each) for name, each in logged.items() if _on_device(each)
    }
    # A callback's cost grows with its arguments, so all scalars share one. Others may be sharded.
    scalars = {name: arrays.pop(name) for name in list(arrays) if arrays[name].ndim == 0}
    packed = jnp.concatenate([each[None].view(jnp.uint8) for each in scalars.values()])
    types = {name: each.dtype for name, each in scalars.items()}
    logbook.expect_compiled_rows()
    jax.debug.callback(functools.partial(_arrive, fixed, types), packed, arrays)


def _arrive(fixed: Row, types: dict[str, np.dtype[Any]], packed: Any, arrays: Row) -> None:
    content, offset = np.asarray(packed), 0
    logged = fixed | arrays
    for name, dtype in types.items():
        logged[name] = np.ndarray((), dtype, content, offset)
        offset += dtype.itemsize
    logbook.deliver(int(logged.pop("")), logged)
