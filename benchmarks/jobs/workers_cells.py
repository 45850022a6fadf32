"""Time one sweep: KIND of cell, how many CELLS, and the WAY to run them."""

import json
import sys
import time

import xarray  # noqa: F401  (the import is no part of the sweep)

import mushin


def python(seed):
    """About a quarter of a second of pure Python."""
    total = 0
    for number in range(5_000_000):
        total += number * seed % 7
    return total


def empty(seed):
    return seed


if __name__ == "__main__":
    kind, cells, way = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    started = time.perf_counter()
    if way == "hydra-joblib":
        import hydra_zen

        hydra_zen.launch(
            hydra_zen.make_config(seed=0),
            hydra_zen.zen(globals()[kind]),
            {"seed": hydra_zen.multirun(range(cells)), "hydra/launcher": "joblib"},
            multirun=True,
            version_base="1.3",
        )
    else:
        options = {"workers": int(way)} if way.isdecimal() else {"launcher": way}
        ds = mushin.sweep(globals()[kind]).run(seed=mushin.multirun(range(cells)), **options)
        assert (ds["mushin_status"] == "completed").all()
    print(json.dumps({"seconds": time.perf_counter() - started}))
