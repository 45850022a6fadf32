"""What was said about one key: typed in Hydra's grammar, or given as a Python keyword."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType, RangeSweep, ValueType

from mushin.core.errors import UsageError
from mushin.core.grid import MAX_CELLS
from mushin.engine.config.mistakes import NOT_A_GRID, explained

Path = tuple[str, ...]
"""A place in a config: the parts of a dotted key."""


@dataclass(frozen=True)
class Setting:
    """A key's value, or the values that it is swept over.

    Attributes:
        name: The key, with its package if it has one: `lr`, `model.width`, `model@teacher`.
        values: One value if it is not swept. For a group, names of options.
        swept: Whether it is a dimension.
        kind: Whether it changes, adds or deletes the key.
        typed: Whether it came in Hydra's grammar. Python values are taken as they are.
        is_group: Whether it chooses among a config group's options.
        labels: The labels that the user chose, if any.
        as_config: Whether a dataclass among the values goes into the config field by field.
    """

    name: str
    values: Sequence[Any]
    swept: bool = False
    kind: OverrideType = OverrideType.CHANGE
    typed: bool = False
    is_group: bool = False
    labels: Sequence[Any] | None = None
    as_config: bool = False

    @cached_property
    def path(self) -> Path:
        """The parts of the key."""
        return tuple(self.name.replace("[", ".").replace("]", "").split("."))

    @property
    def deletes(self) -> bool:
        """Whether it is a `~key`."""
        return self.kind is OverrideType.DEL

    @cached_property
    def merges(self) -> bool:
        """Whether it changes only some keys below its own, as a typed dict does."""
        return self.typed and dict in set(map(type, self.values))

    @property
    def is_hydras(self) -> bool:
        """Whether it is about Hydra itself."""
        return self.name.startswith(("hydra.", "hydra/"))

    def covers(self, path: Path) -> bool:
        """Whether `path` is this key, or lies below it."""
        return path[: len(self.path)] == self.path

    def override(self, value: Any) -> Override:
        """One of the values as Hydra's parser would have given it."""
        key, _, package = self.name.partition("@")
        override = Override(self.kind, key, ValueType.ELEMENT, value, package or None)
        try:
            text = override.get_value_element_as_str()
        except (AssertionError, ValueError):  # A Python object, which the grammar cannot spell.
            text = str(value)
        bare = self.deletes and value is None
        override.input_line = override.get_key_element() + ("" if bare else f"={text}")
        return override


def from_override(override: Override, *, is_group: bool) -> Setting:
    """The setting that a parsed override makes."""
    name = override.get_key_element().lstrip("+~")
    swept = override.is_sweep_override()
    values = _swept_values(override, is_group) if swept else [override.value()]
    is_group = is_group and not any(type(value) is dict for value in values)
    if is_group:  # The option in `18.yaml` is typed as a number.
        values = [str(value) if type(value) is int else value for value in values]
    return Setting(name, values, swept, override.type, typed=True, is_group=is_group)


def _swept_values(override: Override, is_group: bool) -> list[Any]:
    line, sweep = override.input_line, override.value()
    if override.is_hydra_override():
        raise UsageError(f"{line}: Hydra's own settings cannot be swept. Give one value.")
    if override.is_delete():
        raise UsageError(f"{line}: a key that is deleted cannot be swept.")
    if override.is_interval_sweep():
        raise UsageError(f"{line}: an interval needs a sweeper that {NOT_A_GRID}")
    if override.value_type is ValueType.GLOB_CHOICE_SWEEP and not is_group:
        raise UsageError(f"{line}: glob is for config groups, and {override.key_or_group} is none.")
    if isinstance(sweep, RangeSweep):
        _check_range(sweep, line)
        values: list[Any] = list(override.sweep_iterator())
    else:
        values = list(override.sweep_iterator(Override._convert_value))
    if not values:
        raise UsageError(f"{line} gives no values.")
    return values


def _check_range(sweep: RangeSweep, line: str | None) -> None:
    if not sweep.step:
        raise UsageError(f"{line}: the step of a range cannot be 0.")
    count = ((sweep.stop or 0) - (sweep.start or 0)) / sweep.step
    if count > MAX_CELLS:
        raise UsageError(f"{line} has {count:,.0f} values; the limit is {MAX_CELLS:,} cells.")


def latest(settings: Iterable[Setting]) -> list[Setting]:
    """As in Hydra, a key that is given twice keeps its first place and takes its last value."""
    return list({(each.kind, each.name): each for each in settings}.values())


def typed_values(name: str, text: str) -> list[Any]:
    """The values that `name=text` gives in Hydra's grammar."""
    with explained():
        override = OverridesParser.create().parse_overrides([f"{name}={text}"])[0]
    return list(from_override(override, is_group=False).values)
