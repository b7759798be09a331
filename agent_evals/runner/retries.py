"""Which of a provider's errors pass by themselves, and how long to wait for that."""

import random

LONGEST_WAIT = 60.0

# The names that the openai, anthropic, httpx, requests and Google clients give a lost connection.
_PASSING = {
    "APIConnectionError",
    "ConnectionError",
    "ResourceExhausted",
    "ServiceUnavailable",
    "TimeoutError",
    "TransportError",
}


def seconds_to_wait(error: BaseException | None, attempt: int) -> float | None:
    """None if another attempt would end the same way."""
    for _ in range(5):
        if error is None:
            return None
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        if isinstance(status, int):
            if (
                not (status in (408, 409, 429) or status >= 500)
                or getattr(error, "code", None) == "insufficient_quota"
            ):
                return None
            asked = str(getattr(response, "headers", {}).get("retry-after", ""))
            return (
                min(float(asked), LONGEST_WAIT)
                if asked.replace(".", "", 1).isdigit()
                else _backoff(attempt)
            )
        if _PASSING.intersection(kind.__name__ for kind in type(error).__mro__):
            return _backoff(attempt)
        error = error.__cause__
    return None


def _backoff(attempt: int) -> float:
    return min(0.5 * 2.0**attempt, LONGEST_WAIT) * random.uniform(0.75, 1.25)
