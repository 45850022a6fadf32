import contextlib
import json
import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import mushin
from mushin import multirun
from mushin.core.errors import LaunchError

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:.*failed, with NaN")]


@pytest.fixture
def name(slurm):
    return uuid.uuid4().hex[:8]


def on_slurm(name, **settings):
    return {"launcher": "submitit_slurm", "launcher_config": {"name": name} | settings}


def final_states(slurm, name):
    slurm.wait_until_idle()
    return list(slurm.states(name).values())


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.05)


@contextlib.contextmanager
def meanwhile(slurm, name, act):
    """Call `act` beside the block. Its error ends the jobs that wait for it, and fails the test."""

    def act_or_cancel():
        try:
            act()
        except BaseException:
            slurm("scancel", f"--name={name}")
            raise

    with ThreadPoolExecutor(1) as thread:
        acted = thread.submit(act_or_cancel)
        try:
            yield
        finally:
            acted.result()


def test_many_cells_are_few_jobs_and_only_the_job_of_a_failed_cell_fails(slurm, name):
    @mushin.sweep(on_error="nan")
    def task(scale, seed):
        return {"x": scale / (seed + scale - 3.0)}

    grid = {"scale": multirun([3, 5]), "seed": multirun(range(5000))}
    serial, failures = task.run(**grid), task.workflow.failures
    there = task.run(**grid, **on_slurm(name), cells_per_job=4000)
    xr.testing.assert_identical(there.drop_attrs(), serial.drop_attrs())
    assert task.workflow.failures == failures
    assert task.workflow.provenance["machines"][0]["pid"] != os.getpid()
    assert final_states(slurm, name) == ["FAILED", "COMPLETED", "COMPLETED"]
    assert not [*Path().rglob("*.pkl"), *Path().rglob("desk*")]


def test_scancel_in_mid_sweep_and_a_resume(slurm, name, project):
    @mushin.sweep(working_dir="sweep", resume=True, cells_per_job=3, on_error="nan")
    def task(seed):
        with open("calls", "a") as log:  # noqa: PTH123
            log.write(f"{seed}\n")
        if seed == 1:
            Path("waiting").touch()
            wait_for("go")
        return seed

    def cancel():
        project.wait_until(Path("waiting").exists)
        slurm("scancel", f"--name={name}", "--state=PENDING")  # Or it may take the other's place.
        slurm("scancel", f"--name={name}")

    with meanwhile(slurm, name, cancel):
        ds = task.run(seed=multirun(range(6)), **on_slurm(name, array_parallelism=1))
    assert ds["mushin_status"].values.tolist() == ["completed", *["failed"] * 5]
    assert all("Slurm job" in each["error"] for each in task.workflow.failures)
    assert "CANCELLED" in task.workflow.failures[0]["error"]
    assert set(final_states(slurm, name)) == {"CANCELLED"}
    Path("go").touch()
    ds = task.run(seed=multirun(range(6)), **on_slurm(name))
    assert ds["score"].values.tolist() == list(range(6))
    assert sorted(np.loadtxt("calls")) == [0, 1, 1, 2, 3, 4, 5]


def test_a_killed_job_costs_one_cell(slurm, name):
    @mushin.sweep(cells_per_job=3, on_error="nan", **on_slurm(name))
    def task(seed):
        return os.kill(os.getpid(), signal.SIGKILL) if seed == 1 else seed

    np.testing.assert_array_equal(task.run(seed=multirun(range(3)))["score"], [0, np.nan, 2])
    assert "was FAILED" in task.workflow.failures[0]["error"]


def test_a_requeued_job_goes_on_where_it_was(slurm, name, project):
    @mushin.sweep(cells_per_job=3, **on_slurm(name))
    def task(seed, mushin_resume):
        if seed == 1 and not mushin_resume.is_resume:
            Path("waiting").touch()
            wait_for("never")
        return mushin_resume.attempt

    def preempt():
        project.wait_until(Path("waiting").exists)
        (job,) = slurm.states(name)
        slurm("scancel", "--signal=USR2", job)
        project.wait_until(lambda: slurm.states(name).get(job) == "PENDING")
        # Not in two minutes, nor in the second in which Slurm revoked the job's credential.
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now+2")

    with meanwhile(slurm, name, preempt):
        assert task.run(seed=multirun(range(3)))["score"].values.tolist() == [1, 2, 1]
    assert final_states(slurm, name) == ["COMPLETED"]


