"""Whether a metric is better when higher or lower, read from its name."""

import re
from typing import Literal

Direction = Literal["min", "max"]

_PREFIX = re.compile(r"(?:^|(?<=[./]))(min|max):")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_QUALIFIER = re.compile(r" (?:per|at|to|vs|with|without|under|after|on) .*")
_NEGATED = re.compile(r"(?<!false )\b(?:neg|negative) (.*)")
_LOWER_IS_BETTER = re.compile(
    r"\b(loss(es)?|errors?|err|r?msl?e|nrmse|mae|mase|crps|nll|ce|bce|xent|logloss|kl|kld"
    r"|mape|smape"  # codespell:ignore
    r"|cross ?entropy|perplexity|ppl|bp[bcd]|[cetw]er|f[np]r|[em]ce|brier|fid|fvd|kid|lpips|epe"
    r"|hausdorff|wasserstein|regret|latency|seconds|secs|runtime|walltime|time|duration|elapsed"
    r"|(train|val|valid|test|eval)(loss|err|error)|misclassification|divergence|nelbo|mmd"
    r"|false (pos|neg)[a-z]*|cost|memory|params|parameters|flops)\b|\bms$|^bits$"
)
# Endings that outweigh any of the above: error_reduction, mae_probe_accuracy.
_HIGHER_IS_BETTER = re.compile(
    r"\b(acc|accuracy|auc|auroc|recall|precision|throughput|speedup|reduction|improvement"
    r"|gain|savings?|saved|utili[sz]ation|bandwidth|survival time)$"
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
    # In tokens_per_seconds and accuracy_at_best_loss, the first part is what is measured.
    words = _QUALIFIER.sub("", " ".join(_WORDS.findall(name)).lower())
    lower = bool(_LOWER_IS_BETTER.search(words)) and not _HIGHER_IS_BETTER.search(words)
    negated = _NEGATED.search(words)
    if negated and re.search(r"likelihood|loglik|elbo", negated[1]):
        return "min"
    # scikit-learn's neg_log_loss turns a loss round.
    return "min" if lower and not (negated and _LOWER_IS_BETTER.search(negated[1])) else "max"
