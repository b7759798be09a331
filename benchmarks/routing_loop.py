"""Show that the loop learns: an embedding router on a part of Banking77.

    python benchmarks/routing_loop.py DATA

DATA holds tools.json and cases.jsonl, as model_loop.py describes. It needs the `local` extra.
"""

import json
import random
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from sentence_transformers import SentenceTransformer

from agent_evals import Dataset, evolve
from agent_evals.lessons import current_lessons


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
        before, after = outcome.before, outcome.after
        print(
            f"{label}: test {before.pass_rate:.1%} to {after.pass_rate:.1%} "
            f"({after.pass_rate_low:.1%} to {after.pass_rate_high:.1%}) with "
            f"{len(outcome.lessons)} lessons, top_k {outcome.top_k}; {outcome.stop} after "
            f"{len(outcome.rounds) - 1} rounds and {outcome.rollouts} rollouts",
            flush=True,
        )

    def mislabelled(case):
        """Only train is spoilt, so that validation and test still tell the truth."""
        (right,) = case.expected.tool_calls
        wrong = chance.choice([tool["name"] for tool in tools if tool["name"] != right.name])
        expected = case.expected.model_copy(
            update={"tool_calls": [right.model_copy(update={"name": wrong})]}
        )
        return case.model_copy(update={"expected": expected}) if case.split == "train" else case

    for label, cases in {"the loop": dataset, "wrong labels": map(mislabelled, dataset)}.items():
        report(label, evolve(graph, list(cases), max_rollouts=2500, out=scratch / label))
    capped = evolve(graph, list(dataset), max_rollouts=2500, max_lessons=60, out=scratch / "cap")
    report("max_lessons=60", capped)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
