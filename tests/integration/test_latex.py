import subprocess
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mushin.analysis.comparing.comparison import compare

pytestmark = pytest.mark.integration


def typeset(table):
    """The words that pdfLaTeX puts on the page."""
    preamble = r"\documentclass{article}\usepackage{booktabs}"
    document = rf"{preamble}\begin{{document}}{table}\end{{document}}"
    Path("paper.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)


def test_a_table_with_blocks_marks_and_exponents_compiles():
    noise = np.random.default_rng(0).normal(0, 0.002, (2, 3, 5))
    coords = {"data": ["mnist", "cifar"], "method": ["sgd", "adam", "lion"], "seed": range(5)}
    accuracy = xr.DataArray(np.array([0.8, 0.9, 0.7])[:, None] + noise, coords)
    result = compare(
        xr.Dataset({"val_acc": accuracy, "min:drift": 1e-9 * accuracy[0].drop_vars("data")})
    )
    page = typeset(result.to_latex(caption="95% of R&D", label="tab:main_results"))
    for text in ("95% of R&D", "cifar", "±", "↑", "↓", "△", "▽", "paired t-test", "×"):
        assert text in page
    assert result.table().iloc[0, 0].split()[0] in page
    tasks = result.across_tasks("val_acc", task="data", resamples=200)
    assert "optimality gap" in typeset(tasks.to_latex())


def test_labels_stay_text():
    names = [
        "[big] a",
        "*star",
        r"\textbf{x}",
        "50% & #1",
        "$x$",
        "<a|b>",
        "a--b",
        "β-VAE",
        'Café ~^"`',
    ]
    page = typeset(compare({name: [1.0, 2.0 + n] for n, name in enumerate(names)}).to_latex())
    for name in names[:-1]:
        assert name in page
