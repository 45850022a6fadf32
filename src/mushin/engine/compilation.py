"""Compiling each JAX program once, however many cells define it anew."""

import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

_DIRECTORY = "jax_compilation_cache_dir"
_THRESHOLD = "jax_persistent_cache_min_compile_time_secs"
_DEFAULTS = {_DIRECTORY: None, _THRESHOLD: 1.0}
_MOST_BYTES = 2 << 30
_SECONDS_BETWEEN_TRIMS = 30.0


@contextmanager
def compiling_once() -> Iterator[None]:
    """Turn on JAX's compilation cache for the block, unless the user has set up their own.

    JAX is not imported for this: if the task imports it, it finds the settings in the environment.
    """
    folder = None if _setting(_DIRECTORY) else _private_folder()
    if folder is None:
        yield
        return
    settings: dict[str, Any] = {_DIRECTORY: str(folder)}
    if _setting(_THRESHOLD) == _DEFAULTS[_THRESHOLD]:
        settings[_THRESHOLD] = 0.0
    with _trimming(folder), ExitStack() as undo:
        undo.callback(_reopen_cache)
        for name, value in settings.items():
            undo.callback(_restore, name, value)
            if "jax" in sys.modules:
                sys.modules["jax"].config.update(name, value)
            else:
                os.environ[name.upper()] = str(value)
        _reopen_cache()
        yield


def _setting(name: str) -> Any:
    if "jax" in sys.modules:
        return sys.modules["jax"].config.values[name]
    return os.environ.get(name.upper(), _DEFAULTS[name])


def _restore(name: str, ours: Any) -> None:
    if os.environ.get(name.upper()) == str(ours):
        del os.environ[name.upper()]
    if "jax" in sys.modules and _setting(name) == ours:
        sys.modules["jax"].config.update(name, _DEFAULTS[name])


def _reopen_cache() -> None:
    """JAX looks at the settings only at its first compilation, unless it is told to again."""
    if "jax" in sys.modules:
        from jax.experimental.compilation_cache import compilation_cache

        compilation_cache.reset_cache()


def _private_folder() -> Path | None:
    # Entries are machine code, and may hold the user's data. They suit one machine, and no other
    # user may read or replace them.
    folder = user_cache_path("mushin") / f"jax-{platform.node()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:  # A read-only home costs time, and nothing else.
        return None
    return folder


@contextmanager
def _trimming(folder: Path) -> Iterator[None]:
    """Also during the block: a program holds the data that it closes over, and may fill a disk."""
    ended = threading.Event()

    def keep_trimming(written: int) -> None:
        is_last = False
        while not is_last:
            is_last = ended.wait(_SECONDS_BETWEEN_TRIMS)
            with suppress(OSError):  # Another process is trimming too.
                before, written = written, folder.stat().st_mtime_ns
                if written != before:
                    _trim(folder)

    thread = threading.Thread(target=keep_trimming, args=[folder.stat().st_mtime_ns], daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _trim(folder: Path) -> None:
    """Remove the oldest entries of a cache that grew past its limit."""
    entries = [(entry.stat(), entry) for entry in folder.iterdir()]
    room = _MOST_BYTES
    for status, entry in sorted(entries, key=lambda each: -each[0].st_mtime):
        room -= status.st_size
        if room < 0:
            entry.unlink(missing_ok=True)
