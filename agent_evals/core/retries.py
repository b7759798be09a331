"""Which of a provider's errors pass by themselves, and how long to wait for that."""

import random
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

LONGEST_BACKOFF = 60.0

# The names that the openai, anthropic, httpx, requests and Google clients give a lost connection.
_PASSING = {
    "APIConnectionError",
    "ConnectionError",
    "ResourceExhausted",
    "ServiceUnavailable",
    "TimeoutError",
    "TransportError",
}


def http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) else None


def out_of_credit(error: BaseException) -> bool:
    return getattr(error, "code", None) == "insufficient_quota" or http_status(error) == 402


def seconds_to_wait(error: BaseException | None, attempt: int) -> float | None:
    """None if another attempt would end the same way."""
    backoff = min(0.5 * 2.0**attempt, LONGEST_BACKOFF) * random.uniform(0.75, 1.25)
    for _ in range(5):
        if error is None:
            break
        if status := http_status(error):
            if out_of_credit(error) or not (status in (408, 409, 429) or status >= 500):
                return None
            asked = _retry_after(getattr(getattr(error, "response", None), "headers", {}))
            return backoff if asked is None else max(0.0, asked)
        if _PASSING.intersection(kind.__name__ for kind in type(error).__mro__):
            return backoff
        error = error.__cause__
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
