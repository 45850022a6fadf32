"""Time durable trivial cells, up to a Dataset: `trivial.py TOOL CELLS`. Imports are not timed."""

import json
import sys
import time

import numpy as np
import xarray
from memory import peak_megabytes

tool, cells = sys.argv[1], int(sys.argv[2])
xarray.DataArray(np.zeros(1))  # xarray imports more at its first array.
grid = {"a": list(range(cells // 10)), "seed": list(range(10))}
figures = {}


def task(a, seed):
    return {"y": a * 0.5 + seed}


if tool == "mushin":  # Ours or mushin-py, by the environment.
    import mushin
    from mushin import multirun, sweep

    def run():
        return sweep(task).run(**{k: multirun(v) for k, v in grid.items()}, working_dir="sweep")

elif tool == "pipefunc":
    import pipefunc

    def run():
        step = pipefunc.pipefunc("y", mapspec="a[i], seed[j] -> y[i, j]")(
            lambda a, seed: task(a, seed)["y"]
        )
        settings = {"parallel": False, "storage": "file_array", "show_progress": False}
        return pipefunc.Pipeline([step]).map(grid, run_folder="sweep", **settings).to_xarray()

else:
    import xyzpy

    def run():
        runner = xyzpy.Runner(lambda a, seed: task(a, seed)["y"], var_names=["y"])
        crop = runner.Crop(name="sweep", batchsize=1)
        crop.sow_combos(grid, verbosity=0)
        crop.grow_missing(verbosity=0)
        return crop.reap()


started = time.perf_counter()
ds = run()
figures["seconds"] = time.perf_counter() - started
assert float(ds["y"].sum()) == sum(a * 0.5 * 10 + 45 for a in grid["a"])
figures["megabytes"] = peak_megabytes()
if "--reload" in sys.argv:
    started = time.perf_counter()
    mushin.load("sweep")
    figures["reload"] = time.perf_counter() - started
print(json.dumps(figures))
