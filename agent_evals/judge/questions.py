"""The questions that metrics ask the judge, batched so that several share a request."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

Schema = dict[str, Any]

# Azure's strict mode takes 100 properties, the fewest of any. The rest is for verdicts' fields.
MOST_SLOTS = 72
QUIET_TICKS = 8

TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "integer"}
NUMBERS: Schema = {"type": "array", "items": NUMBER}
YES_NO: Schema = {"type": "boolean"}
OUT_OF_TEN: Schema = {"type": "integer", "enum": list(range(11))}


def one_of(*words: str) -> Schema:
    return {"type": "string", "enum": list(words)}


def record(**fields: Schema) -> Schema:
    """Return the JSON Schema of an object with exactly these fields."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


@dataclass(frozen=True)
class Question:
    """One metric's question. Each slot is a required key of the reply.

    Questions of one `topic` share a request, and so see each other's material. A question also
    shares one with those of the topic that it `may_join`.
    """

    prompt: str
    topic: str
    material: Mapping[str, Any]
    slots: Mapping[str, Schema]
    prompts: tuple[str, ...] = ()  # the prompts to give, if they are not just `prompt`
    may_join: str | None = None

    def prompt_names(self) -> tuple[str, ...]:
        return self.prompts or (self.prompt,)

    def with_prompts(self, *more: str) -> "Question":
        """Return the question with further prompts after its own."""
        return replace(self, prompts=(*self.prompt_names(), *more))

    def pieces(self) -> Iterator["Question"]:
        """Split the question into parts that each fit in one request."""
        slots = list(self.slots.items())
        for start in range(0, len(slots), MOST_SLOTS):
            yield replace(self, slots=dict(slots[start : start + MOST_SLOTS]))


@dataclass
class Request:
    """The questions that are sent together."""

    questions: list[Question] = field(default_factory=list)

    def takes(self, new: Question) -> bool:
        """Return whether another question can join this request."""
        size = sum(len(question.slots) for question in [*self.questions, new])
        return size <= MOST_SLOTS and all(
            old.topic in (new.topic, new.may_join)
            and old.prompt != new.prompt
            and all(old.material.get(key, value) == value for key, value in new.material.items())
            for old in self.questions
        )

    def instructions(self, prompts: Mapping[str, str]) -> str:
        tasks = (
            f'Under "{q.prompt}": {" ".join(prompts[name] for name in q.prompt_names())}'
            for q in self.questions
        )
        return "\n\n".join(tasks)

    def material(self) -> dict[str, Any]:
        """Return what all questions show. Passages go first: a small model reads them better so."""
        shown = {key: value for q in self.questions for key, value in q.material.items()}
        return {key: shown[key] for key in sorted(shown, key=lambda key: key != "passages")}

    def schema(self) -> Schema:
        shapes: list[Schema] = []

        def named(shape: Schema) -> Schema:
            if shape not in shapes:
                shapes.append(shape)
            return {"$ref": f"#/$defs/v{shapes.index(shape)}"}

        parts = {
            question.prompt: record(**{key: named(shape) for key, shape in question.slots.items()})
            for question in self.questions
        }
        return {**record(**parts), "$defs": {f"v{n}": shape for n, shape in enumerate(shapes)}}


def pack(questions: Sequence[Question]) -> list[Request]:
    """Group questions into requests. Their order does not matter, so cache keys are stable."""
    requests: list[Request] = []
    for question in sorted(questions, key=lambda question: question.prompt):
        if not any(question in request.questions for request in requests):
            home = next((request for request in requests if request.takes(question)), None)
            if home is None:
                requests.append(home := Request())
            home.questions.append(question)
    return requests


class QuestionBatcher:
    """Collects the questions that one sample's metrics ask, and sends them in batches."""

    def __init__(self, send: Callable[[Request], Awaitable[Any]]) -> None:
        self._send = send
        self._waiting: list[Question] = []
        self._round: asyncio.Task[list[tuple[Request, Any]]] | None = None

    async def ask(self, question: Question) -> dict[str, Any]:
        pieces = list(question.pieces())
        self._waiting += pieces
        self._round = self._round or asyncio.create_task(self._send_waiting())
        verdicts: dict[str, Any] = {}
        for request, reply in await self._round:
            if any(piece in request.questions for piece in pieces):
                if isinstance(reply, BaseException):
                    raise reply
                verdicts |= reply[question.prompt]
        return verdicts

    async def _send_waiting(self) -> list[tuple[Request, Any]]:
        # Turns of the event loop, unlike a delay, gather the same questions on every run.
        quiet, seen = 0, 0
        while quiet < QUIET_TICKS:
            await asyncio.sleep(0)
            quiet = quiet + 1 if seen == len(self._waiting) else 0
            seen = len(self._waiting)
        requests, self._waiting, self._round = pack(self._waiting), [], None
        replies = await asyncio.gather(*map(self._send, requests), return_exceptions=True)
        return list(zip(requests, replies, strict=True))
