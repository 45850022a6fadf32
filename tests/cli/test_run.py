import sys

import pytest

import mushin
from mushin.cli.main import main

SCRIPT = """
    from pathlib import Path

    import mushin

    class Model:
        def __init__(self, width):
            self.width = width

    @mushin.sweep
    def experiment(model, seed=0):
        with Path("calls.txt").open("a") as calls:
            calls.write("x")
        return model.width + seed

    def plain(x: int):
        return x

    if __name__ == "__main__":
        experiment.main(Path(__file__).parent / "conf", config_name="main")
"""


@pytest.fixture
def script(project, monkeypatch):
    project.write("code/fit.py", SCRIPT)
    project.write("code/conf/main.yaml", "model: {_target_: fit.Model, width: 10}")
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield "code/fit.py"
    sys.modules.pop("fit", None)


def test_the_script_and_the_command_share_configs_and_cells(project, script):
    flags = ["--working-dir", "out", "--resume"]
    assert "Results are in out" in project.run(script, "seed=0,1", *flags).stdout
    project.run("-m", "mushin", "run", script, "seed=range(3)", "--workers", "2", *flags)
    assert (project.folder / "calls.txt").read_text() == "xxx"
    assert mushin.load("out").score.values.tolist() == [10, 11, 12]


def test_any_function_can_be_named(script):
    assert main(["run", "-m", f"{script}:plain", "x=1,2", "--working-dir", "out"]) == 0
    assert mushin.load("out").score.values.tolist() == [1, 2]


def test_a_file_named_like_a_loaded_module_is_the_one_that_runs(project, script):
    project.write("random.py", "import mushin\nexperiment = mushin.sweep(lambda x: x)")
    assert main(["run", "random.py", "x=4", "--working-dir", "out"]) == 0
    assert mushin.load("out").score == 4


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("absent.py", "absent.py is no Python file"),
        ("lr=1", "Name that first"),
        ("code/fit.py:experiments", "Did you mean 'experiment'?"),
        ("two.py", "several sweeps, a, b. Name one: two.py:a"),
    ],
)
def test_a_wrong_target_is_one_line(project, script, capsys, target, message):
    project.write("two.py", "from mushin import sweep\na, b = sweep(lambda: 1), sweep(lambda: 2)")
    assert main(["run", target]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["run", "code/fit.py", "-h"]])
def test_help_imports_neither_xarray_nor_jax(project, script, arguments):
    done = project.run("-X", "importtime", "-m", "mushin", *arguments)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout.startswith("usage: mushin")
    assert "mushin.cli.main" in imported
    assert not imported & {"xarray", "jax"}
