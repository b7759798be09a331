"""A case: what the agent is given and what is expected of it."""

import json
import re
import warnings
from collections.abc import Mapping
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from agent_evals.core.gaps import Gap
from agent_evals.core.matchers import check_matchers
from agent_evals.core.models import Strict, Strings, as_list, first_fault
from agent_evals.core.scenario import Given, Matched, Mocks, Records, User, with_matchers
from agent_evals.core.trace import Status
from agent_evals.core.values import compact, digest, is_flat, plain

GENERATED = "generated"  # a tag
ARGS_SYNONYMS = dict.fromkeys(
    ("arguments", "input_parameters", "inputParameters", "parameters", "input"), "args"
)


class ExpectedCall(Strict):
    """A tool call that the agent should make.

    Attributes:
        name: The tool's name.
        args: The arguments. A value may be a matcher, such as `{"$regex": "^A"}`. With None, any
            arguments are accepted.
        node: The graph node that must make the call, or a subgraph around that node.
        agent: The member of a team that must make the call.
        status: How the call must end. With None, it must not be known to have failed. If the case
            expects to be interrupted, it may be waiting to run.
    """

    synonyms = ARGS_SYNONYMS

    name: str = Field(min_length=1)
    args: dict[str, Any] | None = None
    node: str | None = None
    agent: str | None = Field(None, min_length=1, exclude_if=not_)
    status: Literal["ok", "error", "invalid", "not_run"] | None = None

    @field_validator("args", mode="before")
    @classmethod
    def _read_args(cls, args: Any) -> Any:
        if is_flat(args):
            return args
        if isinstance(args, str):
            try:
                args = json.loads(args)
            except ValueError:
                raise ValueError(f"should be a mapping or its JSON, got {args!r:.60}") from None
        args = plain(args)
        check_matchers(args)
        return args


class ForbiddenCall(Strict):
    """A tool that one member of a team must not call.

    Attributes:
        name: The tool's name, or a glob.
        agent: The member.
    """

    name: str = Field(min_length=1)
    agent: str = Field(min_length=1)

    def __str__(self) -> str:
        return f"{self.name} by {self.agent}"


def _forbidden(value: Any) -> Any:
    """Read names and `{name, agent}`. A union would report an error in one as "not a string"."""
    items = as_list(value)
    if not (isinstance(items, list | tuple) and any(isinstance(i, Mapping) for i in items)):
        return as_list(_tool_names(value))
    for item in items:
        if isinstance(item, Mapping):
            try:
                ForbiddenCall.model_validate(item)
            except ValidationError as error:
                raise ValueError(first_fault(error)[1]) from None
    return [each for i in items for each in (split_names(i) or [i] if isinstance(i, str) else [i])]


def _call_from_name(call: Any) -> Any:
    return {"name": call} if isinstance(call, str) else call


def _answer_text(value: Any) -> Any:
    return compact(value) if isinstance(value, Mapping | list | bool) else value


def _not_blank(phrases: list[str]) -> list[str]:
    if not all(phrase.strip() for phrase in phrases):
        raise ValueError("holds a blank phrase, which every answer would contain")
    return phrases


def split_names(text: str) -> list[str]:
    """Split a list of names that was written as one text."""
    return [name.strip() for name in re.split(r"[,;|\n，；、]", text) if name.strip()]


def _tool_names(value: Any) -> Any:
    """Split `a, b` into names. No tool has a comma in its name, so it could never match."""
    if isinstance(value, str):
        return split_names(value)
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return [name for item in value for name in _tool_names(item) or [item]]
    return value


def one_phrase(value: Any) -> Any:
    if isinstance(value, str) and re.search(r"[;|]|,(?!\d)", value):
        raise ValueError(
            f'{value!r:.60} could be one phrase or several; write a list, such as ["a", "b"]'
        )
    return value


Answer = Annotated[str, BeforeValidator(_answer_text, Any)]
Phrases = Annotated[Strings, AfterValidator(_not_blank)]
Banned = Annotated[Phrases, BeforeValidator(one_phrase)]
ToolNames = Annotated[Strings, BeforeValidator(_tool_names)]
_Forbidden = list[str | float | ForbiddenCall] | str | float | ForbiddenCall
ForbiddenTools = Annotated[list[str | ForbiddenCall], BeforeValidator(_forbidden, _Forbidden)]
NamedCall = Annotated[ExpectedCall, BeforeValidator(_call_from_name, ExpectedCall | str)]
ExpectedCalls = Annotated[list[NamedCall], BeforeValidator(as_list, list[NamedCall] | NamedCall)]

