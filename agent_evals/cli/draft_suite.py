"""Write the text of a first suite and its cases, from the outline of an agent."""

import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import yaml

from agent_evals.core.values import compact
from agent_evals.runner.planning.outline import Outline

GREETING = "Hello! What can you do?"
_DRAFT = "A draft, which cannot pass. Write a real input, and add what you expect."
# These only feed a proposal, which the user reads. No metric goes by a tool's name.
_LOOK_UP_WORDS = frozenset(
    """calculate count describe fetch find get glob grep list look lookup ls read retrieve search
    show think track view""".split()
)
_JOINING_WORDS = frozenset({"and", "or", "then"})  # as in get_or_create_user


def starter(name: str) -> str:
    return (files("agent_evals.cli") / "starter" / name).read_text(encoding="utf-8")


def suite_text(
    agent: dict[str, Any],
    comments: Sequence[str] = (),
    read_only: Sequence[str] = (),
    mocked: Mapping[str, str] | None = None,
) -> str:
    """Return a suite. `comments` are about the agent, and `mocked` has each mock's result."""
    lines = [*(f"{k}: {_inline(v)}" for k, v in agent.items()), *(f"# {c}" for c in comments)]
    is_bare = list(agent) == ["path"] and not comments
    named = f" {_inline(agent['path'])}" if is_bare else "".join(f"\n  {line}" for line in lines)
    tools = f"read_only: {_inline([*read_only])}" if read_only else "# read_only: [get_*, search]"
    if mocked:
        tools += (
            "\n\n# These tools may change something, so they do not run, and give this result."
            "\n# Write a result like the real one. Move a tool that only reads to `read_only`."
            "\nmocks:"
        )
        tools += "".join(
            f"\n  {_inline(name)}: {_inline({'returns': mocked[name]})}" for name in mocked
        )
    return starter("suite.yaml").replace("$READ_ONLY", tools).replace(" $AGENT", named)


def _inline(value: Any) -> str:
    text = yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=10**6
    )
    if "\n" in text.strip():
        return json.dumps(value)
    # Only inside brackets does a colon need quotes.
    is_plain = isinstance(value, str) and re.fullmatch(r"\w[\w./$-]*:[\w./$:()-]*[\w)]", value)
    return value if is_plain and not value[0].isdigit() else text.strip()[1:-1]


def likely_read_only(outline: Outline) -> list[str]:
    """Return the tools that declare that they only read, or whose names sound so."""

    def sounds_like_a_look_up(name: str) -> bool:
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
        is_search = words[-1:] == ["search"] and words[0] in ("web", "internet", "tavily")
        is_look_up = is_search or not _LOOK_UP_WORDS.isdisjoint(words[:1])
        return is_look_up and _JOINING_WORDS.isdisjoint(words)

    return [n for n in outline.tools if n in outline.read_only or sounds_like_a_look_up(n)]


def as_lines(cases: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases)


def draft_cases(outline: Outline) -> list[dict[str, Any]]:
    """Return cases that expect nothing. They fail if the agent crashes, and never pass."""
    cases = [{"id": "draft", "input": input_for(GREETING, outline)}]
    if outline.slot and outline.slot.chat:
        turns = [{"input": input_for(text, outline)} for text in (GREETING, "Thank you.")]
        cases.append({"id": "draft-two-turns", "turns": turns})
    return [case | {"notes": _DRAFT} for case in cases]


def tool_cases(outline: Outline) -> list[dict[str, Any]]:
    """Return a draft case for each tool that does work of its own."""
    cases = []
    for name, args in outline.tools.items() if outline.slot else ():
        call = {"name": name, "args": {**(args or {}), "$others": True}}
        text = f"Use {name}" + (f" with {compact(args)}" if args else "")
        owners = [member for member, tools in outline.members.items() if name in tools]
        if len(owners) == 1 and owners[0]:
            call["agent"] = owners[0]
        if name not in outline.internal:
            case = {"id": f"tool-{name}", "input": input_for(text, outline)}
            cases.append(case | {"expected": {"tool_calls": [call]}})
    return cases


def input_for(text: str, outline: Outline) -> Any:
    slot = outline.slot
    if slot is None:
        return outline.inputs
    if not (outline.inputs and slot.key):
        return text
    return {slot.key: [{"role": "user", "content": text}] if slot.chat else text, **outline.inputs}
