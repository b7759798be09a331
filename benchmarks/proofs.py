"""Measure what a proof by rerun costs, how often one is false, and how often one is found.

    python benchmarks/proofs.py size
    python benchmarks/proofs.py chance
    python benchmarks/proofs.py model BASE_URL OUT

BASE_URL is that of an OpenAI-compatible server whose model calls tools. Run again with the same
OUT, `model` goes on where it stopped.

`size` plants a mistake at every other step. A search among 29 calls that all differ from the
passing run takes up to 5 forks, and 6 more rule out chance. `chance` runs 100 cases three times, on
an agent whose last node succeeds by chance. Some trials also make a real mistake, and a proof of
any other step is false. `model` has 15 requests whose right action depends on a look-up, at
temperature 0.
"""

import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import chdir
from copy import deepcopy
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import get_runtime

from agent_evals import World, diagnose, evaluate, load_run
from agent_evals.analysis.statistics import interval


class Scripted(BaseChatModel):
    think: Callable

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *args, **kwargs):
        said = self.think(messages)
        if isinstance(said, dict):
            said = AIMessage(
                "", tool_calls=[{"name": "move", "args": said, "id": f"{len(messages)}"}]
            )
        message = AIMessage(said) if isinstance(said, str) else said
        return ChatResult(generations=[ChatGeneration(message=message)])


@tool
def move(number: int, way: str, note: str = "") -> str:
    """Make one move."""
    return "ok"


def findings_of(diagnosis):
    return [finding for cause in diagnosis.causes for finding in cause.findings]


def walker(steps, *, errs, note=""):
    """An agent that moves left at each step but the last. With `errs`, the input names a slip."""

    def think(messages):
        number = len(messages) // 2
        slips = errs and number == int(messages[0].text)
        way = "right" if slips else "left"
        return {"number": number, "way": way, "note": note} if number < steps - 1 else "Done."

    return create_agent(Scripted(think=think), [move])


def stays_left(sample):
    return all(call.args["way"] == "left" for call in sample.trace.tool_calls)


def size(steps=30):
    """Plant a mistake at every other step of a long trace, and count the forks of each proof."""
    moves = [{"number": n, "way": "left", "note": ""} for n in range(steps - 1)]
    expected = {"tool_calls": [{"name": "move", "args": args} for args in moves]}
    plain = [{"id": str(n), "input": str(n)} for n in range(0, steps - 1, 2)]
    agent, options = walker(steps, errs=True), {"read_only": ["move"]}
    # The passing run differs harmlessly in every call, and the check says only that it failed.
    passing = evaluate(walker(steps, errs=False, note="x"), plain, [stays_left], **options)
    for name, cases, metrics, reference in (
        ("the record names the step", [c | {"expected": expected} for c in plain], None, None),
        ("the step has to be searched for", plain, [stays_left], passing),
    ):
        run = evaluate(agent, cases, metrics, **options)
        given = {"agent": agent, "metrics": metrics, "max_rollouts": 20 * len(cases)}
        found = findings_of(diagnose(run, reference, rerun=True, **given))
        right = sum(f.proved and f.suspects[0].step == int(f.case_id) for f in found)
        forks = [len(finding.forks) for finding in found]
        print(f"{name}: {right} of {len(found)} proved, with {min(forks)} to {max(forks)} forks")


def gambler(luck, dice):
    """An agent whose last node succeeds by chance, and never after a move to the right.

    Its model words a note at random, and in a case that says "slip" it often moves right.
    """

    def think(messages):
        way = "right" if messages[0].text == "slip" and dice.random() < 0.5 else "left"
        return (
            "Done." if messages[1:] else {"number": 0, "way": way, "note": f"{dice.random():.6f}"}
        )

    def finish(state):
        won = state["messages"][1].tool_calls[0]["args"]["way"] == "left" and dice.random() < luck
        return {"messages": [AIMessage("You won." if won else "You lost.")]}

    work = create_agent(Scripted(think=think), [move])
    graph = StateGraph(MessagesState).add_sequence([("work", work), finish])
    return graph.add_edge(START, "work").compile()


