"""A sweep's results as rows: one for each setting, with the mean over its seeds."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from mushin.analysis.comparing.scores import Reading, from_compare_llms, holds_numbers, read_scores
from mushin.analysis.labels import labels_of, metric_named, require_dimension
from mushin.core.direction import direction_of, stated_direction
from mushin.core.errors import UsageError
from mushin.core.names import CODE, COMPLETED, FAILED, MISSING, RESERVED_PREFIX, STATUS, STEP
from mushin.core.wording import counted, some_of
from mushin.stats.estimates import Counts, Flags, Floats, moments

SEED = "seed"
_ITEM = "item"
_ONE_RUN = "mushin_run"


@dataclass(frozen=True)
class Numbers:
    """One metric, with an entry for each row.

    Attributes:
        mean: NaN where a run is not finite, as the mean of the others would flatter the row.
        std: The standard deviation over the runs; NaN for fewer than two.
        n: The completed runs with a finite value.
        not_finite: The completed runs whose value is NaN, infinite, text or absent.
        when: For a curve, words for where it was read.
    """

    mean: Floats
    std: Floats
    n: Counts
    not_finite: Counts
    when: str


@dataclass(frozen=True)
class Means:
    """The rows of a Dataset: each place along `dims`, in the order of the grid.

    Attributes:
        data: The Dataset.
        dims: The dimensions that tell rows apart.
        over: The dimension that is averaged, if any is.
        names: The variables that have one value a run.
        left_out: The variables that have more.
        at: Where curves are read.
        items: How many items of `compare_llms` each value is the mean of, if any.
    """

    data: xr.Dataset
    dims: tuple[str, ...]
    over: str | None
    names: tuple[str, ...]
    left_out: tuple[str, ...]
    at: str | float
    items: int = 0

    @cached_property
    def labels(self) -> dict[str, list[Any]]:
        """The labels along each of `dims`."""
        return {dim: labels_of(self.data, dim) for dim in self.dims}

    @property
    def size(self) -> int:
        """The number of rows."""
        return math.prod(self.data.sizes[dim] for dim in self.dims)

    def positions(self, rows: Counts) -> dict[str, Counts]:
        """Where `rows` lie along each of `dims`."""
        shape = [self.data.sizes[dim] for dim in self.dims]
        return dict(zip(self.dims, np.unravel_index(rows, shape), strict=True)) if shape else {}

    @cached_property
    def states(self) -> dict[str, Flags]:
        """Which runs of each row completed, failed and are missing."""
        status = self.data[STATUS].variable if STATUS in self.data.coords else None
        status = xr.Variable((), COMPLETED) if status is None else status
        return {state: self._by_row(status == state) for state in (COMPLETED, FAILED, MISSING)}

    @cached_property
    def counts(self) -> dict[str, Counts]:
        """How many runs of each row completed, failed and are missing."""
        return {state: flags.sum(axis=-1) for state, flags in self.states.items()}

    def numbers(self, name: str) -> Numbers | None:
        """The metric `name`, or `None` if the variable holds text."""
        if name not in self._numbers:
            self._numbers[name] = self._read(name) if holds_numbers(self.data[name]) else None
        return self._numbers[name]

    def distinct(self, name: str, rows: Counts) -> list[list[Any]]:
        """For each of `rows`, the different values that its completed runs returned."""
        if self._is_curve(name):
            return [[] for _ in rows]
        values, done = self._by_row(self.data[name].variable)[rows], self.states[COMPLETED][rows]
        kept = map(itertools.compress, values.tolist(), done.tolist())
        return [list(dict.fromkeys(x if x == x else math.nan for x in own)) for own in kept]

    def order(self, sort: str | None = None, *, reverse: bool = False) -> Counts:
        """The rows by a dimension's labels, or by a metric with the best first.

        Rows without a mean come last, also in reverse.
        """
        rows = np.arange(self.size)
        if sort is None:
            return rows[::-1] if reverse else rows
        if sort in self.dims:
            labels = self.labels[sort]
            ranks = np.argsort(sorted(range(len(labels)), key=lambda at: _sort_key(labels[at])))
            keys = ranks[self.positions(rows)[sort]].astype(float)
        else:
            keys = self._merit(sort)
        return np.argsort(-keys if reverse else keys, kind="stable")

    def notes(self, names: Sequence[str], *, left_out: bool = True) -> list[str]:
        """What a reader of these variables must know, and which others are `left_out`."""
        read = {name: found for name in names if (found := self.numbers(name))}
        curves: dict[str, list[str]] = {}
        for name, found in read.items():
            if found.when and (found.n.any() or found.not_finite.any()):
                curves.setdefault(found.when, []).append(name)
        notes = [f"Read {when}: {some_of(own)}." for when, own in curves.items()]
        if len(curves) == 1:
            notes = [f"Curves are read {when}." for when in curves]
        if self.items:
            notes.append(f"Each run's score is over {counted(self.items, _ITEM)}.")
        gaps = [
            f"{n:,} {state}" for state in (FAILED, MISSING) if (n := self._cells_that_are(state))
        ]
        if gaps:
            cells = counted(self.data[STATUS].size, "cell")
            notes.append(f"Left out: {' and '.join(gaps)} of {cells}.")
        if broken := [name for name, found in read.items() if found.not_finite.any()]:
            notes.append(
                f"No mean is given where a run's value is NaN, infinite, text or absent "
                f"({some_of(broken)})."
            )
        if CODE in self.data.coords and len(set(self.data[CODE].values.flat) - {""}) > 1:
            notes.append("The cells come from different versions of the code.")
        if left_out and self.left_out:
            notes.append(f"Not shown, as each run has many values: {some_of(self.left_out)}.")
        return notes

    @cached_property
    def _numbers(self) -> dict[str, Numbers | None]:
        return {}

    def _cells_that_are(self, state: str) -> int:
        return int((self.data[STATUS].values == state).sum()) if STATUS in self.data.coords else 0

    def _is_curve(self, name: str) -> bool:
        return STEP in self.data[name].dims and STEP not in (*self.dims, self.over)

    def _read(self, name: str) -> Numbers:
        over, data = self.over or _ONE_RUN, self.data
        if over not in data[name].dims:
            sizes = {**data[name].sizes, over: data.sizes.get(over, 1)}
            data = data.assign({name: data[name].variable.set_dims(sizes)})
        step = STEP if self._is_curve(name) else ""
        scores = read_scores(data, name, Reading(over, self.at, step, "omit"))
        n, mean, std = moments(self._by_row(scores.values.variable))
        broken = self._by_row(xr.Variable(scores.values.dims, scores.broken)).sum(axis=-1)
        mean[broken > 0] = std[broken > 0] = np.nan
        return Numbers(mean, std, n, broken, scores.when)

    def _by_row(self, variable: xr.Variable) -> NDArray[Any]:
        """`variable` as an array of row × run."""
        sizes = {dim: self.data.sizes.get(dim, 1) for dim in (*self.dims, self.over or _ONE_RUN)}
        runs = sizes[self.over or _ONE_RUN]
        return np.reshape(variable.set_dims(sizes).transpose(*sizes).values, (self.size, runs))

    def _merit(self, sort: str) -> Floats:
        try:
            name = metric_named(sort, self.data.data_vars)
        except UsageError as error:
            raise UsageError(f"{error} The rows' dimensions are: {some_of(self.dims)}.") from None
        found = self.numbers(name) if _fits(self.data[name], {*self.dims, self.over}) else None
        if found is None:
            raise UsageError(f"{name!r} is not one number a run, so it cannot order the rows.")
        return found.mean * (1 if (stated_direction(sort) or direction_of(name)) == "min" else -1)


def means_of(
    data: xr.Dataset,
    *,
    over: str | None = SEED,
    metrics: Sequence[str] | None = None,
    at: str | float = "final",
) -> Means:
    """The rows of `data`. Only `over` is averaged, and the default need not be a dimension."""
    if at == "all":
        raise UsageError("A table has one value a curve. Read them at final, auc or a step.")
    Reading(at=at)
    if over not in (None, SEED):
        require_dimension(data, str(over), "over")
    items = data.sizes.get(_ITEM, 0) if over != _ITEM and from_compare_llms(data) else 0
    data = data.mean(_ITEM, skipna=False, keep_attrs=True) if items else data
    known = [str(name) for name in data.data_vars if not str(name).startswith(RESERVED_PREFIX)]
    if metrics:
        known = list(dict.fromkeys(metric_named(name, known) for name in metrics))
    swept = [str(dim) for dim in data[STATUS].dims] if STATUS in data.coords else []
    asked = [name for name in known if metrics and not _fits(data[name], {*swept, over})]
    if not any(_fits(data[name], {*swept, over}) for name in known):
        asked = asked or known[:1]
    if STATUS not in data.coords and not metrics:
        asked = [name for name in known if over in data[name].dims][:1] or known[:1]
    # The dimensions of an array that was asked for, or that is all there is, make rows too.
    own = [str(dim) for name in asked for dim in data[name].dims if dim != STEP]
    over = over if over in data.dims else None
    dims = tuple(dim for dim in dict.fromkeys([*swept, *own]) if dim != over)
    if any(size == 0 for size in data.sizes.values()):
        known = [name for name in known if data[name].size]
    names = tuple(name for name in known if _fits(data[name], {*dims, over}))
    means = Means(data, dims, over, names, tuple(n for n in known if n not in names), at, items)
    if at != "final" and not any(map(means._is_curve, names)):
        raise UsageError(f"There is no curve to read at {at}.")
    return means


def _fits(variable: xr.DataArray, dims: set[str | None]) -> bool:
    beyond = set(variable.dims) - dims
    return not beyond or (beyond == {STEP} and holds_numbers(variable))


def _sort_key(label: Any) -> tuple[int, Any]:
    is_number = isinstance(label, int | float) and label == label
    return (0, label) if is_number else (1, str(label))
