"""Reading a score from a judge's reply, and refusing to guess."""

import re

_WORDS = {"yes": 1.0, "true": 1.0, "correct": 1.0, "pass": 1.0}
_WORDS |= {"no": 0.0, "false": 0.0, "incorrect": 0.0, "fail": 0.0}
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_RATING = (
    rf"(?P<number>-?{_NUMBER})"
    rf"(?: *(?P<percent>%)| *\(?(?:/|out of|of) *(?P<most>{_NUMBER})\)?)?"
)
# What follows must show that the verdict is over: "No errors" is no "No", and "3-4" is no 3.
_END = (
    r"""(?= ?(?:$|[\n"'}\]<(—]|[.,;:!](?!\d)|[-–](?! ?\d) )"""
    r"| (?:because|since|it|the|this|that)\b)"
)
_VERDICT = rf"(?:(?P<word>{'|'.join(_WORDS)})|{_RATING}){_END}"
_LABEL = r"score|rating|verdict|grade|judge?ment|decision"
_WEAK_LABEL = r"(?:final )?answer|result|correct|pass(?:ed)?"
_AFTER_LABEL = r"""["']?(?:\s*[:=>]|\s+is:?|\s+of)\s*["'\[]*"""
_LINE_START = r"""(?:^|\n|[{,]\s*["'])\s*"""

_UNLABELLED = re.compile(rf"""(?:^|\n)["'\[]*{_VERDICT}""")
# In order of trust. The first that finds anything decides, and its findings must agree.
_READERS = (
    re.compile(rf"\b(?:final|overall|total)[ _](?:{_LABEL}){_AFTER_LABEL}{_VERDICT}"),
    re.compile(rf"(?:\b(?:{_LABEL}){_AFTER_LABEL}|\[\[){_VERDICT}"),
    _UNLABELLED,
    re.compile(rf"{_LINE_START}(?:{_WEAK_LABEL}){_AFTER_LABEL}{_VERDICT}"),
    re.compile(rf"\b(?:rate|give)\b[^.\d\n]{{0,80}}(?={_NUMBER} *(?:/|out of)){_VERDICT}"),
)
_SCALE = re.compile(
    r"\b(?:scale|rate|rating|score|grade)\b[^.?]*?"
    r"(?:\b[01] *(?:\([^)]*\))? *(?:to|-|–|and) *|\bout of +)(\d+)\b"
    r"|\b[01] *(?:to|-|–) *(\d+)[ -](?:point )?(?:scale|rating|score)",
    re.IGNORECASE,
)


def scale_in(rubric: str) -> float | None:
    """The top of the scale that a rubric asks for, as in "Rate it from 1 to 5"."""
    tops = {float(first or second) for first, second in _SCALE.findall(rubric)}
    return tops.pop() if len(tops) == 1 else None


def read_score(reply: str, out_of: float | None = None) -> float:
    """The score from 0 to 1 in a judge's reply.

    Args:
        reply: Such as `Yes`, `**No**, because ...`, `Score: 4/5`, `80%` or `{"score": 0.8}`.
        out_of: What a bare number is divided by.

    Raises:
        ValueError: The reply gives no score, or several that differ.

    Example:
        >>> read_score("The date is wrong. Score: 4/5")
        0.8
    """
    text = reply.casefold().rpartition("</think>")[2]
    if "<think>" in text:
        raise ValueError("it ends in the middle of its reasoning")
    text = re.sub(r"```\w*|[*`#\r]|\b_+|_+\b", "", text)
    text = "\n".join(" ".join(line.split()) for line in text.split("\n") if line.strip())
    for reader in _READERS:
        found = [match for match in reader.finditer(text) if not _is_an_aside(match, reader)]
        scores = {_score(match, out_of or 1.0) for match in found}
        if len(scores) > 1:
            raise ValueError("it gives several scores that differ")
        if scores:
            return scores.pop()
    raise ValueError("it holds no yes, no or score")


def _is_an_aside(match: re.Match[str], reader: re.Pattern[str]) -> bool:
    """Without a label, only the start of the reply or a whole line is a verdict."""
    if reader is not _UNLABELLED:
        return False
    rest = match.string[match.end() :].partition("\n")[0].strip(".!\"']")
    if not rest:
        return False
    is_list_item = bool(match["number"]) and not (match["most"] or match["percent"])
    is_label = rest.startswith(":")  # As in "Correct: no".
    return match.start() > 0 or is_list_item or is_label


def _score(match: re.Match[str], out_of: float) -> float:
    if match["word"]:
        return _WORDS[match["word"]]
    number = float(match["number"])
    most = 100.0 if match["percent"] else float(match["most"] or out_of)
    if not 0 <= number <= most or not most:
        raise ValueError(f"{number:g} is not between 0 and {most:g}; out_of= sets the scale")
    if 0 < number < 1 < out_of and not (match["most"] or match["percent"]):
        raise ValueError(f"{number:g} may be out of 1 or out of {out_of:g}")
    return number / most
