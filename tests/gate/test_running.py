from pathlib import Path

import numpy as np
import psutil
import pytest

import mushin
from mushin.engine.config.markers import multirun
from mushin.workflows.decorator import sweep


def test_numpy_and_jax_scores_are_stored_exactly(project):
    project.write("""
        import jax.numpy as jnp, numpy as np

        def bench_a(seed, *, n_seeds=5):
            return {"a": np.float32(0.1), "b": jnp.asarray(0.1), "c": np.int64(3), "name": "mlp"}
    """)
    assert "Not judged (not a number by seed): name." in project.gate()
    tenth = [float(np.float32(0.1))] * 5
    assert project.stored()["bench_a"]["scores"] == {"0": {"a": tenth, "b": tenth, "c": [3] * 5}}
    assert "0 changed" in project.gate()


def test_a_sweep_is_a_benchmark_and_never_resumes(project):
    project.write("""
        import os, mushin, xarray as xr

        @mushin.sweep(working_dir="kept", resume=True, on_error="nan")
        def bench_a(seed, lr=mushin.multirun([0.1, 0.2]), *, n_seeds=5):
            drop = float(os.environ.get("DROP", 0)) * (lr == 0.2)
            return {"recall": xr.DataArray([lr, lr - drop], {"kind": ["cat", "dog"]})}
    """)
    project.gate()
    project.setenv("DROP", "0.01")
    assert "Worse than the baseline: recall[kind='dog', lr=0.2]@0." in project.gate(code=1)
    assert not Path("kept").exists()


def test_workers_start_once_stop_early_and_give_the_same_verdict(project):
    project.write("""
        import os, random, time

        def bench_a(seed, *, workers=2):
            drop = float(os.environ.get("DROP", 0))
            if "CALLS" in os.environ:
                time.sleep(0.25)
                with open(os.environ["CALLS"], "a") as calls:
                    print(os.getpid(), file=calls)
            return random.Random(seed).random() - drop * random.Random(-seed - 1).random()
    """)
    project.gate("--workers", "1")
    project.setenv("DROP", "0.1")
    alone = project.gate("-v", "--workers", "1", code=1).splitlines()
    project.setenv("CALLS", "calls")
    assert project.gate("-v", code=1).splitlines()[:-1] == alone[:-1]
    calls = Path("calls").read_text().split()
    assert 10 <= len(calls) < 30
    assert len(set(calls)) <= 2
    assert not any(psutil.pid_exists(int(pid)) for pid in calls)


@pytest.mark.parametrize(
    ("body", "message"), [("raise KeyError('lr')", "KeyError: 'lr'"), ("os._exit(3)", "died")]
)
def test_a_failure_in_a_worker_names_the_seed(project, body, message):
    project.write(f"import os\ndef bench_a(seed, *, workers=2):\n    {body}")
    head = project.gate(code=2).splitlines()[0]
    assert "ERROR   seed=" in head
    assert message in head


def test_jit_traces_the_seed_once_and_gives_the_same_scores(project):
    source = """
        import jax

        def bench_a(seed, *, n_seeds=5, jit={}):
            print("called")
            return [{{"step": 1, "f1": jax.random.uniform(jax.random.key(seed))}}]
    """
    project.write(source.format(False))
    project.gate()
    old = project.stored()["bench_a"]["seeds"][0]
    project.baseline.write_text(project.baseline.read_text().replace(str(old), "3000000001"))
    assert project.gate("update", "--yes").count("called") == 5
    project.write(source.format(True))
    assert "5 of 5 seeds run, 0 changed" in project.gate()
    assert project.out.count("called") < 5


def test_check_takes_sweeps_live_or_reloaded():
    @sweep
    def experiment(method, seed, drop=0.0):
        rows = [
            {"step": step, "accuracy": 0.5 + seed / 100 - drop * (method == "b")}
            for step in range(2 if method == "a" else 3)
        ]
        return {"val": rows, "name": method}

    grid = {"method": multirun(["a", "b"]), "seed": multirun(range(5))}
    baseline = mushin.load(experiment.run(**grid).attrs["mushin_dir"])
    assert mushin.gate.check(baseline, experiment.run(**grid)).passed
    slots = mushin.gate.check(baseline, experiment.run(**grid, drop=0.01)).slots
    assert slots["flagged"].tolist() == (slots["method"] == "b").tolist() == [0, 0, 1, 1, 1]
