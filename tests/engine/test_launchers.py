import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import hydra_zen
import loky
import numpy as np
import pytest
import xarray as xr
from omegaconf import OmegaConf

import mushin
from mushin import multirun
from mushin.core.errors import LaunchError, MissingExtraError, UsageError
from mushin.engine.config import launcher as launcher_module
from mushin.engine.config.launcher import read_launcher
from mushin.engine.launchers.choice import check_launcher
from mushin.engine.launchers.dispatch import split
from mushin.engine.launchers.slurm import State
from mushin.engine.launchers.team import Place, own_gpus
from mushin.engine.options import RunOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*failed, with NaN")

SECRET = "sk-launcher-test-0123456789"


@pytest.fixture(scope="module")
def pool():
    with loky.ProcessPoolExecutor(2) as executor:
        yield executor


@pytest.fixture
def launcher(request):
    if request.param == "threads":
        with ThreadPoolExecutor(2) as executor:
            yield executor
    else:
        yield request.getfixturevalue("pool") if request.param == "pool" else request.param


def under(*names):
    return pytest.mark.parametrize("launcher", names, indirect=True)


@under("joblib", "submitit_local", "pool", "threads", "basic")
def test_results_failures_and_resume_are_those_of_a_serial_run(launcher):
    @mushin.sweep(on_error="nan")
    def task(scale, seed):
        with open("calls", "a") as log:  # noqa: PTH123
            log.write(f"{seed}\n")
        if seed == 3 and not Path("mended").exists():
            raise FloatingPointError("diverged")
        return {"step": np.arange(3) + seed % 2, "x": scale(np.arange(3.0) + seed)}

    grid = {"scale": multirun([np.exp, lambda x: x * 2]), "seed": multirun(range(6))}
    serial, failures = task.run(**grid), task.workflow.failures
    there = task.options(launcher=launcher, working_dir="there", resume=True, cells_per_job=6)
    xr.testing.assert_identical(there.run(**grid).drop_attrs(), serial.drop_attrs())
    assert task.workflow.failures == failures
    Path("mended").touch()
    Path("calls").unlink()
    resumed = there.run(**grid)
    assert Path("calls").read_text() == "3\n3\n"
    xr.testing.assert_identical(resumed.drop_attrs(), task.run(**grid).drop_attrs())
    assert not [*Path().rglob("*.pkl"), *Path().rglob("desk*")]


def test_a_job_whose_time_runs_out_hands_its_cells_to_another():
    @mushin.sweep(launcher="submitit_local", cells_per_job=4, on_error="nan")
    def task(seed, mushin_resume):
        if seed == 3 or (seed == 1 and not mushin_resume.is_resume):
            os.kill(os.getpid(), signal.SIGUSR2)  # Slurm's warning.
            time.sleep(30)
        return mushin_resume.attempt

    ds = task.run(seed=multirun(range(4)), launcher_config={"timeout_min": 5})
    np.testing.assert_array_equal(ds["score"], [1, 2, 1, np.nan])
    assert "ran out of time" in task.workflow.failures[0]["error"]


def test_a_preempted_job_is_requeued_and_skips_what_it_finished():
    @mushin.sweep(launcher="submitit_local", cells_per_job=3)
    def task(seed, mushin_resume):
        if seed == 1 and not mushin_resume.is_resume:
            os.kill(os.getpid(), signal.SIGUSR2)
            time.sleep(30)
        return {"attempt": mushin_resume.attempt, "job": os.environ["SUBMITIT_LOCAL_JOB_ID"]}

    ds = task.run(seed=multirun(range(3)))
    assert ds["attempt"].values.tolist() == [1, 2, 1]
    assert len(set(ds["job"].values)) == 1


def test_queued_jobs_are_dropped_when_the_time_is_up(pool):
    def task(seed):
        time.sleep(0.3)
        return seed

    with pytest.warns(UserWarning, match="max_total_seconds ran out"):
        ds = mushin.sweep(task).run(seed=multirun(range(300)), launcher=pool, max_total_seconds=1)
    assert set(ds["mushin_status"].values) <= {"completed", "missing"}


def test_a_broken_pool_is_an_error_that_names_the_running_cell():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as executor:
        task = mushin.sweep(lambda seed: os._exit(1) if seed == 2 else seed, launcher=executor)
        with pytest.raises(LaunchError, match=r"takes no more jobs.* Running then: seed=2\."):
            task.run(seed=multirun(range(5)), on_error="nan")
    statuses = task.workflow.to_xarray()["mushin_status"].values.tolist()
    assert statuses == ["completed"] * 2 + ["missing"] * 3


