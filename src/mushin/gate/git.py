"""What git knows of the project and of the baseline file."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mushin.core.errors import UsageError

# A commit and its date, then the raw line: two modes, the old blob and the new one.
_CHANGE = re.compile(r"^(\w{7})\w+ (\S+)\n+:\d+ \d+ \w+ (\w+) ", re.MULTILINE)


@dataclass(frozen=True)
class Checkout:
    """The commit that the code is at, and whether it differs from it. None outside git."""

    commit: str | None
    dirty: bool | None


@dataclass(frozen=True)
class Version:
    """A file as one commit left it."""

    commit: str
    date: str
    content: bytes


def checkout(ignoring: Sequence[Path]) -> Checkout:
    """The state of the working directory's repository, apart from the gate's own files."""
    here = Path.cwd()
    top = _git(here, "rev-parse", "--show-toplevel")
    if top is None:
        return Checkout(None, None)
    root = Path(top.decode().rstrip("\n"))
    own = [path.resolve() for path in ignoring if path.resolve().is_relative_to(root)]
    excluded = [f":(exclude,literal){path.relative_to(root)}" for path in own]
    status = _git(root, "status", "--porcelain", "--untracked-files=all", "--", ".", *excluded)
    commit = _git(root, "rev-parse", "--short", "HEAD")
    return Checkout(commit.decode().strip() if commit else None, bool(status))


def versions(path: Path) -> Iterator[Version]:
    """The committed versions of a file, oldest first, through renames."""
    path = path.resolve()
    folder = next(parent for parent in path.parents if parent.is_dir())
    if _git(folder, "rev-parse", "--git-dir") is None:
        raise UsageError(f"The history comes from git, and {path} is in no git repository.")
    log = _git(
        folder,
        *("log", "--follow", "--raw", "--no-abbrev", "--diff-merges=first-parent"),
        *("--no-show-signature", "--format=%H %cs", "--", f":(literal){path.relative_to(folder)}"),
    )
    for commit, date, blob in reversed(_CHANGE.findall((log or b"").decode(errors="replace"))):
        yield Version(commit, date, _git(folder, "cat-file", "blob", blob) or b"")


def _git(folder: Path, *arguments: str) -> bytes | None:
    """What git prints, or None if it fails or is not installed."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True
        )
    except OSError:
        return None
    return None if done.returncode else done.stdout
