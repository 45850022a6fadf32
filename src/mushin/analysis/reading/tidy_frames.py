"""Tidy DataFrames to and from Datasets: which columns tell runs apart, and which are metrics."""

import functools
import math
import operator
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mushin.analysis.labels import label_array
from mushin.core.conventions import padding_of
from mushin.core.direction import bare_name
from mushin.core.errors import UsageError
from mushin.core.names import CODE, COMPLETED, PADDING, RESERVED_PREFIX, STATUS, STEP
from mushin.core.wording import describe_cell, did_you_mean, some_of

MOST_CELLS = 200_000_000
_ROW_NUMBERS = re.compile(r"Unnamed: \d+|index|")
_LONG_NAMES = ("metric", "variable", "tag")
_LONG_VALUES = ("value", "score")


def dataset_to_frame(data: xr.Dataset, swept: Sequence[str]) -> pd.DataFrame:
    """A row for each cell and step, but for the steps that only pad a cell's curves."""
    plain = data.drop_vars([name for name in data.coords if str(name).startswith(PADDING)])
    if not data.dims:
        return plain.expand_dims("row").to_dataframe().reset_index(drop=True)
    own = [str(dim) for dim in data.dims if dim not in swept]
    frame = plain.to_dataframe([*swept, *own]).reset_index()
    curves = [padding_of(each).variable for each in data.values() if STEP in each.dims]
    if not curves or STEP in swept:
        return frame
    sizes = {dim: data.sizes[dim] for dim in (*swept, *own)}
    empty = functools.reduce(operator.and_, curves).set_dims(sizes)
    empty = empty & ~empty.all(STEP)  # A cell without a curve keeps its other results.
    return frame[~empty.transpose(*sizes).values.ravel()].reset_index(drop=True)


def frame_to_dataset(
    frame: pd.DataFrame,
    *,
    by: str,
    over: str | None,
    step: str,
    dims: Sequence[str] | None,
    metrics: str | Sequence[str] | None,
    settings: Sequence[str] = (),
) -> tuple[xr.Dataset, list[str]]:
    """Pivot `frame`, which has a column for each metric, or the columns `metric` and `value`."""
    dims = [dims] if isinstance(dims, str) else dims
    asked = {
        by: "by",
        **({over: "over"} if over else {}),
        **dict.fromkeys([*(dims or ()), *settings], "dims"),
    }
    frame = _with_columns(frame, [*asked, step])
    unrepeated = over not in frame and by in frame and not frame[by].duplicated().any()
    for name, option in asked.items():
        if name not in frame and not (option == "over" and unrepeated):
            raise UsageError(_no_column(name, option, frame))
    long = _long_columns(frame, set(asked))
    keys = [name for name in dict.fromkeys([*asked, step]) if name in frame]
    _require_labels(frame, [key for key in keys if key in (over, step)])
    rest = [n for n in frame if n not in {*keys, *long} and not n.startswith(RESERVED_PREFIX)]
    if dims is None:
        wanted = {
            bare_name(name) for name in ([metrics] if isinstance(metrics, str) else metrics or ())
        }
        candidates = [name for name in rest if bare_name(name) not in wanted]
        keys += _telling_columns(frame, keys + long[:1], candidates, by, over)
    if over not in frame:
        numbers = frame.groupby(keys + long[:1], dropna=False, sort=False).cumcount()
        if step in keys and numbers.any():
            raise UsageError("Set `over` to the column that says which rows make up one curve.")
        frame = frame.assign(**{over or "run": numbers})
    keys = [key for key in keys if key not in (over, step)] + [over or "run"]
    keys += [step] * (step in frame and step not in keys)
    _require_unique(frame, keys + long[:1])
    rest = [name for name in rest if name not in keys]
    if long:
        columns = {str(name): own[long[1]] for name, own in frame.groupby(long[0], sort=False)}
    else:
        columns = {name: frame[name] for name in rest if _has_number(frame[name])}
        columns = _without_unscheduled(columns, frame[keys], step) if step in keys else columns
    defaults = {STATUS: COMPLETED, CODE: ""}
    carried = {name: frame[name].fillna(value) for name, value in defaults.items() if name in frame}
    dataset = pivot({key: frame[key] for key in keys}, columns, carried, step=step)
    dataset = dataset if over in asked and not unrepeated else dataset.drop_vars(over or "run")
    return dataset, _pooled_notes(frame, keys, [n for n in rest if n not in columns], over, step)


