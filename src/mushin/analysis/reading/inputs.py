"""Whatever `compare` is given, as a Dataset."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mushin.analysis.comparing.scores import Reading
from mushin.analysis.labels import labels_of, require_dimension
from mushin.analysis.reading.joining import join_methods
from mushin.analysis.reading.tidy_frames import frame_to_dataset, pivot
from mushin.core.errors import UsageError
from mushin.core.names import SCORE, STEP


def as_dataset(
    data: Any,
    *,
    by: str,
    over: str | None,
    step: str = STEP,
    dims: Sequence[str] | None = None,
    metrics: str | Sequence[str] | None = None,
    settings: Sequence[str] = (),
) -> tuple[xr.Dataset, list[str]]:
    """`data` as a Dataset, and notes on what was set aside.

    A DataFrame's `settings` are dimensions, beside those that are found or given as `dims`.
    """
    if not isinstance(by, str) or not isinstance(over, str | None) or by == over:
        raise UsageError(f"by={by!r} and over={over!r} must name two different dimensions.")
    if isinstance(data, pd.Series):
        data = data.to_frame(SCORE if data.name is None else data.name)
    if isinstance(data, pd.DataFrame):
        return frame_to_dataset(
            data, by=by, over=over, step=step, dims=dims, metrics=metrics, settings=settings
        )
    if dims is not None:
        raise UsageError("`dims` is for DataFrames. A Dataset's dimensions are found by name.")
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=SCORE if data.name is None else data.name)
    if isinstance(data, xr.Dataset):
        renamed = {name: str(name) for name in data.data_vars if not isinstance(name, str)}
        return data.rename(renamed) if renamed else data, []
    if isinstance(data, Mapping):
        if data and all(isinstance(own, xr.Dataset | xr.DataArray) for own in data.values()):
            return join_methods(data, by), []
        return _from_mapping(data, by, over or "run"), []
    raise UsageError(
        "Give a Dataset, a DataArray, a tidy DataFrame or {method: scores}, "
        f"not a {type(data).__name__}. mushin.load(path) opens a sweep folder or a netCDF file."
    )


def runs_of(data: xr.Dataset, by: str, reading: Reading, *, repeated: bool) -> xr.Dataset:
    """`data` with `by` and `reading.over` as dimensions, each without repeated labels."""
    over = reading.over
    ran_once = not repeated or set(data.dims) <= {by, reading.step}
    for dim, option in ((by, "by"), (over, "over")):
        if (dim not in data.dims and dim in data.coords and data[dim].ndim == 0) or (
            dim not in data.dims and dim == over and ran_once
        ):
            data = data.expand_dims(dim)
        require_dimension(
            data, dim, option, " If nothing was repeated, use over=None." * (dim == over)
        )
        if data.sizes[dim] == 0:
            raise UsageError(f"The dimension {dim!r} is empty.")
        if dim in data.indexes and not data.indexes[dim].is_unique:
            twice = labels_of(data, dim)[data.indexes[dim].duplicated().argmax()]
            raise UsageError(
                f"{dim}={twice!r} occurs twice, and one run must not count as two. "
                f"Relabel it, or use ds.drop_duplicates({dim!r})."
            )
    return data


def _from_mapping(scores: Mapping[Any, Any], by: str, over: str) -> xr.Dataset:
    rows = [
        (method, metric, *run)
        for method, own in scores.items()
        for metric, runs in _metrics_of(own).items()
        for run in _runs(method, runs)
    ]
    if not rows:
        raise UsageError("There are no scores to compare.")
    frame = pd.DataFrame(rows, columns=["by", "metric", "over", "value", "labelled"], dtype=object)
    if frame["labelled"].nunique() > 1:
        raise UsageError(f"Give every method's scores by {over}, or every method's as a list.")
    keys = {by: frame["by"], over: frame["over"]}
    columns = {str(name): own["value"] for name, own in frame.groupby("metric", sort=False)}
    dataset = pivot(keys, columns)
    # A place in a list is no label: it does not say that two runs shared a seed.
    return dataset if frame["labelled"].all() else dataset.drop_vars(over)


def _metrics_of(scores: Any) -> Mapping[Any, Any]:
    if isinstance(scores, pd.DataFrame):
        return dict(scores.items())
    if isinstance(scores, Mapping) and scores and all(map(_is_many, scores.values())):
        if all(isinstance(name, str) for name in scores):
            return scores
        raise UsageError("Nest scores as {method: {metric: scores}}, with the metrics' names.")
    if isinstance(scores, list | tuple) and scores and all(isinstance(s, Mapping) for s in scores):
        return {name: [run.get(name) for run in scores] for run in scores for name in run}
    return {SCORE: scores}


def _is_many(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple) or np.ndim(value) > 0


def _runs(method: Any, scores: Any) -> Iterator[tuple[Any, Any, bool]]:
    """Each run's label, its score, and whether the label came from the user."""
    if isinstance(scores, xr.DataArray):
        raise UsageError("Give every method's scores as an xarray object, or none of them.")
    labelled = isinstance(scores, Mapping | pd.Series)
    if isinstance(scores, pd.Series) and scores.index.name is None:
        labelled = False  # Row numbers.
    listed = scores if _is_many(scores) or isinstance(scores, Iterator | range) else [scores]
    runs = list(scores.items() if labelled else enumerate(listed))
    if not runs:
        raise UsageError(f"{method!r} has no scores.")
    for label, score in runs:
        if _is_many(score) or (callable(score) and not hasattr(score, "item")):
            raise UsageError(
                f"The scores of {method!r} must be one number a run, not {type(score).__name__}s. "
                "Give curves as a Dataset or a tidy DataFrame."
            )
        yield label, score.item() if hasattr(score, "item") else score, labelled
