"""Decide which passages a turn retrieved, and which of them the answering model was given."""

import html
import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

from agent_evals.core.trace import Passage, Trace
from agent_evals.core.values import compact
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.content import documents_in, found_nothing, passage_of, passages_in
from agent_evals.traces.events import Event, Events, ModelEvent, NodeEvent, RetrievalEvent
from agent_evals.traces.matching import Call
from agent_evals.traces.members import Team

SHORTEST_EXCERPT = 40  # characters; a shorter match could be chance

Search = tuple[Event | None, Sequence[str]]  # where it was made, and what it found

_UNICODE_ESCAPES = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+")
_BYTE_ESCAPE = re.compile(r"\\+x([0-9a-fA-F]{2})")
_SPACE_ESCAPE = re.compile(r"\\+[nrt]")
_HOLDS_PASSAGES = re.compile(r"(docs|documents|passages|chunks|contexts?)$")
_VERDICT = re.compile(r"\W*(yes|no|true|false|(not |ir)?relevant|pass|fail|[\d.]+)?\W*", re.I)


def add_passages(
    trace: Trace, events: Events, calls: list[Call], rules: ResultRules, team: Team
) -> None:
    """Add the passages of each turn to a trace that has its answers."""
    known: set[tuple[int, str]] = set()

    def add(turn: int, searches: list[Search], replies: list[ModelEvent]) -> None:
        if searches and turn not in trace.searched:
            trace.searched.append(turn)
        texts = [text for _, found in searches for text in found if (turn, text) not in known]
        known.update((turn, text) for text in texts)
        answer = trace.outputs[turn] if replies else None
        certain = {text for event, found in searches if not _may_be_inner(event) for text in found}
        marked = _mark_shown(texts, turn, answer, replies)
        passages = [passage for passage in marked if passage.shown or passage.text in certain]
        if events.nodes or team.members:
            finders = {text: event for event, found in reversed(searches) for text in found}
            for passage in passages:
                team.assign(passage, finder := finders[passage.text])
                node = finder.node if finder and not isinstance(finder, NodeEvent) else finder
                if isinstance(node, NodeEvent):
                    passage.node = node.full_name
        trace.contexts.extend(passages)

    logged = [event for event in events.retrievals if event.origin == "log"]
    for event in sorted(logged, key=attrgetter("start")):
        turn = max(len(trace.outputs) - 1, 0) if event.of_run else event.turn
        add(turn, [(event, event.documents)], [])
    is_live = events.watched or events.nodes or len(logged) < len(events.retrievals)
    returned = {e.turn: e.documents for e in events.retrievals if e.origin == "agent"}
    for turn in range(len(trace.outputs)) if is_live else ():
        searches = _searches(events, turn, rules)
        searches += [  # a context tool that ran outside LangChain
            (reply, [made.result])
            for made, reply in ((c.request, c.reply) for c in calls if events.watched and c.reply)
            if (made.turn, made.status) == (turn, "unknown")
            and made.result
            and made.name in rules.context_tools
        ]
        if rules.context_key or not searches:
            searches += _state_passages(events, turn, rules.context_key)
        replies = [model for model in events.models if model.turn == turn and events.watched]
        if turn in returned and not searches:
            searches, replies = [(None, returned[turn])], replies if rules.context_key else []
        elif returned.get(turn):
            searches.append((None, returned[turn]))
        add(turn, searches, replies)
    trace.retrieved = bool(trace.searched)


def _may_be_inner(event: Event | None) -> bool:
    return isinstance(event, RetrievalEvent) and event.may_be_inner


def _searches(events: Events, turn: int, rules: ResultRules) -> list[Search]:
    """Return what each retriever and each searching tool found in a turn, in order."""
    retrievers = [event for event in events.retrievals if event.origin == "retriever"]
    found: list[tuple[int, Search]] = [
        (e.start, (e, e.documents)) for e in retrievers if e.turn == turn
    ]
    for run in events.tools:
        if run.turn != turn or run.status != "ok":
            continue
        is_context = run.name in rules.context_tools and not any(r.tool is run for r in retrievers)
        if run.documents:
            found.append((run.end or 0, (run, run.documents)))
        elif (is_context or run.found_nothing) and not rules.is_error(run.result or ""):
            found.append((run.start, (run, passages_in(run.result) if is_context else [])))
    return [search for _, search in sorted(found, key=lambda search: search[0])]


def _state_passages(events: Events, turn: int, key: str | None) -> list[Search]:
    """Return what nodes wrote under `key`, or with no key the Documents they wrote anywhere."""
    written = [
        (node, *pair) for node in events.nodes if node.turn == turn for pair in node.update or ()
    ]
    if key:
        return [(node, passages_in(value)) for node, name, value in written if name == key]
    return [
        (node, texts)
        for node, name, value in written
        if (texts := documents_in(value, depth=2))
        or (found_nothing(value) and _HOLDS_PASSAGES.search(str(name)))
    ]


