"""A judge's options as a suite writes them, and the price of tokens."""

import re
from typing import Any

from pydantic import Field, field_validator

from agent_evals.core.errors import unknown
from agent_evals.core.models import Strict
from agent_evals.core.usage import Tokens
from agent_evals.judge.prompts import PROMPTS

_ON_BEDROCK = re.compile(r"([a-z-]+\.)?(amazon|anthropic|meta|mistral)\.")


class Price(Strict):
    """Dollars for a million tokens. Cached input costs as much as other input unless given."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(None, ge=0)
    # Left out when it is not given, so that the fingerprints of stored runs hold.
    cache_write: float | None = Field(None, ge=0, exclude_if=lambda price: price is None)


def cost_of(model: str, tokens: Tokens, price: Price | None = None) -> float | None:
    """Return a request's cost in US dollars, at `price` or else the list price, if known."""
    read = min(tokens.cached_tokens, tokens.input_tokens)
    written = min(tokens.cache_write_tokens, tokens.input_tokens - read)
    if price:
        return (
            (tokens.input_tokens - read - written) * price.input
            + read * (price.input if price.cached is None else price.cached)
            + written * (price.input if price.cache_write is None else price.cache_write)
            + tokens.output_tokens * price.output
        ) / 1e6
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.input_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(tokens.cache_write_1h_tokens, written),
        output_tokens=tokens.output_tokens,
    )
    name = model.rpartition("/")[2]
    provider = "aws" if _ON_BEDROCK.match(name) else None
    try:
        return float(calc_price(usage, name, provider_id=provider).total_price)
    except LookupError:
        return None


class JudgeOptions(Strict):
    key_kind = "judge option"

    model: str = Field(min_length=1)
    base_url: str | None = Field(None, pattern=r"^https?://")
    api_key_env: str | None = None
    api_version: str | None = None
    temperature: float | None = Field(0, ge=0)
    max_tokens: int | None = Field(None, ge=1)
    parameters: dict[str, Any] = {}
    timeout: float = Field(120, gt=0)
    retries: int = Field(4, ge=0)
    requests_per_minute: float | None = Field(None, gt=0)
    max_requests: int | None = Field(None, ge=0)
    max_cost: float | None = Field(None, ge=0)
    price: Price | None = None
    cache: bool | str = True
    prompts: dict[str, str] = {}

    @field_validator("prompts")
    @classmethod
    def _known_prompts(cls, prompts: dict[str, str]) -> dict[str, str]:
        if stray := [name for name in prompts if name not in PROMPTS]:
            raise ValueError(unknown("prompt", stray[0], PROMPTS))
        return prompts
