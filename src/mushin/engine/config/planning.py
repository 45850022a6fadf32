"""The one way from a task, its keywords, its options and its configs to a plan."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from hydra.core.utils import env_override

from mushin.core.scalars import PLAIN
from mushin.engine.config.detaching import detached
from mushin.engine.config.markers import as_axis, multirun
from mushin.engine.config.sources import Configs
from mushin.engine.driver import Driver
from mushin.engine.fingerprint.content import is_config
from mushin.engine.options import RunOptions
from mushin.engine.plan import Plan, plan_sweep
from mushin.engine.signature import Signature


@dataclass(frozen=True)
class PlannedRun:
    """A plan and how to run it.

    Attributes:
        plan: What to run.
        options: The run options, with what Hydra's own settings say of them.
        environment: The variables to set while it runs.
    """

    plan: Plan
    options: RunOptions
    environment: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def surroundings(self, driver: Driver) -> Iterator[None]:
        """The block to run `driver` in. Workers that start in it inherit the environment."""
        with env_override(dict(self.environment)):
            yield
        # A cell does this as it starts, but those under `jit` do not know their run.
        if self.options.jit and (save := getattr(self.plan.arguments, "save_configs", None)):
            for run in driver.results.runs[-1:] if not self.options.dry_run else ():
                save(run.path)


def plan_run(
    task: Callable[..., Any],
    keywords: Mapping[str, Any],
    options: RunOptions,
    configs: Configs,
    pre_task: Callable[..., Any] | None = None,
) -> PlannedRun:
    """Plan a run. Hydra composes only if there are configs, overrides or dotted keywords."""
    keywords = _standing_alone(keywords, Signature.of(task))
    configs = replace(configs, config=detached(configs.config, ()))
    is_dotted = any("." in name for name in keywords) and not Signature.of(task).takes_any
    if configs or options.overrides or is_dotted or pre_task is not None:
        from mushin.engine.config.configured import plan_configured

        return PlannedRun(*plan_configured(task, keywords, options, configs, pre_task))
    return PlannedRun(plan_sweep(task, keywords), options)


def _standing_alone(keywords: Mapping[str, Any], signature: Signature) -> dict[str, Any]:
    """`keywords`, in which parts of a running app's config no longer need the rest of it."""
    names, alone = {*keywords, *signature.defaults}, {}
    for name, value in keywords.items():
        values, labels = as_axis(value) or ((), None)
        if not PLAIN.issuperset(map(type, values)) and any(map(is_config, values)):
            value = multirun([detached(each, names) for each in values])
            value.labels = labels
        alone[name] = detached(value, names)
    return alone
