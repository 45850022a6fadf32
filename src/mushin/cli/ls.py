"""`mushin ls`: list the sweeps in and below a folder, with the newest last."""

import argparse
import datetime
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from mushin.analysis.columns import in_columns, shortened, width_of
from mushin.analysis.looking.plain_values import plain
from mushin.cli.shared import emit, in_own_words, row_count
from mushin.core.wording import counted, printable
from mushin.store.folder import DEFAULT_ROOT
from mushin.store.listing import Listed, list_sweeps

_HEADING = ("started", "path", "task", "grid", "cells", "state", "tags", "notes")
_SECOND_LINE = ("task", "grid", "tags", "notes")
_QUIET_SECONDS = 600


def main(argv: Sequence[str]) -> int:
    """Print the list."""
    args = _parser().parse_args(argv)
    root = args.root or Path(DEFAULT_ROOT if Path(DEFAULT_ROOT).is_dir() else ".")
    with in_own_words():
        found = list_sweeps(root.expanduser(), tags=tuple(args.tag))
    sweeps = found[: args.limit or None][::-1]
    if args.json:
        emit(json.dumps([plain(vars(sweep)) for sweep in sweeps]))
    elif sweeps:
        more = f"\nThese are the newest {len(sweeps):,} of {counted(len(found), 'sweep')}."
        emit(_table(sweeps) + more * (len(sweeps) < len(found)))
    else:
        tagged = f" tagged {' and '.join(args.tag)}" if args.tag else ""
        emit(printable(f"There is no sweep{tagged} in or below {root.absolute()}."))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mushin ls", description=__doc__.partition(": ")[2])
    add = parser.add_argument
    add("root", nargs="?", type=Path, help="default: outputs, or else the current folder")
    add("--tag", action="append", default=[], help="only sweeps with this tag; may be repeated")
    add("-n", "--limit", type=row_count, default=0, metavar="N", help="only the newest N")
    add("--json", action="store_true", help="print a JSON list")
    return parser


def _table(sweeps: Sequence[Listed]) -> str:
    neighbours: dict[Path, list[Listed]] = {}
    for sweep in sweeps:
        neighbours.setdefault(sweep.path, []).append(sweep)
    lines = [_line(sweep, neighbours[sweep.path]) for sweep in sweeps]
    columns = [column for column in zip(_HEADING, *lines, strict=True) if any(column[1:])]
    table = in_columns(list(zip(*columns, strict=True)))
    width = shutil.get_terminal_size().columns
    if not sys.stdout.isatty() or width_of(table.splitlines()[1]) <= width:
        return table
    # Where the terminal is too narrow, each sweep takes two lines.
    first = [column for column in columns if column[0] not in _SECOND_LINE]
    second = [column[1:] for column in columns if column[0] in _SECOND_LINE]
    heading, rule, *rows = in_columns(list(zip(*first, strict=True))).splitlines()
    details = ("  ".join(filter(None, texts)) for texts in zip(*second, strict=True))
    pairs = (f"{row}\n  {more}" for row, more in zip(rows, details, strict=True))
    return "\n".join([heading, rule[:width], *pairs])


def _line(sweep: Listed, neighbours: Sequence[Listed]) -> list[str]:
    started = sweep.started and datetime.datetime.fromisoformat(sweep.started).astimezone()
    grid = " × ".join(f"{name}({length:,})" for name, length in sweep.axes.items())
    apart = [
        f"{name}={value}"
        for name, value in sweep.fixed.items()
        if any(repr(other.fixed.get(name)) != repr(value) for other in neighbours)
    ]
    run = f" --run {int(sweep.run.partition('-')[0])}" if sweep.shares_folder else ""
    return [
        f"{started:%Y-%m-%d %H:%M}" if started else "?",
        f"{sweep.path}{run}",
        shortened(sweep.task or "?", 24),
        shortened(" ".join([grid, *apart]).strip(), 48),
        _cells(sweep),
        _state(sweep),
        shortened(", ".join(sweep.tags), 30),
        shortened(sweep.notes or "", 30),
    ]


def _cells(sweep: Listed) -> str:
    if sweep.total is None:
        return "?"
    may_lag = sweep.state in ("running", "killed")
    done = f"{'≥' * may_lag}{sweep.completed:,}/{sweep.total:,}"
    return done + (f", {sweep.failed:,} failed" if sweep.failed else "")


def _state(sweep: Listed) -> str:
    seconds = sweep.silent_seconds or 0
    if seconds < _QUIET_SECONDS:
        return sweep.state
    units = (("d", 86_400), ("h", 3_600), ("min", 60))
    silence = next(f"{seconds // size:.0f} {unit}" for unit, size in units if seconds >= 2 * size)
    return f"running? silent for {silence} on {shortened(sweep.host or '?', 24)}"
