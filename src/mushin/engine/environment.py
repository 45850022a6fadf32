"""Gathering a run's provenance: the commit, the versions, the machine."""

import datetime
import inspect
import os
import platform
import shlex
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mushin.store.tags import tag

if TYPE_CHECKING:
    from mushin.engine.options import RunOptions
    from mushin.engine.plan import Plan

_ALWAYS = ("mushin", "jax", "jaxlib", "flax", "optax", "numpy", "xarray", "hydra-core", "hydra-zen")
_FRAMEWORKS = {
    **{name: name for name in ("torch", "torchvision", "lightning", "tensorflow", "keras")},
    **{name: name for name in ("transformers", "xgboost", "lightgbm", "equinox", "scipy")},
    "sklearn": "scikit-learn",
    "orbax": "orbax-checkpoint",
}
_SOURCE_FILES = (".py", ".yaml", ".yml", ".ipynb")
_THREAD_LIMITS = ("NPROC", "OMP_NUM_THREADS")
_MOST_LABELS = 100


def now() -> str:
    """The time in UTC, in ISO 8601."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


def describe_run(plan: "Plan", options: "RunOptions") -> dict[str, Any]:
    """The provenance of a run that is about to start."""
    grid = plan.grid
    config = {
        each.name: tag(list(each.labels[:_MOST_LABELS]) if each.swept else each.labels[0])
        for each in grid.parameters
    }
    provenance = {
        "task": plan.signature.task,
        "started": now(),
        "finished": None,
        "git": _git_state(_project_folder(plan.task), _source_files(plan)),
        **describe_machine(),
        "command": plan.scrub(shlex.join(sys.orig_argv)),
        "cwd": plan.scrub(str(Path.cwd())),
        "axes": {axis.name: len(axis.keys) for axis in grid.axes},
        "config": config,
        "overrides": [plan.scrub(each) for each in options.overrides],
        "jit": options.jit,
        "notes": options.notes,
        "tags": options.tags,
    }
    if options.capture_env:
        installed = {each.name: each.version for each in metadata.distributions() if each.name}
        provenance["environment"] = dict(sorted(installed.items()))
    return provenance


def describe_machine() -> dict[str, Any]:
    """This process's host, versions and accelerator. More is known after a cell than before."""
    loaded = [package for module, package in _FRAMEWORKS.items() if module in sys.modules]
    versions = {package: _version(package) for package in (*_ALWAYS, *loaded)}
    limits = [f"{name}={os.environ[name]}" for name in _THREAD_LIMITS if name in os.environ]
    return {
        "host": platform.node(),
        "pid": os.getpid(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "packages": {k: v for k, v in versions.items() if v},
        "accelerator": _accelerator(),
        "threads": " ".join(limits) or "no limit",
    }


@cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _accelerator() -> list[str]:
    # Asking JAX for its devices would claim the GPU, so ask only once it has.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge is not None and bridge.backends_are_initialized():
        return [device.device_kind for device in sys.modules["jax"].local_devices()]
    return list(gpu_names()) or ["cpu"]


@cache
def gpu_names() -> tuple[str, ...]:
    """The machine's NVIDIA GPUs, found without loading a driver into this process."""
    listing = _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    return tuple((listing or "").splitlines())


def _project_folder(task: Any) -> Path:
    code = getattr(inspect.unwrap(getattr(task, "func", task)), "__globals__", {})
    file = Path(code.get("__file__") or "")
    is_users = file.is_file() and not code["__name__"].startswith("mushin.")
    return file.parent if is_users else Path.cwd()


def _source_files(plan: "Plan") -> set[Path]:
    names = {each.__code__.co_filename for reach in plan.reaches for each in reach.functions}
    return {Path(name).resolve() for name in names}


def _git_state(folder: Path, sources: set[Path]) -> dict[str, Any]:
    """The commit, the branch, and whether the code differs from the commit. `None` is unknown."""
    status = _output(
        *("git", "--no-optional-locks", "-C", str(folder)),
        *("status", "--porcelain=v2", "--branch", "--untracked-files=normal", "-z"),
    )
    if status is None:
        return {"sha": None, "branch": None, "dirty": None}
    lines = status.split("\0")
    heads = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    # A new source file may have run; a new results folder did not.
    dirty = any(line[:2] in ("1 ", "2 ", "u ") or line.endswith(_SOURCE_FILES) for line in lines)
    if not dirty and (untracked := [line[2:] for line in lines if line.startswith("? ")]):
        # Git lists a new folder without the files in it.
        top = (_output("git", "-C", str(folder), "rev-parse", "--show-toplevel") or "").strip()
        dirty = any(file.is_relative_to(Path(top, new)) for new in untracked for file in sources)
    sha = None if heads["branch.oid"] == "(initial)" else heads["branch.oid"]
    return {"sha": sha, "branch": heads["branch.head"], "dirty": dirty or sha is None}


def _output(program: str, *arguments: str) -> str | None:
    path = shutil.which(program)
    if path is None:
        return None
    # With a full path and `close_fds=False`, Python spawns without `fork`, of which JAX warns.
    done = subprocess.run(
        [path, *arguments], capture_output=True, text=True, errors="replace", close_fds=False
    )
    return None if done.returncode else done.stdout
