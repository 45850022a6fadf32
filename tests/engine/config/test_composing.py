import copy
import enum
import functools
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import hydra
import hydra_zen
import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from mushin import multirun, sweep
from mushin.core.errors import UsageError
from mushin.engine.config.planning import plan_run
from mushin.engine.config.sources import Configs
from mushin.engine.config.views import config_of
from mushin.engine.options import RunOptions


def everything(**arguments):
    return {}


def arguments_of(task=everything, overrides=(), configs=None, **keywords):
    options = RunOptions(overrides=overrides)
    plan = plan_run(task, keywords, options, Configs(**configs or {})).plan
    return [plan.arguments(cell) for cell in range(plan.grid.size)]


def some(key, *values):
    chosen = st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)
    return chosen.map(lambda each: f"{key}={','.join(each)}")


OVERRIDES = st.lists(
    st.one_of(
        some("model", "small", "large", "deep"),
        some("method", "adam", "sgd"),
        some("experiment", "quick", "long"),
        some("lr", "1e-3", "2", "null", "'a,b'", "${seed}", "[1,2]"),
        some("model.width", "3", "4", "${seed}"),
        some("++model.depth", "2", "3"),
        some("+extra.deep.key", "true", "'7'", "{a:1}"),
        some("data.sizes.0", "5", "6"),
        some("data", "{name:fashion}", "{name:'x y'}"),
        st.sampled_from(["seed=range(1,3)", "~method.name", "+method@other=sgd,adam"]),
    ),
    max_size=3,
    unique_by=lambda line: line.split("=")[0].split(".")[0].strip("+~"),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(overrides=OVERRIDES)
def test_each_cell_equals_what_hydra_composes_and_zen_instantiates(conf, overrides):
    [jobs] = BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(overrides), None)
    plan = plan_run(everything, {}, RunOptions(overrides=overrides), Configs(**conf)).plan
    assert plan.grid.size == len(jobs)
    with hydra.initialize_config_dir(str(conf["config_path"]), version_base="1.3"):
        for cell, job in enumerate(jobs):
            expected = hydra.compose("main", job)
            assert OmegaConf.to_container(config_of(plan, cell)) == OmegaConf.to_container(expected)
            assert plan.arguments(cell) == hydra_zen.zen(lambda **all: all, unpack_kwargs=True)(
                expected
            )


def test_a_swept_group_is_a_dimension_of_option_names(conf):
    @sweep(**conf)
    def experiment(model, method, seed):
        return {"size": model, "name": method["name"]}

    ds = experiment.run(model=multirun(["small", "large"]), overrides=["method=glob(*)"])
    assert dict(ds.sizes) == {"method": 2, "model": 2}
    assert ds["size"].sel({"method": "sgd"}).to_series().to_dict() == {"small": 2, "large": 16}
    assert list(ds["name"].sel(model="small").values) == ["adam", "sgd"]
    assert (ds.attrs["lr"], ds.attrs["seed"]) == (0.1, 0)
    named = experiment.run(model=multirun({"S": "small", "L": "large"}), **{"model.width": 3})
    assert named["size"].to_series().to_dict() == {"S": 3, "L": 6}
    assert named.attrs["method"] == "adam"


def test_sweeper_params_make_the_grid_and_overrides_replace_them(conf, project):
    project.edit(
        "conf/main.yaml",
        "lr: 0.1",
        "lr: 0.1\nhydra:\n  sweeper:\n    params:\n      model: glob(*,exclude=deep)\n"
        "      seed: range(3)",
    )
    experiment = sweep(lambda model, seed: model + seed, **conf)
    assert dict(experiment.run().sizes) == {"model": 2, "seed": 3}
    assert experiment.run(overrides=["seed=7"]).score.values.tolist() == [23, 9]
    assert experiment.run(model="small").score.values.tolist() == [2, 3, 4]


def test_files_are_read_once_at_the_start(conf, project):
    def task(model, seed):
        project.write("conf/model/large.yaml", "broken: [")
        return model

    ds = sweep(task, **conf).run(seed=multirun([0, 1]), model=multirun(["small", "large"]))
    assert ds.score.values.tolist() == [[2, 16], [2, 16]]


