"""Compare methods over seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from mushin.analysis.comparing.choices import chose_on, selection_notes
from mushin.analysis.comparing.findings import Design, Finding, measure
from mushin.analysis.comparing.result import BenchmarkResult, conclude
from mushin.analysis.comparing.scores import (
    Reading,
    check_complete,
    from_compare_llms,
    metrics_in,
    read_scores,
    settled,
)
from mushin.analysis.labels import check_directions, labels_of, metric_named, position_of
from mushin.analysis.reading.inputs import as_dataset, runs_of
from mushin.core.direction import Direction, bare_name, direction_of, stated_direction
from mushin.core.errors import UsageError
from mushin.core.names import CODE, STEP
from mushin.core.wording import some_of
from mushin.stats.pairwise import ALWAYS_PAIRED

MOST_TESTS = 20_000_000


def compare(
    data: Any,
    *,
    by: str = "method",
    over: str | None = "seed",
    at: str | float = "final",
    metrics: str | Sequence[str] | None = None,
    reference: Any = None,
    test: str = "auto",
    correction: str = "holm",
    family: str = "table",
    alpha: float = 0.05,
    directions: Mapping[str, Direction] | None = None,
    nan_policy: str = "raise",
    allow_incomplete: bool = False,
    step: str = STEP,
    dims: Sequence[str] | None = None,
    notes: str | Sequence[str] = (),
    rng: int | np.random.Generator = 0,
) -> BenchmarkResult:
    """Estimate each method's mean over seeds, and test the differences.

    This is `mushin.compare` for results that are already there, and takes its options.
    """
    dataset, remarks = as_dataset(data, by=by, over=over, step=step, dims=dims, metrics=metrics)
    if over == "seed" and from_compare_llms(dataset):
        raise UsageError(
            "These are scores of compare_llms. A test over their seeds would often call equal "
            "systems different. Take the verdict from compare_llms, which makes no new calls with "
            "its cache, or from mushin.llm.compare_scores. `mushin show` gives the means."
        )
    remarks += check_complete(dataset, allow_incomplete=allow_incomplete)
    reading = Reading(over or "run", at, step, nan_policy)
    runs = runs_of(dataset, by, reading, repeated=over is not None)
    methods = tuple(labels_of(runs, by))
    position = None if reference is None else position_of(reference, methods, by)
    design = Design(methods, by, reading.over, position, test, correction, family, alpha)
    names = _comparable(runs, metrics, design, remarks)
    _check_reading(runs, names, design, reading)
    stated = _stated_directions(runs, metrics, directions)
    seed = int(np.random.default_rng(rng).integers(1 << 62))

    findings, read_when = [], dict[str, list[str]]()
    for name in names:
        direction = stated.get(name) or direction_of(name)
        scores = read_scores(runs, name, reading)
        values, on_broken = settled(scores, by, direction, nan_policy)
        finding = measure(values, direction, design, seed=seed)
        _require_pairs(finding, design, labelled=design.over in runs.coords)
        findings.append(replace(finding, judged=not chose_on(runs[name])))
        read_when.setdefault(scores.when, []).append(bare_name(name))
        remarks += on_broken
    remarks += selection_notes(runs, names) + _code_notes(runs)
    remarks += [notes] if isinstance(notes, str) else notes
    return conclude(dataset, findings, design, notes=_reading_notes(read_when) + remarks)


def _comparable(
    runs: xr.Dataset, wanted: str | Sequence[str] | None, design: Design, notes: list[str]
) -> list[str]:
    names = metrics_in(runs, wanted)
    partial = [name for name in names if not {design.by, design.over} <= set(runs[name].dims)]
    if partial and (wanted is not None or partial == names):
        raise UsageError(
            f"{partial[0]!r} has no value for each {design.by} and {design.over}: "
            f"its dimensions are {runs[partial[0]].dims}."
        )
    unreal = [str(name) for name in runs.data_vars if runs.variables[name].dtype.kind in "cm"]
    if wanted is None and partial + unreal:
        left_out = some_of(partial + unreal)
        notes.append(f"Not compared, as they are not one real number a run: {left_out}.")
    return [name for name in names if name not in partial]


def _check_reading(
    runs: xr.Dataset, names: Sequence[str], design: Design, reading: Reading
) -> None:
    if reading.at != "final" and not any(reading.step in runs[name].dims for name in names):
        raise UsageError(
            f"at={reading.at!r} needs curves, and no metric has the dimension {reading.step!r}. "
            "If it has another name, give that as `step`."
        )
    collapsed = {design.by, design.over} | ({reading.step} if reading.at != "all" else set())
    groups = sum(
        int(np.prod([size for dim, size in runs[name].sizes.items() if dim not in collapsed]))
        for name in names
    )
    others = len(design.methods) - 1
    tests = groups * (others * (others + 1) // 2 if design.reference is None else others)
    if tests > MOST_TESTS:
        raise UsageError(
            f"This asks for {tests:,} tests, and the limit is {MOST_TESTS:,}. "
            "Give a `reference`, fewer `metrics`, or a slice of the data."
        )


def _stated_directions(
    runs: xr.Dataset,
    metrics: str | Iterable[str] | None,
    directions: Mapping[str, Direction] | None,
) -> dict[str, Direction | None]:
    """Directions from `metrics=["min:cost"]` and from `directions`, by variable."""
    spelled = [metrics] if isinstance(metrics, str) else metrics or ()
    stated = {metric_named(name, runs.data_vars): stated_direction(name) for name in spelled}
    check_directions(directions or {})
    for name, direction in (directions or {}).items():
        stated[metric_named(name, runs.data_vars)] = direction
    return stated


def _require_pairs(finding: Finding, design: Design, *, labelled: bool) -> None:
    if design.test not in ALWAYS_PAIRED:
        return
    first, second = design.pairs
    n_a, n_b = finding.estimates.n[:, first], finding.estimates.n[:, second]
    # Without labels, lists of unequal length give no way to tell who belongs with whom.
    unpaired = finding.differences.n_a < 2 if labelled else n_a != n_b
    unpaired &= (n_a > 1) & (n_b > 1)
    if unpaired.any():
        pair = np.argwhere(unpaired)[0, 1]
        raise UsageError(
            f"test={design.test!r} needs pairs, and the {design.over}s of "
            f"{design.methods[first[pair]]!r} and {design.methods[second[pair]]!r} do not match. "
            "Use test='welch' or test='mannwhitney'."
        )


def _reading_notes(read_when: Mapping[str, Sequence[str]]) -> list[str]:
    curves = {when: names for when, names in read_when.items() if when}
    if len(curves) == 1:
        return [f"Curves are read {when}." for when in curves]
    return [f"Read {when}: {', '.join(names)}." for when, names in curves.items()]


def _code_notes(runs: xr.Dataset) -> list[str]:
    if CODE not in runs.coords:
        return []
    versions = {code for code in runs[CODE].values.ravel() if isinstance(code, str) and code}
    return [f"The runs come from {len(versions)} versions of the code."] * (len(versions) > 1)
