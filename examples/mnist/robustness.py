"""How accuracy on MNIST falls under the fast gradient sign attack, and under noise of its size."""

from functools import cache

import jax
import jax.numpy as jnp
import optax
from digits import load_digits
from flax import nnx
from mlp import MLP, accuracy_of, loss_of, train

from mushin import multirun
from mushin.workflows import RobustnessCurve


@cache
def trained(seed):
    init_key, batch_key = jax.random.split(jax.random.key(seed))
    model = MLP(rngs=nnx.Rngs(init_key))
    train(model, optax.adam(3e-3), load_digits(), batch_key)
    return model


def gradient_sign(model, images, labels, key):
    return jnp.sign(jax.grad(loss_of, argnums=1)(model, images, labels))


def random_sign(model, images, labels, key):
    return jax.random.rademacher(key, images.shape)


class Robustness(RobustnessCurve):
    @staticmethod
    def task(epsilon, attack, seed):
        model, (images, labels) = trained(seed), load_digits().test
        direction = attack(model, images, labels, jax.random.key(seed))
        return {
            "accuracy": accuracy_of(model, jnp.clip(images + epsilon * direction, 0, 1), labels)
        }


if __name__ == "__main__":
    curve = Robustness()
    curve.run(
        epsilon=[0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3],
        attack=multirun({"gradient sign": gradient_sign, "random sign": random_sign}),
        seed=multirun(range(3)),
    )
    print(curve.to_xarray()["accuracy"].mean("seed").to_pandas().round(3))
    curve.plot("accuracy", save_filename=curve.working_dir / "robustness.png")
    print(f"\nrobustness.png is in {curve.working_dir}")
