"""Ways in which a wrong agent, or one that was not measured, could come out as a pass."""

from pathlib import Path

import pytest
from langchain_core.documents import Document
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from agent_evals import Dataset, UsageError, evaluate, rescore
from agent_evals.metrics import Cost, Faithfulness, Quality

from judging import approving, chat, judge_at, scored

LEXICAL = Faithfulness(engine="lexical")


@pytest.mark.parametrize(
    ("metric", "of_turn"),
    [
        ({"required_tools": {"forbidden": ["rm"]}}, {"forbidden_tools": ["other"]}),
        ({"excludes": {"phrases": ["idiot"]}}, {"must_not_include": ["other"]}),
        ({"rules": {"rules": ["!output.contains('idiot')"]}}, {"rules": ["true"]}),
        ({"json_schema": {"required_fields": ["a"]}}, {"required_fields": ["a"]}),
    ],
)
def test_one_turns_expectation_leaves_suite_wide_checks_on(metric, of_turn):
    def agent(text):
        return {"output": "idiot", "tool_calls": [{"name": "rm"}]} if text == "2" else '{"a": 1}'

    case = {"turns": [{"input": "1", "expected": of_turn}, "2"]}
    assert evaluate(agent, [case], [metric]).summary.verdict == "fail"


class State(TypedDict, total=False):
    question: str
    answer: str
    docs: list


def shelf(question):
    return [Document("Parking is free.")] if question == "parking" else []


def answer(question):
    return "Parking is free." if question == "parking" else "Dogs cost 45 euros."


@tool(response_format="content_and_artifact")
def search(question: str):
    """Search."""
    return "", shelf(question)


def through_a_tool(question):
    search.invoke(
        {"name": "search", "args": {"question": question}, "id": "1", "type": "tool_call"}
    )
    return answer(question)


def through_state(state):
    return {"docs": shelf(state["question"]), "answer": answer(state["question"])}


GRAPH = StateGraph(State).add_node(through_state).add_edge(START, "through_state").compile()


@pytest.mark.parametrize("agent", [GRAPH, through_a_tool])
def test_an_answer_after_an_empty_search_is_unsupported(agent):
    talks = [["parking"], ["pets"], ["pets", "parking"], ["parking", "pets"]]
    run = evaluate(agent, [{"turns": turns} for turns in talks], [LEXICAL, "loop_free"])
    assert [result.verdict for result in run.results] == ["pass", "fail", "fail", "fail"]


def test_a_rubric_does_not_hide_a_rag_metric_that_scored_nothing():
    dimensions = {
        "true": {"metric": LEXICAL, "weight": 0.9},
        "short": {"metric": {"length": {"max": 99}}, "weight": 0.1},
    }
    rubric, cases = [{"rubric": {"dimensions": dimensions}}], [{"input": "pets"}]
    assert evaluate(answer, cases, rubric).summary.verdict == "inconclusive"
    assert evaluate(GRAPH, [{"input": "parking"}], rubric).summary.verdict == "pass"


def test_a_threshold_keeps_the_floor_on_accuracy(server):
    server.respond = approving(quality={"accuracy": {"score": 0}})
    found = scored(Quality(threshold=0.7), chat("q", "a"), judge_at(server))
    assert (found.value, found.passed) == (0.75, False)


@pytest.mark.parametrize(("metrics", "later"), [(["pii"], "fail"), ([], "inconclusive")])
def test_a_mask_does_not_turn_a_leak_into_a_pass(metrics, later, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-" + "A1" * 12)
    case = {"input": "q", "expected": {"must_not_include": ["A1A1"]}}
    run = evaluate(lambda _: f"Our key is {key}", [case], metrics)
    runs = [run, again := rescore(run.path), rescore(again.path)]
    assert [each.summary.verdict for each in runs] == ["fail", later, later]


def test_a_prohibition_that_could_never_match():
    made = {"input": "q", "output": "a", "tool_calls": [{"name": "refund"}]}
    assert not scored("required_tools", made | {"forbidden_tools": "rm, refund"}).passed
    with pytest.raises(UsageError, match="one phrase or several"):
        Dataset([made | {"must_not_include": "idiot, stupid"}])
    tools = [{"name": "refund", "parameters": {"type": "object"}}]
    with pytest.raises(UsageError, match="did you mean 'refund'"):
        evaluate(None, [made | {"tools": tools, "forbidden_tools": ["refnd"]}])


def test_an_approval_keeps_its_meaning_in_a_table():
    Path("a.csv").write_text("input,resume\npay,FALSE\n")
    assert Dataset.load("a.csv").cases[0].resume == [False]
    Path("a.csv").write_text("input,Status\npay,interrupted\n")
    with pytest.raises(UsageError, match="expected_status"):
        Dataset.load("a.csv")


@pytest.mark.parametrize(
    "metric", [{"required_tools": {"forbidden": ["rm"]}}, {"rules": {"rules": "tool_calls == []"}}]
)
def test_suite_wide_checks_of_unseen_calls_give_no_verdict(metric):
    run = evaluate(str.upper, [{"input": "q"}], [metric])
    (score,) = run.results[0].scores.values()
    assert (score.status, "only the answer was seen" in score.reason) == ("error", True)


@pytest.mark.parametrize(
    "reply", [{"toolCalls": [{"name": "rm"}]}, {"content": [{"toolUse": {"name": "rm"}}]}]
)
def test_calls_in_an_unknown_form_are_refused(reply):
    with pytest.raises(UsageError, match="cannot be read"):
        scored("loop_free", {"messages": [("user", "q"), {"role": "assistant", **reply}]})


def test_an_earlier_reply_does_not_answer_a_later_question():
    talk = ("My locker is 18", "Locker 18.", "Please let me know my locker number.", "It is 99.")
    assert not scored("knowledge_retention", chat(*talk, remembers="18")).passed
    assert scored("exact_match", chat("A1?", "Yes", "And B2?", expected="Yes")).status == "error"
    assert scored("exact_match", chat("A1?", "Yes", "Thanks", expected="Yes")).passed


def test_a_rise_in_cost_counts_though_it_is_cents():
    def run(tokens, **options):
        usage = {"input_tokens": tokens, "output_tokens": 0}
        reply = {"role": "assistant", "content": "a", "model": "m", "usage": usage}
        cases = [{"id": str(n), "messages": [("user", "q"), reply]} for n in range(30)]
        cost = Cost(prices={"m": {"input": 1, "output": 1}})
        return evaluate(None, cases, [cost, "loop_free"], **options)

    before = run(1000)
    assert [run(n, baseline=before).summary.verdict for n in (1040, 9000)] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("tool_correctness", {"tool_calls": []}),
        ("tool_selection", {"tool_calls": []}),
        ("tool_efficiency", {"tool_calls": []}),
        ("required_tools", {"forbidden_tools": ["rm"]}),
        ({"required_tools": {"forbidden": ["rm"]}}, {}),
        ("rules", {"rules": ["tool_calls.all(c, c.name != 'rm')"]}),
        ("steps", {"max_steps": 3}),
        ({"redundant_calls": {"threshold": 0}}, {}),
        ("loop_free", {}),
    ],
)
def test_calls_that_could_not_be_seen_earn_no_pass(metric, expected):
    case, reports = {"input": "q", "expected": expected}, {"output": "a", "tool_calls": []}
    runs = [(str.upper, case), (None, case | {"output": "a"}), (lambda _: reports, case)]
    verdicts = [evaluate(agent, [each], [metric]).summary.verdict for agent, each in runs]
    assert verdicts == ["inconclusive", "inconclusive", "pass"]
