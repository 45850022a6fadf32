"""A sweep's command line: Hydra's flags, and one for each run option."""

import argparse
import dataclasses
import inspect
import re
import typing
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

from mushin.core.errors import UsageError
from mushin.core.wording import did_you_mean
from mushin.engine.config.sources import CONFIG_NAMES
from mushin.engine.options import OPTION_NAMES, RunOptions

# These two are typed as overrides.
_FLAGGED = tuple(name for name in OPTION_NAMES if name not in ("overrides", "launcher_config"))
_KEYWORD = re.compile(rf"""\b({"|".join(_FLAGGED)})=(True|"[^"]*"|'[^']*')""")
_FLAG_SPELT = re.compile(rf"has no parameter '({'|'.join(_FLAGGED)})'\.( Did you mean '\1'\?)?")


class Parser(argparse.ArgumentParser):
    """Parses a sweep's arguments. A mistake is a `UsageError`."""

    def __init__(self, program: str | None) -> None:
        usage = "%(prog)s [KEY=VALUE[,VALUE...] ...] [FLAGS]"
        super().__init__(program, usage, add_help=False, allow_abbrev=False)
        self.add_argument("overrides", nargs="*", help=argparse.SUPPRESS)
        self._add_run_options()
        add = self.add_argument_group("configs").add_argument
        add("--config-path", "-cp", metavar="DIR", help="A folder of configs, beside the script.")
        add("--config-name", "-cn", metavar="NAME", help="The primary config.")
        add("--config-dir", "-cd", metavar="DIR", help="One more folder of configs.")
        add("--cfg", "-c", choices=("job", "hydra", "all"), help="Show the config; run nothing.")
        add("--resolve", action="store_true", help="With --cfg: resolve interpolations.")
        add("--package", "-p", metavar="KEY", help="With --cfg: show only this part.")
        add("--multirun", "-m", action="store_true", help="Accepted, and not needed.")
        add("--help", "-h", action="store_true", help="Show this.")

    def _add_run_options(self) -> None:
        group = self.add_argument_group("run options")
        hints, purposes = typing.get_type_hints(RunOptions), _purposes()
        for field in dataclasses.fields(RunOptions):
            if field.name in _FLAGGED:
                group.add_argument(
                    _flag(field.name),
                    default=argparse.SUPPRESS,
                    help=purposes.get(field.name, "").replace("%", "%%"),
                    **_reading(hints[field.name]),
                )

    def error(self, message: str) -> NoReturn:
        """Raise what argparse would print."""
        raise UsageError(f"{message}. See --help.")

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        """The arguments, in which flags and overrides may take turns."""
        arguments, unknown = self.parse_known_intermixed_args(argv)
        for flag in (each.partition("=")[0] for each in unknown):
            # Without their dashes, which make any two flags look alike.
            known = [each[2:] for each in self._option_string_actions if each.startswith("--")]
            hint = did_you_mean(flag.lstrip("-"), known).replace("mean '", "mean '--")
            name = flag.lstrip("-").replace("-", "_")
            raise UsageError(
                f"There is no flag {flag}.{hint} A parameter is given as {name}=VALUE."
            )
        return arguments


def options_in(arguments: argparse.Namespace) -> dict[str, Any]:
    """The run options and the configs that were given as flags."""
    names = (*_FLAGGED, *CONFIG_NAMES)
    return {k: v for k, v in vars(arguments).items() if k in names and v is not None}


def with_flags(message: str) -> str:
    """A message that speaks of Python keywords, with flags in their place."""

    def flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        return _flag(name) if value == "True" else f"{_flag(name)} {value.replace(chr(34), '')}"

    def hint(match: re.Match[str]) -> str:
        return f"has no parameter {match[1]!r}. For the run option, write {_flag(match[1])}."

    message = _FLAG_SPELT.sub(hint, _KEYWORD.sub(flag, message)).replace(", --resume", " --resume")
    message = message.replace("=multirun([...])", "=A,B")
    return message.replace("experiment.workflow.failures has", "mushin show has")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _reading(hint: Any) -> dict[str, Any]:
    """How argparse reads an option of this type."""
    kinds = typing.get_args(hint) or (hint,)
    if typing.get_origin(hint) is Literal:
        return {"choices": kinds}
    if typing.get_origin(hint) is Sequence:
        return {"action": "extend", "type": _words, "metavar": "A,B"}
    if bool in kinds:
        return {"action": argparse.BooleanOptionalAction}
    number = next((kind for kind in (int, float) if kind in kinds), None)
    return {"type": number, "metavar": "N"} if number else {"metavar": "TEXT"}


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _purposes() -> dict[str, str]:
    """What the docstring of `RunOptions` says of each."""
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(RunOptions) or "", re.M)
    purposes = {name: " ".join(re.sub('[`"]', "", text).split()) for name, text in entries}
    return purposes | {"launcher": "A Hydra launcher plugin, or a preset under hydra/launcher."}
