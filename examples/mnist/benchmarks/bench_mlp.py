"""A regression gate on a small MLP. Run it with `mushin gate examples/mnist/benchmarks`.

Two environment variables stand in for changes to the code:

- PYBENCH_MNIST_SGD=1 trains with plain SGD, which barely moves at this rate: a regression.
- PYBENCH_MNIST_WIDE=1 widens the hidden layer: an improvement.
"""

import os

import jax
import optax
from digits import load_digits
from flax import nnx

CHECKPOINTS = (200, 1000)
BATCH_SIZE = 128
LEARNING_RATE = 1e-3


def bench_mnist_mlp(seed: int, *, n_seeds: int = 5, workers: int = 1) -> list[dict]:
    """Train an MLP on MNIST, and report its loss and accuracy at each checkpoint."""
    hidden = 512 if os.environ.get("PYBENCH_MNIST_WIDE") else 128
    method = optax.sgd if os.environ.get("PYBENCH_MNIST_SGD") else optax.adam

    digits = jax.device_put(load_digits())
    weights_key, batch_key = jax.random.split(jax.random.key(seed))
    rngs = nnx.Rngs(weights_key)
    model = nnx.Sequential(
        nnx.Linear(784, hidden, rngs=rngs), nnx.relu, nnx.Linear(hidden, 10, rngs=rngs)
    )
    optimizer = nnx.Optimizer(model, method(LEARNING_RATE), wrt=nnx.Param)

    batches = jax.random.choice(batch_key, len(digits.train.labels), (CHECKPOINTS[-1], BATCH_SIZE))
    rows, start = [], 0
    for step in CHECKPOINTS:
        train(model, optimizer, digits.train, batches[start:step])
        start = step
        correct = model(digits.test.images).argmax(axis=1) == digits.test.labels
        rows.append(
            {"step": step, "min:train_loss": loss(model, *digits.train), "accuracy": correct.mean()}
        )
    return rows


def loss(model, images, labels):
    return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()


@nnx.jit
def train(model, optimizer, data, batches):
    @nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
    def step(state, batch):
        model, optimizer = state
        optimizer.update(model, nnx.grad(loss)(model, data.images[batch], data.labels[batch]))
        return model, optimizer

    step((model, optimizer), batches)
