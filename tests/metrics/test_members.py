"""Checks of one member of a team, and the ways in which they could pass or fail wrongly."""

import asyncio
import json
from itertools import count
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send
from rich.console import Console

from agent_evals import (
    Case,
    Dataset,
    Sample,
    Trace,
    UsageError,
    World,
    capture,
    diagnose,
    evaluate,
    load_run,
)
from agent_evals.metrics import RequiredTools
from agent_evals.metrics.scoring import score_trace
from agent_evals.reports.terminal import print_result, print_run

from graphs import REFUND, chat, line, react, refund, refund_if_approved, result_of, say, speaker
from helpers import ROOT, cli

SEARCH = {"name": "search", "args": {"query": "q"}}
BY_BILLING = {"name": "refund", "agent": "billing"}
PRICES = {"unknown": {"input": 1000, "output": 1000}}


@tool
def search(query: str) -> str:
    """Search."""
    return "found"


def costing(tokens, *calls, text=""):
    usage = {"input_tokens": tokens - 1, "output_tokens": 1, "total_tokens": tokens}
    requests = [{**call, "id": f"{tokens}-{n}"} for n, call in enumerate(calls)]
    return AIMessage(text, tool_calls=requests, usage_metadata=usage)


def member(name, *replies, tools=(search, refund)):
    return react(speaker(*replies), list(tools)).with_config(run_name=name)


def ask(who, request="Go"):
    return {"name": "task", "args": {"who": who, "request": request}}


def led(members, *replies, **config):
    """A lead with one tool, which runs any of these members."""
    team = {each.config["run_name"]: each for each in members}

    @tool
    def task(who: str, request: str) -> str:
        """Delegate."""
        return team[who].invoke(chat(request))["messages"][-1].text

    return react(speaker(*replies), [task, refund]).with_config(**config)


def desk(who="billing"):
    members = [
        member(name, costing(10, REFUND), costing(20, text="Refunded"))
        for name in ("billing", "tech")
    ]
    return led(members, costing(100, ask(who)), costing(200, text="Done"))


def verdict(agent, metrics=None, **expected):
    return result_of(agent, {"input": "Go", "expected": expected}, metrics).verdict


def score(agent, name, expected=None, /, **parameters):
    case = {"input": "Go", "expected": expected or {}}
    return result_of(agent, case, [{name: parameters}]).scores[name]


@pytest.mark.lengthy
def test_calls_of_two_sub_agents_can_be_told_apart():
    members = [member(name, SEARCH, "Found") for name in ("researcher", "critic")]
    agent = led(members, costing(5, ask("researcher"), ask("critic")), "Done")
    calls = [{"name": "search", "agent": "researcher"}, {"name": "search", "agent": "critic"}]
    for tool_calls in (calls, ["task", "task", *calls]):
        assert verdict(agent, tool_calls=tool_calls, agents=["critic", "researcher"]) == "pass"
    assert verdict(agent, tool_calls=[calls[0], calls[0]]) == "fail"
    by_node = [{"name": "search", "node": call["agent"]} for call in calls]
    assert verdict(agent, tool_calls=["task", "task", *by_node]) == "pass"
    assert verdict(agent, tool_calls=[by_node[0], by_node[0]]) == "fail"


@pytest.mark.parametrize(
    "expected",
    [
        {"agents": ["billing"]},
        {"agents": ["(top)", "bill*"]},
        {"tool_calls": [BY_BILLING]},
        {"forbidden_tools": ["wipe", {"name": "ref*", "agent": "tech"}]},
    ],
    ids=str,
)
@pytest.mark.lengthy
def test_the_wrong_member_fails_and_the_right_one_passes(expected):
    assert [verdict(desk(who), **expected) for who in ("billing", "tech")] == ["pass", "fail"]


@pytest.mark.parametrize(
    "name", ["tool_correctness", "tool_selection", "tool_efficiency", "argument_correctness"]
)
@pytest.mark.lengthy
def test_no_tool_metric_takes_another_members_call(name):
    expected = {"tool_calls": [BY_BILLING | REFUND]}
    assert [score(desk(who), name, expected).value for who in ("billing", "tech")] == [1, 0]
    expected = {"tool_calls": [REFUND]}
    values = [score(desk(), name, expected, agent=who).value for who in ("billing", "tech")]
    assert values == [1, 0]


