"""How the processes of one job find each other."""

import contextlib
import json
import os
import secrets
import socket
import threading
import time
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any, NamedTuple

from mushin.core.errors import LaunchError
from mushin.core.files import replacing

JOIN_SECONDS = 300
_LOOPBACK = "127.0.0.1"


class Place(NamedTuple):
    """A process's place in its job."""

    rank: int
    processes: int
    rank_on_node: int
    nodes: int


@dataclass(frozen=True)
class Team:
    """The processes of a job, as one of them sees them.

    Attributes:
        place: This one's place.
        lines: On rank 0, a connection to each other rank in order; on those, the one to rank 0.
        coordinator: The address of `jax.distributed`'s service, which rank 0 runs.
    """

    place: Place
    lines: list[Any]
    coordinator: str

    def start_jax(self) -> None:
        """Make all ranks' devices one set, unless they are already."""
        import jax
        from jax._src import xla_bridge

        # The ranks reach the task through different frames. Newer JAX tells programs apart by
        # those, and each rank would wait for ever for the others' half of a collective.
        config: Any = jax.config
        config.update("jax_traceback_in_locations_limit", 0)
        if jax.distributed.is_initialized():  # type: ignore[no-untyped-call, unused-ignore]
            return
        if xla_bridge.backends_are_initialized():
            raise LaunchError(
                "JAX computed something before the job's processes were joined. Import jax at the "
                "top of the script, or use HydraDDP first in the task."
            )
        jax.distributed.initialize(
            self.coordinator,
            self.place.processes,
            self.place.rank,
            local_device_ids=own_gpus(self.place),
            cluster_detection_method="deactivate",
            initialization_timeout=JOIN_SECONDS,
            coordinator_bind_address=self.coordinator if self.place.nodes == 1 else None,
        )


_joined: list[Team] = []


def current_team() -> Team | None:
    """The team of this process, if a launcher started it as one of several for a job."""
    return _joined[0] if _joined else None


def own_gpus(place: Place) -> list[int] | None:
    """This process's share of the GPUs that it sees; `None` for all."""
    seen = len([each for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if each])
    neighbours = place.processes // place.nodes
    if "SLURM_GPUS_PER_TASK" in os.environ or neighbours == 1 or seen < neighbours:
        return None
    share = seen // neighbours
    return list(range(place.rank_on_node * share, (place.rank_on_node + 1) * share))


def assemble(notice: Path, place: Place) -> Team:
    """Connect the ranks. Rank 0 puts its address and a key in `notice`, in a private folder."""
    found: list[Team | Exception] = []

    def connect() -> None:
        try:
            found.append((_join if place.rank else _gather)(notice, place))
        except Exception as error:
            found.append(error)

    thread = threading.Thread(target=connect, daemon=True)  # Neither side's calls time out.
    thread.start()
    thread.join(JOIN_SECONDS)
    result = found[0] if found else f"not all came within {JOIN_SECONDS} seconds"
    if not isinstance(result, Team):
        raise LaunchError(f"The job's {place.processes} processes could not connect: {result}.")
    _joined[:] = [result]
    return result


def _gather(notice: Path, place: Place) -> Team:
    host, bound = (_LOOPBACK, _LOOPBACK) if place.nodes == 1 else (socket.gethostname(), "")
    key = secrets.token_hex(32)
    lines: dict[int, Any] = {}
    with Listener((bound, 0), backlog=place.processes, authkey=key.encode()) as listener:
        with replacing(notice, durable=False) as scratch:
            scratch.write_text(json.dumps([host, listener.address[1], key]))
        while len(lines) < place.processes - 1:
            with contextlib.suppress(AuthenticationError, EOFError, ConnectionError):
                line = listener.accept()
                lines[line.recv()] = line
        notice.unlink()
    with socket.create_server((bound, 0)) as free:
        coordinator = f"{host}:{free.getsockname()[1]}"
    for line in lines.values():
        line.send(coordinator)
    return Team(place, [lines[rank] for rank in sorted(lines)], coordinator)


def _join(notice: Path, place: Place) -> Team:
    while True:
        # The notice may be late, or be that of an attempt that was requeued.
        with contextlib.suppress(FileNotFoundError, ConnectionError, AuthenticationError):
            host, port, key = json.loads(notice.read_text())
            line = Client((host, port), authkey=key.encode())
            line.send(place.rank)
            return Team(place, [line], line.recv())
        time.sleep(0.05)
