"""The shortest sweep: logistic regression in JAX, over learning rates and seeds."""

import jax
import jax.numpy as jnp
import optax

import mushin
from mushin import multirun


def blobs(key, size=256):
    """Two overlapping clouds of points in the plane."""
    labels = jnp.arange(size) % 2
    return jax.random.normal(key, (size, 2)) + jnp.outer(labels - 0.5, jnp.array([2, 1])), labels


@mushin.sweep
def experiment(lr, seed):
    train_key, test_key, init_key = jax.random.split(jax.random.key(seed), 3)
    points, labels = blobs(train_key)

    def loss(weights):
        return optax.sigmoid_binary_cross_entropy(points @ weights, labels).mean()

    weights = jax.random.normal(init_key, (2,))
    weights = jax.lax.fori_loop(0, 100, lambda _, w: w - lr * jax.grad(loss)(w), weights)
    test_points, test_labels = blobs(test_key)
    return {"accuracy": ((test_points @ weights > 0) == test_labels).mean()}


if __name__ == "__main__":
    ds = experiment.run(lr=multirun([0.01, 0.1, 1.0]), seed=multirun(range(3)))
    print(ds, ds["accuracy"].mean("seed").to_pandas(), sep="\n\n")