with warnings.catch_warnings():
    # `schema` is part of the file format, and hides a deprecated pydantic method.
    warnings.filterwarnings("ignore", 'Field name "schema"')

    class Expected(Strict):
        """What a case expects of the agent.

        An expectation that is None is not checked. An empty one, such as `tool_calls=[]`, expects
        none.

        Attributes:
            output: The reference answer.
            behavior: What the agent should do, in plain words, for a judge to check.
            key_points: Points that the answer should make, for a judge to check.
            tool_calls: The calls to make, each an `ExpectedCall`, a mapping or a tool's name.
            required_tools: Tools that must be called, with any arguments.
            forbidden_tools: Tools that must not be called, each a name or `{name, agent}`.
            must_include: Phrases that some reply must contain.
            must_not_include: Phrases that no reply may contain.
            schema: A JSON Schema that the answer must fit.
            required_fields: Dotted paths that must be in the JSON answer, and not be null.
            rules: Expressions in CEL (Common Expression Language) that must be true.
            contexts: Passages that should be retrieved.
            nodes: The graph nodes that should run, in order.
            agents: The members of a team that should work, in order.
            max_steps: The most steps that the agent may take.
            remembers: Facts from earlier turns that the last reply must contain.
            state: Values that the graph's state must hold at the end.
            store: Values that the graph's store must hold at the end.
            world: Values that the `World` must hold at the end. Any other change to it fails.
            interrupts: The value of each pause that the graph should make, in order.
            status: How the run should end. "interrupted" means that it must pause for a person.
        """

        key_kind = "expectation"

        output: Answer | None = None
        behavior: str | None = None
        key_points: Strings | None = None
        tool_calls: ExpectedCalls | None = None
        required_tools: ToolNames | None = None
        forbidden_tools: ForbiddenTools | None = None
        must_include: Phrases | None = None
        must_not_include: Banned | None = None
        schema: dict[str, Any] | None = None  # type: ignore[assignment]
        required_fields: Strings | None = None
        rules: Strings | None = None
        contexts: Strings | None = None
        nodes: Strings | None = None
        agents: Strings | None = Field(None, exclude_if=lambda names: names is None)
        max_steps: int | None = Field(None, ge=0)
        remembers: Phrases | None = None
        state: Matched | None = None
        store: Matched | None = None
        world: Matched | None = None
        interrupts: Annotated[list[Any], BeforeValidator(with_matchers)] | None = None
        status: Status = "ok"

        def forbidden_names(self) -> list[str]:
            """Return the names and globs of the tools that no agent may call."""
            return [each for each in self.forbidden_tools or () if isinstance(each, str)]

        def forbidden_calls(self) -> list[ForbiddenCall]:
            """Return the tools that are forbidden to one member."""
            return [each for each in self.forbidden_tools or () if not isinstance(each, str)]

        def stated(self) -> set[str]:
            """Return the names of the expectations that are set, apart from `status`."""
            return {n for n in self.model_fields_set if getattr(self, n) is not None} - {"status"}


# Names of our fields that users' own data often has too, with another meaning.
EVERYDAY_NAMES = frozenset(
    {"state", "store", "world", "interrupts", "user", "given", "mocks", "agents"}
)
_EXPECTATION_NAMES = Expected.model_fields.keys() - EVERYDAY_NAMES


