"""Time a sweep of an unusual shape, then `load` and a resume of it: `shapes.py SHAPE SCALE`."""

import json
import sys
import time

import numpy as np
import xarray
from memory import peak_megabytes

import mushin
from mushin import multirun, sweep

shape, scale = sys.argv[1], int(sys.argv[2])
xarray.DataArray(np.zeros(1))  # xarray imports more at its first array.
fixed, cells = {}, 100


def curves(seed):
    step = np.arange(10_000 * scale)
    return {"step": step, "loss": 1 / (step + seed + 1), "accuracy": step / (step + seed + 1)}


def rows(seed):
    return [{"step": step, "loss": 1 / (step + seed + 1)} for step in range(1000 * scale)]


def metrics(seed):
    return {f"metric_{number}": seed + number / 7 for number in range(500 * scale)}


def arguments(seed, data):
    return {"first": data[seed, 0]}


def results(seed):
    return {"weights": np.full((100 * scale, 1000), seed, np.float32)}


def short_curves(seed):
    return [{"step": step, "loss": 1 / (step + seed + 1)} for step in range(10)]


if shape == "arguments":
    fixed = {"data": np.ones((10_000 * scale, 1000), np.float32)}
elif shape == "short_curves":
    cells = 10_000 * scale


def timed(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def run():
    experiment = sweep(globals()[shape], working_dir="sweep", resume=True)
    experiment.run(seed=multirun(range(cells)), **fixed)


figures = {"seconds": timed(run), "resume": timed(run), "load": timed(lambda: mushin.load("sweep"))}
figures["megabytes"] = peak_megabytes()
print(json.dumps(figures))
