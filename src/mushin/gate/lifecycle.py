"""The gate's two commands: judge benchmarks against their baselines, and save new baselines."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mushin.core.errors import UsageError
from mushin.core.wording import did_you_mean, some_of
from mushin.gate import baselines, git
from mushin.gate.baselines import Baseline
from mushin.gate.discovery import Benchmark, defined_outside, discover
from mushin.gate.one_benchmark import judge_one, rules_for, save_one
from mushin.gate.outcome import Outcome
from mushin.gate.request import DEFAULT_PATH, Request

_DIRTY = "The git tree has uncommitted changes, so no commit will reproduce the baseline."

Confirm = Callable[[str], bool]
"""Asks the user a question."""


@dataclass(frozen=True)
class Plan:
    """What a request comes to, before anything is run."""

    request: Request
    benchmarks: list[Benchmark]
    stored: dict[str, Baseline]
    vanished: list[str]
    broken: list[Outcome]

    @classmethod
    def of(cls, request: Request) -> "Plan":
        """Read the baseline file and import the benchmarks."""
        stored = baselines.read(request.baseline)
        path = request.path or DEFAULT_PATH
        found = discover(path)
        # A file that did not import may hold any benchmark, and one file is only a part.
        vanished = set() if found.broken or path.is_file() else stored.keys() - found.benchmarks
        if request.path is not None:
            vanished -= defined_outside(path, vanished)
        wanted = set(request.names) or found.benchmarks.keys() | vanished
        unknown = sorted(wanted - found.benchmarks.keys() - vanished)
        if unknown and not found.broken:
            hint = did_you_mean(unknown[0], found.benchmarks)
            raise UsageError(f"There is no benchmark {unknown[0]!r} in {path}.{hint}")
        if not wanted and not found.broken:
            raise UsageError(f"There is no benchmark in {path}. Write a function bench_*(seed).")
        return cls(
            request,
            [benchmark for name, benchmark in found.benchmarks.items() if name in wanted],
            stored,
            sorted(vanished & wanted),
            found.broken if unknown or not request.names else [],
        )

    @property
    def names(self) -> list[str]:
        """The name of each outcome to come."""
        return (
            [each.name for each in self.broken]
            + [each.name for each in self.benchmarks]
            + self.vanished
        )


def gate(plan: Plan, confirm: Confirm) -> Iterator[Outcome]:
    """Judge each benchmark that has a baseline, and save one for each that has none."""
    request = plan.request
    for benchmark in plan.benchmarks:
        stored = plan.stored.get(benchmark.name)
        rules_for(benchmark, request, len(stored.scores.seeds) if stored else benchmark.n_seeds)
    new = [each.name for each in plan.benchmarks if each.name not in plan.stored]
    checkout = _permit(request, new, confirm, None) if new and not request.strict else None

    yield from plan.broken
    yield from (_vanished(name, request) for name in plan.vanished)
    for benchmark in plan.benchmarks:
        if benchmark.name in plan.stored:
            yield _attempt(judge_one, benchmark, request, plan.stored[benchmark.name].scores)
        elif checkout is not None:
            yield _attempt(save_one, benchmark, request, None, checkout)
        else:
            message = (
                f"It has no baseline in {request.baseline}, and a strict run, as in CI, saves "
                f"none. Run `{request.update_command(benchmark.name)}` and commit that file."
            )
            yield Outcome(benchmark.name, "ERROR", message)


def update(plan: Plan, confirm: Confirm) -> Iterator[Outcome]:
    """Run each benchmark and save its scores. One that is named but gone loses its baseline."""
    request = plan.request
    for benchmark in plan.benchmarks:
        rules_for(
            benchmark, request, benchmark.n_seeds if request.n_seeds is None else request.n_seeds
        )
    removed = plan.vanished if request.names else []
    names = [each.name for each in plan.benchmarks]
    replaced = [name for name in names if name in plan.stored]
    actions = {"Replace": replaced, "Remove": removed}
    question = " ".join(
        f"{verb} the baseline of {some_of(each)}?" for verb, each in actions.items() if each
    )
    checkout = _permit(request, names + removed, confirm, question)

    yield from plan.broken
    for name in plan.vanished:
        if name in removed:
            baselines.write(request.baseline, {name: None})
        yield Outcome(name, "REMOVED", "") if name in removed else _vanished(name, request)
    for benchmark in plan.benchmarks:
        yield _attempt(save_one, benchmark, request, plan.stored.get(benchmark.name), checkout)


def _permit(
    request: Request, names: Sequence[str], confirm: Confirm, question: str | None
) -> git.Checkout:
    """Ask before the hours are spent, if there is a `question` or the tree is dirty."""
    baselines.require_writable(request.baseline)
    checkout = git.checkout(ignoring=[request.baseline, *request.reports])
    if checkout.dirty and names:
        question = f"{_DIRTY}\n{question or f'Save one for {some_of(names)} all the same?'}"
    if question and not confirm(question):
        raise UsageError(
            f"Declined, so nothing was run or saved for {some_of(names)}. --yes skips the question."
        )
    return checkout


def _vanished(name: str, request: Request) -> Outcome:
    message = (
        f"It has a baseline, but is not in {request.path or DEFAULT_PATH}. If it is gone for "
        f"good, run `{request.update_command(name)}` to remove the baseline."
    )
    return Outcome(name, "ERROR", message)


def _attempt(action: Callable[..., Outcome], benchmark: Benchmark, *arguments: Any) -> Outcome:
    """One benchmark's mistake does not stop the others."""
    start = time.perf_counter()
    try:
        outcome = action(benchmark, *arguments)
    except (Exception, SystemExit) as error:
        outcome = Outcome.error(benchmark.name, error)
    return replace(outcome, seconds=time.perf_counter() - start)
