"""How often the gate fails a run, beside pybench's published test, on seeded synthetic curves.

    python benchmarks/simulate_gate.py [--replicates 2000] [TABLE ...]

It prints Markdown tables, and exits with 1 if a target is missed.
"""

import argparse
import functools
import itertools
import sys
import zlib
from dataclasses import dataclass

import numpy as np
from scipy import stats

from mushin.stats.gate.decision import Trial
from mushin.stats.gate.rules import Rules

ALPHA = 0.05
SHAPES = {1: (1, 1), 4: (2, 2), 20: (2, 10), 200: (4, 50)}  # Slots: metrics, steps.
# Few seeds need larger shifts for a power that is neither 0 nor 1.
BOOST = {5: 1.3, 10: 1.05}
COLLAPSED = {5: 4, 10: 3, 30: 4}  # Seeds: how many of them collapse.
LEVEL = 20  # A score's mean, in standard deviations of its paired difference.


@dataclass(frozen=True)
class Case:
    seeds: int
    slots: int
    change: str = "none"
    noise: str = "Gaussian"
    min_effect: float | None = None


@functools.cache
def noise_factor(metrics, steps):
    """Steps share a level and a slow drift, and metrics correlate by 0.5."""
    position = np.linspace(0, 1, steps)
    along = 0.3 + 0.4 * np.exp(-np.abs(position[:, None] - position) / 0.2) + 0.3 * np.eye(steps)
    return np.linalg.cholesky(np.kron(0.5 + 0.5 * np.eye(metrics), along)).T


def draw_noise(rng, case):
    """One run's noise: the difference of two such draws has unit scale."""
    normal = rng.standard_normal((case.seeds, case.slots)) @ noise_factor(*SHAPES[case.slots])
    if case.noise == "t3":
        normal /= np.sqrt(rng.chisquare(3, (case.seeds, 1)) / 3)
    if case.noise == "t3 by slot":
        normal /= np.sqrt(rng.chisquare(3, normal.shape) / 3)
    return normal / np.sqrt(2)


def draw_shift(rng, case):
    """How much worse each slot gets."""
    steps = SHAPES[case.slots][1]
    boost = BOOST.get(case.seeds, 1)
    error = boost / np.sqrt(case.seeds)
    one_slot = np.arange(case.slots) == rng.integers(case.slots)
    first_metric = np.arange(case.slots) < steps
    margin = (case.min_effect or 0) * LEVEL
    return {
        "none": 0,
        "identical": 0,
        "collapse": 0,
        "whole curve": 1.8 * error,
        "one slot": one_slot * (margin + 4 * boost * error),
        "mixed": np.where(first_metric, 2.6, -20) * error,
        "one slot, rest better": np.where(one_slot, 6 * boost, -20) * error,
        "one metric better": np.where(first_metric, -20, 0) * error,
        "large regression": 2.0,
        "improvement": -1.0,
        "at the margin": margin,
    }[case.change]


def draw(rng, case):
    """A baseline and a current run, signed so that higher is worse."""
    metrics, steps = SHAPES[case.slots]
    baseline = LEVEL + draw_noise(rng, case)
    current = LEVEL + draw_noise(rng, case) + draw_shift(rng, case)
    if case.change == "identical" or case.noise == "none":
        current = baseline.copy()
    if case.change == "collapse":
        current[rng.choice(case.seeds, COLLAPSED[case.seeds], replace=False)] += 80
    if case.noise == "skewed":
        normal = np.sqrt(2) * draw_noise(rng, case)
        current = baseline + 1 + np.log(stats.norm.cdf(normal))
    if case.noise == "counts":
        baseline, current = np.round(baseline * 2), np.round(current * 2)
    scale = np.outer(10.0 ** -np.arange(metrics), np.geomspace(1, 1 / 3, steps)).ravel()
    if case.noise == "jumping scale":
        scale = scale * np.exp(rng.standard_normal(case.slots))
    return baseline * scale, current * scale


@functools.cache
def pybench_setup(seeds):
    if 2**seeds <= 4096:
        signs = np.array(list(itertools.product([1.0, -1.0], repeat=seeds)))
    else:
        signs = np.random.default_rng(1).choice([1.0, -1.0], (4097, seeds))
        signs[0] = 1
    return signs, stats.t.ppf(1 - ALPHA, seeds - 1)


def pybench_p(baseline, current, min_effect=None):
    """Pybench's meta-p: how far paired t exceed the critical value, summed, under sign flips."""
    differences = current - baseline
    seeds = len(differences)
    signs, critical = pybench_setup(seeds)
    mean = signs @ (differences / seeds)
    square = np.mean(differences**2, axis=0)
    least = critical * np.sqrt(square / (seeds - 1 + critical**2))
    rows, slots = np.nonzero(mean > np.maximum(least, (min_effect or 0) * abs(baseline.mean(0))))
    mean = mean[rows, slots]
    t = mean / np.sqrt(np.maximum(square[slots] - mean**2, 1e-18 * mean**2) / (seeds - 1))
    severity = np.bincount(rows, t - critical, len(signs))
    return np.mean(severity >= severity[0] * (1 - 1e-9))


def ours(baseline, current, case, stop_early):
    metrics, steps = SHAPES[case.slots]
    rules = Rules(ALPHA, case.min_effect)
    return Trial(baseline, [steps] * metrics, rules, stop_early=stop_early).decide(
        lambda n: current[:n]
    )


