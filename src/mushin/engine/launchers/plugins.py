"""Any Hydra launcher plugin as a launcher.

A plugin blocks until all its jobs end, and sets up logging and Hydra's singletons as it goes. So
it runs in a process of its own, which the driver can end, and which outlives a killed driver.
"""

import contextlib
import functools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from loky import cpu_count

from mushin.engine.config.launcher import Plugin
from mushin.engine.launchers.desk import Desk, Loss
from mushin.engine.launchers.dispatch import MOST_JOBS
from mushin.engine.launchers.errand import fail_if_cells_did, minding, run_errand

SILENCE_SECONDS = 600.0
_EXIT_SECONDS = 5.0
_HOST = "mushin.engine.config.launcher_host"


class PluginCarrier:
    """Carries batches through a plugin's own `launch`."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self.cores: int | None = None
        self.most_jobs = MOST_JOBS
        if plugin.name == "joblib":
            n_jobs = plugin.settings["n_jobs"]
            self.cores = n_jobs if n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs)
            self.most_jobs = 8 * self.cores  # Hydra composes a config for each.
        self._hosts: list[_Host] = []
        self._held: list[int] = []
        self._beats: dict[int, tuple[float | None, float]] = {}
        self._desk: Desk

    def send(self, desk: Desk, numbers: Sequence[int], *, alone: bool = False) -> None:
        """Have the plugin launch a job for each batch."""
        self._desk = desk
        if alone:
            self._hosts += [_Host(self._plugin, desk, [number]) for number in numbers]
        else:
            self._held += numbers

    def losses(self, waiting: Collection[int]) -> dict[int, Loss]:
        """The batches of a `launch` that has ended, and those that fell silent."""
        losses = self._silent(waiting)
        busy = [host for host in self._hosts if not host.numbers.isdisjoint(waiting)]
        for host in busy:
            if loss := host.loss():
                losses |= dict.fromkeys(host.numbers & set(waiting), loss)
        # Two pools at once would ask twice as much of this machine.
        if self._held and not (busy and self.cores):
            self._hosts.append(_Host(self._plugin, self._desk, self._held))
            self._held = []
        return losses

    def _silent(self, waiting: Collection[int]) -> dict[int, Loss]:
        """A plugin may wait for ever for a job that was killed on another machine."""
        now, losses = time.monotonic(), {}
        for number in () if self.cores else self._desk.marked("started") & set(waiting):
            beat = self._desk.last_beat(number)
            if number not in self._beats or self._beats[number][0] != beat:
                self._beats[number] = beat, now
            elif now - self._beats[number][1] > SILENCE_SECONDS:
                cause = f"The job showed no sign of life for {SILENCE_SECONDS:g} seconds"
                losses[number] = Loss("died", cause)
        return losses

    def cancel(self, unfinished: Collection[int]) -> None:
        """Interrupt the plugin, as Ctrl-C would, so that it cleans up."""
        for host in self._hosts:
            if not host.numbers.isdisjoint(unfinished):
                host.process.send_signal(signal.SIGINT)

    def close(self) -> None:
        """End the plugin's processes, and remove its pickles."""
        limit = time.monotonic() + _EXIT_SECONDS
        for host in self._hosts:
            with contextlib.suppress(subprocess.TimeoutExpired):
                host.process.wait(max(0, limit - time.monotonic()))
            host.end()
        if self._hosts:
            remove_pickles(launcher_folder(self._desk))


class _Host:
    """The process in which one `launch` runs."""

    def __init__(self, plugin: Plugin, desk: Desk, numbers: Sequence[int]) -> None:
        self.numbers = set(numbers)
        self._name = plugin.name
        self._error = tempfile.TemporaryFile()  # noqa: SIM115
        self._loss: Loss | None = None
        folder = launcher_folder(desk)
        folder.mkdir(mode=0o700, exist_ok=True)
        order = (plugin, folder, functools.partial(_run_job, desk), numbers, self._error.fileno())
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if plugin.name == "joblib" else {}
        environment |= os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {_HOST} as host; host.main()"],
            stdin=subprocess.PIPE,
            pass_fds=[self._error.fileno()],
            env=environment,
            start_new_session=True,
        )
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self.process.stdin as pipe:
            pickle.dump(order, pipe)

    def loss(self) -> Loss | None:
        """Once the process has ended, what became of its batches that left no word."""
        if self._loss is None and self.process.poll() is not None:
            self._error.seek(0)
            error = " ".join(self._error.read().decode(errors="replace").split()).rstrip(".")
            error = error or f"exit code {self.process.returncode}"
            cause = f"The {self._name} launcher lost the job ({error})"
            self._loss = Loss("died" if len(self.numbers) == 1 else "shared", cause)
            self.end()
        return self._loss

    def end(self) -> None:
        """Kill what is left of the process's group, once."""
        if not self._error.closed:
            self._error.close()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def launcher_folder(desk: Desk) -> Path:
    """What `${hydra.sweep.dir}` is to a launcher."""
    return desk.run_path / "launcher"


def remove_pickles(folder: Path) -> None:
    """Leave only logs in a launcher's folder, and no folder if there are none."""
    for path in folder.rglob("*.pkl"):
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _run_job(desk: Desk, number: int) -> None:
    with minding(desk, number):
        outcome = run_errand(desk, number)
    fail_if_cells_did(outcome)
