import os
from pathlib import Path

import pytest
from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_original_cwd
from omegaconf import OmegaConf

import mushin
from mushin import multirun, sweep
from mushin.core.errors import UsageError
from mushin.engine.config.planning import plan_run
from mushin.engine.config.sources import Configs
from mushin.engine.options import RunOptions


def where(seed):
    hydra = HydraConfig.get()
    same = Path(hydra.runtime.output_dir) == mushin.cell_dir()
    return {"same": same, "folder": mushin.cell_dir(), "name": hydra.job.name}


@pytest.mark.parametrize("with_configs", [False, True])
def test_the_output_dir_is_the_cells_folder(conf, with_configs):
    ds = sweep(where, **conf if with_configs else {}).run(seed=multirun([0, 1]))
    assert ds.same.all()
    assert len(set(ds.folder.values)) == 2
    assert set(ds["name"].values) == {"where"}
    assert not HydraConfig.initialized()


def test_no_folder_is_made_until_it_is_asked_for(conf):
    def task(model, seed, lr):
        hydra = HydraConfig.get()
        return {"is": f"{hydra.runtime.choices.model} {hydra.job.override_dirname}", "lr": lr}

    experiment = sweep(task, **conf, working_dir="sweep")
    ds = experiment.run(overrides=["model=small,large", "seed=4"])
    assert list(ds["is"].values) == ["small model=small,seed=4", "large model=large,seed=4"]
    assert not Path("sweep/cells").exists()


def test_an_interpolation_gives_the_cells_folder(conf):
    experiment = sweep(lambda lr, seed: lr == f"{mushin.cell_dir()}/logs", **conf)
    assert experiment.run(overrides=["lr=${hydra:runtime.output_dir}/logs", "seed=0,1"]).score.all()


def test_chdir_runs_each_cell_in_its_folder(conf, tmp_path):
    def task(seed):
        Path("out.txt").write_text(str(seed))
        return {"start": get_original_cwd(), "seed was": OmegaConf.load(".hydra/config.yaml").seed}

    overrides = ["seed=3,4", "hydra.job.chdir=true", "hydra.sweep.dir=runs/${data.name}"]
    ds = sweep(task, **conf).run(overrides=overrides)
    assert sorted(path.read_text() for path in Path("runs/digits").rglob("out.txt")) == ["3", "4"]
    assert set(ds.start.values) == {str(tmp_path)} == {str(Path.cwd())}
    assert ds["seed was"].values.tolist() == [3, 4]


def test_env_set_holds_during_the_run_only():
    experiment = sweep(lambda: os.environ["MUSHIN_TEST"])
    assert experiment.run(overrides=["+hydra.job.env_set.MUSHIN_TEST=on"]).score == "on"
    assert "MUSHIN_TEST" not in os.environ


@pytest.mark.parametrize(
    ("swept", "read"), [("seed=1,2", "seed"), ("method=adam,sgd", "method.name")]
)
def test_env_set_never_gives_one_cell_the_value_of_another(conf, swept, read):
    experiment = sweep(lambda seed, method, lr: os.environ["MUSHIN_TEST"], **conf)
    with pytest.raises(UsageError, match="MUSHIN_TEST changes from cell to cell"):
        experiment.run(overrides=[swept, f"+hydra.job.env_set.MUSHIN_TEST=${{{read}}}"])
    ds = experiment.run(overrides=[swept, "+hydra.job.env_set.MUSHIN_TEST=${lr}"])
    assert ds.score.values.tolist() == ["0.1", "0.1"]


def test_now_is_the_same_in_every_cell(conf):
    ds = sweep(lambda lr, seed: lr, **conf).run(overrides=["lr=${now:%S.%f}", "seed=0,1"])
    assert len(set(ds.score.values)) == 1


