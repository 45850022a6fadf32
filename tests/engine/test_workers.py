import functools
import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr

import mushin
from mushin import multirun
from mushin.core.errors import LaunchError
from mushin.engine.launchers.workers import worker_environment


def test_results_equal_the_serial_ones():
    @mushin.sweep
    def task(scale, seed, data):
        data += np.random.default_rng(seed).normal(size=3)
        return {"step": np.arange(3) + seed % 2, "x": scale(data), "n": seed}

    grid = {"scale": multirun([np.exp, lambda x: x * 2]), "seed": multirun(range(200))}
    serial, parallel = (task.run(**grid, data=np.ones(3), workers=n) for n in (1, -1))
    xr.testing.assert_identical(serial.drop_attrs(), parallel.drop_attrs())


@pytest.mark.filterwarnings("ignore:.*failed, with NaN")
def test_a_dead_worker_costs_only_the_cell_that_killed_it():
    @mushin.sweep(workers=2, on_error="nan")
    def task(seed):
        with open("calls", "a") as log:  # noqa: PTH123
            log.write(f"{seed}\n")
        if seed == 150:
            os._exit(0)
        if seed == 250:
            os.kill(os.getpid(), signal.SIGKILL)
        return seed

    ds = task.run(seed=multirun(range(400)))
    assert [each["params"]["seed"] for each in task.workflow.failures] == [150, 250]
    assert "memory" in task.workflow.failures[1]["error"]
    assert (ds["score"] == ds["seed"]).sum() == 398
    assert sorted(np.loadtxt("calls")) == list(range(400))
    with pytest.raises(LaunchError, match="worker died"):
        task.run(seed=multirun([150]), on_error="raise")


