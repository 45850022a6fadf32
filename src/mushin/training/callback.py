"""`MetricsCallback`."""

import functools
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from mushin.core.errors import ResultError, UsageError
from mushin.core.names import RESERVED_PREFIX, STEP
from mushin.core.scalars import PLAIN, to_numpy, to_plain
from mushin.core.wording import did_you_mean
from mushin.engine.cells import running_cell
from mushin.store.curves import Points, Row, curve_of
from mushin.training import logbook

if TYPE_CHECKING:
    import xarray as xr

MOST_VALUES_A_STEP = 100_000

_IN_A_TRACE = (
    "A MetricsCallback cannot be made or read while JAX traces the code, and the run option jit= "
    "traces the whole task. Under jit=, return the curves as arrays, such as the outputs of "
    "jax.lax.scan: {'step': steps, 'loss': losses}. Otherwise make the callback outside the "
    "jitted function, and only call log inside."
)
_ANOTHER_CELLS = (
    "This MetricsCallback was made outside the running cell, or its cell has ended, so its rows "
    "would mix with another cell's. Make it inside the task, and pass it to jitted functions as "
    "an argument."
)


class MetricsCallback(Mapping[str, "xr.DataArray"]):
    """Collects curves from a training loop, and maps each metric's name to its curve.

    A task can return it, or `{**metrics, "test_accuracy": ...}`. Made inside a task, it also
    stores each row as it comes: `mushin.load` shows the curves of a running, killed or failed
    cell, and a cell that resumes from a checkpoint gets its earlier steps back.

    It is a pytree, so a jitted function can take it as an argument and is compiled only once.

    Args:
        name: A prefix for its metrics, as in `fold1.loss`, where a task has several callbacks.

    Example:
        >>> @mushin.sweep
        ... def experiment(lr, seed):
        ...     metrics = mushin.MetricsCallback()
        ...     for step, batch in enumerate(batches):
        ...         metrics.log(step, loss=train_step(model, optimizer, batch))
        ...     return metrics
    """

    _name: str
    _token: Any  # Only a stand-in has one.
    _copied: Points | None = None

    def __init__(self, name: str = "") -> None:
        if not isinstance(name, str):
            raise UsageError(f"MetricsCallback(name) takes a string, but got {name!r}.")
        self._name = name
        self._book  # noqa: B018  (It opens the cell's file.)

    @functools.cached_property
    def _book(self) -> logbook.Logbook:
        _refuse_trace()
        # Rows that come for an older callback after this are known to be astray.
        logbook.wait_for_compiled_rows()
        book = logbook.Logbook(self._name)
        for name, values in (self._copied or {}).items():
            book.add({STEP: np.array(list(values)), name: np.array(list(values.values()))})
        return book

    def log(self, step: Any, **metrics: Any) -> None:
        """Record metrics at a step, without waiting for the device that computes them.

        It also works inside `jit`, `scan`, `cond` and `grad`.

        Args:
            step: A number; or an array of steps, with a value of each metric for each.
            **metrics: Numbers, small arrays or dicts of them. `None` is left out.
        """
        logged = {STEP: _snapshot(STEP, step)}
        _collect(logged, self._name, metrics, getattr(logged[STEP], "size", 1))
        device = _device_rows()
        tracing = device is not None and device.is_tracing()
        if tracing and self._is_stand_in:
            _check_names(logged)
            device.stage(self._token, logged)  # type: ignore[union-attr]
            return
        book = self._own_book()
        if not book.known_names.issuperset(logged):
            book.known_names.update(_check_names(logged))
        if device is None:
            book.add(logged)
        elif tracing:
            device.stage(book.token, logged)
        else:
            device.send(book, logged)
        book.check()

    def flush(self) -> None:
        """Wait until all that was logged is stored. Reading the callback does so too."""
        _refuse_trace()
        book = self._book
        if book.cell is None and book.compiled and running_cell.get() is not None:
            raise UsageError(_ANOTHER_CELLS)
        book.flush()
        book.check()

    def __getitem__(self, name: str) -> "xr.DataArray":
        import xarray as xr

        self.flush()
        points = self._book.points()
        if name not in points:
            raise KeyError(f"{name!r} was not logged.{did_you_mean(str(name), points)}")
        curve = curve_of(name, points[name])
        return xr.DataArray(curve.values, {STEP: curve.labels[0]}, curve.dims, name)

    def __contains__(self, name: object) -> bool:
        self.flush()
        return name in self._book.points()

    def __iter__(self) -> Iterator[str]:
        self.flush()
        return iter(self._book.points())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True  # For `if metrics: metrics.log(...)`, before the first row too.

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        book = vars(self).get("_book")
        return f"<MetricsCallback of {', '.join(book.points() if book else ()) or 'nothing yet'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy belongs to the cell that first uses it, so a callback can be a sweep's argument.
        points = self._copied or {}
        if "_book" in vars(self):
            self._book.flush()
            points = self._book.points()
        return _copy, (self._name, points)

    @property
    def _is_stand_in(self) -> bool:
        """Whether this is a traced argument, whose callback is known only when the program runs."""
        return "_token" in vars(self) and "_book" not in vars(self)

    def _own_book(self) -> logbook.Logbook:
        book, cell = self._book, running_cell.get()
        if book.closed or (cell is not None and cell is not book.cell):
            raise UsageError(_ANOTHER_CELLS)
        return book


