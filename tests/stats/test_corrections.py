import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

from mushin.stats.corrections import corrected


@pytest.mark.parametrize("correction", ["holm", "bonferroni", "fdr_bh"])
@settings(max_examples=12)
@given(p=st.lists(st.sampled_from([0.0, 0.01, 1.0]) | st.floats(0, 1), min_size=1, max_size=12))
def test_corrections_equal_statsmodels(correction, p):
    oracle = multipletests(p, method=correction)[1]
    np.testing.assert_allclose(corrected(np.array(p), correction), oracle)


def test_the_example_of_benjamini_and_hochberg_1995():
    p = np.array([1, 4, 19, 95, 201, 278, 298, 344, 459, 3240, 4262, 5719, 6528, 7590, 10000]) / 1e4
    rejected = [(corrected(p, name) <= 0.05).sum() for name in ("fdr_bh", "bonferroni", "none")]
    assert rejected == [4, 3, 9]


def test_untested_pairs_do_not_count():
    np.testing.assert_allclose(
        corrected(np.array([0.01, np.nan, 0.04]), "holm"), [0.02, np.nan, 0.04]
    )
