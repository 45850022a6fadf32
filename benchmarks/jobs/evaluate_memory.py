"""Peak memory of the segmentation battery on a stream: `evaluate_memory.py BATCHES`."""

import json
import sys

import numpy as np
from flax import nnx
from memory import peak_megabytes

from mushin.benchmark import compare

rng = np.random.default_rng(0)
batches = (
    (rng.random((4, 128, 128, 3), np.float32), rng.integers(21, size=(4, 128, 128)))
    for _ in range(int(sys.argv[1]))
)
models = [nnx.Conv(3, 21, (1, 1), rngs=nnx.Rngs(seed)) for seed in range(4)]
compare({"first": models[:2], "second": models[2:]}, batches, "segmentation", num_classes=21)
print(json.dumps({"megabytes": peak_megabytes()}))
