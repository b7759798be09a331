"""The first suite and cases for a user's own agent."""

import json
import re
from typing import Any

from agent_evals.adapters.live.shape import STEP_LIMIT
from agent_evals.core.values import compact
from agent_evals.runner.planning.outline import Outline

GREETING = "Hello! What can you do?"
ANSWERS = {"rules": ["size(output) > 0"], "max_steps": 25}
# These only feed a proposal, which the user reads. No metric goes by a tool's name.
_LOOK_UP_WORDS = frozenset(
    """calculate count describe fetch find get glob grep list look lookup ls read retrieve search
    show think view""".split()
)
_JOINING_WORDS = frozenset({"and", "or", "then"})  # as in get_or_create_user


def agent_lines(agent: dict[str, str], outline: Outline) -> str:
    """The value of `agent:`. JSON is YAML, and keeps any text whole."""
    if list(agent) == ["path"] and not (outline.context or outline.optional_context):
        return f" {_scalar(agent['path'])}"
    lines = [f"{key}: {_scalar(value)}" for key, value in agent.items()]
    if "url" in agent:
        lines.append(
            f"config: {{recursion_limit: {STEP_LIMIT}}}  # give the graph's own, if it has one"
        )
    if outline.context:
        lines.append(f"context: {json.dumps(outline.context)}  # examples: give real values")
    if outline.optional_context:
        names = ", ".join(map(_scalar, outline.optional_context))
        lines.append(f"# `context` may set these, which have defaults: {names}")
    return "".join(f"\n  {line}" for line in lines)


def likely_read_only(outline: Outline) -> list[str]:
    """Return the tools that declare that they only read, or whose names start that way."""

    def sounds_like_a_look_up(name: str) -> bool:
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
        return bool(words) and words[0] in _LOOK_UP_WORDS and _JOINING_WORDS.isdisjoint(words)

    return [n for n in outline.tools if n in outline.read_only or sounds_like_a_look_up(n)]


def read_only_line(names: list[str]) -> str:
    if not names:
        return "# read_only: [get_*, search]"
    return f"read_only: [{', '.join(map(_scalar, names))}]"


def _scalar(text: str) -> str:
    is_plain = text.replace(".", "_").replace(":", "_").isidentifier()
    return text if is_plain and text.lower() not in ("true", "false", "null") else json.dumps(text)


def first_cases(outline: Outline) -> list[dict[str, Any]]:
    """Cases that ask for nothing to be done, so that any working agent passes them."""
    if outline.slot is None:
        return [{"id": "example", "input": outline.inputs, "expected": ANSWERS}]
    cases = [{"id": "greeting", "input": _saying(GREETING, outline), "expected": ANSWERS}]
    if outline.slot.chat:
        turns = [
            {"input": _saying(text, outline), "expected": ANSWERS}
            for text in (GREETING, "Thank you, that is all.")
        ]
        cases.append({"id": "two-turns", "turns": turns})
    return cases


def tool_cases(outline: Outline) -> list[dict[str, Any]]:
    """One for each tool. Running them makes the agent use its real tools."""
    return [
        {
            "id": f"tool-{name}",
            "input": _saying(f"Use {name}" + (f" with {compact(args)}" if args else ""), outline),
            "expected": {"tool_calls": [{"name": name, "args": {**(args or {}), "$others": True}}]},
        }
        for name, args in (outline.tools.items() if outline.slot else ())
    ]


def _saying(text: str, outline: Outline) -> Any:
    slot = outline.slot
    if not (outline.inputs and slot and slot.key):
        return text
    return {slot.key: [{"role": "user", "content": text}] if slot.chat else text, **outline.inputs}
