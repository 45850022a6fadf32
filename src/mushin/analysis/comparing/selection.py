"""Choose each method's hyperparameters."""

import json
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from mushin.analysis.comparing.choices import CHOICES, EDGE, choices_of, edge_notes, same_data
from mushin.analysis.comparing.scores import Reading, check_complete, metrics_in, read_scores
from mushin.analysis.labels import cell_at, label_array, labels_of, position_of, require_dimension
from mushin.analysis.reading.inputs import as_dataset
from mushin.core.direction import direction_of, stated_direction
from mushin.core.errors import UsageError
from mushin.core.names import FAILED, MISSING, STATUS, STEP
from mushin.stats.estimates import Counts, Flags


def select_best(
    data: Any,
    *,
    over: str | Sequence[str],
    on: str,
    seed: str = "seed",
    seeds: Sequence[Any] | None = None,
    at: str | float = "final",
    step: str = STEP,
    allow_incomplete: bool = False,
) -> xr.Dataset:
    """Keep each method's best hyperparameters, by the mean of one metric over seeds.

    Every other dimension, such as `method` or `dataset`, gets a choice of its own. A candidate
    with a run that diverged is never chosen. A choice at the edge of a numeric grid gives a
    warning, as the best value may lie beyond it.

    Args:
        data: A Dataset, or a tidy DataFrame with a `method` column.
        over: The hyperparameter, or several to choose together. `step` may be one.
        on: The metric to choose by. `min:` or `max:` before it overrides its direction.
        seed: The dimension of the repetitions.
        seeds: Choose on these seeds, and return only the others. `compare` can then judge `on`
            too; otherwise it gives no verdict on it, nor on other metrics of its split.
        at: Where a curve is read: `"final"`, a step or `"auc"`.
        step: The dimension of curves.
        allow_incomplete: Pass over candidates with failed or missing cells.

    Returns:
        The data without the `over` dimensions, and with the choices as coordinates.

    Example:
        >>> best = select_best(ds, over="lr", on="val_accuracy")
        >>> best["lr"].to_series()
        >>> compare(best, metrics=["test_accuracy"])
    """
    searched = [over] if isinstance(over, str) else list(over)
    dataset = _dataset(data, searched, seed, step)
    if at == "all" or not searched or seed in searched:
        raise UsageError("Choose `over` hyperparameters, by one score a run: not at='all'.")
    [metric] = metrics_in(dataset, on)
    if lacking := {*searched, seed} - set(dataset[metric].dims):
        raise UsageError(f"{metric!r} does not vary with {lacking.pop()!r}, so it cannot choose.")
    choosing, kept = _split(dataset, seed, seeds)
    check_complete(choosing, allow_incomplete=allow_incomplete)
    sign = 1 if (stated_direction(on) or direction_of(metric)) == "max" else -1
    reading = Reading(seed, at, "" if step in searched else step, "omit")
    merit, tried, when = _merit(choosing, metric, reading, searched)
    picks = _picks(sign * merit, searched, metric)
    best, counts = kept.isel(picks), tried.sum(searched)
    record = {
        "over": searched,
        "on": metric,
        "when": when if at != "final" else "",
        "seed": seed,
        "seeds": [str(label) for label in labels_of(choosing, seed)],
        "candidates": [int(counts.min()), int(counts.max())],
    }
    for name in list(best.data_vars):
        choices = [*choices_of(best[name]), record | {"chose": same_data(str(name), metric)}]
        best[name] = best[name].assign_attrs({CHOICES: json.dumps(choices)})
    for dim in searched:
        labels = labels_of(dataset, dim)
        best.coords[dim] = picks[dim].copy(data=label_array(labels)[picks[dim].values])
        grids = tried.any(set(searched) - {dim}).transpose(*picks[dim].dims, dim).values
        best.coords[EDGE + dim] = picks[dim].copy(data=_at_edge(labels, picks[dim].values, grids))
    for note in edge_notes(best):
        warnings.warn(f"{note} Widen the grid: the best may lie beyond it.", stacklevel=2)
    return best.transpose(*(dim for dim in dataset.dims if dim in best.dims), ...)


