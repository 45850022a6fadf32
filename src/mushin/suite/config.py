"""The settings that all tasks of a suite share."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from mushin.core.errors import UsageError
from mushin.core.wording import did_you_mean


# Not frozen: Hydra takes a frozen dataclass for read-only, and refuses overrides.
@dataclass(slots=True)
class BenchmarkConfig:
    """The settings that all tasks of a suite share. It also serves as a Hydra config.

    Attributes:
        seq_lens: The sequence lengths to time.
        batch_sizes: The batch sizes to time.
        n_warmup: Untimed calls after compiling.
        n_measure: Timed calls.
        eval_batches: The most batches that a task scores.
        eval_seq_len: The tokens predicted in each row of such a batch.
        eval_batch_size: The rows of such a batch.
        seed: The seed of a run without `seeds`.

    Example:
        >>> BenchmarkConfig(seq_lens=[128], eval_batches=10)
    """

    seq_lens: list[int] = field(default_factory=lambda: [64, 256])
    batch_sizes: list[int] = field(default_factory=lambda: [1, 8])
    n_warmup: int = 5
    n_measure: int = 100
    eval_batches: int = 50
    eval_seq_len: int = 256
    eval_batch_size: int = 4
    seed: int = 0

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            if name not in ("seq_lens", "batch_sizes"):
                setattr(self, name, whole(name, value, least=name not in ("n_warmup", "seed")))
            elif isinstance(value, Sequence) and not isinstance(value, str) and value:
                setattr(self, name, [whole(f"Each of {name}", size) for size in value])
            else:
                raise UsageError(f"{name} must be a list of sizes, such as [64], not {value!r}.")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "BenchmarkConfig":
        """The config in a dict or a Hydra node. An unknown key is an error.

        Example:
            >>> BenchmarkConfig.from_dict({"n_measure": 20})
        """
        known = [each.name for each in fields(cls)]
        for key in (key for key in values if key not in known):
            raise UsageError(
                f"BenchmarkConfig has no {key!r}.{did_you_mean(str(key), known)} "
                f"It has: {', '.join(known)}."
            )
        return cls(**values)


def whole(name: str, value: Any, *, least: int = 1) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least:d}, not {value!r}.")
    return int(value)
