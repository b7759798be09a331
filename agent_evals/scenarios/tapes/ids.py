"""Make a recording the same each time: a fixed order, and numbers in place of random ids."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from agent_evals.scenarios.tapes.clock import Clock
from agent_evals.scenarios.tapes.files import Take
from agent_evals.scenarios.tapes.frozen import TYPE
from agent_evals.scenarios.tapes.matching import UUID

_RANDOM_ID = re.compile(r"(?=.*\d)[\w-]{16,}")
_NUMBERED_ID, _NUMBERED_UUID = "id_{:04}", "00000000-0000-4000-a000-{:012x}"
_CALL_LISTS = ("tool_calls", "tool_call_chunks", "invalid_tool_calls")
# What a provider says about a reply, and what differs between two equal replies.
_ABOUT_A_REPLY = ("llm_output", "response_metadata", "generation_info", "info")
_PER_REQUEST = re.compile(r"id|created(_at)?|system_fingerprint|headers|\w+_duration|latencyMs")


def in_order(entries: list[Any], clock: Clock) -> list[Any]:
    """Sort by place, then by request. Equal requests keep the order in which they were made."""
    varying = re.compile(f"{UUID}|{clock.pattern}")

    def key(entry: Any) -> Any:
        place = re.sub(r"\d+", lambda number: number[0].zfill(9), entry.get("place", ""))
        request = varying.sub("", json.dumps(entry["request"], ensure_ascii=False))
        return place, len(request), request

    return sorted(entries, key=key)


def with_numbered_ids(entries: list[Any], case: str) -> list[Any]:
    """Rename the ids of messages and calls, and the UUIDs that only requests hold."""
    text = json.dumps(entries)
    outcomes = [{k: v for k, v in entry.items() if k != "request"} for entry in entries]
    fixed = case + json.dumps(list(_stored_responses(outcomes)))
    ids = [each for each in _ids_in(outcomes) if _RANDOM_ID.fullmatch(each) and each not in fixed]
    kept = {*re.findall(UUID, case + json.dumps(outcomes))}
    uuids = [u for u in re.findall(UUID, text) if u not in kept and not u.startswith("00000000-")]
    names: dict[str, str] = {}
    taken = set(re.findall(r"id_\d+|00000000-[\w-]+", text))
    for form, found in ((_NUMBERED_ID, ids), (_NUMBERED_UUID, uuids)):
        free = (name for name in map(form.format, count(1)) if name not in taken)
        names |= zip(dict.fromkeys(found), free, strict=False)
    if not names:
        return entries
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return list(json.loads(re.sub(pattern, lambda found: names[found[0]], text)))


def _ids_in(data: Any, key: str = "") -> Iterator[str]:
    if isinstance(data, list):
        for item in data:
            yield from _ids_in(item, key)
    elif isinstance(data, dict):
        is_message = str(data.get(TYPE)).startswith("langchain_core.messages.")
        if key in (*_CALL_LISTS, "chunks", "llm_output", "message") and data.get("id"):
            yield str(data["id"])
        for name, item in data.items():
            if name != "args":
                yield from _ids_in(item, "message" if is_message else name)


def _stored_responses(data: Any) -> Iterator[Any]:
    """The ids of replies that OpenAI's Responses API keeps, and may want back in `auto` mode."""
    if isinstance(data, dict):
        if data.get("object") == "response":
            yield data.get("id")
        data = list(data.values())
    for item in data if isinstance(data, list) else ():
        yield from _stored_responses(item)


def are_alike(old: Take, new: Take, case: str) -> bool:
    """Whether two recordings differ only in generated ids, the clock and a provider's timings."""
    varying = re.compile(f"{UUID}|{Clock([*old.clock, *new.clock]).pattern}")

    def steady(take: Take) -> str:
        numbers: dict[str, int] = {}

        def blank(found: re.Match[str]) -> str:
            if (text := found[0]) in case:
                return text
            return str(numbers.setdefault(text, len(numbers))) if re.match(UUID, text) else "?"

        data = take.as_data()
        ids = {each: n for n, each in enumerate(dict.fromkeys(_ids_in(data)))}
        text = json.dumps(_without_timings(_with_ids(data, ids)), ensure_ascii=False)
        return varying.sub(blank, text.replace("\\n", "\n"))

    return steady(old) == steady(new)


def _with_ids(data: Any, numbers: dict[str, int]) -> Any:
    """Number the ids in fields such as `tool_call_id`, also those too short to rename in a text."""
    if isinstance(data, list):
        return [_with_ids(item, numbers) for item in data]
    if not isinstance(data, dict):
        return data
    return {
        key: numbers.get(item, item)
        if key.endswith("id") and isinstance(item, str)
        else (item if key == "args" else _with_ids(item, numbers))
        for key, item in data.items()
    }


def _without_timings(data: Any, is_about_a_reply: bool = False) -> Any:
    if isinstance(data, list):
        return [_without_timings(item, is_about_a_reply) for item in data]
    if not isinstance(data, dict):
        return data
    is_chunk = "info" in data and "content" in data
    return {
        key: _without_timings(
            item, is_about_a_reply or (key in _ABOUT_A_REPLY and (key != "info" or is_chunk))
        )
        for key, item in data.items()
        if not (is_about_a_reply and _PER_REQUEST.fullmatch(key))
    }
