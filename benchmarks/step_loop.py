"""Show what the loop teaches a language model that has to take several steps.

    python benchmarks/step_loop.py TASK BASE_URL OUT [PART ...]

TASK is one of `step_tasks.py`. BASE_URL is that of llama.cpp's server, with a chat template that
keeps earlier tool calls. The model's replies are kept in OUT, so a second start goes on where the
first stopped.

loop: `evolve` with its defaults, and the same lessons selected with `per: turn`.
rules: the test cases, with the house rules written into the prompt.
search: how many train cases get a demonstration if they give only their final state.

The temperature is 0, and the loop may use 200 rollouts, with its forks and the test. A case passes
by its calls and its final state, and a run ends at its action or after as many steps as the task
needs. In `parcels`, one look-up decides among three actions. In `loans`, the first result decides
whether a second look-up is due, and holds its id. In `rooms`, the result decides the tool or an
argument.
"""

import json
import sys
import tempfile
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.caches import BaseCache
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration
from langchain_openai import ChatOpenAI
from step_tasks import TASKS

from agent_evals import World, evaluate, evolve
from agent_evals.analysis.statistics import interval
from agent_evals.core.values import digest
from agent_evals.lessons.lesson import LessonSet

ROLLOUTS = 200


class Replies(BaseCache):
    """Keeps each reply in a file. The temperature is 0, so a request is sent only once."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, prompt):
        messages = [message["kwargs"] for message in json.loads(prompt)]
        calls = [[(c["name"], c["args"]) for c in m.get("tool_calls", ())] for m in messages]
        return self.folder / digest([[m["content"] for m in messages], calls])

    def lookup(self, prompt, llm_string):
        if (path := self._path(prompt)).exists():
            return [ChatGeneration(message=AIMessage.model_validate_json(path.read_text()))]
        return None

    def update(self, prompt, llm_string, return_val):
        self._path(prompt).write_text(return_val[0].message.model_dump_json())

    def clear(self):
        raise NotImplementedError


@contextmanager
def world(case):
    data = deepcopy(case.given.world)
    yield World(read=lambda: data, context={"data": data})


def report(label, run):
    bounds = f"{run.pass_rate_low:.1%} to {run.pass_rate_high:.1%}"
    print(f"{label}: {run.passed} of {run.total}, {run.pass_rate:.1%} ({bounds})", flush=True)


def final_states(task):
    """Return the train and validation cases without their expected calls."""
    cases = [case for case in task.cases() if case["split"] != "test"]
    return [case | {"expected": {"world": case["expected"]["world"]}} for case in cases]


def report_search(made):
    found = [[float(n < made.found)] for n in range(made.searched)]
    bounds = " ({:.1%} to {:.1%})".format(*interval(found, (0, 1))) if found[1:] else ""
    print(f"search: found {made.found} of {made.searched}{bounds}; {made}")


def main(name, url, out, *parts):
    task, out = TASKS[name], Path(out, name)
    model = ChatOpenAI(
        model="local",
        base_url=url,
        api_key="none",
        temperature=0,
        max_tokens=40,
        timeout=3000,
        cache=Replies(out / "replies"),
    )

    def agent_with(prompt):
        limit = ModelCallLimitMiddleware(run_limit=task.steps)  # or it may look up for ever
        return create_agent(model, task.tools, system_prompt=prompt, middleware=[limit])

    agent, cases = agent_with(task.prompt), task.cases()
    scratch = Path(tempfile.mkdtemp(dir=out))
    options = {"world": world, "read_only": task.read_only, "concurrency": 4, "timeout": None}

    def test(label, graph, **more):
        run = evaluate(graph, cases, split="test", out=scratch / label, **options, **more)
        report(label, run.summary)

    def learn(label, cases, **more):
        more |= {"out": scratch / label, "on_round": lambda made: print(made, flush=True)}
        return evolve(agent, cases, **options, **more)

    if "loop" in parts or not parts:
        outcome = learn("loop", cases, max_rollouts=ROLLOUTS)
        report("no lessons", outcome.before)
        report("evolve", outcome.after)
        gain, lessons = outcome.comparison.pass_rate, outcome.lessons
        print(f"gain: {gain.difference:.1%} ({gain.low:.1%} to {gain.high:.1%})")
        print(f"{outcome.rollouts} rollouts; {len(lessons)} lessons, {lessons.select}")
        print(outcome.demonstrations, outcome.cost_before, outcome.cost_after, sep="\n", flush=True)
        if lessons.select:
            by_turn = lessons.select.model_copy(update={"per": "turn"})
            test("per turn", agent, lessons=LessonSet(lessons, by_turn, lessons.delivery))
    if "rules" in parts or not parts:
        test("rules", agent_with(f"{task.prompt} {task.rules}"))
    if "search" in parts or not parts:
        report_search(learn("search", final_states(task), max_rounds=1).demonstrations)


if __name__ == "__main__":
    main(*sys.argv[1:])
