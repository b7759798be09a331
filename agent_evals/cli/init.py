"""`init`."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from agent_evals.cli.output import say
from agent_evals.core.errors import UsageError, describe, unknown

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
    from agent_evals.reports.shell import shell_command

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
    from agent_evals.cli.first_suite import (
        agent_lines,
        first_cases,
        likely_read_only,
        read_only_line,
        tool_cases,
    )
    from agent_evals.core.models import validated
    from agent_evals.runner.planning.outline import Outline, outline_of
    from agent_evals.runner.suites.agent_specs import AgentSpec, build_agent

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
    from agent_evals.runner.suites.projects import served_graphs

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
