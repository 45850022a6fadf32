import re
from pathlib import Path

import numpy as np
import pytest

import mushin
from mushin.llm import compare_llms

pytestmark = pytest.mark.integration

EXAMPLE = Path(__file__).parents[2] / "examples" / "llm" / "two_prompts.py"
SENTENCES = [f"the cat number {n} sat on the mat {'again ' * (n % 4)}today" for n in range(30)]
DATA = [{"input": text, "reference": text} for text in SENTENCES]


def dropping(every):
    def system(inputs, seed):
        rows = [enumerate(text.split(), seed + len(text)) for text in inputs]
        return [" ".join(word for n, word in row if n % every) for row in rows]

    return system


@pytest.mark.parametrize(
    "name",
    [
        "BLEUScore",
        "CHRFScore",
        "CharErrorRate",
        "EditDistance",
        "ExtendedEditDistance",
        "MatchErrorRate",
        "ROUGEScore",
        "SacreBLEUScore",
        "TranslationEditRate",
        "WordErrorRate",
        "WordInfoPreserved",
    ],
)
def test_torchmetrics_give_their_own_corpus_score(name):
    from torchmetrics import text

    metric = getattr(text, name)(**({"rouge_keys": "rougeL"} if name == "ROUGEScore" else {}))
    systems = {"weak": dropping(4), "strong": dropping(12)}
    result = compare_llms(systems, DATA, metric, seeds=[0])
    assert metric.update_count == 0
    nested = "BLEU" in name or "CHRF" in name
    wanted = metric(
        systems["weak"](SENTENCES, 0), [[s] for s in SENTENCES] if nested else SENTENCES
    )
    key, wanted = next(iter(wanted.items())) if name == "ROUGEScore" else ("score", wanted)
    assert result.summary()["mean"][0] == pytest.approx(float(wanted), rel=1e-5)
    assert result.comparisons.set_index("metric")["better"][key] == "strong"


def test_two_prompts_on_a_real_model(project, monkeypatch):
    # The tests' private XDG_CACHE_HOME would download the model anew each time.
    monkeypatch.delenv("XDG_CACHE_HOME")
    first = project.run(EXAMPLE).stdout
    [folder] = Path("outputs").glob("*/*-compare_llms")
    mentions = mushin.load(folder)["mentions"]
    assert mentions.shape == (2, 2, 40)
    assert np.mean(mentions.sel({"method": "question"})) > 0.5
    assert re.search(r"The capital of France is Paris", first)

    # Without the model's files, only the cache can answer.
    monkeypatch.setenv("HF_HOME", str(project.folder / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert project.run(EXAMPLE).stdout == first
