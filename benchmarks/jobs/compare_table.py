"""Time a comparison of methods × seeds × metrics (× steps), in either package named mushin."""

import json
import sys
import timeit

import numpy as np
import xarray as xr

who = sys.argv[1]
methods, seeds, metrics, steps = map(int, sys.argv[2:])
rng = np.random.default_rng(0)
coords = {"method": [f"m{n}" for n in range(methods)], "seed": range(seeds)}
coords |= {"step": range(steps)} if steps else {}
shape = [len(labels) for labels in coords.values()]
ds = xr.Dataset({f"x{n}": (list(coords), rng.normal(size=shape)) for n in range(metrics)}, coords)

if who == "ours":
    from mushin import compare

    def work():
        result = compare(ds, test="welch", at="all" if steps else "final")
        return result.summary(), result.comparisons.p_value.sum()

else:
    from mushin.benchmark import compare_methods

    def work():
        slices = [ds.isel(step=n, drop=True) for n in range(steps)] or [ds]
        results = [compare_methods(each, test="welch") for each in slices]
        frames = [getattr(result, "comparisons", result) for result in results]
        return None, sum(frame.p_value.sum() for frame in frames)


found = []
repeats = 1 if steps and who != "ours" else 5
seconds = min(timeit.repeat(lambda: found.append(work()[1]), number=1, repeat=repeats))
print(json.dumps({"seconds": seconds, "p_total": found[0]}))
