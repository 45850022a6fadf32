"""The grid of a sweep with configs. A cell's identity covers every value in its config.

The store knows a cell by one key for each parameter, so each value of the composed configs is
given to one parameter: to the setting that overrides it; else to the swept group that it changes
with; else to the group whose file wrote it; else to its own top-level key. Where a value goes
does not depend on the rest of the grid, so a grid that grows keeps its finished cells.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from omegaconf import OmegaConf

from mushin.core.errors import UsageError
from mushin.core.grid import Parameter
from mushin.engine.config.composer import Composed
from mushin.engine.config.settings import Path, Setting
from mushin.engine.config.targets import names_code, with_code
from mushin.engine.config.trees import CLASS, for_yaml, is_data, leaves_of, nested, tree_of
from mushin.engine.plan import Describer

_CHOICE = "choice of"
_RUN_WIDE = ("launcher", "sweeper", "job.chdir", "job.env_set", "sweep")


@dataclass(frozen=True)
class _Leaves:
    """One template's values by their place: as written, with their code, and who wrote them."""

    written: dict[Path, Any]
    content: dict[Path, Any]
    writers: dict[Path, str | None]


def parameters_of(
    settings: Sequence[Setting], templates: Sequence[Composed], describer: Describer
) -> list[Parameter]:
    """The parameters: those of `settings` in their order, then the rest of the config."""
    groups = {each.name: each for each in settings if each.is_group and not each.deletes}
    groups = _default_groups(templates, {each.name for each in settings if each.is_group}) | groups
    edits = {each.name: each for each in _own_parameters(settings)}
    axes = [each for each in settings if each.is_group and each.swept]
    replaced = [each for each in edits.values() if not each.merges]
    shared = _Shares([_leaves(each, replaced, axes) for each in templates], axes, groups)
    names = dict.fromkeys([each.name for each in settings if each.name in edits | groups])
    parameters = []
    for name in names | dict.fromkeys(groups) | dict.fromkeys(shared.fixed):
        if name in edits:
            if name in groups and groups[name].swept:
                raise UsageError(f"{name} is a swept group, and is given a value too. Drop one.")
            parameters.append(_of_edit(edits[name], shared.content(name), templates, describer))
        elif name in groups:
            parameters.append(_of_group(groups[name], shared, describer))
        else:
            parameters.append(_of_key(name, shared, describer))
    return parameters


def _own_parameters(settings: Sequence[Setting]) -> Iterable[Setting]:
    """The edits that are parameters. Others have left their mark in the templates."""
    edits = [each for each in settings if not each.is_group]
    for at, edit in enumerate(edits):
        replaced = any(later.covers(edit.path) and not later.merges for later in edits[at + 1 :])
        is_late = any(each.swept and each.covers(edit.path) for each in edits[: at + 1])
        if not replaced and (is_late or not (edit.deletes or edit.merges)):
            yield edit


def _default_groups(templates: Sequence[Composed], given: set[str]) -> dict[str, Setting]:
    """The groups that the primary config chooses, the same way for all cells."""
    first = templates[0]
    return {
        group: Setting(group, [first.choices[group]], is_group=True)
        for group, owner in first.owners.items()
        if owner == group and group not in given and first.choices.get(group) is not None
        if all(each.choices.get(group) == first.choices[group] for each in templates)
    }


def _leaves(template: Composed, replaced: Sequence[Setting], axes: Sequence[Setting]) -> _Leaves:
    tree = {key: each for key, each in tree_of(template.config).items() if not _is_markup(key)}
    written = {
        path: value
        for path, value in leaves_of(tree)
        if not any(each.covers(tuple(map(str, path))) for each in replaced)
    }
    content = dict(leaves_of(with_code(tree)))
    writers: dict[Path, str | None] = {}
    for owner, layer in template.layers:
        paths = [path for path, _ in leaves_of(tree_of(layer))]
        if any(owner == axis.name for axis in axes):
            _refuse_run_settings(str(owner), paths)
        writers |= dict.fromkeys(paths, owner)
    for group, owner in template.owners.items():
        if template.choices.get(group) is not None and owner != group:
            place = (_CHOICE, group)
            written[place] = content[place] = template.choices[group]
            writers[place] = owner
    return _Leaves(written, content, writers)


def _is_markup(key: object) -> bool:
    """Whether a top-level key is one that `builds` or a dataclass leaves, and no task gets."""
    return key in ("_target_", "_partial_", "_convert_", "_recursive_", CLASS) or "_zen_" in str(
        key
    )


def _refuse_run_settings(group: str, paths: Iterable[Path]) -> None:
    for key in (".".join(map(str, path)) for path in paths if path[0] == "hydra"):
        if f"{key}.".startswith(tuple(f"hydra.{name}." for name in _RUN_WIDE)):
            raise UsageError(
                f"An option of the swept group {group!r} sets {key}, which holds for a whole run. "
                "Move it to the primary config, or run the options one by one."
            )


