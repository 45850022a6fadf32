"""The interface of a metric, and the array handling that metrics share."""

import tempfile
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import IO, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mushin.core.errors import UsageError

Array: TypeAlias = NDArray[Any]


class Metric(Protocol):
    """Scores one model: `update` takes each batch, then `compute` gives the numbers.

    It may also have `check()`, to raise before any model runs if it lacks something.
    """

    @property
    def names(self) -> tuple[str, ...]:
        """The numbers that `compute` gives. NaN among them means "undefined for this data"."""

    def update(self, outputs: Any, targets: Any) -> None:
        """Take in one batch."""

    def compute(self) -> dict[str, float]:
        """The numbers for all batches together."""


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to whatever its dicts, lists and tuples hold."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in tree]
        if hasattr(tree, "_make"):
            return tree._make(items)
        return items if isinstance(tree, list) else tuple(items)
    return function(tree)


def as_array(value: Any) -> Array:
    """A JAX array, a torch tensor, a pandas column or a list as a numpy array."""
    if isinstance(value, Mapping | tuple):
        raise UsageError(
            f"Expected an array, got a {type(value).__name__}. If the model returns several "
            "things, pick one with predict_fn=lambda model, x: ..."
        )
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    array = np.asarray(value)
    # Narrow floats overflow in sums, and numpy does not take bfloat16 for a float.
    return array.astype(np.float32) if array.itemsize < 4 and _is_float(array) else array


def _is_float(array: Array) -> bool:
    return "float" in array.dtype.type.__name__


def as_arrays(tree: Any) -> Any:
    """`tree` with numpy arrays in place of all others, and of its lists of numbers."""
    if isinstance(tree, list) and tree and np.isscalar(tree[0]):
        return np.asarray(tree)
    return map_leaves(lambda leaf: as_array(leaf) if hasattr(leaf, "shape") else leaf, tree)


def without_unit_axes(array: Array) -> Array:
    """`array` without its axes of length one, except the batch axis."""
    return array.reshape(array.shape[:1] + tuple(size for size in array.shape[1:] if size != 1))


def aligned(outputs: Array, targets: Array) -> tuple[Array, Array]:
    """Both in one shape if only unit axes set them apart, as (n, 1) and (n,); else unchanged."""
    if outputs.shape != targets.shape:
        squeezed = without_unit_axes(outputs), without_unit_axes(targets)
        if squeezed[0].shape == squeezed[1].shape:
            return squeezed
    return outputs, targets


def paired(outputs: Any, targets: Any) -> tuple[Array, Array]:
    """Finite outputs and targets of one shape. Nothing is ever broadcast."""
    outputs, targets = aligned(as_array(outputs), as_array(targets))
    if outputs.shape != targets.shape:
        raise UsageError(
            f"Outputs of shape {outputs.shape} do not match targets of shape {targets.shape}. "
            "Check task=, or reshape the outputs in predict_fn."
        )
    require_finite(outputs, "model's outputs")
    require_finite(targets, "targets")
    return outputs, targets


def require_finite(values: Array, what: str) -> None:
    """Refuse NaN and infinity, from which any score would be made up."""
    if not np.isfinite(values).all():
        raise UsageError(f"The {what} hold NaN or infinity, so they cannot be scored.")


def pairs_of(outputs: Any, targets: Any) -> list[tuple[Array, Array]]:
    """A batch as one `paired` stack, or as one per example where a list holds them."""
    if not isinstance(outputs, list) and not isinstance(targets, list):
        return [paired(outputs, targets)]
    if len(outputs) != len(targets):
        raise UsageError(f"The model gave {len(outputs)} outputs for {len(targets)} targets.")
    return [
        paired(as_array(output)[None], as_array(target)[None])
        for output, target in zip(outputs, targets, strict=True)
    ]


class Rows:
    """The rows of many batches, for a metric that needs them all at once.

    Past 16 MB they wait in a temporary file, so that memory does not grow with the number
    of models that are scored side by side.
    """

    def __init__(self) -> None:
        self._parts: list[tuple[np.dtype[Any], tuple[int, ...]]] = []

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.SpooledTemporaryFile(max_size=2**24)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def __bool__(self) -> bool:
        return bool(self._parts)

    def append(self, rows: Array) -> None:
        """Keep a copy of `rows`."""
        if self._parts and rows.shape[1:] != self._parts[0][1][1:]:
            raise UsageError(
                f"This metric needs all batches in one array, but they have the shapes "
                f"{self._parts[0][1]} and {rows.shape}. Pad them to one shape."
            )
        if rows.dtype == object:
            rows = np.array(rows.tolist())
        if rows.dtype == object:
            raise UsageError("Expected an array of numbers or strings, got other objects.")
        self._file.write(rows.tobytes())
        self._parts.append((rows.dtype, rows.shape))

    def array(self) -> Array:
        """All rows, in order."""
        dtypes, shapes = zip(*self._parts, strict=True)
        whole = np.empty(
            (sum(shape[0] for shape in shapes), *shapes[0][1:]), np.result_type(*set(dtypes))
        )
        self._file.seek(0)
        start = 0
        for dtype, shape in self._parts:
            part = whole[start : start + shape[0]]
            raw = self._file.read(part.size * dtype.itemsize)
            part[...] = np.frombuffer(raw, dtype).reshape(shape)
            start += shape[0]
        return whole


class MeanOverExamples:
    """Metrics that score each example alone, then average. Subclasses write `score`."""

    names: tuple[str, ...]

    def __init__(self) -> None:
        self._sums = np.zeros(len(self.names))
        self._count = 0

    def score(self, outputs: Array, targets: Array) -> Array:
        """One row for each example, one column for each name."""
        raise NotImplementedError

    def update(self, outputs: Any, targets: Any) -> None:
        """Take in one batch."""
        for pair in pairs_of(outputs, targets):
            # A perfect or an empty output has an infinite ratio in decibels.
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = self.score(*pair).reshape(-1, len(self.names))
                self._sums += scores.sum(axis=0, dtype=np.float64)
            self._count += len(scores)

    def compute(self) -> dict[str, float]:
        """The means."""
        return dict(zip(self.names, (self._sums / self._count).tolist(), strict=True))