def test_a_worker_that_holds_a_data_set_goes_on(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_MEMORY_LEAK_SIZE", "1e7")  # Past it, loky replaces a process.

    @functools.cache
    def data():
        return np.ones(4_000_000)

    @mushin.sweep(workers=2)
    def task(seed):
        time.sleep(0.55)
        return {"x": data()[seed], "pid": os.getpid()}

    ds = task.run(seed=multirun(range(6)))
    assert ds["x"].sum() == 6
    assert len(set(ds["pid"].values)) <= 2


def test_a_dead_worker_is_noticed_and_leaves_none_of_its_own_processes(project):
    @mushin.sweep(workers=2)
    def task(seed):
        loader = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        loader.start()
        Path("pid").write_text(str(loader.pid))
        os._exit(3)

    def is_gone():
        try:
            return psutil.Process(int(Path("pid").read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with pytest.raises(LaunchError, match="worker died: exit code 3"):
        task.run(seed=0)
    project.wait_until(is_gone)


def test_a_failure_stops_the_others_and_brings_the_users_traceback():
    class Diverged(Exception):
        def __init__(self, step, loss):
            super().__init__(f"loss {loss} at step {step}")

    @mushin.sweep(workers=2)
    def task(seed, kind):
        if seed == 1:
            raise Diverged(3, 1e9) if kind == "own" else KeyError("lr")
        threading.Event().wait()

    with pytest.raises(KeyError, match="lr") as caught:
        task.run(seed=multirun(range(100)), kind="plain")
    assert "seed=1" in caught.value.__notes__[0]
    assert 'KeyError("lr")' in str(caught.value.__cause__)
    with pytest.raises(LaunchError, match=r"Diverged: loss .* at step 3"):
        task.run(seed=multirun(range(100)), kind="own")


def test_what_cannot_be_sent_is_named():
    gate = threading.Lock()
    with pytest.raises(LaunchError, match="variable 'gate' cannot be sent"):
        mushin.sweep(lambda seed: gate.locked()).run(seed=multirun([0, 1]), workers=2)
    with pytest.raises(LaunchError, match="value of 'client' cannot be sent"):
        mushin.sweep(lambda client: 0).run(client={"lock": gate}, workers=2)


def test_a_script_that_used_jax_and_set_things_up_gives_the_serial_results(project):
    project.write(
        "helpers.py",
        """
        import threading
        LOCK, SCALE = threading.Lock(), 1
        class Settings:
            offset = 0
        def scaled(x):
            with LOCK:
                return x * SCALE + Settings.offset
        """,
    )
    project.write(
        "train.py",
        """
        import functools, warnings, flax.struct, jax, jax.numpy as jnp, mushin, helpers
        warnings.simplefilter("error")
        jax.config.update("jax_enable_x64", True)
        jnp.ones(3).sum()
        helpers.SCALE, helpers.Settings.offset = 3, 10
        @functools.cache
        def data():
            return jnp.array(0.1)
        @flax.struct.dataclass
        class State:
            x: jax.Array
        @jax.jit
        def step(state):
            return state.replace(x=state.x / 7)
        @mushin.sweep
        def task(seed):
            return helpers.scaled(step(State(data() + seed)).x)
        for workers in 2, 1:
            print(task.run(seed=mushin.multirun(range(3)), workers=workers).score.values.tolist())
        """,
    )
    parallel, serial = project.run("train.py").stdout.splitlines()
    assert parallel == serial
    assert eval(serial) == pytest.approx([(0.1 + s) / 7 * 3 + 10 for s in range(3)], rel=1e-14)


def test_a_worker_never_runs_a_helper_that_was_edited_after_its_import(project):
    project.write("helpers.py", "def value():\n    return 1\n")
    project.write(
        "train.py",
        """
        import pathlib, mushin, helpers
        pathlib.Path("helpers.py").write_text("def value():\\n    return 2\\n")
        mushin.sweep(lambda seed: helpers.value()).run(seed=0, workers=2)
        """,
    )
    assert "helpers.py was edited after it was imported" in project.run("train.py", code=1).stderr


@pytest.mark.parametrize(
    ("visible", "count", "shares"),
    [("4,5", 3, ["4", "5", "4"]), ("0,1,2,3", 2, ["0,2", "1,3"]), ("", 2, [None, None])],
)
def test_workers_are_spread_over_the_visible_gpus(monkeypatch, visible, count, shares):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    environments = [worker_environment(number, count) for number in range(count)]
    assert [each.get("CUDA_VISIBLE_DEVICES") for each in environments] == shares
    assert all(each["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false" for each in environments)


def test_the_last_cell_of_a_resume_has_the_threads_that_the_others_had(monkeypatch):
    monkeypatch.setattr("mushin.engine.launchers.workers.cpu_count", lambda: 6)
    monkeypatch.delenv("NPROC", raising=False)
    task = mushin.sweep(lambda seed: os.environ.get("NPROC", "all"), resume=True)
    task.run(seed=multirun(range(2)), workers=2, working_dir="w")
    ds = task.run(seed=multirun(range(3)), workers=2, working_dir="w")
    assert ds["score"].values.tolist() == ["3"] * 3
    assert "threads" in mushin.diff(ds, task.run(seed=multirun([0]), working_dir="serial")).machine


PATCHED = """
    import concurrent.futures, functools, jax, multiprocessing, mushin, sys
    from flax import nnx

    @mushin.sweep
    def task(seed):
        return f"{jax.nn.relu(-1.0)} {jax.nn.tanh(0.0)} {nnx.Dropout(0.0)(1.0)}"

    if __name__ == "__main__":
        spawn = multiprocessing.get_context("spawn")
        run = functools.partial(task.run, seed=mushin.multirun([0]))
        found = jax.nn.relu, jax.nn.tanh, nnx.Dropout.__call__
        jax.nn.relu = lambda x: 0.25 * x + found[0](x)
        jax.nn.tanh = jax.nn.sigmoid
        nnx.Dropout.__call__ = functools.wraps(found[2])(lambda self, x: 7.0)
        with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
            print(run(launcher=pool, working_dir="w", resume=True).score.item())
            jax.nn.relu, jax.nn.tanh, nnx.Dropout.__call__ = found
            print(run(launcher=pool).score.item())
"""


def test_a_patched_library_reaches_a_worker_for_one_run_and_counts_as_code(project):
    project.write("train.py", PATCHED)
    assert project.run("train.py").stdout == "-0.25 0.5 7.0\n0.0 0.0 1.0\n"
    project.edit("train.py", "0.25", "0.5")
    project.edit("train.py", "7.0", "8.0")
    error = project.run("train.py", code=1).stderr
    assert "jax.nn.relu" in error
    assert "Dropout.__call__" in error


@pytest.mark.parametrize("patch", ["lambda x, lock=Lock(): 2.0", "partial(math.sin)"])
def test_a_patch_that_cannot_be_sent_is_named(project, patch):
    project.write(
        "train.py",
        f"""
        import math, mushin
        from functools import partial
        from threading import Lock
        math.sin = {patch}
        mushin.sweep(lambda seed: math.sin(seed)).run(seed=mushin.multirun([0]), workers=2)
        """,
    )
    assert "math.sin cannot be sent" in project.run("train.py", code=1).stderr


def test_a_patch_that_a_module_makes_need_not_be_sent(project):
    project.write(
        "helpers.py",
        """
        import functools, numpy as np
        np.std = functools.partial(np.std, ddof=1)
        def task(seed):
            return np.std([0, 1, 2])
        """,
    )
    project.write(
        "train.py",
        "import mushin, helpers\n"
        "print(mushin.sweep(helpers.task).run(seed=0, workers=2).score.data)",
    )
    assert project.run("train.py").stdout == "1.0\n"


def test_workers_share_the_cores_between_their_thread_pools():
    def threads(seed):
        import threadpoolctl

        return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

    ds = mushin.sweep(threads).run(seed=multirun(range(2)), workers=2)
    assert ds["score"].max() <= max(1, os.cpu_count() // 2)


def test_xla_keeps_to_a_workers_share_of_the_cores(monkeypatch):
    def busy_threads(seed):
        import jax

        def seconds():
            return {each.id: each.user_time for each in psutil.Process().threads()}

        square, x = jax.jit(lambda x: x @ x), jax.numpy.ones((1000, 1000))
        square(x).block_until_ready()
        before = seconds()
        while sum(seconds().values()) - sum(before.values()) < 0.5:
            square(x).block_until_ready()
        return sum(used - before.get(thread, 0) > 0.1 for thread, used in seconds().items())

    monkeypatch.setattr("mushin.engine.launchers.workers.cpu_count", lambda: 2)
    assert mushin.sweep(busy_threads).run(seed=multirun([0, 1]), workers=2)["score"].max() == 1


def test_an_object_that_several_modules_import_stays_one(project):
    project.write("config.py", "CFG = {'lr': 0, 'api_key': None}\n")
    project.write("helpers.py", "from config import CFG\ndef fit(): return dict(CFG)\n")
    project.write(
        "train.py",
        """
        import mushin, helpers
        from config import CFG
        CFG["api_key"] = "set-late"
        @mushin.sweep
        def task(lr):
            CFG["lr"] = lr
            return {"seen": helpers.fit()["lr"], "has_key": bool(helpers.fit()["api_key"])}
        ds = task.run(lr=mushin.multirun([1, 2]), workers=2)
        print(ds.seen.values.tolist(), ds.has_key.values.all())
        """,
    )
    assert project.run("train.py").stdout == "[1, 2] True\n"


def test_a_class_of_settings_is_the_one_that_the_driver_chose(project):
    project.write(
        "helpers.py",
        """
        class Small: width = 1
        class Large: width = 2
        CFG = Small
        def fit(): return CFG.width
        """,
    )
    project.write(
        "train.py",
        """
        import mushin, helpers
        helpers.CFG = helpers.Large
        helpers.Large.width = 3
        task = mushin.sweep(lambda s: helpers.fit())
        print(task.run(s=mushin.multirun([0, 1]), workers=2).score[0].item())
        """,
    )
    assert project.run("train.py").stdout == "3\n"


def test_what_the_script_did_to_a_helper_reaches_workers(project):
    project.write(
        "helpers.py",
        """
        CFG = {"lr": 0, "width": 0}
        def fit(cfg=CFG, *, also=CFG): return cfg["lr"] + also["width"]
        class Model:
            _scale = 0
            def size(self): return 0
        """,
    )
    project.write(
        "train.py",
        """
        import mushin
        from helpers import CFG, Model, fit
        CFG["width"], Model._scale, Model.size = 10, 100, lambda self: 1000
        @mushin.sweep
        def task(lr):
            CFG["lr"] = lr
            return fit() + Model()._scale + Model().size()
        print(task.run(lr=mushin.multirun([1, 2]), workers=2).score.values.tolist())
        """,
    )
    assert project.run("train.py").stdout == "[1111, 1112]\n"


def test_seeding_reaches_functions_imported_from_a_global_generator(project):
    project.write(
        "train.py",
        """
        import random, mushin, numpy as np
        from random import uniform
        from numpy.random import rand
        @mushin.sweep
        def task(seed):
            random.seed(seed)
            np.random.seed(seed)
            return uniform(0, 1) + rand()
        ds = task.run(seed=mushin.multirun([0, 1]), workers=2)
        print(ds.score.values.tolist() == [task(0), task(1)])
        """,
    )
    assert project.run("train.py").stdout == "True\n"


def test_a_config_that_a_helpers_decorator_holds_reaches_the_workers(project):
    project.write(
        "helpers.py",
        """
        CONFIG = {"scale": 1}
        def scaled(settings):
            return lambda function: lambda x: function(x) * settings["scale"]
        @scaled(CONFIG)
        def value(x):
            return x + 1
        """,
    )
    project.write(
        "train.py",
        """
        import mushin, helpers
        helpers.CONFIG["scale"] = 10
        task = mushin.sweep(lambda seed: helpers.value(seed))
        print(*task.run(seed=mushin.multirun([0, 1]), workers=2).score.values)
        """,
    )
    assert project.run("train.py").stdout == "10 20\n"
