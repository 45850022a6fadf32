"""The `mushin` command. It imports only the subcommand that was asked for."""

import importlib
import sys
from collections.abc import Sequence

from mushin import __version__
from mushin.core.errors import MushinError
from mushin.core.wording import did_you_mean, printable

# `mushin.cli.<name>` has `main(argv) -> int`.
_COMMANDS = {
    "run": "Run a sweep from a Python file, with Hydra's overrides",
    "ls": "List the sweeps under a folder",
    "show": "Show a sweep's results and failures",
    "diff": "Show what differs between two sweeps",
    "compare": "Make a paper's table from a sweep folder, a netCDF file or a CSV",
    "gate": "Fail when benchmarks regress from their baseline",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit code: 2 for a mistake, 130 for Ctrl-C."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: mushin COMMAND [--help] ...\n")
        for command, purpose in _COMMANDS.items():
            print(f"  {command:<9}{purpose}")
        return 0
    if name == "--version":
        print(f"mushin {__version__}")
        return 0
    if name not in _COMMANDS:
        hint = did_you_mean(name, _COMMANDS) or " See mushin --help."
        print(f"error: there is no command {name!r}.{hint}", file=sys.stderr)
        return 2
    try:
        return int(importlib.import_module(f"mushin.cli.{name}").main(rest))
    except MushinError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
