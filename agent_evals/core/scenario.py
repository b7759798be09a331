"""The parts of a case that set up a trial: a simulated user, starting values and mocks."""

from collections.abc import Mapping
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from agent_evals.core.changes import key_text
from agent_evals.core.matchers import check_matchers, check_pattern
from agent_evals.core.models import Strict, Strings, as_list
from agent_evals.core.values import plain


def with_matchers(value: Any) -> Any:
    check_matchers(value := plain(_with_text_keys(value)))
    return value


def _with_text_keys(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key_text(key): _with_text_keys(item) for key, item in value.items()}


Matched = Annotated[dict[str, Any], BeforeValidator(with_matchers)]


class UserRule(Strict):
    """Say this, once, if the agent's last message matches `when`.

    With `required: true` the case cannot pass unless it is said, and with `false` it can. By
    default, it has to be said if the case has a prohibition, or nothing that the agent must do.
    """

    when: Annotated[str, AfterValidator(check_pattern)] = ""
    say: str = Field(pattern=r"\S")
    required: bool | None = Field(None, exclude_if=lambda required: required is None)


class User(Strict):
    """Played by a model from a `goal`, by `replies`, or by the function at `path`.

    `max_turns` counts all turns, with the case's own. By default it does not limit `replies`.
    After `input: ""` the agent speaks first.
    """

    goal: str | None = Field(None, pattern=r"\S")
    facts: Annotated[dict[str, Any], BeforeValidator(plain)] = {}
    persona: str | None = None
    replies: list[UserRule] | None = None
    path: str | None = None
    max_turns: int = Field(8, ge=1)

    @property
    def is_played_by_model(self) -> bool:
        return self.replies is None and self.path is None

    def turn_limit(self, own_turns: int) -> int:
        """Return the most turns of a conversation that opens with `own_turns` of the case's own."""
        if self.replies is None or "max_turns" in self.model_fields_set:
            return self.max_turns
        return own_turns + len(self.replies)

    @model_validator(mode="after")
    def _has_a_player(self) -> Self:
        if self.goal is None and self.replies is None and self.path is None:
            raise ValueError("give `goal`, `replies` or `path`")
        if self.replies is not None and (self.path or self.goal or self.facts or self.persona):
            raise ValueError("`replies` play the user alone, without goal, facts, persona or path")
        return self


def _as_record(value: Any) -> Any:
    """Convert LangChain's message objects and (role, text) pairs to dictionaries."""
    if type(value) is dict:
        return value
    if isinstance(value, list | tuple) and len(value) == 2:
        return {"role": value[0], "content": value[1]}
    return plain(value) if isinstance(value, BaseModel) else value


Records = list[Annotated[dict[str, Any], BeforeValidator(_as_record)]]


class Given(Strict):
    """How things stand before the first turn. `messages` are earlier turns, which are not run."""

    messages: Records = Field(default_factory=list, exclude_if=not_)
    state: dict[str, Any] = Field(default_factory=dict)
    # By namespace with slashes, and then by key.
    store: dict[str, dict[str, dict[str, Any]]] = Field(default_factory=dict)
    world: Any = Field(default_factory=dict)

    @model_validator(mode="after")
    def _usable_namespaces(self) -> Self:
        for namespace in self.store:
            if "." in namespace or not all(namespace.split("/")):
                raise ValueError(
                    f"a store's namespace is written users/kim, without dots; got {namespace!r}"
                )
        return self

    def is_empty(self) -> bool:
        return not (self.messages or self.state or self.store or self.world)


class MockCommand(Strict):
    """The LangGraph `Command` that a mock returns."""

    update: dict[str, Any] = {}
    goto: Strings = []
    graph: Literal["parent"] | None = None


class Mock(Strict):
    """What a tool gives in place of running, for calls whose arguments hold `when`."""

    returns: Any = None
    artifact: Any = None
    command: MockCommand | None = None
    raises: str | None = Field(None, pattern=r"\S")
    when: Matched | None = None
    times: int | None = Field(None, ge=1)
    real: bool = Field(False, exclude_if=lambda real: not real)  # the tool itself runs
    dynamic: bool = False  # the tool comes into being while the agent runs

    @model_validator(mode="after")
    def _has_an_outcome(self) -> Self:
        if sum((self.returns is not None, bool(self.raises), self.real)) > 1:
            raise ValueError("give only one of `returns`, `raises` and `real`")
        if self.returns is None and not (self.raises or self.real):
            raise ValueError(
                'give `returns`, `raises` or `real: true`; for an empty result, `returns: ""`'
            )
        if self.returns is None and (self.command or self.artifact is not None):
            raise ValueError("`artifact` and `command` go only with `returns`")
        return self


Mocks = dict[str, Annotated[list[Mock], BeforeValidator(as_list, list[Mock] | Mock)]]