def test_a_folder_that_the_jobs_cannot_see_is_named(pool):
    class Elsewhere(type(pool)):
        def __init__(self):
            pass

        def submit(self, call, desk, number):
            unmounted = type(desk)(Path("unmounted/runs/1").absolute(), 1, {})
            return pool.submit(call, unmounted, number)

    with pytest.raises(LaunchError, match=r"cannot see .*unmounted\. Give a working_dir"):
        mushin.sweep(lambda seed: seed).run(seed=0, launcher=Elsewhere(), on_error="nan")


def test_a_long_lived_worker_never_runs_an_older_helper(project):
    project.write("helpers.py", "def value():\n    return 1\n")
    project.write("front.py", "from helpers import value\n")
    project.write(
        "train.py",
        """
        import importlib, pathlib, loky, mushin, front, helpers
        def task(seed):
            return front.value()
        with loky.ProcessPoolExecutor(1) as pool:
            print(mushin.sweep(task).run(seed=0, launcher=pool).score.item())
            pathlib.Path("helpers.py").write_text("def value():\\n    return 22\\n")
            importlib.reload(helpers), importlib.reload(front)
            print(mushin.sweep(task).run(seed=0, launcher=pool).score.item())
        """,
    )
    assert project.run("train.py").stdout.split() == ["1", "22"]


def test_a_long_lived_worker_has_the_drivers_settings_and_no_earlier_runs(pool, monkeypatch):
    import jax

    @mushin.sweep(launcher=pool)
    def task(split):
        return {"got": split, "dtype": str(jax.numpy.ones(1).dtype)}

    config = hydra_zen.builds(str, "${oc.env:DATA_SPLIT,train}")
    task.run(split=multirun(["a", "b"]))
    with monkeypatch.context() as patch, jax.enable_x64():
        patch.setenv("DATA_SPLIT", "test")
        ds = task.run(split=config)
    assert (ds["got"].item(), ds["dtype"].item()) == ("test", "float64")
    ds = task.run(split=config)
    assert (ds["got"].item(), ds["dtype"].item()) == ("train", "float32")


def test_env_set_does_not_outlast_its_run_in_a_long_lived_worker():
    with loky.ProcessPoolExecutor(1) as one:
        task = mushin.sweep(lambda: os.environ.get("MUSHIN_TEST", "unset"), launcher=one)
        assert task.run()["score"] == "unset"
        assert task.run(overrides=["+hydra.job.env_set.MUSHIN_TEST=on"])["score"] == "on"
        assert task.run()["score"] == "unset"


def test_a_traced_task_compiles_once_in_each_process(pool):
    import jax.numpy as jnp

    def task(lr):
        with open("traces", "a") as log:  # noqa: PTH123
            log.write(f"{os.getpid()}\n")
        return jnp.sqrt(lr)

    rates = np.arange(64.0)
    traced = mushin.sweep(task, jit=["lr"], jit_strategy="loop")
    for options in ({"launcher": pool}, {"workers": 2}):
        Path("traces").write_text("")
        ds = traced.run(lr=multirun(rates.tolist()), **options)
        np.testing.assert_allclose(ds["score"], np.sqrt(rates), rtol=1e-6)
        pids = Path("traces").read_text().split()
        assert 0 < len(pids) == len(set(pids))


def test_threads_run_side_by_side_and_leave_the_process_as_it_was(tmp_path):
    import jax

    (tmp_path / "elsewhere").mkdir()
    both, before = threading.Barrier(2), (dict(jax.config.values), dict(os.environ))

    def task(seed):
        both.wait(30)
        os.chdir(tmp_path / "elsewhere")
        return {"folder": mushin.cell_dir().name}

    with ThreadPoolExecutor(2) as threads:
        ds = mushin.sweep(task).run(seed=multirun(range(8)), launcher=threads)
    assert [name.rpartition("=")[2] for name in ds["folder"].values] == list("01234567")
    assert Path.cwd() == tmp_path
    assert (dict(jax.config.values), dict(os.environ)) == before


