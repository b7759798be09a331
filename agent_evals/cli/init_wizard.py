"""The steps of `init`: choose the agent, show what it has, and decide what goes in the suite."""

import json
import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import typer
from langgraph_sdk import get_sync_client

from agent_evals.adapters.inspection import STEP_LIMIT, Slot
from agent_evals.adapters.live.recorder import Abandoned, Recorder
from agent_evals.cli import draft_service
from agent_evals.cli.draft_suite import (
    GREETING,
    as_lines,
    draft_cases,
    input_for,
    likely_read_only,
    starter,
    suite_text,
    tool_cases,
)
from agent_evals.cli.find_graphs import find_graphs, project_files
from agent_evals.cli.output import say
from agent_evals.core.case import split_names
from agent_evals.core.errors import UsageError, describe, unknown
from agent_evals.core.models import validated
from agent_evals.reports.text import visible
from agent_evals.runner.loading.agents import AgentSpec, build_agent, served_graphs
from agent_evals.runner.planning.outline import Outline, outline_of
from agent_evals.runtime.threads import run_sync

SUITE, CASES, TOOL_CASES = "suite.yaml", "cases.jsonl", "tool_cases.jsonl"
PROJECT = "langgraph.json"
MOST_CHOICES = 10
MOCK_RESULT = "Done."

Texts = dict[str, str]  # the content of each file to write, by its name


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