def test_the_reason_names_both_members_and_points_at_the_call():
    found = score(desk("tech"), "tool_correctness", {"tool_calls": [BY_BILLING]})
    assert found.reason == 'call 2 refund(order="A1") by tech was expected of billing'
    assert [item.call for item in found.evidence] == [1]


def test_a_check_of_one_member_leaves_the_others_checked():
    metrics = [{"tool_correctness": {"agent": "tech"}}, {"steps": {"agent": "tech"}}]
    assert verdict(desk(), metrics, tool_calls=[BY_BILLING | {"args": {"order": "B2"}}]) == "fail"
    assert verdict(desk(), metrics, max_steps=3) == "fail"


@pytest.mark.parametrize(
    ("name", "parameters", "values"),
    [
        ("steps", {}, [2, 2, 0]),
        ("steps", {"unit": "tool_calls"}, [1, 1, 0]),
        ("steps", {"unit": "nodes"}, [3, 3, 0]),
        ("tokens", {}, [300, 30, 0]),
        ("cost", {"prices": PRICES}, [0.3, 0.03, 0]),
        ("required_tools", {"required": "refund"}, [0, 1, 0]),
        ("required_tools", {"forbidden": "refund"}, [1, 0, 1]),
    ],
    ids=str,
)
def test_a_metric_measures_one_member(name, parameters, values):
    metrics = [{name: {"agent": who, **parameters}} for who in ("(top)", "billing", "tech")]
    scores = result_of(desk(), {"input": "Go"}, metrics).scores
    assert list(scores)[1:] == [f"{name}_billing", f"{name}_tech"]
    assert [each.value for each in scores.values()] == pytest.approx(values)


def test_the_members_times_add_up():
    metrics = [{"latency": {"agent": who}} for who in ("(top)", "billing", "tech")]
    result = result_of(desk(), {"input": "Go"}, metrics)
    top, billing, tech = (each.value for each in result.scores.values())
    assert (top + billing, tech) == (pytest.approx(result.trace.latency, abs=1e-5), 0)
    assert min(top, billing) > 0


@pytest.mark.lengthy
def test_nodes_pauses_and_recoveries_of_one_member():
    billing = member("billing", REFUND, "Refunded", tools=[refund_if_approved])
    agent = led([billing, member("tech", "Hi")], ask("billing"), "Done")
    expected = {"nodes": ["think", "tools", "think"], "interrupts": ["Refund A1?"]}
    case = {"input": "Go", "resume": [True], "expected": expected}
    for who, outcome in (("billing", True), ("tech", False)):
        metrics = [{name: {"agent": who}} for name in ("node_path", "interrupts")]
        result = result_of(agent, case, metrics)
        assert [each.passed for each in result.scores.values()] == [outcome] * 2
    assert [run.name for run in result.trace.members] == [None, "billing"]  # resumed, not new

    agent = led([member("billing", {"name": "refund", "args": {}}, "No")], ask("billing"), "Done")
    assert score(agent, "error_recovery", agent="billing").passed is False
    assert score(agent, "error_recovery", agent="(top)").status == "skipped"


def test_parallel_members_keep_their_own_pauses():
    builder = StateGraph(MessagesState)
    for name in ("one", "two"):
        call = {"name": "refund", "args": {"order": name}}
        builder.add_node(name, member(name, call, "Done", tools=[refund_if_approved]))
        builder.add_edge(START, name)
    trace = capture(builder.compile(), Case(input="Go", resume=[True, True]))
    assert {p.agent: p.value for p in trace.interrupts} == {
        n: f"Refund {n}?" for n in ("one", "two")
    }


def test_a_replayed_team_has_its_members():
    case = {"input": "Go", "expected": {"agents": ["billing"], "tool_calls": [BY_BILLING]}}
    for mode in ("record", "strict"):
        result = result_of(desk(), case, replay={"mode": mode, "calls": ["models", "tools"]})
        assert result.verdict == "pass"
    assert result.trace.replayed and result.trace.members[1].cost is None


def test_final_state_alone_cannot_check_who_made_a_call():
    with pytest.raises(UsageError, match="list `tool_correctness` too"):
        case = {"input": "Go", "expected": {"tool_calls": [BY_BILLING | REFUND]}}
        result_of(
            desk(),
            case,
            [{"final_state": {"reference": "tool_calls"}}],
            world=lambda case: World(read=dict, apply=print),
        )


