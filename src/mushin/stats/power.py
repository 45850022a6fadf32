"""The power of a two-sided t-test, and what it takes to reach a given power."""

import numpy as np
from scipy import stats

from mushin.stats.estimates import Floats, t_quantile

MOST_SEEDS = 2**30


def power_of(shift: Floats, degrees: Floats, alpha: float) -> Floats:
    """The chance of a significant result when the truth is `shift` standard errors from 0."""
    critical, shift = t_quantile(degrees, alpha), np.minimum(np.abs(shift), 1e4)
    wrong_side = np.nan_to_num(stats.nct.sf(critical, degrees, -shift))
    return np.asarray(stats.nct.sf(critical, degrees, shift) + wrong_side)


def detectable_shift(degrees: Floats, alpha: float, power: float) -> Floats:
    """The smallest true difference, in standard errors, that is found with `power`."""
    distinct, places = np.unique(degrees, return_inverse=True)
    low, high = np.zeros(distinct.shape), 4 * t_quantile(distinct, alpha) + 10
    for _ in range(40):
        middle = (low + high) / 2
        enough = power_of(middle, distinct, alpha) >= power
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.asarray(high[places].reshape(degrees.shape))


def sample_size(effect: Floats, degrees_each: Floats, alpha: float, power: float) -> Floats:
    """The least n at which `effect * sqrt(n)` standard errors are found with `power`.

    The test has `degrees_each * (n - 1)` degrees of freedom. Past `MOST_SEEDS`, n is infinite.
    """
    low, high = np.ones(effect.shape), np.full(effect.shape, float(MOST_SEEDS))
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        enough = power_of(effect * np.sqrt(middle), degrees_each * (middle - 1), alpha) >= power
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.where(
        np.isnan(effect + degrees_each), np.nan, np.where(high < MOST_SEEDS, high, np.inf)
    )
