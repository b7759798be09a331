"""A judge's options, as a suite writes them."""

from typing import Any

from pydantic import Field, field_validator

from agent_evals.core.errors import unknown
from agent_evals.core.models import Strict
from agent_evals.judge.prices import Price
from agent_evals.judge.prompts import PROMPTS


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
