"""The JAX tasks that the benchmarks time, written as users write them."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "mnist"))

RATES = [1e-3, 3e-3, 1e-2, 3e-2]
FASHION = "/usr/share/datasets/fashion-mnist"  # Debian's dataset-fashion-mnist


class Small(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(20, 64, rngs=rngs)
        self.output = nnx.Linear(64, 4, rngs=rngs)

    def __call__(self, x):
        return self.output(nnx.relu(self.hidden(x)))


X = np.random.default_rng(0).normal(size=(2048, 20)).astype(np.float32)
Y = (X[:, 0] * X[:, 1] > 0) + 2 * (X[:, 2] > 0)


def small(lr, seed):
    """A small MLP, with 300 scanned steps that the task defines."""
    init_key, batch_key = jax.random.split(jax.random.key(seed))
    graph, params = nnx.split(Small(nnx.Rngs(init_key)))
    optimizer = optax.adam(lr)
    x, y = jnp.asarray(X), jnp.asarray(Y)

    def loss(params, batch):
        logits = nnx.merge(graph, params)(x[batch])
        return optax.softmax_cross_entropy_with_integer_labels(logits, y[batch]).mean()

    def step(state, key):
        params, moments = state
        grads = jax.grad(loss)(params, jax.random.randint(key, (128,), 0, len(y)))
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(params, updates), moments), None

    @jax.jit
    def train(params, key):
        state = (params, optimizer.init(params))
        (params, _), _ = jax.lax.scan(step, state, jax.random.split(key, 300))
        return (nnx.merge(graph, params)(x).argmax(-1) == y).mean()

    return {"accuracy": train(params, batch_key)}


def fashion(lr, seed, digits):
    """A 784-128-10 MLP on Fashion-MNIST."""
    from mlp import MLP, train

    init_key, batch_key = jax.random.split(jax.random.key(seed))
    model = MLP(rngs=nnx.Rngs(init_key))
    curves = train(model, optax.adam(lr), digits, batch_key, steps=300, every=300)
    return {"accuracy": curves["test_accuracy"][-1]}


def simulation(lr, seed):
    """Noisy gradient descent on a parabola, for 50 steps."""
    noise = jax.random.normal(jax.random.key(seed), (50,))
    x, _ = jax.lax.scan(lambda x, n: (x - lr * (x + n), None), jnp.float32(1), noise)
    return {"accuracy": x * x}


def work(name):
    """The task, its rates, its seeds and its fixed arguments."""
    if name == "simulation":
        return simulation, np.linspace(0.01, 0.5, 100).tolist(), list(range(1000)), {}
    if name == "fashion":
        from digits import load_digits

        return fashion, RATES, list(range(8)), {"digits": load_digits(FASHION)}
    return small, RATES, list(range(8)), {}