def test_a_failure_on_a_thread_starts_no_more_cells():
    started = []

    def task(seed):
        started.append(seed)
        time.sleep(0.05)
        return 1 / (seed - 1)

    with ThreadPoolExecutor(2) as threads, pytest.raises(ZeroDivisionError):
        mushin.sweep(task).run(seed=multirun(range(1000)), launcher=threads)
    assert len(started) < 900


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"launcher": "submitit-slurm"}, "Did you mean 'submitit_slurm'"),
        ({"launcher": "pbs"}, "There are: basic, joblib"),
        ({"launcher": 4}, "a plugin's name or an Executor"),
        ({"launcher": ThreadPoolExecutor}, "a plugin's name or an Executor"),
        ({"launcher": "joblib", "launcher_config": {"njobs": 2}}, "Did you mean 'n_jobs'"),
        ({"launcher": "joblib", "launcher_config": {"n_jobs": "many"}}, "n_jobs: .*Integer"),
        ({"launcher": "joblib", "launcher_config": {"n_jobs": 0}}, "at least 1"),
        ({"launcher": "joblib", "launcher_config": ["n_jobs=2"]}, "must be a dict"),
        ({"launcher": "joblib", "workers": 2}, "Leave one out"),
        ({"launcher": "submitit_slurm", "launcher_config": {"mail": 1}}, "additional_parameters"),
        ({"launcher": "submitit_local", "launcher_config": {"name": "${nope}"}}, "nope"),
        ({"launcher": "submitit_local", "launcher_config": {"nodes": 2}}, "nodes=1"),
        ({"launcher": "submitit_local", "launcher_config": {"tasks_per_node": 0}}, "at least 1"),
        ({"launcher": ThreadPoolExecutor(1), "launcher_config": {}}, "for Hydra's launchers"),
        ({"launcher_config": {"n_jobs": 2}}, "needs a launcher"),
        ({"cells_per_job": 0}, "at least 1"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(options, message):
    with pytest.raises(UsageError, match=message):
        mushin.sweep(lambda seed: Path("ran").touch()).run(seed=0, **options)
    assert not Path("ran").exists()


def test_slurm_must_be_on_the_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="needs Slurm's sbatch"):
        mushin.sweep(lambda seed: seed).run(seed=0, launcher="submitit_slurm")


def test_a_secret_is_never_put_in_a_job_script(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda command: command)
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    settings = {"setup": ["export WANDB_API_KEY=${oc.env:WANDB_API_KEY}"]}
    with pytest.raises(UsageError, match="setup holds a credential"):
        check_launcher(RunOptions(launcher="submitit_slurm", launcher_config=settings), "task")


def test_a_pool_that_would_fork_after_jax_is_refused():
    import jax

    jax.devices()
    forking = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork"))
    with pytest.raises(UsageError, match="spawn"):
        mushin.sweep(lambda seed: seed).run(seed=0, launcher=forking)


def test_a_missing_plugin_names_its_extra(monkeypatch):
    loader = type(launcher_module.config_loader())
    monkeypatch.setattr(loader, "get_group_options", lambda *_: ["basic"])
    monkeypatch.setitem(sys.modules, "hydra_plugins.hydra_submitit_launcher", None)
    with pytest.raises(MissingExtraError, match=r"\[submitit\]"):
        read_launcher("submitit_slurm", None, "task")


def test_settings_come_as_a_dict_a_dictconfig_or_a_hydra_zen_config():
    from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf

    handlers = list(logging.getLogger().handlers)
    around = OmegaConf.create({"hours": 90, "slurm": {"timeout_min": "${hours}"}})
    for launcher, settings in [
        ("submitit_slurm", {"timeout_min": "90"}),
        ("submitit_slurm", around.slurm),
        ("submitit_slurm", hydra_zen.make_config(timeout_min=90)),
        ("a_preset_of_the_project", OmegaConf.structured(SlurmQueueConf(timeout_min=90))),
        (SlurmQueueConf(), {"timeout_min": 90}),
    ]:
        plugin = read_launcher(launcher, settings, "train")
        found = plugin.settings_in(Path("/shared"))
        assert plugin.name == "submitit_slurm"
        assert (found["timeout_min"], found["name"]) == (90, "train")
        assert found["submitit_folder"] == "/shared/.submitit/%j"
    assert logging.getLogger().handlers == handlers


def test_another_launcher_does_not_inherit_settings():
    slurm = RunOptions(launcher_config={"qos": "a"}).updated({"launcher": "slurm"})
    assert slurm.launcher_config == {"qos": "a"}
    assert slurm.updated({"launcher": "slurm"}) == slurm
    assert slurm.updated({"launcher": None}).launcher_config is None


@pytest.mark.parametrize(
    ("options", "cells", "jobs"),
    [({}, 10, 10), ({}, 10_000, 256), ({"cells_per_job": 3}, 10, 4), ({"jit": "lr"}, 10_000, 8)],
)
def test_batches_hold_each_cell_once(options, cells, jobs):
    batches = split(np.arange(cells), RunOptions(**options))
    assert len(batches) == jobs
    assert sorted(np.concatenate(batches)) == list(range(cells))


def test_a_job_that_may_still_write_has_not_ended():
    for name in ("PENDING", "RUNNING", "COMPLETING", "SUSPENDED", "REQUEUED", "CONFIGURING"):
        assert State(name, "Resources").end is None
    assert State("PENDING", "launch failed requeued held").end == "interrupted"
    assert State("OUT_OF_MEMORY").end == "died"


def test_ranks_on_one_node_share_its_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert own_gpus(Place(rank=3, processes=4, rank_on_node=1, nodes=2)) == [2, 3]
    assert own_gpus(Place(rank=1, processes=2, rank_on_node=0, nodes=2)) is None
    monkeypatch.setenv("SLURM_GPUS_PER_TASK", "4")
    assert own_gpus(Place(rank=1, processes=2, rank_on_node=1, nodes=1)) is None
