"""The files that a system names, such as a prompt or a checkpoint, and may read when it runs."""

import contextlib
import hashlib
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from mushin.llm.identity import Identity

_MOST_BYTES_HASHED = 1 << 24
_NOT_INPUTS = (".py", ".ipynb", ".log", ".env", ".pem", ".crt")
_PROMPT_FILE = re.compile(r"[\w./~-]{1,1000}\.(txt|md|json|ya?ml|toml|j2|jinja2?|prompt)")
_WEIGHTS = (
    *("*.safetensors", "*.gguf", "*_model*.bin", "*.msgpack"),
    # orbax writes these anew with each checkpoint; a manager's are in a folder for each step.
    *("manifest.ocdbt", "_CHECKPOINT_METADATA", "[0-9]*/_CHECKPOINT_METADATA"),
)


def named_files(identity: Identity) -> dict[str, str]:
    """A stamp for each file that the system names, also for a prompt file that is yet to come."""
    # A system may hold a million texts, too many to look each up on the disk.
    starts = {"", ".", "..", "~"}
    for folder in identity.folders:
        with contextlib.suppress(OSError):
            starts.update(path.name for path in folder.iterdir())
    stamps, joined = {}, set(_inside(".", identity))
    for text in identity.texts:
        is_awaited = not identity.writes and _PROMPT_FILE.fullmatch(text)
        if (is_awaited or text.partition("/")[0] in starts) and not text.endswith(_NOT_INPUTS):
            stamp = stamp_of(text, identity.folders)
            if stamp or is_awaited:
                stamps[text] = stamp
            if text.strip("./"):
                joined.update(_inside(text, identity))
    return stamps | {name: stamp_of(name, identity.folders) for name in joined - identity.texts}


def _inside(name: str, identity: Identity) -> Iterator[str]:
    """If `name` is a folder, its files that the system spells in parts: `f"{DIR}/{kind}.txt"`."""
    for folder in identity.folders:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            for path in (folder / Path(name).expanduser()).iterdir():
                spellings = ({path.name}, {f"/{path.name}"}, {path.stem, path.suffix})
                is_named = any(map(identity.texts.issuperset, spellings))
                if is_named and not path.name.endswith(_NOT_INPUTS):
                    yield str(Path(name, path.name))


def stamp_of(name: str, folders: Iterable[Path]) -> str:
    """What tells one version of a file, or of a model's folder, from another. Empty if none."""
    for folder in folders:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = folder / Path(name).expanduser()
            if not stat.S_ISDIR(path.stat().st_mode):
                return _stamp(path)
            if name.strip("./"):
                weights = sorted(file for pattern in _WEIGHTS for file in path.glob(pattern))
                return " ".join(map(_stamp, weights))
    return ""


def _stamp(path: Path) -> str:
    found = path.stat()
    if not stat.S_ISREG(found.st_mode) or not found.st_size:
        return ""
    if found.st_size > _MOST_BYTES_HASHED:
        return f"{found.st_size}@{found.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
