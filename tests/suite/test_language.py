from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy.special import softmax
from sklearn.metrics import log_loss, top_k_accuracy_score

from mushin.core.errors import UsageError
from mushin.suite import BenchmarkConfig, PerplexityTask, TopKAccuracyTask

TOKENS = np.random.default_rng(0).integers(7, size=81)
CONFIG = BenchmarkConfig(eval_seq_len=8, eval_batch_size=4)  # Batches of 4, 4 and 2 windows.
KEY = jax.random.key(0)


class Bigram(nnx.Module):
    def __init__(self):
        self.table = nnx.Embed(7, 7, rngs=nnx.Rngs(0))
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))

    def __call__(self, tokens):
        return SimpleNamespace(logits=self.dropout(self.table(tokens)))


class NextToken:
    config = SimpleNamespace(vocab_size=7)

    def loss_fn(self, model, batch, rng):
        logits = model(batch[:, :-1]).logits
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()
        return loss + 5, {"ce_loss": loss}


LOGITS = np.asarray(Bigram().table.embedding[...], float)[TOKENS[:-1]]


def metrics(task, model=None, paradigm=None, config=CONFIG):
    return task.run(paradigm or NextToken(), model or Bigram(), config, KEY).metrics


def test_perplexity_weighs_every_token_once():
    loss = log_loss(TOKENS[1:], softmax(LOGITS, axis=1))
    wanted = {"perplexity": np.exp(loss), "eval_loss": loss}
    assert metrics(PerplexityTask(tokens=TOKENS)) == pytest.approx(wanted)


@pytest.mark.parametrize("k", [1, 3])
def test_top_k_matches_scikit_learn(k):
    wanted = top_k_accuracy_score(TOKENS[1:], LOGITS, k=k)
    assert metrics(TopKAccuracyTask(k, tokens=TOKENS)) == pytest.approx({"top_k_accuracy": wanted})


def test_a_constant_model_scores_chance_even_if_it_cannot_be_compiled():
    found = metrics(TopKAccuracyTask(2, tokens=TOKENS), lambda x: np.zeros((*np.array(x).shape, 7)))
    assert found["top_k_accuracy"] == pytest.approx(2 / 7)


def test_a_tree_of_parameters_is_a_model():
    paradigm = SimpleNamespace(loss_fn=lambda params, batch, rng: (params["w"].sum(), None))
    found = metrics(PerplexityTask(tokens=TOKENS), {"w": jnp.ones(2)}, paradigm)
    assert found["eval_loss"] == 2


def test_no_more_batches_than_asked_and_no_window_twice():
    config = BenchmarkConfig(eval_batches=2, eval_seq_len=4, eval_batch_size=3)
    corpus = PerplexityTask(tokens=np.arange(100).reshape(4, 25)).corpus
    windows = np.concatenate(list(corpus.batches(config, KEY, None)))
    assert windows.shape == (6, 5)
    assert len(np.unique(windows[:, 1:])) == 24
    assert (windows[:, 0] // 25 == windows[:, -1] // 25).all()


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_gives_what_its_tokens_give(encoding, newline):
    alphabet = "abcé f\n"
    Path("text").write_text("".join(alphabet[t] for t in TOKENS), encoding, newline=newline)
    task = PerplexityTask("text", tokenizer=lambda text: [alphabet.index(c) for c in text])
    assert metrics(task) == metrics(PerplexityTask(tokens=TOKENS))


def test_random_tokens_only_on_request():
    with pytest.raises(UsageError, match="random_tokens=True"):
        metrics(PerplexityTask())
    found = metrics(TopKAccuracyTask(2, random_tokens=True))
    assert found["top_k_accuracy"] == pytest.approx(2 / 7, abs=0.05)


@pytest.mark.parametrize("task", [PerplexityTask, TopKAccuracyTask])
@pytest.mark.parametrize("paradigm", [NextToken(), SimpleNamespace(loss_fn=NextToken().loss_fn)])
def test_a_token_past_the_vocabulary_is_never_scored(task, paradigm):
    with pytest.raises(UsageError, match="token"):
        metrics(task(tokens=TOKENS + 1), paradigm=paradigm)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"data_source": "absent.txt", "tokenizer": list}, "Cannot read"),
        ({"text": "words"}, "tokenizer="),
        ({"text": "words", "tokenizer": str.split}, "at least two"),
        ({"tokens": [0.5, 1]}, "whole numbers"),
        ({"tokens": TOKENS, "random_tokens": True}, "one source"),
    ],
)
def test_unusable_sources(source, message):
    with pytest.raises(UsageError, match=message):
        PerplexityTask(**source)
