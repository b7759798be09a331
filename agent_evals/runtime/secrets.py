"""Redact secrets before writing. All that is stored or exported goes through `Secrets.redact`."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from functools import cache, lru_cache
from itertools import islice, takewhile
from types import FunctionType
from typing import Any, Self
from urllib.parse import quote, quote_plus, unquote

from pydantic import BaseModel, SecretStr
from pydantic_core import PydanticSerializationError

from agent_evals.core.case import Case
from agent_evals.core.score import Result, realign_evidence
from agent_evals.core.values import attributes_of, plain
from agent_evals.runtime import secret_patterns as patterns
from agent_evals.runtime.secret_patterns import MASK

SHORTEST = 8  # a shorter secret is masked only beside its name, as it would match ordinary text
SHORTEST_PART = 12  # of a secret that a message cut short
BEFORE_MASKING = "before_masking"  # in a stored case's metadata: its digests, each to the earlier

_MOST_SETTINGS = 50  # in one mapping or list

_remembered: set[str] = set()
_extra_secrets: ContextVar[Callable[[], frozenset[str]]] = ContextVar("secrets", default=frozenset)


class Secrets:
    """Redacts the secrets that are found in data or in the environment, wherever they recur."""

    def __init__(self) -> None:
        self._own = _of_environment() | _extra_secrets.get()()

    @property
    def known(self) -> frozenset[str]:
        """All known secrets, including those that were remembered after this object was made."""
        return self._own.union(_remembered)

    def with_secrets_of(self, settings: Any) -> Self:
        """Return a copy that also redacts any value under a secret's name in `settings`."""
        wider = copy(self)
        wider._own |= _all_in(settings)
        return wider

    def may_be_in(self, text: str) -> bool:
        """Check JSON text quickly. If this returns false, `redact` would change nothing."""
        return patterns.may_hold_secret(text) or any(
            start in text for start in _starts_of(self.known)
        )

    def redact(self, data: Any) -> Any:
        """Return JSON data with a mask in place of each secret."""
        text = json.dumps(data, ensure_ascii=False)
        if not self.may_be_in(text):
            return data
        return _Masking(self.known.union(_shown_in(data)), text).apply(data)

    def redact_result(self, result: Result, text: str | None = None) -> Result:
        """Return a redacted copy, or the same result if it has no secret. `text` is its JSON."""
        if not self.may_be_in(text or as_json(result)):
            return result
        written = plain(result.model_dump())
        data = self.with_secrets_of(settings_of(result.case)).redact(written)
        case = data["case"] | {"id": result.case.id}  # files are paired by ids, so they stay
        given = case.keys() & {"input", "context", "config", "metadata"}
        case |= {name: masked(case[name]) for name in given}
        data = data | {"case_id": result.case_id, "case": case}
        if data == written:
            return result
        realign_evidence(hidden := Result.model_validate(data), result.trace)
        return hidden


def redacted(data: Any) -> Any:
    """Return any value as JSON data with its secrets redacted."""
    return Secrets().redact(plain(data))


def as_json(model: BaseModel, indent: int | None = None) -> str:
    try:
        return model.model_dump_json(indent=indent)
    except PydanticSerializationError:  # half a surrogate pair, or a metric's own object
        return json.dumps(plain(model.model_dump()), ensure_ascii=False, indent=indent)


def settings_of(case: Case) -> list[Any]:
    return [case.stimulus(), case.metadata]


def remember(secrets: Iterable[str]) -> None:
    """Treat the keys of an agent or a judge like those of the environment, from now on."""
    _remembered.update(secret for secret in secrets if _can_recur(secret))


def remembered() -> frozenset[str]:
    """Return what `remember` was given, for another process to remember."""
    return frozenset(_remembered)


def secrets_held_by(value: Any) -> frozenset[str]:
    """Return the secrets in live objects, such as the context that a world hands to the agent."""
    return _all_in(_as_settings(value))


