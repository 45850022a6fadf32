import numpy as np
import pytest
from pystoi import stoi

from mushin.core.errors import UsageError

RATIOS = ["si_sdr", "si_snr"]


def sample():
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(3, 8000)) * np.sin(np.arange(8000) / 300) + 0.2
    return 3 * clean + rng.normal(size=clean.shape) + 0.5, clean


def least_squares_ratio(output, target):
    scale, residual = np.linalg.lstsq(target[:, None], output)[:2]
    return 10 * np.log10(np.sum((scale * target) ** 2) / residual.item())


@pytest.mark.parametrize("form", [np.asarray, list, lambda x: x[:, None], lambda x: x[..., None]])
def test_matches_least_squares_and_pystoi(score, form):
    pairs = list(zip(*sample(), strict=True))
    wanted = {
        "si_sdr": np.mean([least_squares_ratio(*pair) for pair in pairs]),
        "si_snr": np.mean([least_squares_ratio(x - x.mean(), y - y.mean()) for x, y in pairs]),
        "stoi": np.mean([stoi(clean, output, 8000) for output, clean in pairs]),
    }
    assert score("audio", *map(form, sample()), 2, sample_rate=8000) == pytest.approx(wanted)


def test_silence_is_the_worst_answer_and_no_target(score):
    outputs, targets = sample()
    assert score("audio", outputs * 0, targets, metrics=RATIOS)["si_sdr"] == -np.inf
    with pytest.raises(UsageError, match="silent"):
        score("audio", outputs, targets * 0, metrics=RATIOS)


@pytest.mark.parametrize("length", [100, 2800])
def test_a_short_clip_has_no_stoi(score, length):
    clips = (signal[:, :length] for signal in sample())
    assert np.isnan(score("audio", *clips, sample_rate=8000)["stoi"])


def test_the_sample_rate_is_not_guessed(score):
    with pytest.raises(UsageError, match="sample_rate"):
        score("audio", *sample())
