"""The work of `evaluate_ours.py`, in mushin-py with torch."""

import json
import sys
import time

import numpy as np
import torch
from torch import nn

from mushin.benchmark import compare

count, examples = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
x = torch.from_numpy(rng.random((examples, 784), np.float32))
y = torch.from_numpy(rng.integers(10, size=examples))
batches = list(zip(x.split(256), y.split(256), strict=True))
models = [nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)) for _ in range(count)]
methods = {"first": models[::2], "second": models[1::2]}

seconds = []
for _ in range(4):
    start = time.perf_counter()
    compare(methods, batches, "classification", num_classes=10, test="welch")
    seconds.append(time.perf_counter() - start)
print(json.dumps({"seconds": min(seconds[1:]), "first": seconds[0]}))
