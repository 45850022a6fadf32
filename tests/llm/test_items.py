import json
from pathlib import Path

import pandas as pd
import pytest

from mushin.core.errors import UsageError
from mushin.llm.items import Items, read_items

ROWS = [
    {"input": "Où, et\nquand? ", "reference": "007", "passage": "a"},
    {"input": "null\u2028x", "reference": "NA", "passage": "b"},
]
WANTED = Items([row["input"] for row in ROWS], ["007", "NA"], ["a", "b"])
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
CSV = 'input,reference,passage\n"Où, et\nquand? ",007,a\nnull\u2028x,NA,b\n'
FILES = {
    "plain.jsonl": "\n".join(LINES).encode(),
    "windows.JSONL": "\r\n\r\n".join(LINES).encode("utf-8-sig"),
    "powershell.jsonl": "\n".join(LINES).encode("utf-16"),
    "formatted.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "capitals.jsonl": "\n".join(LINES).replace('"input', '"Input').encode(),
    "array.json": json.dumps(ROWS).encode(),
    "plain.csv": CSV.encode(),
    "excel.csv": 'My questions;;\n\nInput;REFERENCE;Passage\n"Où, et\nquand? ";007 ;a\n;;\n'
    "null\u2028x;NA;b\n".encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(name):
    Path(name).write_bytes(FILES[name])
    assert read_items(name, "passage") == WANTED


@pytest.mark.parametrize("data", [ROWS, iter(ROWS), pd.DataFrame(ROWS)])
def test_items_in_memory(data):
    assert read_items(data, iter("ab")) == WANTED


def test_references_are_optional():
    assert (
        read_items(["x"], None) == read_items([{"input": "x"}], None) == Items(["x"], [None], None)
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", LINES[0] + '\n\n{"input": "x",}', "line 3, is not JSON"),
        ("a.jsonl", LINES[0] + '\n\n{"input": "x"}', "line 3, has no 'reference'"),
        ("a.jsonl", LINES[0] + "\n3", "line 2, has no 'input'"),
        ("a.jsonl", '{"inputs": "x"}', "Did you mean 'inputs'"),
        ("a.jsonl", "\n", "no items"),
        ("a.csv", "input,answer\nx,y", "'answer' but no 'reference'"),
        ("a.csv", "input,references\nx,y", "'references' but no 'reference'"),
        ("a.csv", "input,reference\nx,y\nz,", "line 3, has an empty 'reference'"),
        ("a.csv", "input,reference\nx,\nz,", "line 2, has an empty 'reference'"),
        ("a.csv", "question,reference\nx,y", "fields are: question; reference"),
    ],
)
def test_bad_files_name_the_cause(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read_items(name, None)


@pytest.mark.parametrize("data", ["absent.jsonl", "absent.csv", {"input": ["x"]}, [("x", "y")], 3])
def test_other_data_is_refused(data):
    with pytest.raises(UsageError):
        read_items(data, None)
