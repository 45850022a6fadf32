"""A resume never gives a stale number, and runs no cell whose config is the same."""

import itertools
import pickle
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import mushin
from mushin import multirun, sweep
from mushin.engine.config.planning import plan_run
from mushin.engine.config.sources import Configs
from mushin.engine.config.views import config_of
from mushin.engine.options import RunOptions

CALLS = []


def task(model, seed, decay: float = 0):
    CALLS.append(seed)
    return model + seed


@pytest.fixture
def resume(conf):
    """Runs overrides into one folder, and returns how many cells that took."""

    def run(overrides="", **keywords):
        CALLS.clear()
        options = conf | {"working_dir": "sweep", "resume": True}
        run.last = sweep(task, **options).run(overrides=overrides.split(), **keywords)
        return len(CALLS)

    return run


def test_a_grid_of_groups_grows_shrinks_and_turns(resume):
    assert resume("model=small") == 1
    assert resume("model=small,large seed=0,1") == 3
    assert resume("seed=1,0 method=sgd,adam model=deep,large,small") == 8
    assert resume("model=large") == 0
    assert mushin.load("sweep").sizes == {"seed": 2, "method": 2, "model": 3}


def test_options_that_write_anywhere_keep_their_cells(resume, project):
    project.write("conf/experiment/longer.yaml", "# @package _global_\nsteps: 99")
    assert resume("experiment=long") == 1
    assert resume("experiment=longer,long") == 1
    assert resume("experiment=longer") == 0
    assert resume("experiment=quick") == 1
    assert resume("experiment=quick,long") <= 1


def test_python_and_the_shell_name_the_same_cells(resume):
    assert resume("model=small,large model.width=3,4 decay=0,0.5") == 8
    width, models = {"model.width": multirun([4, 3])}, multirun({"L": "large"})
    assert resume(model=models, decay=multirun([0, 0.5]), **width) == 0


def test_a_plain_sweep_and_the_shell_name_the_same_cells():
    experiment = sweep(task, working_dir="sweep", resume=True)
    experiment.run(model=multirun([1, 2.5]), seed=3, decay=multirun([0, 1]))
    CALLS.clear()
    experiment.run(overrides=["seed=3", "model=2.5,1", "decay=1,0"])
    experiment.run(overrides=["seed=3", "model=1"])
    assert not CALLS


def test_an_edited_file_gives_new_cells_only_where_it_is_used(resume, project):
    assert resume("model=small,large,deep") == 3
    project.edit("conf/model/small.yaml", "width: 2", "width: 3")
    assert resume("model=small,large,deep") == 2
    assert resume.last.score.values.tolist() == [3, 16, 15]
    project.edit("conf/main.yaml", "lr: 0.1", "# A comment.\nlr: 1e-1\nhydra: {job: {name: x}}")
    assert resume("model=small,large,deep") == 0
    project.edit("conf/main.yaml", "digits", "fashion")
    assert resume("model=small,large,deep") == 3


def test_an_edit_under_an_override_changes_nothing(resume, project):
    assert resume("lr=1 model.width=1,2") == 2
    project.edit("conf/main.yaml", "lr: 0.1", "lr: 0.2")
    project.edit("conf/model/small.yaml", "width: 2", "width: 3")
    assert resume("lr=1 model.width=1,2") == 0


@pytest.mark.parametrize(
    "overrides",
    ["", "model._target_=parts.wide,parts.net", "+kind=wide,net model._target_=parts.${kind}"],
)
def test_an_edited_target_is_a_change_of_code(resume, project, overrides):
    resume(overrides)
    project.edit("parts.py", "return width * depth", "return width + depth")
    del sys.modules["parts"]
    with pytest.raises(mushin.CodeChangedError, match=r"1 finished cell.*parts\.net"):
        resume(overrides)


def test_the_environment_and_resolvers_are_part_of_a_cell(resume, monkeypatch):
    for value, cells in [("1", 1), ("1", 0), ("2", 1)]:
        monkeypatch.setenv("WIDTH", value)
        assert resume("model.width='${oc.decode:${oc.env:WIDTH}}'") == cells
        assert resume("+end=TH model.width='${oc.decode:${oc.env:WID${end}}}'") == cells
        assert resume(f"+hydra.job.env_set.FLAG=f{value}") == cells
    try:
        for factor, cells in [(2, 1), (2, 0), (3, 1)]:
            OmegaConf.register_new_resolver("times", lambda x, by=factor: x * by, replace=True)
            assert resume("model.width=${times:2}") == cells
    finally:
        OmegaConf.clear_resolver("times")


