"""Running a sweep from a command line, for `experiment.main()` and `mushin run`."""

import argparse
import contextlib
import inspect
import logging
import os
import shlex
import sys
import textwrap
import traceback
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from mushin.core.errors import LaunchError, MushinError, ResultError
from mushin.core.wording import counted, describe_cell, printable
from mushin.engine.fingerprint.project import is_project_file
from mushin.engine.labels import label_of
from mushin.engine.secrets import HIDDEN, is_secret
from mushin.engine.signature import Signature
from mushin.workflows.flags import Parser, options_in, with_flags

if TYPE_CHECKING:
    import xarray as xr

    from mushin.workflows.base import BaseWorkflow
    from mushin.workflows.decorator import Sweep

_FAILED, _MISTAKE, _INTERRUPTED = 1, 2, 130
_MOST_FAILURES = 3
_GRAMMAR = """\
overrides:
  lr=0.1                set a value, or choose a group's option
  lr=1e-3,1e-2          sweep it; also 'seed=range(5)' and 'model=glob(*)'
  model.width=64        set a key inside a config; +key=1 adds one, '~key' deletes one
  hydra/launcher=NAME   run elsewhere, with hydra.launcher.KEY=VALUE"""


def run_command(
    sweep: "Sweep[..., Any]", argv: Sequence[str], program: str | None = None
) -> tuple[int, "xr.Dataset | None"]:
    """Do what `argv` asks. Returns the exit code, and the Dataset if the sweep ran."""
    parser = Parser(program)
    try:
        arguments = parser.read(argv)
        overrides = [*sweep.run_options.overrides, *arguments.overrides]
        sweep = sweep.options(**options_in(arguments), overrides=overrides)
        if arguments.help or arguments.cfg:
            print(printable(_help(sweep, parser) if arguments.help else _config(sweep, arguments)))
            return 0, None
        return _run(sweep)
    except MushinError as error:
        _say(f"error: {with_flags(str(error))}")
        return _MISTAKE, None


def _say(text: str) -> None:
    sys.stdout.flush()
    print(printable(text), file=sys.stderr)


def _run(sweep: "Sweep[..., Any]") -> tuple[int, "xr.Dataset | None"]:
    workflow, code = sweep._new_workflow(), 0
    try:
        with _logging_shown(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"(?s).*To finish, run with")  # `_report` says it.
            workflow.run()
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except Exception as error:
        if not _has_started(workflow):
            raise
        code = _FAILED
        _say(_explanation(workflow, error))
    if not _has_started(workflow):
        return code, None
    dataset = workflow.to_xarray()
    _report(workflow, dataset, list_failures=not code)
    return code or (_FAILED if workflow.failures else 0), dataset


def _has_started(workflow: "BaseWorkflow") -> bool:
    return workflow._driver is not None and workflow._driver._run is not None


def _explanation(workflow: "BaseWorkflow", error: Exception) -> str:
    """Why the sweep stopped: the user's part of a cell's traceback, if a cell stopped it."""
    assert workflow._driver is not None
    failures = workflow.failures
    is_a_cells = any(note.startswith("In the cell") for note in getattr(error, "__notes__", ()))
    if failures and is_a_cells and not isinstance(error, ResultError | LaunchError):
        cell = describe_cell(failures[0]["params"])
        return f"{failures[0]['traceback']}{cell and f'In the cell {cell}.'}".rstrip()
    if isinstance(error, MushinError):
        return f"error: {with_flags(str(error))}"
    return workflow._driver.plan.scrub("".join(traceback.format_exception(error)))


def _report(workflow: "BaseWorkflow", dataset: "xr.Dataset", *, list_failures: bool) -> None:
    from mushin.analysis.looking.overview import overview

    completed = workflow._results.completed()
    if completed.any():
        print(overview(dataset), end="\n\n")
    print(printable(f"Results are in {_short(workflow.working_dir)}"))
    failures = workflow.failures
    for each in failures[:_MOST_FAILURES] if list_failures else ():
        _say(": ".join(filter(None, ("failed", describe_cell(each["params"]), each["error"]))))
    if not completed.all():
        folder = shlex.quote(_short(workflow.working_dir))
        left = completed.size - completed.sum() - len(failures)
        again = "fix the cause and run again" if failures else "run again"
        is_sample = workflow._driver is not None and workflow._driver.options.sample
        _say(
            f"Of {counted(completed.size, 'cell')}, {len(failures):,} failed and {left:,} did not "
            f"run. To finish, {again}{' without --sample and' if is_sample else ''} "
            f"with --working-dir {folder} --resume"
        )


def _short(folder: "os.PathLike[str]") -> str:
    relative = os.path.relpath(folder)
    return os.fspath(folder) if relative.startswith(os.pardir) else relative


@contextlib.contextmanager
def _logging_shown() -> Iterator[None]:
    """As under Hydra, the project's `log.info` shows, unless it has set up logging itself."""
    root = logging.getLogger()
    if root.handlers:
        yield
        return
    handler, level = logging.StreamHandler(sys.stdout), root.level
    handler.setFormatter(logging.Formatter("[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"))
    handler.addFilter(lambda each: each.levelno > logging.INFO or is_project_file(each.pathname))
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)


def _config(sweep: "Sweep[..., Any]", arguments: argparse.Namespace) -> str:
    from mushin.engine.config.views import shown_config

    return shown_config(
        sweep.task,
        sweep.run_options,
        sweep.configs,
        part=arguments.cfg,
        resolve=arguments.resolve,
        package=arguments.package,
    ).rstrip()


def _help(sweep: "Sweep[..., Any]", parser: Parser) -> str:
    from mushin.engine.config.views import described_configs

    signature = Signature.of(sweep.task)
    groups, keys, config = described_configs(sweep.task, sweep.configs, sweep.run_options.overrides)
    usage, _, flags = parser.format_help().partition("\n\n")
    parameters = [
        f"  {name:<21} {_about(name, signature, from_config=name in keys)}"
        for name in signature.names
    ]
    options = [
        f"  {name:<21} " + ", ".join(f"{each} (default)" if each == chosen else each for each in of)
        for name, (chosen, of) in groups.items()
    ]
    sections = [
        usage,
        (inspect.getdoc(sweep.task) or "").partition("\n\n")[0],
        "\n".join([f"parameters of {signature.task}:", *parameters]) if parameters else "",
        "\n".join(["groups:", *options]),
        config and "config:\n" + textwrap.indent(config.rstrip(), "  "),
        _GRAMMAR,
        flags.rstrip(),
    ]
    return "\n\n".join(filter(None, sections))


def _about(name: str, signature: Signature, *, from_config: bool) -> str:
    hint = signature.hints.get(name, Any)
    kind = "" if hint is Any else f"{hint.__name__ if isinstance(hint, type) else hint}, "
    if from_config:
        return f"{kind}from the config"
    if name not in signature.defaults:
        return f"{kind}required"
    default = signature.defaults[name]
    label = HIDDEN if is_secret(name, default) else label_of(default, key="").removesuffix("#")
    return f"{kind}default {label}"