def chance(cases=100):
    """Count the proofs of a step that made no difference. Half of the cases have no other step."""
    for luck in (0.3, 0.5, 0.7, 0.9):
        agent = gambler(luck, random.Random(0))
        expected = {"must_include": ["won"]}
        rows = [
            {"id": str(n), "input": ("slip", "go")[n % 2], "expected": expected}
            for n in range(cases)
        ]
        options = {"read_only": ["move"], "concurrency": 1}
        run = evaluate(agent, rows, repeats=3, **options)
        traces = {(result.case_id, result.trial): result.trace for result in run.results}
        counts = Counter()
        for each in findings_of(diagnose(run, rerun=True, agent=agent, max_rollouts=20 * cases)):
            slipped = traces[each.case_id, each.trial].tool_calls[0].args["way"] == "right"
            counts["tested", slipped] += bool(each.forks)
            counts["proved", slipped and each.suspects[0].step == 0] += each.proved
        print(
            f"chance of a pass {luck}: "
            f"{counts['proved', False]} false proofs in {counts['tested', False]} unlucky trials, "
            f"{counts['proved', True]} true proofs in {counts['tested', True]} with a mistake"
        )


def orders():
    return get_runtime().context["orders"]


@tool
def get_order(order_id: str) -> str:
    """Look up an order's status and total."""
    return json.dumps(orders().get(order_id, "no such order"))


def closing(name, description):
    @tool(name, description=description)
    def close(order_id: str) -> str:
        if order_id not in orders():
            return "no such order"
        orders()[order_id]["outcome"] = name
        return "done"

    return close


ACTIONS = {
    "pending": closing("cancel_order", "Cancel an order that has not been shipped."),
    "delivered": closing("refund_order", "Refund an order that was delivered."),
    "shipped": closing("escalate", "Pass an order that is on its way to a person."),
}
WISHES = [
    "I don't want order {} any more.",
    "Cancel order {}, please.",
    "I'd like my money back for order {}.",
    "Order {} was a mistake. Can you undo it?",
    "Please refund {}.",
]


def shop(case):
    data = deepcopy(case.given.world)
    return World(lambda: data, context=data)


def shop_cases():
    """Each wish meets each status, and the status alone decides what is right."""
    pairs = ((wish, status) for wish in WISHES for status in ACTIONS)
    for number, (wish, status) in enumerate(pairs):
        order, action = f"A{4100 + 7 * number}", ACTIONS[status].name
        calls = [{"name": name, "args": {"order_id": order}} for name in ("get_order", action)]
        yield {
            "id": f"{number:02}-{status}",
            "input": wish.format(order),
            "given": {
                "world": {"orders": {order: {"status": status, "total": 40, "outcome": None}}}
            },
            "expected": {"tool_calls": calls, "world": {"orders": {order: {"outcome": action}}}},
        }


def model(url, out):
    """Run a real model once on each case, and try to prove the cause of each failure."""
    chat = ChatOpenAI(
        model="local", base_url=url, api_key="none", temperature=0, max_tokens=120, timeout=900
    )
    prompt = "You work for a shop. Look an order up before you act on it. Reply in one sentence."
    agent = create_agent(chat, [get_order, *ACTIONS.values()], system_prompt=prompt)
    options = {"world": shop, "read_only": ["get_order"], "timeout": 3600}
    outcomes = []
    for case in shop_cases():
        folder = Path(out, case["id"])
        if not (saved := folder / "outcome.json").exists():
            run = load_run(folder) if (folder / "run.json").exists() else None
            if not run or run.summary.missing or run.results[0].unfinished:
                run = evaluate(agent, [case], out=folder, resume=bool(run), **options)
            outcome = {"verdict": run.results[0].verdict, "forks": 0}
            for each in findings_of(diagnose(run, rerun=True, agent=agent, world=shop)):
                outcome |= {"proved": each.proved, "why": each.unproved, "forks": len(each.forks)}
                outcome["fact"] = each.suspects[0].fact
            if run.results[0].unfinished or "could not be scored" in (outcome.get("why") or ""):
                sys.exit(f"{case['id']} was cut short; is the server up? {outcome}")
            saved.write_text(json.dumps(outcome))
        outcomes.append(json.loads(saved.read_text()))
        print(case["id"], outcomes[-1], flush=True)
    proved = [[float(each["proved"])] for each in outcomes if each["verdict"] == "fail"]
    print(f"{len(outcomes) + sum(each['forks'] for each in outcomes)} rollouts")
    print(f"{sum(hit for (hit,) in proved):.0f} of {len(proved)} failures got a proved cause")
    if len(proved) > 1:
        print("95% interval: {:.0%} to {:.0%}".format(*interval(proved, (0, 1))))


if __name__ == "__main__":
    if sys.argv[1:2] == ["model"] and len(sys.argv) == 4:
        model(*sys.argv[2:])
    elif sys.argv[1:] in (["size"], ["chance"]):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            {"size": size, "chance": chance}[sys.argv[1]]()
    else:
        sys.exit(__doc__)
