import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from mushin.core.errors import UsageError


def expected(outputs, targets):
    columns = zip(np.atleast_2d(outputs.T), np.atleast_2d(targets.T), strict=True)
    return {
        "mse": sk.mean_squared_error(targets, outputs),
        "mae": sk.mean_absolute_error(targets, outputs),
        "rmse": sk.mean_squared_error(targets, outputs) ** 0.5,
        "r2": sk.r2_score(targets, outputs),
        "pearson": np.mean(stats.pearsonr(outputs, targets).statistic),
        "spearman": np.mean([stats.spearmanr(*pair).statistic for pair in columns]),
    }


def sample(*shape):
    rng = np.random.default_rng(0)
    targets = rng.normal(size=shape).round(1)  # Rounding makes ties.
    return (targets + rng.normal(size=shape)).round(1), targets


@pytest.mark.parametrize("output_shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("target_shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_matches_scikit_learn_and_scipy(score, output_shape, target_shape, offset):
    outputs, targets = (values + offset for values in sample(50))
    scores = score("regression", outputs.reshape(output_shape), targets.reshape(target_shape))
    assert scores == pytest.approx(expected(outputs, targets))


def test_several_outputs_count_equally(score):
    outputs, targets = sample(50, 3)
    assert score("regression", outputs, targets) == pytest.approx(expected(outputs, targets))


def test_unsigned_integers_do_not_wrap(score):
    assert score("regression", np.uint8([1, 5]), np.uint8([3, 1]))["mae"] == 3


def test_a_constant_has_no_correlation(score):
    scores = score("regression", np.full(50, 0.1), sample(50)[1])
    assert np.isnan([scores["pearson"], scores["spearman"]]).all()
    assert scores["r2"] < 0


def test_shapes_are_never_broadcast(score):
    outputs, targets = sample(7, 7)
    with pytest.raises(UsageError, match=r"\(7, 7\) do not match targets of shape \(7,\)"):
        score("regression", outputs, targets[:, 0])
