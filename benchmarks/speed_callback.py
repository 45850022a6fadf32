"""What `MetricsCallback` adds to one cell of the MNIST example's training."""

from harness import OURS, Row, measure

WITHIN_FIVE_PERCENT = 1 / 1.05

WAYS = {
    "example": "the example's `train`, its curves logged",
    "loop": "a Python loop, every step logged",
    "scan": "logged every 50 steps inside a `scan` jitted once",
    "scan_each_step": "logged every step inside a `scan` jitted once",
    "scan_in_the_task": "logged every 50 steps inside a `scan` that each cell defines",
}


def rows():
    for way, work in WAYS.items():
        seconds = measure(OURS, "callback_mnist.py", way)
        yield Row(
            f"MetricsCallback on MNIST: {work}",
            seconds["with"],
            "the same cell without it",
            seconds["without"],
            WITHIN_FIVE_PERCENT,
        )
