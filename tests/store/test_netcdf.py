import numpy as np
import pytest
import xarray as xr

import mushin
from mushin import multirun
from mushin.core.errors import UsageError


@pytest.fixture
def ds():
    @mushin.sweep(on_error="nan")
    def task(lr, seed, flag=True, nothing=None, sizes=(1, "a"), coordinates="x y", big=2**70):
        return [
            {"step": s, "val/acc": 1 / seed, "val_acc": 2, " é ": "a"} for s in range(seed or 1)
        ]

    with pytest.warns(UserWarning, match="failed"):
        return task.run(lr=multirun(["auto", 0.1, None]), seed=multirun(range(3)))


def test_names_labels_attrs_and_failures_come_back(ds):
    again = mushin.load(mushin.save(ds, "new/folder/a.nc"))
    xr.testing.assert_identical(again, ds)
    assert repr(sorted(again.attrs.items())) == repr(sorted(ds.attrs.items()))
    assert again.mushin.failures[0]["error"].startswith("ZeroDivisionError")


def test_slices_and_derived_data_come_back(ds):
    for derived in ds.sel(lr=None), ds[["val/acc"]].mean("seed"), ds.isel(seed=1, step=0, lr=1):
        xr.testing.assert_identical(mushin.load(mushin.save(derived, "a.nc")), derived)


def test_plain_xarray_reads_our_files_and_we_read_its(ds):
    plain = xr.load_dataset(mushin.save(ds, "a.nc"))
    np.testing.assert_array_equal(plain["val_acc_"], ds["val/acc"])
    theirs = xr.Dataset({"a": ("x", [1.5])})
    theirs.to_netcdf("b.nc")
    xr.testing.assert_identical(mushin.load("b.nc"), theirs)


def test_a_save_that_fails_leaves_the_old_file(ds):
    mushin.save(ds, "a.nc")
    with pytest.raises(UsageError, match="'model' holds"):
        mushin.save(ds.assign_attrs(model=object()), "a.nc")
    xr.testing.assert_identical(mushin.load("a.nc"), ds)
