import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import hydra_zen
import psutil
import pytest
import xarray as xr

import mushin
from mushin import multirun
from mushin.core.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:.*failed, with NaN")


@pytest.fixture
def calls():
    return []


@pytest.fixture
def task(calls):
    @mushin.sweep(working_dir="w")
    def task(lr, seed, steps=1):
        calls.append((lr, seed))
        if Path(f"break-{seed}").exists():
            raise ValueError(f"seed {seed} broke")
        return lr * 100 + seed * steps

    return task


def test_the_first_failure_stops_with_its_traceback_and_parameters(task, calls):
    Path("break-1").touch()
    with pytest.raises(ValueError, match="seed 1 broke") as caught:
        task.run(lr=1, seed=multirun(range(100)))
    assert "seed=1" in caught.value.__notes__[0]
    assert caught.traceback[-1].name == "task"
    assert len(calls) == 2
    assert task.workflow.to_xarray()["score"].sel(seed=0) == 100
    assert not task.workflow.is_complete


def test_failures_are_recorded_refused_by_compare_and_finished_by_a_resume(task, calls):
    Path("break-1").touch()
    grid = {"lr": multirun([1, 2]), "seed": multirun(range(4))}
    with pytest.warns(UserWarning, match="2 cells of 8 failed") as warned:
        ds = task.run(**grid, on_error="nan")
    assert [each.filename for each in warned] == [__file__]
    failure = task.workflow.failures[0]
    assert (failure["params"], failure["error"]) == (
        {"lr": 1, "seed": 1},
        "ValueError: seed 1 broke",
    )
    assert "raise ValueError" in failure["traceback"]
    for data in ds, ds.sel(seed=[1, 2]), mushin.load(mushin.save(ds, "a.nc")):
        with pytest.raises(mushin.IncompleteSweepError, match=r"lr=1, seed=1 .*resume=True"):
            mushin.compare(data, by="lr")
    assert len(mushin.compare(ds.sel(seed=[0, 2, 3]), by="lr").comparisons) == 1
    Path("break-1").unlink()
    calls.clear()
    resumed = task.run(**grid, resume=True)
    assert calls == [(1, 1), (2, 1)]
    fresh = task.run(**grid, working_dir="other")
    xr.testing.assert_identical(resumed.drop_attrs(), fresh.drop_attrs())
    assert resumed["score"].dtype == fresh["score"].dtype
    xr.testing.assert_identical(resumed, mushin.load("w"))


def test_sys_exit_is_a_failed_cell():
    task = mushin.sweep(lambda seed: seed or sys.exit(0))
    ds = task.run(seed=multirun([0, 1]), on_error="nan")
    assert ds["mushin_status"].values.tolist() == ["failed", "completed"]
    with pytest.raises(RuntimeError, match=r"sys.exit\(0\)"):
        task.run(seed=0)


def test_a_resume_with_nothing_to_do_gives_the_identical_dataset(task):
    live = task.run(lr=1, seed=multirun(range(3)))
    xr.testing.assert_identical(task.run(lr=1, seed=multirun(range(3)), resume=True), live)
    xr.testing.assert_identical(mushin.load("w"), live)


def test_only_new_cells_run_however_the_grid_changes(task, calls):
    task.run(lr=multirun([2, 3]), seed=multirun(range(5)))
    before = {path: path.read_bytes() for path in Path("w/runs").rglob("*.*")}
    calls.clear()
    ds = task.run(seed=multirun(range(7, -1, -1)), lr=multirun([1, 3]), resume=True)
    assert sorted(calls) == [(1, seed) for seed in range(8)] + [(3, 5), (3, 6), (3, 7)]
    assert (ds["score"] == ds["lr"] * 100 + ds["seed"]).all()
    assert all(path.read_bytes() == content for path, content in before.items())
    union = mushin.load("w")
    assert sorted(union["lr"].values) == [1, 2, 3]
    assert (union["mushin_status"] == "missing").sum() == 3
    assert (union["score"] - union["lr"] * 100 - union["seed"]).fillna(0).sum() == 0


