"""Time a stratified bootstrap interval of the IQM."""

import json
import sys
import time

import numpy as np

who = sys.argv[1]
runs, tasks, resamples = map(int, sys.argv[2:])
scores = np.random.default_rng(0).lognormal(size=(runs, tasks))

if who == "ours":
    import xarray as xr

    from mushin import compare

    compare({"warm": [1, 2]}).summary()
    import mushin.analysis.comparing.many_tasks  # noqa: F401  (Neither side's imports are timed.)

    start = time.perf_counter()
    result = compare(xr.DataArray(scores[None], dims=("method", "seed", "task")))
    [row] = result.across_tasks(resamples=resamples).aggregates("iqm").itertuples()
    found = [row.estimate, row.ci_low, row.ci_high]
else:
    from rliable import library, metrics

    start = time.perf_counter()
    points, intervals = library.get_interval_estimates(
        {"a": scores}, lambda x: np.array([metrics.aggregate_iqm(x)]), reps=resamples
    )
    found = [points["a"][0], *intervals["a"][:, 0]]

print(json.dumps({"seconds": time.perf_counter() - start, "found": found}))