def _copy(name: str, points: Points | None = None) -> MetricsCallback:
    _device_rows()
    callback = object.__new__(MetricsCallback)
    callback._name, callback._copied = name, points
    return callback


def _flatten(callback: MetricsCallback) -> tuple[tuple[Any], str]:
    token = callback._token if callback._is_stand_in else np.int32(callback._book.token)
    return (token,), callback._name


def _unflatten(name: str, children: Any) -> MetricsCallback:
    import jax

    callback = _copy(name)
    [callback._token] = [token] = children
    if isinstance(token, np.generic | np.ndarray | jax.Array):
        is_token = not isinstance(token, jax.core.Tracer) and token.shape == ()
        if is_token and (book := logbook.find(int(token))):
            vars(callback)["_book"] = book
    return callback


def _device_rows() -> ModuleType | None:
    """The part that needs JAX, if the user has imported JAX."""
    return _with_jax() if "jax" in sys.modules else None


@functools.cache
def _with_jax() -> ModuleType:
    import jax

    from mushin.training import device_rows

    jax.tree_util.register_pytree_node(MetricsCallback, _flatten, _unflatten)
    return device_rows


def _refuse_trace() -> None:
    if (device := _device_rows()) and device.is_tracing():
        raise UsageError(_IN_A_TRACE)


def _collect(logged: Row, prefix: str, metrics: Mapping[Any, Any], steps: int) -> None:
    for key, value in metrics.items():
        name = f"{prefix}.{key}" if prefix else str(key)
        if value is None:
            continue
        if type(value) is not float and isinstance(value, Mapping):
            _collect(logged, name, value, steps)
            continue
        if name in logged:
            raise ResultError(f"log got two metrics named {name!r}. Rename one.")
        logged[name] = value = _snapshot(name, value)
        if getattr(value, "size", 0) > MOST_VALUES_A_STEP * steps:
            raise ResultError(
                f"{name!r} has {value.size:,} values, over the limit of {MOST_VALUES_A_STEP:,} "
                "a step. Log a summary, and save the array under mushin.cell_dir()."
            )


def _snapshot(name: str, value: Any) -> Any:
    """`value` as a plain one, a JAX array, or a numpy array that the caller cannot change."""
    if type(value) in PLAIN:
        return value
    jax = sys.modules.get("jax")
    if jax and isinstance(value, jax.Array):
        return value
    if jax and hasattr(value, "__jax_array__"):  # An NNX variable, such as `optimizer.step`.
        return jax.numpy.asarray(value)
    try:
        if jax and isinstance(value, list | tuple):
            leaves = jax.tree.leaves(value)
            if any(isinstance(each, jax.Array) for each in leaves):
                return jax.numpy.array(value)
        array = to_numpy(value)
        return array.copy() if array.ndim and array.dtype.kind in "biufc" else to_plain(value)
    except (TypeError, ValueError):
        raise ResultError(
            f"log takes numbers, arrays and dicts of them, but {name!r} is a "
            f"{type(value).__name__}. Save other objects under mushin.cell_dir()."
        ) from None


def _check_names(logged: Row) -> Row:
    """Refuse at the first step what the sweep would refuse after the last."""
    cell = running_cell.get()
    axes = {axis.name for axis in cell.run.grid.axes} if cell else set()
    for name in logged:
        if name in axes:
            raise ResultError(
                f"The task logs {name!r}, which is also a swept parameter. Rename one, "
                f"as in log(step, current_{name}=...)."
            )
        if not name or name.startswith(RESERVED_PREFIX):
            raise ResultError(f"A metric cannot be named {name!r}. Rename it.")
    return logged
