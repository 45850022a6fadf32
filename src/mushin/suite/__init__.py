"""Measure a model with a suite of tasks, built in or your own.

Example:
    >>> suite = BenchmarkSuite([LatencyTask(), PerplexityTask(tokens=held_out)])
    >>> print(suite.run(paradigm, model).summary())
"""

from mushin.benchmark.registry import list_tasks as _list_tasks
from mushin.benchmark.registry import register_task as _register_task
from mushin.benchmark.task import TaskResult
from mushin.suite.config import BenchmarkConfig
from mushin.suite.language import PerplexityTask, TopKAccuracyTask
from mushin.suite.plugin import BenchmarkTask, Paradigm
from mushin.suite.report import SuiteReport
from mushin.suite.runner import BenchmarkSuite
from mushin.suite.timing import LatencyTask, ThroughputTask

__all__ = [
    "BenchmarkConfig",
    "BenchmarkSuite",
    "BenchmarkTask",
    "LatencyTask",
    "Paradigm",
    "PerplexityTask",
    "SuiteReport",
    "TaskResult",
    "ThroughputTask",
    "TopKAccuracyTask",
]

for _task in (LatencyTask(), ThroughputTask()):
    if _task.name not in _list_tasks():
        _register_task(_task.name, _task)
