import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mushin
from mushin.analysis.advice import PHRASES, as_arguments, as_options
from mushin.core.errors import MushinError


def message_of(call, *arguments, **options):
    with pytest.raises(MushinError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def test_every_phrase_is_one_that_the_library_says():
    @mushin.sweep(working_dir="study")
    def experiment(method, seed, epochs):
        return seed * epochs

    grid = {"method": mushin.multirun(["a", "b"]), "seed": mushin.multirun([0, 1])}
    ds = experiment.run(**grid, epochs=1)
    experiment.run(**grid, epochs=2)
    incomplete = ds.assign_coords(mushin_status=ds.mushin_status.where(ds.seed == 0, "failed"))
    wide = xr.DataArray(np.zeros((30, 40)), dims=("a", "b"))
    messages = [
        message_of(mushin.load, "study"),
        message_of(mushin.load, "study", run=9),
        message_of(mushin.load, "study", where={"epochs": 9}),
        message_of(mushin.load, mushin.save(ds, "study.nc"), run=1),
        message_of(mushin.compare, incomplete),
        message_of(mushin.compare, ds * np.nan),
        message_of(mushin.compare, ds.rename(seed="fold")),
        message_of(mushin.compare, ds, at="auc"),
        message_of(mushin.compare, {"a": [1, 2], "b": [1, 2, 3]}, test="paired"),
        message_of(mushin.compare(ds).across_tasks),
        message_of(wide.mushin.plot, x="a"),
    ]
    for pattern, *_ in PHRASES:
        assert any(re.search(pattern, message) for message in messages), pattern
    for message in messages:
        python = r"load\(|\b(run|where|at|test|over|nan_policy|allow_incomplete)=|`\w+`|ds\.mushin"
        assert not re.search(python, as_options(message))
    assert "as in --run-b 2 or --where-b lr=0.1:\n  --run-b 1:" in as_options(messages[0], "-b")


def test_labels_that_look_like_options_stay_as_they_are():
    rows = {"method": "a", "at": "home", "nan_policy": "omit", "run": [0, 1], "x": [1, np.nan]}
    message = message_of(mushin.compare, pd.DataFrame(rows), over="run", dims=["at", "nan_policy"])
    for respelled in (as_options(message), as_arguments(message)):
        assert "method='a', at='home', nan_policy='omit', run=1 (nan)" in respelled
