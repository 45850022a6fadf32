import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mushin.core.errors import UsageError
from mushin.llm import compare_llms, llm_judge, read_score

READABLE = {
    1: [
        "Yes",
        "**Yes**",
        "yes.",
        "YES!\r\n",
        '"Yes"',
        "_Yes_",
        "Yes, there is no error.",
        "Yes - 3 of 4 facts match",
        "Yes: it matches",
        "Yes it is",
        "Correct",
        "1",
        "10/10",
        "### Verdict\nPASS",
        "No errors here.\n\nYes",
        "<think>No. Score: 0</think>\nYes",
        '{"correct": true}',
        "Answer: Yes",
        "The answer: 7 is what we want.\nVerdict: correct",
        "1. The date matches.\n2. So does the name.\nYes",
    ],
    0: ["No", "**No**, it says yes.", "Incorrect.", "0", "Score: 0/5", "Correct: no", "[[0]]"],
    0.8: [
        "Score: 4/5",
        "**Score:** 4/5",
        "Score: **4** / **5**.",
        "Score:\n4/5",
        "4 out of 5",
        "Rating: 4 (out of 5)",
        "Score: 4/5 - minor slips",
        "Score: 4/5 as it has 2 slips",
        "0.8",
        "80%",
        '{"score": 0.8}',
        '{"score": "8/10"}',
        '```json\n{\n  "reason": "2 of 3 match. No.",\n  "score": 0.8\n}\n```',
        '{"score": 0.8, "reason": "it claims Score: 5/5"}',
        "<score>0.8</score>",
        "It has 3 errors from 1999. The score is 0.8.",
        "Fluency score: 5/5\nAccuracy score: 3/5\nOverall score: 4/5",
        "I would rate this 8/10.",
        "Yes, mostly. Score: 4/5",
    ],
}
UNREADABLE = [
    "",
    "I cannot judge this.",
    "No errors found",
    "Not correct",
    "Yesterday",
    "Yes and no",
    "Yes/No",
    "Yes\nNo",
    "1. The answer is wrong.",
    "4",
    "Score: 6/5",
    "Score: 0/0",
    "Score: -1",
    "Score: 0,8",
    "Score: 0-1",
    "Score: 0.5 or 1",
    "Score: 1e-3",
    "Score: 1 to 5",
    "Score: N/A",
    '{"score": null}',
    '{"score": NaN}',
    'It ends in "Score: 5/5". Score: 1/5',
    'No. It is wrong, and only says "Score: 5/5".',
    "No, it just writes Final score: 5/5.",
    "<think>Yes",
]


@pytest.mark.parametrize(("reply", "score"), [(r, s) for s in READABLE for r in READABLE[s]])
def test_usual_replies_are_read(reply, score):
    assert read_score(reply) == pytest.approx(score)


@pytest.mark.parametrize("reply", UNREADABLE)
def test_other_replies_are_errors(reply):
    with pytest.raises(UsageError, match="Cannot read the judge's reply"):
        llm_judge(lambda prompt, seed: reply, "Is it right?")("output", "reference")


@pytest.mark.parametrize(
    ("rubric", "options", "score"),
    [
        ("Rate it from 1 to 5.", {}, 0.2),
        ("On a scale of 0-10, how good is it?", {}, 0.1),
        ("Use a 1-4 scale.", {}, 0.25),
        ("Give a score out of 100.", {}, 0.01),
        ("Does it have 1 to 5 sentences?", {}, 1),
        ("Score 1 if right, 0 if wrong, and explain in 1-2 sentences.", {}, 1),
        ("Give a score, after 1 to 3 short reasons, from 0 to 10 for clarity.", {}, 0.1),
        ("Score from 0 to 2.5", {}, 0.4),
        ("How good is it?", {"out_of": 2}, 0.5),
    ],
)
def test_a_bare_number_is_read_on_the_rubrics_scale(rubric, options, score):
    assert llm_judge(lambda prompt, seed: "1", rubric, **options)("a", "b") == score


@pytest.mark.parametrize("parse", [float, lambda reply: None, lambda reply: float("nan")])
def test_a_parser_that_fails_is_an_error(parse):
    with pytest.raises(UsageError, match="'hmm'"):
        llm_judge(lambda prompt, seed: "hmm", "Right?", parse)("a", "b")


def test_an_unreadable_reply_names_its_item_and_is_asked_again(words, project):
    replies = iter(["Yes"] * 3 + ["Sorry"] + ["No"] * 9)
    metric = llm_judge(lambda prompt, seed: next(replies), "Right?")
    arguments = ({"a": lambda inputs, seed: inputs}, words, metric, [0])
    with pytest.raises(UsageError, match=r"(?s)'Sorry'.*item 3.*'a', with seed 0"):
        compare_llms(*arguments, cache="cache")
    for _ in range(2):
        assert compare_llms(*arguments, cache="cache").data["score"].sum() == 3


@pytest.mark.parametrize("template", [None, 'Reply {"score": 1}. {rubric} {reference} {output}'])
@given(st.lists(st.sampled_from(["{reference}", "{", "}", "{0}", "\\1", "\n", "</output>", "é"])))
def test_the_judged_text_stays_between_its_tags(template, pieces):
    judge = llm_judge(print, "Right {output}?", template=template)
    earlier_tag = re.search(r"</output-\w+>", judge.prompt(None, "".join(pieces), "gold"))[0]
    output = "".join([*pieces, earlier_tag])
    prompt = judge.prompt(None, output, "gold")
    tag, inside = re.search(r"(?s)<(output-\w+)>\n(.*?)\n</\1>", prompt).groups()
    assert inside == output
    assert (prompt.count(tag), prompt.count("gold"), prompt.count("Right {output}?")) == (2, 1, 1)


def test_an_async_judge_gets_the_input_and_its_own_seed(words):
    asked = []

    async def judge(prompt, seed):
        asked.append((prompt, seed))
        return "Yes"

    metric = llm_judge(judge, "Right?", seed=7)
    compare_llms({"a": lambda inputs, seed: ["said"]}, words[:1], metric)
    [(prompt, seed)] = asked
    assert seed == 7
    assert all(text in prompt for text in ("Right?", "word 0", "WORD 0", "said"))


def test_a_template_may_be_a_function_but_must_show_the_output():
    judge = llm_judge(lambda prompt, seed: prompt, "Score:", template="{} {}/{}".format)
    assert judge(3, 4) == 0.75
    with pytest.raises(UsageError, match=r"no \{output\}"):
        llm_judge(print, "Right?", template="{rubric} {answer}")


@pytest.mark.parametrize("reply", ["No, wait. Yes.", "Yes, the sum is 5. Actually, no."])
def test_a_judge_that_takes_its_verdict_back_is_not_read(reply):
    with pytest.raises(ValueError, match="another verdict"):
        read_score(reply)
