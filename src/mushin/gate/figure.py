"""A verdict as a picture."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mushin.analysis import escaping
from mushin.core.errors import UsageError
from mushin.core.names import STEP
from mushin.gate.tables import curve_names
from mushin.gate.verdict import Verdict, evidence_line

_COLORS = {"baseline": "#666666", "current": "#0072B2"}
_FLAGGED = "#D55E00"


def draw(verdict: Verdict, most: int) -> Figure:
    """A panel for each of the `most` worst curves."""
    if most < 1:
        raise UsageError(f"most is the number of panels, at least 1, not {most!r}.")
    curves = list(verdict.slots.groupby(np.array(curve_names(verdict.slots)), sort=False))
    worst = sorted(curves, key=lambda each: (not each[1]["flagged"].any(), each[1]["p"].min()))
    kept = {name for name, _ in worst[:most]}
    columns = min(len(kept), 3)
    rows = math.ceil(len(kept) / columns)
    size = (max(5.5, 3.8 * columns), 2.9 * rows + 0.8)
    figure = plt.figure(figsize=size, layout="constrained")
    handles: dict[str, Any] = {}
    for number, (name, slots) in enumerate((each for each in curves if each[0] in kept), 1):
        axes = figure.add_subplot(rows, columns, number)
        _panel(axes, slots)
        axes.set_title(escaping.figure(name), fontsize="medium")
        handles |= {
            label: each for each, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
    shown = f"\nthe worst {len(kept)} of {len(curves)} curves" if len(kept) < len(curves) else ""
    figure.suptitle(f"{'PASS' if verdict.passed else 'FAIL'}   {evidence_line(verdict)}{shown}")
    figure.legend(handles=handles.values(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _panel(axes: Axes, slots: pd.DataFrame) -> None:
    lone = len(slots) == 1
    for place, (run, color) in enumerate(_COLORS.items()):
        x = np.array([place]) if lone else slots[STEP].to_numpy(float)
        mean, sd = (slots[name].replace([np.inf, -np.inf], np.nan) for name in (run, f"{run}_sd"))
        axes.plot(x, mean, "o-", markersize=3, color=color, label=f"{run} ± sd")
        if lone:
            axes.errorbar(x, mean, sd, color=color, capsize=4)
        else:
            axes.fill_between(x, mean - sd, mean + sd, color=color, alpha=0.2, linewidth=0)
    # What the loop left is the current run.
    flagged, broken = slots["flagged"].to_numpy(), mean.isna().to_numpy()
    if (flagged & ~broken).any():
        axes.plot(x[flagged], mean[flagged], "x", markersize=8, color=_FLAGGED, label="flagged")
    for step in x[broken]:
        axes.axvline(step, color=_FLAGGED, linestyle=":", label="NaN or inf")
    if lone:
        axes.set(xticks=[0, 1], xticklabels=list(_COLORS), xlim=(-0.6, 1.6))
    else:
        axes.set_xlabel(STEP)
    axes.spines[["top", "right"]].set_visible(False)
