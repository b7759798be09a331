"""What a provider's error means, whether it is temporary, and how long to wait to retry.

An error with a `kind` stands for one that was raised elsewhere, as on a LangGraph server. Only its
class's name and its message are known.
"""

import json
import math
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from tenacity import AsyncRetrying, Future

from agent_evals.core.errors import message_of
from agent_evals.core.python_text import parse_literal

LONGEST_BACKOFF = 60.0
DEEPEST_CAUSE = 5

# The classes of a lost connection in the providers' clients, and in the HTTP libraries below them.
_LOST_CONNECTION = re.compile(
    r"(API|Model|OpenAI|Anthropic|Google|Client|Endpoint)?(Connection|Timeout)Error"
    r"|(Transport|Connect|RemoteProtocol|Read|ConnectionClosed|ServerDisconnected)Error"
    r"|Connection(Reset|Refused)Error|(Connect|Read|Write|Pool)Timeout(Error)?"
)

# Class names and error codes that give a status away. `AuthenticationError` alone is not among
# them, since an agent may well have a class of that name.
_LANGCHAIN = "(Model|OpenAI|Anthropic|Google|MistralAI)"
_STATUS_NAMES = {
    401: rf"{_LANGCHAIN}AuthenticationError|authentication_error|invalid_api_key",
    402: r"insufficient_quota|billing_error",
    403: rf"{_LANGCHAIN}PermissionDeniedError|AccessDeniedException",
    408: r"ModelTimeoutException|DeadlineExceeded",
    429: rf"{_LANGCHAIN}?RateLimitError|rate_limit_(error|exceeded)|ResourceExhausted"
    r"|[Tt]hrottlingException|ModelNotReadyException",
    500: rf"{_LANGCHAIN}(API|StreamServer|ResponsesServer)Error|(api|server)_error"
    r"|[Ii]nternalServer(Error|Exception)|[Mm]odelStreamErrorException",
    503: r"(Anthropic)?OverloadedError|overloaded_error|[Ss]erviceUnavailable(Error|Exception)?",
}

# How the messages of the OpenAI, Google, Mistral and Ollama clients give the status.
_STATUS_IN_MESSAGE = re.compile(
    r"^Error code: (\d{3})\b|^(?:Error calling model .*?: )?(\d{3}) [A-Z_]+\. "
    r"|^Error response (\d{3}) while fetching |\(status code: (\d{3})\)$"
)

# A status as it was sent, the words that give it another meaning, and that meaning.
_MISLEADING = [
    (400, r"API key not valid|API_KEY_INVALID", 401),  # Gemini
    (400, r"credit balance is too low", 402),  # Anthropic
    (429, r"insufficient_quota|quotaId\W+\w*PerDay", 402),  # OpenAI; Gemini's quota for the day
    (403, r"flagged|Request blocked: ", 400),  # OpenRouter refuses this one input
]

_TOO_LONG = re.compile(
    r"context.?(length|size|window|limit|overflow)|maximum (model|prompt|allowed input) length"
    r"|(prompt|input|string|messages?)\W?(is |are )?too.long|input token count.*exceeds"
    r"|reduce the length of|tokens exceed the configured limit|exceeded model token limit",
    re.IGNORECASE,
)


class ErrorInReply(Exception):
    """An error in the body of a 200 response, as when the provider behind a gateway fails."""

    def __init__(self, body: Any) -> None:
        super().__init__(body.get("message", body) if isinstance(body, dict) else body)
        self.body = body


def http_status(error: BaseException) -> int | None:
    """Return the HTTP status of the error or its cause, corrected where a provider misuses one."""
    for cause in _causes(error):
        if status := _sent_status(cause) or _named_status(cause):
            said = _all_said(cause)
            meant = (
                to for sent, words, to in _MISLEADING if sent == status and re.search(words, said)
            )
            return next(meant, status)
    return None


def is_too_long(error: BaseException) -> bool:
    """Whether the request was larger than the model, or the account, can ever take."""
    status, said = http_status(error), " ".join(map(complaint, _causes(error)))
    if status == 429:  # other messages about tokens mean a rate limit
        return "Request too large" in said
    return status == 413 or (status in (None, 400, 422, 500) and bool(_TOO_LONG.search(said)))


def complaint(error: BaseException) -> str:
    """Return the error's message, with the server's own if the client left that out."""
    said = str(_body(error).get("message") or getattr(error, "body", None) or "")
    message = message_of(error)
    return message if said in message else f"{message} - {said}"


