import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import TTestIndPower, TTestPower

import mushin
from mushin.analysis.comparing.comparison import compare
from mushin.core.errors import IncompleteSweepError, UsageError
from mushin.core.names import CODE, PADDING, STATUS

METHODS = ["base", "good", "bad"]


@pytest.fixture
def ds():
    rng = np.random.default_rng(0)
    accuracy = np.array([[0.7], [0.9], [0.49]]) + rng.normal(0, 0.01, (3, 5))
    dims = ("method", "seed")
    return xr.Dataset(
        {
            "accuracy": (dims, accuracy),
            "val_loss": (dims, 1 - accuracy + rng.normal(0, 0.01, (3, 5))),
        },
        {"method": METHODS, "seed": range(5), STATUS: (dims, np.full((3, 5), "completed"))},
    )


@pytest.fixture
def curves():
    """The run a/1 stopped after step 10."""
    values = np.array([[[1, 2, 4], [1, 3, np.nan]], [[2, 4, 8], [2, 6, 6]]])
    dims = ("method", "seed", "step")
    return xr.Dataset(
        {"score": (dims, values, {PADDING: PADDING})},
        {
            "method": ["a", "b"],
            "seed": [0, 1],
            "step": [0, 10, 30],
            PADDING: (dims, np.isnan(values)),
        },
    )


def means(result):
    return result.summary()["mean"].tolist()


def footnote(result):
    return " ".join(result.notes)


def test_the_default_is_the_paired_t_test_with_holm_over_the_whole_table(ds):
    found = compare(ds).comparisons
    assert " ".join(found.columns) == (
        "metric method_a method_b mean_diff ci_low ci_high effect_size p_value p_corrected "
        "significant better test n_a n_b"
    )
    for row in found.itertuples():
        a, b = (
            ds[row.metric].sel({"method": name}).values for name in (row.method_a, row.method_b)
        )
        assert row.p_value == pytest.approx(stats.ttest_rel(a, b).pvalue)
        assert row.mean_diff == pytest.approx(a.mean() - b.mean())
    np.testing.assert_allclose(found.p_corrected, multipletests(found.p_value, method="holm")[1])
    assert found.better.tolist() == ["good", "base", "good"] * 2


def test_each_metric_can_be_a_family(ds):
    for _, own in compare(ds, family="metric", correction="bonferroni").comparisons.groupby(
        "metric"
    ):
        np.testing.assert_allclose(own.p_corrected, 3 * own.p_value)


def test_a_worse_method_is_marked_worse_in_either_direction(ds):
    result = compare(ds)
    assert result.summary().significant_vs_ref.tolist() == ["", "better", "worse"] * 2
    assert result.summary("good").significant_vs_ref.tolist() == ["worse", "", "worse"] * 2
    assert result.summary().direction.tolist() == ["max"] * 3 + ["min"] * 3


@pytest.mark.parametrize(
    "options", [{"metrics": "min:accuracy"}, {"directions": {"accuracy": "min"}}]
)
def test_a_direction_can_be_given(ds, options):
    assert compare(ds, **options).summary().significant_vs_ref.tolist()[:3] == [
        "",
        "worse",
        "better",
    ]


def test_with_a_reference_only_its_pairs_are_tested(ds):
    result = compare(ds, reference="good", metrics=["accuracy"])
    assert result.comparisons[["method_a", "method_b"]].values.tolist() == [
        ["base", "good"],
        ["bad", "good"],
    ]
    assert result.summary().significant_vs_ref.tolist() == ["worse", "", "worse"]
    with pytest.raises(UsageError, match="Only the pairs with 'good'"):
        result.summary("base")


