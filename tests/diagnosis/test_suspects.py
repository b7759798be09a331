"""The step that a failure is traced to, with and without a trial that passed."""

import json
from contextlib import contextmanager

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from agent_evals import Score, World, diagnose, evaluate, metric

from graphs import Scripted, line, react, speaker

READ_ONLY = ["get_*"]
ORDER = {"price": 30, "total": 90, "status": "delivered"}
DUE = {"name": "refund", "args": {"order": "A1", "amount": 30}}


def look(order="A1", **fields):
    return {"name": "get_order", "args": {"order": order}, "result": json.dumps(ORDER | fields)}


def pay(amount=30, order="A1", name="refund", result="done"):
    return {"name": name, "args": {"order": order, "amount": amount}, "result": result}


def chat(*calls, answer="Done."):
    messages = [{"role": "user", "content": "Refund the lamp in A1."}]
    for number, call in enumerate(calls):
        function = {"name": call["name"], "arguments": json.dumps(call["args"])}
        request = {"id": str(number), "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [request]})
        messages.append({"role": "tool", "tool_call_id": str(number), "content": call["result"]})
    return [*messages, {"role": "assistant", "content": answer}]


def first_suspect(run, reference=None):
    (cause,) = diagnose(run, reference).causes
    return cause.findings[0].suspects[0]


def suspect_of(failed, *passed, expected=None, metrics=None):
    """Diagnose a recorded chat, beside repeats of the same case that passed."""
    expected = {"tool_calls": [DUE]} if expected is None else expected
    cases = [
        {"id": "c", "trial": trial, "messages": messages, "expected": expected}
        for trial, messages in enumerate([failed, *passed])
    ]
    run = evaluate(None, cases, metrics, read_only=READ_ONLY)
    assert [result.verdict for result in run.results] == ["fail"] + ["pass"] * len(passed)
    return first_suspect(run)


GOOD = chat(look(request="7f3a9c01"), pay())
BROKEN = look() | {"result": "Error: no database"}


@pytest.mark.parametrize(
    ("calls", "kind", "tool_name", "step"),
    [
        ([look(), pay(90)], "decision", "refund", 1),
        ([look("B2"), look(request="11be22c4"), pay(90)], "decision", "refund", 2),
        ([look(request="11be22c4")], "decision", "refund", 1),
        ([look(price=45), pay(45)], "tool", "get_order", 0),
        ([look(price=45), pay(22.5)], "tool", "get_order", 0),
        ([look(price=90, total=30), pay(90)], "tool", "get_order", 0),
        ([look(status="lost")], "tool", "get_order", 0),
        ([look(total=95), pay(31)], "decision", "refund", 1),
        ([look("A2", price=45), pay(45)], "decision", "get_order", 0),
        ([look("A2", price=45)] * 3, "decision", "get_order", 0),
        ([BROKEN], "tool", "get_order", 0),
        ([BROKEN, look(), pay(90)], "decision", "refund", 2),
        ([look(), pay(result="Error: the bank is closed")], "tool", "refund", 1),
        ([look(), pay(name="send_voucher")], "decision", "send_voucher", 1),
        ([look(), pay(), pay()], "decision", "refund", 2),
        ([], "decision", "get_order", 0),
    ],
)
def test_a_passing_repeat_shows_which_step_went_wrong_first(calls, kind, tool_name, step):
    found = suspect_of(chat(*calls), GOOD)
    assert (found.kind, found.tool, found.step) == (kind, tool_name, step)


def test_a_field_that_also_varies_among_passing_trials_is_harmless():
    failed, one, other = chat(look(queue=5)), chat(look(queue=6), pay()), chat(look(queue=7), pay())
    assert suspect_of(failed, one).kind == "tool"
    assert suspect_of(failed, one, other).kind == "decision"


def test_a_wrong_argument_is_traced_to_the_field_that_it_came_from():
    found = suspect_of(chat(look(), pay(90)))
    assert found.detail == "get_order's total as amount, not its price"
    assert [(c.name, c.args) for c in found.replacement.reply.calls] == [("refund", DUE["args"])]


def test_a_wrong_result_is_replaced_by_that_of_the_passing_trial():
    found = suspect_of(chat(look(price=45), pay(45)), chat(look(), pay()))
    assert found.fact == 'get_order(order="A1") returns price 45, and in a passing run 30'
    assert json.loads(found.replacement.result) == ORDER


def test_a_replacement_meets_the_matchers_of_the_expectation():
    args = {"order": {"$regex": "^A"}, "amount": {"$approx": [30, 1]}, "note": {"$absent": True}}
    found = suspect_of(chat(pay(90)), expected={"tool_calls": [{"name": "refund", "args": args}]})
    assert found.replacement.reply.calls[0].args == DUE["args"]


@pytest.mark.parametrize(
    ("calls", "kind", "tool_name"),
    [
        ([look("A2"), pay(order="A2")], "decision", "get_order"),
        ([BROKEN], "tool", "get_order"),
        ([look("Z9") | {"result": "Error: no such order"}], "decision", "get_order"),
        ([look("unknown") | {"result": "Error: no order unknown"}], "decision", "get_order"),
        ([look()], "decision", "refund"),
    ],
)
def test_the_expected_calls_are_enough_for_many_failures(calls, kind, tool_name):
    found = suspect_of(chat(*calls))
    assert (found.kind, found.tool) == (kind, tool_name)


def beside_other_cases(failed, *others, expected=None):
    """Diagnose a chat in a run whose other cases passed."""
    cases = [{"id": "c", "messages": failed, "expected": expected or {"tool_calls": [DUE]}}]
    cases += [
        {"id": str(n), "messages": other, "expected": {"must_include": ["Done"]}}
        for n, other in enumerate(others)
    ]
    return first_suspect(evaluate(None, cases, read_only=READ_ONLY))


def returning(result):
    return look() | {"result": result}


@pytest.mark.parametrize(
    ("calls", "others", "kind", "tool_name"),
    [
        ([returning("{}")], [], "unknown", "get_order"),
        ([returning("[]")], [], "unknown", "get_order"),
        ([returning("Nothing is known of A1.")], [], "unknown", "get_order"),
        ([returning('{"total": 90}')], [], "decision", "refund"),
        ([returning('{"total": 90}')], [look("B2")], "unknown", "get_order"),
        ([look(price=45), pay(22.5)], [look()], "tool", "get_order"),
        ([look(status="lost")], [look()], "unknown", "get_order"),
        ([look(status="lost")], [look("B2")], "decision", "refund"),
        ([look(request="11be22c4")], [look(request="7f3a9c01")], "decision", "refund"),
        ([look(), pay(90)], [look()], "decision", "refund"),
    ],
)
def test_a_model_is_not_blamed_after_a_doubtful_look_up(calls, others, kind, tool_name):
    found = beside_other_cases(chat(*calls), *map(chat, others))
    assert (found.kind, found.tool) == (kind, tool_name)


def test_an_expected_look_up_that_returns_nothing_is_the_tools_fault():
    expected = {"tool_calls": [{"name": "get_order", "args": {"order": "A1"}}, DUE]}
    assert beside_other_cases(chat(returning("{}")), expected=expected).kind == "tool"


@pytest.mark.parametrize(
    ("orders", "kind"), [(["A19"], "decision"), (["A19", "A10"], "unknown"), (["A10"], "unknown")]
)
def test_an_id_that_nobody_gave_is_blamed_if_the_users_own_went_unused(orders, kind):
    failed = chat(*(look(order, price=45) for order in orders), answer="It is 45.")
    failed[0]["content"] = "What did A10 cost?"
    found = beside_other_cases(failed, expected={"must_include": ["30"]})
    assert (found.kind, found.tool) == (kind, "get_order")
    if kind == "decision":
        assert found.replacement.reply.calls[0].args == {"order": "A10"}


def test_a_reply_is_at_fault_only_if_the_model_had_the_fact():
    expected = {"must_include": ["30"]}
    assert suspect_of(chat(look(), answer="It is 90."), expected=expected).kind == "answer"
    repeated = chat(look(price=45), answer="It is 45.")
    assert suspect_of(repeated, expected=expected).kind == "unknown"
    passed = chat(look(), answer="It is 30.")
    assert suspect_of(repeated, passed, expected=expected).kind == "tool"


@metric
def pays_little(sample):
    calls = enumerate(sample.trace.tool_calls)
    large = [{"call": n, "text": "too much"} for n, c in calls if c.args.get("amount", 0) > 40]
    return Score(passed=not large, evidence=large)


@metric(rests_on=["answer"])
def is_polite(sample):
    return "Thanks" in sample.trace.output


@metric
def is_good(sample):
    return sample.trace.tool_calls[-1].args["amount"] == 30


def test_a_users_metric_is_followed_by_its_evidence_and_its_declarations():
    failed = chat(look(price=45), pay(45))

    def kind(chosen, *passed):
        return suspect_of(failed, *passed, expected={}, metrics=[chosen]).kind

    assert [kind(pays_little), kind(pays_little, GOOD)] == ["decision", "tool"]
    assert [kind(is_good), kind(is_good, GOOD)] == ["unknown", "tool"]
    assert kind(is_polite) == "answer"


@pytest.mark.parametrize(
    "evidence",
    [
        {"expected_call": 7},
        {"expected_call": 0, "call": 0, "expected": {"name": 3}},
        {"path": "world.", "got": {"a": [1]}},
        {"path": "world.a[0].b", "call": 1, "expected": {1, 2}},
        {"call": 0, "argument": "nothing", "got": [], "expected": {}},
        {"sentence": 5, "turn": 40},
    ],
)
def test_odd_evidence_still_gives_a_cause(evidence):
    @metric(rests_on=["answer"])
    def odd(sample):
        return Score(passed=sample.case.trial == 1, evidence=[evidence])

    for passed in ([], [GOOD]):
        assert suspect_of(chat(look(), pay(5)), *passed, expected={}, metrics=[odd]).fact


def test_a_limit_is_not_blamed_on_a_step_that_only_differs():
    @metric(direction="lower", threshold=1)
    def seconds(sample):
        return 2 - sample.case.trial

    failed = chat(look(), pay(), answer="All done.")
    assert suspect_of(failed, GOOD, expected={}, metrics=[seconds]).kind == "unknown"


def cancel(order):
    return {"name": "cancel", "args": {"order": order}}


@pytest.mark.parametrize(
    ("replies", "rows", "kind"),
    [
        ([cancel("A1")], lambda order: ["A1", "A2"], "tool"),
        ([cancel("A1")], lambda order: ["A2"], "tool"),
        ([cancel("A2")], lambda order: [order], "decision"),
        ([], lambda order: [order], "decision"),
    ],
)
def test_a_wrong_world_is_the_tools_fault_if_it_was_called_rightly(replies, rows, kind):
    orders = {"A1": {"status": "open"}, "A2": {"status": "open"}}

    @tool("cancel")
    def cancel_tool(order: str) -> str:
        """Cancel an order."""
        for row in rows(order):
            orders[row] = {"status": "cancelled"}
        return "ok"

    @contextmanager
    def world(case):
        yield World(read=lambda: {"orders": dict(orders)})

    expected = {"world": {"orders": {"A1": {"status": "cancelled"}}}}
    graph = react(speaker(*replies, "Done."), [cancel_tool])
    found = first_suspect(
        evaluate(graph, [{"input": "Cancel A1", "expected": expected}], world=world)
    )
    assert (found.kind, found.node) == (kind, "tools" if kind == "tool" else "think")


class Rag(MessagesState):
    docs: list


@pytest.mark.parametrize(
    ("passage", "kind", "node"),
    [("Refunds take 14 days.", "answer", "n1"), ("We close on Sundays.", "retrieval", "n0")],
)
def test_a_missing_fact_is_the_searchs_fault_if_no_passage_had_it(passage, kind, node):
    def write(state):
        prompt = state["docs"][0].page_content
        return {"messages": [Scripted(replies=["I do not know."]).invoke(prompt)]}

    graph = line(lambda state: {"docs": [Document(passage)]}, write, state=Rag)
    case = {"input": "How long?", "expected": {"must_include": ["14 days"]}}
    found = first_suspect(evaluate(graph, [case]))
    assert (found.kind, found.node) == (kind, node)


@tool
def get_price(item: str) -> str:
    """Give a price."""
    return "30 euros"


PRICE = {"name": "get_price", "args": {"item": "lamp"}}


def test_a_crash_is_at_its_node_and_not_at_the_calls_that_it_prevented():
    graph = react(speaker(PRICE, KeyError("total")), [get_price])
    found = first_suspect(evaluate(graph, [{"input": "Hi", "expected": {"tool_calls": [DUE]}}]))
    assert (found.kind, found.node, found.fact) == (
        "crash",
        "think",
        "think raises KeyError: 'total'",
    )


def test_running_out_of_steps_is_traced_to_the_loop():
    case = {"input": "Hi", "config": {"recursion_limit": 7}, "expected": {"must_include": ["30"]}}
    found = first_suspect(evaluate(react(speaker(PRICE), [get_price]), [case]))
    assert (found.kind, found.mistake, found.step) == ("decision", "repeated_call", 1)


def team(*replies):
    member = create_agent(Member(replies=list(replies)), [get_price], name="billing")

    @tool
    def ask_billing(question: str) -> str:
        """Ask billing."""
        return member.invoke({"messages": [("user", question)]})["messages"][-1].text

    def supervise(state):
        last = state["messages"][-1]
        reply = (
            last.text if last.type == "tool" else {"name": "ask_billing", "args": {"question": "?"}}
        )
        return speaker(reply)(state)

    return react(supervise, [ask_billing])


class Member(Scripted):
    def bind_tools(self, tools, **options):
        return self


@pytest.mark.parametrize(
    ("replies", "kind"),
    [([PRICE, "It is cheap."], "answer"), (["It is cheap."], "decision"), ([KeyError(1)], "crash")],
)
@pytest.mark.lengthy
def test_a_member_is_named_and_not_the_supervisor_who_relays_it(replies, kind):
    cases = [{"id": "c", "input": "How much?", "expected": {"must_include": ["30"]}}]
    reference = evaluate(team(PRICE, "It is 30 euros."), cases)
    found = first_suspect(evaluate(team(*replies), cases), reference)
    assert (found.kind, found.agent) == (kind, "billing")


def routed(choice):
    builder = StateGraph(MessagesState).add_node("triage", speaker(choice))
    for name in ("billing", "shipping"):
        builder.add_node(name, lambda state, name=name: {"messages": [AIMessage(f"I am {name}.")]})
    builder.add_conditional_edges("triage", lambda state: state["messages"][-1].text)
    return builder.add_edge(START, "triage").compile()


@pytest.mark.parametrize(
    "expected", [{"nodes": ["triage", "billing"]}, {"output": "I am billing."}]
)
def test_a_wrong_route_is_at_the_node_that_chose_it(expected):
    cases = [{"id": "c", "input": "My invoice", "expected": expected}]
    reference = None if "nodes" in expected else evaluate(routed("billing"), cases)
    found = first_suspect(evaluate(routed("shipping"), cases), reference)
    assert (found.fact, found.step) == ("triage routes to shipping instead of billing", 0)


@pytest.mark.parametrize(("said", "kind"), [("B7", "user"), ("A1", "decision")])
def test_a_simulated_user_is_at_fault_for_an_id_that_its_goal_lacks(said, kind, tmp_path):
    (tmp_path / f"user_{said}.py").write_text(
        f"def play(case, messages):\n    return None if messages else 'Price of {said}?'\n"
    )
    user = {"goal": "Learn the price of A1", "path": f"user_{said}.py:play"}
    expected = {"tool_calls": [{"name": "get_price", "args": {"item": "A1"}}]}
    graph = react(speaker({"name": "get_price", "args": {"item": "B7"}}, "30"), [get_price])
    assert first_suspect(evaluate(graph, [{"user": user, "expected": expected}])).kind == kind


def test_a_failure_that_a_mock_injects_is_not_the_tools_fault():
    mocks = {"get_price": [{"raises": "ToolException: busy", "times": 1}]}
    case = {"input": "Hi", "mocks": mocks, "expected": {"tool_calls": [PRICE]}}
    tolerant = get_price.model_copy(update={"handle_tool_error": True})
    found = first_suspect(evaluate(react(speaker(PRICE, "Sorry."), [tolerant]), [case]))
    assert (found.kind, found.detail, found.step) == ("decision", "gives up after it fails", 1)


@pytest.mark.parametrize("has_reference", [False, True])
def test_a_call_that_code_makes_of_a_models_text_is_that_models_decision(has_reference):
    def act(state):
        return {"messages": [AIMessage(get_price.invoke({"item": state["messages"][-1].text}))]}

    cases = [{"id": "c", "input": "The lamp?", "expected": {"tool_calls": [PRICE]}}]
    reference = evaluate(line(speaker("lamp"), act), cases) if has_reference else None
    found = first_suspect(evaluate(line(speaker("rug"), act), cases), reference)
    assert (found.kind, found.node, found.step, found.tool) == ("decision", "n0", 0, "get_price")
