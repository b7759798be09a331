"""The options that a suite file, the CLI and `evaluate` share."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from agent_evals.analysis.gates import Gates
from agent_evals.core.case import ToolNames
from agent_evals.core.matchers import check_pattern
from agent_evals.core.models import Strict, Strings
from agent_evals.core.scenario import Mocks
from agent_evals.scenarios.tapes.fixture import Replay
from agent_evals.traces.recorded import ERROR_PATTERN, ResultRules

DEFAULT_MAX_REPEATS = 8
_WRITTEN_REPEATS = PositiveInt | Literal["auto"]


def _repeats(value: Any) -> int | Literal["auto"]:
    try:
        return "auto" if value == "auto" else TypeAdapter(PositiveInt).validate_python(value)
    except ValidationError:
        raise ValueError(f"should be a number from 1, or `auto`, got {value!r:.60}") from None


class Settings(Strict):
    key_kind = "setting"

    gates: Gates = Gates()
    repeats: Annotated[int | Literal["auto"], PlainValidator(_repeats, _WRITTEN_REPEATS)] = 1
    max_repeats: int | None = Field(None, ge=2)
    concurrency: int = Field(8, ge=1)
    timeout: float | None = Field(120, gt=0)
    executor: Literal["local", "ray"] = "local"
    workers: int | None = Field(None, ge=1)
    ray_address: str | None = None
    retries: int = Field(0, ge=0)
    mocks: Mocks = {}
    replay: Replay | None = None
    read_only: ToolNames = []
    ignore_expected: Strings = []
    context_tools: Strings = []
    error_pattern: Annotated[str, Field(min_length=1), AfterValidator(check_pattern)] = (
        ERROR_PATTERN
    )

    @model_validator(mode="after")
    def _has_a_use(self) -> Self:
        if self.max_repeats and self.repeats != "auto":
            raise ValueError("`max_repeats` goes with `repeats: auto`")
        return self

    @property
    def most_repeats(self) -> int:
        return self.max_repeats or DEFAULT_MAX_REPEATS if self.repeats == "auto" else self.repeats

    def is_remote(self) -> bool:
        """Whether trials run on other machines."""
        return self.executor == "ray" and bool(self.ray_address or os.environ.get("RAY_ADDRESS"))

    def result_rules(self) -> ResultRules:
        return ResultRules(self.error_pattern, self.context_tools)
