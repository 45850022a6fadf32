"""Planning a sweep that has configs or overrides."""

import copy
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from omegaconf import MISSING, DictConfig, OmegaConf

from mushin.core.errors import UsageError
from mushin.core.grid import Grid
from mushin.engine.arguments import Arguments
from mushin.engine.config import checks, run_settings
from mushin.engine.config.binding import WHOLE_CONFIG, Call, CellConfig, ConfigArguments
from mushin.engine.config.composer import Composed, composing
from mushin.engine.config.identity import parameters_of
from mushin.engine.config.job_config import register_resolvers
from mushin.engine.config.mistakes import explained
from mushin.engine.config.probing import probed, refuse_varying_environment
from mushin.engine.config.reading import Request, keyword_setting, read_request
from mushin.engine.config.schema import Schema
from mushin.engine.config.settings import Setting
from mushin.engine.config.sources import Configs
from mushin.engine.config.targets import ScriptParts, configs_in, scrubber_for, secrets_of
from mushin.engine.config.templates import (
    Preparation,
    compose_all,
    split_edits,
    top_keys,
    with_types,
)
from mushin.engine.config.trees import is_data, leaves_of, texts_in, tree_of, unlocked
from mushin.engine.options import RunOptions
from mushin.engine.plan import Describer, Plan, check_size
from mushin.engine.signature import Signature, check_name

_NOW = re.compile(r"\$\{now:[^${}]*\}")


@dataclass(frozen=True)
class _Prepared:
    """Templates that hold all that their cells share.

    Attributes:
        templates: One for each combination of the swept groups' options.
        settings: Those that were given, with their types, and then the task's defaults.
        late: The settings that are applied for each cell.
        trees: The templates and the late values, as they are written.
    """

    templates: list[Composed]
    settings: list[Setting]
    late: list[Setting]
    trees: list[Any]


def plan_configured(
    task: Callable[..., Any],
    keywords: Mapping[str, Any],
    options: RunOptions,
    configs: Configs,
    pre_task: Callable[..., Any] | None,
    *,
    checked: bool = True,
) -> tuple[Plan, RunOptions, dict[str, str]]:
    """The plan, the options with Hydra's settings, and the environment variables to set.

    A plan that is only to be looked at need not be `checked`, and may then lack values.
    """
    functions = [task] if pre_task is None else [task, pre_task]
    signatures = [Signature.of(each) for each in functions]
    if pre_task is not None and options.jit:
        raise UsageError("Under jit=, cells run together, so pre_task cannot run before each.")
    with composing(configs, configs.folders(task)) as composer:
        request = read_request(
            composer, keywords, options, _joint(signatures), has_configs=bool(configs)
        )
        templates = compose_all(composer, [each for each in request.settings if each.is_group])
    calls, needs = _calls(signatures, templates, request.settings, configs)
    if not checked:
        needs = replace(needs, defaults=dict.fromkeys(needs.names, MISSING) | {**needs.defaults})
    is_open = needs.takes_any and configs.config is None and configs.config_name is None
    prepared = _prepare(templates, request.settings, needs, takes_any=is_open)
    _check_interpolations(prepared, request, needs, calls)
    secrets = _secrets(prepared)
    describer = Describer(scrubber_for(secrets), signatures[0])
    grid = Grid(tuple(parameters_of(prepared.settings, templates, describer)))
    binder = _binder(prepared, request, grid, Schema(needs), calls[0], secrets)
    binder.pre_task = None if pre_task is None else (pre_task, calls[1])
    checks.check_traceable(options.jit, grid, binder.direct & {*calls[0].names})
    _freeze_time(binder.templates, texts_in([*prepared.trees, tree_of(request.hydra)]))
    options = _take_hydras_settings(binder, request, options)
    refuse_varying_environment(grid, binder)
    if checked:
        grid = probed(grid, binder, describer, elsewhere=options.launcher is not None)
    variables = [describer.fixed(f"env.{k}", v) for k, v in binder.environment.items()]
    grid = Grid((*grid.parameters, *variables))
    return describer.plan(task, grid, binder, *functions[1:]), options, dict(binder.environment)


def _check_interpolations(
    prepared: _Prepared, request: Request, needs: Signature, calls: Sequence[Call]
) -> None:
    texts = list(texts_in(prepared.trees))
    checks.refuse_positions(texts)
    if not any(call.takes_any or call.whole for call in calls):
        checks.refuse_unused(request.settings, needs, [*texts, *texts_in(tree_of(request.hydra))])


def _take_hydras_settings(
    binder: ConfigArguments, request: Request, options: RunOptions
) -> RunOptions:
    """Give `binder` its part of the `hydra` node, and return `options` with the rest."""
    first = CellConfig(binder, 0)
    with first.inspected(), explained("Cannot resolve Hydra's settings"):
        hydra = first.hydra().hydra
        binder.environment = run_settings.job_environment(hydra)
        binder.chdir = bool(hydra.job.chdir)
        if binder.chdir and options.jit:
            raise UsageError("Under jit=, cells have no folders. Drop hydra.job.chdir, or jit.")
        return run_settings.updated_options(options, hydra, request.hydra_overrides)


def _joint(signatures: Sequence[Signature]) -> Signature:
    """What a task and its `pre_task` take between them."""
    first, last = signatures[0], signatures[-1]
    return replace(
        first,
        names=tuple(dict.fromkeys([*first.names, *last.names])),
        defaults={**last.defaults, **first.defaults},
        hints={**last.hints, **first.hints},
    )


