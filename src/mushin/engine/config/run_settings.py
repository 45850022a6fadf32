"""From Hydra's own settings (`hydra.sweep.dir`, `hydra/launcher`, ...) to run options."""

import warnings
from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from mushin.core.errors import UsageError
from mushin.engine.config.checks import refuse_positions
from mushin.engine.config.composer import Composer
from mushin.engine.config.mistakes import NOT_A_GRID
from mushin.engine.config.trees import texts_in, tree_of
from mushin.engine.options import RunOptions

_LAUNCHER = "hydra/launcher"
_BASIC = "hydra._internal.core_plugins."
_DEFAULT_FOLDERS = (
    "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",
)


def launcher_choice(composer: Composer, options: RunOptions, typed: list[Override]) -> list[str]:
    """The override that lets `hydra.launcher.*` and presets apply to the option `launcher`."""
    is_known = isinstance(options.launcher, str) and options.launcher in composer.options(_LAUNCHER)
    is_typed = any(each.key_or_group == _LAUNCHER for each in typed)
    return [f"{_LAUNCHER}={options.launcher}"] if is_known and not is_typed else []


def sweeper_lines(hydra: DictConfig) -> list[str]:
    """The overrides in `hydra.sweeper.params`."""
    if not str(hydra.sweeper.get("_target_")).startswith(_BASIC):
        raise UsageError(f"The sweeper {hydra.runtime.choices['hydra/sweeper']!r} {NOT_A_GRID}")
    params = hydra.sweeper.get("params")
    # Left as they are written: a `${oc.env:KEY}` among them is the cell's to resolve.
    return [f"{key}={value}" for key, value in (tree_of(params) if params else {}).items()]


def updated_options(options: RunOptions, hydra: DictConfig, typed: list[Override]) -> RunOptions:
    """`options` with Hydra's settings. An override beats an option, which beats a file."""
    if hydra.callbacks:
        warnings.warn(f"Hydra's callbacks are not called: {list(hydra.callbacks)}.", stacklevel=2)
    keys = [each.key_or_group for each in typed]
    return options.updated(_folder(options, hydra, keys) | _launcher(options, hydra, keys))


def _folder(options: RunOptions, hydra: DictConfig, typed: Sequence[str]) -> dict[str, Any]:
    for part in ("sweep", "run"):
        if f"hydra.{part}.dir" in typed:
            return {"working_dir": hydra[part].dir}
    for part in ("sweep", "run") if options.working_dir is None else ():
        if tree_of(hydra[part])["dir"] not in _DEFAULT_FOLDERS:
            return {"working_dir": hydra[part].dir}
    return {}


def _launcher(options: RunOptions, hydra: DictConfig, typed: Sequence[str]) -> dict[str, Any]:
    choice = hydra.runtime.choices[_LAUNCHER]
    is_chosen = options.workers != 1 if options.launcher is None else options.launcher != choice
    if is_chosen and _LAUNCHER not in typed:
        return {}
    if str(hydra.launcher._target_).startswith(_BASIC):
        return {"launcher": None, "launcher_config": None} if options.launcher is not None else {}
    name, defaults = _plugin(hydra.launcher._target_, choice)
    prefix = "hydra.launcher."
    typed_keys = {key.removeprefix(prefix).split(".")[0] for key in typed if key.startswith(prefix)}
    changed = {
        # The sweep folder is not known yet, so the launcher fills that in.
        key: value if "hydra.sweep.dir" in str(value) else _resolved(hydra.launcher[key])
        for key, value in tree_of(hydra.launcher).items()
        if key in typed_keys or (key != "_target_" and value != defaults.get(key))
    }
    given = (options.launcher_config or {}) if options.launcher in (None, choice, name) else {}
    settings = changed | dict(given) | {key: changed[key] for key in typed_keys & changed.keys()}
    return {"launcher": name, "launcher_config": settings or None}


def _plugin(target: str, choice: str) -> tuple[str, dict[str, Any]]:
    """The name and the defaults of the plugin that a preset builds on."""
    stored = ConfigStore.instance().repo.get("hydra", {}).get("launcher", {})
    for name, entry in stored.items():
        if entry.node.get("_target_") == target:
            return name.removesuffix(".yaml"), tree_of(entry.node)
    return choice, {}


def _resolved(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def job_environment(hydra: DictConfig) -> dict[str, str]:
    """The variables of `hydra.job.env_set`."""
    refuse_positions(texts_in(tree_of(hydra.job.env_set)))
    return {name: str(value) for name, value in hydra.job.env_set.items()}
