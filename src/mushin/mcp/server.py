"""`mushin-mcp`: a read-only MCP server, over stdio, for the sweeps in a folder."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from mushin.core.errors import MushinError, UsageError
from mushin.core.extras import import_extra
from mushin.core.wording import printable


def main(argv: Sequence[str] | None = None) -> int:
    """Serve until the client hangs up."""
    parser = argparse.ArgumentParser(prog="mushin-mcp", description=__doc__.partition(": ")[2])
    parser.add_argument(
        "--root", type=Path, required=True, metavar="DIR", help="nothing outside it is read"
    )
    args = parser.parse_args(argv)
    try:
        _serve(args.root.expanduser().resolve())
    except MushinError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _serve(root: Path) -> None:
    if not root.is_dir():
        raise UsageError(f"There is no folder {root}. Give --root the one that has your sweeps.")
    import_extra("mcp", "mcp")
    from mushin.mcp.serving import Server

    Server(root).run("stdio")
