"""When to look at the seeds run so far, and what is clear enough to stop on."""

import numpy as np

_FIRST_LOOK = 10
_FEWEST_SEEDS = 15


def looks(seeds: int) -> list[int]:
    """The numbers of seeds after which a verdict is tried: 10, 15, 20, 25 and 30 for 30."""
    if seeds < _FEWEST_SEEDS:
        return [seeds]
    early = {_FIRST_LOOK, _FEWEST_SEEDS, identical_to_pass(seeds)}
    early |= {5 * round(seeds * sixths / 30) for sixths in range(2, 6)}
    return [*sorted(look for look in early if _FIRST_LOOK <= look < seeds), seeds]


def identical_to_pass(seeds: int) -> int:
    """How many unchanged seeds pass. A bug that hits a fifth of seeds spares 15 in 3% of runs."""
    return max(_FEWEST_SEEDS, 5 * round(seeds / 10))


def early_fail_p(alpha: float) -> float:
    """The p-value at or under which a look fails."""
    return 0.06 * alpha


def early_pass_p(changed: int, seeds: int, alpha: float) -> float:
    """The p-value over which a look passes. Unchanged seeds say little about the others."""
    if changed < _FIRST_LOOK:
        return 1.0
    bar = np.interp(6 * changed / seeds, [0, 2, 3, 4, 5], [1.0, 0.9, 0.7, 0.5, 0.25])
    return max(float(bar), 5 * alpha)
