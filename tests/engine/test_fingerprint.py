import importlib
import sys
import textwrap

import numpy as np
import pytest
import xarray as xr
from sklearn.neighbors import KDTree, KNeighborsClassifier

import mushin
from mushin import multirun
from mushin.engine.fingerprint.reach import Reach

HELPERS = '''
import dataclasses, functools

SCALE = 2
UNUSED = 1
TABLE = {"a": 1, "b": 1}


def scale(x, offset=0):
    """Scales."""
    return x * SCALE + offset


@functools.cache
def cached():
    return 11


def unrelated():
    return 12


@dataclasses.dataclass
class Model:
    """A model."""

    width: int = 13
    DEPTH = 14

    @property
    def size(self):
        return self.width * self.DEPTH + 15
'''

TRAIN = '''
import argparse, functools, jax, numpy as np, mushin
import helpers
from helpers import Model

CALLS, CACHE, COUNT, DATA, STATS = [], {}, 0, None, {"calls": 0}
RNG = np.random.default_rng(0)
WEIGHTS = np.array([21.0, 1.0])
ARGS = argparse.Namespace(rate=22, seeds=2)


def make(bias):
    return lambda x: x + bias


shift = make(23)


@jax.jit
def step(x):
    return x + 24


def data():
    global DATA
    if DATA is None:
        DATA = 25
    return DATA


@mushin.sweep
def task(seed):
    """Trains."""
    global COUNT
    from lazy import late

    COUNT += 1
    CALLS.append(seed)
    STATS["calls"] += 1
    RNG.normal()
    if seed not in CACHE:
        CACHE[seed] = 26

    def inner(x):
        """Inner."""
        try:
            return [x + each for each in (27, 28)][0] if x > 0 and seed < 9 else 0
        except ValueError:
            pass

    total = helpers.scale(seed) + helpers.cached() + helpers.TABLE["a"] + Model().size + late()
    return inner(total) + WEIGHTS[0] + ARGS.rate + shift(0) + (0 and step(0)) + data() + len([step])


def main(**options):
    seeds = mushin.multirun(range(ARGS.seeds))
    return task.run(seed=seeds, working_dir="w", resume=True, **options)
'''


@pytest.fixture
def restart(project, monkeypatch):
    """Imports the project anew, as a new process would."""
    project.write("helpers.py", HELPERS)
    project.write("train.py", TRAIN)
    project.write("lazy.py", "def late():\n    return 31\n")
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in "helpers", "train", "lazy":
            sys.modules.pop(name, None)

    yield lambda: forget() or importlib.import_module("train")
    forget()


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("helpers.py", "x * SCALE", "x / SCALE", "helpers.scale"),
        ("helpers.py", "SCALE = 2", "SCALE = 3", "helpers.SCALE"),
        ("helpers.py", "SCALE = 2", "SCALE = 2.0", "helpers.SCALE"),
        ("helpers.py", "offset=0", "offset=1", "helpers.scale"),
        ("helpers.py", '"a": 1', '"a": 2', "helpers.TABLE['a']"),
        ("helpers.py", "11", "0", "helpers.cached"),
        ("helpers.py", "13", "0", "helpers.Model.width"),
        ("helpers.py", "14", "0", "helpers.Model.DEPTH"),
        ("helpers.py", "15", "0", "helpers.Model.size"),
        ("lazy.py", "31", "0", "lazy.late"),
        ("train.py", "21.0", "0.0", "train.WEIGHTS"),
        ("train.py", "22", "0", "train.ARGS.rate"),
        ("train.py", "23", "0", "bias"),
        ("train.py", "24", "0", "train.step"),
        ("train.py", "25", "0", "train.data"),
        ("train.py", "27", "0", "train.task"),
        ("train.py", "except ValueError", "except KeyError", "train.task"),
        ("train.py", "default_rng(0)", "default_rng(1)", "train.RNG"),
    ],
)
def test_a_change_is_named_before_anything_runs(project, restart, file, old, new, named):
    restart().main()
    project.edit(file, old, new)
    train = restart()
    with pytest.raises(mushin.CodeChangedError, match=r'"keep".*"rerun"') as caught:
        train.main()
    assert named in str(caught.value)
    assert train.CALLS == []


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("helpers.py", '    """Scales."""\n', "    # No docstring.\n\n\n"),
        ("helpers.py", "A model.", "The model."),
        (
            "helpers.py",
            "x * SCALE + offset",
            "(\n        x\n        * SCALE\n        + offset\n    )",
        ),
        ("helpers.py", "12", "0"),
        ("helpers.py", "UNUSED = 1", "UNUSED = 2"),
        ("helpers.py", '"b": 1', '"b": 2'),
        ("train.py", "Trains.", "Trains well."),
        ("train.py", '        """Inner."""\n', ""),
        ("train.py", "if x > 0 and seed < 9 else 0", "\\\n if x > 0 \\\n and seed < 9 \\\n else 0"),
        ("train.py", "import helpers\n", "import helpers\n\n# A comment.\n"),
        ("train.py", "seeds=2", "seeds=1"),
    ],
)
def test_what_cannot_change_a_result_resumes_as_usual(project, restart, file, old, new):
    restart().main()
    project.edit(file, old, new)
    train = restart()
    train.main()
    assert train.CALLS == []


