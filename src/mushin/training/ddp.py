"""`HydraDDP`: data-parallel training of one model, over devices and over processes."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mushin.core.errors import UsageError
from mushin.core.wording import counted
from mushin.engine.launchers.team import current_team

if TYPE_CHECKING:
    from jax.sharding import Mesh, NamedSharding

T = TypeVar("T")


@dataclass(frozen=True)
class HydraDDP:
    """Trains one model on many devices: each holds the whole model and a part of each batch.

    The training step stays as it is. JAX sees where its arguments lie and sums the gradients, so
    the results are those of one device with the whole batch. The processes are those that
    `launcher_config={"nodes": ..., "tasks_per_node": ...}` starts for a job; all run the task, and
    what rank 0 returns is recorded.

    Making one starts nothing, so it can be a parameter of a sweep or a `_target_` in a config.

    Attributes:
        devices: How many devices each process uses; `None` for all that it has.
        processes: How many processes there must be; `None` for as many as were started.
        axis_name: The name of the mesh's one axis.

    Example:
        >>> ddp = mushin.HydraDDP()
        >>> model, optimizer = ddp.replicate(model, optimizer)
        >>> for batch in batches:
        ...     loss = train_step(model, optimizer, ddp.shard(batch))
    """

    devices: int | None = None
    processes: int | None = None
    axis_name: str = "data"

    def __post_init__(self) -> None:
        for name in ("devices", "processes"):
            count = getattr(self, name)
            if count is not None and not (isinstance(count, int | np.integer) and count >= 1):
                raise UsageError(
                    f"HydraDDP's {name} must be at least 1, or None, but is {count!r}."
                )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "mesh"}

    @cached_property
    def mesh(self) -> "Mesh":
        """The devices of all processes along one axis, in the order of their ranks."""
        import jax

        self._connect()
        shares = [
            [device for device in jax.devices() if device.process_index == rank]
            for rank in range(jax.process_count())
        ]
        least = min(map(len, shares))
        if (self.devices or least) > least:
            fix = f" On a CPU, set JAX_NUM_CPU_DEVICES={self.devices} before Python starts."
            raise UsageError(
                f"HydraDDP(devices={self.devices}), but a process has only "
                f"{counted(least, f'{jax.default_backend()} device')}."
                + (fix if jax.default_backend() == "cpu" else "")
            )
        chosen = [device for share in shares for device in share[: self.devices or least]]
        return jax.sharding.Mesh(np.array(chosen), (self.axis_name,))

    @property
    def rank(self) -> int:
        """This process's number, from 0. Print and write files only on rank 0."""
        return int(self.mesh.local_devices[0].process_index)

    @property
    def process_count(self) -> int:
        """How many processes take part."""
        return self.device_count // len(self.mesh.local_devices)

    @property
    def device_count(self) -> int:
        """How many devices take part, in all processes together."""
        return int(self.mesh.size)

    def replicate(self, state: Any, *more: Any) -> Any:
        """Give every device rank 0's copy of each argument.

        Args:
            state: An NNX module or optimizer, which is changed in place, or any pytree of arrays.
            *more: Others.

        Returns:
            The argument, or a tuple of the arguments, replicated.

        Example:
            >>> params, opt_state = ddp.replicate(params, opt_state)
        """
        replicas = tuple(map(self._replicated, (state, *more)))
        return replicas if more else replicas[0]

    def shard(self, batch: T, *, axis: int = 0, local: bool = False) -> T:
        """Split a batch evenly over the devices.

        Args:
            batch: An array or a pytree of arrays. Scalars are replicated.
            axis: The axis of the examples; 1 for batches stacked for `scan`.
            local: By default every process passes the same whole batch. With `True` each passes
                its own part, and the batch is these parts in the order of the ranks.

        Example:
            >>> images, labels = ddp.shard((images, labels))
        """
        import jax

        parts = len(self.mesh.local_devices) if local else self.device_count

        def place(path: Any, leaf: Any) -> Any:
            if np.ndim(leaf) == 0:
                return self._on_all(leaf)
            name = f"batch{jax.tree_util.keystr(path)}"
            if not -leaf.ndim <= axis < leaf.ndim:
                raise UsageError(f"{name} has the shape {leaf.shape}, and so no axis {axis}.")
            if leaf.shape[axis] % parts:
                raise UsageError(
                    f"{name} has {counted(leaf.shape[axis], 'example')}, which {parts} devices "
                    f"cannot share evenly. Use a multiple of {parts}; drop or pad the last batch."
                )
            sharding = self._sharding(*[None] * (axis % leaf.ndim), self.axis_name)
            if self.process_count == 1:
                return jax.device_put(leaf, sharding)
            if local:
                return jax.make_array_from_process_local_data(sharding, np.asarray(leaf))
            return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)

        sharded: T = jax.tree_util.tree_map_with_path(place, batch)
        return sharded

    def gather(self, values: T) -> T:
        """Arrays that lie on the devices of all processes, whole and in numpy, on every process.

        A loss or a mean needs no gathering; the predictions for a sharded batch do.

        Example:
            >>> logits = ddp.gather(model(ddp.shard(images)))
        """
        import jax

        def whole(leaf: Any) -> Any:
            if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
                leaf = jax.jit(_same, out_shardings=self._sharding())(leaf)
            return jax.device_get(leaf)

        gathered: T = jax.tree.map(whole, values)
        return gathered

    def _connect(self) -> None:
        import jax

        team = current_team()
        started = team.place.processes if team else jax.process_count()
        if self.processes not in (None, started):
            raise UsageError(
                f"HydraDDP(processes={self.processes}), but this job has {started}. Run with "
                "launcher='submitit_slurm' or 'submitit_local', and a launcher_config in which "
                f"nodes × tasks_per_node is {self.processes}."
            )
        if team is not None:
            team.start_jax()

    def _sharding(self, *axes: str | None) -> "NamedSharding":
        from jax.sharding import NamedSharding, PartitionSpec

        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def _replicated(self, state: Any) -> Any:
        import jax

        nnx = sys.modules.get("flax.nnx")
        if nnx is None or not isinstance(state, nnx.Pytree):
            return jax.tree.map(self._from_rank_0, state)
        nnx.update(state, jax.tree.map(self._from_rank_0, nnx.state(state)))
        return state

    def _from_rank_0(self, leaf: Any) -> Any:
        """Ranks that began with other weights would silently train other models."""
        import jax
        from jax.experimental.multihost_utils import broadcast_one_to_all

        if not _is_array(leaf):
            return leaf
        if self.process_count == 1 or not getattr(leaf, "is_fully_addressable", True):
            return jax.device_put(leaf, self._sharding())
        if jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            bits = self._from_rank_0(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(leaf))
        # The broadcast is a sum, which widens booleans and small integers.
        return self._on_all(np.asarray(broadcast_one_to_all(leaf)).astype(leaf.dtype))

    def _on_all(self, leaf: Any) -> Any:
        import jax

        if not _is_array(leaf):
            return leaf
        if self.process_count == 1 or not getattr(leaf, "is_fully_addressable", True):
            return jax.device_put(leaf, self._sharding())
        return jax.make_array_from_callback(leaf.shape, self._sharding(), leaf.__getitem__)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, sys.modules["jax"].Array | np.ndarray | np.generic)


def _same(array: T) -> T:
    return array
