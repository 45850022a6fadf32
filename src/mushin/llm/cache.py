"""Outputs on disk, in `<cache>/<name>/<key>/<writer>.jsonl`. docs/llm.md gives the format."""

import ast
import contextlib
import hashlib
import json
import os
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from mushin.core.code import changed_names
from mushin.core.errors import StoreError, UsageError
from mushin.core.files import sync
from mushin.core.wording import printable, some_of
from mushin.engine.fingerprint.content import hash_parts
from mushin.engine.fingerprint.reach import Reach
from mushin.engine.secrets import Scrubber
from mushin.llm.identity import Identity
from mushin.llm.named_files import named_files, stamp_of
from mushin.store.folder import file_name

FORMAT_VERSION = 1
_MOST_UNSYNCED_SECONDS = 1.0


def keys_of(inputs: Sequence[Any]) -> list[str]:
    """A key for each input. Repeats get their own, as they get their own samples."""
    seen: Counter[str] = Counter()
    keys = []
    for value in inputs:
        key = key_of(value)
        keys.append(f"{key}+{seen[key]}" if key in seen else key)
        seen[key] += 1
    return keys


def key_of(value: Any) -> str:
    """The hash of an input or a prompt."""
    return hashlib.sha256(_spelled(value)).hexdigest()[:20]


def _spelled(value: Any) -> bytes:
    if isinstance(value, str):
        return b"s" + value.encode(errors="surrogatepass")
    # A digest alone leaves out fields named like credentials, and here they are data.
    with contextlib.suppress(TypeError, ValueError):
        return b"j" + json.dumps(value, default=lambda part: [Reach().digest(part)]).encode()
    return b"d" + Reach().digest(value).encode()


def prepare(cache: str | os.PathLike[str]) -> Path:
    """Make the cache's folder, before any call is paid for."""
    if not isinstance(cache, str | os.PathLike) or not os.fspath(cache):
        raise UsageError(f"cache must be the path of a folder, but is {cache!r}.")
    root = Path(cache).expanduser().absolute()
    with _writing(root):
        root.mkdir(parents=True, exist_ok=True)
    return root


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to {folder}: {error.strerror}. Make room, or give another cache=."
        ) from error


class Shelf:
    """The stored outputs of one version of one system. Several threads may add to it."""

    def __init__(self, root: Path, name: str, identity: Identity) -> None:
        self._name = name
        self._identity = identity
        self._folder = root / f"{file_name(name)}-{hash_parts(name)[:6]}" / identity.key
        self._lock = threading.Lock()
        self._files: dict[str, str] = {}
        self._journal: IO[str] | None = None
        self._sync_due = 0.0

    @cached_property
    def _scrub(self) -> Scrubber:
        return Scrubber(self._identity.secrets)

    def read(self, seeds: Collection[int]) -> dict[int, dict[str, Any]]:
        """The outputs for each seed, by key. Of two for one input, the later counts."""
        outputs: dict[int, dict[str, Any]] = {seed: {} for seed in seeds}
        found = False
        for path in sorted(self._folder.glob("*.jsonl")):
            records = _records(path)
            header = next(records, None)
            if header is None or self._changes_of_files(header):
                continue
            found = True
            for record in records:
                if record["seed"] in outputs:
                    outputs[record["seed"]].update(
                        zip(record["keys"], record["outputs"], strict=True)
                    )
        if not found:
            self._say_what_changed()
        return outputs

    def _changes_of_files(self, header: dict[str, Any]) -> list[str]:
        folders = self._identity.folders
        return [name for name, was in header["files"].items() if stamp_of(name, folders) != was]

    def _say_what_changed(self) -> None:
        others = self._folder.parent.glob("*/*.jsonl")
        newest = max(others, key=lambda path: path.name, default=None)
        if newest and (header := next(_records(newest), None)):
            changes = changed_names(header["parts"], self._identity.parts)
            changes += self._changes_of_files(header)
            what = some_of(changes) or "its config, or a value that it holds"
            message = f"{self._name!r} is called anew, as this changed since it was cached: {what}."
            warnings.warn(printable(message), stacklevel=2)

    def expect_calls(self) -> None:
        """Get ready to `add`, just before the first call."""
        with _writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self._folder, os.W_OK):
            raise StoreError(f"Cannot write to {self._folder}. Give another cache=.")
        self._files = named_files(self._identity)
        self._sync_due = time.monotonic() + _MOST_UNSYNCED_SECONDS

    def add(self, seed: int, keys: Sequence[str], outputs: Sequence[Any]) -> None:
        """Store one call's outputs. They outlive the process once this returns."""
        stored = [each if type(each) is str else _literal(each) for each in outputs]
        line = json.dumps({"seed": seed, "keys": keys, "outputs": stored})
        if self._scrub(line) != line:  # An output quotes a credential.
            texts = map(json.dumps, stored)
            clean = [at for at, text in enumerate(texts) if self._scrub(text) == text]
            kept = {"keys": [keys[at] for at in clean], "outputs": [stored[at] for at in clean]}
            line = json.dumps({"seed": seed} | kept)
        with self._lock, _writing(self._folder):
            journal = self._journal = self._journal or self._start_journal()
            journal.write(line + "\n")
            journal.flush()
            if time.monotonic() >= self._sync_due:
                os.fsync(journal.fileno())
                self._sync_due = time.monotonic() + _MOST_UNSYNCED_SECONDS

    def _start_journal(self) -> IO[str]:
        identity = self._identity
        # A file that changed during the first call is the system's own log.
        logs = self._changes_of_files({"files": self._files}) if identity.writes else []
        files = {name: stamp for name, stamp in self._files.items() if name not in logs}
        header = {"format": FORMAT_VERSION, "parts": identity.parts, "files": files}
        path = self._folder / f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}.jsonl"
        journal = path.open("x", encoding="ascii")
        journal.write(self._scrub(json.dumps(header)) + "\n")
        sync(self._folder)
        return journal

    def close(self) -> None:
        """Wait until all that was added is on the disk."""
        with self._lock, _writing(self._folder):
            if self._journal is not None:
                with self._journal as journal:
                    os.fsync(journal.fileno())
                self._journal = None


def _literal(output: Any) -> dict[str, str]:
    """An output that is no string. JSON would bring back a tuple as a list, and a key 1 as "1"."""
    text = repr(output)
    with contextlib.suppress(ValueError, SyntaxError):
        if ast.literal_eval(text) == output:
            return {"literal": text}
    raise UsageError(
        f"The output {text:.200} cannot be cached. "
        "Return strings, or finite numbers, lists and dicts of Python's own types."
    )


def _records(path: Path) -> Iterator[dict[str, Any]]:
    """A journal's header, then its records. What a kill tore or a disk damaged is called again."""
    with path.open("rb") as lines:
        try:
            header = json.loads(lines.readline())
            version = header["format"]
        except (ValueError, KeyError, TypeError):
            return
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{path} has format {version}, and this mushin reads up to {FORMAT_VERSION}. "
                "Upgrade mushin."
            )
        yield header
        for line in lines:
            try:
                record = json.loads(line)
                record["outputs"] = [
                    each if type(each) is str else ast.literal_eval(each["literal"])
                    for each in record["outputs"]
                ]
                is_whole = len(record["keys"]) == len(record["outputs"]) and "seed" in record
            except (ValueError, KeyError, TypeError, SyntaxError):
                continue
            if is_whole:
                yield record
