"""`tune_batch_size`."""

import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
import optax
from flax import nnx

from mushin.core.errors import UsageError
from mushin.training.pins import Pin, PinFile
from mushin.training.trial import LossFunction, Trial, as_batch, digest, shapes, whole_number

_KIND = "device_batch_size"
_MOST_EXAMPLES = 2**40
_GIB = 2**30
# Beside a step, a device holds prefetched batches and gaps; a CPU's memory holds all else too.
_SHARE_OF_DEVICE, _SHARE_OF_HOST = 0.9, 0.5


@dataclass(frozen=True)
class BatchPin:
    """A split of the effective batch: the product of the first three attributes.

    Attributes:
        device_batch_size: The examples on one device in one step.
        accumulation_steps: The steps in one update, for `optax.MultiSteps`.
        num_devices: The devices that share a step.
        pin_path: The pin file.
        searched: False if the file already had the answer.
    """

    device_batch_size: int
    accumulation_steps: int
    num_devices: int
    pin_path: Path
    searched: bool

    @property
    def batch_size(self) -> int:
        """The examples in one step on all devices: what a loader should give."""
        return self.device_batch_size * self.num_devices

    @property
    def effective_batch_size(self) -> int:
        """The examples in one update."""
        return self.batch_size * self.accumulation_steps


