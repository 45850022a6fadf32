"""Sweep an experiment, get a labelled Dataset, a paper's table and a regression gate.

Example:
    >>> @mushin.sweep
    ... def experiment(method, seed):
    ...     return {"accuracy": train(method, seed)}
    >>> ds = experiment.run(method=multirun(["adam", "sgd"]), seed=multirun(range(5)))
    >>> mushin.compare(ds).summary()
"""

from mushin.core.lazy import lazy_exports

TYPE_CHECKING = False  # Importing `typing` would cost more than the rest of `import mushin`.

if TYPE_CHECKING:
    from mushin.analysis.comparing.selection import select_best as select_best
    from mushin.analysis.files import load as load
    from mushin.analysis.files import save as save
    from mushin.analysis.looking.difference import diff as diff
    from mushin.benchmark.comparison import compare as compare
    from mushin.benchmark.registry import get_task as get_task
    from mushin.benchmark.registry import list_tasks as list_tasks
    from mushin.benchmark.registry import register_task as register_task
    from mushin.benchmark.study import Study as Study
    from mushin.benchmark.task import Task as Task
    from mushin.core.errors import CodeChangedError as CodeChangedError
    from mushin.core.errors import IncompleteSweepError as IncompleteSweepError
    from mushin.engine.cells import cell_dir as cell_dir
    from mushin.engine.config.markers import hydra_list as hydra_list
    from mushin.engine.config.markers import multirun as multirun
    from mushin.training.batch_size import tune_batch_size as tune_batch_size
    from mushin.training.callback import MetricsCallback as MetricsCallback
    from mushin.training.ddp import HydraDDP as HydraDDP
    from mushin.training.experiments import load_experiment as load_experiment
    from mushin.training.learning_rate import tune_learning_rate as tune_learning_rate
    from mushin.training.weights import load_from_checkpoint as load_from_checkpoint
    from mushin.workflows.decorator import sweep as sweep
    from mushin.workflows.metrics import MultiRunMetricsWorkflow as MultiRunMetricsWorkflow

__version__ = "0.1.0"

_MODULE_OF = {
    "CodeChangedError": "core.errors",
    "HydraDDP": "training.ddp",
    "IncompleteSweepError": "core.errors",
    "MetricsCallback": "training.callback",
    "MultiRunMetricsWorkflow": "workflows.metrics",
    "Study": "benchmark.study",
    "Task": "benchmark.task",
    "cell_dir": "engine.cells",
    "compare": "benchmark.comparison",
    "diff": "analysis.looking.difference",
    "get_task": "benchmark.registry",
    "hydra_list": "engine.config.markers",
    "list_tasks": "benchmark.registry",
    "load": "analysis.files",
    "load_experiment": "training.experiments",
    "load_from_checkpoint": "training.weights",
    "multirun": "engine.config.markers",
    "register_task": "benchmark.registry",
    "save": "analysis.files",
    "select_best": "analysis.comparing.selection",
    "sweep": "workflows.decorator",
    "tune_batch_size": "training.batch_size",
    "tune_learning_rate": "training.learning_rate",
}
__all__ = sorted(_MODULE_OF)
__getattr__, __dir__ = lazy_exports(
    __name__, _MODULE_OF, ("benchmark", "gate", "llm", "suite", "workflows")
)
