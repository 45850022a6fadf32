"""Keeping API keys and passwords out of everything that a sweep writes."""

import argparse
import dataclasses
import os
import re
import sys
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

HIDDEN = "<hidden>"

# Not `key` or any `*_token`: JAX has random keys, and tokenizers have an `eos_token`.
_SECRET_NAME = re.compile(
    r"(^|[._-])(api_?key|(secret|access|private|openai|anthropic|wandb)_?key|secret|passw(or)?d"
    r"|(api|access|auth|bearer|hf|hub|gh|github|session|slack)_?token|credentials|authorization)$",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)(_|$)", re.IGNORECASE)
# Under any name: tokens of Hugging Face, GitHub, OpenAI and Anthropic, and the password in a URL.
_TOKEN = re.compile(
    r"\b((hf|gh[opsu])_[A-Za-z0-9]{30,}|sk-((proj|ant)-[\w-]{40,}|[A-Za-z0-9]{40,}))"
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/@]+@")
_SHORTEST_SECRET = 8
_NAMESPACES = (argparse.Namespace, SimpleNamespace)
_DEEPEST = 4


def is_secret(name: object, value: object) -> bool:
    """Whether a parameter, constant or key of this name must not be written."""
    if not (isinstance(value, str) and isinstance(name, str)):
        return False
    return bool(_SECRET_NAME.search(name) or (name == "token" and _TOKEN.fullmatch(value)))


def is_credential(name: object, value: object) -> bool:
    """Whether it is a secret that only grants access, so that another gives the same results.

    A bare `secret` or `password` may be what an experiment is about.
    """
    return is_secret(name, value) and str(name).lower() not in ("secret", "password")


def is_secret_variable(name: str) -> bool:
    """Whether the environment variable of this name holds a credential. `SORT_KEY=loss` is none."""
    value = os.environ.get(name, "")
    looks_random = len(value) >= 2 * _SHORTEST_SECRET or bool(re.search(r"\d\D|\D\d", value))
    return bool(_SECRET_NAME.search(name) or (_SECRET_VARIABLE.search(name) and looks_random))


def _on_command_line() -> Iterator[str]:
    """The values in `--api-key X`, `--api-key=X` and `api_key=X`."""
    for word, following in zip(sys.argv, [*sys.argv[1:], ""], strict=False):
        name, has_value, value = word.partition("=")
        if (has_value or name.startswith("--")) and is_secret(name.replace("-", "_"), value):
            yield value if has_value else following


def _among(values: Mapping[Any, Any], depth: int = 0) -> Iterator[str]:
    """The secrets in `values`, and in the dicts and settings objects that it holds."""
    for name, value in values.items():
        if is_secret(name, value):
            yield value
        elif depth < _DEEPEST and not isinstance(value, type):
            is_settings = dataclasses.is_dataclass(value) or isinstance(value, _NAMESPACES)
            inner = getattr(value, "__dict__", None) if is_settings else value
            if isinstance(inner, dict):
                yield from _among(inner, depth + 1)


class Scrubber:
    """Hides the credentials in the environment, the command and `values`, in any text."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        secrets = [value for name, value in os.environ.items() if is_secret_variable(name)]
        secrets += [*_on_command_line(), *_among(values)]
        self.secrets = sorted(
            (each for each in secrets if len(each) >= _SHORTEST_SECRET), key=len, reverse=True
        )

    def __call__(self, text: str) -> str:
        """`text`, fit to be written."""
        for secret in self.secrets:
            text = text.replace(secret, HIDDEN)
        if len(text) > _SHORTEST_SECRET:
            text = _URL_PASSWORD.sub(rf"\1{HIDDEN}@", _TOKEN.sub(HIDDEN, text))
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()
