"""Outcomes for a terminal, for a pull request and for other programs."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from mushin.analysis.columns import aligned
from mushin.analysis.escaping import markdown, one_line
from mushin.core.wording import printable
from mushin.gate.outcome import Outcome, exit_code
from mushin.gate.tables import Rows, slot_rows
from mushin.gate.verdict import Verdict, evidence_line

_JSON_VERSION = 1
_MOST_IN_MARKDOWN = 40  # A pull request's comment holds 65,536 characters.


def as_text(outcome: Outcome, *, width: int, verbose: bool) -> str:
    """One benchmark's part of the terminal's report; `width` is that of the longest name."""
    summary, *rest = outcome.summary.split("\n")
    head = f"{one_line(outcome.name):<{width}}   .......... {outcome.status}   {one_line(summary)}"
    lines = [one_line(line) for line in (*rest, *_remarks(outcome))]
    if verbose and outcome.verdict is not None:
        lines += aligned(slot_rows(outcome.verdict.slots), figures=True)
    if outcome.moved:
        lines += aligned(outcome.moved, figures=True)
    lines += printable(outcome.trace).splitlines()
    return "\n".join([head.rstrip(), *(f"  {line}" for line in lines)])


def _remarks(outcome: Outcome) -> list[str]:
    verdict = outcome.verdict
    if verdict is None:
        return list(outcome.notes)
    return [evidence_line(verdict), verdict.reason, *verdict.notes, *outcome.notes]


def totals(outcomes: Sequence[Outcome], *, updating: bool = False) -> str:
    """`1 failed, 0 passed, 0 new`, with other counts only where they are not zero."""
    counts = Counter(outcome.status for outcome in outcomes)
    parts = [f"{counts['FAIL']} failed", f"{counts['PASS']} passed"]
    if updating:
        parts = [f"{counts['UPDATED']} updated"]
    parts.append(f"{counts['NEW']} new")
    if counts["REMOVED"]:
        parts.append(f"{counts['REMOVED']} removed")
    if errors := counts["ERROR"]:
        parts.append(f"{errors} error{'s' * (errors > 1)}")
    return ", ".join(parts)


def as_json(outcomes: Sequence[Outcome]) -> str:
    """Everything that is known of each benchmark. NaN and inf become null."""
    benchmarks = [
        {
            "name": outcome.name,
            "status": outcome.status,
            "seconds": round(outcome.seconds, 3),
            "reason": outcome.summary if outcome.verdict is None else outcome.verdict.reason,
            "notes": [*(() if outcome.verdict is None else outcome.verdict.notes), *outcome.notes],
            "traceback": outcome.trace or None,
            **({} if outcome.verdict is None else _figures(outcome.verdict)),
        }
        for outcome in outcomes
    ]
    report = {"version": _JSON_VERSION, "exit_code": exit_code(outcomes), "benchmarks": benchmarks}
    return json.dumps(report, indent=2, allow_nan=False) + "\n"


def _figures(verdict: Verdict) -> dict[str, Any]:
    def finite(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return {
        "meta_p": verdict.meta_p,
        "seeds": verdict.seeds,
        "seeds_run": verdict.seeds_run,
        "seeds_changed": verdict.seeds_changed,
        "added": verdict.added,
        "slots": [
            {key: finite(value) for key, value in slot.items()}
            for slot in verdict.slots.to_dict("records")
        ],
    }


def as_junit(outcomes: Sequence[Outcome]) -> str:
    """A test case for each benchmark. A new one is skipped, as nothing was judged."""
    counts = Counter(outcome.status for outcome in outcomes)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="mushin gate",
        tests=str(len(outcomes)),
        failures=str(counts["FAIL"]),
        errors=str(counts["ERROR"]),
        skipped=str(counts["NEW"]),
        time=f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    )
    for outcome in outcomes:
        name, time = _xml(outcome.name), f"{outcome.seconds:.3f}"
        case = ElementTree.SubElement(suite, "testcase", classname="gate", name=name, time=time)
        tag = {"FAIL": "failure", "ERROR": "error", "NEW": "skipped"}.get(outcome.status)
        details = ElementTree.SubElement(case, tag or "system-out")
        details.text = _xml(as_text(outcome, width=0, verbose=outcome.status == "FAIL"))
        if tag:
            message = outcome.summary if outcome.verdict is None else outcome.verdict.reason
            details.set("message", _xml(message))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _xml(text: str) -> str:
    """`text` without the characters that XML has no way to write."""
    return printable(text).translate({0xFFFE: None, 0xFFFF: None})


def as_markdown(outcomes: Sequence[Outcome]) -> str:
    """A table of the benchmarks, then what there is to say of each."""
    overview = [["Benchmark", "Result", "Slots flagged", "meta-p", "Seeds run", "Seeds changed"]]
    details = []
    for outcome in outcomes:
        verdict, figures = outcome.verdict, [""] * 4
        lines = [outcome.summary] if outcome.status == "ERROR" else []
        if verdict is not None:
            figures = [
                f"{verdict.slots['flagged'].sum()}/{len(verdict.slots)}",
                f"{verdict.meta_p:.3f}",
                f"{verdict.seeds_run} of {verdict.seeds}",
                str(verdict.seeds_changed),
            ]
            lines += [verdict.reason] * (verdict.seeds_changed > 0) + list(verdict.notes)
        overview.append([outcome.name, outcome.status, *figures])
        if lines := [*lines, *outcome.notes]:
            details += [f"### {markdown(outcome.name)}: {outcome.status}", *map(markdown, lines)]
        if verdict is not None and not verdict.passed:
            details.append(_markdown_table(slot_rows(verdict.slots, most=_MOST_IN_MARKDOWN)))
    title = f"## Regression gate: {totals(outcomes)}"
    return "\n\n".join([title, _markdown_table(overview), *details]) + "\n"


def _markdown_table(rows: Rows) -> str:
    header, *body = (f"| {' | '.join(map(markdown, row))} |" for row in rows)
    return "\n".join([header, "|:--" + "|--:" * (len(rows[0]) - 1) + "|", *body])