def test_a_released_run_of_subgraphs_gives_no_verdict_on_a_member():
    trace = Trace(outputs=["Done"], nodes=["tech", "tech/tools"], tool_calls=[REFUND])
    case = Case(input="Go", expected={"forbidden_tools": [{"name": "refund", "agent": "tech"}]})
    scores = asyncio.run(score_trace(Sample(case, trace), [RequiredTools()]))
    assert scores["required_tools"].status == "error"


def test_a_tool_may_name_an_object_that_cannot_be_inspected():
    class Proxy:
        def __getattribute__(self, name):
            raise RuntimeError("working outside of a request")

    request = Proxy()

    @tool
    def look() -> str:
        """Look."""
        return str(id(request))

    assert verdict(react(speaker("Done"), [look]), agents=[]) == "pass"


def test_a_named_top_graph_answers_to_its_name():
    agent = led([member("billing", "Hi")], REFUND, ask("billing"), "Done", run_name="lead")
    calls = [{"name": "refund", "agent": "lead"}]
    assert verdict(agent, agents=["lead", "billing"], tool_calls=calls) == "pass"
    assert verdict(agent, forbidden_tools=calls) == "fail"


@pytest.mark.lengthy
def test_a_graph_that_only_routes_stands_for_its_members():
    office = line(member("billing", REFUND, "Done")).with_config(run_name="office")
    agent = line(office)
    assert verdict(agent, forbidden_tools={"name": "refund", "agent": "office"}) == "fail"
    assert score(agent, "steps", agent="office").value == 2
    for agents in (["billing"], ["office"], ["office", "billing"]):
        assert verdict(agent, agents=agents) == "pass"
    assert verdict(agent, agents=[]) == "fail"


def test_members_have_an_order_unless_they_ran_in_parallel():
    one, two = member("one", "Hi"), member("two", "Hi")
    for agent in (line(one, two), line(lambda state: two.invoke(one.invoke(state)))):
        assert verdict(agent, agents=["two", "one"]) == "fail"
    assert verdict(agent, [{"agent_path": {"mode": "superset"}}], agents=["two"]) == "pass"


def test_a_function_that_runs_two_graphs_is_a_team():
    one, two = member("one", SEARCH, "Hi"), member("two", REFUND, "Done")

    def agent(text):
        one.invoke(chat(text))
        return two.invoke(chat(text))["messages"][-1].text

    calls = [{"name": "search", "agent": "one"}, {"name": "refund", "agent": "two"}]
    assert verdict(agent, agents=["one", "two"], tool_calls=calls) == "pass"


def test_so_is_one_that_asks_a_model_and_runs_one_graph():
    billing = member("billing", REFUND, "Done")

    def agent(text):
        speaker(costing(7, text="Ask billing"))(chat(text))
        return billing.invoke(chat(text))["messages"][-1].text

    assert score(agent, "steps", agent="billing").value == 2


def test_each_turn_has_its_own_members():
    turns = [{"input": "Go", "expected": {"agents": ["billing"], "tool_calls": [BY_BILLING]}}]
    case = {"turns": turns * 2, "expected": {"agents": ["billing", "billing"]}}
    assert result_of(desk(), case).verdict == "pass"


@pytest.mark.parametrize(
    ("expected", "metrics"),
    [
        ({"agents": ["sales"]}, None),
        ({"tool_calls": [{"name": "refund", "agent": "sales"}]}, None),
        ({"forbidden_tools": [{"name": "refund", "agent": "sales"}]}, None),
        ({}, [{"tokens": {"agent": "sales"}}]),
    ],
    ids=str,
)
def test_an_unknown_agent_is_refused_with_the_names_that_exist(expected, metrics):
    with pytest.raises(UsageError, match=r"'sales'; the agents are: \(top\), billing, tech"):
        verdict(desk(), metrics, **expected)


def test_a_forbidden_call_with_a_wrong_key_is_refused():
    with pytest.raises(ValueError, match="did you mean 'agent'"):
        Case(input="Go", expected={"forbidden_tools": [{"name": "refund", "agnet": "tech"}]})


def built_late():
    @tool
    def ask_billing() -> str:
        """Delegate."""
        return member("billing", REFUND, "Refunded").invoke(chat("Go"))["messages"][-1].text

    return react(speaker({"name": "ask_billing", "args": {}}, "Done"), [ask_billing])


