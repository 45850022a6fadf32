import dataclasses
import enum
import functools
import tempfile
import threading
from pathlib import Path

import hydra_zen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from flax import nnx
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mushin
from mushin import hydra_list, multirun
from mushin.core.errors import UsageError


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass
class Shape:
    width: int
    depth: int = 2


def sweep_of(values):
    """What the task got in each cell, and the Dataset of each cell's number."""
    got = []

    def task(x):
        got.append(x)
        return len(got) - 1

    return got, mushin.sweep(task).run(x=multirun(values))


TRICKY = ["1e-3", "null", "7", "${y}", "???", "it's", "é", "\\", None, "", "a,b", 7, 1e-3, "nan"]


def test_tricky_values_arrive_exactly_and_select_their_cell():
    got, ds = sweep_of(TRICKY)
    assert [(type(each), each) for each in got] == [(type(each), each) for each in TRICKY]
    assert [ds.sel(x=value)["score"].item() for value in TRICKY] == list(range(len(TRICKY)))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.none()
        | st.integers()
        | st.floats(allow_nan=False)
        | st.booleans()
        | st.text(st.characters(codec="utf-8", exclude_characters="\0")),
        min_size=1,
        max_size=5,
        unique=True,
    )
)
def test_any_plain_values_survive_the_run_the_folder_and_netcdf(values):
    got, ds = sweep_of(values)
    assert list(map(repr, got)) == list(map(repr, values))
    assert ds["x"].values.tolist() == values
    for again in mushin.load(ds.attrs["mushin_dir"]), mushin.load(mushin.save(ds, "a.nc")):
        xr.testing.assert_identical(again, ds)
        assert list(map(repr, again["x"].values)) == list(map(repr, ds["x"].values))


@pytest.mark.parametrize("values", [["auto", 0.1], [None, 1.0], ["1", 1], [None, "a"], [True, 2]])
def test_mixed_values_keep_separate_labels(values):
    _, ds = sweep_of(values)
    assert list(map(repr, ds["x"].values.tolist())) == list(map(repr, values))
    assert [ds.sel(x=value)["score"].item() for value in values] == [0, 1]


@pytest.mark.parametrize(
    ("value", "label"),
    [
        ((64, 64), "(64, 64)"),
        ([1], "[1]"),
        ({"a": 1}, "{'a': 1}"),
        (Path("data/train"), "data/train"),
        (Colour.RED, "RED"),
        (optax.adam, "adam"),
        (nnx.Linear, "Linear"),
        (Shape(3), "Shape(width=3, depth=2)"),
        (np.int64(3), 3),
        (np.float32(0.1), 0.1),
    ],
)
def test_objects_arrive_with_readable_labels(value, label):
    [got], ds = sweep_of([value])
    assert (type(got), got) == (type(value), value)
    assert ds.sel(x=label)["score"].item() == 0


def test_values_that_look_alike_get_distinct_labels():
    big = np.zeros(5000)
    other = np.where(np.arange(5000) == 2500, 1.0, 0.0)
    values = [big, other, lambda: 1, lambda: 2, optax.adam(0.1), optax.adam(0.2), (1, 2), "(1, 2)"]
    _, ds = sweep_of(values)
    assert len(set(ds["x"].values)) == len(values)
    assert ds.sel(x="(1, 2)")["score"].item() == 7


def test_labels_and_keys_are_the_same_in_another_process(project):
    project.write(
        "train.py",
        """
        import functools, jax, numpy as np, optax, pandas as pd, mushin
        from flax import nnx
        class Net(nnx.Module):
            def __init__(self):
                self.layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
        values = [{"a", "b", "c"}, np.ones(9), jax.random.key(1), optax.adamw(0.1), Net(), nnx.relu,
                  functools.partial(optax.sgd, momentum=0.9), pd.DataFrame({"a": ["x"]}), lambda: 0,
                  np.random.default_rng(0), nnx.jit(lambda x: x), jax.jit(jax.grad(lambda x: x))]
        @mushin.sweep
        def task(x):
            print("ran")
            return 0
        print(task.run(x=mushin.multirun(values), working_dir="w", resume=True).x.values.tolist())
        """,
    )
    first, second = project.run("train.py").stdout, project.run("train.py").stdout
    assert first == "ran\n" * 12 + second


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, 1], "same value twice"),
        ([True, 1, 1.0], "same value twice"),
        ([np.int64(1), 1], "same value twice"),
        ([(1, 2), (1, 2)], "same value twice"),
        (["a", "a"], "same value twice"),
        ([float("nan"), float("nan")], "same value twice"),
        ([], "is empty"),
        ("abc", r"multirun\(\['abc'\]\)"),
        (5, "list of values"),
        (range(10**12), "1,000,000,000,000 values"),
        ([iter([1])], "use up"),
        ([{"lr": multirun([1, 2])}], "holds a multirun"),
    ],
)
def test_bad_axes_are_refused_before_anything_is_written(values, message):
    with pytest.raises(UsageError, match=message):
        sweep_of(values)
    assert not Path("outputs").exists()


def test_a_grid_past_the_limit_is_refused_with_its_size():
    axes = {name: multirun(range(1000)) for name in "abc"}
    with pytest.raises(UsageError, match="1,000,000,000 cells"):
        mushin.sweep(lambda a, b, c: 0).run(**axes)


def test_a_parameter_always_goes_to_the_task():
    @mushin.sweep
    def task(items, keys, values, resume, sample, workers, self):
        return items + keys + values + resume + sample + workers + self

    ds = task.run(items=1, keys=2, values=multirun([4]), resume=8, sample=16, workers=32, self=64)
    assert ds["score"].item() == 127