def test_every_form_of_the_data_gives_the_same_result(ds):
    frame = ds.to_dataframe().drop(columns=STATUS)
    tidy = frame.reset_index()
    shuffled = tidy.iloc[[4, 3, 2, 1, 0, *range(5, 15)]]
    nested = {name: frame.loc[name] for name in METHODS}
    forms = [
        ds.transpose("seed", "method"),
        frame,
        ds.to_dataframe(),
        shuffled.rename(columns={"method": "Method", "seed": " Seed"}),
        tidy.melt(["method", "seed"], var_name="metric"),
        tidy.assign(run_id=[f"run-{n}" for n in range(15)]),
        nested,
        {name: own.to_dict() for name, own in nested.items()},
    ]
    for form in forms:
        pd.testing.assert_frame_equal(compare(form).comparisons, compare(ds).comparisons)
    assert means(compare(ds["accuracy"])) == means(compare(ds, metrics="accuracy"))


def test_lists_are_not_paired_unless_asked():
    a, b = [0.9, 0.92, 0.95], [0.89, 0.9, 0.94]
    assert compare({"a": a, "b": np.array(b)}).comparisons.test[0] == "welch"
    paired = compare({"a": a, "b": b}, test="paired").comparisons
    assert paired.p_value[0] == pytest.approx(stats.ttest_rel(a, b).pvalue)
    with pytest.raises(UsageError, match="needs pairs"):
        compare({"a": a, "b": [*b, 0.9]}, test="paired")


def test_pairs_are_matched_by_label():
    scores = {"a": {1: 0.5, 2: 0.7, 3: 0.95, 4: 0.1}, "b": {3: 0.9, 1: 0.4, 2: 0.68}}
    assert compare(scores).comparisons[["test", "n_a", "n_b"]].values.tolist() == [["welch", 4, 3]]
    result = compare(scores, test="paired")
    oracle = stats.ttest_rel([0.5, 0.7, 0.95], [0.4, 0.68, 0.9])
    assert result.comparisons.p_value[0] == pytest.approx(oracle.pvalue)
    assert "only the seeds that both methods share" in footnote(result)


def test_joined_sweeps_may_have_different_seeds(ds):
    parts = [ds.isel(method=[0], seed=[0, 1, 2]), ds.isel(method=[1, 2])]
    result = compare(xr.concat(parts, "method", join="outer"))
    assert result.comparisons.test.tolist()[:3] == ["welch", "welch", "paired"]
    assert "n = 3 to 5 seeds (base: 3; good: 5; bad: 5)" in footnote(result)


def test_other_dimensions_get_a_comparison_each(ds):
    both = xr.concat([ds, -ds], pd.Index([10, 20], name="n"))
    both["params"] = ds["accuracy"]
    summary = compare(both).summary()
    assert summary.n_.tolist()[:6] == [10] * 3 + [20] * 3
    assert summary.n_[summary.metric == "params"].isna().all()
    assert summary.significant_vs_ref.tolist()[:6] == ["", "better", "worse", "", "worse", "better"]
    tidy = both[["accuracy"]].to_dataframe().reset_index()
    assert means(compare(tidy)) == means(compare(both, metrics="accuracy"))


def test_repeated_runs_are_refused(ds):
    tidy = ds.to_dataframe().reset_index()
    with pytest.raises(UsageError, match="Several rows have method='base', seed=0"):
        compare(pd.concat([tidy, tidy.head(1).assign(accuracy=0.5)]))
    with pytest.raises(UsageError, match="seed=0 occurs twice"):
        compare(xr.concat([ds, ds], "seed"))


def test_pooling_runs_that_differ_in_a_column_is_said(ds):
    tidy = ds.to_dataframe().reset_index()
    tidy["dataset"] = np.where(tidy.seed < 2, "mnist", "cifar")
    assert "differ in dataset" in footnote(compare(tidy))


def test_rows_without_seeds_count_as_runs_only_on_request(ds):
    tidy = ds.to_dataframe().reset_index().drop(columns="seed")
    with pytest.raises(UsageError, match="over=None"):
        compare(tidy)
    assert compare(tidy, over=None).comparisons.test.unique().tolist() == ["welch"]


