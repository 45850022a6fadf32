"""How often equal LLM systems are called different, and how often the intervals hold the truth.

    python benchmarks/simulate_llm.py [--replicates 2000]

It prints a Markdown table, and exits with 1 if the default test wins falsely too often.
"""

import argparse
import sys
from functools import partial

import numpy as np
import xarray as xr
from scipy import special, stats

from mushin.llm import compare_scores
from mushin.llm.question import Corpus, Question
from mushin.metrics.text import BATTERY

ALPHA = 0.05
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(150)


def right_or_wrong(rng, *, items=200, seeds=5, skill=0.5, sizes=None, quirks=1.5):
    """Items differ in difficulty, and each system has its own good and bad items and clusters."""
    clusters = None if sizes is None else np.repeat(np.arange(len(sizes)), sizes)
    items = items if sizes is None else len(clusters)
    logits = skill + rng.normal(0, 1.5, items) + rng.normal(0, quirks, (2, 1, items))
    if sizes is not None:
        logits += rng.normal(0, 1, (2, 1, len(sizes)))[..., clusters]
    right = rng.random((2, seeds, items)) < special.expit(logits)
    spread = np.sqrt(1.5**2 + quirks**2 + (sizes is not None))
    truth = WEIGHTS @ special.expit(skill + spread * NODES) / WEIGHTS.sum()
    scores = dict(zip("ab", right, strict=True))
    default = compare_scores(scores, clusters=clusters)
    if sizes is not None:
        return truth, default, compare_scores(scores)
    return truth, default, compare_scores(scores, over="seed") if seeds > 1 else None


class Sentences:
    """A population of sentences with two sets of noisy copies, and the metric's counts for each.

    Each drawn item gives its two copies to the two systems at random, which makes them equal.
    """

    def __init__(self, metric, size=2000):
        rng = np.random.default_rng(0)
        texts = [rng.zipf(1.3, rng.integers(5, 30)) for _ in range(size)]
        copies = [
            " ".join(f"w{word}" if rng.random() < skill else "um" for word in text)
            for text in texts
            for skill in rng.beta(4, 2, 2)
        ]
        references = [" ".join(f"w{word}" for word in text) for text in texts for _ in "ab"]
        self.scored = BATTERY[metric]()(copies, references)

    def __call__(self, rng, *, items):
        drawn = rng.integers(len(self.scored.values), size=items)
        counts = self.scored.values[np.stack([drawn, drawn ^ 1])][:, None]
        options = {"reference": None, "directions": None, "nan_policy": "raise", "rng": rng}
        question = Question.of("ab", items, clusters=None, over="item", **options)
        data = xr.Dataset({"score": (("method", "seed"), np.zeros((2, 1)))})
        corpora = {"score": Corpus(counts, self.scored.finish)}
        return self.scored.overall, question.answer(data, corpora, {}), None


def scenarios():
    yield "200 items, 5 seeds", right_or_wrong, "seeds"
    yield "200 items, 5 seeds that often agree", partial(right_or_wrong, quirks=5), "seeds"
    yield "30 items, 5 seeds", partial(right_or_wrong, items=30), "seeds"
    yield "200 items, deterministic", partial(right_or_wrong, seeds=1), ""
    yield "15 items, deterministic", partial(right_or_wrong, seeds=1, items=15), ""
    yield "50 items, 95% right", partial(right_or_wrong, seeds=1, items=50, skill=4.5), ""
    yield "20 clusters of 10", partial(right_or_wrong, sizes=[10] * 20), "no `clusters=`"
    unequal = [80, 40, 20, 20, 10, 10, 5, 5, 4, 3, 2, 1]
    yield "12 clusters of 1 to 80", partial(right_or_wrong, sizes=unequal), "no `clusters=`"
    yield "BLEU, 100 sentences", partial(Sentences("bleu"), items=100), ""
    yield "WER, 20 sentences", partial(Sentences("wer"), items=20), ""


def outcomes(truth, default, other):
    found, gap = default.findings[0].estimates, default.findings[0].differences
    return (
        gap.p_value.item() <= ALPHA,
        gap.ci_low.item() <= 0 <= gap.ci_high.item(),
        found.ci_low[0, 0] <= truth <= found.ci_high[0, 0],
        other is not None and other.findings[0].differences.p_value.item() <= ALPHA,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2000)
    replicates = parser.parse_args().replicates
    print("| Two equal systems | False wins | Difference covered | Mean covered | False wins if |")
    print("|---|---|---|---|---|")
    missed = False
    for number, (name, draw, naive) in enumerate(scenarios()):
        rng = np.random.default_rng(number)
        *rates, other = np.mean([outcomes(*draw(rng)) for _ in range(replicates)], axis=0)
        asked = '`over="seed"`' if naive == "seeds" else naive
        cells = [name, *(f"{rate:.1%}" for rate in rates), f"{asked}: {other:.0%}" if naive else ""]
        print(f"| {' | '.join(cells)} |", flush=True)
        missed |= rates[0] * replicates > stats.binom.ppf(0.999, replicates, ALPHA)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
