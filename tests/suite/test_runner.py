from dataclasses import dataclass
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from flax import nnx

import mushin
from mushin.benchmark import get_task, list_tasks, register_task, registry
from mushin.core.errors import UsageError
from mushin.gate import check
from mushin.suite import BenchmarkSuite, BenchmarkTask, TaskResult


@dataclass
class Noisy(BenchmarkTask):
    name: str = "noisy"

    def run(self, paradigm, model, config, rng):
        return TaskResult(self.name, {"loss": model() + jax.random.normal(rng) / 100})


@dataclass
class Returns:
    name: str
    result: object

    def run(self, paradigm, model, config, rng):
        return self.result if config.seed else 1 / 0


def returning(name, **metrics):
    return Returns(name, SimpleNamespace(task=name, metrics=metrics))


def good():
    return 1


def bad():
    return 2


def test_the_data_goes_to_compare_and_the_gate():
    suite = BenchmarkSuite([Noisy()])
    result = mushin.compare(suite.run(None, {"good": good, "bad": bad}, seeds=range(4)).data)
    assert result.comparisons["better"].item() == "good"
    before, after = (suite.run(None, model, seeds=range(8)).data for model in (good, bad))
    assert not check(before, after).passed
    assert check(after, before).passed


def test_a_key_depends_on_the_seed_and_the_name_alone():
    forward = BenchmarkSuite([Noisy("a"), Noisy("b")]).run(None, good, seeds=[1, 2]).data
    backward = BenchmarkSuite([Noisy("c"), Noisy("b"), Noisy("a")]).run(None, good, [2, 1]).data
    xr.testing.assert_equal(forward, backward[list(forward)].sortby("seed"))
    assert len(np.unique(forward.to_dataarray())) == 4


def test_a_failure_is_shown_and_stops_nothing_but_the_statistics():
    suite = BenchmarkSuite([returning("flaky", score=3), Noisy()])
    with pytest.warns(UserWarning, match="failed"):
        report = suite.run(None, good, seeds=range(3))
    assert "FAILED" in report.summary()
    assert "1 of 3: ZeroDivisionError" in report.summary()
    assert "3 ± 0 (n = 2)" in report.summary()
    np.testing.assert_array_equal(report.data["flaky.score"], [[np.nan, 3, 3]])
    assert report.data["min:noisy.loss"].notnull().all()
    [row] = report.to_dataframe().query("status == 'failed'").itertuples()
    assert (row.task, row.seed, row.error[:17]) == ("flaky", 0, "ZeroDivisionError")
    with pytest.raises(mushin.IncompleteSweepError):
        mushin.compare(report.data)
    with pytest.raises(mushin.IncompleteSweepError):
        check(report.data, report.data)


@pytest.mark.parametrize(
    "task", [Returns("t", None), returning("t"), returning("t", x="good"), returning("t", x=[1, 2])]
)
def test_a_result_without_numbers_is_a_failure(task):
    with pytest.warns(UserWarning, match="failed"):
        report = BenchmarkSuite([task]).run(None, good, seeds=[1])
    assert "UsageError" in report.summary()
    assert report.data["mushin_status"].item() == "failed"


def test_the_metric_and_not_the_task_gives_the_direction():
    metrics = {"tokens_per_second": 1, "decode_ms": 1, "min:size": 1, "latency": 1, "tps": 1}
    report = BenchmarkSuite([returning("latency", **metrics)]).run(None, good, seeds=[1])
    assert list(report.data) == [
        "max:latency.tokens_per_second",
        "min:latency.decode_ms",
        "min:latency.size",
        "min:latency",
        "max:latency.tps",
    ]


def test_saving():
    report = BenchmarkSuite([returning("=1+1", score=0.25)]).run(None, good, seeds=[1, 2])
    xr.testing.assert_equal(mushin.load(report.save("out/report.nc")), report.data)
    saved = pd.read_csv(report.save("out/report.csv"))
    assert saved[["task", "value"]].values.tolist() == [["'=1+1", 0.25]] * 2
    with pytest.raises(UsageError, match=r"\.csv or a \.nc"):
        report.save("report.txt")


def test_a_model_for_each_seed():
    report = BenchmarkSuite([Noisy()]).run(None, [good, bad], seeds=[5, 6])
    assert report.data["min:noisy.loss"].round().values.tolist() == [[1, 2]]
    with pytest.raises(UsageError, match="one for each of the seeds"):
        BenchmarkSuite([Noisy()]).run(None, [good, bad], seeds=range(3))


def test_one_registry_serves_both_kinds_of_task(monkeypatch):
    monkeypatch.setattr(registry, "_TASKS", dict(registry._TASKS))
    x = np.arange(4.0)
    register_task("mine", Noisy())
    register_task("held_out", get_task("regression").bind(iter([(x, x + 2)]), metrics=["mae"]))
    assert {"mine", "latency", "throughput", "classification"} <= list_tasks().keys()
    report = BenchmarkSuite(["mine", "held_out"]).run(None, lambda x=0: x, seeds=2)
    assert report.data["min:held_out.mae"].values.tolist() == [[2, 2]]
    with pytest.raises(UsageError, match="BenchmarkSuite"):
        mushin.compare({"m": good}, (x, x), task="mine")


class Vandal(BenchmarkTask):
    name = "vandal"

    def run(self, paradigm, model, config, rng):
        linear, dropout = model.layers
        linear.bias[...] += 1
        config.seq_lens.append(1)
        seen = {"bias": linear.bias[0], "eval": dropout.deterministic, "n": len(config.seq_lens)}
        return TaskResult(self.name, seen)


def test_each_run_gets_its_own_model_in_eval_mode():
    model = nnx.Sequential(nnx.Linear(1, 1, rngs=nnx.Rngs(0)), nnx.Dropout(0.5))
    report = BenchmarkSuite([Vandal()], {"seq_lens": [8]}).run(None, model, seeds=2)
    assert report.data.to_dataarray().values.tolist() == [[[1, 1]], [[1, 1]], [[2, 2]]]
    assert model.layers[0].bias[0] == 0
    assert not model.layers[1].deterministic


class Bias(BenchmarkTask):
    name = "bias"

    def run(self, paradigm, model, config, rng):
        return TaskResult(self.name, {"bias": model.bias[0], "at": np.random.random()})


def test_a_resume_keeps_finished_runs_until_the_weights_change():
    model = nnx.Linear(1, 1, rngs=nnx.Rngs(0))

    def run(seeds):
        return BenchmarkSuite([Bias()]).run(None, model, seeds, working_dir="s", resume=True).data

    assert run(1)["bias.at"][0, 0] == run(2)["bias.at"][0, 0]
    model.bias[...] += 1
    assert (run(2)["bias"] == 1).all()


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([], "at least one"),
        ([Noisy], "Pass an instance"),
        ([Noisy(), Noisy()], "Two tasks are named"),
        ([Noisy(None)], "needs a name"),
        (["classification"], "no data"),
        (["latncy"], "Did you mean 'latency'"),
    ],
)
def test_mistakes_are_refused_at_once(tasks, message):
    with pytest.raises(UsageError, match=message):
        BenchmarkSuite(tasks)
