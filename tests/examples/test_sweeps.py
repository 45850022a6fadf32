import runpy
from pathlib import Path

import pytest

from mushin import multirun

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "mnist")
    return lambda name, run_name=None: runpy.run_path(str(EXAMPLES / name), run_name=run_name)


def test_a_larger_rate_learns_more(example):
    accuracy = example("sweep_to_dataset.py", "__main__")["ds"]["accuracy"].mean("seed")
    assert accuracy.sel(lr=0.01) < 0.8 < accuracy.sel(lr=1.0)


def test_scikit_learn_classifies_its_digits(example):
    accuracy = example("sklearn_sweep.py", "__main__")["ds"]["accuracy"]
    assert accuracy.shape == (3, 5)
    assert accuracy.min() > 0.9


def test_mnist_trains_from_the_shipped_groups(example):
    experiment = example("mnist/train.py")["experiment"]
    ds = experiment.main(argv=["model=small", "method=sgd", "seed=0,1", "steps=100"])
    assert ds["test_accuracy"].sel(step=100).min() > 0.8


@pytest.mark.parametrize("launcher", ["basic", "local", "slurm", "slurm_gpu"])
def test_every_shipped_option_can_be_planned(example, launcher):
    groups = ["model=glob(*)", "method=glob(*)", "data=glob(*)", f"hydra/launcher={launcher}"]
    planned = example("mnist/train.py")["experiment"].workflow_cls()._plan({"overrides": groups})
    assert planned.plan.grid.shape == (3, 3, 2)
    expected = {"basic": None, "local": "joblib"}.get(launcher, "submitit_slurm")
    assert planned.options.launcher == expected


def test_the_attack_hurts_more_than_noise(example):
    names = example("mnist/robustness.py")
    curve = names["Robustness"]()
    attacks = multirun([names["gradient_sign"], names["random_sign"]])
    curve.run(epsilon=[0, 0.1], attack=attacks, seed=0)
    (clean, _), (attacked, noisy) = curve.to_xarray()["accuracy"].values
    assert attacked < 0.4 < 0.8 < noisy <= clean
