"""A CSV of results as a tidy DataFrame: numbers as people write them, and checked labels."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mushin.analysis.reading.csv_files import read_text_table
from mushin.core.errors import UsageError

_BLANKS = " \t\r\n\0\u00a0\u200b\u3000\ufeff"
_TOTALS = ("total", "totals", "grand total", "sum", "average")
_SPELLINGS_WEIGHED = 5_000
_GAPS = frozenset(["", "na", "n/a", "#n/a", "null", "-", "–", "—"])
_WORDS = {"true": True, "false": False, "inf": math.inf, "-inf": -math.inf}
_SPACED = re.compile(r"[+-]?\d{1,3}([ '’]\d{3})+([.,]\d+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}%?")
_WRITTEN = {
    decimal: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}(\{group}\d{{3}})+|\d+)(\{decimal}\d*)?|\{decimal}\d+)"
        r"([eE][+-]?\d+)?%?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
_TYPOGRAPHY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u200b": ""})


def read_results(
    path: str | Path,
    *,
    by: str,
    counters: Sequence[str],
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read one row a run, or a row a step.

    Args:
        path: The file.
        by: The column of the methods, which stays text.
        counters: The columns that number seeds and steps, if they are there.
        decimal: `"."` or `","`. By default the file's other numbers settle what 1,234 means.
        encoding: By default UTF-8, or what a byte order mark says.
    """
    texts = read_text_table(path, columns=[by, *counters], encoding=encoding)
    separator = texts.attrs["separator"]
    bare = {name: _bare_numbers(texts[name]) for name in texts if name != by}
    texts = texts.assign(
        **{name: _trimmed(texts[name]) for name in texts if bare.get(name) is None}
    )
    if texts.shape[1] > 2:  # A lone field is a remark, such as a note under the table.
        texts = texts[(texts.to_numpy() != "").sum(axis=1) > 1]
    decimal = decimal or _decimal_mark(
        [_plain(text) for name in bare for text in texts[name].unique()[:_SPELLINGS_WEIGHED]],
        separator,
    )
    frame = texts.copy()
    for name, numbers in bare.items():
        settled = numbers is not None and (decimal == "." or numbers.dtype.kind == "i")
        frame[name] = numbers if settled else _column(texts[name], decimal, path)
    present = [name for name in counters if name in frame]
    if by in frame and len(frame):
        _check_labels(texts, frame, by, present, path)
    return frame.reset_index(drop=True)


def _plain(text: str) -> str:
    text = text.translate(_TYPOGRAPHY).strip().replace(" %", "%")
    return re.sub("[ '’]", "", text) if _SPACED.fullmatch(text) else text


def _trimmed(texts: pd.Series) -> pd.Series:
    trimmed = {text: unicodedata.normalize("NFC", text).strip(_BLANKS) for text in texts.unique()}
    return texts.map(trimmed).astype(object)


def _bare_numbers(texts: pd.Series) -> pd.Series | None:
    """The column, if it is all numbers as programs write them: those are read at full speed."""
    joined = "".join(texts.tolist())
    if not joined or re.search(r"[^0-9eE.+-]", joined):
        return None
    try:
        whole = not re.search("[.eE]", joined) and not (texts == "").any()
        return texts.astype(np.int64) if whole else texts.mask(texts == "").astype(float)
    except (ValueError, OverflowError):
        return None


def _decimal_mark(spellings: Sequence[str], separator: str) -> str | None:
    """The mark that the file's unmistakable numbers use; `None` if they do not settle it."""
    marks = {
        mark
        for text in spellings
        for mark in _WRITTEN
        if _WRITTEN[mark].fullmatch(text) and not _WRITTEN[_other(mark)].fullmatch(text)
    }
    if len(marks) == 1:
        return marks.pop()
    commas = any("," in text and _EITHER_WAY.fullmatch(text) for text in spellings)
    return None if marks or commas or separator == ";" else "."


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _column(texts: pd.Series, decimal: str | None, path: str | Path) -> pd.Series:
    spellings = {text: _plain(text) for text in texts.unique()}
    values = {text: _value(plain, decimal) for text, plain in spellings.items()}
    numbers = [
        text for text, value in values.items() if not isinstance(value, str) and value == value
    ]
    words = [
        text for text, value in values.items() if isinstance(value, str) and text.lower() != "nan"
    ]
    fractions = any(isinstance(values[text], float) for text in numbers)
    if words and not fractions and texts.isin(numbers).sum() < texts.isin(words).sum():
        return texts.mask(texts == "")  # Names or hashes, a few of them all digits.

    def refuse(text: str, problem: str) -> UsageError:
        line = texts.index[texts == text][0]
        return UsageError(f"{path}, line {line}, column {texts.name!r}: {text!r} {problem}")

    percentages = any(spellings[text].endswith("%") for text in numbers)
    for text in numbers:
        if decimal is None and _EITHER_WAY.fullmatch(spellings[text]):
            raise refuse(text, "may be a fraction or thousands. Set `decimal` to '.' or ','.")
        if percentages and not spellings[text].endswith("%") and abs(values[text]) > 1:
            raise refuse(text, "stands among percentages. Write % on all of them, or on none.")
    return pd.Series([values[text] for text in texts], texts.index, dtype=object).infer_objects()


def _value(text: str, decimal: str | None) -> Any:
    """A number, NaN for a gap, or else the text. `nan` stays text, as it is no mere gap."""
    for mark in (decimal or ".", _other(decimal or ".")):
        if _WRITTEN[mark].fullmatch(text):
            digits = text.replace(_other(mark), "").replace(mark, ".")
            if digits.endswith("%"):
                return float(digits[:-1]) / 100
            return (
                int(digits) if digits.lstrip("+-").isdigit() and len(digits) < 30 else float(digits)
            )
    return np.nan if text.lower() in _GAPS else _WORDS.get(text.lower(), text)


def _check_labels(
    texts: pd.DataFrame, frame: pd.DataFrame, by: str, counters: Sequence[str], path: str | Path
) -> None:
    for name in (by, *counters):
        if (empty := texts[name] == "").any():
            raise UsageError(
                f"{path}, line {empty.idxmax()}, has no {name}. Fill it in, or remove the row "
                "if it is no run, such as a total."
            )
    for name in (name for name in counters if frame[name].dtype == object):
        is_text = frame[name].map(lambda value: isinstance(value, str))
        if is_text.any() and not is_text.all():
            raise UsageError(
                f"{path}, line {is_text.idxmax()}, has {texts[name][is_text.idxmax()]!r} where the "
                f"other rows have a {name} number. Remove the row if it is no run, such as a mean."
            )
    last = frame[by].iloc[-1]
    if _gist(last) in _TOTALS and (frame[by] == last).sum() == 1:
        raise UsageError(
            f"{path}, line {frame.index[-1]}, looks like a total and not like a run. "
            f"Remove the row, or give the {by} another name than {last!r}."
        )
    # Two spellings that never share a seed are more likely one method than two.
    runs = frame[[by, *counters[:1]]].drop_duplicates()
    for _, own in runs.groupby(runs[by].map(_gist), sort=False):
        if own[by].nunique() > 1 and not (counters and own[counters[0]].duplicated().any()):
            first, second = own[by].unique()[:2]
            raise UsageError(
                f"{path}, line {(own[by] == second).idxmax()}, has {second!r} where an earlier row "
                f"has {first!r}. Spell them alike, or tell them apart more clearly."
            )


def _gist(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".:")
