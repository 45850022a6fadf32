import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mushin
from mushin.analysis.comparing.comparison import compare
from mushin.cli.main import main


@pytest.fixture
def ds():
    coords = {"method": ["sgd", "adam"], "lr": [0.001, 0.01, 0.1], "seed": range(4), "step": [1, 2]}
    means = np.array([[0.5, 0.6, 0.4], [0.7, 0.9, 0.8]])[:, :, None, None] * [0.5, 1]
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 2, 3, 4, 2))
    ds = xr.Dataset(
        {
            name: xr.DataArray(means + own, coords)
            for name, own in zip(["val", "test"], noise, strict=True)
        }
    )
    ds.to_dataframe().to_csv("runs.csv")
    return ds


@pytest.fixture
def run(capsys):
    def run(line, code=0):
        assert main(["compare", *line.split()]) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return run


def test_a_csv_and_a_netcdf_file_give_the_librarys_table(ds, run):
    mushin.save(ds, "runs.nc")
    assert run("runs.csv") == run("runs.nc") == compare(ds).to_text()


def test_a_sweep_folder(run):
    @mushin.sweep
    def experiment(method, seed):
        if (method, seed) == ("b", 2):
            raise ValueError("out of memory")
        return {"loss": len(method) + seed**2 / 10 + (method == "b") * (5 + seed / 10)}

    grid = {"method": mushin.multirun(["a", "b"]), "seed": mushin.multirun(range(4))}
    with pytest.warns(UserWarning, match="fail"):
        ds = experiment.run(**grid, working_dir="study", on_error="nan")
    assert "method='b', seed=2 (failed)" in run("study", code=2)
    assert run("study --allow-incomplete") == compare(ds, allow_incomplete=True).to_text()


def test_options_reach_the_comparison(ds, run):
    line = "runs.csv --where lr=1e-2 --at 1 --reference adam --metrics min:test "
    line += "--test welch --alpha 0.1"
    expected = compare(
        ds.sel(lr=0.01), at=1, reference="adam", metrics="min:test", test="welch", alpha=0.1
    )
    assert run(f"{line} --format markdown") == expected.to_markdown()
    pairs = pd.read_csv(io.StringIO(run(f"{line} --format pairs")))
    assert pairs.p_value[0] == pytest.approx(expected.comparisons.p_value[0])


def test_selection_a_table_and_a_figure_in_one_call(ds, run):
    assert run("runs.csv --select lr --on val --metrics test -o out/t.tex --plot out/f.png") == ""
    best = mushin.select_best(ds, over="lr", on="val")
    assert Path("out/t.tex").read_text(encoding="utf-8") == compare(best, metrics="test").to_latex()
    assert Path("out/f.png").read_bytes().startswith(b"\x89PNG")


def test_aggregates_over_tasks(ds, run):
    expected = compare(ds, metrics="test").across_tasks(task="lr")
    assert run("runs.csv --tasks lr --metrics test") == expected.to_text()


def test_advice_is_spelled_as_options(ds, run):
    Path("bad.csv").write_text("method,seed,acc\na,0,0.9\na,1,diverged\nb,0,0.5\nb,1,0.6\n")
    message = run("bad.csv", code=2)
    assert "method='a', seed=1 ('diverged')" in message
    assert "--nan-policy worst" in message
    assert "worst score seen" in " ".join(run("bad.csv --nan-policy worst").split())
    assert "Set --by to one of" in run("runs.csv --by model", code=2)
    assert "No such file" in run("nowhere.csv", code=2)


def test_the_input_is_never_overwritten(ds, run):
    before = Path("runs.csv").read_bytes()
    assert "is the input" in run("runs.csv -o ./runs.csv", code=2)
    assert Path("runs.csv").read_bytes() == before
