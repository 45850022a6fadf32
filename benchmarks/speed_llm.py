"""The time that `compare_llms` adds to its systems', beside mushin-py and beside the ideal."""

from harness import OURS, PEERS, Row, fastest, measure


def instant(items, goal, repeats):
    ours, theirs = (fastest(p, "llm_instant.py", items, repeats=repeats) for p in (OURS, PEERS))
    assert ours["means"] == theirs["means"]
    for case in ("no cache", "a cold cache", "all cached"):
        work = f"3 LLM systems × 5 seeds × {items:,} items, {case}"
        yield Row(work, ours[case], "mushin-py", theirs[case], goal)


def rows():
    yield from instant(5_000, goal=2, repeats=2)
    yield from instant(50, goal=None, repeats=2)
    yield from instant(50_000, goal=None, repeats=1)
    for kind in ("sync", "async"):
        figures = measure(OURS, "llm_waiting.py", kind, 300)
        work = f"4,500 {kind} LLM calls of 50 ms, 32 at a time"
        yield Row(work, figures["seconds"], "the ideal", figures["ideal"], goal=1 / 1.25)
