"""The items that systems are compared on, from a list or a file."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mushin.analysis.reading.csv_files import read_text_table, text_of
from mushin.core.errors import UsageError
from mushin.core.wording import did_you_mean, some_of

_LIKE_A_REFERENCE = frozenset(
    {"answer", "answers", "expected", "gold", "ground_truth", "ideal", "label", "output", "target"}
)
Rows = list[tuple[str, Any]]
"""Each item as it was given, after the words that say where it is."""


@dataclass(frozen=True)
class Items:
    """The inputs, each one's reference or `None`, and their clusters' labels if they have any."""

    inputs: list[Any]
    references: list[Any]
    clusters: Sequence[Any] | None


def read_items(data: Any, clusters: str | Iterable[Any] | None) -> Items:
    """Check `data`. `clusters` is a label for each item, or the field that holds it."""
    field = [clusters] if isinstance(clusters, str) else []
    rows = _rows(data, ["input", "reference", *field])
    if not rows:
        raise UsageError("The data has no items.")
    if not any(isinstance(row, Mapping) for _, row in rows):
        if isinstance(rows[0][1], tuple):
            raise UsageError('Write each item as {"input": ..., "reference": ...}, not as a tuple.')
        rows = [(where, {"input": row}) for where, row in rows]
    inputs = _column(rows, "input")
    references = _column(rows, "reference") if _has_references(rows) else [None] * len(rows)
    if isinstance(clusters, str):
        return Items(inputs, references, _column(rows, clusters))
    return Items(inputs, references, None if clusters is None else list(clusters))


def _rows(data: Any, names: list[str]) -> Rows:
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
        return _json_rows(path) if is_json else _csv_rows(path, names)
    if isinstance(data, pd.DataFrame):
        data = data.to_dict("records")
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise UsageError(
            'data must be a list of {"input": ..., "reference": ...}, or the path of a JSONL or '
            f"CSV file, but is a {type(data).__name__}."
        )
    return [(f"Item {position}", row) for position, row in enumerate(data)]


def _csv_rows(path: Path, names: list[str]) -> Rows:
    frame = read_text_table(path, columns=names)
    rows = []
    for line, row in zip(frame.index, frame.to_dict("records"), strict=True):
        # An empty cell is a gap, but a prompt may well end in a space.
        texts = {name: text if name == "input" else text.strip() for name, text in row.items()}
        rows.append(
            (f"{path}, line {line},", {k: v if v.strip() else pd.NA for k, v in texts.items()})
        )
    return rows


def _json_rows(path: Path) -> Rows:
    text = text_of(path)
    rows: Rows = []
    # Not by lines, as a formatter spreads an object over several.
    decode, position, line = json.JSONDecoder().raw_decode, 0, 1
    while (start := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", position, start)
        try:
            value, position = decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{path}, line {error.lineno}, is not JSON ({error.msg}). "
                'Write one {"input": ..., "reference": ...} a line.'
            ) from error
        rows.append((f"{path}, line {line},", value))
        line += text.count("\n", start, position)
    if len(rows) == 1 and isinstance(rows[0][1], list):
        return [(f"{path}, item {at},", row) for at, row in enumerate(rows[0][1])]
    return rows


def _has_references(rows: Rows) -> bool:
    names = {name for _, row in rows if isinstance(row, Mapping) for name in row}
    folded = {str(name).strip().casefold(): name for name in names}
    if "reference" in folded:
        return any(_field(row, "reference") is not None for _, row in rows)
    # Every output would be scored against None.
    for name, given in sorted(folded.items()):
        if name in _LIKE_A_REFERENCE or did_you_mean(name, ["reference", "ref"]):
            raise UsageError(f"The items have {given!r} but no 'reference'. Rename that field.")
    return False


def _field(row: Any, name: str) -> Any:
    if not isinstance(row, Mapping):
        return None
    if name in row:
        return row[name]
    return next((row[key] for key in row if str(key).strip().casefold() == name.casefold()), None)


def _column(rows: Rows, name: str) -> list[Any]:
    values = [_field(row, name) for _, row in rows]
    for (where, row), value in zip(rows, values, strict=True):
        if value is None or value is pd.NA or (isinstance(value, float) and value != value):
            fields = [str(key) for key in row] if isinstance(row, Mapping) else []
            if name in fields:
                raise UsageError(f"{where} has an empty {name!r}. Fill it in, or remove the item.")
            raise UsageError(
                f"{where} has no {name!r}.{did_you_mean(name, fields)} "
                f"Its fields are: {some_of(fields, most=10) or 'none'}."
            )
    return values
