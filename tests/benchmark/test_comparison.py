import inspect
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import stats
from sklearn import metrics as sk
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import LinearSVC

from mushin.analysis.comparing.comparison import compare as compare_results
from mushin.benchmark import Task, compare, evaluate, get_task, list_tasks, register_task, registry
from mushin.core.errors import UsageError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 4)).astype(np.float32)
Y = (X[:, :3] + RNG.normal(size=(100, 3)) / 2).argmax(axis=1)
BATCHES = [(X[at : at + 32], Y[at : at + 32]) for at in range(0, 100, 32)]


def linear(seed, noise=0.3):
    weights = np.eye(4, 3) + noise * np.random.default_rng(seed).normal(size=(4, 3))
    return lambda x: np.asarray(x) @ weights


METHODS = {"good": [linear(s) for s in range(3)], "bad": [linear(s, 9) for s in range(3, 6)]}


def accuracies(models):
    return [np.mean(np.asarray(model(X)).argmax(axis=1) == Y) for model in models]


def never(x):
    raise AssertionError("The model ran.")


def test_models_become_method_by_seed_and_are_tested():
    result = compare(methods=METHODS, data=BATCHES, num_classes=3, test="welch")
    wanted = [accuracies(models) for models in METHODS.values()]
    assert result.data["accuracy"].dims == ("method", "seed")
    np.testing.assert_allclose(result.data["accuracy"], wanted)
    rows = result.comparisons.set_index("metric")
    assert rows.p_value["accuracy"] == pytest.approx(stats.ttest_ind(*wanted, equal_var=False)[1])
    directions = result.summary().groupby("metric")["direction"].first()
    assert list(directions[directions == "min"].index) == ["ece"]


def test_results_pass_through_with_every_option():
    scores = {"a": [1, 2, 4], "b": [4, 6, 7]}
    assert repr(compare(data=scores, alpha=0.1)) == repr(compare_results(scores, alpha=0.1))
    ours = inspect.signature(compare).parameters
    for name, theirs in list(inspect.signature(compare_results).parameters.items())[1:]:
        assert ours[name].default == theirs.default


