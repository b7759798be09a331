"""Decide where a run may have made a call that its trace lacks, and leave a gap there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from agent_evals.core.gaps import Gap
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.traces import unread
from agent_evals.traces.events import Events, ReplyEvent


def note_possible_calls(events: Events, replies: list[ReplyEvent], trace: Trace) -> None:
    """Add a gap to the events for each call in a reply's text, or listed where none is read."""
    for event in events.possible_calls:
        known = [*event.earlier, *(call for call in trace.tool_calls if call.turn <= event.turn)]
        for gap in missing_calls(event.calls, known):
            events.add_gap(gap, None if event.of_run else event.turn)
    if not events.tools:  # or else the agent's tools are LangChain's, which cannot run unseen
        for turn, texts in _texts_that_code_may_parse(events, replies, trace).items():
            for gap in (gap for text in texts for gap in unread.in_text(text)):
                events.add_gap(gap, turn)


def missing_calls(possible: Iterable[unread.PossibleCall], known: list[ToolCall]) -> Iterator[Gap]:
    """Pair the calls in each place with the known ones, and yield the gaps of those left over."""
    unpaired: dict[str, list[ToolCall]] = defaultdict(known.copy)  # a reason names the place
    for stated, gap in possible:
        calls = unpaired[gap.reason]
        if same := next((call for call in calls if _fits(stated, call)), None):
            calls.remove(same)
        else:
            yield gap


def _fits(stated: ToolCall, call: ToolCall) -> bool:
    """Whether the names are equal, and no argument that both have differs."""
    if not (isinstance(stated.args, dict) and isinstance(call.args, dict)):
        return stated.name == call.name
    shared = stated.args.keys() & call.args.keys()
    return stated.name == call.name and all(stated.args[key] == call.args[key] for key in shared)


def _texts_that_code_may_parse(
    events: Events, replies: list[ReplyEvent], trace: Trace
) -> dict[int, list[str]]:
    """Return, by turn, the agent's texts in which a call may have been found and run."""
    complete = [listed for listed in events.call_lists if listed.is_complete]
    if any(listed.of_run for listed in complete):
        return {}
    texts: dict[int, list[str]] = defaultdict(list)
    for reply in replies:
        if not reply.requests:
            texts[reply.turn] += reply.commentary, reply.text
    for message in events.messages:
        if message.role == "assistant":
            texts[message.turn].append(message.text)
    # Nothing ran a call in the answer, unless this is a log that may leave out calls and results.
    ended = {answer.turn for answer in events.answers if not answer.of_run}
    if trace.tool_calls and trace.outputs:
        ended.add(len(trace.outputs) - 1)
    for turn in ended:
        answer = (trace.outputs[turn] or "").strip()
        if said := next((text for text in texts[turn] if text.strip() == answer), None):
            texts[turn].remove(said)
    for listed in complete:
        texts.pop(listed.turn, None)
    return texts
