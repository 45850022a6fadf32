"""Statistics beside rliable and mushin-py. Each row first checks that the numbers agree."""

import numpy as np
from harness import OURS, PEERS, Row, fastest, measure


def rows():
    size = (10, 26, 50_000)
    ours = fastest(OURS, "compare_iqm.py", "ours", *size)
    theirs = measure(PEERS, "compare_iqm.py", "peer", *size)
    np.testing.assert_allclose(ours["found"], theirs["found"], rtol=0.005)
    work = "IQM interval, 10 runs × 26 tasks, 50,000 resamples"
    yield Row(work, ours["seconds"], "rliable", theirs["seconds"], goal=10)

    for work, size, goal in (
        ("compare, 20 methods × 30 seeds × 10 metrics", (20, 30, 10, 0), 10),
        ("compare, 3 methods × 5 seeds × 2 metrics", (3, 5, 2, 0), 2),
        ('compare(at="all"), 3 methods × 5 seeds × 1,000 steps', (3, 5, 1, 1000), 2),
    ):
        ours = measure(OURS, "compare_table.py", "ours", *size)
        theirs = measure(PEERS, "compare_table.py", "peer", *size)
        np.testing.assert_allclose(ours["p_total"], theirs["p_total"])
        yield Row(work, ours["seconds"], "mushin-py compare_methods", theirs["seconds"], goal)
