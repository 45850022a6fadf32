"""`tune_learning_rate`."""

import collections
import functools
import inspect
import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import msgspec
import numpy as np
from numpy.typing import NDArray

from mushin.core.errors import UsageError
from mushin.training.pins import Pin, PinFile
from mushin.training.trial import (
    LossFunction,
    Trial,
    as_batch,
    described,
    digest,
    shapes,
    whole_number,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KIND = "learning_rate"
_WINDOW_DECADES = 0.5


@dataclass(frozen=True)
class LearningRatePin:
    """The outcome of a range test.

    Attributes:
        learning_rate: The suggested rate.
        rates: The rates that were tried, up to where the loss diverged.
        losses: The loss after the update at each.
        pin_path: The pin file.
        searched: False if the file already had the answer.
    """

    learning_rate: float
    rates: NDArray[np.float64] = field(repr=False, compare=False)
    losses: NDArray[np.float64] = field(repr=False, compare=False)
    pin_path: Path
    searched: bool

    def plot(self, path: str | os.PathLike[str] | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the loss against the rate, into `ax` if given, and save the figure to `path`."""
        import matplotlib.pyplot as plt

        if ax is None:
            _, ax = plt.subplots(figsize=(5, 3.2), layout="constrained")
        ax.set(xscale="log", xlabel="learning rate", ylabel="loss")
        if len(self.losses) > 1:
            ax.plot(self.rates, self.losses, color="C0", alpha=0.3, label="each batch")
            smooth = _smoothed(self.rates, self.losses)
            ax.plot(self.rates, smooth, color="C0", label="smoothed")
            low, span = self.losses.min(), smooth[0] - self.losses.min()
            if span > 0:  # The diverged end would flatten the rest.
                ax.set_ylim(low - 0.1 * span, smooth[0] + 0.5 * span)
        chosen = f"chosen: {self.learning_rate:g}"
        ax.axvline(self.learning_rate, color="C1", linestyle="--", label=chosen)
        ax.legend(frameon=False, loc="lower left")
        if path is not None:
            ax.figure.savefig(path, dpi=200)  # type: ignore[union-attr]
        return ax


class _Stored(msgspec.Struct):
    learning_rate: float
    losses: list[float] = []


def tune_learning_rate(
    model: Any,
    optimizer: Callable[[Any], Any],
    loss_fn: LossFunction,
    batches: Iterable[Any],
    *,
    pin_path: str | os.PathLike[str] = "mushin_lr_pin.yaml",
    min_lr: float = 1e-6,
    max_lr: float = 10.0,
    steps: int = 100,
    data_name: str | None = None,
    wrt: Any = None,
    retune: bool = False,
) -> LearningRatePin:
    """Train a copy of the model while the rate rises, and pin a rate at which the loss falls fast.

    The model is left as it is.

    Args:
        model: An NNX module.
        optimizer: Makes an optax optimizer from a learning rate, as `optax.adam` does.
        loss_fn: Takes the model and a batch, and returns the mean loss.
        batches: Training batches. If there are too few, they are repeated. As many are drawn
            with a pin as without, so a loader's later order is the same.
        pin_path: The file that keeps the answer for these settings.
        min_lr: The first rate.
        max_lr: The last rate. The test ends earlier if the loss diverges.
        steps: How many rates to try, one update each.
        data_name: What the pin knows the data by. By default it is the first batch's content, so
            give a name where the order of examples changes.
        wrt: The variables that are trained. By default, `nnx.Param`.
        retune: Search again, and replace the pin.

    Example:
        >>> pin = mushin.tune_learning_rate(model, optax.adam, loss_fn, batches)
        >>> pin.plot("range_test.png")
        >>> tx = optax.adam(pin.learning_rate)
    """
    rates = _rates(min_lr, max_lr, steps)
    trial = Trial(model, loss_fn, wrt)
    _check_optimizer(optimizer, min_lr)
    _check_batches(batches)
    # Bounded twice, as something that wraps an iterator gives nothing the second time.
    epochs = itertools.repeat(batches, 1 if isinstance(batches, Iterator) else len(rates) + 1)
    source = itertools.islice(itertools.chain.from_iterable(epochs), len(rates) + 1)
    first = as_batch(next(source, None))
    if not jax.tree.leaves(first):
        raise UsageError("batches is empty. Give a list, a loader or a fresh iterator of batches.")
    settings = trial.settings() | {
        "optimizer": described(optimizer),
        "batch": shapes(first),
        "data": f"first batch ({digest(first)})" if data_name is None else str(data_name),
        "range": f"{min_lr:g} to {max_lr:g} in {len(rates)} steps",
    }

    def search() -> Pin:
        losses = _range_test(
            trial, optimizer, map(as_batch, itertools.chain([first], source)), rates
        )
        return {_KIND: _suggestion(rates, np.array(losses)), "losses": losses}

    file = PinFile(pin_path, _KIND)
    pin, searched = file.pinned(settings, search, retune=retune)
    collections.deque(source, maxlen=0)  # Training goes on from the same batch, with a pin or not.
    try:
        stored = msgspec.convert(pin, _Stored, strict=False)
    except msgspec.ValidationError as error:
        raise file.damaged(f"{_KIND} is {pin.get(_KIND)!r} ({error})") from error
    if not 0 < stored.learning_rate < math.inf:
        raise file.damaged(f"{_KIND} is {stored.learning_rate}, and must be above 0")
    losses = np.array(stored.losses[: len(rates)])
    return LearningRatePin(stored.learning_rate, rates[: len(losses)], losses, file.path, searched)


def _rates(min_lr: float, max_lr: float, steps: int) -> NDArray[np.float64]:
    if not 0 < min_lr < max_lr < math.inf:
        raise UsageError(f"The range needs 0 < min_lr < max_lr, but is {min_lr} to {max_lr}.")
    return np.geomspace(min_lr, max_lr, whole_number("steps", steps, least=20))


def _check_optimizer(optimizer: Any, rate: float) -> None:
    if hasattr(optimizer, "update") or not callable(optimizer):
        raise UsageError(
            "optimizer must make an optimizer from a rate. Give optax.adam, not optax.adam(1e-3); "
            "or a function such as lambda lr: optax.sgd(lr, momentum=0.9)."
        )
    if not hasattr(optimizer(rate), "update"):
        raise UsageError("optimizer(rate) must return an optax optimizer.")
    try:
        jax.eval_shape(lambda traced: hasattr(optimizer(traced), "update"), rate)
    except jax.errors.ConcretizationTypeError as error:
        raise UsageError(
            "optimizer(rate) needs the rate as a Python number, as some schedules do, and the test "
            "traces it. Leave the schedule out, as in lambda lr: optax.adam(lr)."
        ) from error


def _check_batches(batches: Any) -> None:
    of_arrays = isinstance(batches, tuple) and any(hasattr(each, "shape") for each in batches)
    if of_arrays or isinstance(batches, Mapping) or inspect.isfunction(batches):
        raise UsageError(
            f"batches must give batch after batch, but is a {type(batches).__name__}. "
            "Give a list, a loader or an iterator; for one batch, [batch]."
        )


def _range_test(
    trial: Trial, optimizer: Callable[[Any], Any], batches: Iterator[Any], rates: NDArray[Any]
) -> list[float]:
    """The loss after each update, on the batch that comes next, until it diverges."""

    @functools.partial(jax.jit, donate_argnums=2)
    def step(rate: Any, state: Any, moments: Any, batch: Any) -> tuple[Any, Any, Any]:
        tx = optimizer(rate)
        moments = jax.tree.map_with_path(_with_new_rate, moments, tx.init(state[0]))
        return trial.step(tx, state, moments, batch)

    # Copied, as some optimizers keep the parameters themselves, which must not be donated.
    moments = jax.tree.map(jax.numpy.copy, optimizer(float(rates[0])).init(trial.state[0]))
    state, losses = trial.state, []
    for rate, batch in zip([*map(float, rates), 0.0], batches, strict=False):
        state, moments, loss = step(rate, state, moments, batch)
        losses.append(float(f"{float(loss):.6g}"))
        if not math.isfinite(losses[-1]):
            return losses[1:-1]
        if _has_diverged(losses):
            return losses[1:]
    if len(losses) <= len(rates):
        raise UsageError(
            f"batches ran out after {len(losses)}, and the test needs {len(rates) + 1}. "
            "Give a list or a loader, which can be repeated, or fewer steps."
        )
    return losses[1:]


def _with_new_rate(path: Any, kept: Any, fresh: Any) -> Any:
    """An optimizer from `optax.inject_hyperparams` reads the rate from its state."""
    return fresh if ".hyperparams[" in jax.tree_util.keystr(path) else kept


def _has_diverged(losses: list[float]) -> bool:
    start, spread = np.mean(losses[:10]), np.ptp(losses[:10])
    scale = max(abs(start), start - min(losses), spread)
    return len(losses) > 10 and bool(np.median(losses[-3:]) > start + 3 * scale)


def _smoothed(rates: NDArray[Any], losses: NDArray[Any]) -> NDArray[np.float64]:
    """A centred mean, which unlike a running one does not shift the curve to higher rates."""
    half = max(1, round(_WINDOW_DECADES / 2 / math.log10(rates[1] / rates[0])))
    half = min(half, max(1, len(rates) // 10))
    return np.array([losses[max(0, at - half) : at + half + 1].mean() for at in range(len(losses))])


def _suggestion(rates: NDArray[Any], losses: NDArray[Any]) -> float:
    """The rate at which the loss has made half of its whole fall."""
    if len(losses) < 10:
        raise UsageError(
            f"The loss was not finite after {len(losses)} updates, at a rate of "
            f"{rates[len(losses)]:.2g}. Check loss_fn and the data, or lower min_lr."
        )
    smooth = _smoothed(rates[: len(losses)], losses)
    lowest = int(smooth.argmin())
    start = losses[: max(3, min(lowest // 4, 10))].mean()
    noise = np.median(np.abs(np.diff(losses[: max(10, lowest)])))
    if not start - smooth[lowest] > 2 * noise:
        raise UsageError(
            f"The loss did not fall clearly between the rates {rates[0]:.2g} and "
            f"{rates[len(losses) - 1]:.2g}: it began at {start:.4g}, reached {smooth[lowest]:.4g}, "
            f"and varies by {noise:.2g} from batch to batch. Nothing was pinned. Try another "
            "range, more steps or larger batches."
        )
    if lowest >= len(rates) - 2:
        warnings.warn(
            f"The loss was still falling at max_lr={rates[-1]:g}. A higher rate may be better.",
            stacklevel=5,
        )
    above = np.flatnonzero(smooth[:lowest] > (start + smooth[lowest]) / 2)
    return float(f"{rates[above[-1] + 1 if len(above) else lowest]:.2g}")
