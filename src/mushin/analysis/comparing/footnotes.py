"""The sentences under a table: which interval, n, test and correction stand behind it."""

from collections.abc import Sequence

import numpy as np

from mushin.analysis.comparing.findings import Design, Finding
from mushin.analysis.comparing.verdicts import Verdicts
from mushin.analysis.labels import label_texts
from mushin.core.direction import bare_name
from mushin.core.wording import counted, some_of

_TESTS = {
    "paired": "paired t-test",
    "welch": "Welch's t-test",
    "ttest_ind": "Student's t-test",
    "wilcoxon": "Wilcoxon signed-rank test",
    "mannwhitney": "Mann–Whitney U test",
    "permutation": "permutation test",
    "paired_permutation": "paired permutation test",
}
_CORRECTIONS = {"holm": "Holm", "bonferroni": "Bonferroni", "fdr_bh": "Benjamini–Hochberg"}


def percent(alpha: float) -> str:
    """The coverage that goes with `alpha`: `95%`."""
    return f"{100 * (1 - alpha):.6g}%"


def describe_estimates(findings: Sequence[Finding], design: Design, interval: str) -> str:
    """Such as: Mean ± 95% t interval over n = 5 seeds."""
    sizes = np.concatenate([finding.estimates.n for finding in findings])
    least, most = sizes[sizes > 0].min(), sizes.max()
    if most == 1:
        return f"One {design.over} each (n = 1), so there are no intervals and no tests."
    start = f"Mean ± {percent(design.alpha)} {interval} over"
    if least == most:
        return f"{start} n = {counted(int(most), design.over)}."
    each = [
        f"{text}: {_span(own[own > 0])}"
        for text, own in zip(label_texts(design.methods), sizes.T, strict=True)
        if own.any()
    ]
    return f"{start} n = {least:,} to {most:,} {design.over}s ({some_of(each, most=12)})."


def _span(sizes: np.ndarray) -> str:
    return str(sizes.min()) if sizes.min() == sizes.max() else f"{sizes.min()} to {sizes.max()}"


def describe_tests(
    findings: Sequence[Finding], verdicts: Sequence[Verdicts], design: Design
) -> str:
    """Such as: Two-sided paired t-test at α = 0.05, Holm-corrected over 6 comparisons."""
    used: set[str] = set()
    for finding, verdict in zip(findings, verdicts, strict=True):
        used.update(finding.differences.test[~np.isnan(verdict.p_value)])
    if not used:
        return ""
    titles = [_TESTS.get(name, name) for name in sorted(used)]
    tests = " or ".join(titles)
    if len(used) == 2 and min(used).startswith("paired"):
        tests = f"{titles[0]} where the {design.over}s match, otherwise {titles[1]},"
    sizes = np.array([verdict.family_size for verdict in verdicts if verdict.family_size])
    if design.correction == "none":
        correction = "not corrected for multiple comparisons"
    else:
        scope = "each metric's " if design.family == "metric" else ""
        noun = "comparison" if sizes.max() == 1 else "comparisons"
        correction = (
            f"{_CORRECTIONS[design.correction]}-corrected over {scope}{_span(sizes)} {noun}"
        )
        if sizes.max() > 1:
            correction += " (the intervals are not)"
    return f"Two-sided {tests} at α = {design.alpha:g}, {correction}."


def caveats(findings: Sequence[Finding], verdicts: Sequence[Verdicts], design: Design) -> list[str]:
    """What a reader could not tell from the numbers alone."""
    first, second = design.pairs
    untested = unmatched = 0
    constant = []
    for finding, verdict in zip(findings, verdicts, strict=True):
        n, difference = finding.estimates.n, finding.differences
        tested = ~np.isnan(verdict.p_value)
        both = (n[:, first] > 0) & (n[:, second] > 0)
        untested += int((both & ~tested).sum()) * finding.judged
        fewer = (difference.n_a < n[:, first]) | (difference.n_b < n[:, second])
        unmatched += int((tested & fewer).sum())
        if (tested & np.isinf(difference.effect_size)).any():
            constant.append(bare_name(finding.metric))
    notes = []
    if untested and max(finding.estimates.n.max() for finding in findings) > 1:
        notes.append(f"Not tested, for lack of two {design.over}s: {counted(untested, 'pair')}.")
    if unmatched:
        pairs = counted(unmatched, "pair")
        notes.append(f"For {pairs}, only the {design.over}s that both methods share are tested.")
    if constant:
        notes.append(
            f"Some differences in {some_of(constant)} are the same for every {design.over}; "
            "their error is taken from the smallest gap between the scores."
        )
    return notes


def out_of_reach(verdicts: Sequence[Verdicts], design: Design) -> str:
    """A warning if some tests could not have been significant whatever the scores; else empty."""
    hopeless = sum(int(verdict.out_of_reach.sum()) for verdict in verdicts)
    if not hopeless:
        return ""
    return (
        f"With so few {design.over}s this test cannot reach α = {design.alpha:g} in "
        f"{counted(hopeless, 'comparison')}, whatever the scores. "
        f"Add {design.over}s, test fewer pairs, or use a t-test."
    )
