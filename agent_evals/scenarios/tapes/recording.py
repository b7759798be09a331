"""Look up and save the entries of one trial, so that an unchanged agent gives an unchanged tape."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.values import digest, mappings_in, plain
from agent_evals.runtime.secrets import Secrets, remember, settings_of
from agent_evals.scenarios.tapes.cards import Cards
from agent_evals.scenarios.tapes.clock import Clock, clock_values
from agent_evals.scenarios.tapes.files import Recording, Recordings, TapeEntry, TapeFile, read_tape
from agent_evals.scenarios.tapes.matching import UUID, Matcher, Substitutions
from agent_evals.scenarios.tapes.serialization import TYPE, joined_if_secret, texts_in

WhyStale = Callable[[TapeEntry], str | None]

_RANDOM_ID = re.compile(r"(?=.*\d)[\w-]{16,}")
_NUMBERED_ID, _NUMBERED_UUID = "id_{:04}", "00000000-0000-4000-a000-{:012x}"
_CALL_LISTS = ("tool_calls", "tool_call_chunks", "invalid_tool_calls")
# What a provider says about a reply, and what differs between two equal replies.
_ABOUT_A_REPLY = ("llm_output", "response_metadata", "usage_metadata", "generation_info", "info")
_PER_REQUEST = re.compile(
    r"id|created(_at)?|system_fingerprint|headers|\w+_duration|latencyMs"
    r"|(input|prompt|total)_token\w+|cache\w+"  # these vary with the date, and with a prompt cache
)


class OpenTape:
    """One trial's recording in use. Each entry is replayed once, so equal requests take turns."""

    def __init__(
        self, file: TapeFile, case: Case, number: int, mode: str, secrets: list[str]
    ) -> None:
        self.file, self.case, self.number = file, case, number
        self.path = file.path(may_borrow=mode == "strict")
        recordings = {} if mode == "record" else read_tape(self.path)
        self.exists, recording = number in recordings, recordings.get(number, Recording())
        # `auto` mode makes again the calls that an outage or a cancellation left unanswered.
        self.old = [
            e for e in recording.entries if mode == "strict" or not (e.outage or e.cancelled)
        ]
        self.unused = dict(enumerate(self.old))
        self.new: list[TapeEntry] = []
        self._clock = recording.clock
        self._matcher = Matcher(plain(case.stimulus()), Clock(recording.clock))
        remember(secrets)
        self._secrets = Secrets().with_secrets_of(settings_of(case))
        self._expected = plain([part.model_dump() for part in expected_parts(case)])
        self._whole_case = [plain(case.stimulus()), self._expected]
        self._cards = Cards(self._whole_case)

    def find(
        self, wanted: TapeEntry, why_stale: WhyStale
    ) -> tuple[TapeEntry, Substitutions] | None:
        """Take the entry for a request. Among equal ones, prefer the one from the same place."""
        unused = [(n, e) for n, e in self.unused.items() if e.kind == wanted.kind]
        unused.sort(key=lambda p: (p[1].place != wanted.place, p[1].request != wanted.request))
        for is_hidden in (False, True):
            form = self._secrets.redact(wanted.request) if is_hidden and unused else wanted.request
            for index, entry in unused:
                substitutions = self._matcher.match(entry.request, form)
                if substitutions is not None and not why_stale(entry):
                    del self.unused[index]
                    self._bind(substitutions)
                    return entry, substitutions
        return None

    def _bind(self, substitutions: Substitutions) -> None:
        self._matcher.bind(substitutions)
        for then, now in substitutions:
            if then.startswith("[card "):
                self._cards.learn(then, now)

    def restored(
        self, data: Any, substitutions: Substitutions, *, reaches_agent: bool = True
    ) -> Any:
        """Return part of an entry with this run's ids, and known secrets and cards put back."""
        data = self._matcher.substitute(data, substitutions)
        if reaches_agent:
            self._matcher.keep(data)
        return self._cards.restore(data)

    def why_missing(self, wanted: TapeEntry, why_stale: WhyStale) -> str:
        if not self.exists:
            return self.why_empty()
        if not (recorded := [entry for entry in self.old if entry.kind == wanted.kind]):
            return f"no {wanted.kind} call was recorded"
        request = self._hide(wanted.request)
        fitting = (e for e in recorded if self._matcher.match(e.request, request) is not None)
        stale = next(filter(None, map(why_stale, fitting)), None)
        return stale or self._matcher.nearest_difference([e.request for e in recorded], request)

    def why_empty(self) -> str:
        what = f"repeat {self.number + 1}" if self.path.exists() else "the case"
        return f"{what} was never recorded; run it with `--replay auto`"

    def case_has_secrets(self) -> bool:
        return bool(self._secrets.redact(self._expected) != self._expected)

    def drop(self, entries: Iterable[TapeEntry]) -> None:
        """Leave these out when the recording is saved."""
        ids = set(map(id, entries))
        self.old = [entry for entry in self.old if id(entry) not in ids]
        self.new = [entry for entry in self.new if id(entry) not in ids]

    def would_replace(self) -> bool:
        """Return whether saving would drop an earlier recording of this trial."""
        return not self.exists and self.number in read_tape(self.path)

    def _hide(self, data: Any) -> Any:
        return self._cards.redact(self._secrets.redact(data))

    def save(self, ran_well: bool) -> None:
        """Write the recording. A trial that broke before its first call keeps the earlier one."""
        if not self.new and (self.exists or (self.path.exists() and not ran_well)):
            return
        case = json.dumps(self._whole_case, ensure_ascii=False)
        recording = self._to_save(case)

        def put(recordings: Recordings) -> None:
            old = recordings.get(self.number)
            if old is None or not _is_same_recording(old, recording, case):
                recordings[self.number] = recording

        self.file.edit(put)

    def _to_save(self, case: str) -> Recording:
        new = Recording(self.new).as_data()
        clock = sorted({*self._clock, *clock_values(texts_in(new))})
        new = _sorted_entries(new, Clock(clock))
        for each in new:
            if "chunks" in each:
                each["chunks"] = joined_if_secret(each["chunks"], self._hide, new)
        data = self._cards.redact(Recording(self.old).as_data())  # format 1 kept card numbers
        data += self._matcher.as_recorded(self._hide(new))
        data = _with_numbered_ids(_sorted_entries(data, Clock(clock)) if self.old else data, case)
        return Recording([TapeEntry(**each) for each in data], clock)

    def unused_digests(self) -> Counter[str]:
        return Counter(map(digest, self.unused.values()))


