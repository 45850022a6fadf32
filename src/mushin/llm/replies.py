"""Reading a score from a judge's reply, and refusing to guess."""

import contextlib
import json
import re

_WORDS = {"yes": 1.0, "true": 1.0, "correct": 1.0, "pass": 1.0}
_WORDS |= {"no": 0.0, "false": 0.0, "incorrect": 0.0, "fail": 0.0}
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_RATING = rf"(?P<number>-?{_NUMBER})(?: ?(?P<percent>%)| ?\(?(?:/|out of) ?(?P<most>{_NUMBER})\)?)?"
# What follows must show that the verdict is over: "No errors" is no "No", and "3-4" is no 3.
_END = (
    r"""(?= ?(?:$|[\n"'}\]<—]|\((?!out of)|[.,;:!](?!\d)|(?<!\d )[-–] |[-–] \D)"""
    r"| (?:as|because|since|it|the|this|that)\b)"
)
_VERDICT = rf"(?:(?P<word>{'|'.join(_WORDS)})|{_RATING}){_END}"
_LABEL = r"score|rating|verdict|grade|judgement|judgment|decision"
_WEAK_LABEL = r"(?:final )?answer|result|(?:is_)?correct|pass(?:ed)?"
_AFTER_LABEL = r"""["']?(?: ?[:=>\n]| is:?| of)\s?["'\[]{0,2}"""

_UNLABELLED = re.compile(rf"""(?:^|\n)["'\[]?{_VERDICT}""")
_LABELLED = re.compile(rf"(?:\b(?:{_LABEL}){_AFTER_LABEL}|\[\[)(?:{_VERDICT}|(?P<garbled>\d))")
# In order of trust. The first that finds anything decides, and its findings must agree.
_READERS = (
    re.compile(rf"(?:^|\n|\. )(?:final|overall|total)[ _](?:{_LABEL}){_AFTER_LABEL}{_VERDICT}"),
    _LABELLED,
    _UNLABELLED,
    re.compile(rf"(?:^|\n)(?:{_WEAK_LABEL}){_AFTER_LABEL}{_VERDICT}"),
    re.compile(rf"\b(?:rate|give)\b[^.\d\n]{{0,80}}(?={_NUMBER} ?(?:/|out of)){_VERDICT}"),
)
_LAST_WORD = re.compile(rf"[.!?] (?:(?:actually|wait|so),? )*({'|'.join(_WORDS)})[.!]?\Z")
# A range that counts something else, as in "explain in 1-2 sentences", is no scale.
_OF_NO_THING = (
    r"(?![.,]\d)(?! +(?!(?:points?|stars?|scale|rating|score|likert|inclusive|only|where|whether"
    r"|with|how|for|on|in|by|as|to|of|if|and|or|the|an?|its|this|based|using|according|depending)"
    r"\b)[a-z])"
)
_SCALE = re.compile(
    r"\b(?:scale|rate|rating|score|grade)\b[^.?]{0,200}?"
    rf"(?:\b[01] *(?:\([^)]*\))? *(?:to|-|–|and) *|\bout of +)({_NUMBER})\b{_OF_NO_THING}"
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
    text = _plain(reply)
    for reader in _READERS:
        found = [match for match in reader.finditer(text) if not _is_an_aside(match)]
        scores = {_score(match, out_of or 1.0) for match in found}
        if len(scores) > 1:
            raise ValueError("it gives several scores that differ")
        if scores:
            score, opening = scores.pop(), _UNLABELLED.match(text)
            # A judge that says No may go on to quote the "Score: 5/5" of the judged text.
            word = opening["word"] if opening and not _is_an_aside(opening) else None
            if word and abs(_WORDS[word] - score) > 0.5:
                raise ValueError("its verdict and its score disagree")
            if word and (last := _LAST_WORD.search(text)) and _WORDS[last[1]] != _WORDS[word]:
                raise ValueError("it ends on another verdict than it starts with")
            return score
    raise ValueError("it holds no yes, no or score")


def _plain(reply: str) -> str:
    """`reply` without reasoning and Markdown. Of a JSON object, only the fields for a verdict."""
    text = reply.casefold().rpartition("</think>")[2]
    if "<think>" in text:
        raise ValueError("it ends in the middle of its reasoning")
    text = re.sub(r"```(?:json)?|[*`#]|\b_{1,3}|_{1,3}\b", "", text).strip()
    with contextlib.suppress(ValueError, AttributeError):
        verdicts = rf"(?:(?:final|overall|total)[ _])?(?:{_LABEL})|{_WEAK_LABEL}"
        fields = json.loads(text).items()
        text = "\n".join(f"{k}: {v}".lower() for k, v in fields if re.fullmatch(verdicts, k))
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def _is_an_aside(match: re.Match[str]) -> bool:
    """Without a label, only the start of the reply or a whole line is a verdict."""
    if match.re is not _UNLABELLED:
        return False
    rest = match.string[match.end() :].partition("\n")[0].strip(".!\"']")
    is_list_item = bool(match["number"]) and not (match["most"] or match["percent"])
    is_label = rest.startswith(":") and match["word"] not in ("yes", "no")  # "Correct: no"
    return bool(rest) and (match.start() > 0 or is_list_item or is_label)


def _score(match: re.Match[str], out_of: float) -> float:
    if match["word"]:
        return _WORDS[match["word"]]
    if not match["number"]:
        raise ValueError("its score is not one plain number")
    number = float(match["number"])
    most = 100.0 if match["percent"] else float(match["most"] or out_of)
    if not 0 <= number <= most or not most:
        raise ValueError(f"{number:g} is not between 0 and {most:g}; out_of= sets the scale")
    if 0 < number < 1 < out_of and not (match["most"] or match["percent"]):
        raise ValueError(f"{number:g} may be out of 1 or out of {out_of:g}")
    return number / most
