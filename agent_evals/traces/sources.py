"""What an agent could cite: its passages, and the pages in the results of its tools."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from typing import Any
from urllib.parse import unquote

from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import mappings_in, scalars_in
from agent_evals.language.citations import is_same_file, without_page
from agent_evals.language.markdown import URL
from agent_evals.language.words import words
from agent_evals.traces.content import SOURCE_KEYS, decoded

SHORTEST_LINE = 20  # characters; a shorter one may be in a result by chance
LONGEST_QUERY = 7  # words; a page may well hold those of the search that found it

_TRACKING = re.compile(r"(?<=[?&])utm_[^&]*&?")
_LINK = re.compile(rf"\]\({URL.pattern}")


@dataclass(frozen=True)
class Source:
    """A text that was retrieved.

    Attributes:
        names: Its URLs, file names and titles.
        text: What it says.
        turn: The turn in which it was retrieved.
        passage: Its index in `trace.contexts`, if it is a passage.
        result: The index in `trace.tool_calls` of the call that returned it, if it is not.
    """

    names: tuple[str, ...]
    text: str
    turn: int = 0
    passage: int | None = None
    result: int | None = None

    @cached_property
    def urls(self) -> set[str]:
        return {same_page(url) for name in self.names for url in URL.findall(name)}


def same_page(url: str) -> str:
    """Return a URL without what does not change the page, such as its scheme and its fragment."""
    host, slash, path = url.partition("://")[2].partition("#")[0].partition("/")
    path = _TRACKING.sub("", unquote(path)).rstrip("?&")
    return (host.lower().removeprefix("www.") + slash + path).rstrip("/")


def sources_in(trace: Trace) -> list[Source]:
    """Return the passages, and the named pages in tools' results and in the system prompt.

    The agent's own words are no source: a sub-agent's reply, or a file that it wrote and read back.
    """
    found: list[Source] = []
    for index, passage in enumerate(trace.contexts):
        names = (passage.source,) if passage.source else ()
        parts = [Source(names, passage.text), *_pages(passage.text)]
        if not names and len(parts) == 2:
            parts = [Source(parts[1].names, passage.text)]
        found += [replace(part, turn=passage.turn, passage=index) for part in parts]
    delegating = {member.call_id for member in trace.members if member.call_id}
    written: set[str] = set()
    for index, call in enumerate(trace.tool_calls):
        sent = _texts_in(call.args)
        written.update(line for text in sent for line in _own_lines(text))
        if call.failed or call.handoff or call.id in delegating or not call.result:
            continue
        result = call.result
        for line in sorted((line for line in written if line in result), key=len, reverse=True):
            result = result.replace(line, "")
        pages = _pages(result)
        if len(fetched := [text for text in sent if URL.fullmatch(text)]) == 1:
            pages.append(Source((fetched[0],), "\n".join(_texts_in(decoded(result)))))
        found += [replace(page, turn=call.turn, result=index) for page in pages]
    prompts = dict.fromkeys(m.content for m in trace.messages if m.role == "system")
    return found + [page for prompt in prompts for page in _pages(prompt)]


def wrote_to(call: ToolCall, file: str) -> bool:
    """Return whether a call got this file's path and a text of several lines, unlike a query."""
    sent = _texts_in(call.args)
    return any(is_same_file(text, file) for text in sent) and any("\n" in text for text in sent)


def may_be_own(source: Source, calls: Sequence[ToolCall]) -> bool:
    """Return whether a call sent a line of this source to its file, before any call returned it."""
    lines = {line.strip() for line in source.text.splitlines() if len(words(line)) > 1}
    files = [without_page(name) for name in source.names if not URL.match(name)]
    for file, (place, call) in product(files, enumerate(calls)):
        sent = _texts_in(call.args)
        if call.failed or not any(is_same_file(text, file) for text in sent):
            continue
        # A query comes back in its own result, and so may a file that is written.
        earlier = calls[: place if wrote_to(call, file) else place + 1]
        returned = "\n".join(_texts_in([decoded(each.result or "") for each in earlier]))
        put = (line for line in lines.difference(source.names) if any(line in t for t in sent))
        if any(line not in returned for line in put):
            return True
    return False


def _own_lines(text: str) -> list[str]:
    """Return the lines of an argument that would be the agent's own words in a later result."""
    lines = [line.strip() for line in text.splitlines()]
    if len(lines) > 1 or (URL.search(text) and not URL.fullmatch(text)):
        return [line for line in lines if len(line) >= SHORTEST_LINE]
    return [line for line in lines if len(line.split()) > LONGEST_QUERY]


def _texts_in(data: Any) -> list[str]:
    return [str(value) for value in scalars_in(data) if value is not None]


def _pages(text: str) -> list[Source]:
    """Split a result into the pages that it names: the records of JSON, or blocks of text."""
    data = decoded(text)
    if not isinstance(data, dict | list):
        return _blocks(text)
    pages = []
    for record in mappings_in(data):
        fields = record | (record["metadata"] if isinstance(record.get("metadata"), dict) else {})
        names = [
            value
            for key, value in fields.items()
            if isinstance(value, str) and (key in SOURCE_KEYS or URL.fullmatch(value))
        ]
        if names:
            numbers = {key: v for key, v in record.items() if type(v) in (int, float)}
            said = [f"{key}: {number}" for key, number in numbers.items()]
            said += _texts_in([value for key, value in record.items() if key not in numbers])
            pages.append(Source(tuple(names), "\n".join(p for p in said if not URL.fullmatch(p))))
    return pages or [page for part in _texts_in(data) for page in _blocks(part)]


def _blocks(text: str) -> list[Source]:
    """Split text at its URLs. Links inside a page name nothing if the pages have bare URLs."""
    has_bare = bool(URL.search(_LINK.sub("", text)))

    def urls_in(part: str) -> list[str]:
        return URL.findall(_LINK.sub("", part) if has_bare else part)

    parts = re.split(r"\n\s*\n", text.strip())
    parts = parts if len(parts) > 1 or len(urls_in(text)) < 2 else text.strip().splitlines()
    if len(parts) == 1 and len(urls := urls_in(text)) > 1:
        parts = _cut_at(urls, parts[0])
    named = [place for place, part in enumerate(parts) if urls_in(part)]
    if not named:
        return []
    # A URL heads its page, unless the result starts with text and ends with a URL.
    follows = named[0] > 0 and named[-1] == len(parts) - 1 and _ends_in_url(parts[-1])
    cuts = [0, *(place + 1 for place in named[:-1])] if follows else [0, *named[1:]]
    return [
        Source(tuple(urls_in(parts[place])), "\n\n".join(parts[start:end]))
        for place, start, end in zip(named, cuts, [*cuts[1:], len(parts)], strict=True)
    ]


def _cut_at(urls: list[str], line: str) -> list[str]:
    """Cut a line into one part for each of its URLs, which all end their parts or all head them."""
    found = [url for url in URL.finditer(line) if url[0] in urls]
    cuts = [u.end() for u in found[:-1]] if _ends_in_url(line) else [u.start() for u in found[1:]]
    return [line[start:end] for start, end in pairwise([0, *cuts, len(line)])]


def _ends_in_url(text: str) -> bool:
    return any(len(text) - url.end() < 3 for url in URL.finditer(text))
