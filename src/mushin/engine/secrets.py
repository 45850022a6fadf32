"""Keeping API keys and passwords out of everything that a sweep writes."""

import os
import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "<hidden>"

# Not `key` or any `*_token`: JAX has random keys, and tokenizers have an `eos_token`.
_SECRET_NAME = re.compile(
    r"(^|[._-])(api_?key|(secret|access|private|openai|anthropic|wandb)_?key|secret|passw(or)?d"
    r"|(api|access|auth|bearer|hf|hub|gh|github|session|slack)_?token|credentials|authorization)$",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)(_|$)", re.IGNORECASE)
_SHORTEST_SECRET = 8


def is_secret(name: object, value: object) -> bool:
    """Whether a parameter, constant or key of this name must not be written."""
    return isinstance(value, str) and isinstance(name, str) and bool(_SECRET_NAME.search(name))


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


class Scrubber:
    """Hides the credentials in the environment, and among `values`, wherever a text has them."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        secrets = [value for name, value in os.environ.items() if is_secret_variable(name)]
        secrets += [value for name, value in values.items() if is_secret(name, value)]
        self.secrets = sorted(
            (each for each in secrets if len(each) >= _SHORTEST_SECRET), key=len, reverse=True
        )

    def __call__(self, text: str) -> str:
        """`text`, fit to be written."""
        for secret in self.secrets:
            text = text.replace(secret, HIDDEN)
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()
