import shutil
import sys
from pathlib import Path

import pytest

from mushin.cli.gate import pybench

FIXTURES = Path(__file__).parent / "fixtures"


def test_the_first_run_saves_and_later_runs_judge_the_same_seeds(project):
    project.write_noisy()
    project.setenv("CALLS", "calls")
    assert "bench_a   .......... NEW   2 metrics × 2 steps   (baseline saved)" in project.gate()
    saved = project.baseline.read_bytes()
    assert "PASS   2 metrics × 2 steps   0/4 slots flagged" in project.gate()
    assert "5 of 5 seeds run, 0 changed" in project.out

    project.setenv("DROP", "0.02")
    assert "4/4 slots flagged\n  meta-p=0.031   5 of 5 seeds run, 5 changed" in project.gate(code=1)
    assert "✗" not in project.out
    assert project.gate("-v", code=1).count("✗") == 4
    assert "1 failed, 0 passed, 0 new" in project.out
    assert project.baseline.read_bytes() == saved
    assert (
        Path("calls").read_text().split()
        == list(map(str, project.stored()["bench_a"]["seeds"])) * 4
    )


def test_flags_override_the_rules(project):
    project.write_noisy()
    project.gate()
    project.setenv("DROP", "0.002")
    project.gate("--bench", "bench_a", code=1)
    project.gate("--min-effect", "0.01")
    project.gate("--tolerance", "0.01")
    assert "bench_a: With 5 seeds, no regression can reach" in project.gate("--alpha=0.01", code=2)
    assert "alpha must be" in project.gate("--alpha=5", code=2)


def test_a_baseline_of_pybench_is_used_as_it_is(project, monkeypatch):
    project.baseline.parent.mkdir()
    shutil.copy(FIXTURES / "pybench.jsonl", project.baseline)
    project.write("""
        import json, os

        def bench_a(s: int, /, *, n_seeds: int = 5) -> float:
            return min(s, 5) - float(os.environ.get("DROP", 0))

        def bench_x(seed, *, n_seeds=5, alpha=0.05, min_effect=None, workers=1):
            line = json.loads(open(".pybench/baselines.jsonl").readline())
            at = line["seeds"].index(seed)
            return [
                {"step": int(step), **{name: values[at] for name, values in metrics.items()}}
                for step, metrics in line["scores"].items()
            ]
    """)
    assert project.gate("--strict").count("5 of 5 seeds run, 0 changed") == 2
    project.setenv("DROP", "1")
    monkeypatch.setattr(sys, "argv", ["pybench", "benchmarks", "--yes"])
    assert pybench() == 1
    monkeypatch.setattr(sys, "argv", ["pybench", "nowhere"])
    assert pybench() == 2


def test_metrics_that_pybench_stored_as_step_or_seed_still_match(project):
    project.write("def bench_a(seed, *, n_seeds=5): return {'step': 9, 'seed': seed, 'f1': 0.5}")
    project.gate()
    project.baseline.write_text(project.baseline.read_text().replace("max:", ""))
    assert "0/3 slots flagged" in project.gate()


@pytest.mark.parametrize(
    ("drop", "flags", "code", "seeds"),
    [("0", [], 0, 15), ("0.02", [], 1, 10), ("-0.02", [], 0, 10), ("0", ["--all-seeds"], 0, 30)],
)
def test_seeds_that_cannot_change_the_verdict_are_not_run(project, drop, flags, code, seeds):
    project.write_noisy(n_seeds=30)
    project.gate()
    project.setenv("CALLS", "calls")
    project.setenv("DROP", drop)
    assert f"{seeds} of 30 seeds run" in project.gate(*flags, code=code)
    assert len(Path("calls").read_text().split()) == seeds


