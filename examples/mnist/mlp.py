"""A small Flax NNX classifier, and a training loop that JAX can trace whole."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx


class MLP(nnx.Module):
    def __init__(self, width=128, *, rngs):
        self.hidden = nnx.Linear(784, width, rngs=rngs)
        self.output = nnx.Linear(width, 10, rngs=rngs)

    def __call__(self, images):
        return self.output(nnx.relu(self.hidden(images)))


def loss_of(model, images, labels):
    return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()


def accuracy_of(model, images, labels):
    return (model(images).argmax(-1) == labels).mean()


def train(model, optimizer, digits, key, *, steps=400, every=50, batch_size=64):
    """Train `model` in place with an optax optimizer, and return its curves."""
    graph, params = nnx.split(model)
    images, labels = map(jnp.asarray, digits.train)

    def step(state, batch):
        params, moments = state
        grads = jax.grad(lambda p: loss_of(nnx.merge(graph, p), images[batch], labels[batch]))(
            params
        )
        updates, moments = optimizer.update(grads, moments, params)
        return (optax.apply_updates(params, updates), moments), None

    def stretch(state, batches):
        state, _ = jax.lax.scan(step, state, batches)
        trained = nnx.merge(graph, state[0])
        return state, {
            "val_accuracy": accuracy_of(trained, *digits.validation),
            "test_accuracy": accuracy_of(trained, *digits.test),
            "test_loss": loss_of(trained, *digits.test),
        }

    batches = jax.random.randint(key, (steps // every, every, batch_size), 0, len(labels))
    (params, _), curves = jax.lax.scan(stretch, (params, optimizer.init(params)), batches)
    nnx.update(model, params)
    return {"step": range(every, steps + 1, every), **curves}