def _with_columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """`frame` with a plain index, and `names` spelled as asked whatever their letter case."""
    if frame.empty:
        raise UsageError("The table has no rows.")
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    frame = frame.rename(columns=lambda name: str(name).strip())
    spelling = {name.casefold(): name for name in names if name not in frame}
    frame = frame.rename(columns=lambda name: spelling.get(name.casefold(), name))
    frame = frame.loc[:, [n in names or not _ROW_NUMBERS.fullmatch(n) for n in frame.columns]]
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise UsageError(f"Two columns are named {twice!r}. Rename one.")
    return frame


def _no_column(name: str, option: str, frame: pd.DataFrame) -> str:
    otherwise = " If each row is an independent run, use over=None." * (option == "over")
    return (
        f"There is no column {name!r}.{did_you_mean(name, frame.columns)} Set `{option}` to one "
        f"of: {some_of(list(frame.columns), most=20)}.{otherwise}"
    )


def _long_columns(frame: pd.DataFrame, taken: set[str]) -> list[str]:
    """The columns of the metrics' names and values, where each row holds one metric."""
    lower = {name.casefold(): name for name in frame if name not in taken}
    names = [lower[n] for n in _LONG_NAMES if n in lower and not _has_number(frame[lower[n]])]
    values = [lower[name] for name in _LONG_VALUES if name in lower]
    if not (names and values):
        return []
    _require_labels(frame, names[:1])
    return [names[0], values[0]]


def _has_number(column: pd.Series) -> bool:
    if column.dtype != object:
        return bool(pd.api.types.is_numeric_dtype(column) and column.notna().any())
    return any(isinstance(value, Real | np.bool_) and value == value for value in column)


def _require_labels(frame: pd.DataFrame, names: Sequence[str]) -> None:
    for name in names:
        if frame[name].isna().any():
            row = describe_cell(frame[frame[name].isna()].head(1).to_dict("records")[0])
            raise UsageError(f"A row has no {name}: {row}. Fill it in, or remove the row.")


def _telling_columns(
    frame: pd.DataFrame, keys: list[str], candidates: Sequence[str], by: str, over: str | None
) -> list[str]:
    """The columns that tell apart rows which `keys` do not, and that look like settings."""
    found: list[str] = []
    repeats = frame.duplicated(keys).sum()
    for name in sorted(candidates, key=lambda name: _has_number(frame[name])):
        if repeats and _is_setting(frame, name, by, over):
            fewer = frame.duplicated([*keys, *found, name]).sum()
            found += [name] * int(fewer < repeats)
            repeats = fewer
    return found


def _is_setting(frame: pd.DataFrame, name: str, by: str, over: str | None) -> bool:
    """Whether a column's values recur from run to run, as those of a metric or an ID do not."""
    try:
        groups = frame.groupby([by, name], dropna=False, sort=False)
        if not _has_number(frame[name]):
            return bool(frame[name].nunique(dropna=False) <= len(frame) / 2)
        if over not in frame:
            return False
        seeds = frame.groupby(by, dropna=False, sort=False)[over].transform("nunique")
        return bool(seeds.max() > 1 and (groups[over].transform("nunique") == seeds).all())
    except TypeError:  # A column of lists.
        return False


def _require_unique(frame: pd.DataFrame, keys: Sequence[str]) -> None:
    repeated = frame.duplicated(keys)
    if repeated.any():
        cell = describe_cell(frame.loc[repeated, keys].head(1).to_dict("records")[0])
        raise UsageError(
            f"Several rows have {cell}. Remove the repeats; or name the columns that tell them "
            "apart as `dims`, or as `step` for the column along a curve."
        )


def _without_unscheduled(
    columns: Mapping[str, pd.Series], keys: pd.DataFrame, step: str
) -> dict[str, pd.Series]:
    """Drop a metric's gaps at steps where no run has it, as it is logged less often than others."""
    if not any(own.hasnans for own in columns.values()):
        return dict(columns)
    if pd.api.types.is_numeric_dtype(keys[step].infer_objects()):
        keys = keys.sort_values(step)
    runs = keys.groupby([key for key in keys if key != step], dropna=False, sort=False).ngroup()
    known = pd.DataFrame(columns).notna().loc[keys.index]
    empty_row = ~known.any(axis=1)
    return {
        name: own[empty_row | _due(known[name], runs, keys[step])] for name, own in columns.items()
    }


