import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

NAME = "<b>|*x*\x1b[31m"


@pytest.fixture
def mixed(project):
    """A failure, a pass, an error and a new benchmark, all of which print."""
    source = """
        import os

        def bench_fail(seed, *, n_seeds=5):
            print("training")
            os.system("echo from a child")
            return {{{name!r}: {score}}}

        def bench_pass(seed, *, n_seeds=5): return 1
    """
    project.write(source.format(name=NAME, score=0.5))
    project.gate()
    project.write(source.format(name=NAME, score=0.25))
    project.write(
        f"def bench_error(seed): raise ValueError({NAME!r})\ndef bench_new(seed): return 1",
        "benchmarks/more.py",
    )
    return project


@pytest.mark.parametrize("arguments", [["--json"], ["--json", "benchmarks"]])
def test_json_has_standard_output_to_itself(mixed, arguments):
    mixed.gate(*arguments, code=2)
    report = json.loads(mixed.out)
    error, fail, *_ = report["benchmarks"]
    assert (report["version"], report["exit_code"]) == (1, 2)
    assert [each["status"] for each in report["benchmarks"]] == ["ERROR", "FAIL", "NEW", "PASS"]
    assert "more.py" in error["traceback"]
    assert (fail["meta_p"], fail["seeds_run"], fail["seeds_changed"]) == (1 / 32, 5, 5)
    slot = {"metric": NAME, "step": 0, "current": 0.25, "change": -0.5, "flagged": True}
    assert slot.items() <= fail["slots"][0].items()
    assert "from a child" in mixed.err


def test_names_stay_text_in_the_terminal_junit_and_markdown(mixed):
    printed = mixed.gate("-v", "--junit-xml", "out/gate.xml", "--markdown", "gate.md", code=2)
    assert "\x1b" not in printed
    assert "\x1b" not in mixed.gate("show")

    suite = ElementTree.parse("out/gate.xml").getroot()[0]
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("4111")
    assert [case[0].tag for case in suite] == ["error", "failure", "skipped", "system-out"]
    assert "<b>|*x*\\x1b[31m@0" in suite[1][0].get("message")

    markdown = Path("gate.md").read_text()
    assert "| bench_fail | FAIL | 1/1 | 0.031 | 5 of 5 | 5 |" in markdown
    assert r"| &lt;b&gt;\|\*x\*\\x1b\[31m | 0 | 0.5000±0 | 0.2500±0 | -50.0% |" in markdown
    assert "<b>" not in markdown


@pytest.mark.parametrize(
    "arguments",
    [
        ["--json", "--markdown"],
        ["--json", ".pybench/baselines.jsonl"],
        ["benchmarks", "--markdown", "benchmarks/bench_a.py"],
    ],
)
def test_a_report_overwrites_nothing_that_is_in_use(project, arguments):
    project.write_noisy()
    assert "is in use" in project.gate(*arguments, code=2)