@dataclass(frozen=True)
class Frozen:
    rate: float = 0.1
    shape: tuple = (1, 2)


@pytest.mark.parametrize(
    "value", ["${y}", "???", "it's", "1e-3", None, (1, 2), {"a": (1,)}, Frozen(), print, Path("x")]
)
def test_python_values_stay_as_they_are_beside_configs(conf, value):
    config = {"lr": 1, "held": {"_target_": "builtins.dict", "_convert_": "all", "x": 0}}
    [direct] = arguments_of(configs={"config": config}, lr=value)
    assert (direct["lr"], type(direct["lr"])) == (value, type(value))
    if not isinstance(value, tuple | dict):  # Inside a config, a tuple is a list.
        [inner] = arguments_of(configs={"config": config}, **{"held.x": value})
        assert inner["held"] == {"x": value}
        config = {"y": 0, "lr": 1, "plain": {"x": 0, "read": ["${lr}"]}}
        [inner] = arguments_of(configs={"config": config}, lr=value, **{"plain.x": value})
        assert inner["plain"] == {"x": value, "read": [value]}


def test_a_keyword_reaches_interpolations_and_each_cell_gets_its_own_copy():
    config = hydra_zen.make_config("log", "lr", optimizer=hydra_zen.builds(dict, rate="${lr}"))

    def task(optimizer, log):
        log.append(1)
        return optimizer["rate"] * len(log)

    assert sweep(task, config=config).run(lr=multirun([1, 2]), log=[]).score.values.tolist() == [
        1,
        2,
    ]


def test_groups_come_from_a_hydra_zen_store(monkeypatch):
    monkeypatch.setattr(ConfigStore.instance(), "repo", copy.copy(ConfigStore.instance().repo))
    store = hydra_zen.ZenStore()
    store(pow, exp=2, zen_partial=True, group="power", name="square")
    store(pow, exp=3, zen_partial=True, group="power", name="cube")
    store(
        hydra_zen.make_config(hydra_defaults=["_self_", {"power": "square"}], power=None), name="m"
    )
    store.add_to_hydra_store()
    experiment = sweep(lambda power, x=3: power(x), config_name="m")
    assert experiment.run(overrides=["power=glob(*)"]).score.values.tolist() == [27, 9]


def test_a_group_needs_no_primary_config(conf):
    experiment = sweep(lambda model, lr=1: model, config_path=conf["config_path"])
    assert experiment.run(overrides=["model=small,large"]).score.values.tolist() == [2, 16]


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


@dataclass
class Optimizer:
    rate: float = 0.1
    mode: Mode = Mode.FAST


@dataclass
class Structured:
    optimizer: Optimizer = field(default_factory=Optimizer)
    steps: int = 5


def test_a_structured_config_converts_and_checks_every_value():
    configs = {"config": Structured}
    cells = arguments_of(overrides=["optimizer.rate=1,2", "optimizer.mode=SLOW"], configs=configs)
    assert [each["optimizer"] for each in cells] == [Optimizer(r, Mode.SLOW) for r in (1.0, 2.0)]
    assert arguments_of(configs=configs, optimizer=Optimizer(7))[0]["optimizer"].rate == 7
    with pytest.raises(UsageError, match=r"steps.*'many'"):
        sweep(everything, **configs).run(steps=multirun([1, "many"]))
    assert not Path("outputs").exists()


def test_the_signature_is_a_config():
    def task(
        rate: float,
        steps: int,
        out: Path,
        mode: Mode,
        optimizer: Optimizer,
        name: "str | None" = None,
        sizes=(1,),
        frozen=Frozen(),
        model=hydra_zen.builds(dict, width=1, rate="${rate}"),  # noqa: B008
        kind: Literal["a", "b"] = "a",
    ): ...

    typed = "rate=1 steps=1e3 out=x mode=SLOW optimizer.rate=3 name=7 sizes=[2,3] frozen.rate=5"
    [got] = arguments_of(task, [*typed.split(), "model.width=4"])
    assert got == {
        "rate": 1.0,
        "steps": 1000,
        "out": Path("x"),
        "mode": Mode.SLOW,
        "optimizer": Optimizer(3.0),
        "name": "7",
        "sizes": (2, 3),
        "frozen": Frozen(5.0, got["frozen"].shape),
        "model": {"width": 4, "rate": 1.0},
        "kind": "a",
    }
    assert (type(got["rate"]), type(got["steps"])) == (float, int)
    assert got["frozen"].shape == (1, 2)
    for wrong, message in [("rate=fast", "declared as float"), ("kind=c", "one of a, b")]:
        with pytest.raises(UsageError, match=message):
            arguments_of(task, [*typed.split(), wrong])


