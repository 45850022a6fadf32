"""Text in columns, for a terminal. It imports no array library, so listings start at once."""

import unicodedata
from collections.abc import Sequence

from mushin.analysis.escaping import one_line

_GAP = "  "


def width_of(text: str) -> int:
    """How many of a terminal's columns `text` takes."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def shortened(text: str, most: int = 40) -> str:
    """`text` on one line, without its middle if it is long: paths and names differ at the ends."""
    text = one_line(text)
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def in_columns(lines: Sequence[Sequence[str]], *, width: int | None = None, keep: int = 0) -> str:
    """A table whose first line is its heading.

    Columns beyond `width` go on in a table below, which repeats the first `keep`.
    """
    columns = [_padded(column) for column in zip(*lines, strict=True)]
    tables = [columns[:keep]]
    for column in columns[keep:]:
        needed = sum(width_of(each[0]) + len(_GAP) for each in tables[-1]) + width_of(column[0])
        if width is not None and needed > width and len(tables[-1]) > keep:
            tables.append(columns[:keep])
        tables[-1].append(column)
    return "\n\n".join(map(_ruled, tables))


def _padded(column: Sequence[str]) -> list[str]:
    texts = [one_line(text) for text in column]
    widest = max(map(width_of, texts))
    return [text + " " * (widest - width_of(text)) for text in texts]


def _ruled(columns: Sequence[Sequence[str]]) -> str:
    heading, *body = (_GAP.join(line) for line in zip(*columns, strict=True))
    return "\n".join(line.rstrip() for line in (heading, "─" * width_of(heading), *body))
