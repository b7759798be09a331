"""Token counts, and how providers report them."""

import re
from collections.abc import Iterator, Mapping
from operator import not_
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

_COUNT = TypeAdapter(int)
_INPUT_DETAILS = (
    "input_token_details",
    "input_tokens_details",
    "prompt_tokens_details",
    "cache_creation",
)
_INPUT = ("input_tokens", "prompt_tokens", "prompt_token_count")
_OUTPUT = ("output_tokens", "completion_tokens", "candidates_token_count")
_CACHE_APART = (
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "cache_write_input_tokens",
)
_CACHE_READ = (
    "cache_read",
    "priority_cache_read",
    "flex_cache_read",
    "cached_tokens",
    "cache_read_input_tokens",
    "cached_content_token_count",
    "prompt_cache_hit_tokens",
)
_CACHE_WRITE = (
    "cache_creation",
    "cache_write_tokens",
    "cache_creation_input_tokens",
    "cache_write_input_tokens",
)


class Tokens(BaseModel):
    """Token counts. The input includes cached tokens, and the output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = Field(0, exclude_if=not_)
    cache_write_1h_tokens: int = Field(0, exclude_if=not_)  # those kept for an hour


class Usage(BaseModel):
    """The model calls of a trace. Token counts are None unless a model reported them."""

    model_calls: int = 0
    unreported_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    models: dict[str, Tokens] = Field(default_factory=dict)
    # Prices depend on a request's size. A sum over many traces does not keep this.
    by_request: dict[str, list[Tokens]] = Field(default_factory=dict, exclude_if=not_)

    def record(self, model: str | None, tokens: Tokens | None) -> None:
        """Count one model call."""
        self.model_calls += 1
        if tokens is None:
            self.unreported_calls += 1
        else:
            self._add(model or "unknown", tokens)
            self.by_request.setdefault(model or "unknown", []).append(tokens)

    def _add(self, model: str, tokens: Tokens) -> None:
        total = self.models.setdefault(model, Tokens())
        total.input_tokens += tokens.input_tokens
        total.output_tokens += tokens.output_tokens
        total.cached_tokens += tokens.cached_tokens
        total.cache_write_tokens += tokens.cache_write_tokens
        total.cache_write_1h_tokens += tokens.cache_write_1h_tokens
        self.input_tokens = (self.input_tokens or 0) + tokens.input_tokens
        self.output_tokens = (self.output_tokens or 0) + tokens.output_tokens
        self.total_tokens = self.input_tokens + self.output_tokens

    def requests_to(self, model: str) -> list[Tokens] | None:
        """Return the counts of each request to a model, or None if only their sum was kept."""
        requests = self.by_request.get(model, [])
        kept = sum(each.input_tokens + each.output_tokens for each in requests)
        total = self.models[model]
        return requests if requests and kept == total.input_tokens + total.output_tokens else None

    def add(self, other: "Usage") -> None:
        if other.model_calls:
            self.model_calls += other.model_calls
            self.unreported_calls += other.unreported_calls
            for model, tokens in other.models.items():
                self._add(model, tokens)


def as_usage_metadata(tokens: Tokens) -> Any:
    """Return token counts as LangChain writes them."""
    details = {
        "cache_read": tokens.cached_tokens,
        "cache_creation": tokens.cache_write_tokens,
        "ephemeral_1h_input_tokens": tokens.cache_write_1h_tokens,
    }
    return {
        "input_tokens": tokens.input_tokens,
        "output_tokens": tokens.output_tokens,
        "total_tokens": tokens.input_tokens + tokens.output_tokens,
        "input_token_details": {name: count for name, count in details.items() if count},
    }


def read_tokens(usage: Any) -> Tokens | None:
    """Read one request's counts from LangChain, OpenAI, Anthropic, Gemini or Bedrock usage.

    Return None if there are none, or only the 0 or -1 of a server that does not count.
    """
    if not isinstance(usage, Mapping):
        return None
    counts = dict(_flattened(usage))

    def first(*names: str) -> int:
        count = next(filter(None, map(counts.get, names)), None)
        return max(0, _COUNT.validate_python(count)) if count else 0

    if all(counts.get(name) is None for name in _INPUT):
        return None
    given = first(*_INPUT) + first("tool_use_prompt_token_count")
    made = first(*_OUTPUT) + first("thoughts_token_count")
    read, for_an_hour = first(*_CACHE_READ), first("ephemeral_1h_input_tokens")
    written = first(*_CACHE_WRITE) or first("ephemeral_5m_input_tokens") + for_an_hour
    total = first("total_tokens", "total_token_count")
    # Anthropic and Bedrock count the cache's tokens apart from the input. Others include them.
    is_apart = first(*_CACHE_APART) and "prompt_tokens" not in counts
    if is_apart or given + made + read + written == total:
        given += read + written
    made = max(made, total - given)  # some servers show thinking only in the total
    if not given + made:
        return None
    return Tokens(
        input_tokens=given,
        output_tokens=made,
        cached_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=for_an_hour,
    )


def _flattened(usage: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the counts, and those of the input's details, with their names in snake case."""
    for key, value in usage.items():
        if not isinstance(value, Mapping):
            yield re.sub(r"(?=[A-Z])", "_", str(key)).lower(), value
        elif key in _INPUT_DETAILS:
            yield from _flattened(value)


class JudgeUsage(BaseModel):
    """What was asked of the judge. `cost` is in US dollars; None if the price is not known."""

    requests: int = 0
    cached: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    def __add__(self, other: "JudgeUsage") -> "JudgeUsage":
        return JudgeUsage(
            requests=self.requests + other.requests,
            cached=self.cached + other.cached,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
        )
