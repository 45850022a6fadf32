from functools import partial

import numpy as np
import optax
import pytest
from flax import nnx
from scipy.special import softmax
from sklearn import metrics as sk

from mushin.core.errors import UsageError

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=50)
LOGITS = RNG.normal(size=(50, 3)) + np.eye(3)[LABELS]
PROBABILITIES = softmax(LOGITS, axis=1)
ACCURACY = sk.accuracy_score(LABELS, LOGITS.argmax(axis=1))


@pytest.mark.parametrize("outputs", [LOGITS, PROBABILITIES])
def test_each_function_gets_the_form_that_it_asks_for(score, outputs):
    metrics = {
        "as_returned": lambda outputs, targets: outputs.sum(),
        "hits": lambda classes, targets: classes == targets,
        "optax": optax.softmax_cross_entropy_with_integer_labels,
        "log_loss": sk.log_loss,
        "brier": lambda y_true, y_proba: sk.brier_score_loss(y_true == 0, y_proba[:, 0]),
        "precision": partial(sk.precision_score, average="weighted"),
        "renamed": "accuracy",
    }
    assert score("classification", outputs, LABELS, metrics=metrics) == pytest.approx(
        {
            "as_returned": outputs.sum(),
            "hits": ACCURACY,
            "optax": sk.log_loss(LABELS, PROBABILITIES),
            "log_loss": sk.log_loss(LABELS, PROBABILITIES),
            "brier": np.mean((PROBABILITIES[:, 0] - (LABELS == 0)) ** 2),
            "precision": sk.precision_score(LABELS, LOGITS.argmax(axis=1), average="weighted"),
            "renamed": ACCURACY,
        }
    )


def test_one_hot_targets_stay_one_hot(score):
    scores = score(None, LOGITS, np.eye(3)[LABELS], metrics=optax.softmax_cross_entropy)
    assert scores == pytest.approx({"softmax_cross_entropy": sk.log_loss(LABELS, PROBABILITIES)})


def test_scikit_learn_gets_its_targets_first_and_all_rows_at_once(score):
    outputs, targets = LOGITS[:, 0], LOGITS[:, 0] + LOGITS[:, 1]
    scores = score("regression", outputs, targets, metrics=[sk.r2_score, sk.median_absolute_error])
    assert scores == {
        "r2_score": sk.r2_score(targets, outputs),
        "median_absolute_error": sk.median_absolute_error(targets, outputs),
    }


@pytest.mark.parametrize(
    "targets_less_outputs",
    [
        lambda y_test, y_pred: y_test - y_pred,
        lambda measured, y_hat: measured - y_hat,
        lambda actual, predicted: actual - predicted,
        lambda image_true, image_test: image_true - image_test,
        lambda expected, actual: expected - actual,
        lambda t, y: t - y,
        lambda actual, expected: expected - actual,
        lambda y, t: t - y,
        lambda got, expected_prediction: expected_prediction - got,
        lambda similarity, scores: scores - similarity,
        lambda a, b: b - a,
    ],
)
def test_names_say_whether_the_targets_come_first(score, targets_less_outputs):
    scores = score("regression", np.zeros(3), np.ones(3), metrics={"gap": targets_less_outputs})
    assert scores == {"gap": 1}


def test_a_function_never_sees_shapes_that_would_broadcast(score):
    metrics = {"error": lambda outputs, targets: abs(outputs - targets).mean()}
    assert score("regression", LOGITS[:, :1], LOGITS[:, 0], metrics=metrics) == {"error": 0}


def test_nnx_metrics_start_fresh_and_are_left_alone(score):
    used = nnx.metrics.Accuracy()
    used.update(logits=LOGITS, labels=LOGITS.argmax(axis=1))
    scores = score(None, LOGITS, LABELS, metrics=nnx.MultiMetric(accuracy=used))
    assert scores == pytest.approx({"accuracy": ACCURACY})
    assert used.compute() == 1


class Worst:
    higher_is_better = False

    def __init__(self):
        self.most = 0

    def update(self, outputs, targets):
        self.most = max(self.most, abs(outputs - targets).max())

    def compute(self):
        return {"gap": self.most}


def test_a_streaming_object_keeps_its_direction(score):
    scores = score("regression", np.arange(9.0), np.zeros(9), metrics=[Worst()])
    assert scores == {"min:Worst.gap": 8}


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["acuracy"], "Did you mean 'accuracy'"),  # codespell:ignore
        ([nnx.metrics.Accuracy], "is a class"),
        ([nnx.metrics.Average("loss")], "nothing computes"),
        ([lambda a, b: 0, lambda a, b: 1], "Two metrics are named"),
        ([3], "is a int"),
        ([], "no metric to compute"),
        ([lambda a, b: "good"], "must give a number"),
    ],
)
def test_unusable_metrics(score, metrics, message):
    with pytest.raises(UsageError, match=message):
        score(None, LOGITS, LABELS, metrics=metrics)