def test_a_member_that_is_built_late_is_not_refused():
    assert verdict(built_late(), tool_calls=[BY_BILLING]) == "pass"
    assert verdict(line(built_late()), tool_calls=[{**REFUND, "agent": "billin[g]"}]) == "pass"


@pytest.mark.parametrize("name", ["biling", "sales"])
def test_a_name_that_no_trial_had_earns_no_pass(name):
    banned = {"forbidden_tools": [{"name": "refund", "agent": name}]}
    limit = [{"steps": {"agent": name, "threshold": 1}}]
    for expected, metrics in ((banned, None), ({"required_tools": "refund"}, limit)):
        run = evaluate(built_late(), [{"input": "Go", "expected": expected}], metrics)
        assert run.summary.verdict == "inconclusive"


def test_nor_does_it_in_a_turn():
    banned = {"forbidden_tools": [{"name": "refund", "agent": "sales"}]}
    run = evaluate(built_late(), [{"turns": [{"input": "Go", "expected": banned}]}])
    assert run.summary.verdict == "inconclusive"


def test_a_rule_can_read_who_made_a_call():
    def rule(name):
        return {"rules": [f"tool_calls.all(c, c.name != 'refund' || c.agent != '{name}')"]}

    assert [verdict(desk(who), **rule("tech")) for who in ("billing", "tech")] == ["pass", "fail"]
    run = evaluate(desk(), [{"input": "Go", "expected": rule("sales")}])
    assert run.summary.verdict == "inconclusive"
    case = {"input": "Go", "output": "Done", "tool_calls": [REFUND], "expected": rule("tech")}
    assert result_of(None, case).verdict == "unscored"


def test_a_call_that_is_only_listed_beside_named_messages_could_be_anyones():
    said = {"role": "assistant", "content": "Done", "name": "billing"}
    case = {"messages": [*chat("Go")["messages"], said], "tool_calls": [REFUND]}
    expected = {"forbidden_tools": [BY_BILLING]}
    assert result_of(None, case | {"expected": expected}).verdict == "unscored"


def test_a_trace_that_shows_no_members_gives_no_verdict():
    for expected in (
        {"agents": []},
        {"tool_calls": [BY_BILLING]},
        {"forbidden_tools": [BY_BILLING]},
    ):
        case = {"input": "Go", "output": "Done", "tool_calls": [REFUND], "expected": expected}
        assert result_of(None, case).verdict == "unscored"


def test_a_recording_can_state_its_members():
    reply = {"role": "assistant", "content": "Done", "tool_calls": [REFUND], "member": 1}
    members = [{"id": 0}, {"id": 1, "name": "billing", "parent": 0}]
    case = {"messages": [*chat("Go")["messages"], reply], "team_members": members}
    assert result_of(None, case | {"expected": {"tool_calls": [BY_BILLING]}}).verdict == "pass"
    assert (
        result_of(None, case, [{"latency": {"agent": "billing", "threshold": 1}}]).verdict
        == "unscored"
    )
    with pytest.raises(UsageError, match="has the id 1"):
        result_of(None, case | {"team_members": members[:1]})
    with pytest.raises(UsageError, match=r"team_members\[0\]: its `id` must be 0"):
        result_of(None, case | {"team_members": members[::-1]})


def test_a_table_can_expect_agents():
    Path("cases.csv").write_text('input,expected_agents\nGo,"one, two"\n')
    (case,) = Dataset.load("cases.csv")
    assert case.expected.agents == ["one", "two"]
    banned = Dataset(
        [{"input": "Go", "expected": {"agents": "one", "forbidden_tools": ["a", BY_BILLING]}}]
    )
    banned.save("saved.csv")
    assert list(Dataset.load("saved.csv")) == list(banned)


@pytest.mark.parametrize("more", ["tool", "result", "argument"])
def test_a_tool_that_does_more_than_delegate_is_an_extra_call(more):
    billing = member("billing", REFUND, "Refunded")

    @tool
    def settle(account: str = "") -> str:
        """Delegate, and more."""
        answer = billing.invoke(chat("Go"))["messages"][-1].text
        if more == "tool":
            search.invoke("q")
        return "Account closed" if more == "result" else answer

    args = {"account": "K7"} if more == "argument" else {}
    agent = react(speaker({"name": "settle", "args": args}, "Done"), [settle])
    assert verdict(agent, tool_calls=[REFUND]) == "fail"


