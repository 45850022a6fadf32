"""Compare results, or evaluate models on a task and compare them.

Example:
    >>> from mushin.benchmark import compare
    >>> compare({"cnn": cnns, "mlp": mlps}, (x_test, y_test), "classification").summary()
"""

from typing import TYPE_CHECKING

from mushin.core.lazy import lazy_exports

if TYPE_CHECKING:
    from mushin.analysis.comparing.result import BenchmarkResult as BenchmarkResult
    from mushin.benchmark.comparison import compare as compare
    from mushin.benchmark.evaluation import evaluate as evaluate
    from mushin.benchmark.registry import get_task as get_task
    from mushin.benchmark.registry import list_tasks as list_tasks
    from mushin.benchmark.registry import register_task as register_task
    from mushin.benchmark.study import Study as Study
    from mushin.benchmark.task import Task as Task
    from mushin.core.errors import IncompleteSweepError as IncompleteSweepError

# Imported on first use, so that comparing a Dataset waits for neither the metrics nor the engine.
_MODULE_OF = {
    "BenchmarkResult": "analysis.comparing.result",
    "IncompleteSweepError": "core.errors",
    "Study": "benchmark.study",
    "Task": "benchmark.task",
    "compare": "benchmark.comparison",
    "evaluate": "benchmark.evaluation",
    "get_task": "benchmark.registry",
    "list_tasks": "benchmark.registry",
    "register_task": "benchmark.registry",
}
__all__ = sorted(_MODULE_OF)
__getattr__, __dir__ = lazy_exports(__name__, _MODULE_OF)