def test_a_fixed_value_that_becomes_an_axis_keeps_its_cells(task, calls):
    task.run(lr=1, seed=multirun([0, 1]))
    ds = task.run(lr=multirun([1, 2]), seed=multirun([0, 1]), steps=1, resume=True)
    assert calls[2:] == [(2, 0), (2, 1)]
    xr.testing.assert_identical(mushin.load("w"), ds)


def test_other_fixed_values_are_other_cells_and_load_never_blends_them(task):
    task.run(lr=1, seed=multirun([1, 2]))
    ds = task.run(lr=1, seed=multirun([2, 3]), steps=10, resume=True)
    assert ds["score"].values.tolist() == [120, 130]
    with pytest.raises(UsageError, match=r"run=1: task over seed \(2\), with steps=1\n"):
        mushin.load("w")
    assert mushin.load("w", where={"steps": 1})["score"].values.tolist() == [101, 102]
    assert mushin.load("w", run=1)["score"].values.tolist() == [101, 102]
    xr.testing.assert_identical(mushin.load("w", run="latest"), ds)
    with pytest.raises(UsageError, match="does not pick one"):
        mushin.load("w", run=1, where={"steps": 10})


def test_load_passes_over_a_mistyped_run_once_another_follows_it(task):
    seeds = multirun([0, 1])
    task.run(lr=1, seed=seeds)
    with pytest.raises(TypeError):
        task.run(lr="1", seed=seeds)
    with pytest.raises(UsageError, match="run=2"):
        mushin.load("w")
    ds = task.run(lr=1, seed=seeds, resume=True)
    xr.testing.assert_identical(mushin.load("w"), ds)
    assert len(mushin.load("w", run=2).mushin.failures) == 1
    [progress] = Path("w/runs").glob("0002-*/progress.json")
    progress.write_text(progress.read_text().replace("stopped", "running"))
    with pytest.raises(UsageError, match="run=2"):
        mushin.load("w")


def test_without_resume_cells_run_again_and_the_newest_record_wins():
    task = mushin.sweep(lambda seed: int(Path("n").read_text()), working_dir="w")
    Path("n").write_text("1")
    task.run(seed=multirun([0, 1]))
    Path("n").write_text("2")
    task.run(seed=multirun([1]))
    assert mushin.load("w")["score"].values.tolist() == [1, 2]
    assert mushin.load("w", run=1)["score"].values.tolist() == [1, 1]


def test_a_label_given_to_another_value_never_shows_the_old_result():
    task = mushin.sweep(lambda size, seed: size, working_dir="w", resume=True)
    task.run(size=multirun({"big": 8}), seed=multirun([0, 1]))
    assert task.run(size=multirun({"big": 9}), seed=multirun([0]))["score"].item() == 9
    with pytest.warns(UserWarning, match="another value to size='big'"):
        assert mushin.load("w")["mushin_status"].values.tolist() == [["completed", "missing"]]


def test_two_tasks_in_one_folder_stay_apart():
    def one(seed):
        return 1

    def two(seed):
        return 2

    mushin.sweep(one).run(seed=multirun([0, 1]), working_dir="w")
    mushin.sweep(two).run(seed=multirun([0]), working_dir="w")
    ds = mushin.sweep(one).run(seed=multirun([0, 1]), working_dir="w", resume=True)
    assert ds["score"].values.tolist() == [1, 1]
    assert mushin.load("w", run=2)["score"].values.tolist() == [2]


def test_dry_run_says_what_would_run_and_writes_nothing(task, calls, capsys):
    task.run(lr=1, seed=multirun([0]))
    before = sorted(Path().rglob("*"))
    ds = task.run(lr=1, seed=multirun([0, 1]), resume=True, dry_run=True)
    assert "1 finished, 1 would run\n  seed=1" in capsys.readouterr().out
    assert ds["mushin_status"].values.tolist() == ["completed", "missing"]
    assert (len(calls), sorted(Path().rglob("*"))) == (1, before)


