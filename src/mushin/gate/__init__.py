"""The regression gate: whether a change made results worse, on the same seeds."""

from typing import TYPE_CHECKING

from mushin.core.lazy import lazy_exports

if TYPE_CHECKING:
    from mushin.gate.judging import check as check
    from mushin.gate.verdict import Verdict as Verdict

_MODULE_OF = {"Verdict": "gate.verdict", "check": "gate.judging"}
__all__ = sorted(_MODULE_OF)
__getattr__, __dir__ = lazy_exports(__name__, _MODULE_OF)
