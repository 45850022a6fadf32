"""A project's script that trains under HydraDDP. Its argument is the run's options, as JSON."""

import json
import sys

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import mushin
from mushin.training.callback import MetricsCallback
from mushin.training.ddp import HydraDDP

IMAGES = jnp.asarray(np.random.default_rng(0).normal(size=(64, 5)), dtype=jnp.float32)
LABELS = np.asarray(IMAGES[:, 0] * IMAGES[:, 1] > 0, dtype=np.int32)


class Model(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(5, 16, rngs=rngs)
        self.norm = nnx.BatchNorm(16, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.out = nnx.Linear(16, 2, rngs=rngs)

    def __call__(self, x):
        return self.out(self.dropout(nnx.relu(self.norm(self.hidden(x)))))


@nnx.jit
def train_step(model, optimizer, images, labels):
    def loss_of(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


@mushin.sweep
def train(case, ddp):
    # Only rank 0's weights count.
    model = Model(nnx.Rngs(ddp.rank))
    optimizer = nnx.Optimizer(model, optax.sgd(0.3, momentum=0.9), wrt=nnx.Param)
    ddp.replicate(model, optimizer)
    metrics = MetricsCallback()
    for step in range(6):
        if ddp.rank == 1 and step == 2 and case == "raises":
            raise OSError("no such shard")
        rows = np.arange(32) + step % 2 * 32
        if case == "local":
            rows = np.split(rows, ddp.process_count)[ddp.rank]
        images, labels = ddp.shard((IMAGES[rows], LABELS[rows]), local=case == "local")
        metrics.log(step, loss=train_step(model, optimizer, images, labels))
    logits = ddp.gather(nnx.jit(Model.__call__)(model, images))
    (mushin.cell_dir() / f"rank{ddp.rank}").touch()
    if ddp.rank == 0:
        rows_a_device = images.addressable_shards[0].data.shape[0]
        return {**metrics, "last_logit": logits[-1, 0], "rows_a_device": rows_a_device}
    return None


if __name__ == "__main__":
    options = json.loads(sys.argv[1])
    cases, ddp = options.pop("cases"), HydraDDP(**options.pop("ddp", {}))
    ds = train.run(case=mushin.multirun(cases), ddp=ddp, on_error="nan", **options)
    results = {name: ds[name].values.tolist() for name in ds}
    errors = [each["error"] for each in train.workflow.failures]
    print(json.dumps(results | {"errors": errors}))
