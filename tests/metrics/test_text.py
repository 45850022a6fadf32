import sys

import jiwer
import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from mushin.core.errors import MissingExtraError, UsageError
from mushin.metrics.text import BATTERY

RNG = np.random.default_rng(0)
WORDS = ["The", "cat", "sat,", "on", "a", "mat.", "42", "it's"]
OUTPUTS, FIRST, SECOND = (
    [" ".join(RNG.choice(WORDS, RNG.integers(least, 14))) for _ in range(40)] for least in (0, 1, 1)
)


def one(name, output, reference):
    return BATTERY[name]()([output], [reference]).overall


@pytest.mark.parametrize(
    ("output", "reference", "match", "f1"),
    [
        (" The  Eiffel Tower.\n", "eiffel tower", 1, 1),
        ("in Paris, France", "Paris", 0, 0.5),
        ("no no yes", "no yes yes", 0, 2 / 3),
        ("Paris", ["Lutetia", "paris"], 1, 1),
        ("1,000.", 1000, 1, 1),
        ("-5", "5", 0, 0),
        ("3.5", "35", 0, 0),
        ("1/2", "12", 0, 0),
        ("(a)", "A", 1, 1),
        ("", "A", 0, 0),
        ("+", "-", 0, 0),
        ("", "", 1, 1),
    ],
)
def test_exact_match_and_token_f1(output, reference, match, f1):
    assert one("exact_match", output, reference) == match
    assert one("token_f1", output, reference) == pytest.approx(f1)


@pytest.mark.parametrize(
    ("name", "oracle"), [("bleu", sacrebleu.corpus_bleu), ("chrf", sacrebleu.corpus_chrf)]
)
def test_corpus_scores_with_one_or_more_references(name, oracle):
    some = [each if n % 2 else None for n, each in enumerate(SECOND)]
    references = [[a, b] if b else a for a, b in zip(FIRST, some, strict=True)]
    metric = BATTERY[name]()
    assert metric(OUTPUTS, FIRST).overall == pytest.approx(oracle(OUTPUTS, [FIRST]).score)
    wanted = oracle(OUTPUTS, [FIRST, some]).score
    assert metric(OUTPUTS, references).overall == pytest.approx(wanted)


def test_word_error_rate_is_over_all_words():
    assert BATTERY["wer"]()(OUTPUTS, FIRST).overall == pytest.approx(jiwer.wer(FIRST, OUTPUTS))
    assert one("wer", "a\nb", "a b") == 0


def test_rouge_l_is_the_librarys_and_reads_other_scripts():
    scorer = RougeScorer(["rougeL"])
    wanted = [scorer.score(*pair)["rougeL"].fmeasure for pair in zip(FIRST, OUTPUTS, strict=True)]
    assert BATTERY["rouge_l"]()(OUTPUTS, FIRST).values == pytest.approx(wanted)
    assert one("rouge_l", "Кошка спит", "кошка ест") == one("rouge_l", "猫睡", "猫吃") == 0.5


@pytest.mark.parametrize("name", ["exact_match", "token_f1", "rouge_l"])
def test_none_has_no_score(name):
    assert np.isnan(one(name, None, "None"))


@pytest.mark.parametrize("name", ["bleu", "chrf", "wer"])
def test_none_is_no_part_of_a_corpus(name):
    with pytest.raises(UsageError, match="needs strings"):
        one(name, None, "None")


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jiwer", None)
    with pytest.raises(MissingExtraError, match="'text'"):
        BATTERY["wer"]()
