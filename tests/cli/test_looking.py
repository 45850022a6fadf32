"""`mushin ls`, `show` and `diff`."""

import io
import json
import os
import re
import time
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest

from mushin import load, multirun, save, sweep
from mushin.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:.*failed, with NaN")


def train(method, lr, seed, epochs=3):
    if (method, lr) == ("sgd", 0.1) and seed:
        raise FloatingPointError(f"overflow at seed {seed} \x1b[2J")
    slope = lr * len(method)
    return [{"step": s, "loss": 2 - slope * s + seed / 100} for s in range(epochs)]


def run(folder="outputs/a", **more):
    grid = {"method": multirun(["sgd", "adam"]), "lr": multirun([0.01, 0.1])}
    grid |= {"seed": multirun(range(3))} | more
    return sweep(train).run(working_dir=folder, on_error="nan", **grid)


@pytest.fixture
def mushin(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def command(*argv, code=0):
        capsys.readouterr()
        assert main(argv) == code
        printed = capsys.readouterr()
        assert "\x1b" not in printed.out + printed.err
        return printed.err if code == 2 else printed.out

    return command


def test_ls_shows_date_grid_progress_and_tags(mushin):
    before = time.strftime("%Y-%m-%d")
    run(tags=["paper"], notes="first\x1b[2J try")
    run("outputs/b", seed=0)
    _, _, first, second = mushin("ls").splitlines()
    assert first.startswith((before, time.strftime("%Y-%m-%d")))
    for part in ("outputs/a", "method(2) × lr(2) × seed(3)", "10/12, 2 failed", "paper"):
        assert part in first
    assert "outputs/b" in second
    assert "outputs/b" not in mushin("ls", "--tag", "paper")
    assert "newest 1 of 2" in mushin("ls", "-n", "1")
    assert json.loads(mushin("ls", "outputs/b", "--json"))[0]["fixed"] == {"seed": 0, "epochs": 3}
    assert "no sweep tagged x" in mushin("ls", "--tag", "x")


def test_ls_takes_two_lines_a_sweep_in_a_narrow_terminal(mushin, monkeypatch):
    run(tags=["paper"])
    monkeypatch.setenv("COLUMNS", "70")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    lines = mushin("ls").splitlines()
    assert max(map(len, lines)) <= 70
    assert lines[3] == "  train  method(2) × lr(2) × seed(3)  paper"


def test_show_sorts_with_the_best_first_and_groups_failures(mushin):
    run()
    text = mushin("show", "outputs/a", "--sort", "loss")
    rows = [line.split()[:2] for line in text.splitlines() if line.startswith(("sgd", "adam"))]
    assert rows == [["adam", "0.1"], ["sgd", "0.1"], ["adam", "0.01"], ["sgd", "0.01"]]
    assert "10 of 12 completed, 2 failed" in text
    assert "2 cells failed: method='sgd', lr=0.1, seed=1; method='sgd', lr=0.1, seed=2" in text
    assert text.count("Traceback") == 1
    assert "in train" in text
    assert "overflow at seed 2" in mushin("show", "outputs/a", "--failures")


def test_json_and_csv_have_every_digit(mushin):
    final = run()["loss"].isel(step=-1)
    table = pd.read_csv(io.StringIO(mushin("show", "outputs/a", "--csv")))
    np.testing.assert_allclose(table["loss_mean"], final.mean("seed").values.ravel(), rtol=1e-14)
    assert table["failed"].tolist() == [0, 2, 0, 0]
    report = json.loads(mushin("show", "outputs/a", "--json"))
    assert report["rows"][1] == {
        "params": {"method": "sgd", "lr": 0.1},
        **{"completed": 1, "failed": 2, "missing": 0},
        "results": {"loss": {"mean": final.values[0, 1, 0], "std": None, "n": 1, "not_finite": 0}},
    }
    assert len(report["failures"][0]["examples"]) == 2
    each = pd.read_csv(io.StringIO(mushin("show", "outputs/a", "--csv", "--over", "none")))
    np.testing.assert_allclose(each["loss"], final.values.ravel(), rtol=1e-14)


def test_odd_labels_stay_text_in_csv_and_json(mushin):
    labels = ["=cmd()", 'a,"b"', None, "1", 1, float("inf"), "\x9b2J"]
    sweep(lambda x: {'q"': np.inf, "note": "@x"}).run(x=multirun(labels), working_dir="a")
    table = pd.read_csv(io.StringIO(mushin("show", "a", "--csv")), keep_default_na=False)
    assert table["x"].is_unique
    assert not any(text.startswith(("=", "@")) for text in [*table["x"], *table["note"]])
    text = mushin("show", "a", "--json")
    rows = json.loads(text, parse_constant=pytest.fail)["rows"]
    assert text.isascii()
    assert [row["params"]["x"] for row in rows] == [*labels[:5], "inf", labels[6]]
    assert rows[0]["results"]['q"']["not_finite"] == 1


@pytest.mark.parametrize("path", ["outputs/a", "a.nc"])
def test_where_narrows_the_rows_and_the_failures(mushin, path):
    save(run(), "a.nc")
    where = ["--where", "lr=1e-1", "--where", "seed=2", "--where", "seed=0"]
    report = json.loads(mushin("show", path, "--json", "--at", "1", *where))
    assert [row["results"]["loss"]["mean"] for row in report["rows"]] == pytest.approx([1.7, 1.61])
    assert [each["params"]["seed"] for each in report["failures"][0]["examples"]] == [2]
    assert "Traceback" not in mushin("show", path, "--where", "method=adam")


def test_a_folder_with_several_sweeps_is_explained_in_the_commands_own_words(mushin):
    run(epochs=2)
    run(epochs=4)
    assert "outputs/a --run 1" in mushin("ls")
    message = mushin("show", "outputs/a", code=2)
    assert "--run 2: train" in message
    assert "load(" not in message
    assert "epochs=2" in mushin("show", "outputs/a", "--run", "1")
    assert "epochs=4" in mushin("show", "outputs/a", "--where", "epochs=4", "--where", "lr=0.1")
    assert "--where does not" in mushin("show", "outputs/a", "--where", "epochs=5", code=2)
    assert "has epochs=2" in mushin("show", "outputs/a", "--run=1", "--where=epochs=4", code=2)
    assert "--run-b 1: train" in mushin("diff", "outputs/a", "--run-a", "1", code=2)
    changes = mushin("diff", "outputs/a", "--run-a=1", "--where-b=epochs=4", "--json")
    assert json.loads(changes)["config"] == {"epochs": {"a": 2, "b": 4}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "There is no nowhere"),
        (["outputs"], "The newest below it is"),
        (["outputs/a", "--sort", "los"], "Did you mean 'loss'?"),
        (["outputs/a", "--where", "methods=sgd"], "Did you mean 'method'?"),
        (["outputs/a", "--where", "method=adm"], "Did you mean 'adam'?"),
        (["outputs/a", "--where", "method"], "NAME=VALUE"),
        (["outputs/a", "--over", "sed"], "--over"),
        (["outputs/a", "--at", "last"], "--at 'last' is not known"),
        (["outputs/a", "--at", "7"], "no single step"),
        (["outputs/a", "--run", "9"], "--run '9' does not name one run"),
        (["outputs/a", "--plot", "a.xyz"], "Cannot write a.xyz"),
        (["outputs/a", "--plot", "outputs/a"], "is the input"),
    ],
)
def test_mistakes_are_named(mushin, arguments, message):
    run()
    assert message in mushin("show", *arguments, code=2)


