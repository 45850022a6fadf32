import logging
from pathlib import Path

import pytest

import mushin
from mushin.engine.options import OPTION_NAMES

log = logging.getLogger(__name__)


@mushin.sweep
def experiment(lr: float, seed=0, name="base"):
    """Try a rate."""
    if lr < 0:
        raise ValueError("a negative rate")
    return {"accuracy": lr + seed, "named": name}


@pytest.fixture
def command(capsys):
    def run(*argv, sweep=experiment, **configs):
        try:
            run.dataset, code = sweep.main(argv=argv, **configs), 0
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def conf(project):
    project.write("conf/main.yaml", "defaults: [{size: s}, _self_]\nlr: ${size.rate}")
    project.write("conf/other.yaml", "lr: 7\napi_key: ${oc.env:MY_API_KEY}")
    project.write("conf/size/s.yaml", "rate: 0.25")
    project.write("more/size/xl.yaml", "rate: 0.75")
    return {"config_path": project.folder / "conf", "config_name": "main"}


def test_a_sweep_prints_its_table_and_its_folder(command):
    argv = ["-m", "lr=0.25,0.5", "--working-dir", "out", "seed=range(3)", "name='a,b=c'"]
    code, out, err = command(*argv, "--tags", "a,b", "--tags", "c", "--notes", "why")
    assert (code, err) == (0, "")
    assert "1.5 ± 1.0" in out
    assert out.endswith("Results are in out\n")
    ds = mushin.load("out")
    assert ds.identical(command.dataset)
    assert ds.accuracy.values.tolist() == [[0.25, 1.25, 2.25], [0.5, 1.5, 2.5]]
    assert set(ds.named.values.flat) == {"a,b=c"}
    assert (ds.mushin.provenance["tags"], ds.mushin.provenance["notes"]) == (["a", "b", "c"], "why")


def test_a_failed_cell_shows_the_users_traceback_and_how_to_go_on(command):
    code, _, err = command("lr=1,-1,2", "--working-dir", "my out")
    assert code == 1
    assert 'raise ValueError("a negative rate")' in err
    assert "In the cell lr=-1.0." in err
    assert "job.py" not in err
    assert "1 failed and 1 did not run" in err
    assert "--working-dir 'my out' --resume" in err
    code, _, err = command("lr=1,-1,2", "--working-dir", "my out", "--resume", "--on-error=nan")
    assert code == 1
    assert "failed: lr=-1.0: ValueError: a negative rate" in err
    assert command("lr=1,2", "--working-dir", "my out", "--resume", "--dry-run")[:2] == (
        0,
        "experiment: 2 cells, lr (2)\nwith seed=0, name='base'\n2 finished, 0 would run\n",
    )


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("", "needs a value for 'lr'"),
        ("learning_rate=1", "Did you mean 'lr'?"),
        ("lr=fast", "lr is declared as float"),
        ("--lr 1", "given as lr=VALUE"),
        ("lr=1 --worker 2", "Did you mean '--workers'?"),
        ("--lr 1", "There is no flag --lr. A parameter is given as lr=VALUE."),
        ("lr=1, 2", "(mismatched input '<EOF>'). Write"),
        ("lr=1 --resume", "--resume needs the sweep's folder: --working-dir"),
        ("lr=1 workers=2", "write --workers"),
        ("lr=1 --workers two", "invalid int value"),
        ("lr=1 --workers 0", "at least 1"),
        ("lr=1 --resume", "--resume needs"),
        ("lr=interval(0,1)", "make no grid"),
        ("lr=1 hydra/launcher=jobilb", "Did you mean 'joblib'?"),
        ("lr=1 hydra/launcher=joblib hydra.launcher.jobs=2", "hydra.launcher.jobs"),
        ("lr=1 --jit rate", "no parameter"),
        ("lr=1 \x1b[2J", "\\x1b[2J"),
    ],
)
def test_a_mistake_is_one_line_and_nothing_runs(command, argv, message):
    code, out, err = command(*argv.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("error: ")
    assert message in err
    assert not Path("outputs").exists()


def test_help_shows_parameters_groups_and_a_flag_for_each_option(command, conf):
    code, out, _ = command("--help", "--config-dir", "more", **conf)
    words = " ".join(out.split())
    assert code == 0
    for part in ["Try a rate.", "lr float, from the config", "seed default 0", "s (default), xl"]:
        assert part in words
    for name in set(OPTION_NAMES) - {"overrides", "launcher_config"}:
        assert f"--{name.replace('_', '-')}" in out
    assert "How many processes run cells" in words
    assert "lr float, required" in " ".join(command("-h")[1].split())


def test_cfg_shows_the_config_and_runs_nothing(command, conf, monkeypatch):
    expected = "size:\n  rate: 0.25\nlr: ${size.rate}\nseed: 3\nname: base\n"
    assert command("--cfg", "job", "seed=3", **conf) == (0, expected, "")
    assert "lr: 0.25" in command("--cfg", "job", "--resolve", **conf)[1]
    assert command("-c", "job", "-p", "size", **conf)[1] == "rate: 0.25\n"
    assert "launcher:" in command("--cfg", "hydra", **conf)[1]
    assert "launcher:" in command("--cfg", "all", "--resolve", **conf)[1]
    assert command("--cfg", "job")[1].startswith("lr: ???")
    monkeypatch.setenv("MY_API_KEY", "sk-hunter2")
    assert "api_key: <hidden>" in command("-cn", "other", "--cfg", "job", "--resolve", **conf)[1]
    assert not Path("outputs").exists()


def test_flags_choose_the_configs(command, conf):
    command("--config-name", "other", **conf)
    assert command.dataset.accuracy == 7
    command("--config-dir", "more", "size=glob(*)", **conf)
    assert command.dataset.accuracy.to_series().to_dict() == {"s": 0.25, "xl": 0.75}


def test_the_tasks_log_shows_as_under_hydra(command, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    _, out, _ = command(sweep=mushin.sweep(lambda: log.info("training") or 1))
    assert "[INFO] - training" in out
    assert not logging.getLogger().handlers
