"""`mushin show`: a sweep's results, averaged over seeds, and its failures. It may be running."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mushin.cli.shared import (
    conditions,
    dimension,
    emit,
    in_own_words,
    moment,
    refuse_overwriting,
    row_count,
    save_figure,
)
from mushin.core.errors import UsageError

if TYPE_CHECKING:
    from mushin.analysis.looking.means import Means
    from mushin.analysis.looking.opening import Opened
    from mushin.stats.estimates import Counts


def main(argv: Sequence[str]) -> int:
    """Print the report, or the rows as JSON or CSV."""
    args = _parser().parse_args(argv)
    from mushin.analysis.looking.means import means_of
    from mushin.analysis.looking.opening import open_sweep
    from mushin.analysis.looking.report import failures_text

    refuse_overwriting(args.path, args.plot)
    with in_own_words():
        sweep = open_sweep(args.path, args.run, conditions(args.where))
        means = means_of(sweep.data, over=args.over, metrics=args.metrics, at=args.at)
        rows = means.order(args.sort, reverse=args.reverse)
        if args.failures:
            emit(failures_text(sweep, whole=True) or "No cell failed.")
        else:
            emit((_json if args.json else _csv if args.csv else _text)(sweep, means, rows, args))
        if args.plot:
            save_figure(lambda: _draw(sweep, means, args), args.plot)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mushin show", description=__doc__.partition(": ")[2])
    parser.add_argument("path", type=Path, help="a sweep folder or a netCDF file")
    add = parser.add_argument_group("what to show").add_argument
    add("--run", help="where a folder holds several sweeps: a run's number or name, or latest")
    add(
        "--where",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="keep this label of an axis, or choose the sweep with this fixed value; repeatable",
    )
    add("--metrics", nargs="+", metavar="NAME", help="default: all")
    add("--over", default="seed", type=dimension, help="what to average (seed); none: every cell")
    add("--at", default="final", type=moment, help="where curves are read: final, auc or a step")
    add("--sort", metavar="NAME", help="by a metric, with the best first, or by a parameter")
    add("--reverse", action="store_true", help="turn the order round")
    add("-n", "--limit", type=row_count, metavar="N", help="rows; 0: all. A table has 40")
    group = parser.add_argument_group("output")
    add = group.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print the rows and the failures as JSON")
    add("--csv", action="store_true", help="print the rows as CSV")
    add("--failures", action="store_true", help="print every failed cell, and whole tracebacks")
    add = group.add_argument
    add("--plot", type=Path, metavar="FILE", help="save a figure of --sort's metric, or the first")
    add("--x", metavar="NAME", help="the figure's x axis")
    return parser


def _text(sweep: "Opened", means: "Means", rows: "Counts", args: argparse.Namespace) -> str:
    from mushin.analysis.looking import overview, report

    rows = rows[: overview.MOST_ROWS if args.limit is None else args.limit or None]
    table = overview.table_of(means, rows, None if args.metrics else overview.MOST_METRICS)
    if len(rows) < means.size and args.limit is None:
        table += "\nSee others with --sort, --where or --limit."
    parts = [report.heading(sweep), table, report.unfinished_table(sweep)]
    return "\n\n".join(filter(None, [*parts, report.failures_text(sweep, whole=False)]))


def _json(sweep: "Opened", means: "Means", rows: "Counts", args: argparse.Namespace) -> str:
    import msgspec

    from mushin.analysis.looking.plain_values import plain
    from mushin.analysis.looking.report import unfinished_curves
    from mushin.analysis.looking.row_formats import row_structs

    run = sweep.latest_run()
    content = {
        **{name: run.get(name) for name in ("task", "run", "state")},
        "axes": {dim: sweep.data.sizes[dim] for dim in sweep.axes},
        "fixed": sweep.fixed,
        "cells": sweep.counts(),
        "over": means.over,
        "notes": means.notes(means.names),
        "unfinished": unfinished_curves(sweep, most=1000)[0],
        "failures": [vars(each) for each in sweep.failures(None)],
        "total_rows": means.size,
    }
    records = row_structs(means, rows[: args.limit or None])
    return _terminal_safe(msgspec.json.encode(plain(content) | {"rows": records}).decode())


def _terminal_safe(text: str) -> str:
    """JSON escapes the first 32 control characters, and a terminal heeds more."""
    import json
    import re

    if text.isascii() and "\x7f" not in text:
        return text
    return re.sub(r"[^\x00-\x7e]+", lambda match: json.dumps(match[0])[1:-1], text)


def _csv(_: "Opened", means: "Means", rows: "Counts", args: argparse.Namespace) -> str:
    from mushin.analysis.looking.row_formats import csv_of

    return csv_of(means, rows[: args.limit or None]).removesuffix("\n")


def _draw(sweep: "Opened", means: "Means", args: argparse.Namespace) -> Any:
    from mushin.analysis.figures.sweeps import plot_sweep
    from mushin.analysis.looking.report import draw_unfinished

    metric = args.sort if args.sort not in means.dims else None
    metric = metric or next((name for name in means.names if means.numbers(name)), None)
    if metric is None:
        raise UsageError("There is nothing to draw: no cell has a numeric result yet.")
    options: dict[str, Any] = {"x": args.x, "at": None if args.at == "final" else args.at}
    over = means.over or "mushin_cell"
    data = means.data if means.over else means.data.expand_dims(over)
    ax: Any = plot_sweep(data, metric, over=over, **options)
    draw_unfinished(sweep, metric, ax)
    return ax
