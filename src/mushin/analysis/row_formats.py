"""A sweep's rows as the records of JSON, and as the flat columns of a CSV."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mushin.analysis.escaping import spreadsheet
from mushin.analysis.labels import label_array, label_texts
from mushin.analysis.means import Means
from mushin.analysis.plain_values import plain
from mushin.core.scalars import objects
from mushin.stats.estimates import Counts, Floats


def row_records(means: Means, rows: Counts) -> list[dict[str, Any]]:
    """Each row's `params`, its counts of runs, and its `results`.

    A metric has `mean`, `std`, `n` and `not_finite`. Text is a list of the runs' distinct values.
    """
    params = {dim: plain(own.tolist()) for dim, own in _labels(means, rows).items()}
    results: dict[str, list[Any]] = {}
    for name in means.names:
        if (found := means.numbers(name)) is None:
            results[name] = plain(means.distinct(name, rows))
            continue
        parts = (_or_none(found.mean[rows]), _or_none(found.std[rows]))
        counts = (found.n[rows].tolist(), found.not_finite[rows].tolist())
        results[name] = [
            {"mean": mean, "std": std, "n": n, "not_finite": not_finite}
            for mean, std, n, not_finite in zip(*parts, *counts, strict=True)
        ]
    columns = {
        "params": _by_row(params, len(rows)),
        **{state: own[rows].tolist() for state, own in means.counts.items()},
        "results": _by_row(results, len(rows)),
    }
    return _by_row(columns, len(rows))


def csv_of(means: Means, rows: Counts) -> str:
    """The same as flat columns: `method`, `completed`, `accuracy_mean`, `accuracy_std` and so on.

    It has every digit, and no text that a spreadsheet would run.
    """
    columns: list[tuple[str, list[Any]]] = []
    for dim, positions in means.positions(rows).items():
        texts = objects([spreadsheet(text) for text in label_texts(means.labels[dim])])
        columns.append((dim, texts[positions].tolist()))
    columns += [(state, own[rows].tolist()) for state, own in means.counts.items()]
    for name in means.names:
        if (found := means.numbers(name)) is None:
            values = means.distinct(name, rows)
            columns.append((name, [spreadsheet("; ".join(map(str, own))) for own in values]))
        elif means.over is None:
            numbers = _or_none(found.mean[rows])
            for at in np.flatnonzero(found.not_finite[rows]):
                numbers[at] = float("nan")
            columns.append((name, numbers))
        else:
            columns += [
                (f"{name}_mean", _or_none(found.mean[rows])),
                (f"{name}_std", _or_none(found.std[rows])),
                (f"{name}_n", found.n[rows].tolist()),
                (f"{name}_not_finite", found.not_finite[rows].tolist()),
            ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(spreadsheet(name) for name, _ in columns)
    writer.writerows(zip(*(values for _, values in columns), strict=True))
    return text.getvalue()


def _labels(means: Means, rows: Counts) -> dict[str, NDArray[Any]]:
    return {dim: label_array(means.labels[dim])[at] for dim, at in means.positions(rows).items()}


def _or_none(numbers: Floats) -> list[float | None]:
    values: list[float | None] = np.where(np.isfinite(numbers), numbers, None).tolist()  # type: ignore[call-overload]
    return values


def _by_row(columns: Mapping[str, list[Any]], length: int) -> list[dict[str, Any]]:
    if not columns:
        return [{} for _ in range(length)]
    names = tuple(columns)
    return [dict(zip(names, row, strict=False)) for row in zip(*columns.values(), strict=True)]