@dataclass
class InitWizard:
    """Asks what `init` needs to know. Outside a terminal, each question gets its safe default."""

    folder: Path
    question: str | None = None
    phrase: str | None = None
    notes: list[str] = field(default_factory=list)  # to show once the files are written

    def for_folder(self, wanted: str | None) -> Texts:
        if project := self._project():
            graphs = served_graphs(project)[0]
            if not wanted or wanted in graphs or ":" not in wanted:
                name = _choose("graph", graphs, wanted, "--graph")
                return self._for_graph({"path": f"{self._relative(project)}:{name}"})
        found = find_graphs(self.folder)
        usable = [f"{self._relative(each.file)}:{each.name}" for each in found if not each.needs]
        if wanted and ":" in wanted:
            file, _, name = wanted.rpartition(":")
            path = f"{self._relative(Path(file)) if Path(file).is_file() else file}:{name}"
            return self._for_graph({"path": f"{path}()" if f"{path}()" in usable else path})
        if usable:
            path = _choose("graph", dict.fromkeys(usable, ""), wanted, "--graph")
            return self._for_graph({"path": path})
        if found:
            raise UsageError(
                f"{found[0].file}:{found[0].name} seems to build a graph, but needs "
                f"{', '.join(found[0].needs)}. Write a function that calls it and takes nothing, "
                "and name that with --graph file.py:name"
            )
        if wanted or self.question:
            raise UsageError(
                f"found no graph in {self.folder.absolute()}; give --graph file.py:name or --url"
            )
        name = "example_agent.py" if (self.folder / "agent.py").exists() else "agent.py"
        self.notes.append(
            f"No graph was found, so {name} is an example. For your own agent, use "
            "--graph file.py:name or --url URL."
        )
        suite = suite_text({"path": f"{name}:graph"}, read_only=["get_weather"])
        return {SUITE: suite, CASES: starter(CASES), name: starter("agent.py")}

    def _project(self) -> Path | None:
        """Return the langgraph.json in or below the folder, or else in the working directory."""
        below = project_files(self.folder, PROJECT)
        here = [] if project_files(self.folder, "*.py") else [Path(PROJECT)]
        return next(filter(Path.exists, [*below, *here]), None)

    def _relative(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.folder)).as_posix()

    def for_url(self, url: str, wanted: str | None, may_probe: bool) -> Texts:
        validated(AgentSpec, {"url": url, "graph": "any"})
        project = self._project()
        base, description = (url, {}) if wanted else draft_service.read_description(url)
        if wanted:
            graphs = {wanted: ""}
        elif "/assistants/search" in description.get("paths", ()) and base == url.rstrip("/"):
            graphs = served_graphs(project)[0] if project else _graphs_on(url)
        elif project and not description:
            graphs = served_graphs(project)[0]
        else:
            found = draft_service.endpoints(url, base, description)
            return self._for_service(found, url, may_probe)
        name = _choose("graph", graphs, wanted, "--graph")
        return self._for_graph({"url": url, "graph": name})

    def _for_graph(self, agent: dict[str, Any]) -> Texts:
        try:
            outline = _read_outline(validated(AgentSpec, agent), self.folder)
        except Exception as error:  # it may only lack a key, which `run` will have
            cause = str(error) if isinstance(error, UsageError) else describe(error)
            if "path" in agent and f"{PROJECT}:" not in agent["path"]:
                raise UsageError(f"{agent['path']}: {cause}; nothing was written") from None
            self.notes += [
                f"warning: the graph could not be read, so no tool is mocked: {cause}",
                f"Mend that, delete {SUITE} and {CASES}, and run init again.",
            ]
            return {SUITE: suite_text(agent), CASES: as_lines(self._cases(Outline()))}
        _show(outline)
        read_only, mocked = self._classify_tools(outline, can_mock="path" in agent)
        results = dict.fromkeys(mocked, MOCK_RESULT)
        if is_interactive():
            results = {name: _ask(f"What should {name} return?", MOCK_RESULT) for name in mocked}
        outline = replace(outline, inputs=self._real_values(outline.inputs, CASES))
        comments = []
        if "url" in agent:
            agent["config"] = {"recursion_limit": STEP_LIMIT}
            comments.append("Give the graph's own `recursion_limit`, if it has one.")
        if outline.has_auth:
            user = self._real_values({"identity": "example"}, SUITE)
            agent["config"] = {"configurable": {"langgraph_auth_user": user}}
        if outline.context:
            agent["context"] = self._real_values(outline.context, SUITE)
        if names := ", ".join(outline.optional_context):
            comments.append(f"`context` may set these, which have defaults: {visible(names)}")
        texts = {SUITE: suite_text(agent, comments, read_only, results)}
        texts[CASES] = as_lines(self._cases(outline))
        if drafts := tool_cases(outline):
            texts[TOOL_CASES] = as_lines(drafts)
            self.notes.append(
                f"{TOOL_CASES} has a draft for each tool. Reword those you want, and move them to "
                f"{CASES}."
            )
        return texts

    def _classify_tools(self, outline: Outline, *, can_mock: bool) -> tuple[list[str], list[str]]:
        """Return the tools that only read, and those to mock."""
        read_only = likely_read_only(outline)
        own = [name for name in outline.tools if name not in outline.internal]
        if own and is_interactive():
            read_only = _ask_tools("Which tools change nothing?", outline, read_only)
        elif read_only:
            say(f"Taken to change nothing, by name (check `read_only`): {', '.join(read_only)}")
        if not (others := [name for name in own if name not in read_only]):
            return read_only, []
        names = visible(", ".join(others))
        if can_mock and not is_interactive():
            say(f"Mocked, as they may change something (give real results in `mocks`): {names}")
        elif not (can_mock and typer.confirm(f"Keep {names} from running, with mocks?", True)):
            self.notes.append(f"These tools may change something, and will really run: {names}.")
            return read_only, []
        return read_only, others

    def _real_values(self, examples: dict[str, Any], file: str) -> dict[str, Any]:
        if not is_interactive():
            if examples:
                self.notes.append(f"In {file}, give real values for: {', '.join(examples)}.")
            return examples
        return {name: _ask_value(name, example) for name, example in examples.items()}

    def _cases(self, outline: Outline) -> list[dict[str, Any]]:
        """Return the user's first case, or else drafts. Only the user knows a right answer."""
        question, expected = self.question, dict[str, Any]()
        if self.phrase:
            if outline.slot is None:
                raise UsageError("--ask gives a text, and this graph's input is a mapping")
            expected["must_include"] = [self.phrase]
        elif is_interactive():
            question = _ask("A first case. What does a user ask?") if outline.slot else None
            if question or not outline.slot:
                if phrase := _ask("What phrase does a right answer contain?"):
                    expected["must_include"] = [phrase]
                if outline.tools and (
                    tools := _ask_tools("Which tools must it call?", outline, [])
                ):
                    expected["required_tools"] = tools
        first = {"id": "first", "input": input_for(question or "", outline)}
        if expected:
            return [first | {"expected": expected}]
        self.notes.append(
            f"The cases in {CASES} are drafts: they fail if the agent crashes, and cannot pass. "
            'For a verdict, write a real input and add "expected": {"must_include": ["..."]}.'
        )
        return [first] if question else draft_cases(outline)

    def _for_service(self, found: list[draft_service.Endpoint], url: str, may_probe: bool) -> Texts:
        if found:
            by_url = {each.agent["url"]: each for each in found}
            endpoint = by_url[_choose("endpoint", dict.fromkeys(by_url, ""), None, "--url")]
        else:
            request = {"message": "$input", "thread_id": "$thread"}
            endpoint = draft_service.Endpoint({"url": url, "request": request})
            self.notes.append(
                f"No OpenAPI description says what {url} takes, so `request` in {SUITE} is a "
                "guess. For a LangGraph server, give --graph NAME."
            )
        agent = endpoint.agent
        say(f"It is sent: {json.dumps(agent['request'], ensure_ascii=False)}")
        if endpoint.examples:
            self.notes.append(f"In {SUITE}, give real values for: {', '.join(endpoint.examples)}.")
        if not may_probe and is_interactive():
            may_probe = typer.confirm(f"Send it {GREETING!r} now, to see how it replies?", True)
        if may_probe and (error := run_sync(draft_service.probe(endpoint, GREETING))):
            self.notes.append(f"warning: the greeting got no answer: {error}")
        comments = ['headers: {Authorization: "Bearer ${API_TOKEN}"}']
        if "output" not in agent:
            comments.append("output: reply.text  # the path of the answer in the reply")
        if agent.keys().isdisjoint({"messages", "tool_calls"}):
            path = visible(endpoint.chat or "messages")
            comments.append(f"messages: {path}  # if the reply lists the tool calls there too")
            self.notes.append(f"Its tool calls are unseen until {SUITE} has `messages`.")
        self.notes.append("A service's tools cannot be mocked, so point it at test data.")
        has_memory = any(name in json.dumps(agent) for name in ("$thread", "$history"))
        cases = self._cases(Outline(Slot(None, chat=has_memory)))
        return {SUITE: suite_text(agent, comments), CASES: as_lines(cases)}