@pytest.mark.parametrize(
    ("at", "expected"),
    [("final", [3.5, 7]), (10, [2.5, 5]), ("auc", [1.75, 3.5]), ("all", [1, 2, 2.5, 5, 4, 7])],
)
def test_where_curves_are_read(curves, at, expected):
    assert means(compare(curves, at=at)) == expected
    tidy = curves.to_dataframe().dropna().drop(columns=PADDING).iloc[::-1]
    assert sorted(means(compare(tidy, at=at))) == sorted(expected)


def test_the_area_follows_uneven_steps(curves):
    assert means(compare(curves.isel(method=[1]), at="auc")) == pytest.approx([(150 + 160) / 60])


def test_a_run_that_stopped_before_the_step_is_an_error(curves):
    with pytest.raises(UsageError, match=r"method='a', seed=1 \(not reported\)"):
        compare(curves, at=30)


def test_a_run_that_diverged_does_not_fall_back_on_its_last_finite_value(curves):
    curves["score"][1, 0, 2] = np.nan
    for data in (curves, curves.to_dataframe().query(f"not {PADDING}")):
        with pytest.raises(UsageError, match=r"in 1 run: method='b', seed=0 \(nan\)"):
            compare(data)


def test_a_metric_that_is_logged_less_often_is_read_at_its_own_last_step():
    rows = [
        {"method": m, "seed": s, "step": t, "loss": s + t, "accuracy": s if t == 1 else np.nan}
        for m in "ab"
        for s in (0, 1)
        for t in (0, 1, 2)
    ]
    result = compare(pd.DataFrame(rows))
    assert means(result) == [2.5, 2.5, 0.5, 0.5]
    assert "Read at the last step (1): accuracy." in result.notes


@pytest.mark.parametrize("bad", [np.nan, np.inf, "diverged", None])
def test_a_score_that_is_no_finite_number_is_an_error_unless_there_is_a_policy(ds, bad):
    values = ds["accuracy"].values.astype(float if isinstance(bad, float) else object)
    values[1, 3] = bad
    broken = ds["accuracy"].copy(data=values)
    with pytest.raises(UsageError, match=r"method='good', seed=3 .*nan_policy"):
        compare(broken)
    others = np.delete(ds["accuracy"].values[1], 3)
    omitted, worst = (compare(broken, nan_policy=policy) for policy in ("omit", "worst"))
    assert means(omitted)[1] == pytest.approx(others.mean())
    assert means(worst)[1] == pytest.approx((others.sum() + ds["accuracy"].values.min()) / 5)
    assert "left out (1 of good)" in footnote(omitted)
    assert "worst score seen (1 of good)" in footnote(worst)


def test_an_incomplete_sweep_is_refused_but_a_complete_slice_is_not(ds):
    ds[STATUS].values[2, 1] = "failed"
    ds["accuracy"][2, 1] = np.nan
    for data in (ds, ds["accuracy"], ds.isel(method=[0, 2]), ds.to_dataframe()):
        with pytest.raises(
            IncompleteSweepError, match=r"method='bad', seed=1 \(failed\).*resume=True"
        ):
            compare(data)
    assert len(compare(ds.isel(method=[0, 1])).comparisons) == 2
    result = compare(ds, allow_incomplete=True)
    assert result.summary().n.tolist() == [5, 5, 4] * 2
    assert "Left out: 1 failed or missing run of 15." in result.notes


def test_one_seed_gives_no_interval_and_no_verdict(ds):
    for data in (ds.isel(seed=[0]), ds.isel(seed=0), {"a": 0.9, "b": 0.1}):
        result = compare(data)
        assert result.summary()[["ci_low", "ci_high", "std"]].isna().all(axis=None)
        assert not result.comparisons.significant.any()
        assert result.summary().significant_vs_ref[1] == "not tested"
        assert "±" not in result.to_markdown()