def test_the_first_failure_cancels_the_other_jobs(slurm, name):
    @mushin.sweep(**on_slurm(name))
    def task(seed):
        if seed == 0:
            wait_for("waiting")
            raise KeyError("lr")
        Path("waiting").touch()
        wait_for("never")

    with pytest.raises(KeyError, match="lr"):
        task.run(seed=multirun(range(6)))
    slurm.wait_until_idle()
    states = slurm.states(name)
    assert [job[-2:] for job, state in states.items() if state != "CANCELLED"] == ["_0"]
    assert "FAILED" in states.values()


SCRIPT = """
    import os, pathlib, sys, time, mushin
    @mushin.sweep(launcher="submitit_slurm", launcher_config={"name": sys.argv[1]})
    def task(seed, api_key):
        if seed:
            pathlib.Path("waiting").touch()
            while not pathlib.Path("go").exists():
                time.sleep(0.05)
        return len(api_key) + seed
    key = sys.argv[2][::-1]
    task.run(seed=mushin.multirun(range(6)), api_key=key, working_dir="sweep", cells_per_job=2)
"""
SECRET = "sk-slurm-test-0123456789"


def test_jobs_outlive_a_killed_driver_and_no_secret_is_on_disk(slurm, name, project):
    project.write("train.py", SCRIPT)
    driver = project.start("train.py", name, SECRET[::-1])
    project.wait_until(lambda: list(Path().glob("sweep/runs/*/progress.json")))
    (progress,) = Path().glob("sweep/runs/*/progress.json")
    project.wait_until(lambda: json.loads(progress.read_text())["completed"] == 1)
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    driver.kill()
    Path("go").touch()
    assert final_states(slurm, name) == ["COMPLETED"] * 3
    assert mushin.load("sweep")["score"].values.tolist() == [len(SECRET) + n for n in range(6)]
    assert not [*Path().rglob("*.pkl"), *Path().rglob("parcel")]


def test_ctrl_c_cancels_the_jobs(slurm, name, project):
    project.write("train.py", SCRIPT)
    driver = project.start("train.py", name, "key")
    project.wait_until(Path("waiting").exists)
    driver.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in driver.communicate(timeout=60)[1]
    assert set(final_states(slurm, name)) == {"CANCELLED"}
    assert not [*Path().rglob("*.pkl"), *Path().rglob("desk*")]


def test_what_slurm_refuses_or_cannot_start_is_an_error(name):
    task = mushin.sweep(lambda seed: seed, on_error="nan")
    with pytest.raises(LaunchError, match=r"Slurm refused the jobs .*invalid partition"):
        task.run(seed=multirun(range(2)), **on_slurm(name, partition="gpu"))
    with pytest.raises(LaunchError, match=r"was FAILED .* No job has reached a cell"):
        task.run(seed=multirun(range(2)), **on_slurm(name, setup=["exit 3"]))
    assert not list(Path().rglob("*.pkl"))


def test_two_processes_train_to_the_loss_of_one_and_a_failed_rank_hangs_nothing(
    slurm, name, project
):
    def train(**options):
        script = Path(__file__).parents[1] / "training" / "ddp_project.py"
        return json.loads(project.run(script, json.dumps(options)).stdout)

    one = train(cases=["whole"])
    cases = ["raises", "whole", "local"]
    two = train(cases=cases, cells_per_job=4, **on_slurm(name, tasks_per_node=2))
    np.testing.assert_allclose(two["loss"][1:], one["loss"] * 2, rtol=1e-4)
    assert (one["rows_a_device"], two["rows_a_device"][1:]) == ([32], [16, 16])
    assert two["errors"] == ["LaunchError: On rank 1, OSError: no such shard"]
    assert final_states(slurm, name) == ["FAILED", "COMPLETED"]