def tune_batch_size(
    model: Any,
    optimizer: Any,
    loss_fn: LossFunction,
    batch: Any,
    *,
    effective_batch_size: int,
    pin_path: str | os.PathLike[str] = "mushin_batch_pin.yaml",
    num_devices: int = 1,
    max_memory: float | None = None,
    wrt: Any = None,
    retune: bool = False,
) -> BatchPin:
    """Find the largest device batch that fits and divides the effective batch, and pin it.

    A size fits if the compiled training step, with its accumulated gradients, needs no more than
    `max_memory`, and runs without running out of memory. The model is left as it is.

    Args:
        model: An NNX module.
        optimizer: An optax optimizer, such as `optax.adam(1e-3)`, without `MultiSteps`.
        loss_fn: Takes the model and a batch, and returns the mean loss.
        batch: A batch of any size: arrays with the examples along their first axis.
        effective_batch_size: The examples in one update, on any hardware.
        pin_path: The file that keeps the answer, for these settings and this kind of device.
        num_devices: The devices that will share each step in data-parallel training.
        max_memory: The bytes that a step may use on a device. By default, 90% of a GPU's or
            TPU's memory, or half the machine's.
        wrt: The variables that are trained. By default, `nnx.Param`.
        retune: Search again, and replace the pin.

    Example:
        >>> pin = mushin.tune_batch_size(model, tx, loss_fn, batch, effective_batch_size=1024)
        >>> tx = optax.MultiSteps(tx, pin.accumulation_steps)
        >>> batches = loader(batch_size=pin.batch_size)
    """
    num_devices = whole_number("num_devices", num_devices)
    per_device = _per_device(
        whole_number("effective_batch_size", effective_batch_size), num_devices
    )
    trial, tx, batch = Trial(model, loss_fn, wrt), _plain(optimizer), _examples(batch)
    device = next(iter(jax.numpy.asarray(jax.tree.leaves(trial.state)[0]).devices()))
    budget = _budget(device, max_memory)
    settings = trial.settings() | {
        "optimizer_state": f"({digest(shapes(jax.eval_shape(tx.init, trial.state[0])))})",
        "example": shapes(jax.tree.map(lambda array: array[0], batch)),
        "effective_batch_size": per_device * num_devices,
        "num_devices": num_devices,
        "device": f"{device.device_kind} with {budget / _GIB:.3g} GiB to use",
    }

    def search() -> Pin:
        def problem_with(size: int) -> str | None:
            accumulating = optax.MultiSteps(tx, per_device // size) if size < per_device else tx
            return _try_step(trial, accumulating, batch, size, budget)

        return {_KIND: _largest(_divisors(per_device), problem_with)}

    file = PinFile(pin_path, _KIND)
    pin, searched = file.pinned(settings, search, retune=retune)
    try:
        size = msgspec.convert(pin.get(_KIND), int, strict=False)
    except msgspec.ValidationError:
        size = 0
    if size < 1 or per_device % size:
        raise file.damaged(f"{_KIND} is {pin.get(_KIND)!r}, and must divide {per_device}")
    return BatchPin(size, per_device // size, num_devices, file.path, searched)


def _per_device(effective: int, devices: int) -> int:
    if effective > _MOST_EXAMPLES:
        raise UsageError(f"effective_batch_size is over the limit of {_MOST_EXAMPLES:,}.")
    if effective % devices:
        raise UsageError(
            f"effective_batch_size={effective} cannot be shared evenly by {devices} devices. "
            f"Use a multiple, such as {math.ceil(effective / devices) * devices}, or "
            f"{max(each for each in _divisors(effective) if each < devices)} of the devices."
        )
    return effective // devices


def _plain(optimizer: Any) -> Any:
    if isinstance(optimizer, nnx.Optimizer | optax.MultiSteps) or not hasattr(optimizer, "init"):
        raise UsageError(
            f"optimizer must be an optax optimizer such as optax.adam(1e-3), but is a "
            f"{type(optimizer).__name__}. Wrap it in MultiSteps and nnx.Optimizer after tuning."
        )
    return optimizer


def _examples(batch: Any) -> Any:
    batch = as_batch(batch)
    lengths = {each.shape[:1] for each in jax.tree.leaves(batch)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise UsageError(
            "batch must be one batch: arrays with the same number of examples along their first "
            f"axis. Its shapes are {[each.shape for each in jax.tree.leaves(batch)][:8]}."
        )
    return batch


def _budget(device: Any, max_memory: float | None) -> float:
    if max_memory is not None:
        if not isinstance(max_memory, int | float) or not max_memory > 0:
            raise UsageError(f"max_memory is a number of bytes, such as 8e9, not {max_memory!r}.")
        return max_memory
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return float(_SHARE_OF_DEVICE * limit)
    # A CPU reports no limit, and a process that passes the real one is killed.
    return _SHARE_OF_HOST * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def _largest(sizes: list[int], problem_with: Callable[[int], str | None]) -> int:
    """Bisect, as each size costs a compilation. The largest often fits, so it comes first."""
    fits, fails, at = -1, len(sizes), len(sizes) - 1
    problem = None
    while fails - fits > 1:
        problem = problem_with(sizes[at])
        fits, fails = (fits, at) if problem else (at, fails)
        at = (fits + fails) // 2
    if fits < 0:
        raise UsageError(
            f"Not even one example fits: {problem} Use a smaller model, shorter examples, "
            "nnx.remat or a larger max_memory."
        )
    return sizes[fits]


def _try_step(trial: Trial, tx: Any, batch: Any, size: int, budget: float) -> str | None:
    """Why a step on `size` examples does not fit, or `None` if it does."""

    def outline(array: Any) -> Any:
        return jax.ShapeDtypeStruct((size, *array.shape[1:]), array.dtype)

    try:
        moments = jax.eval_shape(tx.init, trial.state[0])
        step = jax.jit(functools.partial(trial.step, tx))
        compiled = step.lower(trial.state, moments, jax.tree.map(outline, batch)).compile()
        if (needed := _bytes_needed(compiled)) > budget:
            return f"a step needs {needed:,} bytes, of {budget:,.0f}."
        repeated = jax.tree.map(lambda array: np.resize(array, outline(array).shape), batch)
        jax.block_until_ready(compiled(trial.state, tx.init(trial.state[0]), repeated))
    except (RuntimeError, ValueError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not _is_out_of_memory(str(error)):
            raise
        return str(error).partition("\n")[0]
    return None


def _is_out_of_memory(message: str) -> bool:
    return "RESOURCE_EXHAUSTED" in message or "out of memory" in message.lower()


def _bytes_needed(compiled: Any) -> int:
    memory = compiled.memory_analysis()
    if memory is None:
        return 0
    parts = memory.argument_size_in_bytes, memory.output_size_in_bytes, memory.temp_size_in_bytes
    return int(sum(parts))
