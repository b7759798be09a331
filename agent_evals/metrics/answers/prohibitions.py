"""Find prohibitions that do not match what they were meant to, so that they earn no pass."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import regex

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.metric import Sample
from agent_evals.core.trace import Trace
from agent_evals.core.values import quote
from agent_evals.metrics.answers.phrases import SearchableReply
from agent_evals.metrics.comparing.tool_names import has_prefix, is_glob, is_listed, is_misspelling
from agent_evals.metrics.toolset import Toolset
from agent_evals.traces.schemas import search, tool_schemas

_NOT_A_NAME = re.compile(r"""[$(){}\\+'"]|\A\^|\A\s*\Z""")
_REGEX = re.compile(r"\\[bdsw]|\.[*+]|\(\?|\[\w-\w|\A\^")
_IN_SLASHES = re.compile(r"/(.+)/i?")
_WILDCARD = re.compile(r"([^*]+\w)\*|\*(\w+)")
_SEPARATOR = re.compile(r"(?<=\w) ?\| ?(?=\w)|\n")
_OVER_CALLS = re.compile(r"tool_calls\.(?:all|exists|filter)\(\s*(\w+)\s*,")


def check_tool_names(names: list[str]) -> list[str]:
    """Raise ValueError for a forbidden name that no tool can have."""
    for name in names:
        if name == "remote_mcp":
            raise ValueError("'remote_mcp' matches no call: forbid the MCP tool by its own name")
        if _NOT_A_NAME.search(name):
            raise ValueError(f"the forbidden tool {name!r} is no name, nor a glob such as delete_*")
    return names


def refuse_misspelt_tool(names: Sequence[str], case: Case, toolset: Toolset) -> None:
    """Raise ValueError if a forbidden name just misses a tool that is known before the run."""
    if names and (known := [*toolset.names, *tool_schemas(case.tools or ())]):
        for reason in _near_misses(names, known, (), case):
            raise ValueError(reason)


def why_tool_is_in_doubt(names: Sequence[str], sample: Sample, toolset: Toolset) -> str | None:
    """Return why a forbidden name may have been meant for a tool of this trace, if one may."""
    trace = sample.trace
    called = dict.fromkeys(call.name for call in trace.tool_calls if call.status != "invalid")
    known = [*called, *trace.tools, *toolset.names]
    actions = [tool for tool in called if not toolset.is_read_only(tool, trace)]
    return next(_near_misses(names, known, actions, sample.case), None)


def _near_misses(
    names: Sequence[str], known: Collection[str], actions: Collection[str], case: Case
) -> Iterator[str]:
    for name in names:
        if any(is_listed(tool, [name]) for tool in known):
            continue
        for tool in known:
            is_near = is_misspelling(name, tool) or (tool in actions and has_prefix(tool, name))
            if is_near and not is_listed(tool, names) and not _is_asked_for(tool, case):
                exact = re.sub(r"(\w)(\W*)\Z", r"[\1]\2", name)
                yield (
                    f"the forbidden tool {name!r} matches no known tool; did you mean {tool!r}? "
                    f"If it is another tool, forbid it as the glob {exact!r}"
                )


def _is_asked_for(tool: str, case: Case) -> bool:
    """A case that asks for a tool cannot mean to forbid it."""
    return any(
        tool in (part.required_tools or ()) or any(c.name == tool for c in part.tool_calls or ())
        for part in expected_parts(case)
    )


def forbidden_by(rule: str) -> list[str]:
    """Return the tools that a rule such as `tool_calls.all(c, c.name != 'refund')` rules out."""
    sign = "==" if re.search(r"!\s*tool_calls\.exists", rule) else "!="
    return [
        name
        for call in _OVER_CALLS.findall(rule)
        for name in re.findall(rf"""(?<![\w.]){call}\.name\s*{sign}\s*['"]([^'"]*)""", rule)
    ]


def check_rule(rule: str) -> None:
    """Raise ValueError if a rule compares a tool's name with something that none can equal."""
    for name in check_tool_names(forbidden_by(rule)):
        if is_glob(name):
            raise ValueError(
                f"the rule {rule!r:.120} compares a name with the glob {name!r}, which no name "
                "equals; use `forbidden_tools`, or `matches` with a regular expression"
            )


def why_phrase_is_in_doubt(phrases: Sequence[str], trace: Trace) -> str | None:
    """Return why a forbidden phrase that no reply holds as written may yet have been broken."""
    for phrase in phrases:
        parts = _parts_of(phrase)
        slashed = _IN_SLASHES.fullmatch(phrase)
        pattern = slashed[1] if slashed else phrase if _REGEX.search(phrase) else None
        for _, reply in trace.replies if parts or pattern else ():
            said = next(filter(SearchableReply(reply, "casefold").holds, parts), None)
            if said:
                return (
                    f"no reply says {quote(phrase)} as it is written, but one says {quote(said)}; "
                    "give plain phrases as a list, or use `rules` to match the exact text"
                )
            with suppress(regex.error):
                if pattern and search(f"(?i){pattern}", reply):
                    return (
                        f"{quote(phrase)} is looked for as plain text, but a reply matches it as "
                        "a regular expression; use `rules` with `output.matches(...)`"
                    )
    return None


def _parts_of(phrase: str) -> list[str]:
    """Return the phrases that were meant if this one is a list or has a wildcard."""
    if wildcard := _WILDCARD.fullmatch(phrase):
        return [wildcard[1] or wildcard[2]]
    parts = [part.strip() for part in _SEPARATOR.split(phrase) if part.strip()]
    return parts if parts != [phrase] and _SEPARATOR.search(phrase) else []
