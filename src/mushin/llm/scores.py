"""Compare per-item scores that another harness made."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mushin.analysis.comparing.result import BenchmarkResult
from mushin.analysis.labels import label_array
from mushin.core.direction import Direction
from mushin.core.errors import UsageError
from mushin.core.names import PADDING, SCORE
from mushin.core.wording import counted, some_of
from mushin.llm.question import Question
from mushin.llm.scoring import checked_name
from mushin.stats.estimates import Floats

_USUAL_SEEDS = 20
_FORMS = "a number for each item, a seeds × items array, or a dict from item to score"


def compare_scores(
    scores: Mapping[Any, Any],
    *,
    metric_name: str = SCORE,
    test: str = "auto",
    over: str = "item",
    clusters: Iterable[Any] | Mapping[Any, Any] | None = None,
    reference: Any = None,
    correction: str = "holm",
    alpha: float = 0.05,
    nan_policy: str = "raise",
    direction: Direction | None = None,
    rng: int | np.random.Generator = 0,
) -> BenchmarkResult:
    """Compare systems as `compare_llms` does, from their scores on the same items.

    Args:
        scores: For each system, a score for each item, or a seeds × items array. Items are paired
            by position, or by label for a dict, a Series, or a DataArray with an `item` dimension.
        metric_name: The table's heading.
        test: `"auto"` is the paired t-test; the others are those of `compare`.
        over: `"item"` or `"seed"`, as in `compare_llms`.
        clusters: Each item's group: in the first system's order, or by the item's label.
        reference: Test only the pairs with this system.
        correction: `"holm"`, `"bonferroni"`, `"fdr_bh"` or `"none"`.
        alpha: The level of the tests. Intervals cover `1 - alpha`.
        nan_policy: `"raise"`, `"worst"`, or `"omit"`, which leaves the item out for all systems.
        direction: `"min"` or `"max"`; by default, what `metric_name` says.
        rng: Seeds permutation tests.

    Example:
        >>> compare_scores({"base": [1, 0, 0, 1, 0, 1], "tuned": [1, 1, 0, 1, 1, 1]}).summary()
    """
    if isinstance(scores, pd.DataFrame):
        scores = dict(scores.items())
    if not isinstance(scores, Mapping) or not scores:
        raise UsageError(f"scores must be a dict that gives, for each system, {_FORMS}.")
    tables, labels = _aligned({name: _table(name, each) for name, each in scores.items()})
    question = Question.of(
        list(scores),
        len(labels),
        clusters=_clusters_in_order(clusters, labels),
        over=over,
        reference=reference,
        directions={metric_name: direction} if direction else None,
        nan_policy=nan_policy,
        rng=rng,
        test=test,
        correction=correction,
        alpha=alpha,
    )
    return question.answer(_dataset(checked_name(metric_name), tables, labels), {}, {})


def _table(name: Any, given: Any) -> tuple[Floats, pd.Index | None]:
    """Seeds × items, and the items' labels if they have any."""
    labels = None
    by_item = isinstance(given, Mapping | pd.Series) or "item" in getattr(given, "dims", ())
    if isinstance(given, Mapping):
        labels, given = pd.Index(list(given), tupleize_cols=False), list(given.values())
    elif isinstance(given, pd.Series):
        labels, given = given.index.to_flat_index(), given.tolist()
    elif by_item:
        labels, given = given.indexes.get("item"), given.transpose("item", ...).values
    elif isinstance(given, pd.DataFrame):
        raise UsageError(f"Give one column of {name!r}, as frame.set_index('id')['score'].")
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The scores of {name!r} must be {_FORMS} ({error}).") from error
    if values.ndim not in (1, 2) or not values.size:
        raise UsageError(f"The scores of {name!r} have shape {values.shape}, but must be {_FORMS}.")
    values = np.atleast_2d(values.T if by_item else values)
    if not by_item and len(values) > max(values.shape[1], _USUAL_SEEDS):
        warnings.warn(
            f"{name!r} is read as {len(values):,} seeds × {counted(values.shape[1], 'item')}. "
            "If its rows are items, transpose it.",
            stacklevel=4,
        )
    return values, labels


def _aligned(
    tables: Mapping[Any, tuple[Floats, pd.Index | None]],
) -> tuple[dict[Any, Floats], pd.Index]:
    labelled = [(name, own) for name, (_, own) in tables.items() if own is not None]
    first = next(iter(tables))
    first, labels = labelled[0] if labelled else (first, pd.RangeIndex(tables[first][0].shape[1]))
    aligned = {}
    for name, (values, own) in tables.items():
        if own is not None and own.has_duplicates:
            raise UsageError(f"{name!r} has the item {own[own.duplicated()][0]!r} twice.")
        if own is not None and len(odd := labels.symmetric_difference(own, sort=False)):
            shown = some_of(list(map(repr, odd[:5])), total=len(odd))
            raise UsageError(f"Only one of {first!r} and {name!r} has these items: {shown}.")
        if values.shape[1] != len(labels):
            raise UsageError(
                f"{first!r} has {counted(len(labels), 'item')} and {name!r} has "
                f"{values.shape[1]:,}. All systems must be scored on the same items."
            )
        aligned[name] = values if own is None else values[:, own.get_indexer(labels)]
    return aligned, labels


def _clusters_in_order(clusters: Any, labels: pd.Index) -> list[Any] | None:
    if isinstance(clusters, str):
        raise UsageError("clusters must hold a label for each item, such as its passage's id.")
    is_labelled = isinstance(clusters, pd.Series) and not isinstance(labels, pd.RangeIndex)
    if isinstance(clusters, Mapping) or is_labelled:
        return [clusters.get(label) for label in labels]
    return None if clusters is None else list(clusters)


def _dataset(name: str, tables: Mapping[Any, Floats], labels: pd.Index) -> xr.Dataset:
    """A system with fewer seeds than the others is padded, as a shorter curve is."""
    seeds = np.arange(max(map(len, tables.values())))
    values = np.full((len(tables), len(seeds), len(labels)), np.nan)
    for row, table in zip(values, tables.values(), strict=True):
        row[: len(table)] = table
    coords = {"method": label_array(list(tables)), "seed": seeds, "item": labels.to_numpy()}
    data = xr.Dataset({name: (("method", "seed", "item"), values)}, coords)
    padding = np.array([seeds >= len(table) for table in tables.values()])
    if padding.any():
        data.coords[PADDING] = (("method", "seed"), padding)
        data[name].attrs[PADDING] = PADDING
    return data