def test_sample_takes_whole_configurations_and_grows(task, calls):
    grid = {"seed": multirun(range(3)), "lr": multirun(range(20))}
    done = task.run(**grid, sample=4)["mushin_status"] == "completed"
    assert sorted(done.sum("seed").values) == [0] * 16 + [3] * 4
    task.run(**grid, sample=6, resume=True)
    assert len(calls) == len(set(calls)) == 18


def test_no_cell_starts_after_max_total_seconds():
    task = mushin.sweep(lambda seed: time.sleep(1.5) or seed)
    with pytest.warns(UserWarning, match="max_total_seconds ran out"):
        ds = task.run(seed=multirun(range(50)), max_total_seconds=1.4)
    assert (ds["mushin_status"][1:] == "missing").all()


SLOW = """
    import os, sys, time, mushin
    @mushin.sweep
    def task(seed):
        with open("calls", "a") as log:
            print(seed, file=log)
        while seed >= 6 and os.path.exists("hold"):
            time.sleep(0.01)
        return {"step": [0, 1], "loss": [seed, -seed]}
    workers = int(sys.argv[1])
    task.run(seed=mushin.multirun(range(12)), working_dir="w", resume=True, workers=workers)
"""


def called():
    return list(map(int, Path("calls").read_text().split())) if Path("calls").exists() else []


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("how", ["kill -9", "ctrl-c"])
def test_a_signal_loses_no_finished_cell_and_leaves_no_worker(project, workers, how):
    project.write("train.py", SLOW)
    Path("hold").touch()
    driver = project.start("train.py", workers)
    project.wait_until(lambda: sum(seed >= 6 for seed in called()) == workers)
    children = psutil.Process(driver.pid).children(recursive=True)
    running = mushin.load("w")
    if how == "kill -9":
        driver.kill()
    else:
        os.killpg(driver.pid, signal.SIGINT)
    assert driver.wait() != 0
    project.wait_until(lambda: all(map(is_gone, children)))
    for partial in running, mushin.load("w"):
        assert partial["mushin_status"].values.tolist() == ["completed"] * 6 + ["missing"] * 6
    Path("hold").unlink()
    Path("calls").unlink()
    project.run("train.py", workers)
    assert sorted(called()) == list(range(6, 12))
    assert mushin.load("w")["loss"].sel(step=1).values.tolist() == [-seed for seed in range(12)]


def test_a_full_disk_stops_the_sweep_and_keeps_what_was_written(project):
    project.write(
        "train.py",
        """
        import resource, sys, mushin
        @mushin.sweep
        def task(seed):
            print(seed)
            return {"text": "x" * 1000}
        if len(sys.argv) > 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        task.run(seed=mushin.multirun(range(20)), working_dir="w", resume=True, on_error="nan")
        """,
    )
    full = project.run("train.py", "full", code=1)
    assert "Make room" in full.stderr
    assert full.stdout.split() == list(map(str, range(10)))
    assert project.run("train.py").stdout.split() == list(map(str, range(9, 20)))


def test_two_processes_in_one_folder_each_get_their_own_dataset(project):
    project.write(
        "train.py",
        """
        import os, sys, time, mushin
        me, other = sys.argv[1:]
        @mushin.sweep
        def task(seed):
            open(f"{me}-{seed}", "w").close()
            while not os.path.exists(f"{other}-{seed}"):
                time.sleep(0.01)
            return me
        print(*task.run(seed=mushin.multirun(range(3)), working_dir="w").score.values)
        """,
    )
    both = [project.start("train.py", *names) for names in ("ab", "ba")]
    assert [each.communicate()[0] for each in both] == ["a a a\n", "b b b\n"]
    assert len(json.loads(Path("w/mushin_provenance.json").read_text())["runs"]) == 2