def _input(value: Any) -> Any:
    if isinstance(value, str | Mapping):
        return value if isinstance(value, str) else dict(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    raise ValueError(f"should be a user message or a mapping, got {value!r:.60}")


Input = Annotated[str | dict[str, Any], BeforeValidator(_input)]


class Turn(Strict):
    """One input of a conversation, with expectations for that turn alone."""

    input: Input
    expected: Expected | None = None

    @field_validator("expected")
    @classmethod
    def _no_status(cls, expected: Expected | None) -> Expected | None:
        if expected and expected.status != "ok":
            raise ValueError("status describes the whole run: put it in the case's `expected`")
        if expected and (at_end := sorted(expected.stated() & {"state", "store", "world"})):
            raise ValueError(
                f"{at_end[0]} is read after the last turn: put it in the case's `expected`"
            )
        return expected


def _turn(value: Any) -> Any:
    """Tell `{input, expected}` from a mapping that is the graph's own input."""
    if isinstance(value, Mapping):
        expects = any(str(key).lower().startswith("expec") for key in value)
        if "input" in value and (len(value) == 1 or expects):
            return value
        if expects or any(key in _EXPECTATION_NAMES for key in value if "input" in value):
            raise ValueError("a turn with expectations is written {input: ..., expected: {...}}")
    return value if isinstance(value, Turn) else {"input": value}


def passage_text(value: Any) -> Any:
    """Return the text of a live or serialised LangChain Document, and any other value as it is."""
    if isinstance(value, Mapping):
        fields = value.get("kwargs", value)
        return next((fields[k] for k in ("page_content", "text", "content") if k in fields), value)
    return getattr(value, "page_content", value)


Passages = Annotated[
    list[Annotated[str, BeforeValidator(passage_text)]], BeforeValidator(as_list, Any)
]


class Case(Strict):
    """One test of an agent: its input and what is expected. It may also hold a recorded run.

    The fields from `messages` on are the recording, which is scored when no agent is given.

    Attributes:
        id: The name by which runs are compared. By default, a hash of the input and expectations.
        input: A user message, or the graph's own input as a mapping.
        turns: The inputs of a conversation, in place of `input`. A turn written as `{input,
            expected}` is also checked on its own.
        resume: The answers to the graph's interrupts, in order. An unused one fails the case.
        context: The graph's runtime context.
        config: Additions to the graph's config.
        user: A simulated user, who speaks after any `input` or `turns`.
        given: The earlier messages, state, store and world to start from.
        mocks: Results to return in place of running tools, by the tool's name.
        expected: What the agent should do.
        tags: Labels for filters and gates.
        category: A label for filters and breakdowns.
        difficulty: A label for filters and breakdowns.
        split: Whether `evolve` learns from the case, chooses by it or tests on it.
        metadata: Any data of your own.
        created_at: When the case was written.
        created_by: Who or what wrote it.
        last_updated: When it was last changed.
        notes: Remarks for whoever maintains it.
        messages: The recorded chat.
        output: The recorded answer. The answer that you expect is `expected.output`.
        contexts: The recorded passages that were retrieved.
        tool_calls: The recorded calls, each as `{name, args, result, status}`.
        tools: The schemas of the tools that the recorded agent had.
        team_members: The members of the recorded team, to whose `id` a reply's `member` refers.
        run_error: The error that ended the recorded run, if one did.
        trace_gaps: What the recording is known to lack, each as `{reason, hides}`.
        trial: Tells apart several recordings that share an `id`.
    """

    id: str = ""
    input: Input | None = None
    turns: list[Annotated[Turn, BeforeValidator(_turn, Turn | str | dict[str, Any])]] | None = (
        Field(None, min_length=1)
    )
    resume: Annotated[list[Any], BeforeValidator(as_list, Any)] = Field(default_factory=list)
    context: dict[str, Any] | None = None
    config: dict[str, Any] | None = None
    user: User | None = None
    given: Given = Field(default_factory=Given, exclude_if=Given.is_empty)
    mocks: Mocks | None = None
    expected: Expected = Field(default_factory=Expected)

    tags: Strings = Field(default_factory=list)
    category: str | None = None
    difficulty: str | None = None
    split: Literal["train", "validation", "test"] | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    created_at: Annotated[str | None, BeforeValidator(plain)] = None
    created_by: str | None = None
    last_updated: Annotated[str | None, BeforeValidator(plain)] = None
    notes: str | None = None

    messages: Records | None = None
    output: Answer | None = None
    contexts: Passages | None = None
    tool_calls: Records | None = None
    tools: Records | None = None
    team_members: Records | None = Field(None, exclude_if=not_)
    run_error: str | None = None
    trace_gaps: list[Gap] | None = None
    trial: int | None = Field(None, ge=0)

    def _private(self) -> dict[str, Any]:
        """Return the private values, which pydantic copies with the case.

        Declaring them as `PrivateAttr` would add a fifth to the time of validating each case.
        """
        return self.__pydantic_private__ or {}

    @property
    def _unmapped(self) -> tuple[str, ...]:
        """The columns that were only presumed to be metadata."""
        return tuple(self._private().get("unmapped", ()))

    @_unmapped.setter
    def _unmapped(self, columns: tuple[str, ...]) -> None:
        self.__pydantic_private__ = self._private() | {"unmapped": columns}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.input is not None and self.turns is not None:
            raise ValueError("give `input` or `turns`, not both")
        given = self.input
        if isinstance(given, dict) and given.keys() <= {"user_message", "context"}:
            self._unpack(given)
        if self.input is None and self.turns is None and not (self.recorded or self.user):
            raise ValueError("a case needs `input`, `turns`, or a recording (`messages`, `output`)")
        if not self.id:
            self.id = self.content_id()
        return self

    def _unpack(self, given: dict[str, Any]) -> None:
        """`{user_message, context}` is a common way to write a message and its context."""
        if isinstance(message := given.get("user_message"), str):
            self.input = message
            if context := given.get("context"):
                context = context if isinstance(context, dict) else {"context": context}
                self.context = context | (self.context or {})

    def __eq__(self, other: object) -> bool:
        """Compare the fields, wherever each case was read from."""
        return isinstance(other, Case) and self.__dict__ == other.__dict__

    @property
    def recorded(self) -> bool:
        """Whether the case holds a recorded run, which can be scored without an agent."""
        answered = self.output is not None or self.tool_calls is not None
        return bool(self.messages or self.run_error) or answered

    @property
    def origin(self) -> str:
        """The case's name for error messages, with its file and line if it came from a file."""
        place = self._private().get("origin")
        return f"{place}: case {self.id!r}" if place else f"case {self.id!r}"

    def read_from(self, place: str) -> Self:
        """Note where the case was read from, for `origin`, and return the case.

        Args:
            place: The file and line, as error messages should show them.
        """
        self.__pydantic_private__ = self._private() | {"origin": place}
        return self

    def expectations(self) -> set[str]:
        """Return the names of the expectations that are set on the case or on any of its turns."""
        return {name for part in expected_parts(self) for name in part.stated()}

    def stimulus(self) -> list[Any]:
        """Return all that the agent is given, as a list.

        It holds the inputs, `resume`, `context` and `config`, and then `user`, `given` and `mocks`
        if any is set. A recorded output is not part of it.
        """
        inputs: list[Any] = [turn.input for turn in self.turns or ()]
        if self.input is not None:
            inputs = [self.input]
        inputs = inputs or [text for m in self.messages or () if (text := _user_content(m))]
        stimulus = [inputs, self.resume, self.context, self.config]
        if self.user or self.mocks or not self.given.is_empty():  # so older ids do not change
            stimulus.append(
                self.model_dump(include={"user", "given", "mocks"}, exclude_defaults=True)
            )
        return stimulus

    def content_id(self) -> str:
        """Return the id that the case gets if it has none: a hash of its input and expectations."""
        return f"case-{digest([self.stimulus(), expected_data(self)])[:12]}"


def expected_parts(case: Case) -> list[Expected]:
    """Return the expectations of the whole case, then those of each turn that has any."""
    return [case.expected, *(turn.expected for turn in case.turns or () if turn.expected)]


def expected_data(case: Case) -> list[dict[str, Any]]:
    """Return the `expected_parts` as data without defaults, which ids and digests are made of."""
    return [part.model_dump(exclude_defaults=True) for part in expected_parts(case)]


def expected_calls(case: Case) -> list[ExpectedCall]:
    """Return the calls that the whole case expects, then those that its turns expect."""
    return [call for part in expected_parts(case) for call in part.tool_calls or ()]


def derived_from(case: Case) -> tuple[str, str] | None:
    """Return the id of the case that `dataset vary` made this one from, and the kind of change."""
    source = case.metadata.get("source")
    if isinstance(source, dict) and source.keys() == {"case", "kind"} and GENERATED in case.tags:
        return str(source["case"]), str(source["kind"])
    return None


def _user_content(message: Mapping[str, Any]) -> Any:
    fields = message.get("data") or message.get("kwargs") or message
    is_user = isinstance(fields, Mapping) and {"user", "human"} & {
        str(part.get(key)) for part in (message, fields) for key in ("role", "type")
    }
    return fields.get("content", fields.get("parts")) if is_user else None
