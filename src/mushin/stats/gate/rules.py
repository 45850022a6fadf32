"""What counts as a regression."""

import math
from dataclasses import dataclass
from numbers import Real

from mushin.core.errors import UsageError
from mushin.core.wording import counted

SMALLEST_ALPHA = 1e-4  # The number of sign vectors grows as 1 / alpha.


@dataclass(frozen=True)
class Rules:
    """The thresholds of a verdict.

    Attributes:
        alpha: The chance of failing a run that is no worse.
        min_effect: A drop of up to this share of a slot's baseline mean is allowed.
        tolerance: Scores this close, relative to their size, count as equal.
    """

    alpha: float = 0.05
    min_effect: float | None = None
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        if not _within(self.alpha, SMALLEST_ALPHA, 0.5):
            raise UsageError(f"alpha must be from {SMALLEST_ALPHA:g} to 0.5, not {self.alpha!r}.")
        if self.min_effect is not None and not _within(self.min_effect, 0, math.inf):
            raise UsageError(
                "min_effect is a share of the baseline's mean, such as 0.01 for 1%, "
                f"not {self.min_effect!r}."
            )
        if not _within(self.tolerance, 0, 0.1):
            raise UsageError(f"tolerance must be from 0 to 0.1, not {self.tolerance!r}.")

    def require_enough(self, seeds: int) -> None:
        """Refuse a number of seeds at which no p-value can be under alpha."""
        needed = math.floor(math.log2(1 / self.alpha)) + 1
        if seeds < needed:
            raise UsageError(
                f"With {counted(seeds, 'seed')}, no regression can reach alpha={self.alpha:g}. "
                f"Use at least {needed} seeds, or a larger alpha."
            )


def _within(value: object, low: float, high: float) -> bool:
    if isinstance(value, bool) or not isinstance(value, Real):
        return False
    return math.isfinite(value) and low <= float(value) <= high
