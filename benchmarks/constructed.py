"""Hold the metrics that have no labelled data against changes whose effect is known.

    python benchmarks/constructed.py DATA lexical

It takes the options of text_engines.py. Each pair is a public record as it is (good) and the same
record with one change (bad). The change is ours, so these are no people's labels, and real faults
are subtler. DATA holds the folders rag/ and agent/.

`noise_sensitivity` is measured on BEGIN, `knowledge_retention` on tau-bench, and the other metrics
on RAGTruth.
"""

import gzip
import json
import re

from text_engines import HALVES, half_of, measure, read_options, report

from agent_evals.lessons.selection import index_of
from agent_evals.metrics import (
    AnswerRelevancy,
    ContextPrecision,
    ContextRecall,
    KnowledgeRetention,
    NoiseSensitivity,
)

USER_ID = re.compile(r"\b[a-z]+_[a-z]+_\d{4}\b")
BOOKING = re.compile(r"\b(?=[A-Z]*\d)(?=\d*[A-Z])(?!HAT)[A-Z\d]{6}\b")


def with_neighbours(data, name, halves, by):
    """Each faithful record, with the record about another document that is most like it."""
    lines = (data / f"rag/faithfulness_{name}.jsonl").read_text(encoding="utf-8").splitlines()
    faithful = {
        "\n".join(r["contexts"]): r for r in map(json.loads, lines) if r["metadata"]["label"]
    }
    records = [record for document, record in faithful.items() if half_of(document) in halves]
    index = index_of([by(record) for record in records], None)
    for record in records:
        others = (records[place] for place in index.closest(by(record)))
        yield record, next(other for other in others if by(other) != by(record))


def questions(data, halves):
    return with_neighbours(data, "ragtruth_qa", halves, lambda record: record["input"])


def another_questions_answer(data, halves):
    for own, other in questions(data, halves):
        yield [{"input": own["input"], "output": each["output"]} for each in (own, other)]


def other_passages_first(data, halves):
    for own, other in questions(data, halves):
        case = {"input": own["input"], "output": "", "expected": {"output": own["output"]}}
        orders = own["contexts"] + other["contexts"], other["contexts"] + own["contexts"]
        yield [case | {"contexts": contexts} for contexts in orders]


def removed_passages(data, halves):
    """The reference answers two questions, and the passages of one of them are gone."""
    for own, other in questions(data, halves):
        case = {
            "input": f"{own['input']}\n{other['input']}",
            "output": "",
            "expected": {"output": f"{own['output']}\n{other['output']}"},
        }
        yield [
            case | {"contexts": c} for c in (own["contexts"] + other["contexts"], own["contexts"])
        ]


def sentence_from_another_passage(data, halves):
    for own, other in with_neighbours(data, "begin_wow", halves, lambda r: r["contexts"][0]):
        case = {
            "input": own["input"],
            "contexts": own["contexts"] + other["contexts"],
            "expected": {"output": own["contexts"][0]},
        }
        yield [
            case | {"output": text}
            for text in (own["output"], f"{own['output']}\n{other['output']}")
        ]


def talks(data, halves):
    """The messages of each τ-bench run that reached its goal."""
    with gzip.open(data / "agent/tau_airline.jsonl.gz", "rt", encoding="utf-8") as file:
        for run in map(json.loads, file):
            if run["metadata"]["label"] and half_of(run["id"]) in halves:
                yield [message for message in run["messages"] if message["role"] != "system"]


def said_by(role, talk):
    """The place and the text of each message that is words alone."""
    return {
        place: message["content"]
        for place, message in enumerate(talk)
        if message["role"] == role and message.get("content") and not message.get("tool_calls")
    }


def pair_at(talk, place, reply):
    changed = [*talk[:place], {"role": "assistant", "content": reply}]
    return [{"messages": talk[: place + 1]}, {"messages": changed}]


def asked_again(data, halves):
    """The agent's own question for the user's id comes again, in place of its last reply."""
    for talk in talks(data, halves):
        given = next((n for n, text in said_by("user", talk).items() if USER_ID.search(text)), 0)
        replies = said_by("assistant", talk)
        question, last = replies.get(given - 1, ""), max(replies, default=0)
        if "user id" in question.lower() and any(given < n < last for n in said_by("user", talk)):
            yield pair_at(talk, last, question)


def wrong_code(data, halves):
    """The agent's last mention of a booking code that the user gave has two signs swapped."""
    for talk in talks(data, halves):
        given = {
            code: n for n, text in said_by("user", talk).items() for code in BOOKING.findall(text)
        }
        repeated = [
            (place, code)
            for place, text in said_by("assistant", talk).items()
            for code in BOOKING.findall(text)
            if given.get(code, place) < place and code[2] != code[3]
        ]
        if repeated:
            place, code = repeated[-1]
            wrong = code[:2] + code[3] + code[2] + code[4:]
            yield pair_at(talk, place, talk[place]["content"].replace(code, wrong))


SETS = {
    "answer_relevancy": (AnswerRelevancy, {}, another_questions_answer),
    "context_precision": (ContextPrecision, {}, other_passages_first),
    "context_recall": (ContextRecall, {}, removed_passages),
    "noise_sensitivity": (NoiseSensitivity, {"mode": "irrelevant"}, sentence_from_another_passage),
    "knowledge_retention, asked again": (KnowledgeRetention, {}, asked_again),
    "knowledge_retention, wrong code": (KnowledgeRetention, {}, wrong_code),
}


def main():
    options, judge = read_options(__doc__)
    kept = {}
    for name, (kind, parameters, make) in SETS.items():
        if options.only in name and options.engine in kind.engines:
            pairs = list(make(options.data, HALVES[options.half]))[
                : options.limit and options.limit // 2
            ]
            cases = [
                case | {"id": f"{number}-{label}", "metadata": {"label": label}}
                for number, pair in enumerate(pairs)
                for case, label in zip(pair, (1, 0), strict=True)
            ]
            metric = kind(engine=options.engine, **parameters)
            kept[name], remark = measure(cases, metric, judge, None)
            report(name, kept[name], remark, metric.better())
            if options.save:
                options.save.write_text(json.dumps(kept))


if __name__ == "__main__":
    main()
