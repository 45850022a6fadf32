"""From two runs' scores to a `Verdict`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from mushin.analysis.labels import label_array, labels_of
from mushin.core.conventions import require_complete
from mushin.core.errors import UsageError
from mushin.core.names import SCORE, STEP
from mushin.core.wording import counted, some_of
from mushin.gate.scores import SEED, Scores, metrics_of, require_directions
from mushin.gate.verdict import Verdict
from mushin.stats.estimates import Flags
from mushin.stats.gate.collapse import collapses_to_fail
from mushin.stats.gate.decision import Decision, Trial
from mushin.stats.gate.rules import Rules


def check(
    baseline: xr.Dataset | xr.DataArray,
    current: xr.Dataset | xr.DataArray,
    *,
    alpha: float = 0.05,
    min_effect: float | None = None,
    tolerance: float = 1e-6,
) -> Verdict:
    """Judge whether `current` is worse than `baseline`, seed by seed.

    Each metric at each step, and at each label of any other dimension, is a slot. Higher is
    better unless a metric's name starts with `min:`.

    Args:
        baseline: The results to hold to, with a `seed` dimension.
        current: The new results, on the same seeds.
        alpha: The chance of failing results that are no worse.
        min_effect: Allow a drop of this share of a slot's baseline mean, such as 0.01.
        tolerance: Scores this close, relative to their size, count as equal.

    Raises:
        UsageError: If the seeds differ or are too few, or `current` lacks a slot.
        IncompleteSweepError: If either sweep has failed or missing cells.

    Example:
        >>> verdict = mushin.gate.check(mushin.load("baseline.nc"), experiment.run(**grid))
        >>> assert verdict.passed, str(verdict)
    """
    rules = Rules(alpha, min_effect, tolerance)
    baseline, current = _as_runs(baseline, "baseline"), _as_runs(current, "current")
    seeds = _same_seeds(labels_of(baseline, SEED), labels_of(current, SEED))
    rules.require_enough(len(seeds))
    require_directions([str(name) for name in metrics_of(current)])
    after = Scores.of(current).on(seeds)
    whole = Scores.of(baseline).on(seeds).named_like(after)
    # A sweep fills in NaN for a metric that only some of its methods return.
    absent = np.isnan(whole.values).all(axis=0)
    before, partial = as_baseline(whole.where(~absent))
    skipped = set(whole.slots) - set(before.slots)
    after = after.where(np.array([slot not in skipped for slot in after.slots], dtype=bool))
    verdict = Judge(before, rules).verdict(lambda _: after)
    notes = not_numbers(baseline) + _left_out("the baseline is NaN", whole.where(absent).slots)
    return replace(verdict, notes=(*notes, *partial, *verdict.notes))


def _as_runs(data: xr.Dataset | xr.DataArray, role: str) -> xr.Dataset:
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=SCORE if data.name is None else data.name)
    if not isinstance(data, xr.Dataset):
        raise UsageError(
            f"The {role} must be a Dataset, not a {type(data).__name__}. "
            "mushin.load(path) opens a saved one."
        )
    if SEED not in data.dims:
        raise UsageError(
            f"The {role} has no 'seed' dimension. Sweep seed=multirun(range(5)), or rename the "
            "dimension of repeats to 'seed'."
        )
    require_complete(data)
    for dim, index in data.indexes.items():
        if dim in data.dims and not index.is_unique:
            raise UsageError(f"The {role} has {dim}={index[index.duplicated()][0]} twice.")
    return data


def _same_seeds(baseline: list[Hashable], current: list[Hashable]) -> list[Hashable]:
    """The seeds of both, in an order that depends on neither."""
    unpaired = {"baseline": set(baseline) - set(current), "current": set(current) - set(baseline)}
    if any(unpaired.values()):
        lists = [
            f"Only the {role} has: {some_of(sorted(map(repr, seeds)))}."
            for role, seeds in unpaired.items()
            if seeds
        ]
        raise UsageError(
            f"The gate compares runs seed by seed, but the seeds differ. {' '.join(lists)} "
            "Run both on the same seeds, or select the shared ones with .sel(seed=[...])."
        )
    return sorted(baseline, key=repr)


def as_baseline(scores: Scores) -> tuple[Scores, list[str]]:
    """The slots that every seed reached, and a note on the others. All must be finite."""
    if (broken := scores.logged & ~np.isfinite(scores.values)).any():
        raise UsageError(
            f"A baseline cannot hold NaN or inf, as in {scores.describe(broken)}. "
            "Fix that run, or leave the metric out."
        )
    whole = scores.logged.all(axis=0)
    if not whole.any():
        raise UsageError("There is nothing to judge: no metric has a number for every seed.")
    return scores.where(whole), _left_out("some seeds have no score", scores.where(~whole).slots)


def not_numbers(data: xr.Dataset) -> list[str]:
    """A note on the variables that cannot be judged, if there are any."""
    metrics = metrics_of(data)
    return _left_out("not a number by seed", [name for name in data if name not in metrics])


def _left_out(reason: str, names: Sequence[object]) -> list[str]:
    shown = some_of([str(name) for name in names[:5]], total=len(names))
    return [f"Not judged ({reason}): {shown}."] if names else []


class VanishedError(UsageError):
    """The current run lacks a slot that the baseline has."""


def paired_with(baseline: Scores, current: Scores) -> Scores:
    """The current scores in the baseline's slots, all of which must be there."""
    current = current.at(baseline.slots)
    # A run that diverged may well end early, and that is a regression.
    diverged = (current.logged & ~np.isfinite(current.values)).any()
    if not current.logged.all() and not diverged:
        raise VanishedError(
            f"The baseline has scores that this run lacks: {current.describe(~current.logged)}."
        )
    return current