def _sorted_entries(entries: list[Any], clock: Clock) -> list[Any]:
    """Sort by place, then by request. Equal requests keep the order in which they were made."""
    varying = re.compile(f"{UUID}|{clock.pattern}")

    def key(entry: Any) -> Any:
        place = re.sub(r"\d+", lambda number: number[0].zfill(9), entry.get("place", ""))
        request = varying.sub("", json.dumps(entry["request"], ensure_ascii=False))
        return place, len(request), request

    return sorted(entries, key=key)


def _with_numbered_ids(entries: list[Any], case: str) -> list[Any]:
    """Rename the ids of messages and calls, and the UUIDs that only requests hold."""
    text = json.dumps(entries)
    outcomes = [{k: v for k, v in entry.items() if k != "request"} for entry in entries]
    # OpenAI's Responses API stores its replies, and may be sent their ids again in `auto` mode.
    stored = [each.get("id") for each in mappings_in(outcomes) if each.get("object") == "response"]
    fixed = case + json.dumps(stored)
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


def _is_same_recording(old: Recording, new: Recording, case: str) -> bool:
    """Return whether two recordings differ only in ids, dates, timings and input tokens."""
    varying = re.compile(f"{UUID}|{Clock([*old.clock, *new.clock]).pattern}")

    def normalized(recording: Recording) -> str:
        numbers: dict[str, int] = {}

        def blank(found: re.Match[str]) -> str:
            if (text := found[0]) in case:
                return text
            return str(numbers.setdefault(text, len(numbers))) if re.match(UUID, text) else "?"

        data = recording.as_data()
        ids = {each: n for n, each in enumerate(dict.fromkeys(_ids_in(data)))}
        text = json.dumps(_without_varying_fields(_with_ids(data, ids)), ensure_ascii=False)
        return varying.sub(blank, text.replace("\\n", "\n"))

    return normalized(old) == normalized(new)


def _with_ids(data: Any, numbers: dict[str, int]) -> Any:
    """Number the ids in fields such as `tool_call_id`, even ids too short to rename in a text."""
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


def _without_varying_fields(data: Any, is_about_a_reply: bool = False) -> Any:
    if isinstance(data, list):
        return [_without_varying_fields(item, is_about_a_reply) for item in data]
    if not isinstance(data, dict):
        return data
    is_chunk = "info" in data and "content" in data
    return {
        key: _without_varying_fields(
            item, is_about_a_reply or (key in _ABOUT_A_REPLY and (key != "info" or is_chunk))
        )
        for key, item in data.items()
        if not (is_about_a_reply and _PER_REQUEST.fullmatch(key))
    }
