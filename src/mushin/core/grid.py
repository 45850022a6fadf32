"""A sweep's parameters, and the cells that their values make."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mushin.core.code import Code

MAX_CELLS = 10_000_000

Cells = NDArray[np.int64]
"""Cells of one grid, each by its position in the flattened grid."""


@dataclass(frozen=True)
class Parameter:
    """A parameter's values as the store knows them. A fixed parameter has one.

    Attributes:
        name: The parameter's name, which a swept one gives to its dimension.
        labels: What the Dataset shows for each value.
        keys: Each value's content. Two values are the same only if their keys are.
        swept: Whether the parameter is a dimension.
        code: By key, the code of those values that are, or hold, functions and classes.
    """

    name: str
    labels: Sequence[Any]
    keys: Sequence[str]
    swept: bool
    code: Mapping[str, Code] = field(default_factory=dict)


@dataclass(frozen=True)
class Grid:
    """Every combination of the parameters' values. The last axis changes fastest."""

    parameters: tuple[Parameter, ...]

    @cached_property
    def axes(self) -> tuple[Parameter, ...]:
        """The swept parameters."""
        return tuple(parameter for parameter in self.parameters if parameter.swept)

    @cached_property
    def fixed(self) -> tuple[Parameter, ...]:
        """The parameters that are not swept."""
        return tuple(parameter for parameter in self.parameters if not parameter.swept)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(len(axis.keys) for axis in self.axes)

    @cached_property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @cached_property
    def strides(self) -> dict[str, int]:
        """By parameter, how many cells lie between one of its values and the next."""
        strides = {parameter.name: 1 for parameter in self.fixed}
        for number, axis in enumerate(self.axes):
            strides[axis.name] = math.prod(self.shape[number + 1 :])
        return strides

    def positions(self, parameter: Parameter, cells: Any) -> Any:
        """Which of `parameter`'s values a cell, or each of an array of cells, has."""
        return cells // self.strides[parameter.name] % len(parameter.keys)

    def labels_at(self, cell: int) -> dict[str, Any]:
        """The cell's label on each axis."""
        return {axis.name: axis.labels[self.positions(axis, cell)] for axis in self.axes}

    def config_at(self, cell: int) -> dict[str, Any]:
        """The cell's label for each parameter, fixed ones too."""
        return {each.name: each.labels[self.positions(each, cell)] for each in self.parameters}

    def identity_of(self, cell: int) -> str:
        """A hash of all the cell's values, the same in every grid that holds the cell."""
        keys = sorted(
            (each.name, each.keys[self.positions(each, cell)]) for each in self.parameters
        )
        return hashlib.sha256(repr(keys).encode()).hexdigest()[:16]

    def overlaps(self, other: "Grid") -> bool:
        """Whether the two grids share a cell."""
        theirs = {parameter.name: parameter.keys for parameter in other.parameters}
        return theirs.keys() == self.strides.keys() and all(
            not set(parameter.keys).isdisjoint(theirs[parameter.name])
            for parameter in self.parameters
        )

    def locate(self, cells: Cells, source: "Grid") -> Cells:
        """Where cells of the overlapping grid `source` lie in this one, by content; else -1."""
        if source == self:
            return cells
        ours = {parameter.name: parameter for parameter in self.parameters}
        found = np.zeros_like(cells)
        inside = np.ones(len(cells), dtype=bool)
        for parameter in source.parameters:
            position_of = {key: at for at, key in enumerate(ours[parameter.name].keys)}
            moved = np.array([position_of.get(key, -1) for key in parameter.keys])
            positions = moved[source.positions(parameter, cells)]
            inside &= positions >= 0
            found += positions * self.strides[parameter.name]
        return np.where(inside, found, -1)
