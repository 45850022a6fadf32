import os
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest

import mushin
from mushin import multirun
from mushin.core.errors import LaunchError

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:.*failed, with NaN")]
under_both = pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])

SECRET = "sk-launcher-test-0123456789"


def files_holding(text):
    files = (path for path in Path().rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


@under_both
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


@under_both
def test_a_failure_ends_the_other_jobs_and_brings_the_users_error(launcher, project, monkeypatch):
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
    project.wait_until(lambda: has_ended(Path("pid").read_text()))


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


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


@under_both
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
    project.wait_until(lambda: has_ended(next(Path().glob("*.pid")).stem))
    assert mushin.load("sweep")["score"].values.tolist() == [len(SECRET) + n for n in range(3)]
    assert not [*Path().rglob("*.pkl"), *Path().rglob("parcel")]


@under_both
def test_ctrl_c_ends_the_jobs(launcher, project, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", SECRET)
    project.write("train.py", WAITING)
    driver = project.start("train.py", launcher)
    project.wait_until(lambda: list(Path().glob("*.pid")))
    driver.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in driver.communicate(timeout=60)[1]
    project.wait_until(lambda: has_ended(next(Path().glob("*.pid")).stem))
    assert mushin.load("sweep")["mushin_status"].values.tolist() == ["completed", *["missing"] * 2]


def test_a_secret_in_an_error_stays_out_of_the_jobs_logs():
    def task(seed, api_key):
        raise PermissionError(f"{api_key} was refused")

    with pytest.raises(LaunchError, match="PermissionError: <hidden> was refused"):
        mushin.sweep(task).run(seed=0, api_key=SECRET, launcher="submitit_local")
    assert files_holding("was refused")
    assert not files_holding(SECRET)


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


def test_a_joblib_worker_keeps_a_modules_resolvers_from_batch_to_batch(project):
    project.write(
        "helpers.py",
        """
        from omegaconf import OmegaConf
        OmegaConf.register_new_resolver("twice", lambda x: 2 * x)
        def task(seed):
            return OmegaConf.create({"x": f"${{twice:{seed}}}"}).x
        """,
    )
    project.write(
        "train.py",
        """
        import mushin, helpers
        options = {"launcher": "joblib", "working_dir": "it's a ${sweep}, 100%"}
        print(mushin.sweep(helpers.task).run(seed=mushin.multirun(range(6)), **options).score.data)
        """,
    )
    assert project.run("train.py").stdout == "[ 0  2  4  6  8 10]\n"
