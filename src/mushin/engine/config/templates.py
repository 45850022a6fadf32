"""One config for each choice of groups, with all that its cells share applied."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.types import Override, OverrideType, ValueType
from omegaconf import MISSING, AnyNode, DictConfig, Node, OmegaConf, UnionNode, ValueNode
from omegaconf._utils import is_structured_config, type_str
from omegaconf.errors import ValidationError

from mushin.core.errors import UsageError
from mushin.core.scalars import PLAIN
from mushin.core.wording import did_you_mean
from mushin.engine.config.composer import Composed, Composer
from mushin.engine.config.mistakes import explained
from mushin.engine.config.schema import Schema
from mushin.engine.config.settings import Setting
from mushin.engine.config.trees import as_node, as_open_node, is_data, node_at, unlocked
from mushin.engine.signature import Signature


def compose_all(composer: Composer, groups: Sequence[Setting]) -> list[Composed]:
    """A config for each combination of the groups' options. The last group changes fastest."""
    options = [[each.override(value) for value in each.values] for each in groups]
    return [composer.compose(list(choices)) for choices in itertools.product(*options)]


def apply(config: DictConfig, setting: Setting, value: Any) -> None:
    """Give the setting's key one of its values."""
    if setting.typed:
        key, _, package = setting.name.partition("@")
        line = f"{setting.name}={value}"
        override = Override(setting.kind, key, ValueType.ELEMENT, value, package or None, line)
        ConfigLoaderImpl._apply_overrides_to_config([override], config)
    else:
        node = as_open_node(value) if setting.as_config else as_node(value)
        OmegaConf.update(config, setting.name, node, merge=False)


def top_keys(config: DictConfig) -> list[str]:
    """The keys of a config, also those whose value is missing."""
    return list(vars(config)["_content"])


@dataclass(frozen=True)
class Preparation:
    """Lays the task's signature under composed configs, and the settings over them.

    Attributes:
        signature: What the task takes.
        schema: The types of that.
        edits: The settings of values, in order.
        takes_any: Whether any top-level key may be given without a `+`.
    """

    signature: Signature
    schema: Schema
    edits: Sequence[Setting]
    takes_any: bool

    def add_signature(self, config: DictConfig) -> None:
        """Add the keys that the config lacks, and convert what it holds for the task."""
        config._set_flag("allow_objects", True)
        whole = [each.name for each in self.edits if len(each.path) == 1 and not each.deletes]
        below = {each.path[0] for each in self.edits if len(each.path) > 1 or each.merges}
        content = vars(config)["_content"]
        with unlocked(config):
            for name in dict.fromkeys([*self.signature.names, *(whole if self.takes_any else ())]):
                if name not in content and name in below:
                    with explained(f"The default of {name!r} cannot be made a config"):
                        config[name] = as_open_node(self.schema.starting_point(name))
                elif name not in content and name in whole:
                    config[name] = MISSING
                elif type(content.get(name)) is AnyNode and name not in whole:
                    [config[name]] = self.schema.converted(name, [content[name]._value()])

    def apply_checked(self, config: DictConfig, setting: Setting, value: Any) -> None:
        """`apply`, with an error that offers the nearest key."""
        if setting.kind is OverrideType.CHANGE and "@" not in setting.name:
            self._require_key(config, setting)
        with explained(f"Cannot set {setting.name}"):
            apply(config, setting, value)

    def _require_key(self, config: DictConfig, setting: Setting) -> None:
        *above, last = setting.path
        if node_at(config, setting.path) is not None:
            return
        if not above:
            raise UsageError(self.signature.unknown(last, also=top_keys(config)))
        parent = node_at(config, tuple(above))
        if parent is None:
            self._require_key(config, replace(setting, name=".".join(above)))
        elif isinstance(parent, DictConfig) and isinstance(parent._value(), dict):
            known = [str(key) for key in parent._value()]
            raise UsageError(
                f"{'.'.join(above)} has no key {last!r}.{did_you_mean(last, known)} It has: "
                f"{', '.join(known)}. To add one, write the override +{setting.name}=..."
            )


def split_edits(edits: Sequence[Setting]) -> tuple[list[Setting], list[Setting]]:
    """The edits that go into a template, and those that are applied for each cell."""
    early: list[Setting] = []
    late: list[Setting] = []
    for edit in edits:
        for axis in (each for each in late if each.swept and edit.covers(each.path)):
            raise UsageError(
                f"{axis.name} is swept, and then {'~' * edit.deletes}{edit.name} changes it again. "
                "Drop one, or give the sweep last."
            )
        late = [each for each in late if not edit.covers(each.path) or edit.merges]
        is_object = not edit.typed and not _is_simple(edit.values[0])
        is_below = any(each.covers(edit.path) for each in late)
        (late if edit.swept or is_object or is_below else early).append(edit)
    return early, late


def _is_simple(value: Any) -> bool:
    return type(value) in PLAIN and is_data(value) and type(value) is not complex


def with_types(edit: Setting, configs: Sequence[DictConfig], schema: Schema) -> Setting:
    """`edit`, with its values converted by the structured config, or the annotation, they meet."""
    if edit.deletes or edit.merges:
        return edit
    values = list(edit.values)
    nodes = _typed_nodes(node_at(config, edit.path) for config in configs)
    for node in nodes:
        with explained(f"Cannot set {edit.name}"):
            converted = [_converted(node, value, edit.typed) for value in edit.values]
        values = converted if len(nodes) == 1 else values
    if edit.typed and not nodes and len(edit.path) == 1:
        values = schema.converted(edit.name, values)
    places = (node_at(config, edit.path) for config in configs)
    is_declared = any(n is not None and is_structured_config(n._metadata.ref_type) for n in places)
    return replace(edit, values=values, as_config=edit.as_config or is_declared)


def _typed_nodes(nodes: Iterator[Node | None]) -> list[Node]:
    typed = (n for n in nodes if isinstance(n, ValueNode | UnionNode) and type(n) is not AnyNode)
    return list({(type(node), node._metadata.ref_type): node for node in typed}.values())


def _converted(node: Node, value: Any, typed: bool) -> Any:
    if (
        type(value) is node._metadata.ref_type
        or not is_data(value)
        or not (typed or type(value) in PLAIN)
    ):
        return value
    scratch = copy.deepcopy(node)
    scratch._set_parent(None)
    try:
        scratch._set_value(value)
    except ValidationError:
        kind = getattr(node, "enum_type", node._metadata.ref_type)
        choices = f" ({', '.join(kind.__members__)})" if hasattr(kind, "__members__") else ""
        raise ValueError(f"{value!r} is no {type_str(kind)}{choices}.") from None
    return scratch._value()._value() if isinstance(scratch._value(), Node) else scratch._value()