def writer_of(answer: str | None, replies: list[ModelEvent]) -> ModelEvent | None:
    """Return the model call whose reply is most like the answer. A grader may speak last."""
    if answer is None or len(replies) < 2:
        return next(
            (r for r in reversed(replies) if answer is None or not _only_judges(r, answer)), None
        )
    if exact := next((r for r in reversed(replies) if r.text == answer), None):
        return exact
    wanted = _shingles(answer)

    def likeness(reply: ModelEvent) -> float:
        said = _shingles(reply.text_or_arguments)
        return 2 * len(said & wanted) / (len(said) + len(wanted) or 1)

    best = max(reversed(replies), key=likeness)
    if likeness(best) >= 0.3:
        return best
    return next((r for r in reversed(replies) if not _only_judges(r, answer)), None)


def _shingles(text: str) -> set[str]:
    squeezed = re.sub(r"\W+", " ", text.casefold())
    return {squeezed[i : i + 4] for i in range(max(len(squeezed) - 3, 1))}


def _only_judges(reply: ModelEvent, answer: str) -> bool:
    """Whether a reply is a verdict, or structured data that the answer does not use."""
    said = reply.text_or_arguments
    if _shingles(answer) & _shingles(said) and answer.strip().casefold() in said.casefold():
        return False
    is_data = reply.structured is not None or said.lstrip().startswith("{")
    unused = len(_shingles(answer) & _shingles(said)) < 0.3 * len(_shingles(answer))
    return bool(reply.text and _VERDICT.fullmatch(reply.text)) or (is_data and unused)


def _mark_shown(
    texts: list[str], turn: int, answer: str | None, replies: list[ModelEvent]
) -> list[Passage]:
    """Return the passages, marked as shown or not. If no model wrote the answer, all are shown."""
    texts = list(dict.fromkeys(texts))
    if not texts or not writer_of(answer, replies):
        return [passage_of(text, turn) for text in texts]
    prompt = "\n".join(_prompts_behind(answer, replies))
    forms = {text: _canonical(text) for text in texts}
    whole = {text for text, form in forms.items() if form in prompt}
    for text in whole:  # what is left cannot be an opening that two passages share
        prompt = (
            prompt.replace(forms[text], "\n") if len(forms[text]) >= SHORTEST_EXCERPT else prompt
        )
    openings = {text: _opening(forms[text], prompt) for text in texts if text not in whole}
    excerpts = {
        text: opening
        for text, opening in openings.items()
        if opening and not any(o != opening and o.startswith(opening) for o in openings.values())
    }
    return [
        passage_of(t, turn, shown=t in whole or t in excerpts, excerpt=excerpts.get(t))
        for t in texts
    ]


def _prompts_behind(answer: str | None, replies: list[ModelEvent]) -> Iterator[str]:
    """Yield the writer's prompt, and those of sub-agents whose text went into it or the answer."""
    writer = writer_of(answer, replies)
    whole_answer = _canonical(answer or "")
    readers: list[str] = []
    for reply in reversed(replies):
        text = _canonical(reply.text)
        handed_on = _is_statement(reply) and (
            (len(text) >= 20 and text in whole_answer)
            or any(
                re.search(rf"(?<![A-Za-z0-9]){re.escape(text)}(?![A-Za-z0-9])", p) for p in readers
            )
        )
        if reply is writer or handed_on:
            readers.append(_canonical("\n".join(map(_content, reply.prompt))))
    yield from readers


def _is_statement(reply: ModelEvent) -> bool:
    if reply.requests or not reply.text.strip():
        return False
    is_tool_result = reply.tool is not None and reply.tool.result == reply.text
    return is_tool_result or not _VERDICT.fullmatch(reply.text)


def _content(message: Any) -> str:
    return compact(getattr(message, "content", message))


def _canonical(text: str) -> str:
    """Return a text without its JSON, repr or HTML escaping, and with single spaces."""
    if "\\" in text:
        text = _UNICODE_ESCAPES.sub(_decode_utf16, text)
        text = _BYTE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
        text = _SPACE_ESCAPE.sub(" ", text).replace("\\", "")
    return " ".join(html.unescape(text).split())


def _decode_utf16(match: re.Match[str]) -> str:
    return bytes.fromhex(re.sub(r"\\+u", "", match[0])).decode("utf-16-be", "replace")


def _opening(text: str, prompt: str) -> str:
    """Return the longest start of `text` that is in the prompt, or '' if that could be chance."""
    low, high = min(SHORTEST_EXCERPT, max(len(text) // 2, 20)), len(text)
    if text[:low] not in prompt:
        return ""
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if text[:middle] in prompt else (low, middle - 1)
    return text[:low].rstrip()
