"""Which failures of a call are worth another try, and after how long."""

import contextlib
import json
import random
import time
from email.utils import parsedate_to_datetime
from typing import Any

from mushin.core.errors import MushinError

TOO_MANY_REQUESTS = 429
_LONGEST_BACKOFF = 30.0
_LONGEST_RETRY_AFTER = 300.0
_PASSING_CLIENT_ERRORS = (408, 409, 425, TOO_MANY_REQUESTS)
_MISTAKES = (
    *(ArithmeticError, AssertionError, AttributeError, FileNotFoundError, ImportError, LookupError),
    *(MemoryError, MushinError, NameError, NotImplementedError, RecursionError, TypeError),
    *(PermissionError, ValueError),
)
_jitter = random.SystemRandom()  # The user's random state stays as it is.


def status_of(error: BaseException) -> int | None:
    """The HTTP status of an error from urllib, requests, httpx, aiohttp or a provider's client."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return TOO_MANY_REQUESTS if "RateLimit" in type(error).__name__ else None


def may_pass(error: BaseException) -> bool:
    """False for a refused request or a mistake in the code, which would only happen again."""
    status = status_of(error)
    if status is not None:
        return status >= 500 or status in _PASSING_CLIENT_ERRORS
    return isinstance(error, json.JSONDecodeError) or not isinstance(error, _MISTAKES)


def pause_after(error: BaseException, attempt: int, backoff: float) -> float:
    """Seconds to wait: twice as long each time, and at least what the server asked for."""
    doubled = min(backoff * 2.0 ** min(attempt - 1, 32), max(backoff, _LONGEST_BACKOFF))
    return max(doubled, min(_retry_after(error), _LONGEST_RETRY_AFTER)) * _jitter.uniform(1, 1.25)


def _retry_after(error: BaseException) -> float:
    headers: Any = getattr(getattr(error, "response", None), "headers", None)
    headers = headers or getattr(error, "headers", None) or {}
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        asked = str(headers.get("Retry-After") or headers.get("retry-after"))
        if asked[:1].isdigit():
            return float(asked)
        return parsedate_to_datetime(asked).timestamp() - time.time()
    return 0.0
