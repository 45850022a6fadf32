from hypothesis import given
from hypothesis import strategies as st

from mushin.store.curves import points_of, still_valid

LAST = 24


def training(start, stop, attempt):
    """Rows as a loop logs them: by batch, by epoch, and only now and then."""
    for step in range(start, stop):
        yield {"step": step, "loss": attempt}
        if step % 4 == 3:
            yield {"step": step + 1, "val": attempt}
            yield {"step": step // 4, "by_epoch": attempt}
        if (step + attempt) % 5 == 0:
            yield {"step": step, "record": attempt}


@given(st.lists(st.tuples(st.integers(0, LAST), st.integers(1, LAST)), min_size=1, max_size=4))
def test_after_any_kills_the_curves_are_those_of_the_steps_that_counted(attempts):
    held, trained_by, reached = [], {}, 0
    for attempt, (checkpoint, length) in enumerate([*attempts, (LAST, LAST)]):
        start = min(checkpoint, reached, LAST - 1)
        reached = min(start + length, LAST)
        rows = list(training(start, reached, attempt))
        held = still_valid(held, points_of(rows)) + rows
        trained_by |= dict.fromkeys(range(start, reached), attempt)
    counted = (row for step in range(LAST) for row in training(step, step + 1, trained_by[step]))
    assert points_of(held) == points_of(counted)
