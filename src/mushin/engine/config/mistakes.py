"""Hydra's, OmegaConf's and YAML's errors as one line that names the cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from mushin.core.errors import MushinError, UsageError
from mushin.core.wording import did_you_mean

NOT_A_GRID = (
    "picks its values one after another, so they make no grid and no Dataset. "
    "List the values, as in lr=1e-4,1e-3,1e-2; to try a random part of a grid, use sample."
)
_LAUNCHER_EXTRAS = {"joblib": "joblib", "submitit_local": "submitit", "submitit_slurm": "submitit"}
_NOISE = re.compile(r"\s*(full_key:|object_type=|reference_type=|See https?://)")


@contextmanager
def explained(about: str = "", *, unless: type[Exception] = MushinError) -> Iterator[None]:
    """Raise a config's mistake as a `UsageError` that starts with `about`."""
    try:
        yield
    except (MushinError, unless):
        raise
    except (HydraException, OmegaConfBaseException, YAMLError, ValueError, OSError) as error:
        raise UsageError(f"{about}: {_reason(error)}" if about else _reason(error)) from None


def _reason(error: BaseException) -> str:
    if isinstance(error, MissingConfigException):
        return _missing(error)
    if isinstance(error, OverrideParseException):
        reason = _one_line(error.message).partition(" expecting {")[0]  # The parser's token names.
        return (
            f"Cannot read {error.override!r} ({reason.rstrip('.')}). Write "
            "key=value or key=a,b with no spaces, and put a value with =,:()[]{} or accents in "
            """quotes of its own: "key='a=b'"."""
        )
    cause = error.__cause__
    parts = [error, cause] if isinstance(cause, OmegaConfBaseException) else [error]
    return ": ".join(filter(None, (_one_line(str(each)) for each in parts)))


def _one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.splitlines() if line and not _NOISE.match(line))


def _missing(error: MissingConfigException) -> str:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if group == "hydra/sweeper":
        return f"The sweeper {name!r} {NOT_A_GRID}"
    if group == "hydra/launcher" and name in _LAUNCHER_EXTRAS:
        return f"The launcher {name!r} needs: pip install 'mushin[{_LAUNCHER_EXTRAS[name]}]'."
    if error.options is None:
        folders = re.findall(r"provider=(?:main|command-line), path=(?:file://)?(.*)", str(error))
        return (
            f"There is no config {error.missing_cfg_file!r} in Hydra's store"
            + "".join(f", nor as a .yaml file in {folder}" for folder in folders)
            + ". Check config_path and config_name; a hydra-zen store needs add_to_hydra_store()."
        )
    return (
        f"The group {group!r} has no option {name!r}.{did_you_mean(name, error.options)} "
        f"It has: {', '.join(error.options) or 'none'}."
    )
