import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mushin import load, multirun, save, sweep
from mushin.analysis.looking.difference import diff
from mushin.core.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:.*failed, with NaN")


def linear(lr, seed, scale=1, size=8):
    return {"accuracy": scale * lr + seed / 8}


def run(task=linear, folder=None, **arguments):
    grid = {name: multirun(v) if isinstance(v, list) else v for name, v in arguments.items()}
    return sweep(task).run(working_dir=folder, on_error="nan", **grid)


def edit_provenance(folder, **changes):
    [path] = Path(folder).glob("runs/*/provenance.json")
    old = json.loads(path.read_text())
    new = {k: old.get(k, {}) | v if isinstance(v, dict) else v for k, v in changes.items()}
    path.write_text(json.dumps(old | new))


def test_the_same_grid_in_another_order_is_no_difference():
    run(folder="a", lr=[0.1, 0.7], seed=[0, 1, 2])
    run(folder="b", seed=[2, 0, 1], lr=[0.7, 0.1])
    found = diff("a", Path("b"))
    assert not found
    assert str(found) == "No difference found in: config, code, packages, machine, results."


def test_a_fixed_value_and_what_it_does_to_the_results():
    found = diff(run(lr=[0, 1], seed=[0, 2]), run(lr=[0, 1], seed=[0, 2], scale=3))
    assert found.config == {"scale": (1, 3)}
    assert not found.code
    [row] = found.results.to_dict("records")
    assert (row["lr"], row["mean_a"], row["mean_b"], row["difference"]) == (1, 1.125, 3.125, 2)
    assert (row["n_a"], row["std_b"]) == (2, pytest.approx(np.std([0, 0.25], ddof=1)))
    assert found.cells == {"accuracy": (2, 4)}
    assert json.loads(found.to_json())["config"] == {"scale": {"a": 1, "b": 3}}


@pytest.mark.parametrize(("before", "after"), [(1, "1"), (1, True), (None, "None"), (1, 1.0)])
def test_values_that_look_alike_differ(before, after):
    found = diff(run(lr=1, seed=0, size=before), run(lr=1, seed=0, size=after))
    assert list(found.config) == ["size"]
    assert str(found).splitlines()[2].split()[1:] == [repr(before), repr(after)]


def test_one_label_for_different_objects_is_a_difference():
    a, b = (run(lr=1, seed=0, size=multirun({"big": (n, n), "small": (1, 1)})) for n in (8, 9))
    assert list(diff(a, b).config) == ["size=big (its content)"]


def test_only_shared_settings_are_compared_and_an_int_finds_its_float():
    found = diff(run(lr=[1, 2], seed=[0]), run(lr=[0.5, 2], seed=[0], scale=2))
    assert found.results[["lr", "difference"]].values.tolist() == [[2, 2]]
    assert "Only the settings that both have" in str(found)


def test_a_fixed_value_meets_its_label_on_the_other_sides_axis():
    found = diff(run(lr=2, seed=[0, 1]), run(lr=[1, 2], seed=[0, 1]))
    assert found.config == {"lr": (2, [1, 2])}
    assert found.results.empty
    assert not found.cells


def test_a_baseline_is_set_against_each_value_of_a_new_axis():
    found = diff(run(lr=1, seed=[0, 1]), run(lr=1, seed=[0, 1], scale=[2, 3]))
    assert found.results[["scale", "difference"]].values.tolist() == [[2, 1], [3, 2]]


@pytest.mark.parametrize("other", [{"lr": [3, 4]}, {"lr": 5, "scale": [2, 3]}])
def test_results_that_cannot_be_compared_are_not_called_equal(other):
    found = diff(run(lr=[1, 2], seed=[0]), run(seed=[0], **other))
    assert found.not_compared == ("results",)
    assert "No difference found in: code, packages, machine.\n" in str(found)


def test_equal_means_do_not_hide_different_cells_curves_or_text():
    def task(seed, flip):
        first = [{"step": 0, "loss": 5.0 + flip * seed}, {"step": 9, "loss": 1.0}]
        longer = [{"step": 1, "norm": 1.0}] * (flip * seed) + [{"step": 9, "norm": 1.0}]
        return {"h": first + longer, "swapped": seed ^ flip, "text": "ab"[flip], "nan": np.nan}

    found = diff(*(run(task, seed=[0, 1], flip=flip) for flip in (0, 1)))
    assert found.results.empty
    assert found.cells == {"h.loss": (1, 2), "h.norm": (1, 2), "swapped": (2, 2), "text": (2, 2)}


