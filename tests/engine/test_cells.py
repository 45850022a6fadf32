import json
import logging
import os
import pty
import random
import re
import termios
from pathlib import Path

import numpy as np
import pytest
import yaml

import mushin
from mushin import multirun
from mushin.core.errors import UsageError
from mushin.store.checkpoints import last_checkpoint


def test_a_cell_gets_a_folder_only_if_it_asks():
    task = mushin.sweep(lambda seed, lr: {"dir": mushin.cell_dir() if seed else ""})
    ds = task.run(seed=multirun([0, 1]), lr=0.1, working_dir="w")
    [folder] = Path("w/cells").absolute().glob("*/*")
    assert ds["dir"].values.tolist() == ["", str(folder)]
    assert yaml.safe_load((folder / "config.yaml").read_text()) == {"seed": 1, "lr": 0.1}
    assert "git" in json.loads((folder / "mushin_provenance.json").read_text())
    with pytest.raises(UsageError, match="for a task that run"):
        mushin.cell_dir()


@pytest.mark.filterwarnings("ignore:.*failed, with NaN")
def test_checkpoints_belong_to_one_cell_one_code_and_a_resume():
    seen, version = [], 1

    @mushin.sweep(working_dir="w", on_error="nan", on_code_change="keep")
    def task(lr, mushin_resume):
        last = mushin_resume.last_ckpt
        seen.append((mushin_resume.is_resume, mushin_resume.attempt, last and last.name))
        (mushin_resume.dir / f"step_{mushin_resume.attempt}.ckpt").touch()
        raise RuntimeError(version)

    for _ in range(3):
        task.run(lr=1, resume=True)
    assert seen == [(False, 1, None), (True, 2, "step_1.ckpt"), (True, 3, "step_2.ckpt")]
    task.run(lr=2, resume=True)
    task.run(lr=1)
    version = 2
    task.run(lr=1, resume=True)
    assert seen[3:] == [(False, 1, None)] * 3


@pytest.mark.parametrize(
    ("names", "latest"),
    [
        (["9/a", "10/a", "11.orbax-checkpoint-tmp-0/a", "notes.txt"], "10"),
        (["checkpoints/epoch=10.ckpt", "checkpoints/epoch=9.ckpt"], "checkpoints/epoch=10.ckpt"),
        (["epoch=10.ckpt", "last.ckpt"], "last.ckpt"),
        (["state/_CHECKPOINT_METADATA"], "state"),
        (["config.yaml", "plot.png"], None),
    ],
)
def test_the_last_checkpoint_is_the_latest_whole_one(names, latest):
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    assert last_checkpoint(Path()) == (latest and Path(latest))


def test_training_killed_halfway_ends_with_the_numbers_of_an_unbroken_run(project):
    project.write(
        "train.py",
        """
        import os, sys, jax, jax.numpy as jnp, optax, orbax.checkpoint as ocp, mushin
        @mushin.sweep
        def task(seed, mushin_resume):
            optimizer = optax.adam(0.1)
            weights = jax.random.normal(jax.random.key(seed), (3,))
            state = {"weights": weights, "optimizer": optimizer.init(weights)}
            saver, first = ocp.StandardCheckpointer(), 0
            if mushin_resume.last_ckpt:
                state = saver.restore(mushin_resume.last_ckpt, state)
                first = int(mushin_resume.last_ckpt.name) + 1
            for step in range(first, 4):
                print(step, end=" ", flush=True)
                update, state["optimizer"] = optimizer.update(state["weights"], state["optimizer"])
                state["weights"] += update
                saver.save(mushin_resume.dir / str(step), state)
                saver.wait_until_finished()
                if step == 1 and os.environ.get("DIE"):
                    os.kill(os.getpid(), 9)
            return {"weights": state["weights"]}
        task.run(seed=0, working_dir=sys.argv[1], resume=True)
        """,
    )
    project.run("train.py", "whole")
    project.run("train.py", "broken", env=os.environ | {"DIE": "1"}, code=-9)
    assert project.run("train.py", "broken").stdout == "2 3 "
    assert mushin.load("broken")["weights"].equals(mushin.load("whole")["weights"])


def test_each_cell_starts_where_the_user_did_and_the_process_is_left_as_found(tmp_path):
    Path("data.txt").write_text("7")

    @mushin.sweep
    def task(seed):
        value = int(Path("data.txt").read_text())
        os.chdir(mushin.cell_dir())
        return value

    def state():
        numpy_state = np.random.get_state()[1].tolist()
        return dict(os.environ), random.getstate(), numpy_state, list(logging.root.handlers)

    before = state()
    assert task.run(seed=multirun([0, 1]))["score"].values.tolist() == [7, 7]
    assert (Path.cwd(), state()) == (tmp_path, before)


def test_a_sweep_runs_inside_a_sweep_and_each_default_run_has_its_own_folder():
    inner = mushin.sweep(lambda a, b: a * b)

    @mushin.sweep
    def outer(a):
        folder = mushin.cell_dir()
        ds = inner.run(a=a, b=multirun([1, 2]))
        assert mushin.cell_dir() == folder
        return ds

    assert outer.run(a=multirun([3, 4]))["score"].values.tolist() == [[3, 6], [4, 8]]
    assert len(list(Path("outputs").glob("*/*"))) == 3


def test_each_cell_is_in_the_store_before_the_next_starts():
    task = mushin.sweep(lambda seed: int((mushin.load("w")["mushin_status"] == "completed").sum()))
    assert task.run(seed=multirun(range(3)), working_dir="w")["score"].values.tolist() == [0, 1, 2]


def test_the_bar_shows_in_a_terminal_and_stays_out_of_logs(project):
    project.write(
        "train.py",
        """
        import warnings, mushin
        warnings.simplefilter("ignore")
        mushin.sweep(lambda seed: 1 / seed).run(seed=mushin.multirun(range(3)), on_error="nan")
        """,
    )
    assert project.run("train.py").stderr == ""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    project.run("train.py", stderr=terminal)
    shown = os.read(screen, 10_000).decode()
    assert re.search(r"3/3 \[\d\d:\d\d<\d\d:\d\d.*1 failed", shown)


def test_importing_mushin_and_a_plain_sweep_load_only_what_they_need(project):
    project.write(
        "train.py",
        """
        import sys, mushin
        print(sorted({"numpy", "xarray", "hydra"} & sys.modules.keys()))
        mushin.sweep(lambda seed: seed).run(seed=mushin.multirun([0, 1]))
        print(sorted({"jax", "matplotlib", "scipy.stats", "netCDF4"} & sys.modules.keys()))
        """,
    )
    assert project.run("train.py").stdout == "[]\n[]\n"