def test_a_sweep_runs_inside_a_sweep(conf):
    def outer(model, seed):
        before = HydraConfig.get().runtime.output_dir
        inner = sweep(where, **conf).run(seed=multirun([0, 1]))
        return inner.same.all().item() and HydraConfig.get().runtime.output_dir == before

    assert sweep(outer, **conf).run(model=multirun(["small", "large"])).score.all()


def options_of(conf, *overrides, **options):
    options = RunOptions(overrides=overrides, **options)
    found = plan_run(lambda seed: 0, {}, options, Configs(**conf)).options
    return found.launcher, found.launcher_config, found.working_dir


def test_launcher_settings_become_run_options(conf, project):
    project.write(
        "conf/hydra/launcher/big.yaml", "defaults: [submitit_slurm]\nmem_gb: 9\nname: ${data.name}"
    )
    assert options_of(conf) == (None, None, None)
    assert options_of(conf, "hydra/launcher=joblib")[:2] == ("joblib", None)
    assert options_of(conf, "hydra.launcher.n_jobs=2", launcher="joblib")[1] == {"n_jobs": 2}
    preset = ("submitit_slurm", {"mem_gb": 9, "name": "digits"})
    assert options_of(conf, "hydra/launcher=big")[:2] == preset
    assert options_of(conf, launcher="big")[:2] == preset
    given = {"launcher": "big", "launcher_config": {"mem_gb": 1, "nodes": 2}}
    assert options_of(conf, "hydra.launcher.nodes=3", **given)[1] == preset[1] | {
        "mem_gb": 1,
        "nodes": 3,
    }
    project.edit("conf/main.yaml", "_self_]", "_self_, {override hydra/launcher: big}]")
    assert options_of(conf)[:2] == preset
    assert options_of(conf, launcher="joblib")[:2] == ("joblib", None)
    assert options_of(conf, workers=2)[:2] == (None, None)
    assert options_of(conf, "hydra/launcher=basic", launcher="joblib")[:2] == (None, None)


def test_an_override_beats_an_option_which_beats_a_file(conf, project):
    project.edit(
        "conf/main.yaml", "lr: 0.1", "lr: 0.1\nhydra: {sweep: {dir: 'f/${hydra.job.name}'}}"
    )
    assert options_of(conf)[2] == "f/<lambda>"
    assert options_of(conf, working_dir="option")[2] == "option"
    assert options_of(conf, "hydra.run.dir=typed", working_dir="option")[2] == "typed"


def test_a_swept_option_cannot_set_what_holds_for_the_run(conf, project):
    project.edit("conf/experiment/long.yaml", "steps: 9", "hydra: {job: {chdir: true}}")
    with pytest.raises(UsageError, match=r"sets hydra\.job\.chdir"):
        options_of(conf, "experiment=quick,long")


def test_workers_get_the_scripts_targets_and_resolvers_inside_a_hydra_app(conf, project):
    project.write(
        "app.py",
        """
        from pathlib import Path
        import hydra, hydra_zen, mushin
        from hydra.core.hydra_config import HydraConfig
        from omegaconf import OmegaConf

        class Local:
            def __init__(self, size):
                self.size = size

        def task(made, seed):
            assert Path(HydraConfig.get().runtime.output_dir) == mushin.cell_dir()
            return made.size

        def app(cfg):
            before = HydraConfig.get().runtime.output_dir
            OmegaConf.register_new_resolver("twice", lambda x: 2 * x)
            made, seeds = hydra_zen.builds(Local, size="${twice:${seed}}"), mushin.multirun([1, 2])
            experiment = mushin.sweep(task, workers=2)
            plain = experiment.run(made=made, seed=seeds)
            composed = experiment.run(config={"made": made}, seed=seeds)
            assert plain.score.values.tolist() == composed.score.values.tolist() == [2, 4]
            assert HydraConfig.get().runtime.output_dir == before
            assert hydra.compose(overrides=["+a=1"]).a == 1

        if __name__ == "__main__":
            assert hydra_zen.launch({}, app, version_base="1.3").return_value is None
        """,
    )
    project.run("app.py")
