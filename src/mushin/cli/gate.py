"""`mushin gate`, also installed as `pybench`. Each command imports only what it uses."""

import argparse
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from mushin.cli.main import main as mushin
from mushin.core.errors import StoreError, UsageError
from mushin.core.wording import printable
from mushin.gate.request import DEFAULT_BASELINE, DEFAULT_PATH, Request

if TYPE_CHECKING:
    from mushin.gate.outcome import Outcome

_STDOUT = Path("-")
_FORMATS = {"--json": "JSON", "--junit-xml": "JUnit", "--markdown": "Markdown"}
_PURPOSES = {
    "": "Run benchmarks on their baseline's seeds, and fail if they got worse. "
    "A benchmark without a baseline saves one.",
    "update": "Run benchmarks and save their scores as the new baseline.",
    "show": "Print the stored baselines.",
}


def pybench() -> int:
    """The `pybench` command."""
    return mushin(["gate", *sys.argv[1:]])


def main(argv: Sequence[str]) -> int:
    """Return 0 for a pass or a new baseline, 1 for a regression and 2 for an error."""
    command = argv[0] if argv and argv[0] in _PURPOSES else ""
    arguments = _parser(command).parse_args(argv[1:] if command else argv)
    if command == "show":
        from mushin.gate import showing

        show = showing.history if arguments.history else showing.stored
        print("\n".join(show(arguments.baseline, arguments.names)))
        return 0

    from mushin.gate import reports
    from mushin.gate.outcome import exit_code

    targets = _report_targets(arguments)
    given = {
        key.name: vars(arguments)[key.name] for key in fields(Request) if key.name in arguments
    }
    request = Request(**given, reports=tuple(targets.values()))
    with _stdout_to_stderr() if _STDOUT in targets.values() else nullcontext():
        outcomes = _run(request, arguments, updating=command == "update")
    writers = {"JSON": reports.as_json, "JUnit": reports.as_junit, "Markdown": reports.as_markdown}
    for kind, target in targets.items():
        _write(writers[kind](outcomes), target)
    return exit_code(outcomes)


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"mushin gate {command}".strip(),
        description=_PURPOSES[command],
        epilog=None
        if command
        else "Exit codes: 0 pass or new, 1 regression, 2 error. "
        "See also `mushin gate update --help` and `mushin gate show --help`.",
    )
    add = parser.add_argument
    add(
        "--baseline",
        type=Path,
        default=DEFAULT_BASELINE,
        metavar="FILE",
        help="the baseline file (default: %(default)s)",
    )
    add(
        "--bench",
        dest="names",
        action="append",
        default=[],
        metavar="NAME",
        help="only this benchmark; may be repeated",
    )
    if command == "show":
        add("--history", action="store_true", help="list each commit that changed a baseline")
        return parser
    add("path", nargs="?", type=Path, help=f"a folder or a file (default: {DEFAULT_PATH})")
    add("--yes", action="store_true", help="save baselines without asking")
    add("--workers", type=int, metavar="N", help="run this many seeds at once")
    add("--no-progress", dest="progress", action="store_false", help="show no progress bar")
    if command == "update":
        add("--n-seeds", type=int, metavar="N", help="draw this many fresh seeds")
        parser.set_defaults(verbose=False)
    else:
        _add_judging_options(parser)
    return parser


def _add_judging_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-v", "--verbose", action="store_true", help="print the table of slots")
    add("--alpha", type=float, help="the chance of a false alarm (default: 0.05)")
    add("--min-effect", type=float, metavar="SHARE", help="allow a drop of this share, as in 0.01")
    add(
        "--tolerance",
        type=float,
        default=Request.tolerance,
        help="scores this close, relative to their size, are equal (default: %(default)s)",
    )
    add("--all-seeds", action="store_true", help="run every seed, even once the verdict is clear")
    add(
        "--strict",
        action=argparse.BooleanOptionalAction,
        default=os.environ.get("CI", "").lower() not in ("", "0", "false"),
        help="make a missing baseline an error; on where CI is set",
    )
    for flag, kind in _FORMATS.items():
        help_text = f"write a {kind} report to FILE, or else to standard output"
        add(flag, dest=kind, nargs="?", const=_STDOUT, type=Path, metavar="FILE", help=help_text)


def _report_targets(arguments: argparse.Namespace) -> dict[str, Path]:
    """Where each report goes. None may overwrite a benchmark, the baseline or another report."""
    from mushin.gate import baselines

    targets: dict[str, Path] = {}
    taken = {arguments.baseline.resolve()}
    for flag, kind in _FORMATS.items():
        if (target := getattr(arguments, kind, None)) is None:
            continue
        if arguments.path is None and (target.is_dir() or target.suffix == ".py"):
            arguments.path, target = target, _STDOUT  # As in `--json benchmarks/`.
        if target.suffix == ".py" or target.resolve() in taken:
            place = "standard output" if target == _STDOUT else target
            raise UsageError(f"{flag} cannot write to {place}, which is in use. Name another file.")
        if target != _STDOUT and not (target.exists() and not target.is_dir()):
            baselines.require_writable(target)
        taken.add(target.resolve())
        targets[kind] = target
    return targets


def _run(request: Request, arguments: argparse.Namespace, *, updating: bool) -> "list[Outcome]":
    from mushin.gate import lifecycle, reports

    start = time.perf_counter()
    plan = lifecycle.Plan.of(request)
    width = max(map(len, plan.names))
    command = lifecycle.update if updating else lifecycle.gate
    outcomes = []
    for outcome in command(plan, (lambda _: True) if arguments.yes else _ask):
        print(reports.as_text(outcome, width=width, verbose=arguments.verbose), flush=True)
        outcomes.append(outcome)
    totals = reports.totals(outcomes, updating=updating)
    print(f"{'─' * 62}\n{totals}  in {time.perf_counter() - start:.0f}s")
    return outcomes


def _ask(question: str) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep standard output for a report, whatever benchmarks and their workers print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _write(report: str, target: Path) -> None:
    if target == _STDOUT:
        print(report, end="")
        return
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(report, encoding="utf-8")
    except OSError as error:
        raise StoreError(f"Cannot write the report {target}: {error.strerror}.") from error