def test_a_task_may_take_the_whole_config(conf):
    experiment = sweep(lambda cfg: hydra.utils.instantiate(cfg.model) + cfg.seed, **conf)
    assert experiment.run(seed=multirun([0, 1])).score.values.tolist() == [2, 3]


def test_a_default_fills_in_for_options_that_lack_a_key(conf, project):
    project.write("conf/experiment/bare.yaml", "{}")
    cells = arguments_of(lambda steps=5: None, ["experiment=quick,bare,long"], conf)
    assert [each["steps"] for each in cells] == [1, 5, 9]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=smaller", "no option 'smaller'. Did you mean 'small'?"),
        ("sed=1", "no parameter 'sed'. Did you mean 'seed'?"),
        ("model.widths=1,2", "model has no key 'widths'. Did you mean 'width'?"),
        ("model=large,small model.depth=1", "model has no key 'depth'"),
        ("+model.dropuot=1", "parts.net has no parameter 'dropuot'"),
        ("+learning_rate=1,2", "would change nothing"),
        ("lr=interval(0,1)", "make no grid"),
        ("hydra/sweeper=optuna", "make no grid"),
        ("hydra.job.name=a,b", "cannot be swept"),
        ("lr=1,", "Cannot read 'lr=1,'"),
        ("lr", "Cannot read 'lr'"),
        ("lr=glob(*)", "glob is for config groups"),
        ("model=glob(x*)", "gives no values"),
        ("model=small,small", "same option twice"),
        ("seed=1,1", "same value twice"),
        ("seed=range(1000000000000)", "the limit is"),
        ("seed=range(0,1,0)", "cannot be 0"),
        ("seed=range(9000) lr=range(9000)", "81,000,000 cells"),
        ("lr=1,${nope}", "'nope' not found"),
        ("lr=${oc.env:NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE"),
        ("seed=${hydra:job.num}", "changes when the grid does"),
        ("model.width=???", "model.width is ???"),
        ("model._target_=parts.net,parts.nett", "'parts.nett', which cannot be imported"),
        ("model.width=1,2 model={width:3}", "changes it again"),
        ("+lr=1", "already at 'lr'"),
        ("~nothing", "does not exist"),
        ("~seed", "needs a value for 'seed'"),
    ],
)
def test_a_mistake_is_one_line_before_anything_runs(conf, overrides, message):
    with pytest.raises(UsageError) as caught:
        sweep(lambda model, seed: 0, **conf).run(overrides=overrides.split())
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)
    assert not Path("outputs").exists()


def test_a_broken_or_absent_file_is_named(conf, project):
    experiment = sweep(lambda model: 0, **conf)
    project.write("conf/model/large.yaml", "width: [1\nlr: 2")
    with pytest.raises(UsageError, match=r"large\.yaml.*line 2"):
        experiment.run(model="large")
    with pytest.raises(UsageError, match=r"no config 'mains'.*conf"):
        experiment.run(config_name="mains")
    with pytest.raises(UsageError, match="must be a folder"):
        experiment.run(config_path="nowhere")


@pytest.mark.parametrize("start", [b"\xef\xbb\xbf", b"---\r\n"])
def test_a_file_saved_by_windows_or_a_formatter_reads_the_same(conf, start):
    for path in conf["config_path"].rglob("*.yaml"):
        path.write_bytes(start + path.read_bytes().replace(b"\n", b"\r\n"))
    [got] = arguments_of(lambda model, steps=0: None, ["experiment=quick"], conf)
    assert got == {"model": 16, "steps": 1}


