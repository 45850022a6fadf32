"""Gathering a run's settings from `hydra.sweeper.params`, overrides and keywords."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.core.utils import JobRuntime
from omegaconf import DictConfig

from mushin.core.errors import UsageError
from mushin.engine.config.composer import Composer
from mushin.engine.config.markers import as_axis
from mushin.engine.config.run_settings import launcher_choice, sweeper_lines
from mushin.engine.config.settings import Setting, latest
from mushin.engine.options import RunOptions
from mushin.engine.plan import check_size, without_markers
from mushin.engine.signature import Signature


@dataclass(frozen=True)
class Request:
    """What a run was asked for.

    Attributes:
        settings: Those of the task's config. Where two differ, the later one holds.
        hydra: The `hydra` node.
        hydra_overrides: What was typed about that node.
    """

    settings: list[Setting]
    hydra: DictConfig
    hydra_overrides: list[Override]


def read_request(
    composer: Composer,
    keywords: Mapping[str, Any],
    options: RunOptions,
    signature: Signature,
    *,
    has_configs: bool,
) -> Request:
    """Read overrides and keywords. Only with configs can a keyword choose a group's option."""
    overrides = composer.parse(options.overrides)
    composer.start(overrides)
    composer.appendable = {*signature.names, *keywords}
    settings = [each for each in map(composer.setting, overrides) if not each.is_hydras]
    settings += [
        keyword_setting(name, value, composer if has_configs else None)
        for name, value in keywords.items()
    ]
    for each in settings:
        if each.path[0] == "hydra" or each.is_hydras:
            raise UsageError(
                f"{each.name!r} is Hydra's own. Set its parts by overrides, as in "
                "overrides=['hydra.job.chdir=true']."
            )
    typed = [each for each in overrides if each.is_hydra_override()]
    chosen = composer.parse(launcher_choice(composer, options, typed))
    groups = [each.override(each.values[0]) for each in latest(settings) if each.is_group]
    hydra = composer.whole([*chosen, *typed, *groups]).hydra
    hydra._set_parent(None)
    for name in hydra.job.env_copy:  # Workers inherit these, and some are credentials.
        del hydra.job.env_set[name]
    if hydra.job.name == JobRuntime().get("name"):
        hydra.job.name = signature.task
    from_file = [composer.setting(each) for each in composer.parse(sweeper_lines(hydra))]
    for each in (each for each in from_file if each.is_hydras):
        raise UsageError(f"hydra.sweeper.params has {each.name}. Set that beside it instead.")
    settings = latest([*from_file, *settings])
    check_size({each.name: len(each.values) for each in settings if each.swept})
    return Request(settings, hydra, typed)


def keyword_setting(name: str, value: Any, composer: Composer | None = None) -> Setting:
    """The setting of a Python value or `multirun`. Texts choose options if `name` is a group."""
    values, labels = (axis := as_axis(value)) or ([value], None)
    check_size({name: len(values)})
    values = without_markers(name, values)
    is_group = composer is not None and composer.is_group(name) and any(map(_is_choice, values))
    if is_group and not all(map(_is_choice, values)):
        raise UsageError(
            f"{name!r} is a config group, and is given both names of options and other values. "
            "Give only one kind."
        )
    return Setting(name, values, axis is not None, is_group=is_group, labels=labels)


def _is_choice(value: Any) -> bool:
    return type(value) is str or (type(value) is list and set(map(type, value)) == {str})