def test_a_kwargs_task_gets_all_but_the_options():
    task = mushin.sweep(lambda **given: ",".join(given))
    ds = task.run(a=1, workers=multirun([3]), working_dir="w")
    assert ds["score"].item() == "a,workers"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"learning_rate": 1, "seed": 0}, "no parameter 'learning_rate'. Did you mean 'lr'"),
        ({"lr": 1, "seeds": 0}, "Did you mean 'seed'"),
        ({"lr": 1}, "needs a value for 'seed'"),
        ({"lr": 1, "seed": 0, "worker": 2}, "Did you mean 'workers'"),
        ({"lr": 1, "seed": 0, "workers": 0}, "workers must be"),
        ({"lr": 1, "seed": 0, "on_error": "skip"}, "'raise' or 'nan'"),
        ({"lr": 1, "seed": 0, "resume": True}, "needs the sweep's folder: working_dir="),
    ],
)
def test_wrong_keywords_name_the_fix(keywords, message):
    with pytest.raises(UsageError, match=message):
        mushin.sweep(lambda lr, seed: 1 / 0).run(**keywords)


def test_axes_keep_the_given_order_and_fixed_values_are_attrs():
    @mushin.sweep
    def task(a, b, sizes, flag=True):
        assert type(sizes) is list
        return 10 * a + b

    ds = task.run(b=multirun([2, 1]), a=hydra_zen.multirun([3, 4, 5]), sizes=hydra_list([8, 9]))
    assert ds["score"].dims == ("b", "a")
    assert ds["score"].values.tolist() == [[32, 42, 52], [31, 41, 51]]
    assert (ds.attrs["sizes"], ds.attrs["flag"]) == ([8, 9], True)
    assert task(1, 2, []) == 12


@pytest.mark.parametrize("size", [3, 300_000])
def test_a_task_that_changes_its_arguments_changes_only_its_own(size):
    array, nested = np.zeros(size), {"log": [], "lock": threading.Lock()}

    @mushin.sweep
    def task(seed, array, nested, default=[]):  # noqa: B006
        array += 1
        nested["log"].append(seed)
        default.append(seed)
        return array.max() + len(nested["log"]) + len(default)

    ds = task.run(seed=multirun(range(3)), array=array, nested=nested)
    assert ds["score"].values.tolist() == [3, 3, 3]
    assert not array.any()
    assert not nested["log"]


def test_a_large_array_is_copied_in_memory_if_the_scratch_disk_is_full(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: Path("/dev/full").open("wb"))  # noqa: SIM115
    task = mushin.sweep(lambda seed, array: np.add(array, 1, out=array).max())
    ds = task.run(seed=multirun(range(2)), array=np.zeros(300_000))
    assert ds["score"].values.tolist() == [1, 1]


@pytest.mark.parametrize("size", [0, 30])
def test_a_dict_with_attribute_access_is_a_value_like_any_other(size):
    class Settings(dict):
        __getattr__ = dict.__getitem__

    def task(seed, settings):
        settings.model.widths.append(seed)
        return len(settings.model.widths)

    settings = Settings(dict.fromkeys(range(size)), model=Settings(widths=[]))
    ds = mushin.sweep(task).run(seed=multirun(range(2)), settings=settings)
    assert ds["score"].values.tolist() == [1, 1]


def test_each_cell_trains_its_own_copy_of_a_model():
    model = nnx.Linear(1, 1, rngs=nnx.Rngs(0))

    @mushin.sweep
    def task(seed, model, bias, weights):
        model.bias[...] += 1
        jax.jit(lambda w: w + 1, donate_argnums=0)(weights)
        return bias[...][0]

    ds = task.run(seed=multirun(range(2)), model=model, bias=model.bias, weights=jnp.ones(3))
    assert ds["score"].values.tolist() == [1, 1]
    assert model.bias[...][0] == 0


def test_builds_values_arrive_instantiated_afresh():
    @mushin.sweep
    def task(counter, make, width, text):
        counter["n"] += 1
        return {"n": counter["n"], "w": counter["width"], "t": counter["text"]} | make[0]()

    ds = task.run(
        counter=multirun(
            [hydra_zen.builds(dict, n=n, width="${width}", text="${text}") for n in (0, 10)]
        ),
        make=[hydra_zen.builds(dict, made=1, zen_partial=True)],
        width=multirun([3, 4]),
        text="it's",
    )
    assert ds["n"].values.tolist() == [[1, 1], [11, 11]]
    assert ds["w"].values.tolist() == [[3, 4], [3, 4]]
    assert ds["made"].all()
    assert (ds["t"] == "it's").all()
    assert ds["counter"].values[0].startswith("dict(n=0")


def test_a_partial_is_a_task():
    ds = mushin.sweep(functools.partial(pow, exp=2)).run(base=multirun([2, 3]))
    assert ds["score"].values.tolist() == [4, 9]


def test_models_dates_and_dtypes_have_readable_labels():
    import datetime

    import flax.linen as nn
    from sklearn.linear_model import Ridge

    values = {
        "Dense(features=2)": nn.Dense(2),
        "Ridge": Ridge(),
        "Ridge(alpha=2)": Ridge(alpha=2),
        "2020-01-02": datetime.date(2020, 1, 2),
        "float16": np.dtype("float16"),
    }
    ds = mushin.sweep(lambda x: 1).run(x=multirun(list(values.values())))
    assert ds["x"].values.tolist() == list(values)


def test_a_forgotten_or_misspelt_multirun_is_shown_its_form():
    with pytest.raises(TypeError, match=r"write seed=multirun\(range\(0, 5\)\)"):
        mushin.sweep(lambda seed: seed + 1).run(seed=range(5))
    with pytest.raises(UsageError, match=r"multirun\(\[0.1, 0.01\]\)"):
        multirun(0.1, 0.01)
