import json
import shutil
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import mushin
from mushin.benchmark import IncompleteSweepError, Study
from mushin.core.errors import CodeChangedError, UsageError

X = np.linspace(0, 1, 20)
QUICK = {"task": "regression", "metrics": ["mae"], "working_dir": "study"}
OFFSET = 0
SHIFTS = [[0, 1, 4], [10, 12, 16]]


def log(event):
    with Path("events").open("a") as file:
        file.write(f"{event}\n")


def events():
    """What happened since the last look."""
    Path("events").touch()
    happened = Path("events").read_text().split()
    Path("events").unlink()
    return {event: happened.count(event) for event in happened}


def train(seed, row=0, name=None):
    log("train")
    path = Path(name) if name else mushin.cell_dir() / "model.txt"
    path.write_text(str(SHIFTS[row][seed]))
    return path


def load(path):
    log("load")
    if Path("broken").exists():
        raise OSError("The disk is away.")
    shift = float(Path(path).read_text())
    return lambda x: x + shift


def study(seeds=3, data=(X, X), name=None, **options):
    methods = {"near": partial(train, name=name), "far": partial(train, row=1, name=name)}
    return Study(methods, load, seeds, data, **QUICK | options)


def assert_right(result):
    np.testing.assert_allclose(result.data["mae"], SHIFTS)


def test_trains_evaluates_and_compares():
    result = study(test="welch").run()
    assert_right(result)
    assert result.comparisons["better"].item() == "near"
    assert Path(result.data["checkpoint"][1, 2].item()).read_text() == "16"
    assert_right(mushin.compare(mushin.load("study")))


def test_a_resume_repeats_nothing_and_new_seeds_cost_only_their_own():
    study(seeds=2).run()
    assert events() == {"train": 4, "load": 4}
    study(seeds=2).run(resume=True)
    assert events() == {}
    assert_right(study().run(resume=True))
    assert events() == {"train": 2, "load": 2}
    study().run()
    assert events() == {"train": 6, "load": 6}


def test_new_data_or_metrics_are_evaluated_without_training():
    study().run()
    events()
    result = study(data=(X, X - 1), metrics=["mae", "mse"]).run(resume=True)
    assert events() == {"load": 6}
    np.testing.assert_allclose(result.data["mae"], np.add(SHIFTS, 1))


def test_a_crash_in_the_evaluation_does_not_cost_the_training():
    Path("broken").touch()
    failing = study(on_error="nan")
    with pytest.warns(UserWarning, match="failed"), pytest.raises(IncompleteSweepError):
        failing.run()
    assert len(failing.workflow.failures) == 6
    Path("broken").unlink()
    events()
    assert_right(failing.run(resume=True))
    assert events() == {"load": 6}


def test_a_failed_training_can_be_left_out():
    some = study(seeds=4, on_error="nan")  # There is no shift for the fourth seed.
    with pytest.warns(UserWarning, match="failed"), pytest.raises(IncompleteSweepError):
        some.run()
    np.testing.assert_allclose(some.dataset["mae"][:, :3], SHIFTS)
    with pytest.warns(UserWarning, match="failed"):
        result = some.run(resume=True, allow_incomplete=True)
    assert list(result.summary()["n"]) == [3, 3]


def test_changed_training_code_is_never_reused(monkeypatch):
    study().run()
    monkeypatch.setitem(globals(), "SHIFTS", [[1, 2, 4], [20, 22, 26]])
    with pytest.raises(CodeChangedError, match="SHIFTS"):
        study().run(resume=True)
    assert_right(study().run(resume=True, on_code_change="rerun"))
    monkeypatch.setitem(globals(), "SHIFTS", [[1, 3, 4], [30, 32, 36]])
    assert_right(study(metrics=["mae", "mse"]).run(resume=True))


def test_changed_evaluation_code_costs_no_training(monkeypatch):
    def run(**options):
        return study(metrics={"offset": lambda outputs, _: outputs[0] + OFFSET}).run(**options)

    run()
    events()
    monkeypatch.setitem(globals(), "OFFSET", 1)
    result = run(resume=True, on_code_change="rerun")
    assert events() == {"load": 6}
    np.testing.assert_allclose(result.data["offset"], np.add(SHIFTS, 1))


