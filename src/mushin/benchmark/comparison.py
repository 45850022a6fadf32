"""The one `compare`: statistics on results, after an evaluation if it is given models."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from mushin.analysis.comparing.comparison import compare as compare_results
from mushin.analysis.comparing.result import BenchmarkResult
from mushin.core.direction import Direction
from mushin.core.errors import UsageError
from mushin.core.names import STEP
from mushin.core.wording import did_you_mean

if TYPE_CHECKING:
    import numpy as np

    from mushin.benchmark.battery import Settings
    from mushin.benchmark.task import Task

STATISTICS = inspect.signature(compare_results).parameters.keys() - {"data", "metrics"}
"""The keywords that go to the statistics as they are."""


def compare(
    methods: Any = None,
    data: Any = None,
    task: "str | Task | None" = None,
    *,
    by: str = "method",
    over: str | None = "seed",
    at: str | float = "final",
    metrics: str | Iterable[Any] | Mapping[str, Any] | None = None,
    reference: Any = None,
    test: str = "auto",
    correction: str = "holm",
    family: str = "table",
    alpha: float = 0.05,
    directions: Mapping[str, Direction] | None = None,
    nan_policy: str = "raise",
    allow_incomplete: bool = False,
    step: str = STEP,
    dims: Sequence[str] | None = None,
    notes: str | Sequence[str] = (),
    rng: "int | np.random.Generator" = 0,
    predict_fn: Callable[[Any, Any], Any] | None = None,
    batch_size: int | None = None,
    **settings: "Unpack[Settings]",
) -> BenchmarkResult:
    """Estimate each method's mean over seeds, and test the differences.

    `compare(results)` takes a Dataset, a DataArray, a tidy DataFrame or `{method: scores}`. Each
    place along any other dimension gets a comparison of its own.
    `compare(methods, data, task)` first evaluates models.

    Args:
        methods: The results; or, with `data`, `{method: [a model for each seed]}`. A model is an
            NNX module, a torch module, a scikit-learn estimator or any callable.
        data: What to evaluate the models on: an `(x, y)` pair or any iterable of batches.
            Without `methods`, the results.
        task: A `Task`, or a name from `list_tasks()`. The default is `"classification"`.
        by: The dimension of the methods.
        over: The dimension of the repetitions. `None` takes a DataFrame's rows as independent
            runs.
        at: Where curves are read: `"final"` (each run's own last step), a step, `"auc"` (the mean
            height over the steps that all runs cover) or `"all"` (a comparison at every step).
        metrics: The names to compare; by default, all. With models, also functions of
            `(outputs, targets)`, NNX metrics and torchmetrics objects, in a list or by name.
        reference: Test only the pairs with this method.
        test: `"auto"` is the paired t-test where two methods have the same seeds, and Welch's
            otherwise. Also `"welch"`, `"paired"` (or `"ttest_rel"`), `"ttest_ind"`,
            `"wilcoxon"`, `"mannwhitney"` and `"permutation"`.
        correction: `"holm"`, `"bonferroni"`, `"fdr_bh"` or `"none"`.
        family: Correct over the whole `"table"`, or within each `"metric"`.
        alpha: The level of the tests. Intervals cover `1 - alpha`.
        directions: `"min"` or `"max"` for metrics whose names mislead.
        nan_policy: For a run whose score is no finite number: `"raise"`, `"omit"`, or `"worst"`,
            which gives it the worst score that any method got.
        allow_incomplete: Leave failed and missing cells out, with a footnote.
        step: The dimension of curves.
        dims: A DataFrame's other columns that tell runs apart, such as `["dataset", "lr"]`.
        notes: Sentences of your own for the footnote.
        rng: Seeds permutation tests that are too large to be exact.
        predict_fn: `(model, x) -> outputs`, in place of calling the model.
        batch_size: How many rows of an `(x, y)` pair a model gets at once.
        **settings: For the task's battery, such as `num_classes` or `ignore_index`.

    Raises:
        IncompleteSweepError: Some cells failed or never ran.

    Example:
        >>> compare(ds).to_latex("table.tex")
        >>> compare({"cnn": cnns, "mlp": mlps}, (x_test, y_test), num_classes=10).summary()
    """
    statistics = {name: value for name, value in locals().items() if name in STATISTICS}
    evaluation = {"predict_fn": predict_fn, "batch_size": batch_size, **settings}
    if methods is None or (data is None and task is None):
        results = data if methods is None else methods
        _refuse_evaluation(results, {"task": task, **evaluation}, statistics)
        return compare_results(results, metrics=metrics, **statistics)  # type: ignore[arg-type]

    from mushin.benchmark.evaluation import check_statistics, judge, models_by_cell, score_models
    from mushin.benchmark.registry import bound_task

    bound = bound_task(task, data, metrics=metrics, **evaluation)
    models = models_by_cell(methods, bound)
    check_statistics(models, bound, statistics)
    return judge(score_models(models, bound), bound.new_battery().standard, statistics)


def _refuse_evaluation(results: Any, options: Mapping[str, Any], known: Iterable[str]) -> None:
    for name in (name for name, value in options.items() if value is not None):
        hint = did_you_mean(name, [*known, "metrics"]) or " With models, also pass data=."
        raise UsageError(f"compare has no use for {name}= on results.{hint}")
    for own in results.values() if type(results) is dict else ():
        first = own[0] if isinstance(own, list | tuple) and own else own
        if callable(first) or hasattr(first, "predict"):
            raise UsageError("To compare models, pass data=: an (x, y) pair, or batches.")