def test_provenance_names_the_commit_and_grows_with_a_resume(project):
    project.write(
        "train.py",
        """
        import sys, sklearn, mushin
        task = mushin.sweep(lambda seed, lr=0.1: seed)
        task.run(seed=mushin.multirun(range(int(sys.argv[1]))), working_dir="w", resume=True,
                 notes="first try", tags="paper", capture_env=True)
        """,
    )
    project.run("train.py", 1)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in ["init"], ["add", "train.py"], ["commit", "-m", "Start"]:
        subprocess.run([*git, *command], check=True, capture_output=True)
    project.run("train.py", 2)
    project.edit("train.py", "first try", "third try")
    project.run("train.py", 3)
    written = json.loads(Path("w/mushin_provenance.json").read_text())
    assert json.loads(mushin.load("w").attrs["mushin_provenance"]) == written
    sha = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    states = [(run["git"]["sha"], run["git"]["dirty"]) for run in written["runs"]]
    assert states == [(None, None), (sha, False), (sha, True)]
    assert {"jax", "flax", "optax", "scikit-learn"} <= written["packages"].keys()
    assert written["environment"]["pytest"] == pytest.__version__
    assert (written["notes"], written["tags"]) == ("third try", ["paper"])
    assert written["config"] == {"seed": [0, 1, 2], "lr": 0.1}
    assert written["command"].endswith("train.py 3")
    assert written["started"] <= written["finished"]


def test_code_in_an_untracked_folder_is_dirty_and_results_in_one_are_not(project):
    script = """
        import mushin
        print(mushin.sweep(lambda: 1).run().mushin.provenance["git"]["dirty"])
    """
    project.write("src/train.py", script)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in ["init"], ["add", "src"], ["commit", "-m", "Start"]:
        subprocess.run([*git, *command], check=True, capture_output=True)
    project.write("src/new/train.py", script)
    assert project.run("src/new/train.py").stdout == "True\n"
    assert project.run("src/train.py").stdout == "False\n"


def test_secrets_never_reach_the_disk_and_a_new_one_reruns_nothing(monkeypatch, calls):
    @mushin.sweep(working_dir="w", resume=True, on_error="nan")
    def task(seed, client, api_key, header):
        calls.append(seed)
        mushin.cell_dir()
        if seed:
            raise PermissionError(f"{client['key']} and {api_key} are wrong")
        return len(client["key"])

    client = hydra_zen.builds(dict, key="${oc.env:API_KEY}")
    for secret in "first-s3cret", "second-s3cret":
        monkeypatch.setenv("API_KEY", secret)
        header = {"Authorization": f"Bearer {secret}"}
        ds = task.run(seed=multirun([0, 1]), client=client, api_key=f"own-{secret}", header=header)
    mushin.save(ds, "w/a.nc")
    assert (calls, ds["score"][0]) == ([0, 1, 1], len("first-s3cret"))
    files = [path for path in Path("w").rglob("*") if path.is_file()]
    assert not [path for path in files if b"s3cret" in path.read_bytes()]


def test_another_environment_variable_in_a_config_makes_new_cells(monkeypatch):
    task = mushin.sweep(lambda data: data["name"], working_dir="w", resume=True)
    for name in "fashion-mnist", "imagenet":
        monkeypatch.setenv("DATA_KEY", name)
        assert task.run(data=hydra_zen.builds(dict, name="${oc.env:DATA_KEY}"))["score"] == name


def test_secrets_in_the_command_in_settings_and_under_other_names_stay_off_the_disk(project):
    project.write(
        "train.py",
        """
        import argparse, mushin
        @mushin.sweep(working_dir="w", on_error="nan")
        def task(token, database, client):
            mushin.cell_dir()
            raise PermissionError(token, database, client.auth)
        task.run(token="hf_" + "s3cret" * 6, database="postgres://me:s3cret@db/runs",
                 client=argparse.Namespace(auth={"api_key": "nested-s3cret"}))
        """,
    )
    project.run("train.py", "--api-key", "typed-s3cret", "--hf_token=other-s3cret")
    written = b"".join(each.read_bytes() for each in Path("w").rglob("*") if each.is_file())
    assert b"postgres://me:<hidden>@db/runs" in written
    assert b"s3cret" not in written
