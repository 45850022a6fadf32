"""Evaluate MLPs on the classification battery: `evaluate_ours.py MODELS EXAMPLES`."""

import json
import sys
import time

import numpy as np
from flax import nnx

from mushin.benchmark import compare

count, examples = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
x, y = rng.random((examples, 784), np.float32), rng.integers(10, size=examples)
batches = [(x[at : at + 256], y[at : at + 256]) for at in range(0, examples, 256)]
models = [
    nnx.Sequential(nnx.Linear(784, 128, rngs=rngs), nnx.relu, nnx.Linear(128, 10, rngs=rngs))
    for rngs in map(nnx.Rngs, range(count))
]
methods = {"first": models[::2], "second": models[1::2]}

seconds = []
for _ in range(4):
    start = time.perf_counter()
    compare(methods, batches, "classification", num_classes=10, test="welch")
    seconds.append(time.perf_counter() - start)
print(json.dumps({"seconds": min(seconds[1:]), "first": seconds[0]}))
