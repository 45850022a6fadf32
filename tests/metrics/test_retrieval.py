import itertools

import numpy as np
import pytest
import pytrec_eval
from sklearn.metrics import ndcg_score

from mushin.core.errors import UsageError

MEASURES = {
    "retrieval_map": "map",
    "ndcg": "ndcg",
    "mrr": "recip_rank",
    "precision": "P_3",
    "recall": "recall_3",
}


def trec_eval(scores, relevance, measures=MEASURES):
    def by_query(rows):
        return {
            str(q): {str(d): x for d, x in enumerate(row.tolist())} for q, row in enumerate(rows)
        }

    evaluator = pytrec_eval.RelevanceEvaluator(by_query(relevance), set(measures.values()))
    results = evaluator.evaluate(by_query(scores)).values()
    return {name: np.mean([each[theirs] for each in results]) for name, theirs in measures.items()}


def sample():
    rng = np.random.default_rng(0)
    relevance = rng.choice([0, 0, 0, 1, 2], size=(20, 12))
    relevance[3] = 0
    return relevance + rng.normal(size=relevance.shape), relevance


def test_matches_trec_eval(score):
    scores, relevance = sample()
    assert score("retrieval", scores, relevance, k=3) == pytest.approx(trec_eval(scores, relevance))


def test_depth_cuts_the_ranking(score):
    scores, relevance = sample()
    cut = {"retrieval_map": "map_cut_3", "ndcg": "ndcg_cut_3"}
    found = score("retrieval", scores, relevance, depth=3, metrics=list(cut))
    assert found == pytest.approx(trec_eval(scores, relevance, cut))


def test_queries_may_be_scattered_over_batches(score):
    scores, relevance = sample()
    order = np.random.default_rng(1).permutation(scores.size)
    ids = np.repeat([f"q{n}" for n in range(20)], 12)
    found = score("retrieval", scores.ravel()[order], (relevance.ravel()[order], ids[order]), k=3)
    assert found == pytest.approx(trec_eval(scores, relevance))


@pytest.mark.parametrize("relevance", [[1, 0, 0, 0, 0], [0, 2, 1, 0, 1], [0, 1, 0, 1, 1]])
@pytest.mark.parametrize("scores", [[0, 0, 0, 0, 0], [2, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
def test_ties_count_as_the_mean_over_their_orders(score, scores, relevance):
    broken = np.array(scores) + np.array(list(itertools.permutations(range(5)))) / 10
    found = score("retrieval", np.array([scores], float), np.array([relevance]), k=3)
    assert found == pytest.approx(trec_eval(broken, np.tile(relevance, (120, 1))))
    assert found["ndcg"] == pytest.approx(ndcg_score([relevance], [scores]))


def test_padding_is_ignored(score):
    scores, relevance = sample()
    padded = np.c_[np.full(20, 99.0), scores], np.c_[np.full(20, -1), relevance]
    assert score("retrieval", *padded, ignore_index=-1) == score("retrieval", scores, relevance)


def test_scores_without_queries_are_refused(score):
    scores, relevance = sample()
    with pytest.raises(UsageError, match="query_ids"):
        score("retrieval", scores.ravel(), relevance.ravel())
