from pathlib import Path

SOURCE = "def bench_{}(seed, *, n_seeds=5): return {}".format


def test_show_prints_what_is_stored(project):
    assert "There are no baselines" in project.gate("show", code=2)
    fixture = str(Path(__file__).parent / "fixtures" / "pybench.jsonl")
    lines = project.gate("show", "--baseline", fixture, "--bench", "bench_x").splitlines()
    assert lines[0] == "bench_x   5 seeds   abc1234   2026-01-31T12:00:00Z"
    assert lines[2].split() == ["accuracy", "200", "0.9140±0.011"]
    assert len(lines) == 5
    assert "Did you mean" in project.gate("show", "--baseline", fixture, "--bench", "bench", code=2)


def test_history_needs_git(project):
    assert "no git repository" in project.gate("show", "--history", code=2)


def test_history_lists_the_commits_that_changed_each_baseline(project, monkeypatch):
    def save(name, score):
        project.write(SOURCE(name, score), f"benchmarks/{name}.py")
        project.gate("update", "--yes")

    save("a", 1)
    first = project.commit()
    save("b", 5)
    second = project.commit()
    whole = project.baseline.read_text()
    project.baseline.write_text(f"<<<<<<< HEAD\n{whole}")
    broken = project.commit()
    project.baseline.write_text(whole)
    save("a", 2)
    third = project.commit()
    save("b", 6)

    monkeypatch.chdir("benchmarks")
    report = project.gate("show", "--history", "--baseline", f"../{project.baseline}")
    *lines, last = (line.split() for line in report.splitlines())
    assert [(words[0], words[-1]) for words in lines] == [
        ("bench_a", "bench_a"),
        (first, "1.000"),
        (third, "2.000"),
        ("bench_b", "bench_b"),
        (second, "5.000"),
        ("not", "6.000"),
    ]
    assert last[-1] == f"{broken}."