def test_a_test_that_cannot_reach_alpha_says_so(ds):
    with pytest.warns(UserWarning, match="cannot reach α = 0.05"):
        assert "cannot reach" in compare(ds, test="wilcoxon", correction="none").to_markdown()
    assert compare(ds, test="mannwhitney", metrics="accuracy").comparisons.significant.all()


def test_a_rank_test_names_the_winner_by_its_own_lights():
    scores = {"steady": [*range(20, 34), -1000], "other": range(15)}
    [row] = compare(scores, test="mannwhitney").comparisons.itertuples()
    assert (row.mean_diff < 0, row.better) == (True, "steady")


def test_text_is_no_metric_and_other_variables_are_named(ds):
    ds["path"] = ds["accuracy"].astype(str)
    ds["phase"] = ds["accuracy"] * 1j
    ds["size"] = ("method", [1, 2, 3])
    ds["solved"] = ds["accuracy"] > 0.7
    result = compare(ds)
    assert result.summary().metric.unique().tolist() == ["accuracy", "val_loss", "solved"]
    assert "size; phase" in footnote(result)
    for name, problem in {
        "path": "no numbers",
        "phase": "complex",
        "size": "no value for each",
    }.items():
        with pytest.raises(UsageError, match=problem):
            compare(ds, metrics=[name])


def test_labels_keep_their_types():
    labels = [None, 1, "1", (2, 3)]
    result = compare(
        {label: [n, n + 0.1, n + 0.3] for n, label in enumerate(labels)}, reference=(2, 3)
    )
    assert result.summary().method.tolist() == labels
    assert result.comparisons.better.tolist() == [(2, 3)] * 3
    assert result.table().index.tolist() == ["None", "1", "'1'", "(2, 3)"]


def test_a_mix_of_code_versions_is_footnoted(ds):
    ds.coords[CODE] = (("method", "seed"), [["old"] * 5, ["old"] * 5, ["new"] * 5])
    assert "2 versions of the code" in compare(ds).to_latex()
    assert "versions" not in footnote(compare(ds.isel(method=[0, 1])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "methods"}, "Did you mean 'method'"),
        ({"over": "seeds"}, "Did you mean 'seed'"),
        ({"metrics": ["accuracies"]}, "Did you mean 'accuracy'"),
        ({"reference": "Base"}, "Did you mean 'base'"),
        ({"test": "welsh"}, "Did you mean 'welch'"),
        ({"correction": "bh"}, "Choose from"),
        ({"alpha": 0.95}, "at most 0.5"),
        ({"at": "last"}, "final, auc, all"),
        ({"at": 100}, "needs curves"),
    ],
)
def test_mistakes_name_their_fix(ds, options, message):
    with pytest.raises(UsageError, match=message):
        compare(ds, **options)


def test_too_many_tests_are_refused():
    wide = xr.DataArray(np.zeros((7000, 2)), dims=("method", "seed"))
    with pytest.raises(UsageError, match="24,496,500 tests"):
        compare(wide)


def test_the_whole_table_has_at_most_alpha_false_alarms():
    noise = np.random.default_rng(0).normal(size=(400, 4, 5))
    tables = xr.Dataset(
        {f"t{n}": (("method", "seed"), x) for n, x in enumerate(noise)}, {"seed": range(5)}
    )
    found = compare(tables, family="metric").comparisons
    assert 0.015 < found.groupby("metric").significant.any().mean() < 0.07


@pytest.mark.parametrize("test", ["paired", "ttest_ind"])
def test_seeds_needed_equals_statsmodels(ds, test):
    result = compare(ds, metrics="accuracy", reference="base", test=test)
    row, plan = result.comparisons.iloc[0], result.seeds_needed(0.005).iloc[0]
    spread = row.mean_diff / row.effect_size
    solver, size = (TTestPower(), "nobs") if test == "paired" else (TTestIndPower(), "nobs1")
    needed = solver.solve_power(effect_size=0.005 / spread, alpha=0.025, power=0.8)
    assert plan.seeds_needed == np.ceil(needed)
    assert solver.power(plan.detectable / spread, **{size: 5}, alpha=0.025) == pytest.approx(0.8)


