"""Compare LLM systems on the same items."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from mushin.analysis.comparing.result import BenchmarkResult
from mushin.analysis.labels import metric_named
from mushin.core.direction import Direction
from mushin.core.errors import UsageError
from mushin.core.wording import counted
from mushin.llm.cache import prepare
from mushin.llm.calls import CallOptions
from mushin.llm.evaluation import Evaluation
from mushin.llm.items import Items, read_items
from mushin.llm.question import Corpus, Question
from mushin.llm.scoring import scorers_for
from mushin.llm.systems import check_systems

MOST_OUTPUTS = 50_000_000


def compare_llms(
    systems: Mapping[str, Any],
    data: Any,
    metric: Any,
    seeds: Iterable[int] = range(5),
    *,
    test: str = "auto",
    cache: str | os.PathLike[str] | None = None,
    over: str = "item",
    clusters: str | Iterable[Any] | None = None,
    batch_size: int | None = None,
    concurrency: int = 1,
    retries: int = 4,
    backoff: float = 0.5,
    reference: str | None = None,
    correction: str = "holm",
    family: str = "table",
    alpha: float = 0.05,
    directions: Mapping[str, Direction] | None = None,
    nan_policy: str = "raise",
    rng: int | np.random.Generator = 0,
    working_dir: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> BenchmarkResult:
    """Run each system on each item with each seed, score the outputs, and test the differences.

    Args:
        systems: By name, a function `system(inputs, seed) -> outputs`, sync or async, or a
            hydra-zen config of one. A config is built once, and only if something is not cached.
        data: A list of `{"input": ..., "reference": ...}`, a DataFrame, or a JSONL or CSV file.
        metric: A function `(output, reference)`, an `llm_judge`, a torchmetrics or sacrebleu
            object, a name such as `"bleu"`, a list of names, `"text"` for all names, or a dict
            of any of these. A lone function is named `score`.
        seeds: Passed to the systems. A deterministic system needs only one.
        test: `"auto"` is the paired t-test; the others are those of `compare`.
        cache: A folder that keeps outputs and the judges' replies as they arrive.
        over: `"item"` asks whether the systems differ on other items like these. `"seed"` asks
            only whether they differ on these very items.
        clusters: For items that come in groups, such as questions about one passage: the field
            that holds the group, or a label for each item.
        batch_size: The inputs in one call. By default all, or 1 where calls are concurrent.
        concurrency: The most calls in flight.
        retries: How often a call is tried again after a rate limit or another passing failure.
        backoff: Seconds before the first retry. They double each time.
        reference: Test only the pairs with this system.
        correction: `"holm"`, `"bonferroni"`, `"fdr_bh"` or `"none"`.
        family: Correct over the whole `"table"`, or within each `"metric"`.
        alpha: The level of the tests. Intervals cover `1 - alpha`.
        directions: `"min"` or `"max"` for metrics whose names mislead.
        nan_policy: For a score that is no finite number: `"raise"`, `"worst"`, or `"omit"`,
            which leaves its item out for all systems.
        rng: Seeds the bootstrap and permutation tests.
        working_dir: The sweep folder for the scores. By default a new one under `outputs/`.
        progress: Whether to show a bar. By default it shows in terminals and notebooks.

    Returns:
        The comparison. Its `data` has each score by method, seed and item.

    Example:
        >>> result = compare_llms(
        ...     {"short": ask_short, "long": ask_long},
        ...     "questions.jsonl",
        ...     "exact_match",
        ...     cache="llm-cache",
        ...     concurrency=16,
        ... )
        >>> result.summary()
    """
    check_systems(systems)
    options = CallOptions(batch_size, concurrency, retries, backoff)
    items = read_items(data, clusters)
    seeds = _checked_seeds(seeds, len(systems) * len(items.inputs), over)
    scorers = scorers_for(metric, items.references)
    question = Question.of(
        list(systems),
        len(items.inputs),
        clusters=items.clusters,
        over=over,
        reference=reference,
        directions=directions,
        nan_policy=nan_policy,
        rng=rng,
        test=test,
        correction=correction,
        family=family,
        alpha=alpha,
    )

    def check_names(names: Iterable[str]) -> None:
        for name in directions or {}:
            metric_named(name, names)

    evaluation = Evaluation(systems, items, scorers, seeds, nan_policy == "raise", check_names)
    root = None if cache is None else prepare(cache)
    scores = evaluation.run(options, root, working_dir, progress)

    shape = (len(systems), len(seeds), len(items.inputs))
    corpora = {
        name: Corpus(np.reshape([cell.values for cell in cells], (*shape, -1)), cells[0].finish)
        for name, cells in evaluation.scored.items()
        if cells[0].finish is not None
    }
    natural = {name: cells[0].direction for name, cells in evaluation.scored.items()}
    scores = _with_outputs(scores, evaluation.outputs, shape)
    return question.answer(scores, corpora, natural, _repeats(items))


def _checked_seeds(seeds: Any, outputs_each: int, over: str) -> list[int]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        raise UsageError(f"seeds must be a list of whole numbers, as range(5), but is {seeds!r}.")
    most = MOST_OUTPUTS // outputs_each
    given = [seed for seed, _ in zip(seeds, range(most + 1), strict=False)]
    if len(given) > most:
        raise UsageError(f"This asks for over {MOST_OUTPUTS:,} outputs. Use fewer seeds or items.")
    if not all(isinstance(seed, int | np.integer) for seed in given):
        raise UsageError(f"seeds must be whole numbers, but are {given!r:.200}.")
    if not given or len(set(given)) < len(given):
        raise UsageError(f"Give at least one seed, and none twice; these are {given!r:.200}.")
    if over == "seed" and len(given) < 2:
        raise UsageError("over='seed' needs at least two seeds.")
    return [int(seed) for seed in given]


def _with_outputs(
    scores: xr.Dataset, outputs: list[list[Any]], shape: tuple[int, int, int]
) -> xr.Dataset:
    coords: dict[str, Any] = {"item": np.arange(shape[2])}
    # Other objects would keep the Dataset from being saved.
    if all({str}.issuperset(map(type, cell)) for cell in outputs):
        texts = np.array(outputs, dtype=object).reshape(shape)
        coords["output"] = xr.Variable(("method", "seed", "item"), texts, fastpath=True)
    return scores.assign_coords(coords)


def _repeats(items: Items) -> list[str]:
    if items.clusters is not None or not {str}.issuperset(map(type, items.inputs)):
        return []
    repeats = len(items.inputs) - len(set(items.inputs))
    note = f"Counted as independent, though their inputs are repeats: {counted(repeats, 'item')}."
    return [note] if repeats else []
