"""`mushin diff`: what differs between two sweeps in config, code, packages and results."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from mushin.cli.shared import conditions, dimension, emit, in_own_words, row_count


def main(argv: Sequence[str]) -> int:
    """Print the report. With `--exit-code`, return 1 if anything differs."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.b is None and not (args.run_a or args.run_b or args.where_a or args.where_b):
        parser.error("give two sweeps, or two runs of one folder, as in --run-a 1 --run-b 2")
    from mushin.analysis.looking.difference import diff
    from mushin.analysis.looking.opening import open_sweep

    with in_own_words("-a"):
        a = open_sweep(args.a, args.run_a, conditions([*args.where, *args.where_a]))
    with in_own_words("-b"):
        b = open_sweep(args.b or args.a, args.run_b, conditions([*args.where, *args.where_b]))
    with in_own_words():
        found = diff(a.selected(), b.selected(), over=args.over)
    emit(found.to_json() if args.json else found.to_text(args.limit or None))
    return int(args.exit_code and bool(found))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mushin diff", description=__doc__.partition(": ")[2])
    add = parser.add_argument
    add("a", type=Path, metavar="A", help="a sweep folder or a netCDF file")
    add("b", type=Path, metavar="B", nargs="?", help="another; by default A again")
    add("--over", default="seed", type=dimension, help="what to average (seed); none: every cell")
    add("-n", "--limit", type=row_count, default=20, metavar="N", help="rows a table (20); 0: all")
    add("--json", action="store_true", help="print everything as JSON")
    add("--exit-code", action="store_true", help="exit with 1 if anything differs")
    add = parser.add_argument_group("choosing, as in mushin show").add_argument
    for side in "AB":
        add(f"--run-{side.lower()}", metavar="RUN", help=f"the run of {side}: a number or latest")
    for suffix, whose in (("", "both"), ("-a", "A"), ("-b", "B")):
        explained = f"keep this label, or choose the sweep with this fixed value, in {whose}"
        add(f"--where{suffix}", action="append", default=[], metavar="NAME=VALUE", help=explained)
    return parser
