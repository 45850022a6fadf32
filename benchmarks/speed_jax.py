"""JAX sweeps from a cold cache, compilation included."""

import numpy as np
from harness import OURS, PEERS, Row, fastest, fastest_by_turns, measure

NAMES = {
    "small": "4 rates × 8 seeds, small MLP",
    "fashion": "4 rates × 8 seeds, 784-128-10 on Fashion-MNIST",
    "simulation": "100,000 cells of a tiny simulation",
}


def rows():
    peer = measure(PEERS, "jax_sweep.py", "plain", "small")
    plain = fastest(OURS, "jax_sweep.py", "plain", "small", repeats=2)
    assert plain["values"] == peer["values"]
    yield Row(
        f"{NAMES['small']}, task unchanged", plain["seconds"], "mushin-py", peer["seconds"], 3
    )

    cell_seconds = fastest(OURS, "trivial.py", "mushin", 100_000)["seconds"] / 100_000
    for work, name in NAMES.items():
        jobs = [(OURS, "jax_sweep.py", way, work) for way in ("jit", "loop", "vmap")]
        ours, loop, vmap = fastest_by_turns(jobs)
        by_hand = {"loop": loop, "vmap": vmap}
        way = min(by_hand, key=lambda way: by_hand[way]["seconds"])
        np.testing.assert_allclose(ours["values"], by_hand[way]["values"], atol=0.02)
        if work == "small":
            yield Row(f"{name}, `jit=`", ours["seconds"], "mushin-py", peer["seconds"], 10)
        journal = cell_seconds * (100_000 if work == "simulation" else 32)
        reference = by_hand[way]["seconds"] + journal
        label = f"hand-written {way}, plus as many trivial cells"
        yield Row(f"{name}, `jit=`", ours["seconds"], label, reference, 1 / 1.2)
