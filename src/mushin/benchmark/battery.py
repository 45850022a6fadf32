"""Putting together the metrics that score one model."""

import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any, TypedDict, get_args

from mushin.core.direction import bare_name
from mushin.core.errors import UsageError
from mushin.core.extras import is_instance
from mushin.core.wording import did_you_mean
from mushin.metrics.base import Metric
from mushin.metrics.class_layout import ClassLayout, OutputKind
from mushin.metrics.class_reader import ClassMetric
from mushin.metrics.custom import custom_metric
from mushin.metrics.detection import BoxFormat

Metrics = Mapping[str, Any] | Iterable[Any]


class Settings(TypedDict, total=False):
    """What the built-in batteries can be told. See `docs/evaluation.md`."""

    num_classes: int | None
    ignore_index: int | None
    outputs: OutputKind | None
    channel_axis: int | None
    box_format: BoxFormat
    k: int
    depth: int | None
    data_range: float | None
    sample_rate: int | None


_CLASS_SETTINGS = ("num_classes", "ignore_index", "outputs", "channel_axis")
_OTHER_KEYWORDS = (
    "metrics",
    "predict_fn",
    "batch_size",
    "reference",
    "test",
    "correction",
    "alpha",
    "workers",
    "working_dir",
    "resume",
)
_CHOICES = {"outputs": get_args(OutputKind), "box_format": get_args(BoxFormat)}
_COUNTS = ("num_classes", "k", "depth", "sample_rate", "batch_size")


def check_setting(name: str, value: Any) -> None:
    """Refuse a value that a built-in setting cannot have."""
    if name in _CHOICES and value not in _CHOICES[name]:
        raise UsageError(f"{name} must be one of {_CHOICES[name]}, not {value!r}.")
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if name in _COUNTS and not (whole and value > 0):
        raise UsageError(f"{name} must be a whole number above zero, not {value!r}.")
    if name in ("ignore_index", "channel_axis") and not whole:
        raise UsageError(f"{name} must be a whole number, not {value!r}.")
    if name == "data_range" and not (
        isinstance(value, numbers.Real) and 0 < float(value) < math.inf
    ):
        raise UsageError(f"data_range must be one number above zero, not {value!r}.")


class Battery:
    """Fresh metrics for one model.

    Attributes:
        classes: Whether the targets may be classes.
        standard: The names of the built-in numbers, which are NaN only where undefined.
        has_custom: Whether it has other metrics too.
    """

    def __init__(
        self,
        battery: Callable[..., Metrics] | Metrics,
        chosen: Metrics | None,
        settings: Mapping[str, Any],
    ) -> None:
        offered, unused = _call(battery, settings)
        entries = list(_entries(offered))
        built_in = [metric for _, metric in entries if _is_built_in(metric)]
        layout = _class_layout(built_in, settings)
        self.classes = layout is not None
        for name in unused - {"num_classes", *(_CLASS_SETTINGS if self.classes else ())}:
            known = [*Settings.__annotations__, *_OTHER_KEYWORDS]
            hint = " Check task=." if name in known else did_you_mean(name, known)
            raise UsageError(f"This task has no use for {name}=.{hint}")
        self._parts: list[tuple[Metric, dict[str, str]]] = []
        for name, metric in entries if chosen is None else _chosen(chosen, entries):
            self._add(name, metric, layout)
        if not self._parts:
            raise UsageError("There is no metric to compute: metrics= or the battery is empty.")
        if chosen is not None or not _is_ours(battery):  # It may offer the same objects each time.
            self._parts = [(deepcopy(part) if own else part, own) for part, own in self._parts]
        self.standard = [name for _, names in self._parts for name in names.values()]
        self.has_custom = not all(names for _, names in self._parts)

    def _add(self, name: Any, metric: Any, layout: ClassLayout | None) -> None:
        if not _is_built_in(metric):
            self._parts.append((custom_metric(name, metric, layout), {}))
            return
        getattr(metric, "check", lambda: None)()
        renamed = name if isinstance(name, dict) else {each: each for each in metric.names}
        for known, names in self._parts:
            if known is metric:
                names.update(renamed)
                return
        self._parts.append((metric, renamed))

    def update(self, outputs: Any, targets: Any) -> None:
        """Take in one batch."""
        for metric, _ in self._parts:
            metric.update(outputs, targets)

    def compute(self) -> dict[str, float]:
        """Every chosen number, by name."""
        scores: dict[str, float] = {}
        for metric, names in self._parts:
            values = metric.compute()
            for own in names or values:
                name = names.get(own, own)
                if name in scores:
                    raise _named_twice(name)
                scores[name] = values[own]
        return scores


