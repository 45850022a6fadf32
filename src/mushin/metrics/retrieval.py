"""The retrieval battery.

Tied scores count as the mean over all their orders (McSherry and Najork, 2008). Breaking ties
by position would reward a constant model whenever the data lists relevant items first.
"""

from typing import Any

import numpy as np

from mushin.core.errors import UsageError
from mushin.metrics.base import Array, Metric, Rows, aligned, as_array, require_finite


def retrieval(
    k: int = 10, depth: int | None = None, ignore_index: int | None = None
) -> list[Metric]:
    """MAP, nDCG and MRR down to `depth`; precision and recall among the top `k`."""
    return [Ranking(k, depth, ignore_index)]


class Ranking:
    """Means over queries. A query without a relevant item scores zero, as in trec_eval."""

    names: tuple[str, ...] = ("retrieval_map", "ndcg", "mrr", "precision", "recall")

    def __init__(self, k: int, depth: int | None, ignore_index: int | None) -> None:
        self._k, self._depth, self._ignore_index = k, depth or np.inf, ignore_index
        self._sums = np.zeros(len(self.names))
        self._queries = 0
        self._listed = Rows(), Rows(), Rows()

    def update(self, outputs: Any, targets: Any) -> None:
        """Take a row of scores for each query, or any scores with `(relevance, query_ids)`."""
        with_ids = isinstance(targets, tuple | list) and len(targets) == 2
        scores = as_array(outputs)
        if with_ids and aligned(scores, as_array(targets[0]))[0].size == np.size(targets[0]):
            columns = scores, *map(as_array, targets)
            if len({column.size for column in columns}) > 1:
                raise UsageError("Scores, relevance and query ids must have the same length.")
            for rows, column in zip(self._listed, columns, strict=True):
                rows.append(column.ravel())  # A query may go on in a later batch.
            return
        scores, relevance = aligned(scores, as_array(targets))
        if scores.shape != relevance.shape or scores.ndim != 2 or scores.shape[1] < 2:
            raise UsageError(
                f"Got scores of shape {scores.shape} and targets of shape {relevance.shape}. "
                "Retrieval needs both as (queries, candidates), or targets=(relevance, query_ids)."
            )
        queries = np.repeat(np.arange(len(scores)), scores.shape[1])
        self._add(scores.ravel(), relevance.ravel(), queries)

    def compute(self) -> dict[str, float]:
        """The means over queries."""
        if self._listed[0]:
            self._add(*(rows.array() for rows in self._listed))
            self._listed = Rows(), Rows(), Rows()
        if not self._queries:
            raise UsageError("Every target equals ignore_index, so there is nothing to score.")
        return dict(zip(self.names, (self._sums / self._queries).tolist(), strict=True))

    def _add(self, scores: Array, relevance: Array, queries: Array) -> None:
        keep = relevance != self._ignore_index
        scores, gain = scores[keep].astype(np.float64), relevance[keep].astype(np.float64)
        if np.isnan(scores).any():
            raise UsageError("The model's outputs hold NaN. Did its training diverge?")
        require_finite(gain, "targets")
        if len(scores):
            query = np.unique(queries[keep], return_inverse=True)[1]
            per_query = _score_queries(scores, gain.clip(min=0), query, self._k, self._depth)
            self._sums += per_query.sum(axis=1)
            self._queries += per_query.shape[1]


def _score_queries(scores: Array, gain: Array, query: Array, k: int, depth: float) -> Array:
    """One row for each metric, one column for each query."""
    ideal_gain = gain[np.lexsort((-gain, query))]
    order = np.lexsort((-scores, query))
    scores, gain, query = scores[order], gain[order], query[order]
    position = np.arange(len(scores))
    new_query = np.r_[True, query[1:] != query[:-1]]
    new_tie = new_query | np.r_[True, scores[1:] != scores[:-1]]
    tie = np.cumsum(new_tie) - 1
    query_start, tie_start = position[new_query][query], position[new_tie][tie]
    rank, offset = position - query_start + 1, position - tie_start

    relevant = gain > 0
    tied, tied_relevant = np.bincount(tie)[tie], np.bincount(tie, relevant)[tie]
    earlier: Array = np.cumsum(relevant) - relevant
    relevant_above = earlier[tie_start] - earlier[query_start]
    hit = tied_relevant / tied
    hits_so_far = relevant_above + 1 + offset * (tied_relevant - 1) / np.maximum(tied - 1, 1)
    first_hit = np.zeros(len(scores))
    may_be_first = (relevant_above == 0) & (tied_relevant > 0) & (offset <= tied - tied_relevant)
    first_hit[may_be_first] = _chance_of_first_hit(
        tied[may_be_first], tied_relevant[may_be_first], offset[may_be_first]
    )

    def total(values: Array, cut: float = depth) -> Array:
        return np.bincount(query, np.where(rank <= cut, values, 0))

    discount = 1 / np.log2(rank + 1)
    all_relevant = np.maximum(total(relevant, np.inf), 1)
    ideal = total(ideal_gain * discount)
    return np.array(
        [
            total(hit * hits_so_far / rank) / all_relevant,
            total(np.bincount(tie, gain)[tie] / tied * discount) / np.where(ideal > 0, ideal, 1),
            total(first_hit / rank),
            total(hit, k) / k,
            total(hit, k) / all_relevant,
        ]
    )


def _chance_of_first_hit(tied: Array, relevant: Array, offset: Array) -> Array:
    """Among `tied` shuffled items, the chance that the first relevant one is at `offset`."""
    from scipy.special import gammaln

    missed = gammaln(tied - relevant + 1) - gammaln(tied - relevant - offset + 1)
    drawn = gammaln(tied + 1) - gammaln(tied - offset + 1)
    return np.asarray(np.exp(missed - drawn) * relevant / (tied - offset))
