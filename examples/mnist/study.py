"""A CNN against an MLP on MNIST: train over seeds, save with orbax, evaluate and compare.

    python examples/mnist/study.py [--seeds 5] [--steps 300] [--data FOLDER_OF_IDX_FILES]

Run it again, or with more seeds, and only what is missing is trained.
"""

import argparse
from functools import partial

import jax
import optax
import orbax.checkpoint as ocp
from digits import load_digits
from flax import nnx

import mushin


class MLP(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(784, 128, rngs=rngs)
        self.out = nnx.Linear(128, 10, rngs=rngs)

    def __call__(self, images):
        return self.out(nnx.relu(self.hidden(images)))


class CNN(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Conv(1, 16, (5, 5), strides=2, rngs=rngs)
        self.second = nnx.Conv(16, 32, (3, 3), strides=2, rngs=rngs)
        self.dropout = nnx.Dropout(0.3, rngs=rngs)
        self.out = nnx.Linear(7 * 7 * 32, 10, rngs=rngs)

    def __call__(self, images):
        features = nnx.relu(self.first(images.reshape(-1, 28, 28, 1)))
        features = nnx.relu(self.second(features))
        return self.out(self.dropout(features.reshape(len(images), -1)))


@nnx.jit
def train_step(model, optimizer, images, labels):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    optimizer.update(model, nnx.grad(loss)(model))


ADAM = optax.adam(3e-3)  # One object for all seeds, so that train_step compiles once.


def train(architecture, seed, *, steps, folder):
    images, labels = load_digits(folder).train
    model = architecture(nnx.Rngs(seed))
    optimizer = nnx.Optimizer(model, ADAM, wrt=nnx.Param)
    for rows in jax.device_get(jax.random.choice(jax.random.key(seed), len(labels), (steps, 64))):
        train_step(model, optimizer, images[rows], labels[rows])

    path = mushin.cell_dir() / "model"
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, nnx.state(model), force=True)
    return path


def load(architecture, path):
    return mushin.load_from_checkpoint(architecture(nnx.Rngs(0)), ckpt=path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--data", help="a folder of IDX files, such as the full MNIST")
    arguments = parser.parse_args()

    train_fn = partial(train, steps=arguments.steps, folder=arguments.data)
    study = mushin.Study(
        methods={"mlp": partial(train_fn, MLP), "cnn": partial(train_fn, CNN)},
        load_fn={"mlp": partial(load, MLP), "cnn": partial(load, CNN)},
        seeds=range(arguments.seeds),
        data=load_digits(arguments.data).test,
        num_classes=10,
    )
    print(study.run(working_dir="outputs/mnist-study", resume=True, on_code_change="rerun"))


if __name__ == "__main__":
    main()