@pytest.mark.parametrize("more", [[], ["--over", "none"], ["--x", "lr", "--sort", "loss"]])
def test_plot(mushin, more):
    run()
    mushin("show", "outputs/a", "--plot", "figures/a.png", *more)
    pixels = matplotlib.image.imread("figures/a.png")[..., :3]
    assert (np.ptp(pixels, axis=-1) > 0.3).sum() > 500  # Coloured lines.


def test_diff_exits_with_1_only_when_asked(mushin):
    run()
    run("outputs/b", epochs=4)
    assert "B − A" in mushin("diff", "outputs/a", "outputs/b")
    mushin("diff", "outputs/a", "outputs/b", "--exit-code", code=1)
    mushin("diff", "outputs/a", "outputs/a", "--exit-code")
    methods = ["--where-a=method=sgd", "--where-b=method=adam", "--where=lr=0.01"]
    [row] = json.loads(mushin("diff", "outputs/a", *methods, "--json"))["results"]
    assert row["difference"] == pytest.approx(-0.02)


def test_a_damaged_record_is_a_plain_warning(capsys):
    run()
    [journal] = Path("outputs/a").glob("runs/*/*.jsonl")
    journal.write_bytes(b"x" + journal.read_bytes())
    assert main(["show", "outputs/a"]) == 0
    printed = capsys.readouterr()
    assert printed.err.startswith("warning: ")
    assert "1 missing" in printed.out