def _due(known: pd.Series, runs: pd.Series, steps: pd.Series) -> pd.Series:
    """For rows in the order of their steps, whether a metric that is `known` in some was due."""
    due = known.groupby(steps, sort=False).transform("any")
    so_far = known.groupby(runs).cumsum()
    after_last = so_far == so_far.groupby(runs).transform("max")
    silence = (~due).groupby([runs, so_far]).transform("sum")
    # A run that falls silent for longer than any did between two values may have diverged.
    return due | (after_last & (so_far > 0) & (silence > silence.mask(after_last, 0).max()))


def _pooled_notes(
    frame: pd.DataFrame, keys: Sequence[str], unused: Sequence[str], over: str | None, step: str
) -> list[str]:
    """Say so where the runs behind one mean differ in a column that may be a setting."""
    groups = [frame[key] for key in keys if key not in (over or "run", step)]
    pooled = [
        name
        for name in unused
        if (texts := frame[name].map(str)).nunique() <= len(frame) / 2
        and texts.groupby(groups, dropna=False, sort=False).nunique().max() > 1
    ]
    return [f"Runs that differ in {some_of(pooled)} are taken together."] if pooled else []


def pivot(
    keys: Mapping[str, pd.Series],
    columns: Mapping[str, pd.Series],
    carried: Mapping[str, pd.Series] | None = None,
    *,
    step: str | None = None,
) -> xr.Dataset:
    """A dimension for each key and a variable for each column, padded where it has no row.

    The keys have one value a row, a column may hold any of the rows, and the `carried` columns
    become coordinates.
    """
    codes, labels = zip(*(_factorized(key) for key in keys.values()), strict=True)
    dims, shape = tuple(keys), tuple(map(len, labels))
    if math.prod(shape) * len(columns) > MOST_CELLS:
        sizes = " × ".join(f"{size:,} {dim}" for dim, size in zip(dims, shape, strict=True))
        raise UsageError(
            f"{sizes} make more than {MOST_CELLS:,} cells. Keep fewer rows or columns."
        )
    places = np.asarray(np.ravel_multi_index(codes, shape))
    coords: dict[str, Any] = {
        dim: _coordinate(dim, own) for dim, own in zip(dims, labels, strict=True)
    }
    variables = {}
    for number, (name, column) in enumerate(columns.items()):
        if name in dims:
            raise UsageError(f"{name!r} is both a metric and a dimension. Rename one.")
        if len(np.unique(places[column.index])) < len(column):
            raise UsageError(f"{name!r} has two scores for one run. Remove one.")
        padding = np.ones(shape, dtype=bool)
        padding.flat[places[column.index]] = False
        attrs = {PADDING: f"{PADDING}_{number}"} if padding.any() else {}
        coords |= dict.fromkeys(attrs.values(), (dims, padding))
        variables[name] = (dims, _spread(column, places, shape), attrs)
    for name, column in (carried or {}).items():
        own = len(dims) - (dims[-1] == step)  # They describe a run, whatever its steps.
        coords[name] = (dims[:own], _spread(column, places // math.prod(shape[own:]), shape[:own]))
    dataset = xr.Dataset(variables, coords)
    return dataset.sortby(step) if step in dims and dataset[step].dtype != object else dataset


def _coordinate(dim: str, labels: Sequence[Any]) -> xr.DataArray | pd.Index:
    array = label_array(labels)
    return pd.Index(array, dtype=array.dtype, name=dim, tupleize_cols=False)


def _factorized(column: pd.Series) -> tuple[Any, list[Any]]:
    codes, _ = pd.factorize(column, use_na_sentinel=False)
    firsts = column.iloc[np.unique(codes, return_index=True)[1]]  # The label None stays None.
    return codes, [x.item() if isinstance(x, np.generic) else x for x in firsts]


def _spread(column: pd.Series, places: Any, shape: tuple[int, ...]) -> Any:
    column = column.infer_objects()
    numeric = pd.api.types.is_numeric_dtype(column)
    dtype = (complex if column.dtype.kind == "c" else float) if numeric else object
    spread = np.full(shape, np.nan, dtype=dtype)
    spread.flat[places[column.index]] = column.to_numpy(dtype=dtype, na_value=np.nan)
    return spread
