"""From a Dataset's variable to one finite score a run, with nothing dropped in silence."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from mushin.analysis.labels import (
    cell_at,
    ending_in,
    labels_of,
    metric_named,
    position_of,
    require_choice,
)
from mushin.core.conventions import padding_of, require_complete
from mushin.core.direction import Direction, bare_name
from mushin.core.errors import IncompleteSweepError, UsageError
from mushin.core.names import COMPLETED, PADDING, PROVENANCE, RESERVED_PREFIX, STATUS, STEP
from mushin.core.wording import counted, did_you_mean, some_of
from mushin.stats.curves import last_index, mean_height
from mushin.stats.estimates import Flags, Floats

NAN_POLICIES = ("raise", "omit", "worst")
_MOMENTS = ("final", "auc", "all")
_UNMARKED = " If a run only stopped early, give a tidy DataFrame without its empty rows."


@dataclass(frozen=True)
class Reading:
    """Which scores to read. The fields are `compare`'s arguments."""

    over: str = "seed"
    at: str | float = "final"
    step: str = STEP
    nan_policy: str = "raise"

    def __post_init__(self) -> None:
        require_choice("nan_policy", self.nan_policy, NAN_POLICIES)
        if self.at not in _MOMENTS and (isinstance(self.at, bool) or not isinstance(self.at, Real)):
            raise UsageError(
                f"at={self.at!r} is not known.{did_you_mean(str(self.at), _MOMENTS)} "
                "Give a step, or one of: final, auc, all."
            )


@dataclass(frozen=True)
class Scores:
    """One metric's scores, with `over` as the last dimension.

    Attributes:
        values: NaN where there is no run, and at the broken ones.
        broken: True at the runs whose score is not a finite number.
        when: For a curve, words for where it was read.
    """

    values: xr.DataArray
    broken: Flags
    when: str


def check_complete(data: xr.Dataset, *, allow_incomplete: bool) -> list[str]:
    """Refuse failed and missing cells, or return the note that says they are left out."""
    if STATUS not in data.coords:
        return []
    # Joining sweeps of different sizes leaves NaN where no cell was ever planned.
    status = data[STATUS].variable
    status = status.fillna(COMPLETED) if status.dtype.kind in "Of" else status
    if allow_incomplete:
        count = int((status.values != COMPLETED).sum())
        left_out = f"Left out: {counted(count, 'failed or missing run')} of {status.size:,}."
        return [left_out] if count else []
    try:
        require_complete(data.assign_coords({STATUS: status}))
    except IncompleteSweepError as error:
        advice = "allow_incomplete=True leaves them out, and says so under the table."
        raise IncompleteSweepError(f"{error} {advice}") from None
    return []


def from_compare_llms(data: xr.Dataset) -> bool:
    """Whether `data` holds the scores of `compare_llms`, whose observations are items."""
    return bool(json.loads(data.attrs.get(PROVENANCE, "{}")).get("task") == "compare_llms")


def metrics_in(data: xr.Dataset, wanted: str | Sequence[str] | None) -> list[str]:
    """The variables that `wanted` names; by default, all that hold any real number."""
    names = [str(name) for name in data.data_vars if not str(name).startswith(RESERVED_PREFIX)]
    if wanted is None:
        found = [name for name in names if holds_numbers(data[name])]
    else:
        wanted = [wanted] if isinstance(wanted, str) else wanted
        found = list(dict.fromkeys(metric_named(name, names) for name in wanted))
    for name in found:
        if data[name].dtype.kind == "c":
            raise UsageError(f"{name!r} is complex. Use abs(ds[{name!r}]) or ds[{name!r}].real.")
        if not holds_numbers(data[name]):
            raise UsageError(f"{name!r} holds no numbers, so it cannot be a metric.")
    if not found:
        raise UsageError(f"There is no numeric metric. The variables are: {some_of(names)}.")
    return found


def holds_numbers(variable: xr.DataArray) -> bool:
    """Whether any value is a real number, even if another run gave a word such as "diverged"."""
    if variable.dtype.kind != "O":
        return variable.dtype.kind in "biuf"
    return any(
        isinstance(value, Real | np.bool_) and value == value for value in variable.data.flat
    )


def numbers_of(variable: xr.DataArray) -> Floats:
    """The variable as floats, with NaN for whatever is not a real number."""
    if variable.dtype.kind != "O":
        return variable.values.astype(np.float64)
    numbers = (x if isinstance(x, Real | np.bool_) else np.nan for x in variable.values.flat)
    return np.fromiter(numbers, np.float64, variable.size).reshape(variable.shape)


def unlogged(variable: xr.DataArray) -> Flags:
    """True where nothing was returned: at padding, and in cells that did not complete."""
    absent = np.zeros(variable.shape, dtype=bool)
    if PADDING in variable.attrs:
        absent |= padding_of(variable).transpose(*variable.dims).values
    if STATUS in variable.coords:
        status = variable.coords.variables[STATUS]
        unfinished = status != COMPLETED
        if status.dtype == object:  # A join leaves no status where it fills in, or never had one.
            unfinished = unfinished & (status.notnull() | variable.variable.isnull())
        absent |= unfinished.set_dims(dict(variable.sizes)).values
    return absent