def _named_twice(name: str) -> UsageError:
    return UsageError(f"Two metrics are named {name!r}. Name them: metrics={{'a': ..., 'b': ...}}.")


def _is_built_in(metric: Any) -> bool:
    return _is_ours(type(metric)) and hasattr(metric, "names")


def _is_ours(maker: Any) -> bool:
    return str(getattr(maker, "__module__", "")).startswith("mushin.metrics.")


def _call(battery: Any, settings: Mapping[str, Any]) -> tuple[Metrics, set[str]]:
    """The battery's metrics, and the settings that it does not take."""
    if not inspect.isroutine(getattr(battery, "func", battery)):
        return battery, set(settings)
    signature = inspect.signature(battery)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    taken = {name: settings[name] for name in settings if takes_any or name in signature.parameters}
    try:
        signature.bind(**taken)
    except TypeError as error:
        raise UsageError(f"The task's battery is {error}. Pass it as a keyword.") from None
    return battery(**taken), set(settings) - set(taken)


def _class_layout(built_in: list[Metric], settings: Mapping[str, Any]) -> ClassLayout | None:
    if not built_in:
        return ClassLayout(**{name: settings[name] for name in _CLASS_SETTINGS if name in settings})
    return next((metric.layout for metric in built_in if isinstance(metric, ClassMetric)), None)


def _entries(metrics: Any) -> Iterator[tuple[str, Any]]:
    """Each metric with its name, opening up the collections of NNX and torchmetrics."""
    if is_instance(metrics, "flax.nnx", "MultiMetric"):
        parts = vars(metrics).items()
        yield from ((name, part) for name, part in parts if hasattr(part, "compute"))
    elif hasattr(metrics, "items"):
        for name, metric in metrics.items():
            grouped = _is_collection(metric)
            yield from _entries(metric) if grouped else [(name, metric)]
    elif isinstance(metrics, Iterable) and not isinstance(metrics, str) and not callable(metrics):
        for metric in metrics:
            yield from _entries(metric)
    elif isinstance(metrics, str):
        yield metrics, metrics
    else:
        plain = getattr(metrics, "func", metrics)
        yield getattr(plain, "__name__", type(plain).__name__).strip("<>"), metrics


def _is_collection(metric: Any) -> bool:
    return is_instance(metric, "flax.nnx", "MultiMetric") or is_instance(
        metric, "torchmetrics", "MetricCollection"
    )


def _chosen(chosen: Metrics, offered: list[tuple[str, Any]]) -> Iterator[tuple[Any, Any]]:
    """`chosen`, with each name replaced by the battery's metric that gives it."""
    known: dict[str, tuple[str, Any]] = {}
    for name, metric in offered:
        for own in metric.names if _is_built_in(metric) else [name]:
            known[bare_name(own)] = own, metric
    seen = set()
    for name, metric in _entries(chosen):
        if name in seen:
            raise _named_twice(name)
        seen.add(name)
        if not isinstance(metric, str):
            yield name, metric
            continue
        if bare_name(metric) not in known:
            raise UsageError(
                f"The task has no metric {metric!r}.{did_you_mean(metric, known)} "
                f"It has: {', '.join(known)}."
            )
        own, found = known[bare_name(metric)]
        name = own if name == bare_name(own) else name
        yield {own: name} if _is_built_in(found) else name, found
