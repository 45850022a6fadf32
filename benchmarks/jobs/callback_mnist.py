"""The MNIST example's training as cells of a sweep, by turns with and without a callback."""

import itertools
import json
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import mushin
from mushin.training.callback import MetricsCallback

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples" / "mnist"))

from digits import load_digits
from mlp import MLP, accuracy_of, loss_of, train

STEPS, EVERY, BATCH_SIZE = 400, 50, 64
ADAM = optax.adam(1e-3)


def as_in_the_example(seed, metrics):
    curves = train(MLP(rngs=nnx.Rngs(seed)), ADAM, load_digits(), jax.random.key(seed))
    if metrics:
        metrics.log(**curves)
    return metrics or curves


def start(seed):
    graph, params = nnx.split(MLP(rngs=nnx.Rngs(seed)))
    data = load_digits().train
    batches = jax.random.randint(jax.random.key(seed), (STEPS, BATCH_SIZE), 0, len(data.labels))
    return graph, (params, ADAM.init(params)), jax.device_put(data), batches


def update(graph, state, data, batch):
    params, moments = state
    loss, grads = jax.value_and_grad(
        lambda params: loss_of(nnx.merge(graph, params), data.images[batch], data.labels[batch])
    )(params)
    updates, moments = ADAM.update(grads, moments, params)
    return (optax.apply_updates(params, updates), moments), loss


jitted_update = jax.jit(update, static_argnums=0)


def in_a_python_loop(seed, metrics):
    graph, state, data, batches = start(seed)
    losses = []
    for step, batch in enumerate(jax.device_get(batches)):
        state, loss = jitted_update(graph, state, data, batch)
        metrics.log(step, loss=loss) if metrics else losses.append(loss)
    return metrics or {"step": range(STEPS), "loss": jax.device_get(losses)}


def scanned(graph, each_step, state, data, batches, metrics):
    def step(state, numbered):
        state, loss = update(graph, state, data, numbered[1])
        if metrics and each_step:
            metrics.log(numbered[0], loss=loss)
        return state, loss

    def stretch(state, numbered):
        state, losses = jax.lax.scan(step, state, numbered)
        accuracy = accuracy_of(nnx.merge(graph, state[0]), *load_digits().validation)
        if metrics:
            metrics.log(numbered[0][-1], mean_loss=losses.mean(), val_accuracy=accuracy)
        return state, {"mean_loss": losses.mean(), "val_accuracy": accuracy}

    steps = jnp.arange(STEPS).reshape(-1, EVERY)
    _, curves = jax.lax.scan(stretch, state, (steps, batches.reshape(-1, EVERY, BATCH_SIZE)))
    return {"step": steps[:, -1], **curves}


jitted_scan = jax.jit(scanned, static_argnums=(0, 1))


def in_a_scan(run, *, each_step):
    def training(seed, metrics):
        graph, *arguments = start(seed)
        curves = run(graph, each_step, *arguments, metrics)
        return metrics or curves

    return training


TRAININGS = {
    "example": as_in_the_example,
    "loop": in_a_python_loop,
    "scan": in_a_scan(jitted_scan, each_step=False),
    "scan_each_step": in_a_scan(jitted_scan, each_step=True),
    "scan_in_the_task": in_a_scan(scanned, each_step=False),
}


def main(way, rounds="9", clock="perf_counter"):
    starts = []

    def task(seed, logs):
        starts.append(getattr(time, clock)())
        return TRAININGS[way](seed, MetricsCallback() if logs else None)

    grid = {"seed": mushin.multirun(range(int(rounds))), "logs": mushin.multirun([False, True])}
    ds = mushin.sweep(task).run(**grid, progress=False)
    name = "loss" if way == "loop" else "val_accuracy"
    assert abs(ds[name].sel(logs=True) - ds[name].sel(logs=False)).max() < 0.01
    # From start to start, so that storing counts. The first two cells compile.
    seconds = [after - before for before, after in itertools.pairwise(starts[2:])]
    print(json.dumps({"without": min(seconds[::2]), "with": min(seconds[1::2])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
