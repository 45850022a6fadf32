"""A traced task, compiled to run a chunk of cells on all local devices."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from mushin.engine.traced.inputs import Input
from mushin.engine.traced.tracing import Trace

_MOST_ROUNDS = 4096
_MOST_OUTPUT_BYTES = 16 << 20
_LEVEL = "xla_backend_optimization_level"
_SPLIT, _WHOLE = PartitionSpec("cells"), PartitionSpec()


class Program:
    """Each device runs rounds of `width` cells under `vmap`; a width of 1 is a plain loop.

    The number of rounds is an argument, so one compilation serves chunks of any length.

    Attributes:
        width: The cells in one round on one device.
        least: The cells in one round on all devices. Fewer take as long.
        most: The cells in the longest chunk.
    """

    def __init__(
        self, trace: Trace, constants: list[Any], inputs: Sequence[Input], width: int, cells: int
    ) -> None:
        self.width = width
        self._trace = trace
        self._constants = constants
        self._mesh = mesh = device_mesh()
        self.least = width * mesh.size
        round_bytes = width * sum(each.size * each.dtype.itemsize for each in trace.outputs)
        rounds = min(math.ceil(cells / self.least), _MOST_OUTPUT_BYTES // (round_bytes + 1))
        self._rounds = max(1, min(rounds, _MOST_ROUNDS))
        self.most = self._rounds * self.least
        run: Any = self._on_one_device
        if mesh.size > 1:
            specs = (_WHOLE, _SPLIT, _WHOLE)
            run = jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=_SPLIT, check_vma=False)
        blank = [self._arranged(each.values[:1]) for each in inputs]
        lowered = jax.jit(run).lower(constants, blank, np.int32(0))
        self._compiled = lowered.compile(_compiler_options(mesh))

    @cached_property
    def bytes_needed(self) -> int:
        """The memory that a call takes on each device, beside its arguments."""
        memory = self._compiled.memory_analysis()
        return 0 if memory is None else int(memory.temp_size_in_bytes + memory.output_size_in_bytes)

    def __call__(self, values: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """Each output, with a row for each cell, given each input with a value for each cell."""
        count = len(values[0])
        rounds = np.int32(math.ceil(count / self.least))
        outputs = self._compiled(self._constants, [self._arranged(v) for v in values], rounds)
        rows = []
        for output in jax.device_get(jax.block_until_ready(outputs)):
            by_device = output.reshape(self._mesh.size, self._rounds, *output.shape[1:])
            in_order = by_device[:, :rounds].swapaxes(0, 1)
            rows.append(in_order.reshape(rounds * self.least, *output.shape[2:])[:count])
        return rows

    def _arranged(self, values: NDArray[Any]) -> NDArray[Any]:
        """As (device × round, width). Spare places repeat the last cell, which is safe to run."""
        padded = np.pad(values, (0, self.most - len(values)), mode="edge")
        by_round = padded.reshape(self._rounds, self._mesh.size, self.width)
        return by_round.swapaxes(0, 1).reshape(-1, self.width)

    def _on_one_device(self, constants: list[Any], inputs: list[Any], rounds: Any) -> list[Any]:
        def cell(*values: Any) -> list[Any]:
            return self._trace.evaluate(constants, values)

        def one_round(at: Any, outputs: list[Any]) -> list[Any]:
            if self.width == 1:
                results = [
                    each[None] for each in map(jnp.asarray, cell(*(v[at, 0] for v in inputs)))
                ]
            else:
                results = jax.vmap(cell)(*(values[at] for values in inputs))
            return [output.at[at].set(each) for output, each in zip(outputs, results, strict=True)]

        shape = (self._rounds, self.width)
        outputs = [jnp.zeros(shape + each.shape, each.dtype) for each in self._trace.outputs]
        return list(jax.lax.fori_loop(0, rounds, one_round, outputs))


def device_mesh() -> Mesh:
    """This process's devices, or the one that the user chose."""
    chosen = jax.config.values["jax_default_device"]
    if chosen is None or isinstance(chosen, str):
        return Mesh(np.array(jax.local_devices(backend=chosen)), ("cells",))
    return Mesh(np.array([chosen]), ("cells",))


def is_cpu(mesh: Mesh) -> bool:
    """Whether its devices are a CPU's."""
    return bool(mesh.devices.flat[0].platform == "cpu")


def _compiler_options(mesh: Mesh) -> dict[str, Any]:
    """A CPU's level 1 saves much of the compilation and costs little speed.

    Levels round differently, so this must not depend on how long the job seems to be.
    """
    return {_LEVEL: 1} if is_cpu(mesh) and _LEVEL not in os.environ.get("XLA_FLAGS", "") else {}


def on_devices(constants: Sequence[Any]) -> list[Any]:
    """`constants` on every device, where they stay for all chunks."""
    mesh = device_mesh()
    return list(jax.device_put(constants, NamedSharding(mesh, _WHOLE) if mesh.size > 1 else None))


def free_bytes() -> int:
    """The memory that one device has for a program."""
    mesh = device_mesh()
    stats = mesh.devices.flat[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return int(0.9 * (stats["bytes_limit"] - stats["bytes_in_use"]))
    # A CPU's memory is shared with all else on the machine, and running out of it kills.
    return int(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (4 * mesh.size))