def test_a_closed_pipe_is_no_error(project):
    run()
    reading, writing = os.pipe()
    os.close(reading)
    assert project.run("-m", "mushin", "ls", stdout=writing).stderr == ""
    os.close(writing)


SLOW = """
    import time, mushin
    from mushin import MetricsCallback

    def train(seed):
        metrics = MetricsCallback()
        for step in range(3):
            metrics.log(step, loss=10.0 * seed - step, accuracy=0.5)
        while seed == 1:
            metrics.log(3, loss=7.0)
            time.sleep(0.05)
        return metrics

    mushin.sweep(train).run(seed=mushin.multirun(range(3)), working_dir="outputs/a")
"""


def test_a_running_sweep_and_then_a_killed_one(mushin, project):
    project.write("slow.py", SLOW)
    process = project.start("slow.py")
    project.wait_until(lambda: any(Path("outputs/a").glob("runs/*/plan.json")))
    project.wait_until(lambda: load("outputs/a").sizes.get("step") == 4)
    assert "running" in mushin("ls")
    report = json.loads(mushin("show", "outputs/a", "--json"))
    assert report["cells"] == {"completed": 1, "failed": 0, "missing": 2}
    assert report["rows"][0]["results"]["loss"]["mean"] == -2
    assert report["unfinished"] == [
        {
            "params": {"seed": 1},
            "status": "missing",
            "step": 3,
            "latest": {"loss": 7, "accuracy": 0.5},
            "latest_at": {"loss": 3, "accuracy": 2},
        }
    ]
    assert re.search(r"1 cell with a curve so far(.|\n)*0\.5 at 2", mushin("show", "outputs/a"))
    mushin("show", "outputs/a", "--plot", "curves.svg")
    assert "seed=1 (unfinished)" in Path("curves.svg").read_text()
    process.kill()
    process.wait()
    [progress] = Path("outputs/a").glob("runs/*/progress.json")
    progress.write_text(
        json.dumps(json.loads(progress.read_text()) | {"updated": time.time() - 60})
    )
    assert "killed" in mushin("ls")
    assert "killed" in mushin("show", "outputs/a")


def test_the_folder_of_compare_llms_has_a_row_a_system_and_no_verdict_over_seeds(mushin):
    from mushin.llm import compare_llms

    systems = {"a": lambda inputs, seed: inputs, "b": lambda inputs, seed: [seed] * len(inputs)}
    data = [{"input": n, "reference": n} for n in range(10)]
    compare_llms(systems, data, lambda output, right: output == right, working_dir="llm")
    rows = pd.read_csv(io.StringIO(mushin("show", "llm", "--csv")))
    assert rows[["method", "score_mean"]].values.tolist() == [["a", 1], ["b", pytest.approx(0.1)]]
    assert "over 10 items" in mushin("show", "llm", "--plot", "llm.png")
    assert "compare_scores" in mushin("compare", "llm", code=2)
