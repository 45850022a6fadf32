import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from skimage.transform import downscale_local_mean

from mushin.core.errors import UsageError


def sample(count=3, shape=(24, 32, 3)):
    rng = np.random.default_rng(0)
    clean = gaussian_filter(rng.random((count, *shape)), (0, 1, 1, 0))
    noise = rng.normal(size=clean.shape) * np.linspace(0.02, 0.2, count)[:, None, None, None]
    return (0.8 * clean + noise).clip(0, 1), clean


def expected(outputs, targets):
    wang = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    pairs = list(zip(targets, outputs, strict=True))
    return {
        "psnr": np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs]),
        "ssim": np.mean([structural_similarity(*pair, data_range=1, **wang) for pair in pairs]),
        "ms_ssim": np.nan,
    }


def close(scores):
    return pytest.approx(scores, abs=1e-4, nan_ok=True)


@pytest.mark.parametrize("form", [np.asarray, list, lambda images: np.moveaxis(images, -1, 1)])
def test_matches_scikit_image(score, form):
    outputs, targets = sample()
    targets[0] = 0
    scores = score("image_quality", form(outputs), form(targets), 2)
    assert scores == close(expected(outputs, targets))


def test_bytes_run_to_255(score):
    outputs, targets = (np.uint8(255 * images) for images in sample())
    assert score("image_quality", outputs, targets) == close(expected(outputs / 255, targets / 255))


def test_images_of_different_sizes(score):
    outputs, targets = ([images[0], images[1, :20]] for images in sample())
    assert score("image_quality", outputs, targets) == close(expected(outputs, targets))


def multiscale_ssim(x, y):
    """Equation 7 of Wang, Simoncelli and Bovik (2003), in float64."""

    def local(image):
        return gaussian_filter(image, 1.5, radius=5)[5:-5, 5:-5]

    product = 1.0
    for weight in (0.0448, 0.2856, 0.3001, 0.2363, 0.1333):
        mx, my = local(x), local(y)
        term = (2 * (local(x * y) - mx * my) + 0.03**2) / (
            local(x * x) - mx**2 + local(y * y) - my**2 + 0.03**2
        )
        if weight == 0.1333:
            term *= (2 * mx * my + 0.01**2) / (mx**2 + my**2 + 0.01**2)
        product *= term.mean() ** weight
        x, y = downscale_local_mean(x, 2), downscale_local_mean(y, 2)
    return product


def test_multiscale_ssim_follows_the_paper(score):
    outputs, targets = (images[..., 0] for images in sample(2, (176, 192, 1)))
    wanted = np.mean([multiscale_ssim(*pair) for pair in zip(outputs, targets, strict=True)])
    assert score("image_quality", outputs, targets, metrics=["ms_ssim"]) == close(
        {"ms_ssim": wanted}
    )


def test_the_data_range_is_not_guessed(score):
    outputs, targets = sample()
    with pytest.raises(UsageError, match="data_range"):
        score("image_quality", outputs * 255, targets * 255)
    with pytest.raises(UsageError, match="data_range"):
        score("image_quality", outputs * 2 - 1, targets * 2 - 1)
    with pytest.raises(UsageError, match="different scales"):
        score("image_quality", outputs, np.uint8(targets * 255))
    scores = score("image_quality", outputs * 255, targets * 255, data_range=255)
    assert scores == close(expected(outputs, targets))