def _as_settings(value: Any, depth: int = 5) -> Any:
    """Keep the texts near the top, with their names. A large collection is data, not settings."""
    if isinstance(value, SecretStr):
        return {"secret": value.get_secret_value()}
    if isinstance(value, str):
        return value
    if not depth or isinstance(value, type | FunctionType):
        return None
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, list | tuple):
        return [_as_settings(item, depth - 1) for item in value[:_MOST_SETTINGS]]
    named = value if isinstance(value, Mapping) else attributes_of(value)
    below = depth - 1 if len(named) <= _MOST_SETTINGS else 0
    return {str(k): _as_settings(v, below) for k, v in islice(named.items(), 10 * _MOST_SETTINGS)}


@contextmanager
def redacting(settings: Any) -> Iterator[None]:
    """Also redact the secrets in `settings` from whatever is written in this block."""
    outer = _extra_secrets.get()
    # They are looked for only on first use, as often nothing is written.
    token = _extra_secrets.set(cache(lambda: outer() | _all_in(settings)))
    try:
        yield
    finally:
        _extra_secrets.reset(token)


def masked(value: Any) -> Any:
    """Return JSON data with the text under secrets' names masked. Case ids depend on this."""
    if isinstance(value, Mapping):
        return {k: MASK if _is_named(k, item) else masked(item) for k, item in value.items()}
    return [masked(item) for item in value] if isinstance(value, list) else value


def _is_named(key: Any, value: Any) -> bool:
    return isinstance(value, str) and bool(value) and bool(patterns.SECRET_NAME.search(str(key)))


def secrets_in(settings: Any) -> Iterator[str]:
    """Yield the values that are set under a secret's name."""
    for name, item in _items(settings):
        if isinstance(item, str) and patterns.is_setting(
            name, value := patterns.without_scheme(item)
        ):
            yield value


def before_masking(case: Case, digest: str) -> str:
    """Return what a digest of a stored case was before the case was masked."""
    earlier = case.metadata.get(BEFORE_MASKING)
    return str(earlier.get(digest, digest)) if isinstance(earlier, dict) else digest


def _all_in(settings: Any) -> frozenset[str]:
    data = plain(settings)
    return frozenset([*secrets_in(data), *_shown_in(data)])


def _of_environment() -> frozenset[str]:
    return _of_variables(tuple(os.environ.items()))


