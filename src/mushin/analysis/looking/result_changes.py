"""How the results of two sweeps differ: in their means over seeds, and cell by cell."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mushin.analysis.comparing.scores import unlogged
from mushin.analysis.labels import label_array, labels_of
from mushin.analysis.looking.means import SEED, Means, means_of
from mushin.analysis.looking.opening import axes_of, fixed_of
from mushin.analysis.looking.origins import Changes
from mushin.core.names import COMPLETED, RESERVED_PREFIX, STATUS
from mushin.core.wording import some_of
from mushin.stats.estimates import Counts

_NOT_COMPARED = "Results were not compared"
_PARTS = ("mean", "std", "n", "not_finite")
COLUMNS = ("metric", "difference", *(f"{part}_{side}" for part in _PARTS for side in "ab"))


@dataclass(frozen=True)
class ResultChanges:
    """`Difference`'s `results`, `cells`, `variables` and `notes`, and if any were `compared`."""

    means: pd.DataFrame
    cells: dict[str, tuple[int, int]]
    variables: Changes
    notes: list[str]
    compared: bool


def compare_results(a: xr.Dataset, b: xr.Dataset, over: str | None) -> ResultChanges:
    """Compare the settings and the cells that both sweeps have."""
    if over not in (None, SEED) and over not in b.dims:
        means_of(a, over=over)  # Refuses a dimension that neither has.
    a, b = _narrowed(a, b, over), _narrowed(b, a, over)
    dims_a, dims_b = (_own_dims(each) for each in (a, b))
    names = [name for name in dims_a if dims_a[name] == dims_b.get(name)]
    variables = {
        name: tuple(_shape(dims.get(name)) for dims in (dims_a, dims_b))
        for name in {**dims_a, **dims_b}
        if name not in names
    }
    rows = [means_of(each[names] if names else each, over=_if_in(each, over)) for each in (a, b)]
    notes: list[str] = []
    means = _changed_means(rows[0], rows[1], names, notes)
    compared = not any(note.startswith(_NOT_COMPARED) for note in notes)
    if not means.empty:
        changed = list(means["metric"].unique())
        spread = f"Mean ± standard deviation over {over}; no test was made."
        notes += [spread] * any(own.over for own in rows)
        for side, own in zip("AB", rows, strict=True):
            notes += [f"{side}: {note}" for note in own.notes(changed, left_out=False)]
    cells = _changed_cells(a, b, names, notes)
    return ResultChanges(means, cells, variables, _merged(notes), compared)


def _merged(notes: list[str]) -> list[str]:
    """Say once what holds of both sides."""
    both = {note[3:] for note in notes if note[:3] == "A: " and f"B: {note[3:]}" in notes}
    merged = dict.fromkeys(note[3:] if note[3:] in both else note for note in notes)
    return sorted(merged, key=lambda note: note[:3] in ("A: ", "B: "))


def _if_in(data: xr.Dataset, over: str | None) -> str | None:
    return over if over in data.dims else None


def _narrowed(data: xr.Dataset, other: xr.Dataset, over: str | None) -> xr.Dataset:
    """`data` at the values that `other` fixes, where it sweeps over them."""
    for name, value in fixed_of(other).items():
        if name in axes_of(data) and name != over:
            found = _shared(labels_of(data, name), [value])[0]
            data = data.isel({name: found[0]}) if len(found) else data
    return data


def _shared(ours: list[Any], theirs: list[Any]) -> tuple[Counts, Counts]:
    """The positions, on each side, of the labels that both have."""
    position_of = {_identity(label): at for at, label in enumerate(theirs)}
    found = np.array([position_of.get(_identity(label), -1) for label in ours], dtype=np.int64)
    return np.flatnonzero(found >= 0), found[found >= 0]


def _identity(label: Any) -> Any:
    # An axis [0, 1] holds floats once 0.5 joins it, so 1 must find 1.0.
    if isinstance(label, np.floating):
        label = float(str(label))
    return label if isinstance(label, int | float | str) and label == label else (repr(label),)


def _own_dims(data: xr.Dataset) -> dict[str, frozenset[str]]:
    """By result, the dimensions that it has within one cell."""
    return {
        str(name): frozenset(map(str, variable.dims)) - set(axes_of(data))
        if STATUS in data.coords
        else frozenset({"step"} & set(variable.dims))
        for name, variable in data.data_vars.items()
        if not str(name).startswith(RESERVED_PREFIX)
    }


def _shape(dims: frozenset[str] | None) -> Any:
    if dims is None:
        return ...
    return f"over {', '.join(sorted(dims))}" if dims else "one value"


