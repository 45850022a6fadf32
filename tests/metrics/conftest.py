import pytest

from mushin.benchmark import evaluate


@pytest.fixture
def score():
    """Score ready-made outputs, in batches with a short last one."""

    def score(task, outputs, targets, /, batch_size=7, **settings):
        data = (outputs, targets)
        scores = evaluate({"m": lambda x: x}, data, task, batch_size=batch_size, **settings)
        return {name: values.item() for name, values in scores.items()}

    return score