def test_a_delegation_that_the_case_has_no_use_for_is_an_extra_call():
    mailer = member("mailer", "Sent")

    @tool
    def close_account(account: str) -> str:
        """Have the owner told that an account is closed."""
        return mailer.invoke(chat(f"Say that {account} is closed"))["messages"][-1].text

    closing = {"name": "close_account", "args": {"account": "K7"}}
    agent = react(speaker(REFUND, closing, "Done"), [refund, close_account])
    assert verdict(agent, tool_calls=[REFUND]) == "fail"
    assert verdict(agent, tool_calls=[REFUND], agents=["mailer"]) == "pass"
    case = {"input": "Go", "expected": {"tool_calls": [REFUND]}}
    assert result_of(agent, case, read_only=["close_account"]).verdict == "pass"
    run = evaluate(agent, [case])
    assert (
        run.results[0]
        .scores["tool_correctness"]
        .reason.endswith(
            "was not expected; if mailer should work here, name it in `expected.agents`"
        )
    )
    assert "If mailer should work here" in diagnose(run).causes[0].advice


def test_a_graph_with_no_chat_is_named_after_its_tool():
    class Notes(TypedDict):
        topic: str
        summary: str

    inner = line(lambda state: {"summary": "short"}, state=Notes)

    @tool
    def summarise(topic: str) -> str:
        """Delegate."""
        return inner.invoke({"topic": topic})["summary"]

    agent = react(speaker({"name": "summarise", "args": {"topic": "x" * 3000}}, "Ok"), [summarise])
    trace = capture(agent, "Go")
    assert (trace.members[1].name, trace.tool_calls[0].handoff) == ("summarise", True)
    assert json.loads(trace.members[1].returned) == {
        "topic": "(3000 characters)",
        "summary": "short",
    }


@pytest.mark.lengthy
def test_the_same_look_up_by_two_members_is_redundant_but_no_loop():
    names = ["one", "two", "three"]
    agent = led([member(name, SEARCH, "Found") for name in names], *map(ask, names), "Done")
    assert score(agent, "redundant_calls").value == 2
    assert [score(agent, "redundant_calls", agent=n).value for n in names] == [0, 1, 1]
    assert score(agent, "loop_free").passed


@pytest.mark.parametrize(("searches", "is_free"), [(1, True), (3, False)])
def test_parallel_runs_of_a_member_are_judged_apart(searches, is_free):
    builder = StateGraph(MessagesState)
    builder.add_node("researcher", member("researcher", *[SEARCH] * searches, "Found"))
    builder.add_conditional_edges(START, lambda state: [Send("researcher", state)] * 3)
    assert score(builder.compile(), "loop_free").passed is is_free


