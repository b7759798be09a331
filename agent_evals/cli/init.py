"""The `init` command, which writes a first suite and cases."""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from agent_evals.cli.output import say
from agent_evals.core.errors import UsageError, describe, unknown

if TYPE_CHECKING:
    from agent_evals.runner.planning.outline import Outline

SUITE, CASES, TOOL_CASES = "suite.yaml", "cases.jsonl", "tool_cases.jsonl"


def init(
    folder: Annotated[Path, Argument(help="The folder to write the files in.")] = Path(),
    graph: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Which graph of langgraph.json or of the server to evaluate. Default: the first "
            "in langgraph.json.",
        ),
    ] = None,
    url: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Evaluate the graph on this LangGraph server, and not in this process.",
        ),
    ] = None,
) -> None:
    """Write a first suite and cases to start from.

    If the folder has a langgraph.json, or you give --url, they are for your
    graph. Otherwise they come with a small example agent. No file is overwritten.

    Examples:
        agent-evals init
        agent-evals init --url http://localhost:2024 --graph agent
    """
    from agent_evals.reports.text import shell_command

    _refuse_existing(folder, [SUITE, CASES])
    if (folder / "langgraph.json").exists() or url:
        texts, notes = _for_project(folder, graph, url)
    elif graph:
        raise UsageError(f"--graph needs --url, or a langgraph.json in {folder.absolute()}")
    else:
        texts, notes = _with_example(folder)
    _refuse_existing(folder, list(texts))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    command = shell_command("agent-evals", "run", folder / SUITE)
    say("\n".join([f"Wrote {', '.join(texts)}.", *notes, f"Next: {command}"]))


def _refuse_existing(folder: Path, names: list[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        raise UsageError(f"{folder / taken[0]} already exists; nothing was written")


def _starter(name: str) -> str:
    return (files("agent_evals.cli") / "starter" / name).read_text(encoding="utf-8")


def _with_example(folder: Path) -> tuple[dict[str, str], list[str]]:
    has_own = (folder / "agent.py").exists()
    name = "example_agent.py" if has_own else "agent.py"
    texts = {
        SUITE: _starter(SUITE)
        .replace("$AGENT", f"{name}:graph")
        .replace("$READ_ONLY", "read_only: [get_weather]"),
        CASES: _starter(CASES),
        name: _starter("agent.py"),
    }
    return texts, [f"To evaluate your own agent.py, name it in {SUITE}."] if has_own else []


def _for_project(
    folder: Path, wanted: str | None, url: str | None
) -> tuple[dict[str, str], list[str]]:
    from agent_evals.core.models import validated
    from agent_evals.runner.loading.agents import AgentSpec, build_agent
    from agent_evals.runner.planning.outline import Outline, outline_of

    name, notes = _choose(folder / "langgraph.json", wanted)
    agent = {"url": url, "graph": name} if url else {"path": f"langgraph.json:{name}"}
    spec = validated(AgentSpec, agent)
    try:
        outline = outline_of(build_agent(spec, folder)[0])
    except Exception as error:  # it may only lack a key, which `run` will have
        cause = str(error) if isinstance(error, UsageError) else describe(error)
        outline = Outline()
        notes.append(f"warning: the graph could not be read, so the cases are general: {cause}")
    look_ups = likely_read_only(outline)
    suite = _starter(SUITE).replace("$READ_ONLY", read_only_line(look_ups))
    texts = {
        SUITE: suite.replace(" $AGENT", agent_lines(agent, outline)),
        CASES: _lines(first_cases(outline)),
    }
    if look_ups:
        notes.append(
            f"Check `read_only` in {SUITE}. Going by their names, these tools change nothing: "
            f"{', '.join(look_ups)}."
        )
    notes.append(f"The cases only check that the agent answers. Add your own to {CASES}.")
    if outline.context or outline.inputs:
        notes.append(f"Give real values for: {', '.join([*outline.context, *outline.inputs])}.")
    if drafts := tool_cases(outline):
        texts[TOOL_CASES] = _lines(drafts)
        notes.append(
            f"{TOOL_CASES} has a case for each tool. They call your real tools, so read them "
            f"first; then move them to {CASES}."
        )
    return texts, notes


def _choose(project: Path, wanted: str | None) -> tuple[str, list[str]]:
    from agent_evals.runner.loading.projects import served_graphs

    if not project.exists() and not wanted:
        raise UsageError("--url needs --graph NAME, as there is no langgraph.json to take it from")
    graphs = served_graphs(project)[0] if project.exists() else {str(wanted): ""}
    name = wanted or next(iter(graphs))
    if name not in graphs:
        raise UsageError(f"{project}: {unknown('graph', name, graphs)}")
    notes = [f"The suite runs the graph {name!r}."]
    if len(graphs) > 1 and not wanted:
        notes[0] += " With --graph NAME, init takes another of:"
        notes += [f"  {other}  ({path})" for other, path in graphs.items()]
    return name, notes


def _lines(cases: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases)


GREETING = "Hello! What can you do?"
ANSWERS = {"rules": ["size(output) > 0"], "max_steps": 25}
# These only feed a proposal, which the user reads. No metric goes by a tool's name.
_LOOK_UP_WORDS = frozenset(
    """calculate count describe fetch find get glob grep list look lookup ls read retrieve search
    show think view""".split()
)
_JOINING_WORDS = frozenset({"and", "or", "then"})  # as in get_or_create_user


def agent_lines(agent: dict[str, str], outline: "Outline") -> str:
    """Return the YAML value of `agent:`."""
    from agent_evals.adapters.inspection import STEP_LIMIT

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


def likely_read_only(outline: "Outline") -> list[str]:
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


def first_cases(outline: "Outline") -> list[dict[str, Any]]:
    """Return cases that ask for no action, so that any working agent passes them."""
    if outline.slot is None:
        return [{"id": "example", "input": outline.inputs, "expected": ANSWERS}]
    cases = [{"id": "greeting", "input": _input_for(GREETING, outline), "expected": ANSWERS}]
    if outline.slot.chat:
        turns = [
            {"input": _input_for(text, outline), "expected": ANSWERS}
            for text in (GREETING, "Thank you, that is all.")
        ]
        cases.append({"id": "two-turns", "turns": turns})
    return cases


def tool_cases(outline: "Outline") -> list[dict[str, Any]]:
    """Return a draft case for each tool. Running them makes the agent use its real tools."""
    from agent_evals.core.values import compact

    return [
        {
            "id": f"tool-{name}",
            "input": _input_for(
                f"Use {name}" + (f" with {compact(args)}" if args else ""), outline
            ),
            "expected": {"tool_calls": [{"name": name, "args": {**(args or {}), "$others": True}}]},
        }
        for name, args in (outline.tools.items() if outline.slot else ())
    ]


def _input_for(text: str, outline: "Outline") -> Any:
    slot = outline.slot
    if not (outline.inputs and slot and slot.key):
        return text
    return {slot.key: [{"role": "user", "content": text}] if slot.chat else text, **outline.inputs}