def retrying(
    retries: int,
    error_of: Callable[[Future], BaseException | None],
    before_wait: Callable[[Future, float], object],
    *,
    longest_wait: float = math.inf,
    seconds_left: Callable[[], float] = lambda: math.inf,
) -> AsyncRetrying:
    """Return a caller that tries again after a temporary error, and gives the last outcome.

    Args:
        retries: How often to try again.
        error_of: Finds the provider's error, if any, in the outcome of an attempt.
        before_wait: Gets each outcome that is discarded, and the seconds until the next attempt.
        longest_wait: A longer wait is cut to this.
        seconds_left: If a wait would be longer than this, there is no further attempt.
    """

    def wait(state: Any) -> Any:
        seconds = seconds_to_wait(error_of(state.outcome), state.attempt_number - 1)
        return seconds and min(seconds, longest_wait)

    def before_sleep(state: Any) -> None:
        before_wait(state.outcome, state.upcoming_sleep)

    return AsyncRetrying(
        retry=lambda state: wait(state) is not None,
        wait=wait,
        stop=lambda state: state.attempt_number > retries or state.upcoming_sleep > seconds_left(),
        before_sleep=before_sleep,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )


def seconds_to_wait(error: BaseException | None, attempt: int) -> float | None:
    """Return the wait before another attempt, or None if that would end the same way."""
    if error is None or is_too_long(error):
        return None
    backoff = min(0.5 * 2.0**attempt, LONGEST_BACKOFF) * random.uniform(0.75, 1.25)
    status, causes = http_status(error), list(_causes(error))
    if status is None:
        names = (name for cause in causes for name in _class_names(cause))
        return backoff if any(map(_LOST_CONNECTION.fullmatch, names)) else None
    # OpenRouter gives 402 while other requests hold the credit.
    is_held = status == 402 and "in_flight_budget" in "".join(map(_all_said, causes))
    if not (status in (408, 409, 429) or status >= 500 or is_held):
        return None
    asked = (wait for wait in map(_asked_wait, causes) if wait is not None)
    return max(0.0, next(asked, backoff))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(DEEPEST_CAUSE):
        if error is None:
            return
        yield error
        error = error.__cause__


def _kind(error: BaseException) -> str | None:
    kind = getattr(error, "kind", None)
    return kind if isinstance(kind, str) else None


def _class_names(error: BaseException) -> list[str]:
    kind = _kind(error)
    return [kind] if kind else [each.__name__ for each in type(error).__mro__]


def _body(error: BaseException) -> Mapping[str, Any]:
    """Return the error's response body. LangChain raises that of a 200 as a ValueError."""
    body = getattr(error, "body", None)
    if body is None and hasattr(error, "response"):
        body = getattr(error, "details", None)  # Google
        with suppress(AttributeError, TypeError, ValueError, RuntimeError):  # unread, or no JSON
            body = body or json.loads(error.response.text)
    if _class_names(error)[0] == "ValueError" and message_of(error).startswith("{"):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError):
            told = parse_literal(message_of(error))
            body = told if "message" in told else None
    if isinstance(body, list) and body:  # Gemini's compatible endpoint
        body = body[0]
    if not isinstance(body, Mapping):
        return {}
    return body["error"] if isinstance(body.get("error"), Mapping) else body


def _all_said(error: BaseException) -> str:
    return f"{error} {getattr(error, 'code', '')} {_body(error)}"


def _aws(error: BaseException, part: str) -> Any:
    """Return a part of a botocore error's response, which is a dictionary."""
    response: Any = getattr(error, "response", None)
    is_botocores = isinstance(response, Mapping) and isinstance(response.get(part), Mapping)
    return response[part] if is_botocores else {}


def _sent_status(error: BaseException) -> int | None:
    found: list[Any] = [
        getattr(error, "status_code", None),
        getattr(getattr(error, "response", None), "status_code", None),
        _aws(error, "ResponseMetadata").get("HTTPStatusCode"),
        _body(error).get("code"),
    ]
    if hasattr(error, "response") or hasattr(error, "headers"):  # Google, aiohttp and urllib
        found += [getattr(error, "code", None), getattr(error, "status", None)]
    if _kind(error) and (match := _STATUS_IN_MESSAGE.search(message_of(error))):
        found += match.groups()
    return next((int(code) for code in found if re.fullmatch(r"[45]\d\d", str(code))), None)


def _named_status(error: BaseException) -> int | None:
    """Infer a status from an error's name or code, as for one inside a 200 or a stream."""
    body = _body(error)
    names = [
        body.get("code"),
        body.get("type"),
        _aws(error, "Error").get("Code"),
        *_class_names(error),
    ]
    for name in names:
        for status, pattern in _STATUS_NAMES.items():
            if re.fullmatch(pattern, str(name)):
                return status
    return None


def _asked_wait(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None)
    headers = headers or _aws(error, "ResponseMetadata").get("HTTPHeaders", {})
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    in_body = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", _all_said(error))  # Gemini
    return float(in_body[1]) if in_body else None
