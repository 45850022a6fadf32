import gc
import random
import weakref
from functools import partial
from operator import eq

import jiwer
import numpy as np
import pytest
import sacrebleu
import xarray as xr
from hydra_zen import builds
from scipy import stats

import mushin
from mushin.benchmark import BenchmarkResult
from mushin.core.errors import UsageError
from mushin.llm import compare_llms, compare_scores

SENTENCES = [f"the cat number {n} sat on the mat {'again ' * (n % 4)}today" for n in range(60)]
DATA = [{"input": text, "reference": text, "topic": n // 5} for n, text in enumerate(SENTENCES)]


def copier(skill):
    def copy(text, seed):
        rng = random.Random(f"{text} {seed} {skill}")
        return " ".join(word if rng.random() < skill else "um" for word in text.split())

    return lambda inputs, seed: [copy(text, seed) for text in inputs]


SYSTEMS = {"weak": copier(0.8), "strong": copier(0.95)}


def never(inputs, seed):
    pytest.fail("the system was called")


def test_the_verdict_is_a_paired_test_over_items_with_seeds_averaged():
    result = compare_llms(SYSTEMS, DATA, eq)
    outputs = np.array([[each(SENTENCES, seed) for seed in range(5)] for each in SYSTEMS.values()])
    right = outputs == np.array(SENTENCES)
    assert isinstance(result, BenchmarkResult)
    assert result.data["score"].dims == ("method", "seed", "item")
    np.testing.assert_array_equal(result.data["score"], right)
    np.testing.assert_array_equal(result.data["output"], outputs)
    [row], oracle = result.comparisons.itertuples(), stats.ttest_rel(*right.mean(axis=1))
    assert (row.ci_low, row.ci_high) == pytest.approx(oracle.confidence_interval())
    assert row.p_value == pytest.approx(oracle.pvalue, rel=1e-9, abs=0)
    assert row.better == "strong"
    assert "Tested over items" in " ".join(result.notes)


@pytest.mark.parametrize("options", [{}, {"over": "seed"}, {"test": "wilcoxon"}])
def test_compare_scores_gives_the_same(options):
    result = compare_llms(SYSTEMS, DATA, eq, range(7), clusters="topic", **options)
    scores = dict(zip(SYSTEMS, result.data["score"].values, strict=True))
    again = compare_scores(scores, clusters=[item["topic"] for item in DATA], **options)
    assert again.to_csv() == result.to_csv()
    assert again.comparisons.equals(result.comparisons)


def test_the_scores_are_a_sweep_that_loads_saves_and_draws():
    result = compare_llms(
        SYSTEMS, DATA, ["exact_match", "wer"], clusters="topic", working_dir="run"
    )
    xr.testing.assert_equal(mushin.load("run")["wer"].variable, result.data["wer"].variable)
    np.testing.assert_array_equal(mushin.load("run")["exact_match"], result.data["exact_match"])
    mushin.save(result.data, "scores.nc")
    xr.testing.assert_equal(mushin.load("scores.nc"), result.data)
    assert "over items" in result.to_latex()
    assert all(result.plot(name).has_data() for name in ("exact_match", "wer"))


def test_corpus_metrics_are_scores_of_the_whole_corpus():
    result = compare_llms(SYSTEMS, DATA, "text", seeds=[3, 4])
    runs = [SYSTEMS["weak"](SENTENCES, seed) for seed in (3, 4)]
    means = result.summary().query("method == 'weak'").set_index("metric")["mean"]
    for name, oracle in {
        "bleu": lambda run: sacrebleu.corpus_bleu(run, [SENTENCES]).score,
        "chrf": lambda run: sacrebleu.corpus_chrf(run, [SENTENCES]).score,
        "wer": lambda run: jiwer.wer(SENTENCES, run),
    }.items():
        assert means[name] == pytest.approx(np.mean(list(map(oracle, runs))))
    assert list(means.index) == ["exact_match", "token_f1", "bleu", "chrf", "rouge_l", "wer"]
    assert set(result.comparisons["better"]) == {"strong"}
    assert "paired bootstrap of 2,000 resamples: bleu, chrf, wer." in " ".join(result.notes)


@pytest.mark.parametrize("metric", ["bleu", "exact_match"])
def test_deterministic_systems_get_an_answer_and_equal_ones_a_tie(metric):
    systems = SYSTEMS | {"same": SYSTEMS["strong"]}
    found = compare_llms(systems, DATA, metric, seeds=[0]).comparisons
    assert found["better"].tolist() == ["strong", "same", None]
    assert found["p_value"].iloc[-1] == 1


@pytest.mark.parametrize(
    ("metric", "options", "better"),
    [
        (lambda output, reference: output != reference, {}, "weak"),
        (lambda output, reference: output != reference, {"directions": {"score": "min"}}, "strong"),
        ({"min:slips": lambda output, reference: output != reference}, {}, "strong"),
        (jiwer.wer, {}, "strong"),
        ({"edits": sacrebleu.TER()}, {"over": "seed"}, "strong"),
    ],
)
def test_directions(metric, options, better):
    assert compare_llms(SYSTEMS, DATA, metric, **options).comparisons["better"].item() == better


def test_a_metric_may_return_several_numbers():
    def both(output, reference):
        return {"same": output == reference, "length": np.float32(len(output))}

    assert list(compare_llms(SYSTEMS, DATA, both).data) == ["same", "length"]
    assert list(compare_llms(SYSTEMS, DATA, {"my": both}).data) == ["my.same", "my.length"]


@pytest.mark.parametrize(("batch_size", "sizes"), [(None, [60]), (25, [25, 25, 10])])
def test_batches(batch_size, sizes):
    seen = []

    def system(inputs, seed):
        seen.append(len(inputs))
        return np.array(inputs)

    assert compare_llms({"a": system}, DATA, eq, [0], batch_size=batch_size).data["score"].all()
    assert seen == sizes


def test_the_bar_counts_answers(capsys):
    compare_llms(SYSTEMS, DATA, eq, progress=True)
    assert "600/600" in capsys.readouterr().err


def test_a_system_that_changes_its_inputs_changes_only_its_own():
    def chat(inputs, seed):
        for messages in inputs:
            messages.append("reply")
        return map(len, inputs)

    data = [{"input": ["hello"], "reference": 2}]
    assert compare_llms({"a": chat, "b": chat}, data, eq).data["score"].all()


ALIVE = weakref.WeakSet()


class Model:
    def __init__(self):
        gc.collect()
        assert not ALIVE
        ALIVE.add(self)

    def __call__(self, inputs, seed):
        return inputs


@pytest.mark.parametrize("concurrency", [1, 3])
def test_one_configs_model_is_in_memory_at_a_time(concurrency):
    systems = {"a": builds(Model), "b": builds(Model)}
    assert compare_llms(systems, DATA, eq, concurrency=concurrency).data["score"].all()


@pytest.mark.parametrize(
    ("returned", "message"),
    [(["x"] * 59, "59 outputs for 60 inputs"), ("x" * 60, "a str"), (None, "a NoneType")],
)
def test_wrong_outputs_are_errors_and_are_not_cached(returned, message, tmp_path):
    with pytest.raises(UsageError, match=f"(?s){message}.*'a', with seed 0"):
        compare_llms({"a": lambda inputs, seed: returned}, DATA, eq, cache="cache")
    assert not list(tmp_path.glob("cache/**/*.jsonl"))


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        (lambda output, reference: np.nan if "7" in output else 1, {}, "'a', seed=0, item=7"),
        (lambda output, reference: None, {}, "not a finite number"),
        (lambda output, reference: "1", {}, "returned '1' at item 0"),
        (lambda output, reference: int(output), {}, "At item 0"),
        (eq, {"directions": {"scor": "min"}}, "Did you mean 'score'"),
    ],
)
def test_a_broken_metric_stops_the_run_at_the_first_seed(metric, options, message):
    def system(inputs, seed):
        return never(inputs, seed) if seed else inputs

    with pytest.raises(ValueError, match=message):
        compare_llms({"a": system}, DATA, metric, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"systems": [never]}, "dict from names"),
        ({"systems": {"a": never, "b": lambda text: text}}, "'b' must be"),
        ({"systems": {"a": never, "b": "gpt"}}, "'b' must be"),
        ({"metric": "blue"}, "Did you mean 'bleu'"),
        ({"metric": {"item": eq}}, "cannot be named"),
        ({"metric": len}, r"function \(output, reference\)"),
        ({"metric": "bleu", "data": SENTENCES}, "needs a 'reference'"),
        ({"seeds": 5}, r"range\(5\)"),
        ({"seeds": [1, 1]}, "none twice"),
        ({"seeds": [0], "over": "seed"}, "two seeds"),
        ({"seeds": range(10**12)}, "fewer seeds"),
        ({"test": "welsh"}, "Did you mean 'welch'"),
        ({"over": "items"}, "Did you mean 'item'"),
        ({"clusters": "topics"}, "Did you mean 'topic'"),
        ({"clusters": [1, 2]}, "2 labels for 60 items"),
        ({"reference": "b"}, "no single system 'b'"),
        ({"cache": True}, "path of a folder"),
    ],
)
def test_mistakes_are_refused_before_any_call(options, message):
    with pytest.raises(UsageError, match=message):
        compare_llms(**{"systems": {"a": never}, "data": DATA, "metric": eq} | options)


def test_a_metric_that_takes_the_reference_first_gets_it_first():
    data = [{"input": "a b", "reference": "a b c d"}]
    metrics = {"wer": jiwer.wer, "length": lambda label, _: len(label)}
    scores = compare_llms({"echo": lambda inputs, seed: inputs}, data, metrics, [0]).data
    assert (scores["wer"].item(), scores["length"].item()) == (0.5, 3)


def test_an_output_of_none_is_settled_by_the_nan_policy():
    data = [{"input": text, "reference": "a"} for text in "abc"]
    run = partial(compare_llms, {"api": lambda *_: ["a", None, "b"]}, data, "exact_match", [0])
    with pytest.raises(UsageError, match="item=1, whose output is None"):
        run()
    assert run(nan_policy="worst").summary()["mean"].item() == pytest.approx(1 / 3)