def test_comparing_results_imports_nothing_heavy():
    script = (
        "import sys; from mushin.benchmark import compare; compare({'a': [1, 2], 'b': [3, 5]}); "
        "print({'jax', 'hydra', 'mushin.metrics'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def reusing_one_buffer():
    x, y = np.empty((20, 4), np.float32), np.empty(20, int)
    for at in range(0, 100, 20):
        x[:], y[:] = X[at : at + 20], Y[at : at + 20]
        yield x, y


@pytest.mark.parametrize(
    "data",
    [
        lambda: iter(BATCHES),
        reusing_one_buffer,
        lambda: reusing_one_buffer,
        lambda: [X, Y],
        lambda: (X.tolist(), Y.tolist()),
        lambda: (pd.DataFrame(X, index=range(100, 0, -1)), pd.Series(Y)),
        lambda: ((X[:50], Y[:50]), (X[50:], Y[50:])),
        lambda: [(X, Y), (X[:0], Y[:0])],
        lambda: [{"image": x, "label": y} for x, y in BATCHES],
        lambda: jax.device_put(BATCHES),
    ],
)
def test_every_form_of_data_gives_every_model_the_same_scores(data):
    found, wanted = evaluate(METHODS, data()), evaluate(METHODS, (X, Y))
    np.testing.assert_allclose(found.to_dataarray(), wanted.to_dataarray(), atol=1e-12)


def test_a_model_that_changes_its_inputs_harms_nobody():
    def wipes(x):
        x *= 0
        return linear(0)(x) - 1

    data = X.copy(), Y
    scores = evaluate({"wipes": wipes, "next": linear(0)}, data)
    assert scores["accuracy"][1] == accuracies([linear(0)])
    np.testing.assert_array_equal(data[0], X)


def test_squeezing_a_last_batch_of_one():
    scores = evaluate({"m": lambda x: linear(0)(x).squeeze()}, (X, Y), batch_size=99)
    assert scores["accuracy"].item() == accuracies([linear(0)])[0]


def test_seed_counts_may_differ_and_seeds_may_be_named():
    methods = {"good": dict(zip([7, 8, 9], METHODS["good"], strict=True)), "bad": {9: linear(1, 9)}}
    result = compare(methods, (X, Y), metrics="accuracy")
    assert list(result.data["seed"]) == [7, 8, 9]
    assert list(result.summary()["n"]) == [3, 1]


class Net(nnx.Module):
    traces = 0

    def __init__(self, seed, width=8):
        rngs = nnx.Rngs(seed)
        self.hidden, self.out = nnx.Linear(4, width, rngs=rngs), nnx.Linear(width, 3, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(width, rngs=rngs), nnx.Dropout(0.9, rngs=rngs)

    def __call__(self, x, train=True):
        Net.traces += 1
        return self.out(self.dropout(self.norm(self.hidden(x)))) * (-1 if train else 1)


def test_nnx_models_run_in_eval_mode_compile_once_and_are_left_alone():
    models = [Net(seed) for seed in range(3)]
    before = [np.array(model.norm.mean[...]) for model in models]
    Net.traces = 0
    scores = evaluate({"net": models}, BATCHES)
    assert Net.traces == 1
    for model, mean in zip(models, before, strict=True):
        assert not model.dropout.deterministic
        assert model.dropout.rngs.count[...] == 0
        np.testing.assert_array_equal(model.norm.mean[...], mean)
        model.eval()
    assert list(scores["accuracy"][0]) == accuracies([lambda x, m=m: m(x, False) for m in models])


def test_a_short_last_batch_leaves_no_padding_in_a_matrix_of_similarities():
    class Similarity(nnx.Module):
        def __call__(self, x):
            return -abs(x[:, None] - x).sum(axis=-1)

    batches = [(x, np.eye(len(x))) for x, _ in BATCHES]
    assert evaluate({"m": Similarity()}, batches, "retrieval")["mrr"].item() == 1


def test_predict_fn_gets_an_eval_copy():
    model = Net(0)
    scores = evaluate({"net": model}, BATCHES, predict_fn=lambda m, x: np.asarray(m(x, False)))
    assert scores["accuracy"] == evaluate({"net": model}, BATCHES)["accuracy"]
    assert not model.dropout.deterministic


def test_a_later_evaluation_runs_the_code_as_it_is_then():
    class Scaled(nnx.Module):
        def __call__(self, x):
            return x[:, 0] * factor

    for factor in (1, 2):
        scores = evaluate({"m": Scaled()}, (X, X[:, 0] * factor), "regression")
        assert scores["mse"].item() == 0


def test_a_sampling_model_draws_new_noise_for_each_batch():
    class Noise(nnx.Module):
        def __init__(self):
            self.rngs = nnx.Rngs(0)

        def __call__(self, x):
            return jax.random.normal(self.rngs(), x.shape[:1])

    metrics = {"distinct": lambda outputs, _: len(set(outputs))}
    assert evaluate({"m": Noise()}, BATCHES, "regression", metrics=metrics)["distinct"] == 100


@pytest.mark.parametrize("names", [[0, 1, 2], [5, -1, 9], ["cat", "ant", "bee"]])
@pytest.mark.parametrize("num_classes", [None, 3])
def test_estimators_with_any_labels_and_a_class_they_never_saw(names, num_classes):
    labels = np.array(names)[Y]
    model = LogisticRegression().fit(X[Y != 1], labels[Y != 1])
    scores = evaluate({"m": model}, (X, labels), num_classes=num_classes, batch_size=9)
    columns = dict(zip(model.classes_, model.predict_proba(X).T, strict=True))
    areas = [sk.roc_auc_score(labels == name, columns.get(name, X[:, 0] * 0)) for name in names]
    assert scores["f1"].item() == pytest.approx(
        sk.f1_score(labels, model.predict(X), average="macro")
    )
    assert scores["auroc"].item() == pytest.approx(np.mean(areas))


def test_an_estimator_keeps_its_own_threshold_and_labels():
    labels = (Y == 0) + 1
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, labels)
    scores = evaluate({"m": model}, (X, labels), metrics=["accuracy", sk.f1_score])
    assert scores["accuracy"].item() == model.score(X, labels)
    assert scores["f1_score"].item() == sk.f1_score(labels, model.predict(X))


def test_a_metric_that_one_model_lacks_is_named_and_left_out():
    methods = {"svm": LinearSVC().fit(X, Y), "good": METHODS["good"]}
    with pytest.warns(UserWarning, match="no finite value for method='svm', seed=0"):
        result = compare(methods, (X, Y))
    assert set(result.summary()["metric"]) == {"accuracy", "f1", "precision", "recall"}
    assert "auroc has no finite value" in " ".join(result.notes)
    assert result.data["auroc"][1].notnull().all()


def test_a_constant_baseline_does_not_cost_the_table():
    methods = {"mean": DummyRegressor().fit(X, Y), "line": LinearRegression().fit(X, Y)}
    with pytest.warns(UserWarning, match="has no finite value"):
        result = compare(methods, (X, Y), "regression")
    assert set(result.summary()["metric"]) == {"mse", "mae", "rmse", "r2"}


def test_a_nan_from_the_users_metric_is_an_error():
    with pytest.raises(UsageError, match="not a finite number"):
        compare(METHODS, (X, Y), metrics={"odd": lambda a, b: np.nan, "f1": "f1"})


def test_an_error_names_the_model():
    with pytest.raises(UsageError, match="method='b', seed=1"):
        compare({"a": linear(0), "b": [linear(1), lambda x: linear(2)(x) * np.nan]}, (X, Y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "welsh"}, "welch"),
        ({"reference": "c"}, "'c'"),
        ({"task": "clasification"}, "Did you mean 'classification'"),  # codespell:ignore
        ({"num_class": 3}, "Did you mean 'num_classes'"),
        ({"sample_rate": 8000}, "no use for sample_rate"),
        ({"num_classes": 2.5}, "whole number"),
        ({"outputs": "probs"}, "must be one of"),
        ({"batch_size": 0}, "above zero"),
        ({"data": None}, "pass data="),
        ({"data": X}, r"an \(x, y\) pair"),
        ({"data": iter([])}, "no examples"),
        ({"data": (X, Y[:-1])}, "99 targets, but 100 rows"),
        ({"data": list(zip(X, Y, strict=True))}, "single example"),
        ({"data": [(X, Y, Y)]}, "3 parts"),
        ({"methods": {"a": never, "b": []}}, "no models"),
        ({"methods": {"a": never, "b": ["model.ckpt"]}}, "from_checkpoints"),
        ({"methods": {"a": never, "b": [LinearSVC()] * 2}}, "same object"),
        ({"methods": {"a": never, "b": LinearRegression()}}, "task='regression'"),
        ({"directions": {"accuracy": "up"}}, "Choose from: min, max"),
        ({"directions": {"acc": "max"}}, "no metric 'acc'"),
    ],
)
def test_mistakes_are_refused_before_any_model_runs(options, message):
    with pytest.raises(UsageError, match=message):
        compare(**{"methods": {"a": never, "b": never}, "data": (X, Y), **options})


def test_a_registered_task_takes_settings_and_a_prediction_function(monkeypatch):
    monkeypatch.setattr(registry, "_TASKS", dict(registry._TASKS))

    def battery(quantile):
        return {"min:spread": lambda outputs, _: np.quantile(outputs, quantile)}

    task = Task(battery, predict_fn=lambda model, x: model(x)[:, 0], description="Tails.")
    register_task("tails", task)
    assert get_task("tails") is task
    assert list_tasks()["tails"] == "Tails."
    scores = compare(METHODS, (X, Y), "tails", quantile=0.9).data["min:spread"]
    assert scores[0, 0] == pytest.approx(np.quantile(linear(0)(X)[:, 0], 0.9))
    with pytest.raises(UsageError, match="quantile"):
        compare(METHODS, (X, Y), task)
    with pytest.raises(UsageError, match="overwrite"):
        register_task("tails", task)


def test_models_never_share_a_metrics_state():
    shared = Task(get_task("classification").battery())
    assert evaluate(METHODS, (X, Y), shared).equals(evaluate(METHODS, (X, Y)))
