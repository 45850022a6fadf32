import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics as sk

from mushin.benchmark import evaluate
from mushin.core.errors import UsageError


def sample(n=300, classes=5, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=n)
    return rng.normal(size=(n, classes)) + 1.5 * np.eye(classes)[labels], labels


def calibration_error(probabilities, labels):
    confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    error = 0.0
    for low in range(15):
        inside = (confidence > low / 15 + 1e-9) & (confidence <= (low + 1) / 15 + 1e-9)
        if inside.any():
            error += inside.mean() * abs(correct[inside].mean() - confidence[inside].mean())
    return error


def expected(probabilities, labels):
    predicted = probabilities.argmax(axis=1)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(
        labels, predicted, average="macro", zero_division=0
    )
    areas = [sk.roc_auc_score(labels == c, probabilities[:, c]) for c in np.unique(labels)]
    return {
        "accuracy": sk.accuracy_score(labels, predicted),
        "f1": f1,
        "precision": precision,
        "recall": recall,
        "auroc": np.mean(areas),
        "ece": calibration_error(probabilities, labels),
    }


@pytest.mark.parametrize("form", [np.asarray, log_softmax, softmax])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("batch_size", [1, 64, 1000])
def test_matches_scikit_learn(score, form, classes, batch_size):
    logits, labels = sample(classes=classes)
    outputs = logits if form is np.asarray else form(logits, axis=1)
    scores = score("classification", outputs, labels, batch_size)
    assert scores == pytest.approx(expected(softmax(logits, axis=1), labels), abs=1e-12)


@given(seed=st.integers(0, 1000), batch_size=st.integers(1, 40))
def test_ties_and_absent_classes(seed, batch_size):
    rng = np.random.default_rng(seed)
    votes = rng.multinomial(5, [0.4, 0.3, 0, 0.2, 0.1, 0], size=30) / 5
    labels = np.r_[0, 1, rng.choice([0, 1, 2], size=28)]
    scores = evaluate({"m": lambda x: x}, (votes, labels), num_classes=6, batch_size=batch_size)
    assert {name: scores[name].item() for name in scores} == pytest.approx(expected(votes, labels))


def test_a_batch_of_logits_that_looks_like_probabilities_is_still_logits(score):
    logits, labels = sample(classes=2)
    logits[:14] = softmax(logits[:14], axis=1)
    scores = score("classification", logits, labels)
    assert scores == pytest.approx(expected(softmax(logits, axis=1), labels))


def test_confident_logits_do_not_saturate_into_ties(score):
    margins = np.array([50.0, 60, 70, 80], np.float32)
    assert score("classification", margins, np.array([0, 0, 1, 1]))["auroc"] == 1


def test_bfloat16_probabilities_are_probabilities(score):
    logits, labels = sample()
    probabilities = jnp.asarray(softmax(logits, axis=1), jnp.bfloat16)
    scores = score("classification", probabilities, labels, 300)
    assert scores == pytest.approx(expected(np.asarray(probabilities, float), labels))


@pytest.mark.parametrize("output_shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("target_shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("kind", [None, "probabilities"])
def test_one_score_for_two_classes(score, output_shape, target_shape, kind):
    logits, labels = sample(n=50, classes=2)
    margin = logits[:, 1] - logits[:, 0]
    outputs = (expit(margin) if kind else margin).reshape(output_shape)
    scores = score("classification", outputs, labels.reshape(target_shape), outputs=kind)
    assert scores == pytest.approx(expected(softmax(logits, axis=1), labels))


@pytest.mark.parametrize("form", [lambda y: y[:, None], lambda y: np.eye(5)[y], np.float32, list])
def test_forms_of_targets(score, form):
    logits, labels = sample(n=50)
    assert score("classification", logits, form(labels)) == score("classification", logits, labels)


def test_labels_alone_leave_the_scores_of_confidence_undefined(score):
    logits, labels = sample()
    scores = score("classification", logits.argmax(axis=1)[:, None], labels)
    assert scores["f1"] == pytest.approx(expected(softmax(logits, axis=1), labels)["f1"])
    assert np.isnan([scores["auroc"], scores["ece"]]).all()


def test_sequences_with_padding(score):
    logits, labels = sample()
    labels[::3] = -100
    scores = score(
        "classification", logits.reshape(25, 12, 5), labels.reshape(25, 12), ignore_index=-100
    )
    kept = labels >= 0
    assert scores == pytest.approx(expected(softmax(logits[kept], axis=1), labels[kept]))


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda s, y: (expit(s), y), {}, "could be logits or probabilities"),
        (lambda s, y: (expit(s[:, 0]), y % 2), {}, "could be logits or probabilities"),
        (lambda s, y: (softmax(s, axis=1), y), {"outputs": "logits"}, "already ends in a softmax"),
        (lambda s, y: (s, y), {"outputs": "probabilities"}, r"outside \[0, 1\]"),
        (lambda s, y: (s, y), {"num_classes": 4}, "scores 5 classes"),
        (lambda s, y: (s, y + 1), {}, "class 5, but classes run from 0 to 4"),
        (lambda s, y: (s, y - 1), {}, "ignore_index"),
        (lambda s, y: (s, y + 0.5), {}, "task='regression'"),
        (lambda s, y: (s * np.nan, y), {}, "NaN"),
        (lambda s, y: (s, s > 0), {}, "multi-label"),
        (lambda s, y: (s, y * 0), {"ignore_index": 0}, "nothing to score"),
    ],
)
def test_refuses_what_it_would_have_to_guess(score, change, settings, message):
    with pytest.raises(UsageError, match=message):
        score("classification", *change(*sample()), **settings)


