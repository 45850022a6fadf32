"""The battery for text: exact match, token F1, BLEU, chrF, ROUGE-L and word error rate."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mushin.core.direction import Direction
from mushin.core.errors import UsageError
from mushin.core.extras import import_extra

Floats = NDArray[np.float64]

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_ROUGE_TOKEN = re.compile(rf"[{_CJK}]|[^\W_{_CJK}]+")
# A number keeps its sign, point and slash: -3.5 is not 35.
_PUNCTUATION = re.compile(rf"(?!(?:(?<!\w)-|\.|/)\d)[{re.escape(string.punctuation)}]")
_ARTICLES = frozenset({"a", "an", "the"})


@dataclass(frozen=True)
class Scored:
    """One metric on one system's outputs.

    Attributes:
        values: Each item's score or, for a corpus-level metric, each item's row of counts.
        finish: For a corpus-level metric, turns rows of summed counts into scores.
        direction: Whether lower or higher is better, if the metric knows.
    """

    values: Floats
    finish: Callable[[Floats], Floats] | None = None
    direction: Direction | None = None

    @property
    def overall(self) -> float:
        """The score of all items together."""
        if self.finish is None:
            return float(self.values.mean())
        return float(self.finish(self.values.sum(axis=0, keepdims=True))[0])


TextMetric = Callable[[Sequence[Any], Sequence[Any]], Scored]
"""Scores outputs against references."""


def as_text(value: Any) -> str:
    """An output or a reference as text. A number is its digits."""
    if not isinstance(value, str | Number):
        raise UsageError(f"A text metric needs strings, but got {value!r:.200}.")
    return str(value)


def alternatives(reference: Any) -> list[str]:
    """The texts that count as right: one, or a list of them."""
    is_list = isinstance(reference, list | tuple | np.ndarray) and len(reference) > 0
    return [as_text(each) for each in reference] if is_list else [as_text(reference)]


def _answer_words(text: str) -> list[str]:
    """SQuAD's normal form: no letter case, punctuation or articles."""
    words = _PUNCTUATION.sub("", text.casefold()).split()
    # The answer "A" of a multiple choice, or "+", must not equal an empty one.
    return [word for word in words if word not in _ARTICLES] or words or text.split()


def _exact_match(output: str, reference: str) -> float:
    return float(output == reference or _answer_words(output) == _answer_words(reference))


def _token_f1(output: str, reference: str) -> float:
    said, wanted = Counter(_answer_words(output)), Counter(_answer_words(reference))
    size = said.total() + wanted.total()
    return 2 * (said & wanted).total() / size if size else 1.0


def _best_of(score: Callable[[str, str], float]) -> TextMetric:
    def best(output: Any, reference: Any) -> float:
        if output is None:  # What an API gives for a filtered reply. `nan_policy` settles it.
            return np.nan
        return max(score(as_text(output), each) for each in alternatives(reference))

    def metric(outputs: Sequence[Any], references: Sequence[Any]) -> Scored:
        scores = [best(*pair) for pair in zip(outputs, references, strict=True)]
        return Scored(np.array(scores, dtype=float), direction="max")

    return metric


def _rouge_l() -> TextMetric:
    # The library's own tokenizer drops all but ASCII, so equal Russian texts would score 0.
    tokenizer = SimpleNamespace(tokenize=lambda text: _ROUGE_TOKEN.findall(text.lower()))
    library = import_extra("rouge_score.rouge_scorer", "text")
    scorer = library.RougeScorer(["rougeL"], tokenizer=tokenizer)
    return _best_of(lambda output, right: scorer.score(right, output)["rougeL"].fmeasure)


def _word_error_rate() -> TextMetric:
    jiwer = import_extra("jiwer", "text")

    def counts(output: str, reference: str) -> tuple[int, int]:
        # jiwer splits at spaces only, and would take "a\nb" for one word.
        words = reference.split()
        found = jiwer.process_words(" ".join(words), " ".join(output.split()))
        return found.substitutions + found.deletions + found.insertions, len(words)

    def metric(outputs: Sequence[Any], references: Sequence[Any]) -> Scored:
        pairs = zip(map(as_text, outputs), map(alternatives, references), strict=True)
        nearest = [min(counts(output, each) for each in right) for output, right in pairs]
        return Scored(np.array(nearest, float), lambda s: s[:, 0] / np.maximum(s[:, 1], 1), "min")

    return metric


def from_sacrebleu(scorer: Any) -> TextMetric:
    """A `BLEU`, `CHRF` or `TER` object, through the counts that its own bootstrap uses."""

    def finish(sums: Floats) -> Floats:
        return np.array([scorer._compute_score_from_stats(row).score for row in sums.tolist()])

    def metric(outputs: Sequence[Any], references: Sequence[Any]) -> Scored:
        pairs = zip(map(as_text, outputs), map(alternatives, references), strict=True)
        counts = [
            scorer._extract_corpus_statistics([output], [[each] for each in right])[0]
            for output, right in pairs
        ]
        direction: Direction = "min" if type(scorer).__name__ == "TER" else "max"
        return Scored(np.array(counts, dtype=float), finish, direction)

    return metric


def _sacrebleu(name: str) -> TextMetric:
    return from_sacrebleu(getattr(import_extra("sacrebleu.metrics", "text"), name)())


BATTERY: dict[str, Callable[[], TextMetric]] = {
    "exact_match": partial(_best_of, _exact_match),
    "token_f1": partial(_best_of, _token_f1),
    "bleu": partial(_sacrebleu, "BLEU"),
    "chrf": partial(_sacrebleu, "CHRF"),
    "rouge_l": _rouge_l,
    "wer": _word_error_rate,
}
"""Makes each metric, and raises if its library is missing."""
