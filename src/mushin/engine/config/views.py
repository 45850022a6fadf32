"""A sweep's configs for people to read: `--cfg`, `--help`, and a workflow's `cfgs` and `jobs`."""

from collections.abc import Callable, Sequence
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, OmegaConf

from mushin.core.errors import UsageError
from mushin.core.grid import Grid
from mushin.engine.config.binding import CellConfig, ConfigArguments
from mushin.engine.config.composer import composing
from mushin.engine.config.configured import plan_configured
from mushin.engine.config.mistakes import explained
from mushin.engine.config.saving import as_yaml
from mushin.engine.config.settings import Setting
from mushin.engine.config.sources import Configs
from mushin.engine.config.trees import as_node, tree_of
from mushin.engine.options import RunOptions
from mushin.engine.plan import Plan
from mushin.engine.secrets import Scrubber


def config_of(plan: Plan, cell: int) -> DictConfig:
    """A cell's config, unresolved."""
    if isinstance(plan.arguments, ConfigArguments):
        return CellConfig(plan.arguments, cell).config
    values, grid = plan.arguments.values, plan.grid  # type: ignore[attr-defined]
    return _config({e.name: values[e.name][grid.positions(e, cell)] for e in grid.parameters})


def labelled_config(grid: Grid, cell: int) -> DictConfig:
    """A stored cell's labels as a config."""
    return _config(grid.config_at(cell))


def _config(values: dict[str, Any]) -> DictConfig:
    nodes = {name: as_node(value) for name, value in values.items()}
    return OmegaConf.create(nodes, flags={"allow_objects": True})


def job_of(
    task: str, labels: dict[str, Any], config: DictConfig, folder: str | None, outcome: Any
) -> JobReturn:
    """A cell as Hydra reports a job. `outcome` is its results, an exception, or `None`."""
    overrides = [str(Setting(k, ()).override(v).input_line) for k, v in labels.items()]
    job = JobReturn(overrides, config, working_dir=folder, task_name=task)
    if outcome is not None:
        job.status = JobStatus.FAILED if isinstance(outcome, Exception) else JobStatus.COMPLETED
        job.return_value = outcome
    return job


def shown_config(
    task: Callable[..., Any],
    options: RunOptions,
    configs: Configs,
    *,
    part: str,
    resolve: bool,
    package: str | None,
) -> str:
    """The first cell's config as YAML: its `job` part, its `hydra` part, or `all`."""
    plan, _, _ = plan_configured(task, {}, options, configs, None, checked=False)
    assert isinstance(plan.arguments, ConfigArguments)
    own = CellConfig(plan.arguments, 0)
    parts = [own.config] * (part != "hydra") + ([own.hydra()] if part != "job" else [])
    tree: Any = {}
    with own.inspected(), explained("Cannot resolve the config"):
        for each in parts:
            tree |= OmegaConf.to_container(each, resolve=True) if resolve else tree_of(each)
    for key in package.split(".") if package else ():
        if type(tree) is not dict or key not in tree:
            raise UsageError(f"The config has no package {package!r}.")
        tree = tree[key]
    axes = ", ".join(axis.name for axis in plan.grid.axes)
    heading = f"# The first of {plan.grid.size:,} cells, which differ in {axes}.\n" if axes else ""
    return heading + as_yaml(tree, plan.scrub)


def described_configs(
    task: Callable[..., Any], configs: Configs, overrides: Sequence[str]
) -> tuple[dict[str, tuple[Any, list[str]]], list[str], str]:
    """Each group's chosen and possible options; the config's keys; and the config as YAML."""
    with composing(configs, configs.folders(task)) as composer:
        parsed = composer.parse(overrides)
        composer.start(parsed)
        chosen = [each for each in map(composer.setting, parsed) if each.is_group]
        tree = tree_of(composer.whole([each.override(each.values[0]) for each in chosen]))
        choices = tree.pop("hydra")["runtime"]["choices"]
        names = [name for name in composer.groups() if not name.startswith("hydra")]
        groups = {n: (choices.get(n), composer.options(n)) for n in [*names, "hydra/launcher"]}
    return groups, list(tree), as_yaml(tree, Scrubber({})) if tree else ""
