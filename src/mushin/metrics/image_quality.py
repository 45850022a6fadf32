"""The image quality battery. SSIM comes from dm-pix, and MS-SSIM is built on it."""

import functools
import operator
from typing import Any

import numpy as np

from mushin.core.errors import UsageError
from mushin.core.extras import import_extra
from mushin.metrics.base import Array, MeanOverExamples, Metric

_WINDOW = 11
_SCALE_WEIGHTS = np.array([0.0448, 0.2856, 0.3001, 0.2363, 0.1333])  # Wang et al., 2003.
_MULTISCALE_SIDE = (_WINDOW - 1) * 2 ** (len(_SCALE_WEIGHTS) - 1) + 1


def image_quality(data_range: float | None = None, channel_axis: int | None = None) -> list[Metric]:
    """PSNR, SSIM and MS-SSIM of each image, averaged."""
    return [metric(data_range, channel_axis) for metric in (Psnr, Ssim, MultiscaleSsim)]


class _ImageMetric(MeanOverExamples):
    def __init__(self, data_range: float | None, channel_axis: int | None) -> None:
        super().__init__()
        self._data_range, self._channel_axis = data_range, channel_axis
        self._peaks = np.zeros(2)

    def compute(self) -> dict[str, float]:
        low, high = np.sort(self._peaks)
        if 0 < low <= 1.5 and high > 64:
            raise UsageError(
                f"The outputs reach {self._peaks[0]:.3g} and the targets {self._peaks[1]:.3g}, so "
                "they are on different scales. Rescale the outputs in predict_fn."
            )
        return super().compute()

    def _unit_scaled(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        if outputs.ndim < 3:
            raise UsageError(f"Expected a batch of images, got the shape {outputs.shape}.")
        low, high = float(targets.min()), float(targets.max())
        self._peaks = np.maximum(self._peaks, [outputs.max(), high])
        span = self._data_range or (255 if targets.dtype == np.uint8 else 1)
        # Resizing overshoots a range slightly.
        if high - low > 1.25 * span or (not self._data_range and (low < -0.1 or high > 1.1 * span)):
            raise UsageError(
                f"The target images run from {low:.4g} to {high:.4g}, which does not fit a data "
                f"range of {span}. Pass data_range=, such as 255, or 2 for [-1, 1]."
            )
        return np.divide(outputs, span, dtype=float), np.divide(targets, span, dtype=float)

    def _planes(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Both in float32 as (images, channels, height, width)."""
        pair = np.array(self._unit_scaled(outputs, targets), np.float32)
        shape = outputs.shape
        if len(shape) == 3:
            return pair[0, :, None], pair[1, :, None]
        fitting = [axis for axis in (1, 3) if len(shape) == 4 and shape[axis] < _WINDOW]
        if len(shape) != 4 or (self._channel_axis is None and not fitting):
            raise UsageError(
                f"Cannot tell the channels in images of shape {shape}. SSIM needs 2-D images, "
                "and with many channels channel_axis=1 or channel_axis=-1."
            )
        axis = fitting[0] if self._channel_axis is None else self._channel_axis
        return np.moveaxis(pair[0], axis, 1), np.moveaxis(pair[1], axis, 1)


class Psnr(_ImageMetric):
    """Peak signal-to-noise ratio in dB. Infinite if any image is reproduced exactly."""

    names = ("psnr",)

    def score(self, outputs: Array, targets: Array) -> Array:
        """The PSNR of each image."""
        errors = np.subtract(*self._unit_scaled(outputs, targets)).reshape(len(outputs), -1)
        return np.asarray(-10 * np.log10(np.square(errors).mean(axis=1)))


class _Structural(_ImageMetric):
    def check(self) -> None:
        """Ask for the extra before any model is trained or run."""
        import_extra("dm_pix", "image")


class Ssim(_Structural):
    """Structural similarity with an 11-pixel Gaussian window. Undefined for smaller images."""

    names = ("ssim",)

    def score(self, outputs: Array, targets: Array) -> Array:
        """The SSIM of each image."""
        outputs, targets = self._planes(outputs, targets)
        if min(outputs.shape[2:]) < _WINDOW:
            return np.full(len(outputs), np.nan)
        return np.asarray(_similarity(outputs, targets, luminance=True).mean(axis=1))


class MultiscaleSsim(_Structural):
    """SSIM over five scales. Undefined for images with a side under 161 pixels."""

    names = ("ms_ssim",)

    def score(self, outputs: Array, targets: Array) -> Array:
        """The MS-SSIM of each image."""
        outputs, targets = self._planes(outputs, targets)
        if min(outputs.shape[2:]) < _MULTISCALE_SIDE:
            return np.full(len(outputs), np.nan)
        product = np.ones(outputs.shape[:2])
        for scale, weight in enumerate(_SCALE_WEIGHTS, start=1):
            coarsest = scale == len(_SCALE_WEIGHTS)
            product *= _similarity(outputs, targets, luminance=coarsest).clip(min=0) ** weight
            outputs, targets = _halved(outputs), _halved(targets)
        return np.asarray(product.mean(axis=1))


def _halved(planes: Array) -> Array:
    height, width = planes.shape[2:]
    even = np.pad(planes, ((0, 0), (0, 0), (0, height % 2), (0, width % 2)), mode="edge")
    rows = even[:, :, ::2] + even[:, :, 1::2]
    return np.asarray((rows[..., ::2] + rows[..., 1::2]) / 4)


def _similarity(outputs: Array, targets: Array, *, luminance: bool) -> Array:
    """SSIM of each plane. An image at a time, so that any batch size reuses one program."""
    k1 = 0.01 if luminance else 1e6  # A huge constant turns the luminance term into one.
    ssim = _compiled_ssim()
    pairs = zip(outputs[:, :, None], targets[:, :, None], strict=True)
    pending = [ssim(*pair, k1) for pair in pairs]
    return np.array(pending, np.float64)


@functools.cache
def _compiled_ssim() -> Any:
    pix = import_extra("dm_pix", "image")
    import jax

    return jax.jit(lambda outputs, targets, k1: pix.ssim(outputs, targets, k1=k1, filter_fn=_blur))


def _blur(planes: Any) -> Any:
    """The Gaussian window as sums of shifted slices, far quicker than dm-pix's convolutions."""
    from jax import lax

    window = np.exp(-0.5 * np.square((np.arange(_WINDOW) - _WINDOW // 2) / 1.5))
    weights = (window / window.sum()).tolist()
    for axis in (2, 3):
        size = planes.shape[axis] - _WINDOW + 1
        shifted = (lax.slice_in_dim(planes, at, at + size, axis=axis) for at in range(_WINDOW))
        planes = sum(map(operator.mul, weights, shifted))
    return planes
