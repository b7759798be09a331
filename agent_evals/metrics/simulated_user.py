"""Tell whether a simulated user's conversation went far enough for a pass to mean something."""

from collections import Counter
from collections.abc import Sequence

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.trace import Trace
from agent_evals.core.values import quote

# An agent has to do something to meet one of these. It can meet a prohibition by stalling.
_REQUIREMENTS = (
    "output",
    "key_points",
    "must_include",
    "remembers",
    "tool_calls",
    "required_tools",
    "contexts",
    "nodes",
    "interrupts",
    "state",
    "store",
)
_PROHIBITIONS = ("must_not_include", "forbidden_tools")


def why_unfinished(case: Case, trace: Trace) -> str | None:
    """Return why the conversation ended too early for the case to pass, or None if it did not."""
    if case.user is None or trace.ended not in ("user", "max_turns"):
        return None
    has_goal = _has_goal(case, trace)
    if trace.ended == "max_turns" and case.user.replies is not None:
        return "the conversation reached `max_turns` before the user's replies ran out"
    if trace.ended == "max_turns" and not has_goal:
        return (
            "the conversation reached `max_turns`, and no expectation shows that the job was done"
        )
    said = Counter(message.content.strip() for message in trace.messages if message.simulated)
    # Any reply may be the one that tempts the agent to break a prohibition.
    all_count = not has_goal or _states(case, _PROHIBITIONS)
    for rule in case.user.replies or ():
        if all_count if rule.required is None else rule.required:
            if not said[rule.say.strip()]:
                hint = "" if rule.required else "; if it is optional, give it `required: false`"
                return f"the user never said {quote(rule.say)}, as no answer fit its `when`{hint}"
            said[rule.say.strip()] -= 1
    return None


def _has_goal(case: Case, trace: Trace) -> bool:
    """Whether meeting the case's expectations shows that the agent did its job."""
    return bool(case.expected.world and trace.changes) or _states(case, _REQUIREMENTS)


def _states(case: Case, names: Sequence[str]) -> bool:
    return any(getattr(part, name) for part in expected_parts(case) for name in names)