def test_new_failures_lost_means_and_new_results_are_reported():
    def task(lr, seed, new):
        if new and (lr, seed) == (1, 0):
            raise ValueError
        return {"loss": np.nan if new and (lr, seed) == (2, 1) else 1.0} | (
            {"f1": 1} if new else {}
        )

    found = diff(*(run(task, lr=[1, 2], seed=[0, 1, 2], new=new) for new in (False, True)))
    assert found.cells == {"mushin_status": (1, 6), "loss": (1, 5)}
    assert found.variables == {"f1": (..., "one value")}
    assert "1/3 not finite" in str(found)
    assert "B: Left out: 1 failed of 6 cells." in str(found)


SCRIPT = """
    import sys, mushin
    DECAY = 0.5
    def helper(x):
        return x * DECAY
    def square(x):
        return x * x
    def untouched(x):
        return x
    def train(loss, seed):
        return untouched(helper(loss(seed)))
    grid = dict(loss=mushin.multirun([square]), seed=mushin.multirun([2, 3]))
    mushin.sweep(train).run(working_dir=sys.argv[1], **grid)
"""


def test_changed_code_is_named_also_in_a_swept_function(project):
    project.write("first.py", SCRIPT)
    project.run("first.py", "a")
    project.write("first.py", SCRIPT.replace("0.5", "0.25").replace("x * x", "x * x * 2"))
    project.run("first.py", "b")
    found = diff("a", "b")
    assert sorted(found.code) == ["DECAY", "square"]
    assert found.results.empty

    project.write("copy_of_first.py", SCRIPT)
    project.run("copy_of_first.py", "c")
    found = diff("a", "c")
    assert {"DECAY", "train"}.isdisjoint(found.code)
    assert "different modules (first; copy_of_first)" in str(found)


def test_commits_versions_and_accelerators():
    for folder in "ab":
        run(folder=folder, lr=1, seed=0)
    edit_provenance("a", git={"sha": "a" * 40, "dirty": False}, packages={"jax": "1", "torch": "2"})
    edit_provenance("b", git={"sha": "a" * 40, "dirty": True}, packages={"jax": "2"}, host="other")
    edit_provenance("b", accelerator=["H100"])
    found = diff("a", "b")
    assert found.code == {"(git commit)": ("a" * 10, "a" * 10 + " (dirty)")}
    assert found.packages == {"jax": ("1", "2")}
    assert found.machine["accelerator"][1] == ["H100"]
    edit_provenance("a", environment={"rare": "1"})
    assert "Only A recorded the version of" in str(diff("a", "b"))
    edit_provenance("b", environment={})
    assert diff("a", "b").packages["rare"] == ("1", ...)


def test_a_file_says_what_it_cannot_know():
    save(run(folder="a", lr=[1, 2], seed=[0, 1]), "a.nc")
    assert not diff("a.nc", "a").not_compared
    shutil.move("a", "moved")
    found = diff("a.nc", "moved")
    assert (bool(found), found.not_compared) == (False, ("code",))


def test_data_from_elsewhere():
    a = xr.Dataset({"loss": (("model", "seed"), [[1.0, 3.0]])}, {"model": ["x"]})
    found = diff(a, a + 1)
    assert found.results["difference"].tolist() == [1]
    assert found.not_compared == ("code", "packages", "machine")


def test_axes_named_like_the_tables_columns():
    def task(metric, difference, shift):
        return shift + 0.5

    found = diff(*(run(task, metric=["l2"], difference=[7], shift=n) for n in (0, 1)))
    assert found.results[["metric_", "difference_", "difference"]].values.tolist() == [["l2", 7, 1]]
    assert "l2" in str(found)


def test_the_report_is_bounded_and_keeps_the_largest_changes():
    found = diff(*(run(lr=list(range(300)), seed=[0], scale=scale) for scale in (1, 2)))
    assert len(str(found).splitlines()) < 40
    assert "+299" in str(found)
    assert "largest 20 of 299" in str(found)


def test_mistakes():
    ds = run(folder="a", lr=1, seed=[0, 1])
    with pytest.raises(UsageError, match="not a DataArray"):
        diff(ds, ds["accuracy"])
    with pytest.raises(UsageError, match="no dimension 'sed'"):
        diff(ds, load("a"), over="sed")
