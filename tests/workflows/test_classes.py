import math
import random

import numpy as np
import pytest
import xarray as xr
from hydra.core.utils import JobStatus
from hydra_zen import builds, make_config

import mushin
from mushin import multirun, sweep
from mushin.core.errors import UsageError
from mushin.workflows import BaseWorkflow, MultiRunMetricsWorkflow, RobustnessCurve


def draw(scale):
    return scale * random.random()


class Seeded(MultiRunMetricsWorkflow):
    @staticmethod
    def pre_task(seed):
        random.seed(seed)

    @staticmethod
    def task(drawn):
        return {"drawn": drawn}


CONFIG = make_config(seed=0, scale=1, drawn=builds(draw, scale="${scale}"))


def test_pre_task_runs_before_the_arguments_are_instantiated():
    workflow = Seeded(CONFIG)
    assert workflow.run(seed=multirun([1, 2]), scale=10) is None
    expected = [10 * random.Random(seed).random() for seed in (1, 2)]
    assert workflow.metrics == {"drawn": expected}
    assert workflow.to_xarray().drawn.values.tolist() == expected
    assert [(cfg.seed, cfg.drawn.scale) for cfg in workflow.cfgs] == [(1, 10), (2, 10)]
    assert [job.overrides for job in workflow.jobs] == [["seed=1"], ["seed=2"]]
    assert [job.return_value["drawn"] for job in workflow.jobs] == expected
    assert workflow.working_dir.name.endswith("Seeded")


def test_pre_task_needs_no_config_and_is_part_of_the_code():
    class Other(Seeded):
        @staticmethod
        def pre_task(seed):
            random.seed(seed + 1)

    grid = {"seed": multirun([1]), "drawn": builds(draw, 1), "working_dir": "sweep", "resume": True}
    workflow = Seeded()
    workflow.run(**grid)
    assert workflow.metrics["drawn"] == [random.Random(1).random()]
    with pytest.raises(mushin.CodeChangedError):
        Other().run(**grid)


class Curves(MultiRunMetricsWorkflow):
    @staticmethod
    def task(rate):
        if rate < 0:
            raise ValueError("negative")
        return {"step": [10, 20], "loss": [rate, rate / 2], "scratch": 1, "kept": rate}

    def jobs_post_process(self):
        super().jobs_post_process()
        self.metrics["loss"] = [2 * each for each in self.metrics["loss"]]
        self.metrics["rate again"] = [cfg.rate for cfg in self.cfgs]
        del self.metrics["scratch"]


def test_post_processed_metrics_show_in_the_dataset_also_after_loading():
    workflow = Curves()
    with pytest.warns(UserWarning, match="1 cell of 3 failed"):
        workflow.run(rate=multirun([4, -1, 8]), on_error="nan")
    ds = workflow.to_xarray()
    assert set(ds.data_vars) == {"loss", "kept", "rate again"}
    np.testing.assert_array_equal(ds.loss.sel(step=20), [4, math.nan, 8])
    np.testing.assert_array_equal(ds["rate again"], [4, math.nan, 8])
    assert [job.status for job in workflow.jobs].count(JobStatus.FAILED) == 1
    loaded = Curves().load_from_dir(workflow.working_dir)
    xr.testing.assert_identical(loaded.to_xarray(), ds)
    assert loaded.failures == workflow.failures
    workflow.metrics["short"] = [1]
    with pytest.raises(UsageError, match="one for each of the 3 cells"):
        workflow.to_xarray()


def test_lists_are_made_on_demand_and_follow_the_last_run():
    workflow = sweep(lambda x: x).workflow_cls()
    workflow.run(x=multirun([1, 2]))
    before = workflow.to_xarray()
    assert not {"cfgs", "metrics", "jobs"} & vars(workflow).keys()
    assert (workflow.metrics, workflow.cfgs) == ({"score": [1, 2]}, [{"x": 1}, {"x": 2}])
    xr.testing.assert_identical(workflow.to_xarray(), before)
    workflow.run(x=3)
    assert (workflow.metrics, workflow.cfgs) == ({"score": [3]}, [{"x": 3}])


def test_workflow_cls_keeps_the_options_and_can_be_subclassed():
    @sweep(working_dir="here", config={"x": 5})
    def experiment(x):
        return x

    class Doubled(experiment.workflow_cls):
        def jobs_post_process(self):
            self.metrics["score"][0] *= 2

    workflow = Doubled()
    workflow.run()
    assert (workflow.to_xarray().score, workflow.working_dir.name) == (10, "here")
    experiment.options(notes="other").run()
    assert isinstance(experiment.workflow, experiment.workflow_cls)
    assert issubclass(experiment.workflow_cls, MultiRunMetricsWorkflow)
    assert experiment.workflow_cls.__name__ == "experiment"


def test_a_base_workflows_task_may_only_write_files():
    class Export(BaseWorkflow):
        @staticmethod
        def task(seed):
            (mushin.cell_dir() / "seed.txt").write_text(str(seed))

    workflow = Export()
    workflow.run(seed=multirun([4, 5]), workers=2)
    assert [open(f"{job.working_dir}/seed.txt").read() for job in workflow.jobs] == ["4", "5"]  # noqa: PTH123, SIM115


def test_a_task_that_is_missing_or_no_static_method_is_refused():
    class Method(BaseWorkflow):
        def task(self, seed): ...

    with pytest.raises(UsageError, match="must be a static method"):
        Method().run(seed=0)
    with pytest.raises(UsageError, match="has no task"):
        BaseWorkflow().run()
    with pytest.raises(UsageError, match="has not run yet"):
        Curves().to_xarray()


class Falling(RobustnessCurve):
    @staticmethod
    def task(epsilon, seed=0):
        return {"accuracy": 1 - epsilon + seed}


@pytest.mark.parametrize("epsilon", ["0.5,0,0.25", [0.5, 0, 0.25], np.linspace(0, 0.5, 3)])
def test_a_robustness_curve_rises_in_epsilon(epsilon):
    curve = Falling()
    curve.run(epsilon=epsilon)
    assert curve.to_xarray().accuracy.to_series().to_dict() == {0: 1, 0.25: 0.75, 0.5: 0.5}
    assert curve.to_xarray().epsilon.values.tolist() == [0, 0.25, 0.5]


def test_a_robustness_curve_is_drawn_against_epsilon(tmp_path):
    curve = Falling()
    curve.run(epsilon=[0.5, 0], seed=multirun([0, 2]))
    axes = curve.plot("accuracy", save_filename="curve.png")
    assert axes.lines[0].get_xydata().tolist() == [[0, 2], [0.5, 1.5]]
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert [line.get_ydata()[0] for line in curve.plot(group="seed").lines] == [1, 3]
    with pytest.raises(UsageError, match="takes numbers"):
        curve.run(epsilon=["small"])