def _calls(
    signatures: list[Signature],
    templates: list[Composed],
    settings: list[Setting],
    configs: Configs,
) -> tuple[list[Call], Signature]:
    """What each function takes from a cell, and the keys that they need between them."""
    keys = {*top_keys(templates[0].config), *(each.path[0] for each in settings)}
    # No template has the key of `+key=1,2`, nor that of a Python object.
    added = [each.path[0] for each in settings if not (each.is_group or each.deletes)]
    calls = []
    for each in signatures:
        free = (name for name in WHOLE_CONFIG if name in each.names and name not in keys)
        whole = next((name for name in free if configs and name not in each.defaults), None)
        names = [name for name in each.names if name != whole]
        calls.append(Call([*names, *added] if each.takes_any else names, each.takes_any, whole))
    joint, wholes = _joint(signatures), {call.whole for call in calls}
    return calls, replace(joint, names=tuple(n for n in joint.names if n not in wholes))


def _prepare(
    templates: list[Composed], given: list[Setting], needs: Signature, *, takes_any: bool
) -> _Prepared:
    configs, schema = [each.config for each in templates], Schema(needs)
    edits = [each for each in given if not each.is_group]
    preparation = Preparation(needs, schema, edits, takes_any)
    for config in configs:
        preparation.add_signature(config)
    typed = {}
    for edit in edits:
        check_name(edit.name)
        has_below = any(edit.covers(other.path) and other.path != edit.path for other in edits)
        typed[id(edit)] = with_types(replace(edit, as_config=has_below), configs, schema)
    early, late = split_edits(list(typed.values()))
    for config, edit in itertools.product(configs, early):
        preparation.apply_checked(config, edit, edit.values[0])
    defaults = _defaults(configs, late, preparation)
    check_size({each.name: len(each.values) for each in [*given, *defaults] if each.swept})
    early, more = split_edits(defaults)
    late = [*more, *late]
    for config in configs:
        for edit in early:
            preparation.apply_checked(config, edit, edit.values[0])
        trial = copy.deepcopy(config) if late else config
        for edit in late:
            preparation.apply_checked(trial, edit, edit.values[0])
    settings = [*(typed.get(id(each), each) for each in given), *defaults]
    trees = [tree_of(config) for config in configs]
    for edit in late:
        written = list(edit.values) if edit.typed else list(configs_in(edit.values))
        trees.append({edit.path[-1]: written} if not is_data(written) or edit.merges else {})
    return _Prepared(templates, settings, late, trees)


def _defaults(
    configs: list[DictConfig], late: list[Setting], preparation: Preparation
) -> list[Setting]:
    """Settings for the task's parameters that nothing else gives a value."""
    needs, settings = preparation.signature, []
    given = {each.path[0] for each in late}
    for name in (name for name in needs.names if name not in given):
        lacking = [config for config in configs if name not in top_keys(config)]
        if lacking and name not in needs.defaults:
            raise UsageError(f"{needs.task} needs a value for {name!r}. Give one: {name}=...")
        is_left_open = needs.defaults.get(name) is MISSING
        if len(lacking) == len(configs) and not is_left_open:
            settings.append(keyword_setting(name, needs.defaults[name]))
        for config in lacking:
            with unlocked(config):
                config[name] = MISSING
            if len(lacking) < len(configs) and not is_left_open:  # Other options of a group set it.
                preparation.apply_checked(config, Setting(name, ()), needs.defaults[name])
    return settings


def _secrets(prepared: _Prepared) -> list[str]:
    pairs = [(str(path[-1]), value) for tree in prepared.trees for path, value in leaves_of(tree)]
    for each in prepared.settings:
        values = each.values if str in set(map(type, each.values)) or each.merges else ()
        for value in values:
            pairs += [(path[-1], leaf) for path, leaf in leaves_of({each.name: value})]
    return sorted({secret for name, value in pairs for secret in secrets_of(name, value)})


def _binder(
    prepared: _Prepared,
    request: Request,
    grid: Grid,
    schema: Schema,
    task: Call,
    secrets: list[str],
) -> ConfigArguments:
    edits = [each for each in prepared.settings if not each.is_group]
    last = {each.name: each for each in edits}
    python = {
        name: each.values
        for name, each in last.items()
        if name in grid.strides and _needs_no_config(each)
    }
    changed = {each.path[0] for each in edits if len(each.path) > 1}
    unused = {each.name: range(len(each.keys)) for each in grid.parameters}
    templates = [each.config for each in prepared.templates]
    return ConfigArguments(
        templates,
        [each.choices for each in prepared.templates],
        request.hydra,
        prepared.settings[: len(request.settings)],
        prepared.late,
        grid.strides,
        Arguments(grid, unused | python),
        copied=frozenset(name for name in python if not last[name].typed),
        direct=frozenset(name for name in python if len(last[name].path) == 1) - changed,
        tuples=frozenset(filter(schema.may_hold_tuples, task.names)),
        task=task,
        pre_task=None,
        secrets=secrets,
        script_parts=ScriptParts(prepared.trees),
    )


def _needs_no_config(edit: Setting) -> bool:
    if not edit.typed:
        return not any(True for _ in configs_in([list(edit.values)]))
    is_scalar = {list, tuple, dict}.isdisjoint(map(type, edit.values))
    return is_scalar and not edit.deletes and is_data(list(edit.values))


def _freeze_time(templates: Sequence[DictConfig], texts: Iterable[str]) -> None:
    """As in Hydra, `${now:...}` is the start of the run in every cell."""
    register_resolvers()
    clock = OmegaConf.create(sorted({each for text in texts for each in _NOW.findall(text)}))
    OmegaConf.to_container(clock, resolve=True)
    for template in templates:
        OmegaConf.copy_cache(clock, template)
