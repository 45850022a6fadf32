import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

from mushin.analysis.comparing.comparison import compare
from mushin.core.errors import UsageError
from mushin.core.names import PADDING, STATUS

METHODS = ["_sgd", r"$\nonsense$"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def ds():
    coords = {
        "method": METHODS,
        "lr": [0.1, 0.001, 0.01],
        "width": [1, 2, 3, 4],
        "seed": range(4),
        "step": range(5),
    }
    values = np.random.default_rng(0).normal(0, 0.01, (2, 3, 4, 4, 5))
    values[1] += 1
    return xr.DataArray(values, coords, name="acc").to_dataset()


def texts(ax):
    ax.figure.draw_without_rendering()  # Fails if a label is typeset.
    return " ".join(text.get_text() for text in ax.texts).replace("\n", " ")


def test_curves_have_bands_and_a_legend(ds):
    curves = ds.isel(lr=0, width=0)
    _, given = plt.subplots()
    assert curves.mushin.plot("acc", ax=given) is given
    np.testing.assert_allclose(
        [line.get_ydata() for line in given.lines], curves["acc"].mean("seed")
    )
    low, high = stats.ttest_1samp(curves["acc"][0], 0).confidence_interval()
    band = given.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((low.min(), high.max()))
    assert [text.get_text() for text in given.get_legend().texts] == ["_sgd", r"\$\nonsense\$"]
    assert "Mean ± 95% CI over 4 seeds" in texts(given)


@pytest.mark.parametrize(
    ("x", "scale"),
    [
        ([0.1, 0.001, 0.01], "log"),
        ([16, 64, 256], "log"),
        ([0, 1e-4, 1e-3, 1e-2], "symlog"),
        ([1, 10, 20, 30], "linear"),
        ([-1, 1, 100], "linear"),
    ],
)
def test_a_line_over_a_parameter_is_logarithmic_where_that_fits(x, scale):
    ax = xr.DataArray(np.array(x, float), {"lr": x}).mushin.plot()
    assert ax.get_xscale() == scale
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [sorted(x)] * 2)


def test_two_numeric_parameters_make_a_heat_map(ds):
    ax = ds["acc"].isel(method=0, step=-1).mushin.plot()
    expected = ds["acc"].isel(method=0, step=-1).mean("seed").sortby("lr")
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "lr")


def test_many_curves_are_read_at_their_end(ds):
    ax = ds.mushin.plot()
    assert len(ax.lines) == 6
    assert len({(str(line.get_color()), line.get_linestyle()) for line in ax.lines}) == 6
    assert "at the last step (4)" in texts(ax)
    with pytest.raises(UsageError, match="too many to read"):
        ds.expand_dims(data=list("abcde")).mushin.plot()


def test_a_diverged_run_blanks_its_point_and_a_failed_one_is_counted(ds):
    line = ds.isel(method=0, width=0, step=0).copy(deep=True)
    line.coords[STATUS] = (("lr", "seed"), np.full((3, 4), "completed"))
    line["acc"][:2, 0] = np.nan
    line[STATUS].values[1, 0] = "failed"
    ax = line.mushin.plot()
    assert np.isnan(ax.lines[0].get_ydata()).tolist() == [False, False, True]
    assert "3 to 4 seeds. Blank where a run is not finite. Left out: 1 failed" in texts(ax)


def test_runs_that_log_different_steps_give_a_smooth_mean():
    values = np.array([[0, np.nan, 2, 3], [10, 11, np.nan, 13]])
    dims = ("seed", "step")
    curve = xr.DataArray(
        values, {PADDING: (dims, np.isnan(values))}, dims, attrs={PADDING: PADDING}
    )
    assert curve.mushin.plot().lines[0].get_ydata().tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize(
    "kept", [[], ["seed"], ["method"], ["method", "seed"], ["step"], ["seed", "step"]]
)
def test_few_dimensions_draw_their_means(ds, kept):
    small = ds.isel({dim: 0 for dim in ds.dims if dim not in kept})
    expected = small["acc"].mean({"seed"} & set(kept)).values.ravel()
    np.testing.assert_allclose(small.mushin.plot().lines[0].get_ydata(), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: None,
        lambda: plt.subplots(1, 2)[1][1],
        lambda: plt.figure().add_axes((0.2, 0.2, 0.7, 0.7)),
    ],
)
def test_a_result_shows_each_seed_and_the_differences(ds, make):
    result, given = compare(ds.isel(lr=0, width=0)), make()
    ax = result.plot(ax=given)
    assert given in (None, ax)
    np.testing.assert_array_equal(ax.collections[1].get_offsets()[:, 0], ds["acc"][1, 0, 0, :, -1])
    right, row = ax.figure.axes[-1], result.comparisons.iloc[0]
    assert list(right.lines[-2].get_xdata()) == [-row.ci_high, -row.ci_low]
    assert texts(right).startswith("reference better")


def test_a_result_at_every_step_draws_curves(ds):
    result = compare(ds.isel(lr=0, width=0), at="all")
    right = result.plot(reference=METHODS[1]).figure.axes[-1]
    np.testing.assert_allclose(right.lines[1].get_ydata(), result.comparisons.mean_diff)
    assert "marked if significant" in texts(right)


def test_figures_over_many_tasks(ds):
    tasks = compare(ds.isel(lr=0)).across_tasks(task="width", resamples=200)
    assert tasks.plot().lines[-1].get_xdata()[0] == tasks.aggregates("iqm").estimate[1]
    assert tasks.plot_improvement().lines[-1].get_xdata()[0] == 0
    ax = tasks.plot_profile([-1, 0.5, 2])
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1, 0, 0], [1, 1, 0]]
    assert "4 tasks × 4 seeds" in texts(ax)
    curves = compare(ds.isel(lr=0), at="all").across_tasks(task="width", resamples=200)
    np.testing.assert_allclose(
        curves.plot("mean").lines[0].get_ydata(), ds["acc"][0, 0].mean(["width", "seed"])
    )
