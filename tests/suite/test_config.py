import pytest
from hydra import compose, initialize
from hydra.core.config_store import ConfigStore
from hydra.errors import ConfigCompositionException
from hydra_zen import builds, instantiate

from mushin.core.errors import UsageError
from mushin.suite import BenchmarkConfig, BenchmarkSuite


def test_it_is_a_hydra_config():
    ConfigStore.instance().store("suite_config_under_test", BenchmarkConfig)
    with initialize(version_base=None):
        node = compose("suite_config_under_test", ["seq_lens=[8,16]", "n_measure=3"])
        with pytest.raises(ConfigCompositionException):
            compose("suite_config_under_test", ["n_mesure=3"])
    wanted = BenchmarkConfig(seq_lens=[8, 16], n_measure=3)
    assert BenchmarkSuite(["latency"], node).config == wanted
    assert instantiate(builds(BenchmarkConfig, seq_lens=[8, 16], n_measure=3)) == wanted


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"n_mesure": 3}, "Did you mean 'n_measure'"),
        ({"n_measure": 0}, "at least 1"),
        ({"seq_lens": 64}, "a list"),
        ({"batch_sizes": [1.5]}, "whole number"),
    ],
)
def test_mistakes_are_refused(values, message):
    with pytest.raises(UsageError, match=message):
        BenchmarkConfig.from_dict(values)


def test_an_unknown_field_cannot_be_set():
    with pytest.raises(AttributeError):
        BenchmarkConfig().n_mesure = 3
