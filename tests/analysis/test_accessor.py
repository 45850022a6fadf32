import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mushin.analysis.accessor  # noqa: F401
from mushin.core.errors import UsageError
from mushin.core.names import FAILURES, PROVENANCE


@pytest.fixture
def ds():
    methods = pd.Index(["adam", None, 1, "1", "(2, 3)"], dtype=object, name="method")
    values = np.arange(15).reshape(5, 3)
    return xr.Dataset({"x": (("method", "lr"), values)}, {"method": methods, "lr": [0.1, 0.3, 1.0]})


@pytest.mark.parametrize(("label", "row"), [("adam", 0), (None, 1), (1, 2), ("1", 3), ((2, 3), 4)])
def test_any_label_of_a_dimension_named_method_is_found(ds, label, row):
    assert ds.mushin.sel(method=label, lr=0.1 * 3)["x"] == 3 * row + 1
    assert ds["x"].mushin.sel({"method": label}, lr=1) == 3 * row + 2


def test_lists_and_slices_keep_the_dimension(ds):
    chosen = ds["x"].mushin.sel(method=[1, None], lr=slice(0.2, None))
    assert chosen.values.tolist() == [[7, 8], [4, 5]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"method": "Adm"}, "Did you mean 'adam'"),
        ({"methods": 1}, "Did you mean 'method'"),
        ({"lr": 0.2}, "0.1; 0.3; 1.0"),
    ],
)
def test_a_wrong_label_gets_a_hint(ds, labels, message):
    with pytest.raises(UsageError, match=message):
        ds.mushin.sel(**labels)


def test_failures_and_provenance(ds):
    assert (ds.mushin.failures, ds.mushin.provenance) == ([], {})
    ds.attrs |= {FAILURES: json.dumps([{"error": "boom"}]), PROVENANCE: json.dumps({"host": "a"})}
    assert (ds.mushin.failures, ds.mushin.provenance) == ([{"error": "boom"}], {"host": "a"})


def test_comparing_loads_no_heavy_library():
    code = (
        "import sys; from mushin.analysis.comparing.comparison import compare;"
        "print(compare({'a': [1, 2], 'b': [3, 5]}).data.mushin.sel(method='a').score.size,"
        "{'scipy.stats', 'matplotlib', 'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2 set()\n"
