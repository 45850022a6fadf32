"""Writing a number with the digits that its uncertainty supports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_EXACT_DIGITS = 4  # For a value without an interval.
_MOST_DIGITS = 15


@dataclass(frozen=True)
class Rounding:
    """Numbers are written in units of `10**exponent`, to `decimals` places."""

    decimals: int
    exponent: int = 0

    def digits(self, value: float) -> str:
        """The digits of `value`, without the power of ten."""
        scaled = round(value / 10.0**self.exponent, self.decimals) + 0.0  # Never -0.0.
        return f"{scaled:.{max(self.decimals, 0)}f}"

    def text(self, value: float) -> str:
        """`value` as Python would read it back."""
        power = f"e{self.exponent}" if self.exponent and math.isfinite(value) else ""
        return self.digits(value) + power

    def with_spread(self, mean: float, spread: float) -> str:
        """`0.912 ± 0.011`; only the mean where there is no spread to give."""
        if math.isnan(spread):
            return self.text(mean)
        return f"{self.text(mean)} ± {self.text(spread) if spread else 0}"


def rounding_for(mean: float, margin: float) -> Rounding:
    """Keep two digits of `margin`; four of a `mean` that has none, and all of a whole number."""
    size = _magnitude(mean) if math.isfinite(mean) and mean else None
    if math.isfinite(margin) and margin > 0:
        size = _magnitude(margin) if size is None else max(size, _magnitude(margin))
        decimals = min(1 - _magnitude(float(f"{margin:.1e}")), _MOST_DIGITS - 1 - size)
    elif size is None or (mean == round(mean) and size < _MOST_DIGITS):
        return Rounding(0)
    else:
        decimals = _EXACT_DIGITS - 1 - size
        decimals = max(decimals, 1) if size < 9 else decimals
    if size < -4 or (size > 5 and decimals < -2):
        return Rounding(decimals + size, size)
    return Rounding(decimals)


def shared_rounding(means: Sequence[float], margins: Sequence[float]) -> list[Rounding]:
    """A rounding for each cell of a column: the same for all, except where that would mislead."""
    own = [rounding_for(mean, margin) for mean, margin in zip(means, margins, strict=True)]
    measured = [rounding for rounding, margin in zip(own, margins, strict=True) if margin > 0]
    if not measured:
        return _telling_apart(own, means)
    by_place = sorted(measured, key=_place)
    common = by_place[(len(by_place) - 1) // 2]
    return [
        common if _suits(common, rounding, mean, margin) else rounding
        for rounding, mean, margin in zip(own, means, margins, strict=True)
    ]


def _suits(common: Rounding, own: Rounding, mean: float, margin: float) -> bool:
    if margin > 0:  # It may lose one of its two digits, or gain two more.
        return -1 <= _place(own) - _place(common) <= 2
    return math.isclose(float(common.text(mean)), mean, rel_tol=1e-3)


def _telling_apart(roundings: list[Rounding], values: Sequence[float]) -> list[Rounding]:
    distinct = {float(f"{value:.12g}") for value in values if math.isfinite(value)}
    for _ in range(_MOST_DIGITS):
        texts = {r.text(x) for r, x in zip(roundings, values, strict=True) if math.isfinite(x)}
        if len(texts) >= len(distinct):
            break
        roundings = [Rounding(r.decimals + 1, r.exponent) for r in roundings]
    return roundings


def aligned(centre: float, low: float, high: float, *more: float) -> list[str]:
    """A value, its interval's ends and `more`, all rounded alike; NaN is left blank."""
    rounding = rounding_for(centre, (high - low) / 2)
    return ["" if math.isnan(x) else rounding.text(x) for x in (centre, low, high, *more)]


def _place(rounding: Rounding) -> int:
    return rounding.exponent - rounding.decimals


def _magnitude(value: float) -> int:
    return max(math.floor(math.log10(abs(value))), -300)
