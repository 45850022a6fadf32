"""`mushin compare`: a paper's table from a sweep folder, a netCDF file or a CSV."""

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
    save_figure,
)
from mushin.core.errors import UsageError

if TYPE_CHECKING:
    from mushin.analysis.comparing.result import BenchmarkResult

Conditions = dict[str, list[str]]

_FORMATS = ("text", "markdown", "latex", "csv", "pairs")
_SUFFIXES = {".txt": "text", ".md": "markdown", ".tex": "latex", ".csv": "csv"}
_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
_PASSED_ON = "by at metrics test correction family alpha nan_policy allow_incomplete step"


def main(argv: Sequence[str]) -> int:
    """Print the table, or write it to a file."""
    parser = _parser()
    args = parser.parse_args(argv)
    if bool(args.select) != bool(args.on):
        parser.error("--select and --on go together, as in --select lr --on val_accuracy")
    refuse_overwriting(args.path, args.output, args.plot)
    with in_own_words():
        _report(_compared(args), args)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mushin compare", description=__doc__.partition(": ")[2])
    parser.add_argument("path", type=Path, help="a sweep folder, a netCDF file or a CSV")
    add = parser.add_argument_group("what to compare").add_argument
    add("--by", default="method", help="the dimension or column of the methods (method)")
    add("--over", default="seed", type=dimension, help="that of repetitions (seed); none: the rows")
    add("--step", default="step", help="that of curves (step)")
    add("--at", default="final", type=moment, help="final (the default), auc, all, or a step")
    add("--metrics", nargs="+", metavar="NAME", help="default: all; min:NAME if lower is better")
    add("--where", action="append", default=[], metavar="NAME=VALUE", help="keep only this value")
    add("--run", help="where a folder holds several sweeps: a run's number or name, or latest")
    add("--select", nargs="+", metavar="DIM", help="keep each method's best label of these")
    add("--on", metavar="METRIC", help="the metric that --select chooses by")
    add("--tasks", metavar="DIM", help="aggregate over this dimension: IQM, median, mean, gap")
    add = parser.add_argument_group("statistics").add_argument
    add("--reference", metavar="METHOD", help="test only the pairs with this method")
    add(
        "--test",
        default="auto",
        help="auto, welch, paired, ttest_ind, wilcoxon, mannwhitney, permutation",
    )
    add("--correction", default="holm", help="holm (the default), bonferroni, fdr_bh or none")
    add("--family", default="table", help="correct over the table (the default) or each metric")
    add("--alpha", default=0.05, type=float, help="the level of the tests (0.05)")
    add("--nan-policy", default="raise", help="for a run that diverged: raise, omit or worst")
    add("--allow-incomplete", action="store_true", help="leave out failed and missing cells")
    add = parser.add_argument_group("reading a CSV").add_argument
    add("--dims", nargs="+", metavar="COLUMN", help="other columns that tell runs apart")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, if it is unclear")
    add("--encoding", help="default: UTF-8, or what a byte order mark says")
    add = parser.add_argument_group("output").add_argument
    add(
        "--format", choices=_FORMATS, help="default: by --output's suffix; pairs: every test as CSV"
    )
    add("-o", "--output", type=Path, metavar="FILE", help="write the table here")
    add("--plot", type=Path, metavar="FILE", help="save a figure of the first metric")
    return parser


def _compared(args: argparse.Namespace) -> "BenchmarkResult":
    from mushin.analysis.comparing.comparison import compare
    from mushin.analysis.comparing.selection import select_best
    from mushin.analysis.labels import typed_label
    from mushin.analysis.reading.inputs import as_dataset

    over, wanted = args.over, conditions(args.where)
    read, wanted = _read(args, wanted)
    settings = [*wanted, *(args.select or ()), *filter(None, [args.tasks])]
    metrics = args.metrics and [*args.metrics, *filter(None, [args.on])]
    data, notes = as_dataset(
        read,
        by=args.by,
        over=over,
        step=args.step,
        dims=args.dims,
        metrics=metrics,
        settings=settings,
    )
    for dim, texts in wanted.items():
        labels = [typed_label(text, data, dim) for text in texts]
        data = data.mushin.sel({dim: labels if len(labels) > 1 else labels[0]})
    if args.select:
        at = "final" if args.at == "all" else args.at
        data = select_best(
            data,
            over=args.select,
            on=args.on,
            seed=over or "run",
            at=at,
            step=args.step,
            allow_incomplete=args.allow_incomplete,
        )
    options = {name: getattr(args, name) for name in _PASSED_ON.split()}
    if args.reference is not None:
        options["reference"] = typed_label(args.reference, data, args.by)
    return compare(data, over=over, notes=notes, **options)


def _read(args: argparse.Namespace, where: Conditions) -> tuple[Any, Conditions]:
    """The data, and the conditions that are still to be applied to it."""
    from mushin.analysis.reading.csv_results import read_results

    path: Path = args.path
    if path.is_dir() or args.run:
        return _sweep(args, where), {}
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if start in _NETCDF:
        return _sweep(args, where), {}
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"):
        raise UsageError(f"{path} is a workbook or an archive, not text. Save it as a CSV.")
    counters = [args.over or "none", args.step]
    frame = read_results(
        path, by=args.by, counters=counters, decimal=args.decimal, encoding=args.encoding
    )
    return frame, where


def _sweep(args: argparse.Namespace, where: Conditions) -> Any:
    from mushin.analysis.looking.opening import open_sweep

    return open_sweep(args.path, args.run, where).selected()


def _report(result: "BenchmarkResult", args: argparse.Namespace) -> None:
    from mushin.analysis.tables.table_formats import to_csv, written

    form = args.format or (args.output and _SUFFIXES.get(args.output.suffix.lower())) or "text"
    tasks = args.tasks and result.across_tasks(task=args.tasks)
    if form == "pairs":
        pairs = tasks.probability_of_improvement() if tasks else result.comparisons
        text = to_csv(pairs, tasks.note if tasks else " ".join(result.notes))
    else:
        text = getattr(tasks or result, f"to_{form}")()
    if args.output:
        written(text, args.output)
    else:
        emit(text.removesuffix("\n"))
    if args.plot:
        save_figure((tasks or result).plot, args.plot)
