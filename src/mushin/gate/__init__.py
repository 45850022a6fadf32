"""The regression gate: whether a change made results worse, on the same seeds."""

from mushin.gate.judging import check
from mushin.gate.verdict import Verdict

__all__ = ["Verdict", "check"]