@lru_cache(maxsize=1)
def _of_variables(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    values = [(name, patterns.without_scheme(value.strip())) for name, value in variables]
    named = [value for name, value in values if patterns.is_variable(name, value)]
    shown = _shown_in([value for _, value in values])  # such as the password in DATABASE_URL
    return frozenset(filter(_can_recur, [*named, *shown]))


def _items(data: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value and key, at any depth, with the name that it stands under."""
    yield name, data
    if isinstance(data, Mapping):
        for key, item in data.items():
            yield "", key
            yield from _items(item, str(key))
    elif isinstance(data, list):
        for item in data:
            yield from _items(item, name)


def _shown_in(data: Any) -> Iterator[str]:
    for name, item in _items(data):
        if isinstance(item, str):
            if name and patterns.is_secret(name, value := patterns.without_scheme(item)):
                yield value
            yield from (_unescaped(item[start:end]) for start, end in patterns.spans(item))
        elif isinstance(item, list) and len(item) == 2:
            yield from _of_pair(*item)
        elif isinstance(item, dict) and isinstance(path := item.get("path"), str):
            for side in item.keys() & {"before", "after", "value"}:  # of a value in a world
                yield from _shown_in({path.rpartition(".")[2]: item[side]})
        if isinstance(item, dict) and "value" in item:
            yield from _of_pair(item.get("name", item.get("key")), item["value"])


def _of_pair(name: Any, value: Any) -> list[str]:
    if not isinstance(name, str) or not isinstance(value, str):
        return []
    value = patterns.without_scheme(value)
    return [value] if patterns.is_secret_in_list(name, value) else []


def _unescaped(secret: str) -> str:
    with suppress(ValueError):
        return str(json.loads(f'"{secret}"'))
    return secret


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _can_recur(secret: str) -> bool:
    """Return whether to redact a secret anywhere. A plain word would match ordinary text."""
    return len(secret) >= SHORTEST and not patterns.is_word(secret)


def _spellings(secret: str) -> list[str]:
    """Return a secret as it is spelt in text, in JSON, in Python's messages and in a URL."""
    if not _can_recur(secret):
        return []
    raw = secret.encode(errors="backslashreplace")
    in_url = [quote(raw, safe=""), quote_plus(raw), unquote(secret)]
    quoted = [_escaped(secret), json.dumps(secret)[1:-1], repr(secret)[1:-1]]
    lowered = [secret.lower()] if patterns.is_random(secret) else []
    return list(dict.fromkeys([secret, *quoted, *map(_escaped, quoted), *in_url, *lowered]))


@lru_cache(maxsize=8)
def _starts_of(secrets: frozenset[str]) -> frozenset[str]:
    return frozenset(_escaped(form[:SHORTEST]) for each in secrets for form in _spellings(each))


class _Masking:
    """Masks one record. Each secret gets its own mask, so that two never compare as equal."""

    def __init__(self, secrets: frozenset[str], whole: str) -> None:
        self._secrets = secrets
        self._recurring = {
            form: secret
            for secret in sorted(secrets)
            for form in _spellings(secret)
            if _escaped(form[:SHORTEST]) in whole
        }
        self._numbers: dict[str, int] = {}

    def apply(self, data: Any, name: str = "") -> Any:
        if isinstance(data, dict):
            return {self._key(key): self.apply(item, str(key)) for key, item in data.items()}
        if isinstance(data, list):
            return [self.apply(item, name) for item in data]
        if not isinstance(data, str):
            return data
        value = patterns.without_scheme(data)
        if value in self._secrets and patterns.is_secret_name(name):
            return data.removesuffix(value) + self._mask(value)
        return self._text(data)

    def _key(self, key: Any) -> Any:
        """Mask a key only if it looks random, so the password `tool_calls` renames no field."""
        return self._text(key) if isinstance(key, str) and patterns.is_random(key) else key

    def _text(self, text: str) -> str:
        found = [(a, b, _unescaped(text[a:b])) for a, b in patterns.spans(text, self._secrets)]
        for form, secret in self._recurring.items():
            found += [(start, end, secret) for start, end in _recurrences(form, text)]
        parts, done = [], 0
        for start, end, secret in sorted(found, key=lambda span: (span[0], -span[1])):
            if start >= done:
                parts += [text[done:start], self._mask(self._recurring.get(secret, secret))]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _mask(self, secret: str) -> str:
        number = self._numbers.setdefault(secret, len(self._numbers) + 1)
        return patterns.key_prefix(secret) + MASK + (f"#{number}" if number > 1 else "")


def _recurrences(secret: str, text: str) -> Iterator[patterns.TextRange]:
    start = text.find(secret[:SHORTEST])
    while start >= 0:
        pairs = zip(secret, text[start : start + len(secret)], strict=False)
        end = start + sum(takewhile(bool, (ours == theirs for ours, theirs in pairs)))
        part = text[start:end]
        if part == secret:
            counts = patterns.is_random(secret) or not _is_within_a_word(text, start, end)
        else:
            is_cut = text.startswith("...", end) or patterns.is_random(part)
            counts = is_cut and len(part) >= SHORTEST_PART
        if counts:
            yield start, end
        start = text.find(secret[:SHORTEST], end if counts else start + 1)


def _is_within_a_word(text: str, start: int, end: int) -> bool:
    """Return whether a match is inside a word. An escape such as `%20` is not a letter."""
    before = re.sub(r"\\[nrt]$|%\w\w$", " ", text[max(start - 3, 0) : start])
    return bool(re.search("[A-Za-z0-9]", before[-1:] + text[end : end + 1]))
