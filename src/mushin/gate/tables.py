"""Slots as rows of text, for a terminal or for Markdown."""

import math

import pandas as pd

from mushin.core.names import STEP
from mushin.core.wording import counted

Rows = list[list[str]]
"""A header, then rows. The first column holds names."""


def slot_rows(slots: pd.DataFrame, *, most: int | None = None) -> Rows:
    """A verdict's table: every slot, or the `most` worst."""
    shown = slots
    if most is not None and len(slots) > most:
        ranked = slots.reset_index(drop=True).sort_values(
            ["flagged", "adjusted_p", "p"], ascending=[False, True, True], na_position="first"
        )
        shown = slots.iloc[sorted(ranked.index[:most])]
    rows = [["metric", "step", "baseline", "current", "Δ", "p", "adj. p", ""]]
    for slot, curve in zip(shown.to_dict("records"), curve_names(shown), strict=True):
        rows.append(
            [
                curve,
                "" if pd.isna(slot[STEP]) else f"{slot[STEP]:.15g}",
                mean_and_sd(slot["baseline"], slot["baseline_sd"]),
                mean_and_sd(slot["current"], slot["current_sd"]),
                percent(slot["change"]),
                f"{slot['p']:.3f}",
                f"{slot['adjusted_p']:.3f}",
                "✗" if slot["flagged"] else "",
            ]
        )
    return rows + more_row(len(slots) - len(shown), len(rows[0]))


def curve_names(slots: pd.DataFrame) -> list[str]:
    """Each slot's name without its step."""
    steps = zip(slots.index, slots[STEP], strict=True)
    return [name if pd.isna(step) else name.rpartition("@")[0] for name, step in steps]


def more_row(left_out: int, columns: int) -> Rows:
    """A last row that counts the slots not shown, if there are any."""
    return [[f"({counted(left_out, 'more slot')})", *[""] * (columns - 1)]] if left_out else []


def mean_and_sd(mean: float, sd: float) -> str:
    """`0.9210±0.0040`."""
    return f"{figure(mean, 4)}±{figure(sd, 2)}" if math.isfinite(mean) else f"{mean}"


def figure(value: float, digits: int) -> str:
    """`value` to that many digits, zeros included; thousands are written out."""
    if value == 0 or 10 ** (digits - 1) <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}"


def percent(change: float) -> str:
    """`-74.7%`; a change too small for that keeps its first digit."""
    if not math.isfinite(change):
        return ""
    return f"{100 * change:+.1g}%" if 0 < abs(change) < 0.001 else f"{100 * change + 0:+.1f}%"
