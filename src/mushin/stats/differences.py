"""The difference between two methods' means, by the three t-tests."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from mushin.stats.estimates import Counts, Floats, moments, rounding_of, t_quantile

_FLOAT32 = 2.0**28  # Turns `rounding_of` into two of float32's last places.


@dataclass(frozen=True)
class Difference:
    """Two-sided tests of a against b, as arrays of one shape. An untested pair's p is NaN.

    Attributes:
        test: The name of the test.
        mean_diff: The mean of a minus the mean of b, with `ci_low` and `ci_high` around it.
        effect_size: Cohen's d; for pairs, in units of their differences' standard deviation.
        sign: 1 where the test leans to a being larger, -1 where to b. A rank test can lean
            against `mean_diff`.
        least_p: The smallest p that the test can give at these sample sizes.
        error: The standard error of `mean_diff`, with its `degrees` of freedom.
    """

    test: NDArray[np.object_]
    n_a: Counts
    n_b: Counts
    mean_diff: Floats
    ci_low: Floats
    ci_high: Floats
    effect_size: Floats
    p_value: Floats
    sign: Floats
    least_p: Floats
    error: Floats
    degrees: Floats


def paired_t(a: Floats, b: Floats, alpha: float) -> Difference:
    """The paired t-test, on the places where both have a score."""
    n, mean, std = moments(a - b)
    noise = rounding_of(a, b)
    mean, degrees = _beyond(mean, noise), n.astype(float) - 1
    noise = _spread_noise(mean, noise)
    std = _beyond(std, noise)
    with np.errstate(invalid="ignore", divide="ignore"):
        error = std / np.sqrt(n)
    tied = (error == 0) & (mean != 0)
    x, y = a[tied], b[tied]
    x, y = np.where(np.isnan(y), np.nan, x), np.where(np.isnan(x), np.nan, y)
    error[tied] = _hidden_error(x, y, noise[tied], degrees[tied])
    return t_test("paired", mean, error, degrees, spread=std, n_a=n, n_b=n, alpha=alpha)


def independent_t(a: Floats, b: Floats, alpha: float, *, pooled: bool = False) -> Difference:
    """Welch's t-test, or Student's with a `pooled` variance."""
    (n_a, mean_a, std_a), (n_b, mean_b, std_b) = moments(a), moments(b)
    noise = rounding_of(a, b)
    mean = _beyond(mean_a - mean_b, noise)
    noise = _spread_noise(mean, noise)
    std_a, std_b = _beyond(std_a, noise), _beyond(std_b, noise)
    degrees = n_a + n_b - 2.0
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = np.hypot(std_a * np.sqrt(n_a - 1), std_b * np.sqrt(n_b - 1)) / np.sqrt(degrees)
        if pooled:
            error = spread * np.sqrt(1 / n_a + 1 / n_b)
        else:
            error = np.hypot(std_a / np.sqrt(n_a), std_b / np.sqrt(n_b))
            share = (std_a / error) ** 2 / n_a
            satterthwaite = 1 / (share**2 / (n_a - 1) + (1 - share) ** 2 / (n_b - 1))
            degrees = np.where(error > 0, satterthwaite, degrees)
    tied = (error == 0) & (mean != 0)
    error[tied] = _hidden_error(a[tied], b[tied], noise[tied], degrees[tied])
    name = "ttest_ind" if pooled else "welch"
    return t_test(name, mean, error, degrees, spread=spread, n_a=n_a, n_b=n_b, alpha=alpha)


def t_test(
    name: str,
    mean_diff: Floats,
    error: Floats,
    degrees: Floats,
    *,
    spread: Floats,
    n_a: Counts,
    n_b: Counts,
    alpha: float,
) -> Difference:
    """Judge `mean_diff` by its standard `error`. Without any error, p is 1 if it is 0, else 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        same = (mean_diff == 0) & (error == 0)
        t = np.where(same, 0.0, mean_diff / error)
        effect_size = np.where(same, 0.0, mean_diff / spread)
    margin = t_quantile(degrees, alpha) * error
    return Difference(
        test=np.full(t.shape, name, dtype=object),
        n_a=n_a,
        n_b=n_b,
        mean_diff=mean_diff,
        ci_low=mean_diff - margin,
        ci_high=mean_diff + margin,
        effect_size=effect_size,
        p_value=2 * special.stdtr(degrees, -np.abs(t)),
        sign=np.sign(mean_diff),
        least_p=np.zeros(t.shape),
        error=error,
        degrees=degrees,
    )


def _hidden_error(a: Floats, b: Floats, noise: Floats, degrees: Floats) -> Floats:
    """The standard error of a difference that shows no spread. Each row is one sample.

    Coarse scores, such as accuracies on 100 items, often tie by chance, and a p of 0 would survive
    any correction. Their unit is at most the smallest gap between two of them. A difference of one
    such gap gets the chance that a coin, at its most favourable odds, gives all of `a` one face
    and all of `b` the other.
    """
    gaps = np.diff(np.sort(np.hstack([a, b]), axis=1), axis=1)
    span = np.nansum(gaps, axis=1, keepdims=True)
    smallest = np.where(gaps > noise[:, None], gaps, span).min(axis=1)
    n_a, n_b = (~np.isnan(a)).sum(axis=1), (~np.isnan(b)).sum(axis=1)
    one_way = (n_a / (n_a + n_b)) ** n_a * (n_b / (n_a + n_b)) ** n_b
    return np.asarray(smallest / -special.stdtrit(degrees, np.maximum(one_way, 1e-100)))


def _spread_noise(mean_diff: Floats, noise: Floats) -> Floats:
    """The spread that is mere rounding: that of float32, where it is nothing beside `mean_diff`.

    0.91 - 0.90 ties with 0.93 - 0.92, also if JAX computed them.
    """
    return np.asarray(np.clip(1e-4 * np.abs(mean_diff), noise, _FLOAT32 * noise))


def _beyond(values: Floats, noise: Floats) -> Floats:
    """0.1 + 0.2 does not beat 0.3, however many seeds agree."""
    return np.where(np.abs(values) <= noise, 0.0, values)
