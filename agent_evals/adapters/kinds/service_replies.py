"""Read an HTTP service's reply: JSON, text, or a stream of server-sent events or JSON lines."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import httpx
from httpx_sse import EventSource
from langchain_core.messages import AIMessageChunk

from agent_evals.adapters.live.answers import as_text
from agent_evals.adapters.live.streams import join_chunks
from agent_evals.core.errors import first_of
from agent_evals.core.values import compact, plain, quote
from agent_evals.traces.blocks import split_replies
from agent_evals.traces.calls import check_listed
from agent_evals.traces.content import text_of
from agent_evals.traces.handoffs import subagent_of
from agent_evals.traces.messages import Chat, is_chat_message, read_message
from agent_evals.traces.possible_calls import PossibleCall, calls_beside_chat
from agent_evals.traces.states import turn_start

WHOLE = "."  # the path of the reply itself

_EVENT_STREAM = "text/event-stream"
_DONE = "[DONE]"


class Unreadable(Exception):
    """A part of the reply is missing or ambiguous. The message says how to point at it."""


def at_path(data: Any, path: str) -> Any:
    """Return the value at a path such as `choices.0.text` or `choices[0].text`, or None."""
    if isinstance(data, Mapping) and path in data:
        return data[path]
    for key in re.findall(r"[^.\[\]]+", path):
        if isinstance(data, list) and re.fullmatch(r"-?\d+", key):
            data = data[int(key)] if -len(data) <= int(key) < len(data) else None
        else:
            data = data.get(key) if isinstance(data, Mapping) else None
    return data


def paths_in(data: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each field that is no mapping itself."""
    if isinstance(data, Mapping):
        for key, value in data.items():
            yield from paths_in(value, f"{path}.{key}" if path else key)
    else:
        yield path or WHOLE, data


@dataclass(frozen=True)
class Part:
    """One event of a stream, or the whole of any other reply."""

    text: str
    data: Any  # the text as JSON, or else the text itself
    kind: str = ""  # an event's name, or else the `type` or `event` in its data

    @classmethod
    def of(cls, text: str, name: str = "message") -> "Part":
        data: Any = text
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
        own = at_path(data, "type") or at_path(data, "event")
        return cls(text, data, own if name == "message" and isinstance(own, str) else name)