def test_a_targets_own_error_is_the_cells(conf):
    experiment = sweep(lambda model: model, **conf, on_error="nan")
    with pytest.warns(UserWarning, match="1 cell of 2 failed"):
        experiment.run(**{"model.width": multirun([1, None])})
    assert experiment.workflow.failures[0]["error"].startswith("TypeError: unsupported operand")


def scaled(rate: float, by: float = 1.0):
    return rate * by


def test_under_jit_a_target_gets_each_cells_own_values():
    made = hydra_zen.builds(scaled, rate="${lr}", populate_full_signature=True)
    config = hydra_zen.make_config(lr=0.5, seed=0, alias="${lr}", name="run", made=made)
    experiment = sweep(lambda made, seed, name: made + seed, config=config)
    grid = ["lr=1.0,2.0", "made.by=1,10", "seed=0,3"]
    traced = experiment.run(overrides=grid, jit=["lr", "made.by", "seed"])
    assert traced.score.values.tolist() == [[[1, 4], [10, 13]], [[2, 5], [20, 23]]]
    assert list(experiment.workflow.working_dir.rglob("configs.yaml"))
    with pytest.raises(UsageError, match="name makes a text of a value in jit="):
        experiment.run(overrides=[*grid, "name=run-${alias}"], jit="lr")
    with pytest.raises(UsageError, match="Name the number that it comes from"):
        experiment.run(overrides=grid, jit="alias")


def test_hydras_state_is_left_as_it_was(conf):
    def state():
        return set(ConfigStore.instance().repo), GlobalHydra().hydra, hydra.version.getbase()

    arguments_of(configs=conf)
    before = state()
    arguments_of(configs={"config": Structured})
    assert state() == before


def test_hydra_composes_once_for_each_choice_of_groups_and_never_for_plain_values(
    conf, monkeypatch
):
    from mushin.engine.config.composer import Composer

    calls, compose = itertools.count(), Composer._compose_config_from_defaults_list
    counted = functools.wraps(compose)(lambda *a, **k: (next(calls), compose(*a, **k))[1])
    monkeypatch.setattr(Composer, "_compose_config_from_defaults_list", counted)
    sweep(lambda seed: seed).run(seed=multirun(range(3)))
    assert next(calls) == 0
    sweep(lambda model, seed: seed, **conf).run(overrides=["model=small,large", "seed=range(9)"])
    assert next(calls) == 1 + 3  # The line above, Hydra's own node, and two options.


def test_a_part_of_an_apps_config_keeps_its_references(monkeypatch):
    monkeypatch.setenv("API_KEY", "sk-hunter2")
    app = OmegaConf.create(
        """
        lr: 9
        key: ${oc.env:API_KEY}
        data: {classes: 10, name: '007', title: '${.name}-${lr}', shape: [1, '${..classes}']}
        model:
          _target_: builtins.dict
          _convert_: all
          out: ${data.classes}
          again: ${model.out}
          shape: ${..data.shape}
          rate: ${lr}
          title: t${data.title}
          name: ${oc.select:absent,${data.name}}
          key: ${key}
        training: {steps: 1, twice: ['${training.steps}', '${data.classes}']}
        """
    )
    OmegaConf.set_readonly(app, True)
    before = OmegaConf.to_container(app)
    for configs in ({}, {"config": {"other": 1}}):
        cells = arguments_of(lambda model, lr: 0, (), configs, model=app.model, lr=multirun([1, 2]))
        for cell, lr in zip(cells, [1, 2], strict=True):
            expected = OmegaConf.create(before | {"lr": lr})
            assert cell["model"] == hydra.utils.instantiate(expected.model)
    cells = arguments_of(configs={"config": app.training}, steps=multirun([2, 3]))
    assert [each["twice"] for each in cells] == [[2, 10], [3, 10]]
    assert OmegaConf.to_container(app) == before

    experiment = sweep(lambda model: model["out"], working_dir="sweep", resume=True)
    assert experiment.run(model=multirun({"a": app.model})).score == 10
    changed = OmegaConf.create(before | {"data": before["data"] | {"classes": 3}})
    assert experiment.run(model=multirun({"a": changed.model})).score == 3
    assert not any(b"hunter2" in path.read_bytes() for path in Path("sweep").rglob("*.json*"))
