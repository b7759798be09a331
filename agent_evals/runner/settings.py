"""The validated settings of a run. Their fields are made from the declarations in `options`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    create_model,
    model_validator,
)

from agent_evals.analysis.gates import Gates
from agent_evals.core.case import ToolNames
from agent_evals.core.matchers import check_pattern
from agent_evals.core.models import Strict, Strings
from agent_evals.core.scenario import Mocks
from agent_evals.runner.options import DEFAULT_MAX_REPEATS, OPTIONS, Kind, Option
from agent_evals.scenarios.tapes.fixture import Replay
from agent_evals.traces.calls import ResultRules

Model = TypeVar("Model", bound=type[Strict])


def with_declared_fields(
    kind: Kind, options: Mapping[str, Option] = OPTIONS
) -> Callable[[Model], Model]:
    """Return a class decorator that adds a field for each declared option of this kind.

    The class may annotate a field itself, to parse it into another type than its keyword has. The
    default, the limits and the description still come from the declaration.
    """

    def decorate(model: Any) -> Any:
        fields: dict[str, Any] = {}
        for name, option in options.items():
            if option.kind != kind:
                continue
            hint, default = option.annotation if kind == "setting" else Any, option.default
            if name in model.__annotations__ or hint == Sequence[str]:
                hint = model.__annotations__.get(name, Strings)
                default = default if default is None else TypeAdapter(hint).validate_python(default)
            fields[name] = hint, Field(default, description=option.help, **option.limits)
        return create_model(
            model.__name__,
            __base__=model,
            __module__=model.__module__,
            __doc__=model.__doc__,
            **fields,
        )

    return decorate


def _repeats(value: Any) -> int | Literal["auto"]:
    try:
        return "auto" if value == "auto" else TypeAdapter(PositiveInt).validate_python(value)
    except ValidationError:
        raise ValueError(f"should be a number from 1, or `auto`, got {value!r:.60}") from None


@with_declared_fields("setting")
class Settings(Strict):
    """The options that are stored with a run. Only those that need parsing are named here."""

    key_kind = "setting"

    gates: Gates
    mocks: Mocks
    replay: Replay | None
    read_only: ToolNames
    repeats: Annotated[
        int | Literal["auto"], PlainValidator(_repeats, PositiveInt | Literal["auto"])
    ]
    error_pattern: Annotated[str, Field(min_length=1), AfterValidator(check_pattern)]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @model_validator(mode="after")
    def _check_max_repeats(self) -> Self:
        if self.max_repeats and self.repeats != "auto":
            raise ValueError("`max_repeats` goes with `repeats: auto`")
        return self

    @property
    def most_repeats(self) -> int:
        return self.max_repeats or DEFAULT_MAX_REPEATS if self.repeats == "auto" else self.repeats

    def is_remote(self) -> bool:
        """Return whether trials run on other machines."""
        return self.executor == "ray" and bool(self.ray_address or os.environ.get("RAY_ADDRESS"))

    def result_rules(self) -> ResultRules:
        return ResultRules(self.error_pattern, self.context_tools)


DEFAULT_SETTINGS = Settings.model_validate({})
