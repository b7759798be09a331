"""Show that the loop learns: an embedding router on a part of Banking77.

    python benchmarks/routing_loop.py DATA

DATA holds tools.json and cases.jsonl. It needs the `local` extra. docs/evolve.md gives the source.
"""

import json
import random
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import fmean, stdev

import numpy
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from sentence_transformers import SentenceTransformer

from agent_evals import Dataset, evaluate, evolve
from agent_evals.evolution.observers import examples, worked_example
from agent_evals.lessons import current_lessons

DRAWS = 10


def router(tools, texts):
    """A tool's vector is twice that of its description, plus those of its worked examples."""
    described = {t["name"]: f"{t['name'].replace('_', ' ')}: {t['description']}" for t in tools}
    model, names = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"), list(described)
    known = dict(zip(texts, model.encode(texts, normalize_embeddings=True), strict=True))

    @cache
    def embed(text):
        return known[text] if text in known else model.encode(text, normalize_embeddings=True)

    @cache
    def vectors(taught):
        rows = numpy.array([2 * embed(described[name]) for name in names])
        for text, name in taught:
            rows[names.index(name)] += embed(text)
        return rows / numpy.linalg.norm(rows, axis=1, keepdims=True)

    def route(state):
        cases = (lesson.example for lesson in current_lessons() if lesson.example)
        rows = vectors(tuple((case.input, case.expected.tool_calls[0].name) for case in cases))
        name = names[(rows @ embed(state["messages"][-1].text)).argmax()]
        return {"messages": [AIMessage("", tool_calls=[{"name": name, "args": {}, "id": "1"}])]}

    vectors(())
    acting = ToolNode([StructuredTool.from_function(lambda: "ok", **tool) for tool in tools])
    builder = StateGraph(MessagesState).add_sequence([route, ("tools", acting)])
    return builder.add_edge(START, "route").compile()


def main(data, scratch):
    tools, dataset = (
        json.loads((data / "tools.json").read_text()),
        Dataset.load(data / "cases.jsonl"),
    )
    graph, chance = router(tools, [case.input for case in dataset]), random.Random(0)

    def report(label, outcome):
        print(
            f"{label}: test {outcome.before.pass_rate:.1%} to {outcome.after.pass_rate:.1%} with "
            f"{len(outcome.lessons)} lessons; {outcome.stop} after {len(outcome.rounds) - 1} "
            f"rounds and {outcome.rollouts} rollouts",
            flush=True,
        )

    def mislabelling(failures, lessons):
        cases = [lesson.example for lesson in examples(failures, ()).add]
        for case in cases:
            right = case.expected.tool_calls[0]
            right.name = chance.choice([t["name"] for t in tools if t["name"] != right.name])
        return [worked_example(case) for case in cases]

    outcome = evolve(graph, dataset, ["tool_correctness"], out=scratch / "loop")
    report("the loop", outcome)
    train, rates = dataset.filter(split="train").cases, []
    for draw in range(DRAWS):
        drawn = [worked_example(case) for case in chance.sample(train, len(outcome.lessons))]
        run = evaluate(graph, dataset, split="test", lessons=drawn, out=scratch / str(draw))
        rates.append(run.summary.pass_rate)
    print(f"as many random examples: {fmean(rates):.1%} ± {stdev(rates):.1%} over {DRAWS} draws")
    report("wrong labels", evolve(graph, dataset, observer=mislabelling, out=scratch / "wrong"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
