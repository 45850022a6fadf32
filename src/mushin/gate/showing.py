"""Baselines as text: what is stored, what an update moved, and what git remembers."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from mushin.analysis.columns import aligned
from mushin.analysis.escaping import one_line
from mushin.core.errors import UsageError
from mushin.core.wording import counted, did_you_mean, some_of
from mushin.gate import baselines, git
from mushin.gate.baselines import Baseline
from mushin.gate.scores import Scores, Slot
from mushin.gate.tables import Rows, figure, mean_and_sd, more_row, percent

T = TypeVar("T")

_MOST_IN_A_LINE = 8
_MOST_MOVED = 20


def stored(path: Path, names: Sequence[str]) -> Iterator[str]:
    """The lines of `show`: each baseline's origin, and each slot's mean and sd."""
    for name, baseline in _chosen(baselines.read(path), names, path).items():
        scores, checkout = baseline.scores, baseline.checkout
        commit = f"{checkout.commit or 'no commit'}{' (dirty)' * bool(checkout.dirty)}"
        seeds = counted(len(scores.seeds), "seed")
        yield one_line(f"{name}   {seeds}   {commit}   {baseline.timestamp}")
        rows = [
            [slot.metric, str(slot.step), mean_and_sd(*figures)]
            for slot, figures in _summaries(scores).items()
        ]
        table = aligned([["metric", "step", "baseline"], *rows], figures=True)
        yield from (f"  {line}" for line in table)


def history(path: Path, names: Sequence[str]) -> Iterator[str]:
    """The lines of `show --history`: each commit that changed a benchmark's baseline."""
    entries: dict[str, list[str]] = {}
    previous: dict[str, str] = {}
    unreadable = []

    def add(label: str, current: Mapping[str, Baseline]) -> None:
        lines = {name: baseline.line for name, baseline in current.items()}
        for name in lines.keys() | previous.keys():
            if lines.get(name) != previous.get(name):
                means = _means(current[name].scores) if name in current else "removed"
                entries.setdefault(name, []).append(f"  {label}  {means}")
        previous.clear()
        previous.update(lines)

    for version in git.versions(path):
        try:
            content = baselines.parse(version.content, version.commit)
        except UsageError:
            unreadable.append(version.commit)
        else:
            add(f"{version.commit}  {version.date}", content)
    add("not committed yet  ", baselines.read(path))
    for name, lines in _chosen(entries, names, path).items():
        yield from map(one_line, [name, *lines])
    if unreadable:
        yield f"Left out, as the file is broken there: {some_of(unreadable)}."


def moved(old: Scores, new: Scores) -> Rows:
    """The slots that an update added, removed or changed the mean of; of many, those moved most."""
    before, after = _summaries(old.named_like(new)), _summaries(new)
    worse = dict(zip(new.slots, new.worse, strict=True))
    rows, sizes = [], []
    for slot in sorted(before.keys() | after.keys()):
        if before.get(slot) == after.get(slot):
            continue
        change, text = np.inf, "added" if slot in after else "removed"
        if slot in before and slot in after:
            with np.errstate(divide="ignore", invalid="ignore"):
                change = worse[slot] * (before[slot][0] - after[slot][0]) / abs(before[slot][0])
            text = percent(change)
        cells = [mean_and_sd(*each[slot]) if slot in each else "" for each in (before, after)]
        rows.append([slot.metric, str(slot.step), *cells, text])
        sizes.append(abs(change))
    shown = [rows[row] for row in sorted(np.argsort(np.negative(sizes))[:_MOST_MOVED])]
    header = ["metric", "step", "was", "now", "Δ"]
    return [header, *shown, *more_row(len(rows) - len(shown), len(header))] if rows else []


def _chosen(found: Mapping[str, T], names: Sequence[str], path: Path) -> dict[str, T]:
    if not found:
        raise UsageError(f"There are no baselines in {path}. `mushin gate` saves the first.")
    for name in names:
        if name not in found:
            raise UsageError(f"{path} has no baseline {name!r}.{did_you_mean(name, found)}")
    return {name: found[name] for name in sorted(set(names) or found)}


def _summaries(scores: Scores) -> dict[Slot, tuple[float, float]]:
    # One memory layout, so that equal scores are summed in one order and give equal means.
    values = np.ascontiguousarray(scores.values)
    with np.errstate(invalid="ignore"):
        sd = values.std(axis=0, ddof=min(1, len(values) - 1))
        return dict(zip(scores.slots, zip(values.mean(axis=0), sd, strict=True), strict=True))


def _means(scores: Scores) -> str:
    """Every slot's mean; of many, each metric's last."""
    means = _summaries(scores)
    slots = list(means)
    if len(slots) > _MOST_IN_A_LINE:
        slots = list({slot.metric: slot for slot in slots}.values())
    slots.sort(key=lambda slot: slot.step or 0)
    return "  ".join(f"{slot}: {figure(means[slot][0], 4)}" for slot in slots)
