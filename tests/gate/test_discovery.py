import sys
from pathlib import Path

import pytest


def score(project, name):
    return project.stored()[name]["scores"]["0"]["score"][0]


def test_nothing_to_run_is_an_error(project):
    assert "There is no benchmarks" in project.gate(code=2)
    project.write("def helper(): ...")
    assert "There is no benchmark in benchmarks" in project.gate(code=2)
    project.write_noisy()
    assert "Did you mean 'bench_a'?" in project.gate("--bench", "bench_A", code=2)


def test_a_name_that_two_files_define_is_refused(project):
    project.write("def bench_a(seed): return 1")
    project.write_noisy()
    assert "both benchmarks/bench.py and benchmarks/bench_a.py" in project.gate(code=2)


def test_imports_scripts_and_checkpoints_are_no_benchmarks(project):
    project.write_noisy()
    project.write("from bench_a import bench_a\nbench_size = 3")
    project.write("raise SystemExit('a script')", "benchmarks/download.py")
    project.write("def bench_a(seed): ...", "benchmarks/.ipynb_checkpoints/bench_a-checkpoint.py")
    assert "0 failed, 0 passed, 1 new" in project.gate()


@pytest.mark.parametrize("mistake", ["import nowhere", "def (", "raise SystemExit(0)"])
def test_a_file_that_does_not_import_is_an_error_and_the_others_run(project, mistake):
    project.write_noisy()
    project.write("def bench_b(seed, *, n_seeds=5): return 1")
    project.gate()
    project.write(f"def bench_b(seed): return 1\n{mistake}")
    report = project.gate(code=2)
    assert "benchmarks/bench.py   .......... ERROR" in report
    assert 'bench.py", line 2' in report
    assert "1 passed, 0 new, 1 error" in report
    project.gate("--bench", "bench_a")
    project.gate("update", "--bench", "bench_b", "--yes", code=2)
    assert len(project.stored()) == 2


@pytest.mark.parametrize("workers", ["1", "2"])
def test_each_folder_gets_its_own_siblings_and_the_project(project, workers):
    project.write("TENS = 10", "gate_test_flat.py")
    project.write("HUNDREDS = 100", "src/gate_test_package/__init__.py")
    for number in (1, 2):
        project.write(f"ONES = {number}", f"benchmarks/{number}/helpers.py")
        source = f"""
            from gate_test_flat import TENS
            from gate_test_package import HUNDREDS

            def bench_{number}(seed, *, n_seeds=5):
                from helpers import ONES
                return HUNDREDS + TENS + ONES
        """
        project.write(source, f"benchmarks/{number}/run.py")
    path = sys.path[:]
    project.gate("--workers", workers)
    assert (score(project, "bench_1"), score(project, "bench_2")) == (111, 112)
    assert sys.path == path


def test_a_package_of_benchmarks_can_import_relatively(project):
    project.write("", "benchmarks/__init__.py")
    project.write("VALUE = 7", "benchmarks/shared.py")
    project.write("from .shared import VALUE\ndef bench_a(seed, *, n_seeds=5): return VALUE")
    project.gate()
    assert score(project, "bench_a") == 7


@pytest.mark.parametrize("name", ["statistics", "colorsys", "v1.2 final"])
def test_a_file_may_have_any_name(project, name):
    source = """
        from __future__ import annotations
        import colorsys, dataclasses, statistics

        @dataclasses.dataclass
        class Settings:
            value: int = 3

        def bench_a(seed, *, n_seeds=5):
            return statistics.mean([Settings().value, colorsys.ONE_THIRD * 3])
    """
    project.write(source, f"benchmarks/{name}.py")
    project.gate(str(Path("benchmarks", f"{name}.py")))
    assert score(project, "bench_a") == 2


def test_a_file_that_changes_directory_does_not_move_the_baseline(project):
    project.write("import os\nos.chdir('benchmarks')\ndef bench_a(seed, *, n_seeds=5): return 1")
    project.gate()
    assert "PASS" in project.gate()


def test_a_sweep_is_run_with_its_configs_and_overrides(project):
    project.write("base: 3\n", "benchmarks/conf/main.yaml")
    project.write(
        """
        import mushin

        @mushin.sweep(config_path="conf", config_name="main", overrides=["scale=10"])
        def bench_a(seed, base=0, scale=1):
            return base * scale
        """
    )
    project.gate("--yes")
    assert set(project.stored()["bench_a"]["scores"]["0"]["score"]) == {30}
