"""Pieces of messages."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, offering the nearest known name; empty if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower_case, n=1) or [
        lower
        for lower in by_lower_case
        if lower == _initials(name) or _initials(lower) == name.lower()
    ]
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def _initials(name: str) -> str:
    return "".join(word[:1] for word in name.lower().split("_"))


def describe_cell(labels: Mapping[str, object]) -> str:
    """A cell's parameters as a user would type them: `lr=0.1, seed=3`."""
    return ", ".join(f"{name}={label!r}" for name, label in labels.items())


def some_of(items: Sequence[str], *, total: int | None = None, most: int = 5) -> str:
    """The first few items, and how many of `total` are left out."""
    shown = items[:most]
    left_out = (len(items) if total is None else total) - len(shown)
    return "; ".join(shown) + (f"; and {left_out:,} more" if left_out else "")


def counted(number: int, noun: str) -> str:
    """`1 cell`, `2 cells`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that a terminal shows it as text."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)
