import numpy as np

from mushin.metrics.base import Rows


def test_rows_come_back_whole_from_the_disk_in_the_widest_type():
    parts = [np.arange(6).reshape(3, 2), np.random.default_rng(0).random((2**20 + 1, 2))]
    rows = Rows()
    for part in parts:
        rows.append(part)
    np.testing.assert_array_equal(rows.array(), np.concatenate(parts))
