"""What a judge is shown and told. A scripted judge says nothing about how well it then scores."""

import json

import pytest
from reporting import did, talk

from agent_evals import evaluate, rescore
from agent_evals.core.changes import Change
from agent_evals.core.trace import Interrupt, Message, Trace
from agent_evals.metrics import Criteria, RoleAdherence, TaskCompletion
from agent_evals.traces.dialogue import instructions_of, transcript, world_changes

from judging import approving, judge_at, material_of, schema_of, scored
from worlds import ask, clerk, shop

POLICY = "Never cancel an order that has shipped."
LOOK = did("get_order", "It has shipped.", order="A1")
GRADED = ["task_completion", "plan_quality", "quality", Criteria(criteria="It keeps its rules.")]


@pytest.fixture
def judge(server):
    server.respond = approving()
    return judge_at(server, cache=False)


def instructed(*steps):
    return {"messages": [{"role": "system", "content": POLICY}, *talk(*steps)["messages"]]}


def test_the_instructions_come_first_and_once_for_all_graded_metrics(server, judge):
    evaluate(None, [instructed("Cancel A1", LOOK, "I cannot.")], GRADED, judge=judge)
    (request,) = server.requests
    assert next(iter(material_of(request).items())) == ("agent_instructions", POLICY)
    assert "world_changes" not in json.dumps(request)  # none was watched, so none is claimed


def test_a_policy_replaces_the_system_prompt(server, judge):
    scored(TaskCompletion(policy="Always help."), instructed("Cancel A1", LOOK, "No."), judge)
    assert material_of(server.requests[0])["agent_instructions"] == "Always help."


@pytest.mark.parametrize(
    ("tool", "shown"),
    [("cancel", ['orders.A1.status: "pending" -> "cancelled"']), ("look", "nothing changed")],
)
def test_the_worlds_changes_are_shown_live_and_from_a_stored_run(server, judge, tool, shown):
    options = {"judge": judge, "ignore_expected": ["world"]}
    run = evaluate(
        clerk(ask(tool, "A1")), [{"input": "Cancel A1"}], GRADED[:1], world=shop, **options
    )
    rescore(run.path, GRADED[:1], **options)
    assert [material_of(request)["world_changes"] for request in server.requests] == [shown] * 2


def test_a_mocked_call_is_marked_as_it_changes_nothing(server, judge):
    case = {"input": "Cancel A1", "mocks": {"cancel": {"returns": "cancelled"}}}
    evaluate(clerk(ask("cancel", "A1")), [case], GRADED[:1], world=shop, judge=judge)
    (request,) = server.requests
    assert material_of(request)["conversation"]["1"]["tool_calls"][0]["mocked"] is True
    assert "`mocked`" in request["messages"][0]["content"]


def test_long_values_are_shown_and_changes_left_out_are_counted():
    changes = [Change(path=f"rows.{n}", after="x" * 500 + "end") for n in range(103)]
    shown = world_changes(Trace(changes=changes))
    assert (shown[0].endswith('end"'), len(shown), shown[-1]) == (True, 101, "and 3 more")


def test_a_later_prompt_adds_only_its_new_lines():
    prompts = [f"{POLICY}\nIt is {day}." for day in ("Monday", "Monday", "Friday")]
    said = [Message(role="system", content=text, turn=n) for n, text in enumerate(prompts)]
    assert instructions_of(Trace(messages=said)) == f"{prompts[0]}\n\nFrom turn 3:\nIt is Friday."


def test_a_refused_approval_is_shown():
    pause = Interrupt(value="Refund A1?", answer=False, answered=True)
    turn = transcript(Trace(outputs=["I left it."], interrupts=[pause]), with_work=True)["1"]
    assert turn["pauses_for_a_person"] == [{"asked": "Refund A1?", "answer": False}]


def test_passages_are_shown_unless_a_result_has_them(server, judge):
    quoted = 'It says "shipped".'
    case = talk("Where is A1?", did("search", [quoted]), "On its way.")
    scored("quality", case | {"contexts": [quoted, "Parcels take a day."]}, judge)
    assert material_of(server.requests[0])["retrieved"] == ["Parcels take a day."]


@pytest.mark.parametrize("metric", ["context_consistency", "role_adherence"])
def test_a_result_that_explains_a_reply_is_shown(server, judge, metric):
    scored(metric, instructed("Where is A1?", "In the shop.", "And now?", LOOK, "Gone."), judge)
    assert material_of(server.requests[0])["tool_results"] == {"2": ["It has shipped."]}


def test_the_prompts_name_every_verdict(server, judge):
    """A server that enforces a schema, as llama.cpp's does, need not show it to its model."""
    case = talk("I am Ann", "Hello.", "Where is A1?", LOOK, "It has shipped [1].")
    case |= {"contexts": ["It has shipped."], "expected": {"output": "It has shipped."}}
    metrics = (
        "faithfulness answer_relevancy citations action_faithfulness context_precision "
        "context_recall context_relevance knowledge_retention context_consistency "
        "conversational_coherence user_satisfaction"
    )
    evaluate(None, [case], [*metrics.split(), RoleAdherence(role="A clerk"), *GRADED], judge=judge)
    verdicts = [
        (word, request["messages"][0]["content"])
        for request in server.requests
        for shape in schema_of(request)["$defs"].values()
        for word in shape.get("properties", {}).get("verdict", shape).get("enum", ())
    ]
    assert len(verdicts) > 30
    assert [word for word, prompt in verdicts if word not in prompt] == []
