"""Time one way of running a JAX task over rates and seeds: `jax_sweep.py WAY WORK`.

Imports and loading the data are not timed. Compiling is.
"""

import gc
import itertools
import json
import sys
import time

import jax
import numpy as np
import xarray
from jax_tasks import work

way, name = sys.argv[1:]
task, rates, seeds, fixed = work(name)
jax.devices()
xarray.DataArray(np.zeros(1))  # xarray imports more at its first array.


def swept():
    options = {"jit": ["lr", "seed"]} if way == "jit" else {}
    ds = mushin.sweep(task).run(lr=multirun(rates), seed=multirun(seeds), **fixed, **options)
    return ds["accuracy"].values.ravel()


def loop():
    compiled, data = jax.jit(task), jax.device_put(fixed)
    cells = [compiled(lr, seed, **data) for lr, seed in itertools.product(rates, seeds)]
    return [float(each["accuracy"]) for each in cells]


def vmap():
    lr, seed = (each.ravel() for each in np.meshgrid(rates, seeds, indexing="ij"))
    compiled = jax.jit(jax.vmap(lambda lr, seed, data: task(lr, seed, **data), (0, 0, None)))
    return np.asarray(compiled(lr, seed, fixed)["accuracy"])


if way in ("plain", "jit"):
    import mushin
    from mushin import multirun, sweep  # noqa: F401

gc.collect()  # Else what the imports left costs some ways 0.1 s, and others nothing.
started, cpu = time.perf_counter(), time.process_time()
values = {"loop": loop, "vmap": vmap}.get(way, swept)()
seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
print(json.dumps({"seconds": seconds, "cpu": cpu, "values": list(map(float, values))[:32]}))