def expected_for_pixels(predicted, labels, /, **only):
    precision, recall, f1, _ = sk.precision_recall_fscore_support(
        labels, predicted, average="macro", zero_division=0, **only
    )
    return {
        "miou": sk.jaccard_score(labels, predicted, average="macro", **only),
        "dice": f1,
        "pixel_acc": sk.accuracy_score(labels, predicted),
        "precision": precision,
        "recall": recall,
    }


@pytest.mark.parametrize(
    "form", [np.asarray, lambda s: np.moveaxis(s, -1, 1), lambda s: s.argmax(axis=-1)]
)
@pytest.mark.parametrize("mask_form", [np.uint8, lambda m: m[:, None], lambda m: m[..., None]])
def test_segmentation_with_void_pixels_and_an_absent_class(score, form, mask_form):
    logits, labels = sample(n=10 * 6 * 8, classes=4)
    logits = np.c_[logits, np.full(len(logits), -np.inf)].reshape(10, 6, 8, 5)
    masks = labels.reshape(10, 6, 8)
    masks[:3], masks[:, 0] = 255, 255
    scores = score("segmentation", form(logits), mask_form(masks), 3, ignore_index=255)
    kept = masks != 255
    assert scores == pytest.approx(expected_for_pixels(logits.argmax(-1)[kept], masks[kept]))


def test_predicting_the_ignored_class_is_a_miss_but_adds_no_class(score):
    logits, labels = sample(n=480, classes=4)
    scores = score(
        "segmentation", logits.reshape(10, 6, 8, 4), labels.reshape(10, 6, 8), ignore_index=0
    )
    kept = labels != 0
    wanted = expected_for_pixels(logits.argmax(-1)[kept], labels[kept], labels=[1, 2, 3])
    assert scores == pytest.approx(wanted)


def test_binary_masks_from_one_channel(score):
    rng = np.random.default_rng(0)
    logits, masks = rng.normal(size=(9, 1, 6, 8)), rng.random((9, 6, 8)) > 0.5
    masks[0] = False
    wanted = pytest.approx(expected_for_pixels(logits.ravel() > 0, masks.ravel()))
    assert score("segmentation", logits, masks, num_classes=2) == wanted
    settings = {"num_classes": 2, "outputs": "probabilities"}
    assert score("segmentation", expit(logits), masks, **settings) == wanted


def test_a_class_axis_that_could_be_either_is_asked_for(score):
    logits = np.random.default_rng(0).normal(size=(3, 4, 4, 4))
    with pytest.raises(UsageError, match="channel_axis"):
        score("segmentation", logits, logits.argmax(axis=1))
    assert score("segmentation", logits, logits.argmax(axis=1), channel_axis=1)["miou"] == 1


@pytest.mark.parametrize("channels", [1, 3])
def test_segmentation_memory_is_flat(channels):
    def peak(count):
        rng = np.random.default_rng(0)
        batches = (
            (rng.normal(size=(2, 64, 64, channels)), rng.integers(2, size=(2, 64, 64)))
            for _ in range(count)
        )
        tracemalloc.start()
        evaluate({"m": lambda x: x}, batches, "segmentation", num_classes=max(channels, 2))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # Keeping one array of each batch would take 20 MB. Other threads allocate far less than 5.
    assert peak(10) + 5e6 > peak(300)


def test_tags_that_look_one_hot_in_one_batch_do_not_change_the_score():
    tags = np.array([[1, 1, 0], [0, 0, 0], [0, 1, 0]])
    options = {"methods": {"m": lambda x: x}, "data": (np.ones_like(tags), tags), "batch_size": 2}
    with pytest.raises(UsageError, match="outputs='labels'"):
        evaluate(**options)
    assert evaluate(**options, outputs="labels")["accuracy"].item() == pytest.approx(3 / 9)