def test_one_path_for_all_seeds_still_scores_each_model():
    with pytest.warns(UserWarning, match="only the last is kept"):
        assert_right(study(name="model.txt").run())
    with pytest.warns(UserWarning, match="only the last is kept"):
        assert_right(study(name="model.txt", metrics=["mae", "mse"]).run(resume=True))


def test_one_path_that_is_not_rewritten_is_refused():
    def lazy(seed):
        return "model.txt" if Path("model.txt").exists() else train(seed, name="model.txt")

    refused = Study({"lazy": lazy}, load, 3, (X, X), on_error="nan", **QUICK)
    for resume in (False, True):
        with pytest.raises(UsageError, match="one model would count as two"):
            refused.run(resume=resume)


def test_one_folder_in_which_only_the_logs_change_is_refused():
    def lazy(seed):
        Path("run").mkdir(exist_ok=True)
        Path(f"run/{seed}.log").write_text("done")
        if not Path("run/model.txt").exists():
            train(seed, name="run/model.txt")
        return "run"

    with pytest.raises(UsageError, match="one model may count as all"):
        Study({"lazy": lazy}, lambda run: load(f"{run}/model.txt"), 3, (X, X), **QUICK).run()


def test_workers_need_a_path_each():
    assert_right(study(workers=2).run())
    shared = study(name="model.txt", working_dir="shared", on_error="nan")
    with pytest.raises(UsageError, match="both have the checkpoint"):
        shared.run(workers=2)


def test_a_generator_serves_every_model():
    assert_right(study(data=((x, x) for x in np.split(X, 4))).run())


def test_models_are_loaded_one_at_a_time():
    class Model:
        def __init__(self, path):
            assert not alive
            self.cycle, self.predict = self, load(path)
            alive.add(self)

    alive = weakref.WeakSet()
    Study({"near": train}, Model, 3, (X, X), **QUICK).run()
    assert events()["load"] == 3


def test_training_can_resume_from_its_own_checkpoint():
    def interrupted(seed, mushin_resume):
        if not mushin_resume.is_resume:
            raise KeyboardInterrupt
        return train(seed)

    resumable = Study({"near": interrupted}, load, [2], (X, X), **QUICK)
    with pytest.raises(KeyboardInterrupt):
        resumable.run()
    assert resumable.run(resume=True).data["mae"] == 4


def test_a_dry_run_runs_nothing(capsys):
    assert study().run(dry_run=True) is None
    assert "6 would run" in capsys.readouterr().out
    assert events() == {}


def test_checkpoints_in_unequal_numbers_and_one_that_is_replaced():
    paths = {"near": [train(s, 0, f"n{s}") for s in range(3)], "far": [train(0, 1, "f0")]}
    given = Study.from_checkpoints(paths, {"near": load, "far": load}, (X, X), **QUICK)
    assert list(given.run().summary()["n"]) == [3, 1]
    events()
    Path("f0").write_text("7")
    assert given.run(resume=True).data["mae"][1, 0] == pytest.approx(7)
    assert events() == {"load": 1}


def test_one_checkpoint_listed_twice_is_refused():
    train(0, name="model")
    with pytest.raises(UsageError, match="count as two"):
        Study.from_checkpoints({"a": ["model", "./model"]}, load, (X, X), **QUICK).run()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "welsh"}, "welch"),
        ({"worker": 2}, "Did you mean 'workers'"),
        ({"metrics": ["mea"]}, "no metric 'mea'"),
        ({"seeds": [1, 1]}, "distinct"),
        ({"data": None}, "no data"),
        ({"data": (X, X[1:])}, "19 targets"),
    ],
)
def test_mistakes_are_refused_before_training(options, message):
    with pytest.raises(UsageError, match=message):
        study(**options)


def test_a_training_function_must_return_a_path():
    with pytest.raises(UsageError, match="return its path"):
        Study({"a": lambda seed: None}, load, 3, (X, X), **QUICK).run()


def test_a_note_of_the_first_format_is_read():
    from mushin.benchmark.checkpoints import _intact

    shutil.copytree(Path(__file__).with_name("trained_format_1"), "trained")
    Path("model.txt").write_text("4")
    [note] = Path("trained").iterdir()
    found = _intact(Path("trained"), note.name[:16], json.loads(note.read_text())["code"])
    assert (found.cell, found.path) == ("method='near', seed=2", "model.txt")
