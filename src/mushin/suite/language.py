"""The tasks that score a language model on held-out tokens."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from mushin.benchmark.task import TaskResult
from mushin.core.errors import UsageError
from mushin.suite.config import BenchmarkConfig, whole
from mushin.suite.corpus import Corpus, require_in_vocabulary
from mushin.suite.jitting import compiled_if_possible, forward
from mushin.suite.plugin import BenchmarkTask, vocab_size_of


class PerplexityTask(BenchmarkTask):
    """Perplexity from the paradigm's loss, on held-out tokens.

    `loss_fn` gets batches of `eval_seq_len + 1` tokens a row, and returns the mean cross-entropy
    a token in nats. If its loss has other terms, it names the cross-entropy `ce_loss` in `aux`.

    Args:
        data_source: The path of a UTF-8 text file.
        text: The text itself.
        tokens: Token ids: one sequence, or a row for each document.
        tokenizer: For text, a function to ids or an object with `encode`.
        random_tokens: Use random ids. That tests the plumbing and measures nothing.

    Example:
        >>> PerplexityTask("validation.txt", tokenizer=tokenizer)
    """

    name = "perplexity"

    def __init__(
        self,
        data_source: str | os.PathLike[str] | None = None,
        *,
        text: str | None = None,
        tokens: Any = None,
        tokenizer: Any = None,
        random_tokens: bool = False,
    ) -> None:
        self.corpus = Corpus.of(data_source, text, tokens, tokenizer, random_tokens)

    def run(self, paradigm: Any, model: Any, config: BenchmarkConfig, rng: Any) -> TaskResult:
        """Average the loss over all tokens, then exponentiate."""
        import jax

        if not hasattr(paradigm, "loss_fn"):
            raise UsageError("Perplexity needs a paradigm with loss_fn(model, batch, rng).")
        loss_of = compiled_if_possible(lambda *args: _cross_entropy(paradigm.loss_fn(*args)), model)
        data_key, loss_key = jax.random.split(rng)
        losses: list[Any] = []
        rows: list[int] = []
        for batch in self.corpus.batches(config, data_key, vocab_size_of(paradigm, model)):
            losses.append(loss_of(batch, jax.random.fold_in(loss_key, len(rows))))
            rows.append(len(batch))
        loss = float(np.average([float(each) for each in losses], weights=rows))
        if np.isnan(loss):
            raise UsageError("The loss is NaN. Is eval_seq_len or a token id past the model's?")
        with np.errstate(over="ignore"):
            return TaskResult(self.name, {"perplexity": float(np.exp(loss)), "eval_loss": loss})


def _cross_entropy(returned: Any) -> Any:
    if not isinstance(returned, tuple) or len(returned) != 2 or np.ndim(returned[0]):
        raise UsageError("The paradigm's loss_fn must return (loss, aux), with one mean loss.")
    loss, aux = returned
    return aux.get("ce_loss", loss) if isinstance(aux, Mapping) else loss


class TopKAccuracyTask(BenchmarkTask):
    """How often the next token is among the model's `k` likeliest, on held-out tokens.

    The model maps ids of `(batch, length)` to logits, or to an object with `.logits`. The other
    arguments are those of `PerplexityTask`.

    Example:
        >>> TopKAccuracyTask(k=10, tokens=validation_ids)
    """

    name = "top_k_accuracy"

    def __init__(
        self,
        k: int = 5,
        data_source: str | os.PathLike[str] | None = None,
        *,
        text: str | None = None,
        tokens: Any = None,
        tokenizer: Any = None,
        random_tokens: bool = False,
    ) -> None:
        self.k = whole("k", k)
        self.corpus = Corpus.of(data_source, text, tokens, tokenizer, random_tokens)

    def run(self, paradigm: Any, model: Any, config: BenchmarkConfig, rng: Any) -> TaskResult:
        """Count the hits. A token tied across the `k`th place counts by its chance."""
        hits_in = compiled_if_possible(self._hits, model)
        hits, total = 0.0, 0
        for batch in self.corpus.batches(config, rng, vocab_size_of(paradigm, model)):
            found, vocab_size = hits_in(batch)
            require_in_vocabulary(batch, int(vocab_size))
            hits += float(np.sum(np.asarray(found), dtype=np.float64))
            total += found.size
        if np.isnan(hits):
            raise UsageError("The logits hold NaN. Is eval_seq_len past the model's context?")
        return TaskResult(self.name, {"top_k_accuracy": hits / total})

    def _hits(self, model: Any, batch: Any) -> tuple[Any, int]:
        import jax.numpy as jnp

        inputs, targets = batch[:, :-1], batch[:, 1:]
        logits = forward(model, inputs)
        shape = getattr(logits, "shape", None)
        if shape is None or shape[:-1] != targets.shape:
            raise UsageError(
                f"For tokens of shape {inputs.shape} the model must give logits with one more "
                f"axis, or an object with .logits. It gave {shape or type(logits).__name__}."
            )
        true = jnp.take_along_axis(logits, targets[..., None], axis=-1)
        above, tied = (logits > true).sum(axis=-1), (logits == true).sum(axis=-1)
        hits = jnp.clip((self.k - above) / tied, 0, 1)
        return jnp.where(jnp.isnan(logits).any(axis=-1), jnp.nan, hits), shape[-1]
