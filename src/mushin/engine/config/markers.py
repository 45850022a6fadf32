"""The markers that tell an axis from a value that is a list."""

from collections.abc import Iterable, Mapping
from typing import Any, Never

import hydra_zen
from hydra_zen import hydra_list

from mushin.core.errors import UsageError
from mushin.core.grid import MAX_CELLS

__all__ = ["as_axis", "hydra_list", "multirun", "unmarked"]


class multirun(hydra_zen.multirun[Any]):
    """The values to sweep a parameter over. They become a dimension of the Dataset.

    Args:
        values: Any Python values, or a dict from the label to show to the value to pass.

    Attributes:
        labels: The dict's keys, if one was given.

    Example:
        >>> experiment.run(
        ...     method=multirun({"adam": optax.adam, "sgd": optax.sgd}),
        ...     seed=multirun(range(5)),
        ... )
    """

    def __init__(self, values: Iterable[Any] | Mapping[Any, Any] = (), *more: Never) -> None:
        if more:
            raise UsageError(f"multirun takes one list. Write multirun({[values, *more]!r}).")
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise UsageError(
                f"multirun takes a list of values, but got {values!r}. "
                f"For an axis of one value, write multirun([{values!r}])."
            )
        if isinstance(values, range) and values[MAX_CELLS:]:
            count = (values[-1] - values[0]) // values.step + 1
            raise UsageError(f"{values} has {count:,} values; the limit is {MAX_CELLS:,} cells.")
        self.labels = list(values) if isinstance(values, Mapping) else None
        items = values.values() if isinstance(values, Mapping) else values
        if isinstance(values, set | frozenset):  # Their order changes from process to process.
            items = sorted(
                values, key=lambda v: (0, v) if type(v) in (int, float) else (1, repr(v))
            )
        # One past the limit is enough for the plan to refuse an endless generator.
        super().__init__([item for item, _ in zip(items, range(MAX_CELLS + 1), strict=False)])


def as_axis(value: Any) -> tuple[list[Any], list[Any] | None] | None:
    """The values of a `multirun`, ours or hydra-zen's, and their labels if it has any."""
    if not isinstance(value, hydra_zen.multirun):
        return None
    return value.data, getattr(value, "labels", None)


def unmarked(value: Any) -> Any:
    """A `hydra_list` as the list that it stands for; any other value as it is."""
    return list(value) if isinstance(value, hydra_list) else value