def read_scores(data: xr.Dataset, metric: str, reading: Reading) -> Scores:
    """Read `metric` at `reading.at`. Under the policy `"raise"`, a broken run is an error."""
    variable, step = data[metric], reading.step
    is_curve = step in variable.dims and step != reading.over
    if is_curve and step in variable.indexes and _out_of_order(variable.indexes[step]):
        variable = variable.sortby(step)
    collapse = is_curve and reading.at != "all"
    variable = ending_in(variable, reading.over, *([step] if collapse else []))
    values, absent, when = numbers_of(variable), unlogged(variable), ""
    shown = variable  # What an error quotes.
    if collapse:
        shown, values, absent, when = _collapsed(variable, values, absent, reading.at)
    broken = ~np.isfinite(values) & ~absent
    if absent.any() and not (is_curve and reading.at == "all"):
        # A run that lacks what its fellows report may well lack it because it went badly.
        broken |= absent & ~absent.all(axis=-1, keepdims=True) & _ran(data, shown)
    if broken.any() and reading.nan_policy == "raise":
        message = _broken_message(metric, shown, broken, absent, when)
        raise UsageError(message + _UNMARKED * (is_curve and PROVENANCE not in data.attrs))
    clean = shown.copy(deep=False, data=np.where(broken | absent, np.nan, values))
    return Scores(clean, broken, when)


def _out_of_order(steps: pd.Index) -> bool:
    """Named steps, such as "pretrain" and "finetune", are in order as they stand."""
    return not steps.is_monotonic_increasing and not any(isinstance(x, str) for x in steps)


def _collapsed(
    curve: xr.DataArray, values: Floats, absent: Flags, at: str | float
) -> tuple[xr.DataArray, Floats, Flags, str]:
    step = curve.dims[-1]
    steps, silent = labels_of(curve, step), absent.all(axis=-1)
    if at == "auc":
        heights, when = _areas(curve, values, absent)
        return (
            curve.isel({step: 0}, drop=True).copy(data=heights),
            heights,
            np.asarray(silent),
            when,
        )
    if at == "final":
        index = last_index(~absent)
        ends = [steps[end] for end in np.unique(index[~silent])] or steps[-1:]
        when = f"at the last {step} ({ends[0]})"
        if len(ends) > 1:
            when = f"at each run's own last {step} ({ends[0]} to {ends[-1]})"
    else:
        position = position_of(at, steps, step)
        index, when = np.full(silent.shape, position), f"at {step} {steps[position]}"

    def pick(array: NDArray[Any]) -> NDArray[Any]:
        return np.take_along_axis(array, index[..., None], axis=-1)[..., 0]

    shown = curve.isel({step: 0}, drop=True).copy(data=pick(curve.values))
    return shown, pick(values), pick(absent), when


def _areas(curve: xr.DataArray, values: Floats, absent: Flags) -> tuple[Floats, str]:
    step = curve.dims[-1]
    logged = ~absent[~absent.all(axis=-1)]
    first, last = logged.argmax(axis=-1).max(initial=0), last_index(logged).min(initial=1 << 62)
    if curve[step].dtype.kind not in "iuf" or not len(logged) or first >= last:
        raise UsageError(
            f"at='auc' needs a range of numeric {step}s that every run of {curve.name!r} covers, "
            "and there is none. Use at='final', or leave the shortest runs out."
        )
    steps = labels_of(curve, step)
    heights = mean_height(np.array(steps, float), values, ~absent, steps[first], steps[last])
    return heights, f"as the curve's mean height from {step} {steps[first]} to {steps[last]}"


def _ran(data: xr.Dataset, like: xr.DataArray) -> Flags:
    """True at the runs that took place, whichever metrics they reported."""
    if STATUS in data.coords:
        evidence = [data[STATUS].variable == COMPLETED]
    else:
        evidence = [~padding_of(variable).variable for variable in data.data_vars.values()]
    ran = np.zeros(like.shape, dtype=bool)
    for flags in evidence:
        if like.dims[-1] in flags.dims:
            within = flags.any([dim for dim in flags.dims if dim not in like.dims])
            ran |= within.set_dims(dict(like.sizes)).values
    return ran


def _broken_message(
    metric: str, shown: xr.DataArray, broken: Flags, absent: Flags, when: str
) -> str:
    cells = []
    for position in np.argwhere(broken)[:5]:
        value = shown.values[tuple(position)]
        what = "not reported" if absent[tuple(position)] else repr(np.asarray(value).item())
        cells.append(f"{cell_at(shown, position)} ({what})")
    count = int(broken.sum())
    return (
        f"{metric!r} is not a finite number {when + ' ' if when else ''}in "
        f"{counted(count, 'run')}: {some_of(cells, total=count)}. Repair the runs, or choose what "
        "they count as: nan_policy='worst' gives them the worst score seen, and "
        "nan_policy='omit' leaves them out. Or name the other `metrics`."
    )


def settled(
    scores: Scores, by: Hashable, direction: Direction, policy: str
) -> tuple[xr.DataArray, list[str]]:
    """The scores after `policy` has dealt with the broken runs, and a note that counts them."""
    values, broken = scores.values, scores.broken
    if not broken.any():
        return values, []
    counts = xr.Variable(values.dims, broken).sum(set(values.dims) - {by}).values
    whose = [f"{n} of {label}" for n, label in zip(counts, labels_of(values, by), strict=True) if n]
    fate = "are left out"
    if policy == "worst":
        axes = values.get_axis_num([by, values.dims[-1]])
        extreme = np.fmax if direction == "min" else np.fmin
        worst = extreme.reduce(values.values, axis=axes, keepdims=True)
        # Where every run broke, the worst of the other groups stands in.
        worst[np.isnan(worst)] = extreme.reduce(worst, axis=None)
        values = values.copy(data=np.where(broken, worst, values.values))
        fate = "count as the worst score seen"
    name = bare_name(str(values.name))
    return values, [f"Values of {name} that are not finite {fate} ({some_of(whose, most=20)})."]
