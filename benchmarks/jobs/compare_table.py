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
        return result.comparisons.p_value.sum()

else:
    from mushin.benchmark import compare_methods

    def work():
        slices = [ds.isel(step=n, drop=True) for n in range(steps)] or [ds]
        return sum(compare_methods(each, test="welch").p_value.sum() for each in slices)


found = []
repeats = 1 if steps and who != "ours" else 10
seconds = min(timeit.repeat(lambda: found.append(work()), number=1, repeat=repeats))
print(json.dumps({"seconds": seconds, "p_total": found[0]}))
