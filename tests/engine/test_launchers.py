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
import psutil
import pytest
import xarray as xr
from omegaconf import OmegaConf

import mushin
from mushin import multirun
from mushin.core.errors import LaunchError, MissingExtraError, UsageError
from mushin.engine.config import launcher as launcher_module
from mushin.engine.config.launcher import read_launcher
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


def files_holding(text):
    files = (path for path in Path().rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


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


@under("joblib", "submitit_local")
def test_a_dead_job_costs_only_the_cell_that_killed_it(launcher):
    @mushin.sweep(launcher=launcher, on_error="nan", cells_per_job=4)
    def task(seed):
        time.sleep(0.2)
        if seed == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return seed

    ds = task.run(seed=multirun(range(8)))
    assert [each["params"]["seed"] for each in task.workflow.failures] == [2]
    assert (ds["score"] == ds["seed"]).sum() == 7


@under("joblib", "submitit_local")
def test_a_failure_ends_the_other_jobs_and_brings_the_users_error(launcher, monkeypatch):
    monkeypatch.setattr("mushin.engine.launchers.submitting.cpu_count", lambda: 2)

    @mushin.sweep(launcher=launcher, launcher_config={"n_jobs": 2} if launcher == "joblib" else {})
    def task(seed):
        if seed == 0:
            Path("scratch").write_text(str(os.getpid()))
            Path("scratch").rename("pid")
            threading.Event().wait()
        while not Path("pid").exists():
            time.sleep(0.02)
        raise KeyError("lr")

    with pytest.raises(KeyError, match="lr") as caught:
        task.run(seed=multirun(range(2)))
    assert "seed=1" in caught.value.__notes__[0]
    assert 'KeyError("lr")' in str(caught.value.__cause__)
    assert wait_for_the_end_of(int(Path("pid").read_text()))


def wait_for_the_end_of(pid):
    for _ in range(200):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


WAITING = """
    import os, pathlib, sys, time, mushin
    KEY = os.environ["SERVICE_API_KEY"]
    @mushin.sweep(launcher=sys.argv[1], working_dir="sweep", cells_per_job=3)
    def task(seed):
        if seed == 1:
            pathlib.Path(f"{os.getpid()}.pid").touch()
            while not pathlib.Path("go").exists():
                time.sleep(0.02)
        return seed + len(KEY)
    task.run(seed=mushin.multirun(range(3)))
"""


@under("joblib", "submitit_local")
def test_jobs_outlive_a_killed_driver_and_no_secret_is_ever_on_disk(launcher, project, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", SECRET)
    monkeypatch.setenv("UNUSED_TOKEN", "unused-0123456789")
    project.write("train.py", WAITING)
    driver = project.start("train.py", launcher, stdout=None, stderr=None)
    project.wait_until(lambda: list(Path().glob("*.pid")))
    (run,) = Path("sweep/runs").iterdir()
    project.wait_until(lambda: '"completed": 1' in (run / "progress.json").read_text())
    assert (run / "desk").stat().st_mode & 0o077 == 0
    assert files_holding(SECRET) == files_holding("unused-0123456789") == []
    driver.kill()
    driver.wait()
    Path("go").touch()
    assert wait_for_the_end_of(int(next(Path().glob("*.pid")).stem))
    assert mushin.load("sweep")["score"].values.tolist() == [len(SECRET) + n for n in range(3)]
    assert not [*Path().rglob("*.pkl"), *Path().rglob("parcel")]


@under("joblib", "submitit_local")
def test_ctrl_c_ends_the_jobs(launcher, project, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", SECRET)
    project.write("train.py", WAITING)
    driver = project.start("train.py", launcher)
    project.wait_until(lambda: list(Path().glob("*.pid")))
    driver.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in driver.communicate(timeout=60)[1]
    assert wait_for_the_end_of(int(next(Path().glob("*.pid")).stem))
    assert mushin.load("sweep")["mushin_status"].values.tolist() == ["completed", *["missing"] * 2]


def test_a_secret_in_an_error_stays_out_of_the_jobs_logs():
    def task(seed, api_key):
        raise PermissionError(f"{api_key} was refused")

    with pytest.raises(LaunchError, match="PermissionError: <hidden> was refused"):
        mushin.sweep(task).run(seed=0, api_key=SECRET, launcher="submitit_local")
    assert files_holding("was refused")
    assert not files_holding(SECRET)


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


def test_a_long_lived_worker_never_runs_an_older_helper_or_setting(project):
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
    assert len(started) < 100


def test_a_running_hydra_app_keeps_its_state_and_its_logging(project):
    project.write(
        "app.py",
        """
        import logging, hydra, mushin
        from hydra.core.global_hydra import GlobalHydra
        from hydra.core.hydra_config import HydraConfig
        from hydra.core.utils import JobRuntime
        def state():
            root = logging.getLogger()
            return (id(GlobalHydra.instance().hydra), id(HydraConfig.get()), root.level,
                    JobRuntime().get("name"), list(root.handlers), HydraConfig.get().launcher)
        def main(config):
            before = state()
            for launcher in "joblib", "submitit_local":
                ds = mushin.sweep(lambda seed: seed).run(seed=7, launcher=launcher)
                assert ds.score == 7 and state() == before
        with hydra.initialize(version_base=None):
            config = hydra.compose(return_hydra_config=True)
            HydraConfig.instance().set_config(config)
            logging.basicConfig(level=logging.INFO)
            main(config)
        """,
    )
    done = project.run("app.py")
    assert done.stdout == done.stderr == ""


PLUGIN = """
    import dataclasses, multiprocessing, time
    from hydra.core.config_store import ConfigStore
    from hydra.core.utils import run_job
    from hydra.plugins.launcher import Launcher
    class Forking(Launcher):
        '''Like many plugins, it waits for ever for a job that was killed.'''
        def __init__(self, greeting):
            open("greeting", "w").write(greeting)
        def setup(self, *, hydra_context, task_function, config):
            self.context, self.task, self.config = hydra_context, task_function, config
        def launch(self, job_overrides, initial_job_idx):
            for overrides in job_overrides:
                config = self.context.config_loader.load_sweep_config(self.config, list(overrides))
                job = (self.task, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context)
                process = multiprocessing.get_context("fork").Process(target=run_job, args=job)
                process.start()
                process.join()
                while process.exitcode:
                    time.sleep(1)
            return []
    @dataclasses.dataclass
    class Settings:
        _target_: str = "hydra_plugins.forking.Forking"
        greeting: str = "hello"
    ConfigStore.instance().store(group="hydra/launcher", name="forking", node=Settings)
"""


def test_any_installed_plugin_works_and_its_killed_job_is_noticed(project):
    project.write("hydra_plugins/forking.py", PLUGIN)
    project.write(
        "train.py",
        """
        import os, mushin
        from mushin.engine.launchers import plugins
        plugins.SILENCE_SECONDS = 4
        @mushin.sweep(launcher="forking", launcher_config={"greeting": "${hydra.job.name}"})
        def task(seed):
            return os._exit(1) if seed == 1 else seed
        ds = task.run(seed=mushin.multirun(range(3)), cells_per_job=3, on_error="nan")
        print(ds.score.values.tolist(), task.workflow.failures[0]["error"])
        """,
    )
    assert "[0.0, nan, 2.0] LaunchError: The job showed no sign" in project.run("train.py").stdout
    assert Path("greeting").read_text().endswith("task")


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


def test_another_launcher_replaces_the_earlier_way_to_run():
    slurm = RunOptions(workers=4).updated({"launcher": "slurm", "launcher_config": {"qos": "a"}})
    assert (slurm.workers, slurm.launcher_config) == (1, {"qos": "a"})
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
