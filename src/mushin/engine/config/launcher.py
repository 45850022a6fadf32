"""A Hydra launcher plugin's name and settings, checked by Hydra. No global state is touched."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from mushin.core.errors import UsageError
from mushin.core.extras import import_extra
from mushin.core.wording import did_you_mean

_SUBMITIT = "hydra_plugins.hydra_submitit_launcher"
_JOBLIB = "hydra_plugins.hydra_joblib_launcher"
_NAME_OF = {
    "hydra._internal.core_plugins.basic_launcher.BasicLauncher": "basic",
    f"{_JOBLIB}.joblib_launcher.JoblibLauncher": "joblib",
    f"{_SUBMITIT}.submitit_launcher.LocalLauncher": "submitit_local",
    f"{_SUBMITIT}.submitit_launcher.SlurmLauncher": "submitit_slurm",
}
_EXTRA_OF = {
    "joblib": (_JOBLIB, "joblib"),
    "submitit_local": (_SUBMITIT, "submitit"),
    "submitit_slurm": (_SUBMITIT, "submitit"),
}


@dataclass(frozen=True)
class Plugin:
    """A launcher, ready to be made.

    Attributes:
        name: The plugin's name, also where a preset of it was asked for.
        node: `hydra.launcher` as plain values, with its interpolations.
        task: The task's name, which is `${hydra.job.name}`.
        settings: The node's values, less `_target_`, resolved but for the folder.
    """

    name: str
    node: dict[str, Any]
    task: str
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    def settings_in(self, folder: Path) -> dict[str, Any]:
        """The settings, where `${hydra.sweep.dir}` is `folder`."""
        config = compose(config_loader(), [])
        self.apply(config, folder)
        settings: Any = OmegaConf.to_container(
            config.hydra.launcher, resolve=True, throw_on_missing=True
        )
        return {name: value for name, value in settings.items() if name != "_target_"}

    def apply(self, config: DictConfig, folder: Path) -> None:
        """Make this the launcher of a composed config."""
        with open_dict(config.hydra):
            config.hydra.launcher = self.node
        config.hydra.job.name = self.task
        config.hydra.sweep.dir = str(folder).replace("${", r"\${")


def config_loader() -> ConfigLoaderImpl:
    """A loader of Hydra's own configs and its plugins', apart from any running app's."""
    return ConfigLoaderImpl(create_config_search_path(None))


def compose(loader: ConfigLoaderImpl, overrides: Sequence[str]) -> DictConfig:
    """A config with nothing but the `hydra` node."""
    return loader.load_configuration(None, list(overrides), RunMode.MULTIRUN, from_shell=False)


def read_launcher(launcher: Any, settings: Any, task: str) -> Plugin:
    """The plugin that `launcher` names, or whose config it is, with `settings` laid over it."""
    given = {} if isinstance(launcher, str | None) else as_dict(launcher, "launcher")
    given |= {} if settings is None else as_dict(settings, "launcher_config")
    loader = config_loader()
    name = _name(launcher, given.get("_target_"), loader)
    node = given if name is None else _laid_over(loader, name, given)
    plugin = Plugin(_NAME_OF.get(node["_target_"], name or node["_target_"]), node, task)
    try:
        resolved = plugin.settings_in(Path())
    except OmegaConfBaseException as error:
        raise UsageError(f"launcher_config: {_first_line(error)}") from error
    if plugin.name == "joblib" and resolved["n_jobs"] == 0:
        raise UsageError("launcher_config: n_jobs must be at least 1, or -1 for one a core.")
    return dataclasses.replace(plugin, settings=resolved)


def _name(launcher: Any, target: str | None, loader: ConfigLoaderImpl) -> str | None:
    """The option of `hydra/launcher` to start from; `None` if the config stands alone."""
    installed = loader.get_group_options("hydra/launcher")
    if isinstance(launcher, str) and launcher in installed:
        return launcher
    name = _NAME_OF.get(target or "", launcher if isinstance(launcher, str) else None)
    if name in _EXTRA_OF:
        import_extra(*_EXTRA_OF[name])
    if name in installed:
        return name
    if target is not None:
        return None
    known = sorted({*installed, *_EXTRA_OF})
    if name is None:
        raise UsageError(f"launcher_config needs a launcher. There are: {', '.join(known)}.")
    hint = did_you_mean(name, known) or f" There are: {', '.join(known)}."
    raise UsageError(f"There is no launcher {name!r}.{hint}")


def _laid_over(loader: ConfigLoaderImpl, name: str, given: dict[str, Any]) -> dict[str, Any]:
    node = compose(loader, [f"hydra/launcher={name}"]).hydra.launcher
    if given.get("_target_", node._target_) != node._target_:
        raise UsageError(f"launcher_config is for {given['_target_']}, but launcher is {name!r}.")
    known = [key for key in node if key != "_target_"]
    for key in given.keys() - {"_target_", *known}:
        hint = did_you_mean(str(key), known) or f" There are: {', '.join(known) or 'none'}."
        if "additional_parameters" in known:
            hint += " Other flags of sbatch go in additional_parameters."
        raise UsageError(f"The {name} launcher has no setting {key!r}.{hint}")
    merged = copy.deepcopy(node)
    for key, value in given.items():
        try:
            OmegaConf.update(merged, key, value, force_add=True)
        except (OmegaConfBaseException, ValueError) as error:
            raise UsageError(f"launcher_config: {key}: {_first_line(error)}") from error
    plain: Any = OmegaConf.to_container(merged)
    return dict(plain)


def as_dict(config: Any, option: str) -> dict[str, Any]:
    """A mapping, a `DictConfig` or a hydra-zen config as a dict."""
    if dataclasses.is_dataclass(config):
        config = OmegaConf.structured(config)
    if isinstance(config, DictConfig):
        raw: Any = OmegaConf.to_container(config)
        return {key: _resolved(config, key, value) for key, value in raw.items()}
    if not isinstance(config, Mapping):
        expected = "a plugin's name or an Executor" if option == "launcher" else "a dict"
        raise UsageError(f"{option} must be {expected}, but is {config!r}.")
    return {key: str(each) if isinstance(each, Path) else each for key, each in config.items()}


def _resolved(config: DictConfig, key: str, raw: Any) -> Any:
    """A value that refers to the config around it. Those that refer to `hydra` wait for the run."""
    if "${" not in str(raw) or "${hydra." in str(raw):
        return raw
    try:
        value = config[key]
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except OmegaConfBaseException as error:
        raise UsageError(f"launcher_config: {key}: {_first_line(error)}") from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".") + "."
