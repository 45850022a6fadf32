"""A sweep's rows as the records of JSON, and as the flat columns of a CSV."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from mushin.analysis.escaping import spreadsheet
from mushin.analysis.labels import label_texts
from mushin.analysis.looking.means import Means
from mushin.analysis.looking.plain_values import plain
from mushin.core.scalars import objects
from mushin.stats.estimates import Counts, Floats


class _Metric(msgspec.Struct, gc=False):
    """msgspec writes a NaN as null."""

    mean: float
    std: float
    n: int
    not_finite: int


def row_structs(means: Means, rows: Counts) -> list[Any]:
    """For msgspec to write: each row's `params`, its counts of runs, and its `results`.

    A metric has `mean`, `std`, `n` and `not_finite`. Text is a list of the runs' distinct values.
    """
    params = {}
    for dim, positions in means.positions(rows).items():
        used, places = np.unique(positions, return_inverse=True)
        params[dim] = objects([plain(means.labels[dim][at]) for at in used])[places].tolist()
    results: dict[str, Any] = {}
    for name in means.names:
        if (found := means.numbers(name)) is None:
            results[name] = plain(means.distinct(name, rows))
        else:
            parts = (found.mean, found.std, found.n, found.not_finite)
            results[name] = map(_Metric, *(part[rows].tolist() for part in parts))
    counts = {state: own[rows].tolist() for state, own in means.counts.items()}
    columns = {"params": _structs(params), **counts, "results": _structs(results)}
    return list(itertools.islice(_structs(columns), len(rows)))


def row_records(means: Means, rows: Counts) -> list[dict[str, Any]]:
    """The same as plain values."""
    return msgspec.json.decode(
        msgspec.json.encode(row_structs(means, rows)), type=list[dict[str, Any]]
    )


def _structs(columns: Mapping[str, Iterable[Any]]) -> Iterator[Any]:
    """The columns' rows. Structs are several times quicker to make than dicts."""
    # A field's name cannot hold what JSON would have to escape.
    if not columns or any(json.dumps(name, ensure_ascii=False)[1:-1] != name for name in columns):
        rows = zip(*columns.values(), strict=False) if columns else itertools.repeat(())
        return (dict(zip(columns, row, strict=True)) for row in rows)
    names = {f"field{number}": name for number, name in enumerate(columns)}
    return map(msgspec.defstruct("Row", list(names), rename=names, gc=False), *columns.values())


def csv_of(means: Means, rows: Counts) -> str:
    """The same as flat columns: `method`, `completed`, `accuracy_mean`, `accuracy_std` and so on.

    It has every digit, and no text that a spreadsheet would run.
    """
    columns: list[tuple[str, list[str]]] = []
    for dim, positions in means.positions(rows).items():
        columns.append((dim, objects(_fields(label_texts(means.labels[dim])))[positions].tolist()))
    columns += [(state, _texts(own[rows])) for state, own in means.counts.items()]
    for name in means.names:
        if (found := means.numbers(name)) is None:
            values = means.distinct(name, rows)
            columns.append((name, _fields("; ".join(map(str, own)) for own in values)))
        elif means.over is None:
            numbers = _texts(found.mean[rows])
            for at in np.flatnonzero(found.not_finite[rows]):
                numbers[at] = "nan"
            columns.append((name, numbers))
        else:
            columns += [
                (f"{name}_mean", _texts(found.mean[rows])),
                (f"{name}_std", _texts(found.std[rows])),
                (f"{name}_n", _texts(found.n[rows])),
                (f"{name}_not_finite", _texts(found.not_finite[rows])),
            ]
    lines = map(",".join, zip(*(values for _, values in columns), strict=True))
    return "\n".join([",".join(_fields(name for name, _ in columns)), *lines, ""])


def _fields(texts: Iterable[str]) -> list[str]:
    """Texts as CSV fields. Quoting a label once is far quicker than writing each row with `csv`."""
    fields: list[str] = []
    csv.writer(SimpleNamespace(write=fields.append)).writerows([spreadsheet(x), ""] for x in texts)
    return [field.removesuffix(",\r\n") for field in fields]


def _texts(numbers: Floats | Counts) -> list[str]:
    """Every digit, several times quicker than `repr`; empty where there is no finite number."""
    listed = msgspec.json.encode(numbers.tolist()).decode()[1:-1]
    return listed.replace("null", "").split(",")[: len(numbers)]
