import pytest

from mushin.core.direction import bare_name, direction_of

LOWER = """loss val_loss val/loss trainLoss MSE rmse perplexity top1_error cross_entropy brier_score
latency_p99 p50_ms ms_per_step seconds_per_epoch negative_log_likelihood false_negative_rate
n_params loss/reward time_to_target min:accuracy val.min:gap valloss testerr bits_per_dim
time_to_accuracy misclassification_rate js_divergence nelbo mmd"""
HIGHER = """accuracy f1 score reward ms_ssim tokens_per_second samples_per_seconds
timesteps glossary neg_log_loss neg_mean_squared_error log_likelihood error_reduction
mae_probe_accuracy accuracy_at_best_loss survival_time true_negative_rate
signal_to_error max:loss"""


@pytest.mark.parametrize("name", LOWER.split())
def test_lower_is_better(name):
    assert direction_of(name) == "min"


@pytest.mark.parametrize("name", HIGHER.split())
def test_higher_is_better(name):
    assert direction_of(name) == "max"


def test_the_bare_name_loses_only_the_direction():
    assert [bare_name(n) for n in ("min:loss", "val.max:x", "admin:x")] == [
        "loss",
        "val.x",
        "admin:x",
    ]
