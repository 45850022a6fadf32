"""Scores that are no finite number: an error, unless the user chose what they count as."""

import numpy as np
import xarray as xr

from mushin.analysis.comparing.scores import Scores, settled, unlogged
from mushin.analysis.labels import cell_at
from mushin.core.direction import Direction, bare_name
from mushin.core.errors import UsageError
from mushin.core.wording import counted, some_of

ADVICE = (
    "Repair it, or choose what it counts as: nan_policy='worst' gives it the worst score seen, "
    "and nan_policy='omit' leaves its item out for all systems."
)


def without_gaps(
    scores: xr.DataArray, direction: Direction, policy: str
) -> tuple[xr.DataArray, list[str]]:
    """Method × seed × item after `policy`, with notes. Items are labelled by their positions.

    NaN stays only at the seeds that a system never had.
    """
    name = bare_name(str(scores.name))
    broken = ~np.isfinite(scores.values)
    if broken.any():
        broken &= ~unlogged(scores)
    if broken.any() and (policy == "raise" or "item" not in scores.dims or broken.all()):
        cells = [cell_at(scores, position) for position in np.argwhere(broken)[:5]]
        shown = some_of(cells, total=int(broken.sum()))
        raise UsageError(f"{name!r} is not a finite number at {shown}. {ADVICE}")
    if "item" in scores.dims:
        scores = scores.assign_coords(item=np.arange(scores.sizes["item"]))
    if not broken.any():
        return scores, []
    if policy == "omit":
        lost = broken.any(axis=(0, 1))
        if lost.all():
            raise UsageError(f"No item has a finite {name!r} for all systems and seeds.")
        count = counted(int(lost.sum()), "item")
        note = f"Left out of {name} for all systems, as a score is not finite: {count}."
        return scores.isel(item=~lost), [note]
    flat = np.where(broken, np.nan, scores.values).reshape(len(scores), -1)
    runs = xr.DataArray(flat, {"method": scores["method"].values}, ("method", "run"), scores.name)
    filled, notes = settled(
        Scores(runs, broken.reshape(flat.shape), ""), "method", direction, policy
    )
    return scores.copy(data=filled.values.reshape(scores.shape)), notes
