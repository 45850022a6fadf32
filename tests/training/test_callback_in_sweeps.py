"""Curves of cells that run, fail, are killed and resume."""

import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

import mushin
from mushin import multirun, sweep
from mushin.core.errors import ResultError, UsageError
from mushin.training.callback import MetricsCallback

pytestmark = pytest.mark.filterwarnings("ignore:.* failed, with NaN")


def points(curve):
    curve = curve.dropna("step")
    return dict(zip(curve.step.values.tolist(), curve.values.tolist(), strict=True))


def test_a_task_returns_it_alone_or_beside_scalars():
    def task(seed, more):
        metrics = MetricsCallback()
        for step in range(3):
            metrics.log(step, loss=seed + step, accuracy=0.5 if step == 2 else None)
        return {**metrics, "test": 0.9} if more else metrics

    def by_hand(seed, more):
        rows = [{"step": step, "loss": seed + step} for step in range(3)]
        return {"": [*rows, {"step": 2, "accuracy": 0.5}]} | ({"test": 0.9} if more else {})

    grid = {"seed": multirun([0, 10]), "more": multirun([False, True])}
    xr.testing.assert_equal(sweep(task).run(**grid), sweep(by_hand).run(**grid))


def test_a_failed_cell_shows_its_curve_and_stays_failed():
    def task(method, seed):
        metrics = MetricsCallback()
        for step in range(3):
            metrics.log(step, loss=float("inf") if step == 1 else seed + step)
            if (method, seed, step) == ("c", 2, 1):
                raise RuntimeError("diverged")
        return metrics

    grid = {"method": multirun(["a", "b", "c"]), "seed": multirun([1, 2, 3])}
    ds = sweep(task).run(**grid, on_error="nan", working_dir="out")
    failed = ds.sel({"method": "c", "seed": 2})
    assert failed.mushin_status == "failed"
    assert points(failed.loss) == {0: 2, 1: np.inf}
    xr.testing.assert_identical(mushin.load("out"), ds)
    with pytest.raises(mushin.IncompleteSweepError):
        mushin.compare(ds)
    without_it = ds.assign(loss=ds.loss.where(ds.mushin_status == "completed"))
    ours, expected = (mushin.compare(each, allow_incomplete=True) for each in (ds, without_it))
    assert ours.comparisons.equals(expected.comparisons)


def test_curves_so_far_leave_the_results_of_finished_cells_alone():
    def task(method, seed):
        MetricsCallback().log(0, loss=9.0, norm=1.0)
        assert method != "c"
        return {"loss": seed + len(method) / (seed + 1)}

    grid = {"method": multirun(["a", "bb", "c"]), "seed": multirun([1, 2, 3])}
    ds = sweep(task).run(**grid, on_error="nan")
    assert list(ds.data_vars) == ["loss"]
    assert ds.loss.dims == ("method", "seed")
    xr.testing.assert_identical(mushin.load(mushin.save(ds, "all.nc")), ds)
    assert points(ds["loss (so far)"].sel({"method": "c", "seed": 1})) == {0: 9}
    finished = sweep(task).run(**grid | {"method": multirun(["a", "bb"])})
    ours = mushin.compare(ds.sel({"method": ["a", "bb"]}))
    assert ours.comparisons.equals(mushin.compare(finished).comparisons)


TRAINING = """
    import os, signal, sys, time, pathlib
    import mushin
    from mushin.training.callback import MetricsCallback

    SCALE = 1

    @mushin.sweep(working_dir="out", resume=True, progress=False)
    def experiment(seed, mushin_resume):
        metrics = MetricsCallback()
        ckpt = None if os.environ.get("FORGET") else mushin_resume.last_ckpt
        for step in range(int(ckpt.stem) + 1 if ckpt else 0, 10):
            metrics.log(step, loss=SCALE * (100 * mushin_resume.attempt + step))
            if step % 3 == 0:
                metrics.log(step // 3, by_epoch=mushin_resume.attempt)
                (mushin_resume.dir / f"{step}.ckpt").touch()
            if str(step) == os.environ.get("STOP"):
                pathlib.Path("waiting").touch()
                time.sleep(600)
        return metrics

    if __name__ == "__main__":
        experiment.run(seed=mushin.multirun(map(int, sys.argv[1:] or "0")))
"""


