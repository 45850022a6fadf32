import contextlib
import os
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import mushin
from mushin import multirun

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:.*failed, with NaN")]


@pytest.fixture(scope="module")
def client():
    import dask
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(n_workers=2, threads_per_worker=2, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_results_failures_and_resume_are_those_of_a_serial_run(client):
    @mushin.sweep(on_error="nan")
    def task(scale, seed):
        np.random.seed(seed)  # Two threads of a worker would share this state.
        time.sleep(0.002)
        if seed == 7 and not Path("mended").exists():
            raise FloatingPointError("diverged")
        return {"x": scale(np.random.normal()), "resumed": Path("mended").exists()}

    grid = {"scale": multirun([np.exp, lambda x: 2 * x]), "seed": multirun(range(200))}
    serial, failures = task.run(**grid), task.workflow.failures
    there = task.options(launcher=client.get_executor(), working_dir="sweep", resume=True)
    xr.testing.assert_identical(there.run(**grid).drop_attrs(), serial.drop_attrs())
    assert task.workflow.failures == failures
    assert len(list(Path("sweep").rglob("*.jsonl"))) <= 2
    Path("mended").touch()
    assert there.run(**grid)["resumed"].sum() == 2


def test_the_users_error_arrives_and_stops_the_rest(client):
    @mushin.sweep(launcher=client, cells_per_job=2000)
    def task(seed):
        with contextlib.suppress(FileExistsError):  # The first cell fails, whichever that is.
            Path("failed").touch(exist_ok=False)
            raise ZeroDivisionError
        time.sleep(0.05)
        return seed

    with pytest.raises(ZeroDivisionError):
        task.run(seed=multirun(range(8000)))
    assert task.run(seed=4)["score"] == 4
    assert sum(len(path.read_text().splitlines()) for path in Path().rglob("*.jsonl")) < 2000


def test_a_cell_that_kills_its_worker_fails_alone(client):
    @mushin.sweep(launcher=client, on_error="nan", cells_per_job=3)
    def task(seed):
        with open("calls", "a") as log:  # noqa: PTH123
            log.write(f"{seed}\n")
        return os._exit(1) if seed == 4 else seed

    ds = task.run(seed=multirun(range(12)))
    assert [each["params"]["seed"] for each in task.workflow.failures] == [4]
    assert (ds["score"] == ds["seed"]).sum() == 11
    assert sorted(each for each in np.loadtxt("calls") if each != 4) == [0, 1, 2, 3, *range(5, 12)]
