"""What a user sends to an agent: text, text with files, or the agent's own input."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

from agent_evals.core.attachments import Attachment, attachments_in
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.traces.blocks import blocks_of
from agent_evals.traces.messages import from_pair

Given = str | dict[str, Any]  # a user's message, or the agent's own input


class NoMessage(str):
    """The empty input of an agent that speaks first. A chat gets no message for it."""


class WithAttachments(str):
    """A recorded user message, with the images or other files that came with it."""

    parts: list[dict[str, Any]]  # its text and its files, in their order

    def __new__(cls, text: str, parts: Sequence[dict[str, Any]] = ()) -> Self:
        message = super().__new__(cls, text)
        message.parts = list(parts)
        return message

    @property
    def attachments(self) -> list[Attachment]:
        return attachments_in(self.parts)


def content_of(text: str) -> Any:
    """Return the content of the chat message in which the user says this."""
    return deepcopy(text.parts) if isinstance(text, WithAttachments) else text


def attachments_of(given: Any) -> list[Attachment]:
    """Return the files that are parts of an input's messages. Base64 inside a text stays there."""
    if isinstance(given, str):
        return given.attachments if isinstance(given, WithAttachments) else []
    if isinstance(given := from_pair(given), Mapping):
        if "role" in given and isinstance(given.get("parts"), list):
            return attachments_in(list(blocks_of(given["parts"])))
        is_message = "content" in given and ("role" in given or "type" in given)
        return attachments_in(given["content"]) if is_message else attachments_of([*given.values()])
    if isinstance(given, list | tuple):
        return [attachment for item in given for attachment in attachments_of(item)]
    return attachments_in(getattr(given, "content", None))


def check_attachments(case: Case, inputs: Sequence[Given], *, takes_chat: bool) -> None:
    """Refuse to replay a conversation without a file that its user sent."""
    for given in inputs:
        for attachment in given.attachments if isinstance(given, WithAttachments) else ():
            if not attachment.url:
                why = "the recording holds neither its data nor its address"
            elif not takes_chat:
                why = "the agent takes text, not messages; write the case's `input` as a mapping"
            else:
                continue
            raise UsageError(f"{case.origin}: the user's {attachment.kind} cannot be sent: {why}")
