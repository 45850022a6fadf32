"""What one attempt at one cell leaves behind."""

from typing import Any, NamedTuple

import msgspec
from numpy.typing import NDArray


class Array(NamedTuple):
    """A curve or another array that a task returned. Dimensions without labels have `None`."""

    dims: tuple[str, ...]
    values: NDArray[Any]
    labels: tuple[NDArray[Any] | None, ...]


Values = dict[str, Any]
"""A cell's results by name: each a Python scalar or an `Array`."""


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """One line of a journal.

    Attributes:
        cell: The cell's position in the grid of the run that wrote the record.
        seconds: How long the task took.
        values: The results. A failed cell has none.
        error: For a failed cell, the exception's type and message.
        traceback: For a failed cell, where it was raised.
        folder: The cell's folder, relative to the sweep's, if it asked for one.
        tagged: In a journal, whether `values` holds something that JSON has no form for.
    """

    cell: int
    seconds: float
    values: Values
    error: str | None = None
    traceback: str | None = None
    folder: str | None = None
    tagged: bool = False
