"""What `select_best` leaves on its result, so that `compare` knows which scores are used up."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from mushin.analysis.labels import cell_at
from mushin.core.direction import bare_name
from mushin.core.wording import counted, some_of

CHOICES = "mushin_choices"
"""An attribute of each variable: a JSON list with `over`, `on`, `when` (unless at the end),
`seed`, `seeds` (as text), `candidates` (the fewest and the most) and `chose` (whether this
variable's data did) for each selection. On a variable it follows `ds[name]`, a slice, a new name
and a save."""

EDGE = "mushin_edge_"
"""Before a hyperparameter's name, a coordinate that is true where the choice is at an end."""

_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|eval|test)(?:id|idation|ing)?(?![a-z])")


def same_data(metric: str, other: str) -> bool:
    """Whether two metrics are one, or are named after one split, as `val_acc` and `val/loss`."""
    ours, theirs = (_SPLIT.findall(name.lower()) for name in (metric, other))
    return metric == other or (bool(ours) and ours == theirs)


def choices_of(variable: xr.DataArray) -> list[dict[str, Any]]:
    """The selections that `variable` went through."""
    choices: list[dict[str, Any]] = json.loads(variable.attrs.get(CHOICES, "[]"))
    return choices


def chose_on(variable: xr.DataArray) -> bool:
    """Whether some of these very scores chose the hyperparameters that they now stand for."""
    return any(choice["chose"] and _overlaps(variable, choice) for choice in choices_of(variable))


def _overlaps(variable: xr.DataArray, choice: dict[str, Any]) -> bool:
    if choice["seed"] not in variable.coords:
        return True
    present = np.atleast_1d(variable[choice["seed"]].values)
    return bool({str(label) for label in present.tolist()} & set(choice["seeds"]))


def selection_notes(data: xr.Dataset, metrics: Sequence[str]) -> list[str]:
    """Sentences for a footnote on how the hyperparameters behind `metrics` were chosen."""
    notes = []
    for name in metrics:
        for choice in choices_of(data[name]):
            seeds = "the same" if _overlaps(data[name], choice) else "other"
            fewest, most = choice["candidates"]
            score = f"{bare_name(choice['on'])} {choice['when']}".strip()
            notes.append(
                f"The best of {f'{fewest} to ' * (fewest < most)}{counted(most, 'setting')} of "
                f"{' and '.join(choice['over'])} was chosen by {score}, "
                f"on {seeds} {choice['seed']}s."
            )
    if flattered := [bare_name(name) for name in metrics if chose_on(data[name])]:
        notes.append(
            f"There is no verdict on {' or '.join(flattered)}: the same data made the choice, "
            "which flatters the winner."
        )
    return list(dict.fromkeys(notes)) + edge_notes(data)


def edge_notes(data: xr.Dataset) -> list[str]:
    """A sentence for each hyperparameter that was chosen at an end of its grid."""
    notes = []
    for dim in (name for name in data.coords if f"{EDGE}{name}" in data.coords):
        edges = data[f"{EDGE}{dim}"]
        places = np.argwhere(edges.values == 1)
        cells = [
            f"{data[dim].values[tuple(place)]}{' for ' * bool(edges.ndim)}{cell_at(edges, place)}"
            for place in places[:5]
        ]
        if cells:
            listed = some_of(cells, total=len(places))
            notes.append(f"The chosen {dim} is at the edge of its grid: {listed}.")
    return notes