def test_globals_that_the_task_updates_do_not_count(restart):
    train = restart()
    train.main()
    for seeds in 3, 4:
        train.ARGS.seeds = seeds
        train.main()
    assert train.CALLS == [0, 1, 2, 3]
    assert restart().main()["mushin_status"].values.tolist() == ["completed"] * 2


def test_a_notebook_global_that_the_user_changes_counts(restart):
    train = restart()
    train.main()
    train.WEIGHTS[0] = 0
    with pytest.raises(mushin.CodeChangedError, match=r"train\.WEIGHTS"):
        train.main()


def test_a_setting_counts_in_a_dict_that_the_task_also_writes_to():
    settings = {"lr": 1}

    @mushin.sweep(working_dir="w", resume=True)
    def task(seed):
        settings["seed"] = seed
        return sum(settings.values())

    task.run(seed=0)
    task.run(seed=0)
    settings["lr"] = 2
    with pytest.raises(mushin.CodeChangedError, match="settings"):
        task.run(seed=0)


def test_a_cache_that_a_plain_call_filled_does_not_count():
    def define():
        cache, calls = {}, []

        @mushin.sweep(working_dir="w", resume=True)
        def task(seed):
            calls.append(seed)
            return cache.setdefault("data", 5)

        return task, calls

    task, _ = define()
    task(0)
    task.run(seed=0)
    task, calls = define()
    assert (task.run(seed=0)["score"], calls) == (5, [])


def test_keep_marks_each_cells_version_and_compare_footnotes_the_mix():
    bonus = 0

    @mushin.sweep(working_dir="w", resume=True)
    def task(method, seed):
        return method * seed**2 + bonus

    assert "mushin_code" not in task.run(method=multirun([1, 2]), seed=multirun([0, 1])).coords
    bonus = 10
    grid = {"method": multirun([1, 2]), "seed": multirun([0, 1, 2])}
    kept = task.run(**grid, on_code_change="keep")
    assert kept["score"].values[0].tolist() == [0, 1, 14]
    old, also_old, new = kept["mushin_code"].values[0]
    assert old == also_old != new
    assert "versions of the code" in mushin.compare(mushin.load("w")).to_markdown()
    with pytest.raises(mushin.CodeChangedError, match="4 finished cells"):
        task.run(**grid)
    rerun = task.run(**grid, on_code_change="rerun")
    assert rerun["score"].values[0].tolist() == [10, 11, 14]
    assert "mushin_code" not in rerun.coords


