import csv
import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mushin.analysis.comparing.comparison import compare

SPREAD = np.array([-1, 0, 1]) / 2.48414  # Its 95% interval is ± 1.
HOSTILE = [
    "<script>x</script>",
    "a|b",
    "*a* _b_ `c` [d](e) ~~f~~",
    "=1+1",
    "$x$ &amp; \\",
    "http://a.b",
]


def result_of(**means):
    return compare({name: mean + margin * SPREAD for name, (mean, margin) in means.items()})


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_table_has_arrows_bold_marks_and_a_footnote():
    result = result_of(base=(0.8, 0.012), good=(0.91234, 0.0123), bad=(0.5, 0.02))
    assert result.table().to_dict() == {
        "score ↑": {
            "base": "0.800 ± 0.012",
            "good": "**0.912 ± 0.012** ▲",
            "bad": "0.500 ± 0.020 ▽",
        }
    }
    forms = [result.to_markdown(), result.to_latex(), result.to_csv(), result._repr_html_()]
    for text in (*forms, repr(result), repr(result.table()), result.table()._repr_html_()):
        for fact in ("Welch", "n = 3 seeds", "% t interval", "Holm-corrected over 3"):
            assert fact in " ".join(text.split())


def test_the_lowest_loss_is_bold():
    table = compare({"a": {"min:cost": [1, 2]}, "b": {"min:cost": [3, 4]}}).table()
    assert [text.startswith("**") for text in table["cost ↓"]] == [True, False]


@pytest.mark.parametrize(
    ("mean", "margin", "text"),
    [
        (1_000_000.26, 1.04, "1000000.3 ± 1.0"),
        (1.2345e-9, 2.3e-11, "(1.234 ± 0.023)e-9"),
        (12345.6, 234, "12350 ± 230"),
        (3.21e9, 4.5e7, "(3.210 ± 0.045)e9"),
        (-0.0001, 0.0999, "0.00 ± 0.10"),
        (0.123456, 0, "0.1235 ± 0"),
        (1250000, 0, "1250000 ± 0"),
    ],
)
def test_digits_follow_the_uncertainty(mean, margin, text):
    assert result_of(a=(mean * (1 - 1e-15 * bool(margin)), margin)).table().iloc[0, 0] == text


@given(
    st.lists(
        st.tuples(st.floats(-9, 9), st.integers(-12, 12), st.integers(0, 6), st.booleans()),
        min_size=1,
        max_size=4,
    )
)
def test_a_cell_never_strays_from_its_numbers(cells):
    scores = {
        n: 10.0**power * (round(x, 7) + noisy * 3 * 10.0**-finer * SPREAD)
        for n, (x, power, finer, noisy) in enumerate(cells)
    }
    result = compare(scores)
    for text, row in zip(result.table().iloc[:, 0], result.summary().itertuples(), strict=True):
        digits, _, power = text.strip("*▲▽ ").partition("e")
        mean, margin = (float(f"{x}e{power or 0}") for x in digits.strip("()").split(" ± "))
        arm = row.ci_high - row.mean
        assert margin == pytest.approx(arm, rel=0.5, abs=0)
        assert abs(mean - row.mean) <= (arm / 2 if arm else abs(row.mean) / 1000)


def test_single_scores_that_differ_look_different():
    assert compare({"a": 0.912341, "b": 0.912349}).table().iloc[:, 0].tolist() == [
        "0.91234",
        "**0.91235**",
    ]


def test_the_summary_prints_whole_and_rounded():
    summary = result_of(a=(1_000_000.26, 1.04), b=(1_000_009.0, 1.04)).summary()
    assert isinstance(summary, pd.DataFrame)
    assert repr(summary.tail(1)).splitlines()[1].split() == [
        "1",
        "b",
        "score",
        "1000009.0",
        "1000008.0",
        "1000010.0",
        "better",
        "3",
        "0.4",
        "max",
    ]
    assert "<td>1000009.0</td>" in summary._repr_html_()
    assert "1000009" in repr(summary[["mean"]])


def test_an_edited_table_prints_its_edits():
    table = result_of(a=(1, 0.1), b=(2, 0.1)).table()
    table["params"] = ["3M", "7M"]
    assert "7M" in repr(table)


def test_labels_stay_text_in_markdown_and_html():
    result = compare({name: {HOSTILE[2]: [1.0, 2.0]} for name in HOSTILE})
    rendered = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(result.to_markdown())
    )
    for parsed in (Parsed(rendered), Parsed(result._repr_html_())):
        assert parsed.tags <= {
            "div",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
            "strong",
            "b",
            "p",
        }
        assert {*HOSTILE, f"{HOSTILE[2]} ↑"} <= set(parsed.texts)


def test_a_csv_has_every_digit_and_no_formula(tmp_path):
    result = compare(
        {"=1+1": [-0.1, -0.25], "@x": [1.0, 2.0], "-3": [1.0, 2.0], "a,\nb": [1.0, 2.0]}
    )
    text = result.to_csv(tmp_path / "new" / "table.csv")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["method"] for row in rows] == ["'=1+1", "'@x", "-3", "a,\nb"]
    assert float(rows[0]["ci_low"]) == result.summary().ci_low[0]
    assert (tmp_path / "new" / "table.csv").read_text(encoding="utf-8") == text


def test_a_terminal_gets_no_control_characters():
    result = compare({"\x1b[2Ja\nb": [1.0, 2.0], "c": [1.0, 3.0]})
    for text in map(repr, (result, result.summary(), result.comparisons)):
        assert "\x1b" not in text
        assert r"\x1b[2Ja\nb" in text


def test_a_notebook_typesets_no_label_of_any_frame():
    result = compare({"$x$": [1, 2, 4], "b": [2, 3, 7]})
    for shown in (result, result.summary(), result.comparisons, result.comparisons[["method_a"]]):
        assert shown._repr_html_().startswith('<div class="tex2jax_ignore mathjax_ignore">')
