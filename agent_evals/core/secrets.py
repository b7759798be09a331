"""Keep keys and passwords out of stored runs."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

MASK = "[redacted]"
SHORTEST = 8  # a shorter value would match ordinary text

_SECRET_NAME = re.compile(
    r"(api|access|private|secret|subscription)[_-]?key(_id)?$|secret$|passw(or)?d$|(?<!page_)token$"
    r"|authorization$|credentials?$|cookie$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(?<=://)([^/\s:@\"\\]{0,200}:)[^/\s@\"\\]{1,200}(?=@)")


def masked(value: Any) -> Any:
    """A copy of JSON data without the text under keys that name a secret."""
    if isinstance(value, Mapping):
        return {k: MASK if _is_secret(k, item) else masked(item) for k, item in value.items()}
    return [masked(item) for item in value] if isinstance(value, list) else value


def _is_secret(key: Any, value: Any) -> bool:
    return isinstance(value, str) and bool(value) and bool(_SECRET_NAME.search(str(key)))


def secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            if _is_secret(key, item):
                yield item.removeprefix("Bearer ")
            else:
                yield from secrets_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item)


def environment_secrets() -> list[str]:
    """A plain word, such as a development database's password, would mask ordinary text."""
    found = [v for k, v in os.environ.items() if _is_secret(k, v) or k.upper().endswith("_KEY")]
    return [value for value in found if not value.isalpha() or len(value) >= 20]


def scrub(text: str, secrets: list[str]) -> str:
    """Mask known secrets, and passwords in URLs, wherever they stand in a JSON text."""
    if "://" in text:
        text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
    present = [
        secret
        for secret in secrets
        if len(secret) >= SHORTEST and json.dumps(secret, ensure_ascii=False)[1:-1] in text
    ]
    if not present:
        return text
    pattern = re.compile("|".join(map(re.escape, sorted(present, key=len, reverse=True))))

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return [clean(item) for item in value]
        return pattern.sub(MASK, value) if isinstance(value, str) else value

    return json.dumps(
        clean(json.loads(text)), ensure_ascii=False, indent=2 if "\n" in text else None
    )