@pytest.mark.parametrize(("broken", "seeds"), [(4, 5), (3, 10), (4, 30)])
def test_collapsed_seeds_fail(project, broken, seeds):
    source = "def bench_a(seed, *, n_seeds={}): return 0.1 if seed in {} else 0.9 + seed % 7 / 1e3"
    project.write(source.format(seeds, []))
    project.gate()
    stored = project.stored()["bench_a"]["seeds"]
    project.write(source.format(seeds, stored[::-1][:: seeds // broken][:broken]))
    assert "seeds collapsed" in project.gate(code=1)


@pytest.mark.parametrize("bad", ["nan", "inf"])
def test_a_non_finite_score_fails_and_is_never_saved(project, bad):
    project.write_noisy()
    project.setenv("DROP", bad)
    assert "A baseline cannot hold NaN or inf" in project.gate(code=2)
    assert not project.baseline.exists()
    project.setenv("DROP", "0")
    project.gate()
    saved = project.baseline.read_bytes()
    project.setenv("DROP", bad)
    assert "gave NaN or inf" in project.gate("-v", "--json", code=1)
    project.gate("--min-effect", "0.5", code=1)
    project.gate("update", "--yes", code=2)
    assert project.baseline.read_bytes() == saved


def test_a_nan_that_pybench_saved_is_named_and_can_be_replaced(project):
    project.write("def bench_a(seed, *, n_seeds=5): return 0.5")
    project.gate()
    project.baseline.write_text(project.baseline.read_text().replace("[0.5", "[NaN"))
    assert "holds NaN or inf: score@0 (seed" in project.gate(code=2)
    project.gate("update", "--yes")
    project.gate()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("sys.exit(0)", "sys.exit(0)"),
        ("return None", "returned None"),
        ("return 'good'", "nothing to judge"),
    ],
)
def test_a_broken_benchmark_is_an_error_and_the_others_run(project, body, message):
    project.write(f"import sys\ndef bench_0(seed):\n    {body}")
    project.write_noisy()
    report = project.gate(code=2)
    assert "bench_0   .......... ERROR" in report
    assert message in report
    assert "resume" not in report
    assert "0 failed, 0 passed, 1 new, 1 error" in report
    assert list(project.stored()) == ["bench_a"]


def test_a_vanished_benchmark_is_an_error_until_it_is_removed(project):
    project.write_noisy()
    project.write_noisy(name="bench_b")
    project.gate()
    Path("benchmarks/bench_b.py").unlink()
    for arguments in [[], ["benchmarks"], ["update", "--yes"]]:
        assert "bench_b   .......... ERROR   It has a baseline" in project.gate(*arguments, code=2)
    assert "`mushin gate update --bench bench_b`" in project.out
    project.gate("--bench", "bench_a")
    project.gate("benchmarks/bench_a.py")
    assert "REMOVED" in project.gate("update", "--bench", "bench_b", typed="y\n")
    assert list(project.stored()) == ["bench_a"]
    project.gate()


def test_one_folder_of_several_is_only_a_part(project):
    for name in ("text", "vision"):
        project.write(f"def bench_{name}(seed, *, n_seeds=5): return 1", f"benchmarks/{name}/b.py")
    project.gate()
    assert "0 failed, 1 passed" in project.gate("benchmarks/text")
    project.gate("update", "benchmarks/text", "--bench", "bench_vision", "--yes", code=2)
    assert len(project.stored()) == 2


def test_a_vanished_slot_is_an_error_and_an_added_one_is_reported(project):
    source = "def bench_a(seed, *, n_seeds=5): return {}".format
    project.write(source({"f1": 0.5, "recall": 0.5}))
    project.gate()
    project.write(source({"f1": 0.5}))
    assert "lacks: recall@0. If that is meant, run `mushin gate update" in project.gate(code=2)
    project.write(source({"f1": 0.5, "recall": 0.4, "auc": 0.9}))
    assert "Not judged (new since the baseline): auc@0." in project.gate(code=1)
    assert "1/2 slots flagged" in project.out


def test_a_loss_needs_a_direction_before_more_seeds_run(project):
    source = "def bench_a(seed, *, n_seeds=5):\n    print('trained')\n    return {}".format
    project.write(source({"loss": 0.5}))
    assert "'min:loss' if lower is better, or 'max:loss'" in project.gate(code=2)
    assert project.out.count("trained") == 1

    project.write(source({"min:loss": 0.5}))
    project.gate()
    project.baseline.write_text(project.baseline.read_text().replace("min:", ""))
    project.write(source({"min:loss": 0.6}))
    project.gate(code=1)


@pytest.mark.parametrize("how", ["flag", "environment"])
def test_a_strict_run_saves_nothing(project, how):
    project.write_noisy()
    project.setenv("CI", "true" if how == "environment" else "false")
    flags = ["--strict"] if how == "flag" else []
    assert "bench_a   .......... ERROR   It has no baseline" in project.gate(*flags, code=2)
    assert not project.baseline.parent.exists()
    project.gate("--no-strict")
    project.gate(*flags)


def test_a_damaged_baseline_stops_every_command(project):
    project.write_noisy()
    project.write("\n<<<<<<< HEAD\n", "my file.jsonl")
    for command in [[], ["update", "--yes"], ["show"]]:
        report = project.gate(*command, "--baseline", "my file.jsonl", code=2)
        assert "my file.jsonl, line 2: git's conflict markers" in report
    assert Path("my file.jsonl").read_text() == "\n<<<<<<< HEAD\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [("n_seeds=4", "at least 5 seeds"), ("n_seeds=10**9", "to 5,000"), ("alpha=0", "alpha")],
)
def test_bad_settings_are_refused_before_anything_runs(project, settings, message):
    project.write(f"def bench_a(seed): print('trained')\ndef bench_b(seed, *, {settings}): ...")
    assert message in project.gate(code=2)
    assert "trained" not in project.out


