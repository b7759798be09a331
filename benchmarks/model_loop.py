"""Show what the loop teaches a language model.

    python benchmarks/model_loop.py TASK BASE_URL OUT [DATA]

TASK is `router`, `gepa` (the router, with that observer) or `orders`. BASE_URL is that of a
llama-cpp-python server. DATA holds the router's tools.json and cases.jsonl.
Run again with the same OUT, it goes on where it stopped.

The manual's figures come from `python -m llama_cpp.server --n_ctx 4096` of version 0.3.16, at
temperature 0 with a grammar for the replies. The routing data has 640 cases to train, 320 to
validate and 640 to test. `router` and `gepa` were allowed 480 rollouts, and `orders` 160. `router`
chose four examples as earlier turns. In `orders`, the model has to learn that a login is
`last.first`.
"""

import json
import random
import sys
from collections import Counter
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from agent_evals import Dataset, Judge, evolve
from agent_evals.analysis.statistics import interval
from agent_evals.lessons.selection import index_of


def one_node(url, system, template, to_call, **options):
    """A graph whose model replies in text, from which code makes the call."""
    model = ChatOpenAI(
        model="smol", base_url=url, api_key="none", temperature=0, timeout=900, **options
    )

    def decide(state):
        request = HumanMessage(template.format(state["messages"][-1].text))
        name, args = to_call(model.invoke([SystemMessage(system), request]).text)
        return {"messages": [AIMessage("", tool_calls=[{"name": name, "args": args, "id": "1"}])]}

    def act(state):
        return {
            "messages": [{"role": "tool", "content": "ok", "tool_call_id": "1"}, AIMessage("Done.")]
        }

    return StateGraph(MessagesState).add_sequence([decide, act]).add_edge(START, "decide").compile()


def router(url, tools):
    listed = "\n".join(f"{tool['name']}: {tool['description']}" for tool in tools)
    system = f"You route a bank customer's message to one of these tools.\n{listed}"
    grammar = "root ::= " + " | ".join(json.dumps(tool["name"]) for tool in tools)
    template = "Message: {}\nTool:"
    return one_node(url, system, template, lambda text: (text, {}), extra_body={"grammar": grammar})


def closest_label(dataset):
    """With no model: the label of the closest train case, by the BM25 that selects lessons."""
    train, test = (dataset.filter(split=name).cases for name in ("train", "test"))
    index = index_of([case.input for case in train], None)
    hits = [[float(train[next(index.closest(c.input))].expected == c.expected)] for c in test]
    low, high = interval(hits, (0, 1))
    return f"{sum(hit for (hit,) in hits) / len(hits):.1%} ({low:.1%} to {high:.1%})"


FIRST = "Anna Boris Clara David Elena Farid Greta Hugo Irene Jonas Karin Leo Mina Noah Olga".split()
LAST = (
    "Berg Costa Duval Evans Fischer Gill Haas Ito Jones Klein Lopez Moss Novak Olsen Park".split()
)
ITEMS = "chair desk lamp monitor keyboard cable stapler printer headset charger folder pen".split()
AMOUNTS = {"two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "7": 7, "8": 8, "15": 15, "20": 20}
ASKING = [
    "{who} needs {amount} {item}s.",
    "Please order {amount} {item}s for {who}.",
    "Get {who} {amount} new {item}s.",
    "Can we buy {amount} {item}s? They are for {who}.",
]


def order_cases():
    """House rules that the prompt does not state. No two cases have the same person."""
    chance, people = random.Random(0), [(first, last) for first in FIRST for last in LAST]
    splits = ["train"] * 100 + ["validation"] * 16 + ["test"] * 40
    for (first, last), split in zip(chance.sample(people, len(splits)), splits, strict=True):
        item, amount = chance.choice(ITEMS), chance.choice(list(AMOUNTS))
        asked = chance.choice(ASKING).format(who=f"{first} {last}", amount=amount, item=item)
        args = {"user": f"{last}.{first}".lower(), "item": item, "count": AMOUNTS[amount]}
        expected = {"tool_calls": [{"name": "order", "args": args}]}
        yield {"input": asked, "expected": expected, "split": split}


ORDER = r"""
root ::= "{\"user\": " text ", \"item\": " text ", \"count\": " [1-9] [0-9]? "}"
text ::= "\"" [A-Za-z._ ]{1,24} "\""
"""


def clerk(url):
    system = (
        "Turn the request into an order, as JSON. user: the person's login. item: what is wanted. "
        "count: how many."
    )
    return one_node(
        url,
        system,
        "Request: {}",
        lambda text: ("order", json.loads(text)),
        extra_body={"grammar": ORDER},
    )


def routing_cases(data):
    """Of the test split, the first ten cases of each tool."""
    taken = Counter()
    for case in Dataset.load(Path(data, "cases.jsonl")):
        taken[key := (case.split, case.expected.tool_calls[0].name)] += 1
        if case.split != "test" or taken[key] <= 10:
            yield case


def report(outcome):
    for name in ("before", "after"):
        run, cost = getattr(outcome, name), getattr(outcome, f"cost_{name}")
        bounds = f"{run.pass_rate_low:.1%} to {run.pass_rate_high:.1%}"
        print(f"{name}: {run.pass_rate:.1%} ({bounds}) of {run.total}; {cost}")
    gain = outcome.comparison.pass_rate
    print(f"gain: {gain.difference} ({gain.low} to {gain.high}); improved: {outcome.improved}")
    print(f"{len(outcome.lessons)} lessons, top_k {outcome.top_k}, delivery {outcome.delivery}")
    print(f"{outcome.rollouts} rollouts; {outcome.stop}: {outcome.reason}")


def main(task, url, out, data=None):
    options = {
        "out": out,
        "concurrency": 1,
        "timeout": 1000,
        "on_round": lambda r: print(r, flush=True),
    }
    if task == "orders":
        metrics = ["tool_correctness", "argument_correctness"]
        return report(
            evolve(clerk(url), list(order_cases()), metrics, max_rollouts=160, top_k=4, **options)
        )
    dataset = Dataset(routing_cases(data))
    print("no model:", closest_label(dataset), flush=True)
    if task == "gepa":
        judge = Judge("smol", base_url=url, max_tokens=300, timeout=900, cache=False)
        options |= {"observer": "gepa", "judge": judge}
    graph = router(url, json.loads(Path(data, "tools.json").read_text()))
    return report(evolve(graph, dataset, ["tool_correctness"], max_rollouts=480, **options))


if __name__ == "__main__":
    main(*sys.argv[1:])
