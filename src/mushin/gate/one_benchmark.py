"""What the gate does with one benchmark: judge it, or save its baseline."""

import functools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from mushin.core.errors import UsageError
from mushin.core.wording import counted
from mushin.gate import baselines
from mushin.gate.baselines import Baseline
from mushin.gate.discovery import Benchmark
from mushin.gate.git import Checkout
from mushin.gate.judging import Judge, VanishedError, as_baseline, not_numbers, paired_with
from mushin.gate.outcome import Outcome, Status
from mushin.gate.request import Request
from mushin.gate.running import FirstSeeds, run_until
from mushin.gate.scores import Scores
from mushin.gate.showing import moved
from mushin.gate.verdict import Verdict, headline, shape
from mushin.stats.gate.rules import Rules

_MOST_SEEDS = 5000


def rules_for(benchmark: Benchmark, request: Request, seeds: int) -> Rules:
    """A benchmark's rules, refused if `seeds` seeds could never fail them."""
    hint = ""
    try:
        for count in (benchmark.n_seeds, seeds):
            if not isinstance(count, int | np.integer) or not 0 < count <= _MOST_SEEDS:
                raise UsageError(f"n_seeds must be from 1 to {_MOST_SEEDS:,}, not {count!r}.")
        rules = Rules(
            benchmark.alpha if request.alpha is None else request.alpha,
            benchmark.min_effect if request.min_effect is None else request.min_effect,
            request.tolerance,
        )
        if seeds < benchmark.n_seeds and request.n_seeds is None:
            hint = f" To apply its n_seeds, run `{request.update_command(benchmark.name)}`."
        rules.require_enough(seeds)
    except UsageError as error:
        raise UsageError(f"{benchmark.name}: {error}{hint}") from None
    return rules


def judge_one(benchmark: Benchmark, request: Request, baseline: Scores) -> Outcome:
    """Run a benchmark on its baseline's seeds, or on as few as settle the verdict."""
    command = request.update_command(benchmark.name)
    seeds = len(baseline.seeds)
    if (broken := ~np.isfinite(baseline.values)).any():
        raise UsageError(
            f"Its baseline holds NaN or inf: {baseline.describe(broken)}. Run `{command}`."
        )
    rules = rules_for(benchmark, request, seeds)
    judge: Judge | None = None

    def conclude(first_seeds: FirstSeeds) -> Verdict:
        nonlocal judge
        scores = functools.cache(lambda count: Scores.of(first_seeds(count)).flattened())
        if judge is None:
            named = baseline.named_like(scores(1))
            paired_with(named, scores(1))  # One seed shows a slot that has vanished.
            judge = Judge(named, rules, stop_early=not request.all_seeds)
        return judge.verdict(scores)

    try:
        verdict = run_until(conclude, benchmark, baseline.seeds, request)
    except VanishedError as error:
        raise UsageError(f"{error} If that is meant, run `{command}`.") from None
    notes = [f"To judge the new slots too, run `{command}`."] if verdict.added else []
    if benchmark.n_seeds != seeds:
        notes.append(
            f"n_seeds is {benchmark.n_seeds}, but the baseline has {counted(seeds, 'seed')}. "
            f"To apply it, run `{command}`."
        )
    status: Status = "PASS" if verdict.passed else "FAIL"
    return Outcome(benchmark.name, status, headline(verdict), verdict, tuple(notes))


def save_one(
    benchmark: Benchmark, request: Request, old: Baseline | None, checkout: Checkout
) -> Outcome:
    """Run all of a benchmark's seeds, and save their scores in place of `old`."""
    seeds = _seeds(benchmark, request, old.scores.seeds if old else ())

    def conclude(first_seeds: FirstSeeds) -> tuple[Scores, tuple[str, ...]]:
        as_baseline(Scores.of(first_seeds(1)))  # What one seed shows wrong wastes no others.
        data = first_seeds(len(seeds))
        scores, partial = as_baseline(Scores.of(data).flattened())
        return scores, (*not_numbers(data), *partial)

    scores, notes = run_until(conclude, benchmark, seeds, request)
    new = Baseline.of(benchmark.name, scores, checkout)
    same = old is not None and new.scores.equals(old.scores)
    # The same scores keep their line, unless a clean commit can now vouch for them.
    if not same or (old is not None and old.checkout.dirty and not checkout.dirty):
        baselines.write(request.baseline, {benchmark.name: new})

    metrics, steps, _ = (len(set(part)) for part in zip(*scores.slots, strict=True))
    size = shape(metrics, steps, len(scores.slots))
    if old is None:
        return Outcome(benchmark.name, "NEW", f"{size}   (baseline saved)", notes=notes)
    summary = f"{size}   ({counted(len(seeds), 'seed')}{', nothing moved' * same})"
    table = moved(old.scores, new.scores)
    return Outcome(benchmark.name, "UPDATED", summary, notes=notes, moved=table)


def _seeds(benchmark: Benchmark, request: Request, stored: Sequence[Any]) -> list[int]:
    """The stored seeds, cut or added to; with `--n-seeds`, fresh ones."""
    count = benchmark.n_seeds if request.n_seeds is None else request.n_seeds
    seeds = dict.fromkeys(stored[:count] if request.n_seeds is None else ())
    generator = random.Random(f"{benchmark.name}{list(stored)}")
    while len(seeds) < count:
        seeds[generator.getrandbits(31)] = None  # Some libraries take no larger seed.
    return list(seeds)
