"""Find calls in a reply's text or beside the chat, and leave a gap for those that a trace lacks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from agent_evals.core.gaps import Gap
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import MAPPING, plain
from agent_evals.traces import unread
from agent_evals.traces.content import decoded
from agent_evals.traces.events import Events, ReplyEvent
from agent_evals.traces.states import WRAPPER_KEYS
from agent_evals.traces.unread import Fields

PossibleCall = tuple[ToolCall, Gap]  # the gap stands unless the trace has that call

_OWN_CALLS = re.compile(  # a key in lower case, without underscores
    r"(intermediate|agent|actual|function|tool)?(steps|actions|calls|uses|trajectory|trace)"
    r"|toolsused|usedtools"
)
_PRINTED_ACTION = re.compile(r"""\btool=\\?['"]([\w.-]+)""")  # LangChain's AgentAction
_RAN = ("intermediate_steps", "intermediateSteps", "tools_used", "used_tools")
# A call that nothing has parsed: an open model's, a ReAct prompt's, or one in a printed message.
_CALL_IN_TEXT = re.compile(
    r"<(tool_call|function_calls?)>\s*\S|<function=\w|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|^Action: *\w+\s+Action Input:"
    r"""|\A\[\s*\{(?s:.*?)["']type["']: ?["'](tool_use|tool_call|function_call)["']"""
    r"|\Acontent=.* tool_calls=\[\{",
    re.MULTILINE,
)


def note_possible_calls(events: Events, replies: list[ReplyEvent], trace: Trace) -> None:
    """Add a gap to the events for each call in a reply's text, or listed where none is read."""
    for event in events.possible_calls:
        known = [*event.earlier, *(call for call in trace.tool_calls if call.turn <= event.turn)]
        for gap in missing_calls(event.calls, known):
            events.add_gap(gap, None if event.of_run else event.turn)
    if not events.tools:  # or else the agent's tools are LangChain's, which cannot run unseen
        for turn, texts in _texts_that_code_may_parse(events, replies, trace).items():
            for gap in (gap for text in texts for gap in _in_text(text)):
                events.add_gap(gap, turn)


def missing_calls(possible: Iterable[PossibleCall], known: list[ToolCall]) -> Iterator[Gap]:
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


def calls_beside_chat(fields: Fields) -> Iterator[PossibleCall]:
    """Yield the calls that an output or a record keeps under a key such as `intermediate_steps`."""
    for key, value in fields.items():
        if not _OWN_CALLS.fullmatch(name := str(key).lower().replace("_", "")):
            continue
        data = decoded(value) if isinstance(value, str) else plain(value)
        reason = f"the calls under {unread.quoted(key)} were not read; give them as `tool_calls`"
        for item in data if isinstance(data, list) else [data]:
            calls = list(map(_as_call, unread.calls_in(item)))
            yield from ((call, unread.gap(reason, "calls")) for call in calls)
            is_of_tools = isinstance(data, list) and "tool" in name  # other steps may be thoughts
            for tool in () if calls else _tools_named(item, is_of_tools=is_of_tools):
                yield ToolCall(name=tool), unread.gap(reason, "calls", tool=tool)


def calls_in_output(output: Any) -> Iterable[PossibleCall]:
    """Return the calls that an output lists. Unless it wraps the answer, `steps` may be a plan."""
    if not isinstance(output, MAPPING):
        return ()
    return calls_in_state(output) if WRAPPER_KEYS.isdisjoint(output) else calls_beside_chat(output)


def calls_in_state(state: Fields) -> Iterator[PossibleCall]:
    """Yield the calls that an agent's own data says have run."""
    return calls_beside_chat({key: state[key] for key in _RAN if key in state})


def _as_call(fields: Fields) -> ToolCall:
    args = next(fields[key] for key in unread.CALL_ARGS if key in fields)
    args = decoded(args) if isinstance(args, str) else args
    return ToolCall(name=unread.name_of(fields), args=args if isinstance(args, dict) else {})


def _tools_named(item: Any, *, is_of_tools: bool) -> list[str]:
    """Return the tools that an item of a list names without their arguments."""
    if isinstance(item, MAPPING) and (is_of_tools or any(map(item.get, unread.TOOL_KEYS))):
        return [unread.name_of(item)]
    return _PRINTED_ACTION.findall(str(item)) or ([str(item)] if item and is_of_tools else [])


def _in_text(reply: str) -> Iterator[Gap]:
    """Yield a gap for a call that is written in a reply's text, as it may have been run."""
    if found := _CALL_IN_TEXT.search(reply):
        start = unread.quoted(reply[found.start() :])
        reason = f"a call in the text of a reply, {start}, was not read; give `tool_calls`"
        yield unread.gap(reason, "calls")