def kill_at(project, monkeypatch, step, *seeds):
    """The Dataset while the cell runs, which the kill must not change."""
    with monkeypatch.context() as patch:
        patch.setenv("STOP", str(step))
        process = project.start("train.py", *seeds)
    project.wait_until(lambda: Path("waiting").exists() or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()
    running = mushin.load("out")
    process.send_signal(signal.SIGKILL)
    process.wait()
    Path("waiting").unlink()
    xr.testing.assert_equal(mushin.load("out"), running)
    assert set(running.mushin_status.values) == {"missing"}
    return running


def test_a_resumed_cell_replaces_the_steps_that_it_trains_again(project, monkeypatch):
    project.write("train.py", TRAINING)
    first = kill_at(project, monkeypatch, 5).sel(seed=0)
    assert first.loss.values.tolist() == [100, 101, 102, 103, 104, 105]
    second = kill_at(project, monkeypatch, 4).sel(seed=0)
    assert second.loss.values.tolist() == [100, 101, 102, 103, 204]
    assert points(second.by_epoch) == {0: 1, 1: 1}
    project.run("train.py", 1, 0)
    done = mushin.load("out").sel(seed=0)
    assert done.mushin_status == "completed"
    assert done.loss.values.tolist() == [100, 101, 102, 103, 304, 305, 306, 307, 308, 309]
    assert points(done.by_epoch) == {0: 1, 1: 1, 2: 3, 3: 3}
    xr.testing.assert_equal(mushin.load("out", run=1).sel(seed=0), first)


def test_a_cell_that_starts_over_or_has_other_code_keeps_nothing(project, monkeypatch):
    project.write("train.py", TRAINING)
    kill_at(project, monkeypatch, 8)
    with monkeypatch.context() as patch:
        patch.setenv("FORGET", "1")
        again = kill_at(project, monkeypatch, 1).sel(seed=0)
    assert (points(again.loss), points(again.by_epoch)) == ({0: 200, 1: 201}, {0: 2})
    project.edit("train.py", "SCALE = 1", "SCALE = -1")
    changed = kill_at(project, monkeypatch, 0, 1, 0)
    assert points(changed.loss.sel(seed=0)) == {}  # Not yet started with the new code.
    project.run("train.py")
    assert mushin.load("out").loss.sel(seed=0).values.tolist() == list(range(-100, -110, -1))


def test_rows_that_wait_for_the_device_are_stored_without_another_call(project):
    project.write(
        "train.py",
        """
        import time, jax, jax.numpy as jnp, mushin
        from mushin.training.callback import MetricsCallback

        def experiment():
            metrics, x = MetricsCallback(), jnp.ones((300, 300))
            slow = jax.jit(lambda x: jax.lax.fori_loop(0, 30, lambda _, x: x @ x / 300, x).max())
            for step in range(4):
                metrics.log(step, loss=slow(x))
            print(flush=True)
            time.sleep(600)

        mushin.sweep(experiment).run(working_dir="out")
        """,
    )
    project.start("train.py").stdout.readline()
    project.wait_until(lambda: mushin.load("out").sizes.get("step") == 4)
    assert mushin.load("out").loss.values.tolist() == pytest.approx([1] * 4)


def test_a_cell_that_fails_after_its_last_checkpoint_gets_all_its_steps_back():
    def task(mushin_resume):
        metrics = MetricsCallback()
        if not mushin_resume.is_resume:
            metrics.log(range(3), loss=[3.0, 2.0, 1.0])
            raise RuntimeError("in the final evaluation")
        return metrics

    sweep(task).run(working_dir="out", on_error="nan")
    assert sweep(task).run(working_dir="out", resume=True).loss.values.tolist() == [3, 2, 1]


@pytest.mark.parametrize("named", [True, False])
def test_one_fold_never_gets_the_steps_of_another(named, recwarn):
    def task(mushin_resume):
        folds = {0: [0, 1], 1: [0]} if not mushin_resume.is_resume else {1: [1]}
        for fold, steps in folds.items():
            metrics = MetricsCallback(f"fold{fold}" if named else "")
            metrics.log(steps, loss=[fold] * len(steps))
        assert mushin_resume.is_resume
        return metrics

    sweep(task).run(working_dir="out", on_error="nan")
    ds = sweep(task).run(working_dir="out", resume=True)
    assert points(ds["fold1.loss" if named else "loss"]) == ({0: 1, 1: 1} if named else {1: 1})
    assert any("Give each its own" in str(each.message) for each in recwarn) != named


@jax.jit
def step_with_argument(step, value, metrics):
    metrics.log(step, loss=value)


@jax.jit
def step_with_global(step, value):
    CURRENT[0].log(step, loss=value)


CURRENT = []


def test_a_step_jitted_once_logs_to_each_cells_own_callback():
    def task(seed):
        metrics = MetricsCallback()
        for step in range(2):
            step_with_argument(step, seed + step, metrics)
        assert seed != 20
        return metrics

    ds = sweep(task).run(seed=multirun([10, 20, 30]), on_error="nan")
    assert ds.loss.values.tolist() == [[10, 11], [20, 21], [30, 31]]
    assert step_with_argument._cache_size() == 1


def test_a_step_compiled_with_an_earlier_cells_callback_is_refused():
    def task(seed):
        CURRENT[:] = [MetricsCallback()]
        step_with_global(seed, seed)
        return CURRENT[0]

    with pytest.raises(UsageError, match="as an argument"):
        sweep(task).run(seed=multirun([1, 2]), working_dir="out")
    ds = mushin.load("out")
    assert ds.mushin_status.values.tolist() == ["completed", "failed"]
    assert [points(ds.loss.sel(seed=seed)) for seed in (1, 2)] == [{1: 1}, {}]


@pytest.mark.parametrize("compiled", [False, True])
def test_one_callback_for_all_cells_is_refused(compiled):
    metrics = MetricsCallback()

    def task(seed):
        step_with_argument(seed, seed, metrics) if compiled else metrics.log(seed, loss=seed)
        return metrics

    with pytest.raises(UsageError, match="Make it inside the task"):
        sweep(task).run(seed=multirun([1, 2]))


def test_as_a_fixed_value_each_cell_gets_its_own():
    def task(seed, metrics):
        step_with_argument(0, seed, metrics)
        return metrics

    ds = sweep(task).run(seed=multirun([1, 2]), metrics=MetricsCallback())
    assert ds.loss.values.tolist() == [[1], [2]]


def test_a_metric_named_like_an_axis_stops_the_sweep_at_its_first_step():
    def task(lr):
        MetricsCallback().log(0, lr=lr)
        pytest.fail("training went on")

    with pytest.raises(ResultError, match="current_lr"):
        sweep(task).run(lr=multirun([0.1, 0.2]), on_error="nan")


def test_under_the_jit_option_it_is_refused_with_the_fix():
    def task(seed):
        metrics = MetricsCallback()
        metrics.log(0, loss=seed)
        return metrics

    with pytest.raises(UsageError, match=r"jit=.*return the curves as arrays"):
        sweep(task).run(seed=multirun([1, 2]), jit=["seed"])


def test_a_summary_lost_in_a_power_cut_does_not_stop_a_resume():
    def task():
        MetricsCallback().log(0, loss=1.0)
        return int(Path("ready").read_text())

    sweep(task).run(working_dir="out", on_error="nan")
    [summary] = Path("out/cells").rglob("mushin_provenance.json")
    summary.write_bytes(b"")
    Path("ready").write_text("3")
    assert sweep(task).run(working_dir="out", resume=True).score == 3


def test_a_full_disk_warns_and_training_goes_on(project):
    project.write(
        "full.py",
        """
        import resource, signal, mushin

        def task():
            metrics = mushin.MetricsCallback()
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            usual = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, usual[1]))
            for step in range(100):
                metrics.log(step, loss=1.0)
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
            return metrics

        print(mushin.sweep(task).run().sizes["step"])
        """,
    )
    done = project.run("full.py")
    assert done.stdout == "100\n"
    assert done.stderr.count("Training goes on") == 1


def test_a_torn_row_or_a_removed_folder_does_not_stop_load():
    def task():
        MetricsCallback().log([0, 1], loss=[1.0, 0.125])
        raise RuntimeError

    sweep(task).run(working_dir="out", on_error="nan")
    [file] = Path("out/cells").rglob("*.jsonl")
    file.write_bytes(file.read_bytes()[:-4])
    assert points(mushin.load("out").loss) == {0: 1}
    shutil.rmtree("out/cells")
    assert not mushin.load("out").data_vars
