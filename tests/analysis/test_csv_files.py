from pathlib import Path

import pytest

from mushin.analysis.reading.csv_files import read_text_table
from mushin.analysis.reading.csv_results import read_results
from mushin.core.errors import UsageError

CLEAN = "method,seed,accuracy,size\nCafé,0,0.5,1200\nCafé,1,-0.25,1300\n"
ROWS = [["Café", 0, 0.5, 1200], ["Café", 1, -0.25, 1300]]


def saved(content):
    Path("r.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return "r.csv"


def read(content, **options):
    return read_results(saved(content), by="method", counters=["seed", "step"], **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("é", "e\u0301", 1),
        CLEAN.replace("method,seed", "METHOD,Seed"),
        CLEAN.replace("\n", ",,\n\n,,,,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        "Results, by method\n\n" + CLEAN + "# from the cluster\nSource: our runs,,,\n",
        CLEAN.replace("1200", '"1,200"').replace("1300", "1\u202f300").replace("-", "−"),
        CLEAN.replace("0.5", "50%").replace("0.25", "25 %"),
        CLEAN.replace("Café,1", "method,seed,accuracy,size\nCafé,1"),
        "," + CLEAN.replace("Café", "7,Café"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    frame = read(content)
    assert (list(frame), frame.values.tolist()) == (["method", "seed", "accuracy", "size"], ROWS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "line 2, is not UTF-8"),
        ("method;seed;size\na;0;1,200\n", "line 2, column 'size': '1,200' may be a fraction"),
        (CLEAN.replace("0.5", "0,5"), "line 2, has more fields than the header"),
        (CLEAN.replace("0.5", '"0.5'), "line 2, has a stray quote"),
        (CLEAN.replace("1200", "12%"), "line 3, column 'size': '1300' stands among percentages"),
        (CLEAN.replace("Café,1", ",1"), "line 3, has no method"),
        (CLEAN.replace("Café,1", "café.,1"), "line 3, has 'café.' where an earlier row has 'Café'"),
        (CLEAN + "Café,mean,0.125,1250\n", "line 4, has 'mean' where"),
        (CLEAN + "Total,1,0.25,2500\n", "line 4, looks like a total"),
        (CLEAN.replace("size", "accuracy"), "two columns named 'accuracy'"),
        ("", "no rows"),
    ],
)
def test_what_is_unclear_is_named(content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_options_settle_what_is_unclear():
    assert read(CLEAN.encode("cp1252"), encoding="cp1252").values.tolist() == ROWS
    sizes = [read("method;seed;size\na;0;1,200\n", decimal=mark)["size"][0] for mark in ",."]
    assert sizes == [1.2, 1200]


def test_words_stay_in_a_metric_and_hashes_stay_text():
    frame = read(
        "method,seed,loss,commit\n1.10,0,0.5,1234567\n1.10,1,nan,ab12cd3\n1.1,0,diverged,ab12cd3\n"
    )
    assert frame.to_dict("list") == {
        "method": ["1.10", "1.10", "1.1"],
        "seed": [0, 1, 0],
        "loss": [0.5, "nan", "diverged"],
        "commit": ["1234567", "ab12cd3", "ab12cd3"],
    }


def test_text_is_kept_as_it_was_saved():
    long = "word " * 50_000
    content = f'Quiz\nInput;Reference\n"Add 1,5; then\n# ""2""";007\n#1?;NA\n{long};\n'
    table = read_text_table(saved(content), columns=["input", "reference"])
    assert table.to_dict("index") == {
        3: {"input": 'Add 1,5; then\n# "2"', "reference": "007"},
        5: {"input": "#1?", "reference": "NA"},
        6: {"input": long, "reference": ""},
    }


def test_a_header_is_found_without_names_to_look_for():
    table = read_text_table(saved("Our runs;;\n\na;b;c\n1,5;2;3\n4;5;6\n"))
    assert table.to_dict("list") == {"a": ["1,5", "4"], "b": ["2", "5"], "c": ["3", "6"]}
