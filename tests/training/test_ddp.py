import json
import os
import pickle
from pathlib import Path

import hydra_zen
import jax
import numpy as np
import pytest

import mushin
from mushin import multirun
from mushin.core.errors import LaunchError, UsageError
from mushin.engine.launchers import team
from mushin.training.ddp import HydraDDP

TWO_RANKS = {"launcher": "submitit_local", "launcher_config": {"tasks_per_node": 2}}


def train(project, devices, **options):
    script = Path(__file__).with_name("ddp_project.py")
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    return json.loads(project.run(script, json.dumps(options), env=environment).stdout)


def test_the_loss_is_the_same_on_one_device_on_four_and_on_two_processes(project):
    one = train(project, 4, cases=["whole"], ddp={"devices": 1})
    four = train(project, 4, cases=["whole"])
    two = train(project, 2, cases=["whole", "local"], ddp={"processes": 2}, **TWO_RANKS)
    assert one["loss"][0][-1] < one["loss"][0][0]
    assert [each["rows_a_device"] for each in (one, four, two)] == [[32], [8], [8, 8]]
    for name in ("loss", "last_logit"):
        np.testing.assert_allclose(four[name] + two[name], one[name] * 3, rtol=1e-4)
    (folder, _) = {path.parent for path in Path().rglob("rank1")}
    assert (folder / "rank0").exists()
    assert len(list(folder.glob(".mushin_curves-*"))) == 1
    journals = list(folder.parents[2].rglob("runs/*/*.jsonl"))
    assert sum(len(path.read_text().splitlines()) for path in journals) == 2


@pytest.mark.filterwarnings("ignore:.*failed, with NaN")
def test_a_failure_on_one_rank_fails_its_cell_and_hangs_nothing(project):
    project.write(
        "train.py",
        f"""
        import os, threading, mushin
        @mushin.sweep(on_error="nan", **{TWO_RANKS})
        def task(case):
            rank = int(os.environ["SUBMITIT_LOCAL_GLOBALID"])
            if case == f"{{rank}} raises":
                raise OSError("no such shard")
            if case == f"{{rank}} dies":
                os._exit(0)
            if case not in ("first", "last"):
                threading.Event().wait()  # As in a collective.
            return rank + 10
        cases = ["first", "1 raises", "0 raises", "1 dies", "0 dies", "last"]
        print(task.run(case=mushin.multirun(cases), cells_per_job=6).score.values.tolist())
        print(*(each["error"] for each in task.workflow.failures), sep="\\n")
        assert "no such shard" in task.workflow.failures[0]["traceback"]
        """,
    )
    scores, *errors = project.run("train.py").stdout.splitlines()
    assert scores == "[10.0, nan, nan, nan, nan, 10.0]"
    assert errors[:3] == [
        "LaunchError: On rank 1, OSError: no such shard",
        "OSError: no such shard",
        "LaunchError: On rank 1, the process died",
    ]
    assert "process died" in errors[3]


def test_a_wrong_process_count_fails_at_once():
    def task(seed, ddp):
        return ddp.rank

    with pytest.raises(UsageError, match=r"processes=2\), but this job has 1"):
        mushin.sweep(task).run(seed=0, ddp=HydraDDP(processes=2))
    with pytest.raises(UsageError, match=r"processes=3\), but this job has 2"):
        mushin.sweep(task).run(seed=multirun([0, 1]), ddp=HydraDDP(processes=3), **TWO_RANKS)


def test_a_rank_that_never_comes_is_not_waited_for(monkeypatch, tmp_path):
    monkeypatch.setattr(team, "JOIN_SECONDS", 0.2)
    with pytest.raises(LaunchError, match="2 processes could not connect: not all came"):
        team.assemble(tmp_path / "notice", team.Place(0, 2, 0, 1))


def test_it_is_a_hydra_target_and_using_it_does_not_change_a_cell():
    config = hydra_zen.builds(HydraDDP, devices=1, populate_full_signature=True)
    task = mushin.sweep(lambda ddp: ddp.device_count, working_dir="sweep", resume=True)
    assert task.run(ddp=config)["score"] == 1
    ddp = HydraDDP(devices=1)
    task.run(ddp=ddp)
    assert ddp.mesh.size == 1
    assert pickle.loads(pickle.dumps(ddp)) == ddp
    task.run(ddp=ddp)
    assert len(list(Path("sweep").rglob("*.jsonl"))) == 2


def test_plain_pytrees_and_stacked_batches():
    ddp = HydraDDP(devices=1)
    state = ddp.replicate({"w": np.ones(3), "key": jax.random.key(0), "name": "adam"})
    assert (state["name"], state["w"].sharding.mesh) == ("adam", ddp.mesh)
    batches = ddp.shard({"x": np.zeros((5, 4, 3)), "weight": 0.5}, axis=1)
    assert (tuple(batches["x"].sharding.spec), batches["weight"]) == ((None, "data"), 0.5)
    assert type(ddp.gather(batches)["x"]) is np.ndarray


def test_mistakes_are_named(project):
    with pytest.raises(UsageError, match="devices must be at least 1"):
        HydraDDP(devices=0)
    with pytest.raises(UsageError, match="JAX_NUM_CPU_DEVICES=64"):
        HydraDDP(devices=64).shard(np.zeros(64))
    with pytest.raises(UsageError, match=r"batch\['y'\] has the shape \(4,\), and so no axis 1"):
        HydraDDP().shard({"y": np.zeros(4)}, axis=1)
    uneven = "from mushin.training.ddp import *; HydraDDP().shard({'x': np.zeros(6)})"
    done = project.run("-c", uneven, code=1, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"})
    assert "batch['x'] has 6 examples, which 4 devices cannot share" in done.stderr


def test_each_rank_keeps_to_its_own_gpu_when_the_driver_has_imported_jax():
    @mushin.sweep(launcher="submitit_local")
    def task(seed):
        return {"gpus": jax.config.values["jax_cuda_visible_devices"]}

    ds = task.run(seed=0, launcher_config={"tasks_per_node": 2, "gpus_per_node": 2})
    assert ds["gpus"].item() == "0"
