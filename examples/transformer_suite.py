"""Train a small transformer on real text, then measure it with a benchmark suite.

    python examples/transformer_suite.py [--steps 400] [--text FILE]

The default text is the Python language reference that every Python installation holds.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from mushin.suite import BenchmarkConfig, BenchmarkSuite, PerplexityTask, TopKAccuracyTask

CONTEXT = 64


class Block(nnx.Module):
    def __init__(self, width, rngs):
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(4, width, decode=False, rngs=rngs)
        self.mlp = nnx.Sequential(
            nnx.LayerNorm(width, rngs=rngs),
            nnx.Linear(width, 4 * width, rngs=rngs),
            nnx.gelu,
            nnx.Linear(4 * width, width, rngs=rngs),
        )

    def __call__(self, x):
        x += self.attention(self.norm(x), mask=nnx.make_causal_mask(x[..., 0]))
        return x + self.mlp(x)


class Transformer(nnx.Module):
    vocab_size = 256  # A token is a byte.

    def __init__(self, rngs, width=64):
        self.tokens = nnx.Embed(self.vocab_size, width, rngs=rngs)
        self.positions = nnx.Embed(CONTEXT, width, rngs=rngs)
        self.blocks = nnx.Sequential(Block(width, rngs), Block(width, rngs))
        self.norm = nnx.LayerNorm(width, rngs=rngs)

    def __call__(self, tokens):
        x = self.tokens(tokens) + self.positions(jnp.arange(tokens.shape[1]))
        return self.tokens.attend(self.norm(self.blocks(x)))


class NextToken:
    """The paradigm: predict each token from those before it."""

    def loss_fn(self, model, batch, rng):
        logits = model(batch[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean(), {}


def train(paradigm, tokens, steps):
    model = Transformer(nnx.Rngs(0))
    schedule = optax.warmup_cosine_decay_schedule(0, 1e-2, steps // 10, steps)
    optimizer = nnx.Optimizer(model, optax.adamw(schedule), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, batch):
        grads, _ = nnx.grad(paradigm.loss_fn, has_aux=True)(model, batch, None)
        optimizer.update(model, grads)

    for starts in np.random.default_rng(0).integers(len(tokens) - CONTEXT, size=(steps, 16, 1)):
        step(model, optimizer, tokens[starts + np.arange(CONTEXT + 1)])
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--text", type=Path, help="a text file to train and test on")
    arguments = parser.parse_args()

    # The topics quote each other. Each paragraph is kept once, or the test would be training text.
    reference = "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    text = arguments.text.read_bytes() if arguments.text else reference.encode()
    tokens = np.frombuffer(text, np.uint8).astype(np.int32)
    training, held_out = np.split(tokens, [len(tokens) * 9 // 10])

    paradigm = NextToken()
    models = {"untrained": Transformer(nnx.Rngs(0))}
    models["trained"] = train(paradigm, training, arguments.steps)
    suite = BenchmarkSuite(
        [
            PerplexityTask(tokens=held_out),
            TopKAccuracyTask(k=5, tokens=held_out),
            "latency",
            "throughput",
        ],
        BenchmarkConfig(seq_lens=[CONTEXT], n_measure=50, eval_seq_len=CONTEXT, eval_batch_size=16),
    )
    report = suite.run(paradigm, models)
    print(report.summary())
    print("Saved", report.save("outputs/transformer-suite.csv"))


if __name__ == "__main__":
    main()