@dataclass(frozen=True)
class Body:
    parts: list[Part]
    is_stream: bool = False
    is_cut_off: bool = False

    @classmethod
    def of(cls, text: str, content_type: str) -> "Body":
        if _EVENT_STREAM in content_type or text.startswith(("data: ", "event: ")):
            return cls._of_events(text)
        if re.search("ndjson|jsonl", content_type):
            parts = [Part.of(line) for line in text.split("\n") if line.strip()]
            return cls(parts, True, not parts or parts[-1].data is parts[-1].text)
        part = Part.of(text)
        return cls([part], is_cut_off="json" in content_type and part.data is part.text)

    @classmethod
    def _of_events(cls, text: str) -> "Body":
        whole = httpx.Response(200, headers={"content-type": _EVENT_STREAM}, text=f"{text}\n\n")
        parts = [Part.of(event.data, event.event) for event in EventSource(whole).iter_sse()]
        if not parts or parts[-1].text == _DONE:
            return cls(parts[:-1], True, not parts)
        is_closed = text.endswith(("\n\n", "\r\n\r\n", "\r\r")) or isinstance(parts[-1].data, dict)
        choices = [choice for part in parts if (choice := at_path(part.data, "choices.0"))]
        is_unfinished = bool(choices) and not any(at_path(c, "finish_reason") for c in choices)
        return cls(parts, True, is_unfinished or not is_closed)

    def errors(self) -> list[Part]:
        """Return the parts that report an error. An event of another kind may tell of a tool's."""
        return [
            part
            for part in self.parts
            if (self.is_stream and part.kind == "error")
            or ((part is self.parts[-1] or part.kind == "message") and at_path(part.data, "error"))
        ]

    def _found(self, path: str) -> list[tuple[Part, Any]]:
        """Return each value at a path. In a stream, `KIND:path` reads the events of one kind."""
        kind, _, inner = path.rpartition(":") if self.is_stream else ("", "", path)
        parts = [part for part in self.parts if kind in ("", part.kind)]
        if inner in ("", WHOLE) and not all(isinstance(p.data, dict | list) for p in parts):
            is_json = all(isinstance(p.data, str) and p.data is not p.text for p in parts)
            return [(part, part.data if is_json else part.text) for part in parts]
        values = ((part, at_path(part.data, inner)) for part in parts)
        if found := [(part, value) for part, value in values if value is not None]:
            return found
        raise Unreadable(f"the reply has nothing at `{path}`; {self.outline()}")

    def outline(self) -> str:
        paths = [path for part in self.parts for path, _ in paths_in(part.data) if path != WHOLE]
        if not paths:
            return f"it is {quote(''.join(part.text for part in self.parts), 80)}"
        return f"it has: {', '.join(first_of(list(dict.fromkeys(paths)), 12))}"

    def values(self, path: str) -> list[Any]:
        return [value for _, value in self._found(path)]

    def answer(self, path: str) -> str:
        """Return the text at a path. A stream's pieces are joined, unless the last has them all."""
        found = self._found(path)
        if not found:
            raise Unreadable(f"the stream has no event for `{path}`; {self.outline()}")
        by_kind: dict[str, list[tuple[Part, Any]]] = {}
        for part, value in found:
            if value not in ("", []):
                by_kind[part.kind] = [*by_kind.pop(part.kind, ()), (part, value)]
        *earlier, last = [_joined(each, path) for each in by_kind.values()] or [""]
        if earlier and not any(text.strip().endswith(last.strip()) for text in earlier):
            choices = " or ".join(f"`{kind}:{path}`" for kind in by_kind)
            raise Unreadable(f"several kinds of event have `{path}`; write {choices}")
        return last

    def items(self, path: str) -> list[Any]:
        """Return the list at a path."""
        return _merged(self.values(path))

    def calls_beside(self, read: Sequence[str]) -> list[PossibleCall]:
        """Return the calls that the reply lists outside the paths that are read."""
        places = [path.rpartition(":") for path in read]
        lists: dict[str, list[Any]] = {}
        for part in self.parts:
            inside = tuple(
                "" if inner in ("", WHOLE) else f"{inner}."
                for kind, _, inner in places
                if kind in ("", part.kind)
            )
            for path, value in paths_in(part.data):
                if isinstance(value, list) and not f"{path}.".startswith(inside):
                    lists.setdefault(path, []).append(value)
        keyed = ({path.rpartition(".")[2]: _merged(sent)} for path, sent in lists.items())
        return [call for fields in keyed for call in calls_beside_chat(fields)]


def _merged(values: list[Any]) -> list[Any]:
    """Return the items of a list, which a stream may send one by one, or again and again."""
    items: list[Any] = []
    for value in values:
        if not isinstance(value, list):
            items.append(value)
        elif value[: len(items)] == items:
            items = list(value)
        else:
            items += [each for each in value if not (at_path(each, "id") and each in items)]
    return items


def _is_chunk(value: Any) -> bool:
    return bool(at_path(value, "type") == "AIMessageChunk")


def _joined(found: list[tuple[Part, Any]], path: str) -> str:
    values = [value for _, value in found]
    if len(values) == 1 and not isinstance(values[0], list):
        return as_text(values[0]) or ""
    pieces = list(map(_piece, values))
    if None in pieces:  # whole messages or data, of which the last stands
        last = values[-1][-1] if isinstance(values[-1], list) else values[-1]
        if is_chat_message(last) or all(value == values[0] for value in values):
            return as_text(values[-1]) or ""
        raise Unreadable(f"several events have data at `{path}`; give the path of their text")
    *before, last = texts = [piece or "" for piece in pieces]
    is_repeat = last == "".join(before) and (len(before) > 1 or found[0][0] != found[-1][0])
    is_growing = last != texts[0] and all(b.startswith(a) for a, b in pairwise(texts))
    return last if is_repeat or is_growing else "".join(texts)