class Judge:
    """Judges a run against a baseline whose metrics have the run's names."""

    def __init__(self, baseline: Scores, rules: Rules, *, stop_early: bool = False) -> None:
        self._baseline, self._rules = baseline, rules
        signed = baseline.values * baseline.worse
        self._trial = Trial(signed, baseline.curves, rules, stop_early=stop_early)

    def verdict(self, first_seeds: Callable[[int], Scores]) -> Verdict:
        """Judge the scores that `first_seeds` gives, on that many of the baseline's seeds.

        If `first_seeds` raises, another call goes on from there.
        """
        baseline = self._baseline
        decision = self._trial.decide(
            lambda count: paired_with(baseline, first_seeds(count)).values * baseline.worse
        )
        current = first_seeds(decision.seeds_run)
        known = set(baseline.slots)
        added = [slot for slot in current.where(current.logged.all(0)).slots if slot not in known]
        return Verdict(
            passed=decision.cause is None,
            meta_p=decision.meta_p,
            reason=_reason(decision, baseline, self._rules),
            slots=_table(baseline.on(current.seeds), current.at(baseline.slots), decision),
            seeds=len(baseline.seeds),
            seeds_run=decision.seeds_run,
            seeds_changed=decision.seeds_changed,
            added=tuple(map(str, added)),
            notes=tuple(_left_out("new since the baseline", added)),
        )


def _reason(decision: Decision, baseline: Scores, rules: Rules) -> str:
    def slots(marked: Flags) -> str:
        return some_of([str(slot) for slot in baseline.where(marked).slots], most=3)

    of_seeds = f"of {counted(decision.seeds_run, 'seed')}"
    if decision.cause == "non-finite":
        marked = decision.non_finite > 0
        return f"{decision.non_finite.max()} {of_seeds} gave NaN or inf: {slots(marked)}."
    if decision.cause == "collapse":
        marked = decision.collapsed >= collapses_to_fail(len(baseline.seeds))
        return (
            f"{decision.collapsed.max()} {of_seeds} collapsed, far beyond the baseline's worst "
            f"seed: {slots(marked)}."
        )
    beyond = f" by more than {100 * rules.min_effect:g}%" if rules.min_effect else ""
    if decision.cause == "regression":
        where = slots(decision.flagged) or "the slots together, though none stands out alone"
        return f"Worse than the baseline{beyond}: {where}."
    if decision.collapsed.any():
        return (
            f"No clear regression{beyond}, but {decision.collapsed.max()} {of_seeds} did far worse "
            f"than the baseline's worst seed: {slots(decision.collapsed > 0)}."
        )
    if not decision.seeds_changed:
        return "The same scores as the baseline."
    return f"No sign of a regression{beyond}."


def _table(baseline: Scores, current: Scores, decision: Decision) -> pd.DataFrame:
    """A row for each slot. Both runs hold the same seeds."""
    labels = [dict(slot.labels) for slot in baseline.slots]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        before, after = baseline.values.mean(axis=0), current.values.mean(axis=0)
        gain = baseline.worse * (baseline.values - current.values).mean(axis=0)
        figures = {
            STEP: pd.array([slot.step for slot in baseline.slots]),
            "baseline": before,
            "baseline_sd": baseline.values.std(axis=0, ddof=1),
            "current": after,
            "current_sd": current.values.std(axis=0, ddof=1),
            "change": np.where(gain == 0, 0, gain / abs(before)),
            "p": decision.p,
            "adjusted_p": decision.adjusted_p,
            "flagged": decision.flagged,
        }
    columns = {"metric": label_array([slot.metric for slot in baseline.slots])}
    for dim in dict.fromkeys(dim for each in labels for dim in each):
        name = f"{dim} (dimension)" if dim in figures or dim == "metric" else dim
        columns[name] = label_array([each.get(dim) for each in labels])
    names = pd.Index([str(slot) for slot in baseline.slots], name="slot")
    return pd.DataFrame(columns | figures, index=names)
