"""Running tasks on models, as a sweep of method × task × seed."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mushin.benchmark.evaluation import by_cell, refuse_repeats, seeds_of
from mushin.benchmark.predictors import is_nnx
from mushin.benchmark.registry import get_task
from mushin.benchmark.task import Task
from mushin.core.errors import UsageError
from mushin.engine.config.markers import multirun
from mushin.engine.options import RunOptions
from mushin.suite.config import BenchmarkConfig
from mushin.suite.report import SuiteReport
from mushin.suite.variables import check_task_name, variables_of
from mushin.workflows.decorator import Sweep


class BenchmarkSuite:
    """Tasks that measure a model, with the settings that they share.

    Args:
        tasks: Each a `BenchmarkTask`, a `Task` bound to its data, or a registered name. A dict
            gives them other names.
        config: A `BenchmarkConfig`, or its fields in a dict or a Hydra node.

    Example:
        >>> suite = BenchmarkSuite([LatencyTask(), PerplexityTask(tokens=held_out)])
        >>> print(suite.run(paradigm, model, seeds=range(3)).summary())
    """

    def __init__(
        self,
        tasks: Iterable[Any] | Mapping[str, Any],
        config: BenchmarkConfig | Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(config, BenchmarkConfig | Mapping | None):
            raise UsageError(f"config must be a BenchmarkConfig, not {type(config).__name__}.")
        if not isinstance(config, BenchmarkConfig):
            config = BenchmarkConfig.from_dict(config or {})
        self.config = config
        self.tasks = _by_name(tasks)

    def run(
        self, paradigm: Any, model: Any, seeds: Iterable[int] | int | None = None, **options: Any
    ) -> SuiteReport:
        """Run every task with every seed. One that fails is reported, and the others go on.

        Args:
            paradigm: Any object with `loss_fn(model, batch, rng)`; or `{method: paradigm}`.
            model: A model, a list with one for each seed, or `{method: either}`.
            seeds: By default `config.seed`, or 0, 1, ... for a list of models.
            **options: Run options, such as `working_dir` and `resume`.
        """
        config = replace(self.config)  # Checks fields that were set since.
        models = _models_by_method(model, None if seeds is None else seeds_of(seeds), config.seed)
        entries = {}
        for name, own in models.items():
            if isinstance(paradigm, Mapping) and name not in paradigm:
                raise UsageError(f"There is no paradigm for the method {name!r}.")
            entries[name] = paradigm[name] if isinstance(paradigm, Mapping) else paradigm, own
        sweep = Sweep(suite, RunOptions(on_error="nan").updated(options))
        if sweep.run_options.jit:
            raise UsageError("jit= cannot trace a suite. Its tasks compile what they need.")
        cells = sweep.run(
            method=multirun({name: _entry(*entry) for name, entry in entries.items()}),
            task=multirun({name: (name, task) for name, task in self.tasks.items()}),
            seed=multirun(list(next(iter(models.values())))),
            config=config,
        )
        assert sweep.workflow is not None
        return SuiteReport(cells, sweep.workflow.failures)


def suite(method: Any, task: tuple[str, Any], seed: int, config: Any) -> dict[str, float]:
    """One cell: one task on one model."""
    import jax

    (paradigm, models), (name, runner) = method, task
    model = models.get(seed, models.get(None))
    # A key of plain integers, which every task can take.
    rng = jax.random.fold_in(jax.random.PRNGKey(seed), zlib.crc32(name.encode()))
    model = model.eval_copy() if isinstance(model, _Shared) else model
    return variables_of(name, runner.run(paradigm, model, replace(config, seed=seed), rng))


@dataclass(frozen=True)
class _Shared:
    """An NNX module whose weights the sweep need not copy, as no cell can change them."""

    module: Any

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Shared":
        return self

    def eval_copy(self) -> Any:
        from mushin.benchmark.compiled import eval_copy

        return eval_copy(self.module)


def _entry(paradigm: Any, models: dict[Any, Any]) -> tuple[Any, dict[Any, Any]]:
    if len(set(map(id, models.values()))) == 1:  # Then more seeds leave the old cells as they are.
        models = {None: next(iter(models.values()))}
    return paradigm, {seed: _Shared(m) if is_nnx(m) else m for seed, m in models.items()}


def _by_name(tasks: Any) -> dict[str, Any]:
    if isinstance(tasks, str) or not isinstance(tasks, Iterable):
        tasks = [tasks]
    named: dict[str, Any] = {}
    for name, given in tasks.items() if isinstance(tasks, Mapping) else ((None, t) for t in tasks):
        task = get_task(given) if isinstance(given, str) else given
        if isinstance(task, type) or not callable(getattr(task, "run", None)):
            raise UsageError(f"{task!r} is no task. Pass an instance that has name and run().")
        name = check_task_name(
            name or (given if task is not given else getattr(task, "name", None))
        )
        if name in named:
            raise UsageError(f"Two tasks are named {name!r}. Name them: {{'a': ..., 'b': ...}}.")
        if isinstance(task, Task):
            task.check()
            task = task.replayable()
        named[name] = task
    if not named:
        raise UsageError("A suite needs at least one task.")
    return named


def _is_several(models: Any) -> bool:
    """Whether these are models by seed, and not one tree of parameters."""
    if isinstance(models, Mapping):
        return bool(models) and all(isinstance(seed, int) for seed in models)
    return isinstance(models, list | tuple) and bool(models) and all(map(_is_model, models))


def _is_model(model: Any) -> bool:
    return callable(model) or hasattr(model, "predict")


def _models_by_method(model: Any, seeds: list[Any] | None, default: int) -> dict[Any, Any]:
    """`{method: {seed: model}}`, with the same seeds for each."""
    by_method = isinstance(model, Mapping) and bool(model)
    by_method = by_method and all(
        isinstance(name, str) and (_is_model(own) or _is_several(own))
        for name, own in model.items()
    )
    methods = model if by_method else {"model": model}
    several = {name: own for name, own in methods.items() if _is_several(own)}
    if several:
        cells = by_cell(several, "model")
        refuse_repeats(cells)
        seeds = seeds or list(dict.fromkeys(seed for _, seed in cells))
    seeds = seeds or [default]
    if not all(isinstance(seed, int) for seed in seeds):
        raise UsageError(f"seeds must be whole numbers, not {seeds!r}.")
    found = {name: dict.fromkeys(seeds, own) for name, own in methods.items()}
    for name, own in several.items():
        if len(own) != len(seeds) or (isinstance(own, Mapping) and own.keys() != set(seeds)):
            raise UsageError(f"{name!r} needs one model, or one for each of the seeds {seeds}.")
        ordered = [own[seed] for seed in seeds] if isinstance(own, Mapping) else own
        found[name] = dict(zip(seeds, ordered, strict=True))
    return found