def test_the_planned_seeds_give_the_planned_power():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 1, 6), rng.normal(0, 3, 9)
    n = int(compare({"a": a, "b": b}).seeds_needed(2.0).seeds_needed[0])
    trials = rng.normal(2, a.std(ddof=1), (4000, n)), rng.normal(0, b.std(ddof=1), (4000, n))
    assert 0.78 < (stats.ttest_ind(*trials, axis=1, equal_var=False).pvalue < 0.05).mean() < 0.85


def test_planning_at_the_extremes(ds):
    assert compare({"a": [1, 2], "b": [2, 1]}).seeds_needed().seeds_needed[0] == np.inf
    assert compare(ds.isel(seed=[0])).seeds_needed(0.1).seeds_needed.isna().all()
    with pytest.warns(UserWarning, match="cannot reach"):
        plan = compare(ds, test="wilcoxon").seeds_needed(metric="accuracy")
    assert plan[["seeds_needed", "detectable"]].values.tolist() == [[8, np.inf]] * 3


def test_methods_that_were_swept_apart(curves):
    short = curves.isel(method=0, step=[0, 1])
    longer = curves.isel(method=1).assign_coords(seed=[1, 2]).assign(size=("seed", [3, 4]))
    result = compare({"short": short, "longer": longer})
    assert means(result) == pytest.approx([2.5, 7, np.nan, 3.5], nan_ok=True)
    assert result.comparisons.test.tolist() == ["welch", "not tested"]
    longer["score"][0, -1] = np.nan
    with pytest.raises(UsageError, match=r"method='longer', seed=1 \(nan\)"):
        compare({"short": short["score"], "longer": longer["score"]})
    with pytest.raises(UsageError, match="same dimensions"):
        compare({"once": short.isel(seed=0), "longer": longer})


def test_a_failed_cell_of_a_method_swept_apart_is_refused(ds):
    ds[STATUS].values[1, 4] = "failed"
    parts = {"a": ds.isel(method=0, seed=[0, 1]).drop_vars(STATUS), "b": ds.isel(method=1)}
    with pytest.raises(IncompleteSweepError, match=r"1 cell of 10.*method='b', seed=4"):
        compare(parts)


def test_where_every_run_diverged_the_worst_comes_from_elsewhere(ds):
    both = xr.concat([ds["val_loss"], ds["val_loss"] * np.nan], "lr")
    assert means(compare(both, nan_policy="worst"))[3:] == [ds["val_loss"].max()] * 3


def test_named_steps_keep_their_order(curves):
    assert means(compare(curves.assign_coords(step=["warm", "train", "anneal"]))) == [3.5, 7]


def test_rows_of_curves_need_a_run_column(curves):
    rows = curves.to_dataframe().dropna().reset_index().drop(columns="seed")
    with pytest.raises(UsageError, match="which rows make up one curve"):
        compare(rows, over=None)


def test_a_sweep_without_seeds(ds):
    with pytest.raises(UsageError, match="over=None"):
        compare(ds.rename(seed="lr"))
    assert compare(ds.rename(seed="lr"), over=None).summary().n.unique().tolist() == [1]


def test_results_from_elsewhere_can_stand_beside_a_sweep(ds):
    theirs = ds.isel(method=0, seed=[0, 1, 2]).drop_vars(STATUS).copy(deep=True)

    def forms():
        frames = [theirs.to_dataframe(), ds.isel(method=1).to_dataframe()]
        return {"base": theirs, "good": ds.isel(method=1)}, pd.concat(frames)

    for form in forms():
        assert compare(form).summary().n.tolist() == [3, 5] * 2
    theirs["accuracy"][1] = np.nan
    for form in forms():
        with pytest.raises(UsageError, match=r"method='base', seed=1 \(nan\)"):
            compare(form)


