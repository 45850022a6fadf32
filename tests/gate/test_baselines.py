import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mushin.core.errors import StoreError, UsageError
from mushin.gate import baselines
from mushin.gate.baselines import Baseline
from mushin.gate.git import Checkout

CONTENT = (Path(__file__).parent / "fixtures" / "pybench.jsonl").read_bytes()
X, A = CONTENT.splitlines(keepends=True)
FILE = Path("baselines.jsonl")


def copy_of_x(name):
    return Baseline.of(name, baselines.parse(X, "")["bench_x"].scores, Checkout("1234567", True))


@pytest.mark.parametrize(
    "content",
    [CONTENT, b"\xef\xbb\xbf" + CONTENT, CONTENT.replace(b"\n", b"\r\n \r\n"), CONTENT.rstrip()],
)
def test_a_file_of_pybench_is_read(content):
    stored = baselines.parse(content, "")
    scores = stored["bench_x"].scores
    assert scores.seeds == (3000000001, 17, 5, 902, 44)
    assert list(map(str, scores.slots)) == ["accuracy@200", "accuracy@1000", "min:loss@1000"]
    assert scores.values[1].tolist() == [0.92, 0.96, 0.2]
    assert stored["bench_a"].checkout == Checkout(None, None)


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        (b"<<<<<<< HEAD\n" + A, "conflict markers"),
        (A[:-30], "cut short"),
        (X, "a second baseline for bench_x"),
        (b"[1, 2]", "Expected `object`"),
        (A.replace(b'"seeds"', b'"Seeds"'), "missing required field `seeds`"),
        (A.replace(b"5.0, ", b""), "score@0 has 4 scores for 5 seeds"),
        (A.replace(b"5.0", b'"5.0"'), "Expected `float`, got `str`"),
        (A.replace(b'"n": 5', b'"n": 6'), "n is 6"),
        (A.replace(b"4294967295", b"1"), "a seed is there twice"),
        (A.replace(b'"0":', b'"last":'), "the step 'last' is no number"),
        (A.replace(b'"0":', b'"0": {}, "0":'), "'0' is there twice"),
        (A.replace(b'score"', b'\xe9"'), "not UTF-8"),
    ],
)
def test_a_damaged_file_is_named_with_its_line_and_never_overwritten(second_line, message):
    FILE.write_bytes(X + second_line)
    with pytest.raises(UsageError, match=f"baselines.jsonl, line 2: .*{message}"):
        baselines.write(FILE, {"bench_b": copy_of_x("bench_b")})
    assert FILE.read_bytes() == X + second_line


def test_writing_sorts_by_name_and_leaves_other_lines_as_they_are():
    FILE.write_bytes(CONTENT)
    baselines.write(FILE, {"bench_b": copy_of_x("bench_b")})
    first, new, last = FILE.read_bytes().splitlines(keepends=True)
    assert (first, last) == (A, X)
    assert list(json.loads(new)) == list(json.loads(X))
    assert json.loads(new)["scores"] == json.loads(X)["scores"]
    assert list(json.loads(new)["scores"]) == ["200", "1000"]
    assert list(Path().iterdir()) == [FILE]


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    FILE.write_bytes(CONTENT)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(StoreError, match="No space left"):
        baselines.write(FILE, {"bench_x": None})
    assert FILE.read_bytes() == CONTENT
    assert list(Path().iterdir()) == [FILE]


def test_writers_at_the_same_time_keep_each_others_lines():
    names = [f"bench_{number:02}" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: baselines.write(FILE, {name: copy_of_x(name)}), names))
    assert list(baselines.read(FILE)) == names
