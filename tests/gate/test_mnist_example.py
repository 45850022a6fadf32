import re
import shutil
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "mnist"
BENCHMARKS = "mnist/benchmarks/"


def test_the_life_cycle_with_real_training(project, monkeypatch):
    shutil.copytree(EXAMPLE, "mnist", ignore=shutil.ignore_patterns("outputs", ".*", "__*"))
    project.commit()
    assert "bench_mnist_mlp   .......... NEW   2 metrics × 2 steps" in project.gate(BENCHMARKS)
    first = project.commit()

    project.setenv("PYBENCH_MNIST_SGD", "1")
    report = project.gate(BENCHMARKS, "-v", code=1)
    assert "FAIL   2 metrics × 2 steps   4/4 slots flagged\n  meta-p=0.031" in report
    assert report.count("✗") == 4

    monkeypatch.delenv("PYBENCH_MNIST_SGD")
    project.setenv("PYBENCH_MNIST_WIDE", "1")
    report = project.gate(BENCHMARKS)
    assert "PASS   2 metrics × 2 steps   0/4 slots flagged\n  meta-p=1.000" in report
    assert "UPDATED" in project.gate("update", BENCHMARKS, "--yes")
    second = project.commit()

    _, narrow, wide = project.gate("show", "--history").splitlines()
    assert (narrow.split()[0], wide.split()[0]) == (first, second)
    before, after = (float(re.search(r"accuracy@1000: (\S+)", line)[1]) for line in (narrow, wide))
    assert 0.9 < before < after
