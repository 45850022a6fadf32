"""Read CSV files as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from mushin.core.errors import UsageError

MOST_BYTES = 1 << 30
_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 60
Rows = list[tuple[int, tuple[str, ...]]]


def read_text_table(
    path: str | Path, *, columns: Sequence[str] = (), encoding: str | None = None
) -> pd.DataFrame:
    """Every field as the text that was saved, with the file's line numbers as the index.

    The separator is found from the header. Lines above the header, comment lines, empty rows,
    repeats of the header and empty unnamed columns are skipped. So are spaces after a separator.

    Args:
        path: The file.
        columns: Names to find the header by. Those that are there, in any letter case, are
            spelled as given; the caller checks for those that are not.
        encoding: By default UTF-8, or what a byte order mark says.

    Example:
        >>> read_text_table("questions.csv", columns=["input", "reference"]).to_dict("records")
    """
    text = text_of(Path(path), encoding)
    limit = csv.field_size_limit(MOST_BYTES)
    try:
        separator, header_line = _layout(text, {name.casefold() for name in columns})
        rows = [row for row in _rows(text, separator, path) if row[0] >= header_line]
    finally:
        csv.field_size_limit(limit)
    if len(rows) < 2:
        raise UsageError(f"{path} has no rows under a header.")
    return _frame(rows, columns, separator, path)


def text_of(path: Path, encoding: str | None = None) -> str:
    """A file's text: by default UTF-8, or what a byte order mark says."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UsageError(f"{path} is larger than 1 GiB. Keep only the rows that you need.")
        raw = path.read_bytes()
        return raw.decode(encoding or json.detect_encoding(raw))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except LookupError as error:
        raise UsageError(f"There is no encoding {encoding!r}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{path}, line {line}, is not {encoding or 'UTF-8'} text. Save it as UTF-8, "
            "or name its encoding, such as cp1252."
        ) from error


def _rows(
    text: str, separator: str, path: str | Path | None
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The rows that hold anything, each with its first line. With a `path`, quotes must close."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=bool(path)
    )
    line = 1
    try:
        for fields in reader:
            if any(map(str.strip, fields)):
                yield line, tuple(fields)  # The garbage collector stops scanning tuples of text.
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line}, has a stray quote ({error}). "
            'Put quotes around the whole value, and write a quote inside it as "".'
        ) from error


def _layout(text: str, wanted: set[str]) -> tuple[str, int]:
    """The separator and the header's line: where most of `wanted` is, or else a full first row."""
    start = text[: 1 << 20]
    choices = []
    for separator in _SEPARATORS:
        rows = list(islice(_rows(start, separator, None), _ROWS_SEARCHED))
        usual = Counter(len(fields) for _, fields in rows).most_common(1)
        width, agreeing = usual[0] if usual else (0, 0)
        fullest = max((sum(map(bool, fields)) for _, fields in rows), default=0)
        for line, fields in rows:
            found = len(wanted & {_name(field).casefold() for field in fields})
            full = len(fields) == width > 1 and sum(map(bool, fields)) >= max(2, fullest - 1)
            choices.append(((found, full, agreeing * (width > 1), -line), separator, line))
    _, separator, line = max(choices, key=lambda choice: choice[0], default=((), ",", 1))
    return separator, line


def _name(field: str) -> str:
    return re.sub(r"\s+", " ", field.strip().lstrip("\ufeff")).strip('"')


def _frame(rows: Rows, columns: Sequence[str], separator: str, path: str | Path) -> pd.DataFrame:
    spelling = {name.casefold(): name for name in columns}
    header = [_name(field) for field in rows[0][1]]
    names = [spelling.get(name.casefold(), name) for name in header]
    named = [place for place, name in enumerate(names) if name]
    twice = [name for name, count in Counter(filter(None, names)).items() if count > 1]
    if twice:
        raise UsageError(f"{path} has two columns named {twice[0]!r}. Rename one.")
    width = named[-1] + 1 if named else 0
    last_name = rows[0][1][-1]
    lines, kept = [], []
    for line, fields in rows[1:]:
        if len(fields) == 1 < width and fields[0].startswith("#"):
            continue
        if fields[-1] == last_name and list(map(_name, fields)) == header:
            continue
        if len(fields) > width and any(map(str.strip, fields[width:])):
            raise UsageError(
                f"{path}, line {line}, has more fields than the header. "
                f"Put quotes around a value that holds {separator!r}."
            )
        lines.append(line)
        kept.append(fields if len(fields) == width else (*fields, *[""] * width)[:width])
    if not kept:
        raise UsageError(f"{path} has no rows under a header.")
    frame = pd.DataFrame(kept, index=pd.Index(lines, name="line"), dtype=object)
    frame = frame[named].set_axis([names[place] for place in named], axis=1)
    frame.attrs["separator"] = separator
    return frame
