"""Evaluating models: the classification battery beside mushin-py, and segmentation's memory."""

from harness import OURS, PEERS, Row, measure


def rows():
    for examples in (1_000, 10_000, 100_000):
        ours = measure(OURS, "evaluate_ours.py", 10, examples)
        theirs = measure(PEERS, "evaluate_peer.py", 10, examples)
        work = f"Classification battery, 10 MLPs × {examples:,} examples, warm"
        yield Row(work, ours["seconds"], "mushin-py", theirs["seconds"], goal=2)
    usual, tenfold = (measure(OURS, "evaluate_memory.py", n)["megabytes"] for n in (25, 250))
    work = "Segmentation battery, peak memory on 1,000 images"
    yield Row(work, tenfold, "mushin on 100 images", usual, goal=0.9, unit="MB")