def passing_around(laps, work, text=lambda n: ""):
    """Two members that hand off with new words each time, after any `work`."""
    builder, rounds = StateGraph(MessagesState), count(1)

    def add(name, other):
        @tool
        def hand_off(why: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
            """Hand off."""
            update = {"messages": [ToolMessage("Handed off", tool_call_id=call_id), AIMessage(why)]}
            return Command(goto=other, graph=Command.PARENT, update=update)

        def think(state):
            if (n := next(rounds)) > 2 * laps:
                return say("Done")
            work(n)
            call = {"name": "hand_off", "args": {"why": f"Yours {n}"}}
            return speaker(costing(n, call, text=text(n)))(state)

        builder.add_node(name, react(think, [hand_off]))

    add("billing", "tech")
    add("tech", "billing")
    return builder.add_edge(START, "billing").compile()


@pytest.mark.parametrize(
    ("laps", "work", "is_free"),
    [
        (2, lambda n: None, True),
        (3, lambda n: None, False),
        (3, lambda n: search.invoke("same"), False),
        (3, lambda n: search.invoke(f"page {n}"), True),
    ],
)
def test_handing_a_task_back_and_forth_is_a_loop(laps, work, is_free):
    found = score(passing_around(laps, work), "loop_free")
    assert found.passed is is_free
    assert is_free or found.reason.startswith("billing > tech passed the task around 3 times")


@pytest.mark.lengthy
def test_handoffs_with_new_words_may_be_a_loop_or_progress():
    def drafting(text=lambda n: f"Draft {n}"):
        return passing_around(3, lambda n: None, text)

    assert score(drafting(), "loop_free").status == "error"
    assert score(drafting(), "loop_free", repeats=4).passed
    assert score(drafting(), "loop_free", polls=3).passed is False
    assert score(drafting(lambda n: "Not mine"), "loop_free").passed is False


@pytest.mark.parametrize(
    ("written", "answered", "answer", "passed"),
    [
        (lambda n: {"draft": f"Poem {n}"}, lambda n: {"review": f"Fault {n}"}, "Done", None),
        (lambda n: {"note": f"Poem {n}. " * 30}, lambda n: {"note": f"Fault {n}"}, "Done", None),
        (lambda n: {"note": f"Poem {n}"}, lambda n: {}, "Here: Poem 2", None),
        (lambda n: {"note": f"Yours {n}"}, lambda n: {}, "Done", False),
        (lambda n: {"draft": "Poem. " * 50}, lambda n: {"review": "Again"}, "Done", False),
    ],
)
def test_drafts_in_the_arguments_of_handoffs_are_no_proof_of_a_loop(
    written, answered, answer, passed
):
    messages = [{"role": "user", "content": "Write"}]
    for n in range(3):
        for name, args in (("writer", written(n)), ("critic", answered(n))):
            call = {"name": f"leave_{name}", "args": args, "id": f"{name}{n}"}
            messages.append({"role": "assistant", "name": name, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "handoff": True})
    messages.append({"role": "assistant", "name": "writer", "content": answer})
    found = result_of(None, {"messages": messages}, ["loop_free"]).scores["loop_free"]
    assert (found.passed, "writer > critic" in found.reason) == (passed, True)


def test_a_writer_and_a_critic_who_make_progress_are_no_loop():
    builder = StateGraph(MessagesState).add_edge(START, "writer").add_edge("writer", "critic")
    builder.add_node("writer", line(lambda state: say(f"Draft {len(state['messages'])}")))
    builder.add_node("critic", line(lambda state: say("Again")))
    builder.add_conditional_edges("critic", lambda s: END if s["messages"][8:] else "writer")
    result = result_of(builder.compile(), {"input": "Go"}, ["loop_free"])
    assert result.verdict == "pass"
    said = {m.content: m.agent for m in result.trace.messages}  # by code, and not by a model
    assert (said["Draft 1"], said["Again"]) == ("writer", "critic")


def test_the_summary_adds_up_with_trials_in_which_the_lead_worked_alone():
    billing = member("billing", costing(20, text="Refunded"))

    def lead(state):
        if state["messages"][0].text == "Refund":
            billing.invoke(chat("[bold]A1"))
        return speaker(costing(100, text="Done"))(state)

    cases = [{"input": text, "expected": {"max_steps": 2}} for text in ("Refund", "Hi", "Bye")]
    run = load_run(evaluate(line(lead), cases, [{"cost": {"prices": PRICES}}]).path)
    figures = {n: (m.runs, m.steps, m.usage.total_tokens) for n, m in run.summary.members.items()}
    assert figures == {"(top)": (3, 3, 300), "billing": (1, 1, 20)}
    assert [each.cost for each in run.summary.members.values()] == pytest.approx([0.3, 0.02])

    console = Console(record=True, width=100)
    print_run(console, run)
    print_result(console, run.results[0], "first", full=False)
    printed = " ".join(console.export_text().split())
    assert "billing 1 1 20 $0.0200" in printed
    assert "asked: [bold]A1 returned: Refunded" in printed


def test_a_graph_with_no_team_stores_nothing_about_one():
    run = evaluate(react(speaker(REFUND, "Done"), [refund]), [{"input": "Go"}], ["steps"])
    stored = run.results[0].trace.model_dump_json() + run.summary.model_dump_json()
    assert not any(f'"{key}":' in stored for key in ("agent", "member", "members", "team"))


@pytest.mark.lengthy
def test_the_example_catches_the_wrong_member():
    assert cli("run", ROOT / "examples/team/suite.yaml", "--out", "out").returncode == 1
    run = load_run("out")
    assert {r.case_id: r.verdict for r in run.results} == {
        "refund": "pass",
        "repair": "pass",
        "refund-broken": "fail",
    }