def draws(case, replicates):
    """The same replicates for each method and table."""
    seed = zlib.crc32(repr(case).encode())
    return (draw(np.random.default_rng([seed, n]), case) for n in range(replicates))


@functools.cache
def gate(case, replicates, stop_early=True):
    """The percentage of runs that the gate fails, and the mean number of seeds that it runs."""
    decisions = [ours(*pair, case, stop_early) for pair in draws(case, replicates)]
    failed = np.mean([decision.cause is not None for decision in decisions])
    return 100 * failed, np.mean([decision.seeds_run for decision in decisions])


def pybench(case, replicates):
    pairs = draws(case, replicates)
    return 100 * np.mean([pybench_p(*pair, case.min_effect) < ALPHA for pair in pairs])


def judged(text, met):
    return text if met else f"{text} MISSED"


def false_alarms(replicates):
    """Percent of unchanged runs that fail; the target is at most 6."""
    noises, sizes = ("Gaussian", "t3"), (4, 20, 200)
    yield ["Seeds", *(f"{noise}, {slots} slots" for noise in noises for slots in sizes)]
    for seeds in (5, 6, 10, 15, 30):
        cases = [Case(seeds, slots, noise=noise) for noise in noises for slots in sizes]
        # Twice the replicates: the target is only one point above the true rate.
        rates = [gate(case, 2 * replicates)[0] for case in cases]
        yield [seeds, *(judged(f"{rate:.1f}", rate <= 6) for rate in rates)]


def power(replicates):
    """Percent of regressions caught: pybench → the gate."""
    changes = ["whole curve", "one slot", "mixed", "one slot, rest better"]
    yield ["Seeds", "Slots", *changes]
    for seeds, slots in [(5, 4), (5, 20), (5, 200), (10, 20), (30, 20), (30, 200)]:
        yield [seeds, slots, *(power_cell(Case(seeds, slots, c), replicates) for c in changes)]


def power_cell(case, replicates):
    theirs, caught = pybench(case, replicates), gate(case, replicates)[0]
    text = f"{theirs:.1f} → {caught:.1f}"
    if case.change == "whole curve":
        return judged(text, caught >= theirs - 3)
    if case.change == "one slot" and (case.seeds, case.slots) in [(5, 20), (5, 200), (30, 200)]:
        return judged(text, caught >= 2 * theirs)
    return text


def seeds_run(replicates):
    """Mean seeds run of 30, with 20 slots; the target for the first three is at most 15."""
    yield ["Change", "Seeds run", "Fails, %", "Fails with `--all-seeds`, %"]
    targeted = ["identical", "large regression", "improvement"]
    for change in [*targeted, "none", "whole curve", "one slot"]:
        case = Case(30, 20, change)
        failed, seeds = gate(case, replicates)
        text = judged(f"{seeds:.1f}", seeds <= 15 or change not in targeted)
        yield [change, text, f"{failed:.1f}", f"{gate(case, replicates, False)[0]:.1f}"]


def collapses(replicates):
    """Percent caught, with 20 slots, where some seeds collapse: pybench → the gate."""
    yield ["Seeds that collapse", "The others are identical", "Are noisy", "`--all-seeds`"]
    for seeds, broken in COLLAPSED.items():
        cases = [Case(seeds, 20, "collapse", noise) for noise in ("none", "Gaussian")]
        rates = [f"{pybench(c, replicates):.1f} → {gate(c, replicates)[0]:.1f}" for c in cases]
        every_seed = min(gate(case, replicates, False)[0] for case in cases)
        yield [f"{broken} of {seeds}", *rates, f"{every_seed:.1f}"]


def other_cases(replicates):
    """Percent of runs that fail, with 20 slots: pybench → the gate."""
    yield ["Noise", "Change", "`min_effect`", "5 seeds", "30 seeds"]
    for noise, change, min_effect in [
        ("skewed", "none", None),
        ("t3 by slot", "none", None),
        ("Gaussian", "one metric better", None),
        ("counts", "none", None),
        ("counts", "whole curve", None),
        ("t3", "whole curve", None),
        ("jumping scale", "whole curve", None),
        ("jumping scale", "one slot", None),
        ("Gaussian", "none", 0.01),
        ("Gaussian", "at the margin", 0.1),
        ("Gaussian", "one slot", 0.1),
    ]:
        cases = [Case(seeds, 20, change, noise, min_effect) for seeds in (5, 30)]
        rates = [f"{pybench(c, replicates):.1f} → {gate(c, replicates)[0]:.1f}" for c in cases]
        yield [noise, change, min_effect or "", *rates]


TABLES = {
    table.__name__: table for table in (false_alarms, power, collapses, seeds_run, other_cases)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--replicates", type=int, default=2000)
    arguments = parser.parse_args()
    for name in set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table {name!r}")
    missed = False
    for name in arguments.tables or TABLES:
        print(f"\n{TABLES[name].__doc__}\n")
        for number, row in enumerate(TABLES[name](arguments.replicates)):
            line = f"| {' | '.join(map(str, row))} |"
            print(line + ("\n" + "|---" * len(row) + "|" if number == 0 else ""), flush=True)
            missed |= "MISSED" in line
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
