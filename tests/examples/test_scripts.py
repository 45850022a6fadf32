from pathlib import Path

import nbformat

import mushin

ROOT = Path(__file__).parents[2]


def test_the_demo_prints_the_table_and_saves_its_files(project):
    printed = project.run(ROOT / "examples/mnist/demo.py").stdout
    assert "(method: 3, seed: 5, step: 8)" in printed
    assert "Holm-corrected" in printed
    [folder] = Path("outputs").glob("*/*")
    best = mushin.select_best(mushin.load(folder / "results.nc"), over="lr", on="val_accuracy")
    assert best["test_accuracy"].isel(step=-1).min() > 0.88
    assert r"\toprule" in (folder / "table.tex").read_text()
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_study_compares_a_cnn_with_an_mlp(project):
    printed = project.run(ROOT / "examples/mnist/study.py").stdout
    assert all(word in printed for word in ("cnn", "mlp", "accuracy", "Holm"))


def test_the_suite_measures_a_transformer(project):
    printed = project.run(ROOT / "examples/transformer_suite.py").stdout
    assert all(word in printed for word in ("perplexity", "latency", "throughput"))


def test_the_tutorial_runs_in_a_real_kernel(run_notebook):
    notebook = nbformat.read(ROOT / "examples/tutorial.ipynb", as_version=4)
    run_notebook(notebook)
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", ())]
    assert any("image/png" in each.get("data", ()) for each in outputs)
    assert any("<table" in each.get("data", {}).get("text/html", "") for each in outputs)
