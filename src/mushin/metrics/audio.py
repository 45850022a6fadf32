"""The audio battery. STOI comes from pystoi."""

import warnings

import numpy as np

from mushin.core.errors import UsageError
from mushin.core.extras import import_extra
from mushin.metrics.base import Array, MeanOverExamples, Metric


def audio(sample_rate: int | None = None) -> list[Metric]:
    """SI-SDR, SI-SNR and STOI of each waveform, averaged. Time is the last axis."""
    return [SignalRatios(), Stoi(sample_rate)]


def _waveforms(outputs: Array, targets: Array) -> tuple[Array, Array]:
    if outputs.ndim > 2 and outputs.shape[-1] == 1:
        outputs, targets = outputs[..., 0], targets[..., 0]
    if outputs.ndim < 2 or outputs.shape[-1] < max(outputs.shape[1:]):
        raise UsageError(
            f"Expected waveforms as (batch, time) or (batch, channels, time), got {outputs.shape}."
        )
    shape = (-1, outputs.shape[-1])
    return outputs.reshape(shape).astype(np.float64), targets.reshape(shape).astype(np.float64)


class SignalRatios(MeanOverExamples):
    """Scale-invariant ratios in dB (Le Roux et al., 2019). SI-SNR removes the means first."""

    names = ("si_sdr", "si_snr")

    def score(self, outputs: Array, targets: Array) -> Array:
        """Both ratios for each waveform."""
        outputs, targets = _waveforms(outputs, targets)
        if not np.ptp(targets, axis=1).all():
            raise UsageError("A target waveform is silent, so it has no SI-SDR. Leave it out.")
        centered = (signal - signal.mean(axis=1, keepdims=True) for signal in (outputs, targets))
        return np.stack([_ratio(outputs, targets), _ratio(*centered)], axis=1)


def _ratio(outputs: Array, targets: Array) -> Array:
    signal = targets * (np.vecdot(outputs, targets) / np.vecdot(targets, targets))[:, None]
    noise = outputs - signal
    energy = np.vecdot(signal, signal)
    # A silent output holds none of the signal: it is the worst answer, not 0 dB.
    return np.where(energy > 0, 10 * np.log10(energy / np.vecdot(noise, noise)), -np.inf)


class Stoi(MeanOverExamples):
    """Short-time objective intelligibility. Undefined with under 0.4 s of speech in a clip."""

    names = ("stoi",)

    def __init__(self, sample_rate: int | None) -> None:
        super().__init__()
        self._sample_rate = sample_rate

    def check(self) -> None:
        """Refuse to guess the rate: a wrong one gives a plausible, wrong score."""
        if self._sample_rate is None:
            raise UsageError(
                "STOI needs the waveforms' rate. Pass sample_rate=, such as 16_000, or leave "
                "STOI out with metrics=['si_sdr', 'si_snr']."
            )
        import_extra("pystoi", "audio")

    def score(self, outputs: Array, targets: Array) -> Array:
        """The STOI of each waveform."""
        self.check()
        pairs = zip(*_waveforms(outputs, targets), strict=True)
        return np.array([self._stoi(output, target) for output, target in pairs])

    def _stoi(self, output: Array, target: Array) -> float:
        if len(target) < 0.3 * (self._sample_rate or 0):
            return np.nan
        with warnings.catch_warnings():
            # With too little speech, pystoi warns and returns a stand-in.
            warnings.filterwarnings("error", "Not enough STFT frames", RuntimeWarning)
            try:
                return float(
                    import_extra("pystoi", "audio").stoi(target, output, self._sample_rate)
                )
            except RuntimeWarning:
                return np.nan
