"""From models to a Dataset of method × seed, and from there to the statistics."""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import xarray as xr

from mushin.analysis.comparing.comparison import compare as compare_results
from mushin.analysis.comparing.result import BenchmarkResult
from mushin.analysis.comparing.scores import unlogged
from mushin.analysis.labels import cell_at, check_directions, metric_named
from mushin.benchmark.battery import Metrics, Settings
from mushin.benchmark.predictors import PredictFn, check_model, is_nnx
from mushin.benchmark.registry import bound_task
from mushin.benchmark.task import Task
from mushin.core.dataset import index_of
from mushin.core.errors import UsageError
from mushin.core.extras import is_instance
from mushin.core.names import PADDING
from mushin.core.wording import describe_cell, some_of

Cell = tuple[Hashable, Hashable]
"""A method and a seed."""


def evaluate(
    methods: Mapping[Any, Any],
    data: Any = None,
    task: str | Task | None = None,
    *,
    metrics: Metrics | None = None,
    predict_fn: PredictFn | None = None,
    batch_size: int | None = None,
    **settings: Unpack[Settings],
) -> xr.Dataset:
    """Score models into a Dataset of method × seed: `compare` without the statistics.

    Example:
        >>> ds = evaluate({"ours": [m0, m1, m2]}, (x_test, y_test), "classification")
        >>> ds["accuracy"].mean("seed")
    """
    bound = bound_task(
        task, data, metrics=metrics, predict_fn=predict_fn, batch_size=batch_size, **settings
    )
    return score_models(models_by_cell(methods, bound), bound)


def by_cell(methods: Mapping[Any, Any], what: str) -> dict[Cell, Any]:
    """Flatten `{method: [...]}`, `{method: {seed: ...}}` or `{method: one}`."""
    if not isinstance(methods, Mapping) or not methods:
        raise UsageError(f"Give the {what}s by method: {{'ours': [seed_0, seed_1], ...}}.")
    cells = {}
    for method, own in methods.items():
        if not _is_by_seed(own):
            own = dict(enumerate(own if isinstance(own, list | tuple | Iterator) else [own]))
        if not own:
            raise UsageError(f"The method {method!r} has no {what}s.")
        cells.update({(method, seed): item for seed, item in own.items()})
    return cells


def _is_by_seed(own: Any) -> bool:
    """Other dicts are models: a tree of parameters for `predict_fn` has strings for keys."""
    if not isinstance(own, Mapping):
        return False
    return all(not isinstance(key, str) for key in own) or all(map(_is_whole_model, own.values()))


def _is_whole_model(value: Any) -> bool:
    return callable(value) or hasattr(value, "predict") or hasattr(value, "__fspath__")


def seeds_of(seeds: Iterable[Any] | int) -> list[Any]:
    """Seeds, or a number of them, as a list."""
    listed = list(range(seeds) if isinstance(seeds, int) else seeds)
    listed = [seed.item() if hasattr(seed, "item") else seed for seed in listed]
    if not listed or isinstance(seeds, str) or len(set(listed)) < len(listed):
        raise UsageError(f"seeds must be distinct, and at least one, as in range(5): {seeds!r}.")
    return listed


def describe(cell: Cell) -> str:
    """`method='ours', seed=0`."""
    return describe_cell({"method": cell[0], "seed": cell[1]})


def models_by_cell(methods: Mapping[Any, Any], task: Task) -> dict[Cell, Any]:
    """The models, checked."""
    models = by_cell(methods, "model")
    for model in models.values():
        check_model(model, task.predict_fn)
    refuse_repeats(models)
    return models


def refuse_repeats(models: Mapping[Cell, Any]) -> None:
    """One trained object listed for several seeds would look like perfect agreement."""
    first: dict[tuple[Hashable, int], Cell] = {}
    for cell, model in models.items():
        trained = is_nnx(model) or is_instance(model, "torch.nn", "Module") or hasattr(model, "fit")
        if trained and first.setdefault((cell[0], id(model)), cell) != cell:
            raise UsageError(
                f"{describe(first[cell[0], id(model)])} and seed={cell[1]!r} are the same object, "
                "and one model must not count as two. Build a model for each seed, or list it once."
            )


def score_models(models: Mapping[Cell, Any], task: Task) -> xr.Dataset:
    """The Dataset of `task`'s metrics for `models`."""
    scores = task.score(list(models.values()), [describe(cell) for cell in models])
    return to_dataset(dict(zip(models, scores, strict=True)))


def to_dataset(scores: Mapping[Cell, Mapping[str, float]]) -> xr.Dataset:
    """Scores as method × seed. A seed that a method does not have is marked as padding."""
    methods, seeds = (list(dict.fromkeys(labels)) for labels in zip(*scores, strict=True))
    names = dict.fromkeys(name for own in scores.values() for name in own)
    for name in names.keys() & {"method", "seed"}:
        raise UsageError(f"A metric cannot be named {name!r}, which is a dimension. Rename it.")
    grid = [[scores.get((method, seed)) for seed in seeds] for method in methods]
    dims = ("method", "seed")
    coords = {"method": index_of("method", methods), "seed": index_of("seed", seeds)}
    attrs = {}
    if len(scores) < len(methods) * len(seeds):
        coords[PADDING] = (dims, [[own is None for own in row] for row in grid])
        attrs[PADDING] = PADDING
    variables = {
        name: (dims, [[(own or {}).get(name, np.nan) for own in row] for row in grid], attrs)
        for name in names
    }
    return xr.Dataset(variables, coords)


def check_statistics(cells: Iterable[Cell], task: Task, options: Mapping[str, Any]) -> None:
    """Try the options on made-up scores, so that a typo does not surface after the work."""
    if directions := options.get("directions"):
        check_directions(directions)
        battery = task.new_battery()
        if not battery.has_custom:  # A user's metric may return a dict, with any names.
            for name in directions:
                metric_named(name, battery.standard)
    made_up = to_dataset({cell: {"score": float(at * at)} for at, cell in enumerate(cells)})
    with warnings.catch_warnings(action="ignore"):
        compare_results(made_up, **{k: v for k, v in options.items() if k != "directions"})


def judge(data: xr.Dataset, standard: Sequence[str], options: Mapping[str, Any]) -> BenchmarkResult:
    """Compare the scores. A built-in metric that has no finite value is named, and left out."""
    notes, left_out = [], []
    for name in (name for name in standard if name in data):
        ran = ~unlogged(data[name])
        undefined = ~np.isfinite(data[name].values) & ran
        if ran.any() and undefined[ran].all():
            left_out.append(name)
            notes.append(f"{name} has no finite value for any model here, and is not compared.")
        elif undefined.any() and options.get("nan_policy", "raise") == "raise":
            left_out.append(name)
            cells = [cell_at(data[name], position) for position in np.argwhere(undefined).tolist()]
            notes.append(f"{name} has no finite value for {some_of(cells)}, and is not compared.")
            warnings.warn(notes[-1], stacklevel=3)
    kept = [str(name) for name in data.data_vars if name not in left_out]
    result = compare_results(data, metrics=kept if kept and left_out else None, **options)
    return replace(result, notes=(*result.notes, *notes))
