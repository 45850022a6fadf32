import shutil
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx

import mushin
from mushin import multirun, sweep
from mushin.core.errors import StoreError, UsageError
from mushin.training.callback import MetricsCallback
from mushin.training.experiments import load_experiment
from mushin.training.weights import load_from_checkpoint


def task(seed, width):
    metrics, model = MetricsCallback(), nnx.Linear(1, width, rngs=nnx.Rngs(seed))
    with ocp.CheckpointManager(mushin.cell_dir() / "checkpoints") as manager:
        for step in (9, 10):
            model.bias[...] += 1
            metrics.log(step, loss=seed / step)
            manager.save(step, args=ocp.args.StandardSave(nnx.state(model)))
            if seed > 1:
                raise {2: RuntimeError("diverged"), 3: KeyboardInterrupt()}[seed]
    return {**metrics, "output": model(np.ones(1))[0]}


def test_each_cell_has_its_config_metrics_and_checkpoints_in_a_moved_folder():
    with pytest.raises(KeyboardInterrupt):
        sweep(task).run(seed=multirun([1, 2, 3, 4]), width=2, on_error="nan", working_dir="out")
    shutil.move("out", "moved")
    done, failed, stopped, waiting = cells = load_experiment("moved")
    assert [cell.cfg for cell in cells] == [{"seed": seed, "width": 2} for seed in (1, 2, 3, 4)]
    assert [cell.status for cell in cells] == ["completed", "failed", "missing", "missing"]
    assert [[path.name for path in cell.ckpts] for cell in cells] == [["9", "10"], ["9"], ["9"], []]
    model = load_from_checkpoint(nnx.Linear(1, 2, rngs=nnx.Rngs(7)), ckpt=done.ckpts[-1])
    assert model(np.ones(1))[0] == done.metrics["output"]
    assert done.metrics["loss"].sel(step=10) == 0.1
    assert failed.error == "RuntimeError: diverged"
    assert stopped.metrics["loss"].values.tolist() == [3 / 9]
    assert (waiting.metrics, waiting.working_dir) == ({}, None)
    [alone] = load_experiment(failed.working_dir)
    assert (alone.cfg, alone.ckpts, alone.error) == (failed.cfg, failed.ckpts, failed.error)


def test_sweeps_in_one_folder_are_chosen_as_in_load():
    for offset in (0, 10):
        sweep(lambda x, offset: x + offset).run(x=multirun([1, 2]), offset=offset, working_dir="o")
    cells = load_experiment("o", where={"offset": 10})
    assert [(cell.metrics, cell.ckpts) for cell in cells] == [({"score": n}, []) for n in (11, 12)]
    for path, message in (("o", "Choose one"), (".", "not a sweep folder"), ("x", "not a folder")):
        with pytest.raises(UsageError, match=message):
            load_experiment(path)


def test_curves_of_format_1_open_and_a_later_format_is_named():
    shutil.copytree(Path(__file__).parent / "fixtures" / "curves-v1", "out")
    [cell] = load_experiment("out")
    assert cell.metrics["loss"].values.tolist() == [1.0, 0.5, np.inf]
    assert mushin.load("out").by_class.sel(step=0).values.tolist() == [0.25, 0.75]
    file = min(cell.working_dir.glob(".mushin_curves-*"))
    file.write_text(file.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(StoreError, match="Upgrade mushin"):
        mushin.load("out")
