"""From what the user gave as `metric` to named scores."""

import copy
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from mushin.core.direction import Direction, bare_name, direction_of
from mushin.core.errors import UsageError
from mushin.core.names import RESERVED_PREFIX, SCORE
from mushin.core.wording import did_you_mean
from mushin.llm.judge import Judge
from mushin.llm.systems import takes_two
from mushin.metrics.argument_order import parameters_of, takes_targets_first
from mushin.metrics.text import BATTERY, Scored, alternatives, from_sacrebleu
from mushin.metrics.text_torch import TorchText

Scorer = Callable[[Sequence[Any], Sequence[Any]], Scored | dict[str, Scored]]
WHOLE_BATTERY = "text"
_TAKEN = ("method", "seed", "item", "cluster", "output")
_NUMBERS = frozenset({bool, int, float, np.bool_, np.float64})


def scorers_for(metric: Any, references: Sequence[Any]) -> dict[str, Scorer | Judge]:
    """Each metric by its name, checked as far as it can be before any output is paid for."""
    if isinstance(metric, str):
        metric = list(BATTERY) if metric == WHOLE_BATTERY else [metric]
    if isinstance(metric, list | tuple):
        if not all(isinstance(each, str) for each in metric):
            raise UsageError("Name several metrics in a dict: metric={'name': function, ...}.")
        metric = {name: name for name in metric}
    named = metric if isinstance(metric, Mapping) else {SCORE: metric}
    if not named:
        raise UsageError("metric is empty. Give at least one.")
    return {checked_name(name): _scorer(name, each, references) for name, each in named.items()}


def checked_name(name: Any) -> str:
    """`name`, if a metric can have it."""
    if not isinstance(name, str) or name in (*_TAKEN, "") or name.startswith(RESERVED_PREFIX):
        raise UsageError(f"A metric cannot be named {name!r}. Use a string, but none of {_TAKEN}.")
    return name


def _scorer(name: str, metric: Any, references: Sequence[Any]) -> Scorer | Judge:
    packages = {kind.__module__.partition(".")[0] for kind in type(metric).__mro__}
    if isinstance(metric, Judge):
        return metric
    if "torchmetrics" in packages:
        _require_references(name, references)
        return TorchText(metric)
    if isinstance(metric, str) or "sacrebleu" in packages:
        scorer = _from_battery(metric) if isinstance(metric, str) else from_sacrebleu(metric)
        _require_references(name, references)
        for reference in references:
            alternatives(reference)
        return scorer
    if isinstance(metric, type) or not takes_two(metric):
        raise UsageError(
            f"The metric {name!r} must be a function (output, reference), an llm_judge, a "
            f"torchmetrics object or one of {', '.join(BATTERY)}, but is {metric!r:.200}."
        )
    return partial(_each_item, metric)


def _from_battery(name: str) -> Scorer:
    by_letters = {known.replace("_", ""): known for known in BATTERY} | {"f1": "token_f1"}
    known = by_letters.get("".join(filter(str.isalnum, bare_name(name).lower())))
    if known is None:
        raise UsageError(
            f"There is no text metric {name!r}.{did_you_mean(name, BATTERY)} "
            f"There are: {', '.join(BATTERY)}, and {WHOLE_BATTERY!r} for all of them."
        )
    return BATTERY[known]()


def _require_references(name: str, references: Sequence[Any]) -> None:
    if references[0] is None:
        raise UsageError(f"The metric {name!r} needs a 'reference' in each item.")


def _each_item(
    function: Callable[[Any, Any], Any], outputs: Sequence[Any], references: Sequence[Any]
) -> dict[str, Scored]:
    if not {str, type(None)}.issuperset(map(type, references)):
        references = copy.deepcopy(references)  # A metric may sort or pop its list of answers.
    swapped = takes_targets_first(parameters_of(function))
    columns = (references, outputs) if swapped else (outputs, references)
    scores = []
    try:
        for first, second in zip(*columns, strict=True):
            scores.append(function(first, second))
    except Exception as error:
        error.add_note(f"At item {len(scores)}, whose output is {outputs[len(scores)]!r:.200}.")
        raise
    if not isinstance(scores[0], Mapping):
        return {"": Scored(_numbers(scores), direction=_direction_of_function(function))}
    rows = [row if isinstance(row, Mapping) else {} for row in scores]
    keys = dict.fromkeys(key for row in rows for key in row)
    return {str(key): Scored(_numbers([row.get(key) for row in rows])) for key in keys}


def _numbers(scores: list[Any]) -> Any:
    if not _NUMBERS.issuperset(map(type, scores)):
        for position, score in enumerate(scores):
            is_array = getattr(score, "shape", None) == () and not isinstance(score, str)
            if not (is_array or score is None or isinstance(score, Real | Decimal)):
                raise UsageError(
                    f"The metric returned {score!r:.200} at item {position}. "
                    "It must return a number, a bool, or a dict of them."
                )
        scores = [np.nan if score is None else float(score) for score in scores]
    return np.array(scores, dtype=float)


def _direction_of_function(function: Any) -> Direction | None:
    """Lower is better for `wer` or `char_error_rate`, whatever it is called in the table."""
    name = str(getattr(function, "__name__", ""))
    is_clear = "_" not in name or name.endswith(("_loss", "error_rate", "_distance"))
    return "min" if is_clear and (direction_of(name) == "min" or "distance" in name) else None


def flattened(name: str, scored: Scored | dict[str, Scored], *, alone: bool) -> dict[str, Scored]:
    """A metric's numbers by their full names. Those of a lone `score` keep their own keys."""
    parts = scored if isinstance(scored, dict) else {"": scored}
    prefix = "" if alone and name == SCORE else f"{name}."
    return {checked_name(prefix + key) if key else name: each for key, each in parts.items()}
