"""Text in columns, for a terminal. It imports no array library, so listings start at once."""

import unicodedata
from collections.abc import Sequence

from mushin.analysis.escaping import one_line

ABSENT = "–"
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
    columns = [padded(column) for column in zip(*lines, strict=True)]
    tables = [columns[:keep]]
    for column in columns[keep:]:
        needed = sum(width_of(each[0]) + len(_GAP) for each in tables[-1]) + width_of(column[0])
        if width is not None and needed > width and len(tables[-1]) > keep:
            tables.append(columns[:keep])
        tables[-1].append(column)
    return "\n\n".join(map(_ruled, tables))


def aligned(rows: Sequence[Sequence[str]], *, figures: bool = False) -> list[str]:
    """Rows as lines without a rule. With `figures`, all columns but the first are set right."""
    columns = [
        padded(column, right=figures and at > 0)
        for at, column in enumerate(zip(*rows, strict=True))
    ]
    return [_GAP.join(line).rstrip() for line in zip(*columns, strict=True)]


def padded(column: Sequence[str], *, least: int = 0, right: bool = False) -> list[str]:
    """A column's texts, each on one line and all equally wide."""
    texts = [one_line(text) for text in column]
    widest = max(least, *map(width_of, texts))
    gaps = ((text, " " * (widest - width_of(text))) for text in texts)
    return [gap + text if right else text + gap for text, gap in gaps]


def _ruled(columns: Sequence[Sequence[str]]) -> str:
    heading, *body = (_GAP.join(line) for line in zip(*columns, strict=True))
    return "\n".join(line.rstrip() for line in (heading, "─" * width_of(heading), *body))
