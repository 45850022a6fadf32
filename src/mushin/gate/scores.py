"""A run's scores as one table: a row for each seed, a column for each slot."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from mushin.analysis.comparing.scores import holds_numbers, numbers_of
from mushin.analysis.labels import labels_of
from mushin.core.conventions import padding_of
from mushin.core.direction import bare_name, direction_of, stated_direction
from mushin.core.errors import UsageError
from mushin.core.names import STEP
from mushin.core.wording import describe_cell, some_of
from mushin.stats.estimates import Flags, Floats

SEED = "seed"


class Slot(NamedTuple):
    """One metric at one step, and at one label of each other dimension."""

    metric: str
    step: float | None = None
    labels: tuple[tuple[str, Hashable], ...] = ()

    @property
    def curve(self) -> str:
        """The name without the step: `accuracy[lr=0.1]`."""
        return f"{self.metric}[{describe_cell(dict(self.labels))}]" if self.labels else self.metric

    def __str__(self) -> str:
        return self.curve if self.step is None else f"{self.curve}@{self.step}"


@dataclass(frozen=True, eq=False)
class Scores:
    """Scores by seed and slot. The slots of a curve lie side by side, in the order of steps.

    Attributes:
        logged: False where a seed gave no score, as opposed to a NaN.
    """

    seeds: tuple[Hashable, ...]
    slots: tuple[Slot, ...]
    values: Floats
    logged: Flags

    @classmethod
    def of(cls, data: xr.Dataset) -> "Scores":
        """The numbers in `data` that have a `seed` dimension."""
        seeds = tuple(labels_of(data, SEED))
        slots: list[Slot] = []
        values, logged = [np.empty((len(seeds), 0))], [np.empty((len(seeds), 0), dtype=bool)]
        for name in sorted(metrics_of(data), key=str):
            variable = data[name]
            others = sorted(set(variable.dims) - {SEED, STEP}, key=str)
            variable = variable.transpose(SEED, *others, ...)
            steps: Sequence[Any] = [None]
            if STEP in variable.dims:
                variable = variable.isel({STEP: np.argsort(variable[STEP].values)})
                steps = labels_of(variable, STEP)
            labels = ([(str(dim), each) for each in labels_of(variable, dim)] for dim in others)
            slots += [
                Slot(str(name), step, cell) for cell in itertools.product(*labels) for step in steps
            ]
            values.append(numbers_of(variable).reshape(len(seeds), -1))
            padding = padding_of(variable).transpose(*variable.dims)
            logged.append(~padding.values.reshape(len(seeds), -1))
        scores = cls(seeds, tuple(slots), np.hstack(values), np.hstack(logged))
        return scores.where(scores.logged.any(axis=0))

    def where(self, keep: Any) -> "Scores":
        """The slots that the mask `keep` marks."""
        slots = tuple(itertools.compress(self.slots, keep))
        return Scores(self.seeds, slots, self.values[:, keep], self.logged[:, keep])

    def on(self, seeds: Sequence[Hashable]) -> "Scores":
        """These seeds, in this order."""
        row_of = {seed: row for row, seed in enumerate(self.seeds)}
        rows = [row_of[seed] for seed in seeds]
        return Scores(tuple(seeds), self.slots, self.values[rows], self.logged[rows])

    def at(self, slots: Sequence[Slot]) -> "Scores":
        """These slots, in this order. One that is not here is logged by no seed."""
        column_of = {slot: column for column, slot in enumerate(self.slots)}
        columns = [column_of.get(slot, -1) for slot in slots]
        spare = ((0, 0), (0, 1))
        values = np.pad(self.values, spare, constant_values=np.nan)
        return Scores(
            self.seeds, tuple(slots), values[:, columns], np.pad(self.logged, spare)[:, columns]
        )

    def flattened(self) -> "Scores":
        """As the baseline file has them: labels join the name, and a lone score is at step 0."""
        slots = tuple(Slot(slot.curve, slot.step or 0) for slot in self.slots)
        return replace(self, slots=slots).at(sorted(slots))

    def named_like(self, other: "Scores") -> "Scores":
        """With `loss` renamed if `other` has `min:loss` instead, and so for each metric."""
        theirs = {slot.metric for slot in other.slots}
        ours = {slot.metric for slot in self.slots}
        by_bare_name = {bare_name(name): name for name in sorted(theirs - ours)}
        names = {name: by_bare_name.pop(bare_name(name), name) for name in sorted(ours - theirs)}
        slots = (slot._replace(metric=names.get(slot.metric, slot.metric)) for slot in self.slots)
        return replace(self, slots=tuple(slots))

    def equals(self, other: "Scores") -> bool:
        """Whether both have the same seeds, slots and scores."""
        same_places = (self.seeds, self.slots) == (other.seeds, other.slots)
        return same_places and np.array_equal(self.values, other.values)

    @property
    def curves(self) -> list[int]:
        """The number of slots in each curve."""
        groups = itertools.groupby(self.slots, lambda slot: (slot.metric, slot.labels))
        return [len(list(slots)) for _, slots in groups]

    @property
    def worse(self) -> Floats:
        """For each slot, 1 if a higher score is worse, else -1."""
        return np.array([1.0 if stated_direction(s.metric) == "min" else -1.0 for s in self.slots])

    def describe(self, marked: Flags) -> str:
        """The first slots with a marked score, each with a seed unless all are marked."""
        columns = np.flatnonzero(marked.any(axis=0))
        names = [
            str(self.slots[column])
            + (
                ""
                if marked[:, column].all()
                else f" (seed {self.seeds[marked[:, column].argmax()]})"
            )
            for column in columns[:5]
        ]
        return some_of(names, total=len(columns))


def metrics_of(data: xr.Dataset) -> list[Hashable]:
    """The variables that can be judged: real numbers or booleans, for each seed.

    A word such as "diverged" among them counts as NaN.
    """
    return [
        name
        for name, variable in data.data_vars.items()
        if SEED in variable.dims and holds_numbers(variable)
    ]


def require_directions(names: Sequence[str]) -> None:
    """Refuse a name such as `loss`: read the wrong way round, it would pass every regression."""
    for name in dict.fromkeys(names):
        if stated_direction(name) is None and direction_of(name) == "min":
            raise UsageError(
                f"It is not clear which way {name!r} gets worse. Rename it {'min:' + name!r} if "
                f"lower is better, or {'max:' + name!r} if higher is."
            )