def test_a_real_sweep_keeps_its_gaps_apart_after_a_round_trip():
    @mushin.sweep(on_error="nan")
    def experiment(method, seed):
        if (method, seed) == ("crashes", 1):
            raise RuntimeError("out of memory")
        rows = [{"step": step, "loss": 10 - step + seed} for step in range(4)]
        if (method, seed) == ("diverges", 0):
            rows[-1]["loss"] = np.nan
        return rows[:2] if (method, seed) == ("stops", 0) else rows

    methods = mushin.multirun(["plain", "stops", "diverges", "crashes"])
    with pytest.warns(UserWarning, match="fail"):
        live = experiment.run(method=methods, seed=mushin.multirun([0, 1]))
    for data in (live, mushin.load(mushin.save(live, "sweep.nc"))):
        assert means(mushin.compare(data.isel(method=[0, 1]))) == [7.5, 8.5]
        with pytest.raises(UsageError, match=r"method='diverges', seed=0 \(nan\)"):
            mushin.compare(data.isel(method=[0, 1, 2]))
        with pytest.raises(
            mushin.IncompleteSweepError, match=r"method='crashes', seed=1 \(failed\)"
        ):
            mushin.compare(data.isel(method=[0, 3]))


def test_a_table_in_which_every_run_diverged_is_not_read_earlier():
    rows = [
        {"method": m, "seed": s, "step": t, "accuracy": 0.1, "loss": s if t < 2 else np.nan}
        for m in "ab"
        for s in (0, 1)
        for t in range(3)
    ]
    with pytest.raises(UsageError, match=r"'loss' is not a finite number at the last step \(2\)"):
        compare(pd.DataFrame(rows))


def test_a_run_that_diverged_between_the_usual_steps_is_not_read_earlier():
    rows = [
        {"method": m, "seed": s, "step": t, "accuracy": 0.9, "loss": s + 1 / t}
        for m in "ab"
        for s in (0, 1)
        for t in (100, 200, 300)
    ]
    rows[-2:] = [{"method": "b", "seed": 1, "step": 137, "accuracy": 0.1, "loss": np.nan}]
    with pytest.raises(UsageError, match=r"'loss' .* method='b', seed=1 \(nan\)"):
        compare(pd.DataFrame(rows[::-1]))


def stops_early(method, seed, diverges=False):
    steps = 2 if (method, seed) == ("a", 1) else 4
    rows = [{"step": step, "loss": len(method) + seed**2 - step / 10} for step in range(steps)]
    for row in rows[::2]:
        row["accuracy"] = seed / len(method)
    if diverges and seed == 1:
        rows[-1]["loss"] = np.nan
    return rows


def test_a_workflows_frame_gives_the_verdicts_of_its_dataset():
    experiment = mushin.sweep(stops_early)
    grid = {"method": mushin.multirun(["a", "bb"]), "seed": mushin.multirun(range(3))}
    ds = experiment.run(**grid)
    frame = experiment.workflow.to_dataframe()
    assert len(frame) == 5 * 4 + 2
    pd.testing.assert_frame_equal(compare(frame).comparisons, compare(ds).comparisons)
    with pytest.raises(UsageError, match="without its empty rows"):
        compare(ds.to_dataframe())

    experiment.run(**grid, diverges=True)
    with pytest.raises(UsageError, match=r"in 2 runs: method='a', seed=1 \(nan\)"):
        compare(experiment.workflow.to_dataframe())


def test_a_workflows_frame_keeps_a_cell_without_a_curve():
    experiment = mushin.sweep(lambda n: {"size": n} | ({"step": [1], "y": [2]} if n else {}))
    experiment.run(n=mushin.multirun([0, 1]))
    assert experiment.workflow.to_dataframe()["size"].tolist() == [0, 1]
