"""What a comparison asks (`Design`) and what it finds for one metric (`Finding`).

Whoever has other tests than `measure`'s builds the findings, and hands them to `conclude`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from mushin.analysis.labels import ending_in, label_array, labels_of, require_choice
from mushin.core.direction import Direction
from mushin.core.errors import UsageError
from mushin.stats.corrections import CORRECTIONS
from mushin.stats.differences import Difference
from mushin.stats.estimates import Counts, Estimate, Floats, estimate
from mushin.stats.pairwise import TESTS, pair_tests

_BLOCK = 1 << 21  # Scores gathered for one call of a test.


@dataclass(frozen=True)
class Design:
    """The methods, which pairs of them are tested, and how strictly.

    Attributes:
        methods: Their labels.
        over: What one observation is, as a noun: `"seed"`, `"item"`.
        reference: The position of the method that the others are tested against; `None` tests
            every pair.
    """

    methods: tuple[Any, ...]
    by: str = "method"
    over: str = "seed"
    reference: int | None = None
    test: str = "auto"
    correction: str = "holm"
    family: str = "table"
    alpha: float = 0.05

    def __post_init__(self) -> None:
        require_choice("test", self.test, TESTS)
        require_choice("correction", self.correction, CORRECTIONS)
        require_choice("family", self.family, ("table", "metric"))
        if not (isinstance(self.alpha, float) and 0 < self.alpha <= 0.5):
            raise UsageError(
                f"alpha={self.alpha!r} must be above 0 and at most 0.5. "
                "It is the rate of false alarms: 0.05 gives 95% intervals."
            )

    @cached_property
    def pairs(self) -> tuple[Counts, Counts]:
        """The positions of each pair's method a, and of its method b. A reference is always b."""
        if self.reference is None:
            first, second = np.triu_indices(len(self.methods), 1)
            return first, second
        others = np.delete(np.arange(len(self.methods)), self.reference)
        return others, np.full_like(others, self.reference)


@dataclass(frozen=True)
class Finding:
    """One metric, before any correction. A group is one place along the other dimensions.

    Attributes:
        estimates: Arrays of group × method.
        differences: Arrays of group × pair, in the order of `Design.pairs`.
        groups: For each other dimension, every group's label; empty where there is one group.
        samples: Group × method × observation, for figures; `None` if the metric is no mean of
            observations.
        judged: False withholds the verdicts.
    """

    metric: str
    direction: Direction
    estimates: Estimate
    differences: Difference
    groups: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    samples: Floats | None = None
    judged: bool = True


def measure(
    scores: xr.DataArray, direction: Direction, design: Design, *, seed: int = 0
) -> Finding:
    """Estimate and test `scores`, which are named after their metric and NaN where absent."""
    scores = ending_in(scores, design.by, design.over)
    samples = scores.values.reshape(-1, *scores.shape[-2:])
    places = np.indices(scores.shape[:-2]).reshape(scores.ndim - 2, len(samples))
    filled = ~np.isnan(samples).all(axis=(1, 2))
    if not filled.any():
        raise UsageError(f"No run has a score for {scores.name!r}. Leave it out of `metrics`.")
    groups = {
        str(dim): label_array(labels_of(scores, dim))[place[filled]]
        for dim, place in zip(scores.dims[:-2], places, strict=True)
    }
    samples = samples[filled]
    differences = _differences(samples, design, labelled=design.over in scores.coords, seed=seed)
    estimates = estimate(samples, design.alpha)
    return Finding(str(scores.name), direction, estimates, differences, groups, samples)


def _differences(samples: Floats, design: Design, *, labelled: bool, seed: int) -> Difference:
    first, second = design.pairs
    width = max(1, _BLOCK // samples[:, 0].size)
    parts = [
        pair_tests(
            samples[:, first[start : start + width]],
            samples[:, second[start : start + width]],
            test=design.test,
            alpha=design.alpha,
            labelled=labelled,
            seed=seed,
        )
        for start in range(0, max(len(first), 1), width)
    ]
    if len(parts) == 1:
        return parts[0]
    names = [column.name for column in fields(Difference)]
    return Difference(*(np.hstack([getattr(part, name) for part in parts]) for name in names))
