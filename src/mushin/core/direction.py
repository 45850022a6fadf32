"""Whether a metric is better when higher or lower, read from its name."""

import re
from typing import Literal

Direction = Literal["min", "max"]

_PREFIX = re.compile(r"(?:^|(?<=[./]))(min|max):")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LOWER_IS_BETTER = frozenset(
    "loss losses error err mse rmse mae mape smape nll perplexity ppl wer cer ece brier fid kid "  # noqa: SIM905
    "lpips regret latency seconds runtime time cost bpc bpb bpd xent logloss crossentropy".split()
)


def stated_direction(name: str) -> Direction | None:
    """The direction that `min:` or `max:` gives, also after a group, as in `val.min:loss`."""
    match = _PREFIX.search(name)
    if match is None:
        return None
    return "min" if match.group(1) == "min" else "max"


def bare_name(name: str) -> str:
    """`name` without its `min:` or `max:`."""
    return _PREFIX.sub("", name, count=1)


def direction_of(name: str) -> Direction:
    """The stated direction; else `"min"` for usual names such as `val_loss`; else `"max"`."""
    stated = stated_direction(name)
    if stated is not None:
        return stated
    words = {word.lower() for word in _WORDS.findall(name)}
    lower = bool(words & _LOWER_IS_BETTER) or {"cross", "entropy"} <= words
    negated = bool(words & {"neg", "negative"})
    return "min" if lower and not negated else "max"