def _piece(value: Any) -> str | None:
    """Return the text of a value that may be a piece of an answer, or else None."""
    if _is_chunk(value):
        return text_of(value.get("content"))
    if isinstance(value, list):
        return text_of(value) if any(at_path(block, "type") == "text" for block in value) else None
    return None if isinstance(value, dict) else compact(value)


def whole_messages(items: Sequence[Any]) -> list[Any]:
    """Return the items as messages, with LangChain's chunks joined. Raises Unreadable."""
    pieces: list[Any] = []
    try:
        for item in items:
            if _is_chunk(item):
                pieces.append(AIMessageChunk(**item))
            else:
                pieces += split_replies(item)
                read_message(pieces[-1])
        return [plain(message) for message in join_chunks(pieces)]
    except (ValueError, AttributeError, TypeError, LookupError):
        raise Unreadable(f"`messages` holds something else: {quote(item, 80)}") from None


def listed_calls(items: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the items as calls. One may be only a tool's name. Raises Unreadable."""
    calls = [{"name": item} if isinstance(item, str) else item for item in items]
    for call in calls:
        try:
            check_listed(call)
        except (ValueError, AttributeError, TypeError):
            raise Unreadable(f"`tool_calls` holds something else: {quote(call)}") from None
    return calls


def of_this_turn(messages: list[Any], last: list[Any], said: Sequence[Chat]) -> list[Any]:
    """Return a turn's messages, whether the service sent only those or the whole conversation.

    Args:
        messages: Those of this reply.
        last: Those of the reply before it.
        said: The conversation as the user has it, ending in this turn's message.
    """
    chats, prompt = list(map(read_message, messages)), said[-1].text
    sizes = range(min(len(last), len(messages) - 1), 0, -1)
    repeated = next((size for size in sizes if messages[:size] == last[-size:]), 0)
    known = max(repeated, _length_of_echo(chats, said[:-1]))
    asked = [chat.text for chat in said if chat.role == "user"]
    users = [(i, chat.text) for i, chat in enumerate(chats) if chat.role == "user" and i >= known]
    own = [i for i, text in users if text == prompt]
    is_retried = own and any(chat.calls for chat in chats[own[0] : own[-1]])
    if is_retried and (known or len(own) > asked.count(prompt)):
        raise Unreadable("`messages` repeats the user's message, so this turn's start is unclear")
    # The service may have reworded the user's message, and its agents may write such messages too.
    is_reworded = users and [user for user in users if user[1] not in asked] == users[-1:]
    if own or is_reworded:
        return messages[turn_start(reversed(users), prompt) :]
    if users or (messages == last and any(chat.calls for chat in chats)):
        raise Unreadable("`messages` does not show where this turn begins")
    return messages[known:]


def _length_of_echo(chats: list[Chat], earlier: Sequence[Chat]) -> int:
    """Return how many of the first messages repeat the end of the earlier conversation."""
    places = [place for place, chat in enumerate(chats) if chat.role != "system"]
    spoken = [chats[place] for place in places]
    earlier = [chat for chat in earlier if chat.role != "system"]
    for size in range(min(len(earlier), len(spoken) - 1), 0, -1):
        if all(map(_is_echo, spoken, earlier[-size:])):
            return places[size]
    return 0


def _is_echo(chat: Chat, sent: Chat) -> bool:
    """Whether it is the message that was sent. A service may put a user's text in a template."""
    has_text = sent.text in chat.text if sent.role == "user" else sent.text == chat.text
    return has_text and (chat.role, chat.calls) == (sent.role, sent.calls)


def check_shows_members(messages: list[Any]) -> None:
    """Raise Unreadable if a member of a team worked whose own messages may have been left out."""
    chats = [chat for chat in map(read_message, messages) if not chat.written_by_code]
    for call in (call for chat in chats for call in chat.calls):
        if name := subagent_of(call):
            raise Unreadable(f"`messages` does not show what the sub-agent {name} did")
    for asked, result, reply in zip(chats, chats[1:], chats[2:], strict=False):
        # By default, langgraph-supervisor keeps only the last message of each member.
        is_handed = asked.calls and any(each.is_handoff for each in result.results)
        if is_handed and not any(chat.calls for chat in chats if chat.name != asked.name):
            raise Unreadable(f"`messages` may hold only the last message of {reply.name}")
