"""A metric against the size of a perturbation."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from mushin.core.errors import UsageError
from mushin.core.scalars import to_plain
from mushin.engine.config.markers import multirun
from mushin.workflows.metrics import MultiRunMetricsWorkflow

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

_EPSILON = "epsilon"


class RobustnessCurve(MultiRunMetricsWorkflow):
    """Sweeps `epsilon`, the size of a perturbation, and draws a metric against it.

    Example:
        >>> class Noise(RobustnessCurve):
        ...     @staticmethod
        ...     def task(epsilon, seed):
        ...         return {"accuracy": accuracy_with_noise(epsilon, seed)}
        >>> curve = Noise()
        >>> curve.run(epsilon=[0, 0.1, 0.2], seed=multirun(range(5)))
        >>> curve.plot("accuracy")
    """

    def run(self, /, *, epsilon: str | Iterable[float], **keywords: Any) -> None:  # type: ignore[override]
        """Run the task for each `epsilon`: numbers, or a text such as `"0,0.1"` or `"range(4)"`."""
        if isinstance(epsilon, str):
            from mushin.engine.config.settings import typed_values

            epsilon = typed_values(_EPSILON, epsilon)
        is_one = not isinstance(epsilon, Iterable) or getattr(epsilon, "ndim", None) == 0
        sizes = [_size(each) for each in ([epsilon] if is_one else epsilon)]
        super().run(epsilon=multirun(sizes), **keywords)

    def to_xarray(self) -> "xr.Dataset":
        """The results, in rising order of `epsilon`."""
        return super().to_xarray().sortby(_EPSILON)

    def plot(
        self,
        metric: str | None = None,
        ax: "Axes | None" = None,
        group: str | None = None,
        save_filename: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> "Axes":
        """Draw a metric against `epsilon`: the mean over seeds, and a line for each other setting.

        Args:
            metric: By default the first.
            ax: Where to draw; by default in a new figure.
            group: A dimension to draw line by line. Each is, but for `seed`.
            save_filename: Where to save the figure.
            **options: Those of `ds.mushin.plot`.
        """
        from mushin.analysis.labels import require_dimension

        dataset = self.to_xarray()
        if group is not None:
            require_dimension(dataset, group, "group")
        if group == "seed":
            dataset = dataset.rename(seed="seed ")  # Under another name, it is not averaged.
        defaults = {"x": _EPSILON, "log": False if 0 in dataset[_EPSILON] else None}
        axes: Axes = dataset.mushin.plot(metric, ax=ax, **defaults | options)
        if save_filename is not None:
            axes.figure.savefig(save_filename)  # type: ignore[union-attr]
        return axes


def _size(value: Any) -> Any:
    try:
        is_number = type(to_plain(value)) in (int, float)
    except TypeError:
        is_number = False
    if not is_number:
        raise UsageError(f"epsilon takes numbers, as in [0, 0.1, 0.2], but has {value!r}.")
    return value