def _read_outline(spec: AgentSpec, root: Path) -> Outline:
    """Import the graph. A script that also runs it is stopped before its first step."""
    recorder = Recorder()
    recorder.close(abandon=True)
    try:
        with recorder.watching():
            return outline_of(build_agent(spec, root.resolve())[0])
    except Abandoned:
        raise UsageError(
            "its file runs a graph, a model or a tool as soon as it is imported; "
            'put that under `if __name__ == "__main__":`'
        ) from None


def _graphs_on(url: str) -> dict[str, str]:
    try:
        with get_sync_client(url=url, api_key=None) as client:
            found = client.assistants.search(metadata={"created_by": "system"}, limit=1000)
    except Exception as error:
        raise UsageError(f"cannot list the graphs; give --graph NAME: {describe(error)}") from None
    if not found:
        raise UsageError(f"the server at {url} has no graph")
    return dict.fromkeys(sorted(each["graph_id"] for each in found), "")


def _choose(kind: str, choices: dict[str, str], wanted: str | None, flag: str) -> str:
    """Return the wanted choice, or the one that the user picks, or else the first."""
    if wanted and wanted not in choices:
        raise UsageError(unknown(kind, wanted, choices))
    names = list(choices)[:MOST_CHOICES]
    name = wanted or names[0]
    if len(names) > 1 and not wanted:
        say(f"There are several {kind}s, and {flag} names one:")
        for number, each in enumerate(names, 1):
            say(f"  {number}. {each}" + (f"  ({choices[each]})" if choices[each] else ""))
        while is_interactive():
            if 1 <= (number := typer.prompt("Which one?", 1, prompt_suffix=" ")) <= len(names):
                name = names[number - 1]
                break
    say(f"The suite runs the {kind} {name!r}.")
    return name


def _show(outline: Outline) -> None:
    for member, tools in outline.members.items():
        if member or tools:
            label = f"member {member}" if member else "tools"
            say(f"  {label}: {', '.join(tools)}".removesuffix(": "))
    if not outline.tools:
        say("It has no ToolNode. Any tool that its own code calls will really run.")
    if outline.internal:
        say(f"Left as they are, as they act inside the graph: {', '.join(outline.internal)}")


def _ask(question: str, default: str = "") -> str:
    said = typer.prompt(visible(question), default, show_default=bool(default), prompt_suffix=" ")
    return str(said).strip()


def _ask_tools(question: str, outline: Outline, default: list[str]) -> list[str]:
    while True:
        said = _ask(f"{question} (names with commas, or none)", ", ".join(default))
        names = [] if said == "none" else split_names(said)
        if not (stray := [name for name in names if name not in outline.tools]):
            return names
        say(unknown("tool", stray[0], outline.tools))


def _ask_value(name: str, example: Any) -> Any:
    """Ask for a text, or for JSON if the example is no text."""
    while not isinstance(example, str):
        try:
            return json.loads(_ask(f"A value for {name}, as JSON?", json.dumps(example)))
        except ValueError as error:
            say(f"That is not JSON: {error}")
    return _ask(f"A value for {name}?", example)