def test_a_function_value_counts_only_for_its_own_cells(project):
    project.write(
        "train.py",
        """
        import sys, mushin
        def a(): return 1
        def b(): return 2
        @mushin.sweep
        def task(method, seed):
            print(method.__name__, end="")
            return method()
        ds = task.run(method=mushin.multirun([a, b]), seed=mushin.multirun([0, 1]),
                      working_dir="w", resume=True, on_code_change=sys.argv[1])
        print(ds.score.values.tolist(), "mushin_code" in ds.coords)
        """,
    )
    project.run("train.py", "raise")
    project.edit("train.py", "return 2", "return 3")
    error = project.run("train.py", "raise", code=1).stderr
    assert "2 finished cells" in error
    assert "Changed: train.b." in error
    assert project.run("train.py", "rerun").stdout == "bb[[1, 1], [3, 3]] False\n"


def test_the_target_of_a_config_is_code(project, restart):
    import hydra_zen

    task = mushin.sweep(lambda model: model.size, working_dir="w", resume=True)
    task.run(model=hydra_zen.builds(restart().Model, width=1))
    project.edit("helpers.py", "15", "0")
    with pytest.raises(mushin.CodeChangedError, match=r"Model\.size"):
        task.run(model=hydra_zen.builds(restart().Model, width=1))


def test_a_real_notebook_runs_on_workers_shows_a_bar_and_notices_a_changed_global(run_notebook):
    import nbformat

    cells = [
        "import mushin\nOFFSET = 1\ndef helper(x):\n    return x + OFFSET",
        "@mushin.sweep(working_dir='w', resume=True)\ndef task(seed):\n    return helper(seed)",
        "task.run(seed=mushin.multirun(range(3)), workers=2).score.values.tolist()",
        "OFFSET = 2\ntask.run(seed=mushin.multirun(range(3)))",
        "task.main()",
    ]
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(textwrap.dedent(cell)) for cell in cells]
    )
    run_notebook(notebook, allow_errors=True)
    *bar, result = notebook.cells[2].outputs
    assert result["data"]["text/plain"] == "[1, 2, 3]"
    assert "3/3" in "".join(each["text"] for each in bar)
    assert "__main__.OFFSET" in notebook.cells[3].outputs[-1]["evalue"]
    assert "A notebook has no command line" in notebook.cells[4].outputs[-1]["evalue"]


def test_using_a_dataset_or_a_neighbours_model_makes_no_new_cells():
    calls = []

    @mushin.sweep(working_dir="w", resume=True)
    def task(table, model):
        calls.append(1)
        return 0

    table = xr.Dataset({"a": ("t", [1.0, 2.0])}, {"t": [1, 2]})
    model = KNeighborsClassifier(1).fit(np.eye(4), [0, 1, 0, 1])
    task.run(table=table, model=model)
    assert table.attrs == table["a"].encoding == {}
    model.predict(np.eye(4))
    task.run(table=table, model=model)
    assert len(calls) == 1


def test_every_part_of_a_dataset_and_of_a_tree_counts():
    table = xr.Dataset({"a": ("t", [1.0, 2.0]), "b": ("t", [3, 4])}, {"t": [1, 2]})
    tables = [
        table,
        table + 1,
        table.assign_coords(t=[1, 3]),
        table.assign_attrs(unit="s"),
        table.assign(a=table["a"].assign_attrs(unit="s")),
        table.rename(t="u"),
        table.set_coords("b"),
    ]
    arrays = [table["a"], table["a"].rename("c"), *(each["a"] for each in tables[1:3] + tables[4:])]
    table.to_netcdf("table.nc")
    with xr.open_dataset("table.nc") as unread:
        slices = [unread["a"].variable[:1], unread["a"].variable[1:]]
        assert Reach().digest(unread) == Reach().digest(xr.load_dataset("table.nc"))
        trees = [KDTree(np.eye(3)), KDTree(2 * np.eye(3)), KDTree(np.eye(3), metric="manhattan")]
        values = [*tables, *arrays, *slices, *trees]
        assert len({Reach().digest(each) for each in values}) == len(values)