def _dataset(data: Any, searched: list[str], seed: str, step: str) -> xr.Dataset:
    if not isinstance(data, xr.Dataset | xr.DataArray):
        data, _ = as_dataset(data, by="method", over=seed, step=step, settings=searched)
    dataset = data.to_dataset(name=data.name or "score") if isinstance(data, xr.DataArray) else data
    for dim in searched:
        require_dimension(dataset, dim, "over")
    if seed not in dataset.dims and seed in dataset.coords:
        dataset = dataset.expand_dims(seed)
    require_dimension(dataset, seed, "seed")
    return dataset


def _split(
    data: xr.Dataset, seed: str, seeds: Sequence[Any] | None
) -> tuple[xr.Dataset, xr.Dataset]:
    if seeds is None:
        return data, data
    labels = labels_of(data, seed)
    chosen = sorted({position_of(label, labels, seed) for label in seeds})
    if not 0 < len(chosen) < len(labels):
        raise UsageError("`seeds` must name some of the seeds, and leave others to report on.")
    data = data if seed in data.coords else data.assign_coords({seed: labels})
    return data.isel({seed: chosen}), data.drop_isel({seed: chosen})


def _merit(
    data: xr.Dataset, metric: str, reading: Reading, searched: list[str]
) -> tuple[xr.DataArray, xr.Variable, str]:
    """Each candidate's mean, whether it was tried, and words for where its curve was read.

    Methods may have grids of their own. The mean is NaN unless all its runs have a score, as
    survivors would flatter it.
    """
    scores = read_scores(data, metric, reading)
    unfit = xr.Variable(scores.values.dims, scores.broken) | _unfinished(data)
    merit = scores.values.sum(reading.over) / scores.values.count(reading.over)
    tried = (unfit | scores.values.variable.notnull()).any(reading.over)
    return merit.where(~unfit.any(reading.over)).transpose(..., *searched), tried, scores.when


def _unfinished(data: xr.Dataset) -> xr.Variable:
    if STATUS not in data.coords:
        return xr.Variable((), False)
    status = data[STATUS].variable
    return (status == FAILED) | (status == MISSING)


def _picks(merit: xr.DataArray, searched: list[str], metric: str) -> dict[Hashable, xr.Variable]:
    kept = merit.dims[: -len(searched)]
    flat = merit.values.reshape(*merit.shape[: len(kept)], -1)
    hopeless = np.argwhere(np.isnan(flat).all(axis=-1))
    if len(hopeless):
        where = cell_at(merit.isel(dict.fromkeys(searched, 0)), hopeless[0])
        raise UsageError(
            f"No {' and '.join(searched)} has a finite {metric!r} on every seed"
            f"{' for ' + where if where else ''}. Repair those runs, or slice them away."
        )
    places = np.unravel_index(np.nanargmax(flat, axis=-1), merit.shape[len(kept) :])
    return {dim: xr.Variable(kept, place) for dim, place in zip(searched, places, strict=True)}


def _at_edge(labels: Sequence[Any], picks: Counts, tried: Flags) -> Flags:
    """Whether each pick is the least or the greatest of the numbers that were `tried` beside it."""
    numbers = np.array([x if type(x) in (int, float) else np.nan for x in labels], float)
    grids = np.where(tried & np.isfinite(numbers), numbers, np.nan)
    low, high = np.fmin.reduce(grids, axis=-1), np.fmax.reduce(grids, axis=-1)
    # A grid that starts at 0, as of dropout or weight decay, cannot be widened downwards.
    at_an_end = (numbers[picks] == high) | ((numbers[picks] == low) & (low != 0))
    return np.asarray(at_an_end & (low < high))
