"""What `ls`, `show` and `diff` share: choosing a sweep, and printing."""

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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
            raise UsageError(_with_flags(str(error), suffix)) from error
        except OSError as error:
            raise UsageError(f"Cannot use {error.filename}: {error.strerror}.") from error
        finally:
            for message in dict.fromkeys(str(each.message) for each in caught):
                print(f"warning: {printable(_with_flags(message, suffix))}", file=sys.stderr)


def _with_flags(message: str, suffix: str) -> str:
    for pattern, flags in (
        (r"load\(path, (run=\d+)\)", r"\1"),
        (r"load\(path, where=\{'lr': 0.1\}\)", f"--where{suffix} lr=0.1"),
        (r"^where=\{.*\} does", f"--where{suffix} does"),
        (r"run= and where= choose", f"--run{suffix} chooses"),
        (r"(?<![\w-])run=(?=[\d'])", f"--run{suffix} "),
        (r"`(over|x)`", r"--\1"),
        (r"with ds\.mushin\.sel\((.*)=\.\.\.\), or keep the best .*", r"with --where \1=VALUE."),
        (r"\bat=('[^']*')", r"--at \1"),
    ):
        message = re.sub(pattern, flags, message)
    return message


def emit(text: str) -> None:
    """Print `text`, also into `head`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # Or Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
