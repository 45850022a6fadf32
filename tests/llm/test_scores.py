import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from mushin.core.errors import UsageError
from mushin.llm import compare_scores

A, B = np.random.default_rng(0).normal(size=(2, 4, 30)) + np.linspace(0, 3, 30)


def p_of(*arguments, **options):
    return compare_scores(*arguments, **options).comparisons["p_value"].item()


def test_equal_systems_win_rarely_over_items_and_often_over_seeds():
    rng, wins = np.random.default_rng(0), {"item": 0, "seed": 0}
    for _ in range(200):
        chances = rng.beta(0.3, 0.3, (2, 1, 100))
        scores = dict(zip("ab", rng.random((2, 5, 100)) < chances, strict=True))
        for over in wins:
            wins[over] += p_of(scores, over=over) <= 0.05
    assert wins["item"] <= stats.binom.ppf(0.99, 200, 0.05)
    assert wins["seed"] >= 50


@pytest.mark.parametrize(
    ("test", "oracle"),
    [
        ("auto", stats.ttest_rel),
        ("welch", lambda a, b: stats.ttest_ind(a, b, equal_var=False)),
        ("wilcoxon", stats.wilcoxon),
    ],
)
@pytest.mark.parametrize(("over", "axis"), [("item", 0), ("seed", 1)])
@pytest.mark.filterwarnings("ignore:With so few seeds")
def test_the_test_and_the_unit_are_chosen_apart(test, oracle, over, axis):
    result = compare_scores({"a": A, "b": B}, test=test, over=over)
    wanted = oracle(A.mean(axis), B.mean(axis)).pvalue
    assert result.comparisons["p_value"].item() == pytest.approx(wanted)
    assert f"Tested over {over}s" in " ".join(result.notes)


def test_systems_may_have_different_numbers_of_seeds():
    result = compare_scores({"a": A[0], "b": B})
    wanted = stats.ttest_rel(A[0], B.mean(0)).pvalue
    assert result.comparisons["p_value"].item() == pytest.approx(wanted)
    assert "up to 4 seeds" in " ".join(result.notes)


def test_labelled_items_are_paired_by_label():
    ids = [f"q{n}" for n in range(30)]
    clusters = {name: n // 3 for n, name in enumerate(ids)}
    wanted = p_of({"a": A, "b": B}, clusters=list(clusters.values()))
    a = pd.Series(A.mean(0), ids)
    for b in (
        pd.Series(B.mean(0), ids)[::-1],
        dict(zip(ids[::-1], B.T[::-1].tolist(), strict=True)),
        xr.DataArray(B, {"item": ids}, ("seed", "item")).sortby("item"),
    ):
        assert p_of({"b": b, "a": a}, clusters=clusters) == pytest.approx(wanted)


def test_four_items_that_differ_are_no_win():
    a, b = [1] * 4 + [0] * 6, [0] * 10
    assert stats.ttest_rel(a, b).pvalue < 0.05
    result = compare_scores({"a": a, "b": b})
    assert result.comparisons["p_value"].item() == stats.binomtest(4, 4).pvalue
    assert "sign test" in " ".join(result.notes)


def test_all_right_is_not_certain():
    row = compare_scores({"a": [True] * 20}).summary().iloc[0]
    assert 0.8 < row["ci_low"] < 0.85
    assert row["mean"] == row["ci_high"] == 1


def test_one_cluster_is_refused():
    with pytest.raises(UsageError, match="two clusters"):
        compare_scores({"a": A, "b": B + 5}, clusters=[0] * 30)


def test_a_seed_that_shifts_all_items_is_pointed_out():
    assert "seed shifts" not in " ".join(compare_scores({"a": A, "b": B}).notes)
    shifted = B + np.array([[-2], [0], [1], [3]])
    assert "seed shifts" in " ".join(compare_scores({"a": A, "b": shifted}).notes)


def test_a_gap_is_an_error_unless_a_policy_is_chosen():
    holed, worst = B.copy(), B.copy()
    holed[2, 7], worst[2, 7] = np.nan, min(A.min(), B.min())
    with pytest.raises(UsageError, match="method='b', seed=2, item=7"):
        compare_scores({"a": A, "b": holed})
    rest = {"a": np.delete(A, 7, 1), "b": np.delete(B, 7, 1)}
    for policy, same in (("omit", rest), ("worst", {"a": A, "b": worst})):
        result = compare_scores({"a": A, "b": holed}, nan_policy=policy)
        assert result.comparisons["p_value"].item() == pytest.approx(p_of(same))
        assert "not finite" in " ".join(result.notes)


def test_a_table_of_items_by_seeds_is_questioned():
    with pytest.warns(UserWarning, match="30 seeds × 4 items"):
        compare_scores({"a": A.T})


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"a": [1, 0], "b": [1]}, "same items"),
        ({"a": {"x": 1}, "b": {"y": 1}}, "'x'; 'y'"),
        ({"a": pd.Series([1, 0], ["x", "x"])}, "'x' twice"),
        ({"a": ["C", "I"]}, "a number for each item"),
        ({"a": [[1], [1, 0]]}, "a number for each item"),
        ({"a": 0.9}, "shape"),
        ({}, "must be a dict"),
    ],
)
def test_scores_that_do_not_pair_are_refused(scores, message):
    with pytest.raises(UsageError, match=message):
        compare_scores(scores)
