"""What the commands that read results share: their arguments, messages and output."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mushin.analysis.advice import as_options
from mushin.core.errors import MushinError, UsageError
from mushin.core.wording import printable


def conditions(typed: Sequence[str]) -> dict[str, list[str]]:
    """The values that `--where NAME=VALUE` gives each name."""
    wanted: dict[str, list[str]] = {}
    for condition in typed:
        name, equals, text = condition.partition("=")
        if not equals:
            raise UsageError(f"--where {condition} must be written as NAME=VALUE.")
        wanted.setdefault(name.strip(), []).append(text)
    return wanted


def dimension(text: str) -> str | None:
    """The argument of `--over`."""
    return None if text.lower() == "none" else text


def moment(text: str) -> str | float:
    """The argument of `--at`."""
    try:
        return float(text)
    except ValueError:
        return text


def refuse_overwriting(source: Path, *targets: Path | None) -> None:
    """Refuse an output file that is the input."""
    for target in filter(None, targets):
        if target.resolve() == source.resolve():
            raise UsageError(f"{target} is the input, and would be overwritten. Name another file.")


def row_count(text: str) -> int:
    """The argument of `--limit`."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("give a number of rows, or 0 for all")
    return int(text)


@contextmanager
def in_own_words(suffix: str = "") -> Iterator[None]:
    """Print the library's warnings plainly, and spell its advice as options ending in `suffix`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        except MushinError as error:
            raise UsageError(as_options(str(error), suffix)) from error
        except OSError as error:
            raise UsageError(f"Cannot use {error.filename}: {error.strerror}.") from error
        finally:
            for message in dict.fromkeys(str(each.message) for each in caught):
                print(f"warning: {printable(as_options(message, suffix))}", file=sys.stderr)


def save_figure(draw: Callable[[], Any], path: Path) -> None:
    """Save the figure of the axes that `draw` returns. No window opens."""
    import matplotlib

    matplotlib.use("agg")
    figure = draw().figure
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Given a name without a suffix, matplotlib would write to another file.
        figure.savefig(path, dpi=200, format=path.suffix[1:].lower() or "png")
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot write {path}: {error}") from error


def emit(text: str) -> None:
    """Print `text`, also into `head`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # Or Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