def test_a_secret_is_never_written_and_may_change(conf, project, monkeypatch):
    project.edit(
        "conf/main.yaml",
        "lr: 0.1",
        "lr: 0.1\nkey: ${oc.env:API_KEY}\nclient: {password: literal-hunter2, "
        "api_key: '${oc.env:OTHER}', url: 'x?k=${oc.env:API_KEY}'}",
    )

    def leaky(key, client, seed):
        CALLS.append((key, client["api_key"]))
        if seed:
            raise ValueError(f"{key} {client}")
        return 1

    def run(suffix):
        monkeypatch.setenv("API_KEY", f"sk-hunter2-{suffix}")
        monkeypatch.setenv("OTHER", f"ok-hunter2-{suffix}")
        CALLS.clear()
        typed = ["seed=0,1", "hydra.job.chdir=true", "+client.access_token=typed-hunter2"]
        with pytest.warns(UserWarning, match="1 cell of 2 failed"):
            return sweep(leaky, **conf).run(
                overrides=typed, on_error="nan", working_dir="sweep", resume=True
            )

    run("a")
    assert CALLS == [("sk-hunter2-a", "ok-hunter2-a")] * 2
    mushin.save(run("b"), "sweep/results.nc")
    assert len(CALLS) == 1
    files = {path: path.read_bytes() for path in Path("sweep").rglob("*") if path.is_file()}
    assert not [path for path in files if b"hunter2" in files[path]]
    assert {p.name for p in files if b"${oc.env:API_KEY}" in files[p]} >= {
        "configs.yaml",
        "config.yaml",
    }


def sweeps(key, *values):
    chosen = st.lists(st.sampled_from(values), max_size=2, unique=True)
    return chosen.map(lambda each: [f"{key}={','.join(each)}"] if each else [])


GRIDS = st.tuples(
    sweeps("model", "small", "large"),
    sweeps("experiment", "quick", "long"),
    sweeps("method", "adam", "sgd"),
    sweeps("data", "{name:a}", "{sizes:[3]}"),
    sweeps("model.width", "2", "3"),
).flatmap(lambda parts: st.permutations(list(itertools.chain(*parts))))
EDITS = [
    ("main", "digits", "other"),
    ("main", "[1, 2]", "[2, 1]"),
    ("model/large", "depth: 2", "depth: 3"),
    ("model/small", "width: 2", "width: 3"),
    ("experiment/long", "0.5", "0.6"),
    ("experiment/long", "dropout", "depth"),
    ("experiment/quick", "large", "small"),
    ("pairs/small_sgd", "1", "2"),
]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(grid=GRIDS, edit=st.sampled_from(EDITS))
def test_cells_with_one_identity_have_one_config(conf, project, grid, edit):
    project.write("conf/pairs/small_sgd.yaml", "# @package _global_\nmodel: {dropout: 1}")
    main = (project.folder / "conf/main.yaml").read_text()
    project.edit("conf/main.yaml", "_self_", "_self_, {optional pairs: '${model}_${method}'}")
    file = project.folder / f"conf/{edit[0]}.yaml"
    original, seen = file.read_text(), {}
    try:
        for text, overrides in itertools.product(
            (original, original.replace(*edit[1:])), (grid, [e.split(",")[0] for e in grid])
        ):
            file.write_text(text)
            plan = plan_run(task, {}, RunOptions(overrides=overrides), Configs(**conf)).plan
            for cell in range(plan.grid.size):
                config = OmegaConf.to_container(config_of(plan, cell))
                assert seen.setdefault(plan.grid.identity_of(cell), config) == config
    finally:
        file.write_text(original)
        project.write("conf/main.yaml", main)


def test_a_job_carries_no_credential_of_the_environment_that_it_only_refers_to(conf, monkeypatch):
    monkeypatch.setenv("API_KEY", "sk-hunter2-a")
    monkeypatch.setenv("UNRELATED_API_KEY", "sk-hunter2-b")
    options = RunOptions(overrides=["lr=${oc.env:API_KEY}"])
    assert b"hunter2" not in pickle.dumps(
        plan_run(task, {}, options, Configs(**conf)).plan.arguments
    )


def test_a_fixed_secret_that_the_experiment_is_about_makes_a_new_cell():
    experiment = sweep(lambda secret: len(secret), working_dir="sweep", resume=True)
    assert [experiment.run(secret=each).score.item() for each in ("a", "bb")] == [1, 2]