class _Shares:
    """Each parameter's share of the templates' values.

    Attributes:
        fixed: By parameter, the places whose value is the same in all cells.
    """

    def __init__(
        self, leaves: Sequence[_Leaves], axes: Sequence[Setting], groups: Mapping[str, Setting]
    ) -> None:
        self._leaves, self._axes = leaves, axes
        self._numbers = np.arange(len(leaves)).reshape([len(axis.values) for axis in axes])
        self.fixed: dict[str, list[Path]] = defaultdict(list)
        self._of_axis: dict[str, dict[Path, list[int]]] = defaultdict(dict)
        for path in dict.fromkeys(path for each in leaves for path in each.written):
            if varying := self._varying(path):
                self._of_axis[axes[varying[0]].name][path] = varying[1:]
                continue
            writers = (each.writers.get(path) for each in leaves)
            owner = next((name for name in writers if name and name in groups), str(path[0]))
            if owner in groups and groups[owner].swept:
                self._of_axis[owner][path] = []
            else:
                self.fixed[owner].append(path)

    def _varying(self, path: Path) -> list[int]:
        texts = [repr(each.written[path]) if path in each.written else "" for each in self._leaves]
        if len(set(texts)) == 1:
            return []
        table = np.array(texts, dtype=object)[self._numbers]
        return [at for at in range(table.ndim) if (table != table.take([0], axis=at)).any()]

    def content(self, name: str) -> dict[Path, Any]:
        """The share of a parameter that is no swept group."""
        return {path: self._leaves[0].content[path] for path in self.fixed.get(name, ())}

    def written(self, name: str) -> dict[Path, Any]:
        """That share as it is written."""
        return {path: self._leaves[0].written[path] for path in self.fixed[name]}

    def of_option(self, group: Setting, position: int) -> dict[Path, Any]:
        """The share of one option of a group."""
        if not group.swept:
            return self.content(group.name)
        owned = self._of_axis[group.name]
        index = [position if axis is group else 0 for axis in self._axes]
        first = self._leaves[self._numbers[tuple(index)]]
        share = {p: first.content[p] for p in first.written if p in owned and not owned[p]}
        return share | {p: self._across(p, index, others) for p, others in owned.items() if others}

    def _across(self, path: Path, index: list[int], others: list[int]) -> dict[str, Any]:
        """The values of a place that also changes with other groups, by their options."""
        values = {}
        for positions in itertools.product(*(range(self._numbers.shape[at]) for at in others)):
            moved = dict(enumerate(index)) | dict(zip(others, positions, strict=True))
            leaves = self._leaves[self._numbers[tuple(moved.values())]]
            options = [(self._axes[at].name, self._axes[at].values[moved[at]]) for at in others]
            values[repr(options)] = [leaves.content[path]] if path in leaves.written else []
        return dict(sorted(values.items()))


def _of_group(group: Setting, shared: _Shares, describer: Describer) -> Parameter:
    contents = [(value, shared.of_option(group, at)) for at, value in enumerate(group.values)]
    labels = ["+".join(each) if isinstance(each, list) else each for each in group.values]
    if len(set(labels)) < len(labels):
        raise UsageError(f"{group.name} has the same option twice: {', '.join(labels)}.")
    parameter = describer.axis(group.name, labels, None, contents)
    if group.labels is not None:
        named = describer.axis(group.name, group.labels, None)
        parameter = replace(parameter, labels=named.labels)
    return replace(parameter, swept=group.swept)


def _of_edit(
    edit: Setting, share: dict[Path, Any], templates: Sequence[Composed], describer: Describer
) -> Parameter:
    parent = tree_of(templates[0].config)
    for key in edit.path[:-1]:
        parent = parent.get(key) if type(parent) is dict else None
    is_path = names_code(edit.path[-1], parent if type(parent) is dict else {})
    contents = None
    if is_path or (edit.typed and not is_data(list(edit.values))):
        contents = [with_code(value, is_path=is_path) for value in edit.values]
    if share or edit.deletes:
        contents = [(each, share, edit.deletes) for each in contents or edit.values]
    if edit.swept:
        return describer.axis(edit.name, edit.values, edit.labels, contents)
    return describer.fixed(edit.name, edit.values[0], contents)


def _of_key(name: str, shared: _Shares, describer: Describer) -> Parameter:
    written, content = nested(shared.written(name)), nested(shared.content(name))
    if list(written) == [name]:
        written, content = written[name], content[name]
    if is_data(written):
        return describer.fixed(name, written)
    label = for_yaml(written)
    if type(label) is dict and "_target_" in label:
        label = OmegaConf.create(label)
    return describer.fixed(name, label, [content])
