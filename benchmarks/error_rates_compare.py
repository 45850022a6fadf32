"""Simulate the error rates and the coverage that docs/statistics.md reports."""

import numpy as np
import xarray as xr
from scipy import stats

from mushin import compare, select_best

TRIALS = 20_000
rng = np.random.default_rng(0)


def trials_of(values, *dims):
    coords = {dim: list(map(str, range(n))) for dim, n in zip(dims, values.shape[1:], strict=True)}
    return xr.DataArray(values, coords, ("trial", *dims))


def two_methods():
    print(
        "| Scores of two equal methods | Test | False alarms | Interval covers |\n|---|---|---|---|"
    )
    cases = {
        "normal, 5 seeds": (rng.normal(size=(TRIALS, 2, 5)), "auto"),
        "normal, 3 seeds": (rng.normal(size=(TRIALS, 2, 3)), "auto"),
        "log-normal, 5 seeds": (rng.lognormal(size=(TRIALS, 2, 5)), "auto"),
        "normal, 10 seeds": (rng.normal(size=(TRIALS, 2, 10)), "wilcoxon mannwhitney permutation"),
    }
    uneven = rng.normal(size=(TRIALS, 2, 10)) * [[3], [1]]
    uneven[:, 0, 5:] = np.nan
    cases["normal, 5 and 10 seeds, spreads 3:1"] = (
        uneven,
        "auto ttest_ind mannwhitney permutation",
    )
    for case, (values, tests) in cases.items():
        for test in tests.split():
            data = trials_of(values, "method", "seed")
            found = compare(data, test=test, correction="none", nan_policy="omit").comparisons
            covered = (found.ci_low <= 0) & (found.ci_high >= 0)
            print(f"| {case} | `{test}` | {found.significant.mean():.1%} | {covered.mean():.1%} |")


def coarse_scores():
    rng = np.random.default_rng(1)
    print("\n| Two equal methods | 2 seeds | 3 | 4 | 5 |\n|---|---|---|---|---|")
    draws = {
        "accuracy on 100 items, binomial": lambda size: rng.binomial(100, 0.9, size) / 100,
        "accuracy on 100 items, spread of 1 item": lambda size: (
            rng.normal(90, 1, size).round() / 100
        ),
        "the same on 300 items, saved with 4 decimals": lambda size: (
            rng.normal(270, 1, size).round() / 300
        ).round(4),
        "solved or not, at even odds": lambda size: rng.integers(2, size=size),
    }
    for case, draw in draws.items():
        rates = []
        for seeds in (2, 3, 4, 5):
            data = trials_of(draw((12 * TRIALS, 2, seeds)), "method", "seed")
            p = compare(data, correction="none").comparisons.p_value.to_numpy()
            tables = p.reshape(TRIALS, 12).min(axis=1) <= 0.05 / 12  # Holm's first step.
            rates.append(f"{(p <= 0.05).mean():.1%} / {tables.mean():.1%}")
        print(f"| {case} | {' | '.join(rates)} |")


def lopsided_designs():
    values = np.random.default_rng(2).normal(size=(TRIALS, 2, 10))
    for seeds in (3, 2):
        values[:, 0, seeds:] = np.nan
        result = compare(trials_of(values, "method", "seed"), correction="none", nan_policy="omit")
        print(
            f"Welch's test, {seeds} seeds against 10: {result.comparisons.significant.mean():.1%}"
        )


def whole_table():
    alarms = {"holm": 0, "none": 0}
    for values in rng.normal(size=(2000, 3, 4, 5)):
        for correction in alarms:
            result = compare(trials_of(values, "method", "seed"), correction=correction)
            alarms[correction] += result.comparisons.significant.any() / 2000
    print("\nAny false alarm in a table of 4 methods × 3 columns, 2,000 tables:")
    print(", ".join(f"{correction} {rate:.1%}" for correction, rate in alarms.items()))


def selection():
    def false_wins(best, metric):
        found = compare(best, metrics=metric, correction="none").comparisons
        return f"{(found.better == '1').mean():.1%}"

    luck, val, test = rng.normal(size=(3, TRIALS, 2, 20, 10))
    for values in (luck, val, test):
        values[:, 0] = values[:, 0, :1]  # The baseline is not tuned.
    print("\nFalse wins of the best of 20 equal learning rates, 5 seeds, nominally 2.5%:")
    for share in (0, 0.5):
        scores = {
            name: trials_of(share**0.5 * luck + (1 - share) ** 0.5 * own, "method", "lr", "seed")
            for name, own in {"val": val, "test": test}.items()
        }
        ds = xr.Dataset(scores)
        same = select_best(ds.isel(seed=slice(5)), over="lr", on="val")
        other = select_best(ds, over="lr", on="val", seeds=list("01234"))
        print(
            f"Correlation {share}: on val itself {false_wins(same.drop_attrs(), 'val')}, "
            f"on test {false_wins(same, 'test')}, on other seeds {false_wins(other, 'test')}"
        )


def many_tasks():
    sizes = rng.lognormal(0, 0.5, (26, 1))
    truth = stats.trim_mean(sizes * rng.lognormal(0, 0.5, (26, 200_000)), 0.25, axis=None)
    print("\nCoverage of the IQM's 95% interval, 26 tasks, 2,000 trials:")
    for runs in (3, 5, 10):
        data = trials_of(
            sizes * rng.lognormal(0, 0.5, (2000, 1, 26, runs)), "method", "task", "seed"
        )
        found = compare(data).across_tasks(resamples=1000).aggregates("iqm")
        print(f"{runs} runs: {((found.ci_low <= truth) & (truth <= found.ci_high)).mean():.1%}")


two_methods()
coarse_scores()
lopsided_designs()
whole_table()
selection()
many_tasks()
