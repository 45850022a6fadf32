"""The process in which a Hydra launcher plugin runs. It reads its order from standard input."""

import functools
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime, JobStatus, setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig
from omegaconf.basecontainer import BaseContainer

from mushin.engine.config.launcher import Plugin, compose, config_loader

# Hydra writes no file of its own, and a task's logging is as in any worker.
_QUIET = (
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
    "hydra.output_subdir=null",
    "hydra.job.chdir=false",
    "hydra.sweep.subdir=.",
)

_own_state: list[Any] = []


def launch(
    plugin: Plugin, folder: Path, run: Callable[[int], None], numbers: Sequence[int]
) -> None:
    """Have the plugin call `run` with each of `numbers`, and raise the last error, if any."""
    setup_globals()
    JobRuntime().set("name", plugin.task)
    loader = config_loader()
    # Each job composes its config anew from these overrides, which is all that it gets to see.
    quoted = str(folder).replace("${", r"\${").replace("'", r"\'")
    config = compose(loader, [*_QUIET, f"hydra.sweep.dir='{quoted}'"])
    plugin.apply(config, folder)
    launcher = Plugins.instance().instantiate_launcher(
        HydraContext(loader, Callbacks(config)), functools.partial(_call, run), config
    )
    for job in reversed(launcher.launch([[f"+batch={number}"] for number in numbers], 0)):
        if job.status is JobStatus.FAILED:
            raise job._return_value


def _call(run: Callable[[int], None], config: DictConfig) -> None:
    """Run a batch with the Hydra state of this process, which a plugin replaces for each job."""
    if not _own_state:
        _own_state[:] = Singleton._instances, BaseContainer._resolvers
    Singleton._instances, BaseContainer._resolvers = _own_state
    HydraConfig.instance().cfg = None  # The batch's config is no cell's.
    run(config.batch)


def main() -> None:
    """Carry out the order."""
    plugin, folder, run, numbers, errors = pickle.load(sys.stdin.buffer)
    try:
        launch(plugin, folder, run, numbers)
    except BaseException as error:  # The driver shows it, if a batch is left without a word.
        os.write(errors, f"{type(error).__name__}: {error}".encode(errors="replace"))
        sys.exit(1)