def _changed_means(a: Means, b: Means, names: list[str], notes: list[str]) -> pd.DataFrame:
    alone = [[dim for dim in own.dims if dim not in other.dims] for own, other in ((a, b), (b, a))]
    if all(alone):
        notes.append(
            f"{_NOT_COMPARED}: only A sweeps {some_of(alone[0])}, and only B "
            f"{some_of(alone[1])}. Choose one value of each on one side."
        )
        return pd.DataFrame(columns=COLUMNS)
    rows_a, rows_b = _paired_rows(a, b)
    if not len(rows_a):
        notes.append(f"{_NOT_COMPARED}: the sweeps share no setting.")
    elif any(len(set(rows.tolist())) < own.size for rows, own in ((rows_a, a), (rows_b, b))):
        notes.append("Only the settings that both have were compared.")
    labels = {
        f"{dim}_" if dim in COLUMNS else dim: label_array(own.labels[dim])[at]
        for own, rows in ((a, rows_a), (b, rows_b))
        for dim, at in own.positions(rows).items()
    }
    frames = []
    for name in (name for name in names if name in a.names and name in b.names):
        found = {"a": a.numbers(name), "b": b.numbers(name)}
        if None in found.values():
            continue
        columns = {
            f"{part}_{side}": getattr(found[side], part)[rows]
            for part in _PARTS
            for side, rows in (("a", rows_a), ("b", rows_b))
        }
        differs = np.zeros(len(rows_a), dtype=bool)
        for part in ("mean", "std", "not_finite"):
            pair = columns[f"{part}_a"], columns[f"{part}_b"]
            # The same runs in another order give a mean that differs in its last digits.
            differs |= ~np.isclose(*pair, rtol=1e-14, atol=0, equal_nan=True)
        change = {"metric": name, "difference": columns["mean_b"] - columns["mean_a"]}
        series = {dim: pd.Series(own, dtype=own.dtype) for dim, own in labels.items()}
        frames.append(pd.DataFrame(series | change | columns)[differs])
    frames = [frame for frame in frames if len(frame)]
    return (
        pd.concat(frames, ignore_index=True)
        if frames
        else pd.DataFrame(columns=[*labels, *COLUMNS])
    )


def _paired_rows(a: Means, b: Means) -> tuple[Counts, Counts]:
    """The rows with the same labels. Along a dimension of one side, the other's row repeats."""
    rows = [
        xr.Variable(own.dims, np.arange(own.size).reshape([len(own.labels[d]) for d in own.dims]))
        for own in (a, b)
    ]
    for dim in set(a.dims) & set(b.dims):
        positions = _shared(a.labels[dim], b.labels[dim])
        rows = [own.isel({dim: at}) for own, at in zip(rows, positions, strict=True)]
    ours, theirs = xr.broadcast(*map(xr.DataArray, rows))
    return ours.values.ravel(), theirs.values.ravel()


def _changed_cells(
    a: xr.Dataset, b: xr.Dataset, names: list[str], notes: list[str]
) -> dict[str, tuple[int, int]]:
    a, b = _narrowed(a, b, None), _narrowed(b, a, None)
    axes = set(a.dims) & set(b.dims) & {*axes_of(a), *axes_of(b)}
    if STATUS in a.coords and STATUS in b.coords and set(axes_of(a)) != set(axes_of(b)):
        notes.append("The sweeps have different axes, so single cells were not compared.")
        return {}
    positions = {dim: _shared(labels_of(a, dim), labels_of(b, dim)) for dim in axes}
    a, b = (
        own.isel({dim: pair[side] for dim, pair in positions.items()})
        for side, own in enumerate((a, b))
    )
    counts = {}
    both: Any = xr.Variable((), True)
    if STATUS in a.coords and STATUS in b.coords:
        ours, theirs = a[STATUS].variable, b[STATUS].variable
        counts[STATUS] = (int((ours != theirs).sum()), ours.size)
        both = (ours == COMPLETED) & (theirs == COMPLETED)
    for name in names:
        differs = _differing(a[name], b[name], axes)
        counts[name] = (int((differs & both).sum()), int((both | (differs & False)).sum()))
    return {name: count for name, count in counts.items() if count[0]}


def _differing(a: xr.DataArray, b: xr.DataArray, axes: set[Any]) -> Any:
    """True at each cell whose values differ, or that has values at labels that the other lacks."""
    sides = [(own.variable, xr.Variable(own.dims, ~unlogged(own))) for own in (a, b)]
    inner = [dim for dim in dict.fromkeys([*a.dims, *b.dims]) if dim not in axes]
    logged = [flags.sum([dim for dim in inner if dim in flags.dims]) for _, flags in sides]
    for dim in (dim for dim in inner if dim in a.dims and dim in b.dims):
        positions = _shared(labels_of(a, dim), labels_of(b, dim))
        sides = [
            (values.isel({dim: at}), flags.isel({dim: at}))
            for (values, flags), at in zip(sides, positions, strict=True)
        ]
    (ours, we_have), (theirs, they_have) = sides
    if (ours.dtype.kind in "biufc") != (theirs.dtype.kind in "biufc"):
        ours, theirs = ours.astype(object), theirs.astype(object)
    equal = ((ours == theirs) | (ours.isnull() & theirs.isnull())) & we_have & they_have
    return (equal.sum(inner) != logged[0]) | (equal.sum(inner) != logged[1])