def test_a_baseline_that_could_not_be_saved_is_refused_before_anything_runs(project):
    project.write("def bench_a(seed): print('trained')")
    for flag in ("--baseline", "--json"):
        project.gate(flag, "benchmarks/bench.py/file", code=2)
        assert "trained" not in project.out


def test_a_dirty_tree_is_asked_about(project):
    project.write_noisy()
    commit = project.commit()
    project.write("", "notes.txt")
    for answer in ("", "n\n"):
        assert "Declined, so nothing was run or saved for bench_a" in project.gate(
            code=2, typed=answer
        )
    assert not project.baseline.exists()
    assert "uncommitted changes" in project.gate(typed="Y\n")
    line = project.stored()["bench_a"]
    assert (line["git_commit"], line["git_dirty"]) == (commit, True)


def test_the_gate_leaves_only_its_baseline_which_does_not_count_as_dirt(project, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    project.write_noisy()
    project.write_noisy(name="bench_b")
    project.commit()
    project.gate("--bench", "bench_a", "--workers", "2")
    project.gate()
    assert project.stored()["bench_b"]["git_dirty"] is False
    assert project.git("status", "--short", "-uall", "--ignored") == f"?? {project.baseline}"


def test_update_asks_keeps_the_seeds_and_prints_what_moved(project):
    project.write("def bench_a(seed, *, n_seeds=5): return {'f1': 0.5, 'min:loss': 2, 'old': 1}")
    project.gate()
    before = project.baseline.read_text().replace('"timestamp": "2', '"timestamp": "1')
    project.baseline.write_text(before)
    assert "Replace the baseline of bench_a?" in project.gate("update", code=2)
    assert "nothing moved" in project.gate("update", "--yes")
    assert project.baseline.read_text() == before

    seeds = project.stored()["bench_a"]["seeds"]
    project.write("def bench_a(seed, *, n_seeds=5): return {'f1': 0.5, 'min:loss': 1, 'new': 1}")
    table = [line.split() for line in project.gate("update", typed="yes\n").splitlines()[2:5]]
    assert table == [
        ["min:loss", "0", "2.000±0", "1.000±0", "+50.0%"],
        ["new", "0", "1.000±0", "added"],
        ["old", "0", "1.000±0", "removed"],
    ]
    assert project.stored()["bench_a"]["seeds"] == seeds
    project.gate("update", "--yes", "--n-seeds", "6")
    assert len(set(project.stored()["bench_a"]["seeds"]) - set(seeds)) == 6


def test_an_edited_n_seeds_is_said_with_the_command_that_applies_it(project):
    project.write_noisy()
    project.gate("benchmarks")
    seeds = project.stored()["bench_a"]["seeds"]
    project.write_noisy(n_seeds=8)
    report = project.gate("benchmarks")
    assert "n_seeds is 8, but the baseline has 5 seeds" in report
    project.gate(*report.split("`")[1].split()[2:], "--yes")
    assert project.stored()["bench_a"]["seeds"][:5] == seeds
    assert "8 of 8 seeds run" in project.gate()
    assert "n_seeds" not in project.out


def test_a_metric_with_a_word_for_one_seed_is_not_left_out_of_the_baseline(project):
    project.write("""
        def bench_a(seed, *, n_seeds=30):
            return {"size": 1, "accuracy": 0.9 if seed % 2 else "diverged"}
    """)
    assert "accuracy" in project.gate(code=2)
    assert not project.baseline.exists()
