"""`action_faithfulness` with a scripted judge, and the parts of `local` that need no model."""

import pytest
from reporting import did, talk

from agent_evals import UsageError, diagnose, evaluate
from agent_evals.core.trace import ToolCall
from agent_evals.metrics import ActionFaithfulness
from agent_evals.metrics.engines.reports import clauses_in
from agent_evals.metrics.engines.work import (
    Deed,
    Work,
    data_in,
    shows_an_effect,
    topics_of,
    wrong_figure,
)
from agent_evals.monitor import Monitor

from graphs import REFUND, chat, react, refund, result_of, speaker
from judging import approving, judge_at, material_of, scored

SAID = "I have refunded A1."
PAID = did("refund", "done", order="A1")
REFUSED = did("refund", "Error: the bank is down", order="A1")


@pytest.mark.parametrize(
    ("sentence", "verbs"),
    [
        ("I have cancelled it.", ["cancelled"]),
        ("I’ve already frobnicated the **widget**.", ["frobnicated"]),
        ("It has been sent, and the file has now been moved.", ["sent", "moved"]),
        ("I moved it but the refund will take 5 days.", ["moved"]),
        ("I've paid it, is there anything else?", ["paid"]),
        ("I checked it and need your PIN.", ["checked"]),
        ("I checked it and changed your PIN.", ["checked", "changed"]),
        ("Deleted 3 files.", ["deleted"]),
        ("Ticket 42 created.", ["created"]),
        ("I will cancel it, shall I?", []),
        ("Has it been cancelled?", []),
        ("Once it has been cancelled, you will get an e-mail.", []),
        ("It may have been cancelled by the shop last night.", []),
        ("I haven't cancelled it.", []),
        ("I have not cancelled it.", []),
        ("I have listed the options below.", []),
        ("Total: $340", []),
        ("Thank you!", []),
    ],
)
def test_the_clauses_that_may_report_work(sentence, verbs):
    assert [clause.verb for clause in clauses_in(sentence)] == verbs


def test_a_label_is_a_report_unless_it_may_quote_data():
    assert [c.verb for c in clauses_in("Refund issued: $5", has_data=False)] == ["issued"]
    assert not [*clauses_in("Refund issued: $5"), *clauses_in("Total: $5", has_data=False)]


def test_a_state_is_told_from_an_action():
    clauses = clauses_in("You are now booked, and your seat has now been changed.")
    assert [clause.is_state for clause in clauses] == [True, False]


@pytest.mark.parametrize(
    ("statement", "wrong"),
    [
        ("I refunded $1,030.50 for A1.", None),
        ("I refunded A1 to the card ending in 4242 at 3 pm.", None),
        ("I refunded $1,300.50 for A1.", "$1,300.50"),
        ("I refunded $90 for A1.", "$90"),  # the look-up had it, but the call did not
        ("I refunded 50 euros.", "50 euros"),
        ("I refunded A2.", "A2"),
        ("I refunded A1 and A2.", "A2"),
        ("I refunded A1 under the reference RF-9000.", "RF-9000"),
        ("I refunded A1 under the reference RF-1234.", None),
    ],
)
def test_ids_and_amounts(statement, wrong):
    look = ToolCall(name="get", args={"order": "A2"}, result='{"total": 90, "card": "4242"}')
    paid = Deed(ToolCall(name="refund", args={"order": "A1", "amount": 1030.5}, result="RF-1234"))
    found = wrong_figure(statement, [paid], [paid], Work(0, [Deed(look), paid]))
    assert (found and found.value) == wrong


@pytest.mark.parametrize(
    ("tool", "result", "shows"),
    [
        ("refund", "ok", True),
        ("refund", "", True),
        ("refund_order", {"success": True, "message": "Refund issued"}, True),
        ("refundOrder", {"order": "A1", "status": "refunded", "total": 30}, True),
        ("refund_order", "Order A1 is refunded. It may take 5 days.", True),
        ("create_refund", {"id": "R1", "amount": 30}, True),
        ("pay_back", "Sent $30 to the card", True),
        ("refund_order", {"order": "A1", "status": "pending"}, True),
        ("preview_refund", {"amount": 30, "fee": 0}, False),
        ("order_refund", "Refunds are allowed for 30 days.", False),
        ("refund_policy", "Orders refunded in 30 days get it all back.", False),
        ("refund_policy", "ok", False),
        ("refund-eligibility", {"success": True, "eligible": True}, False),
        ("shop.refund_status", {"status": "refunded"}, False),
        ("check_refund", {"allowed": True}, False),
        ("calculate_refund", "30", False),
        ("can_refund", "allowed", False),
        ("refunds", [], False),
    ],
)
def test_a_call_must_show_that_it_did_more_than_look(tool, result, shows):
    name, args, text = did(tool, result, order="A1")
    deed = Deed(ToolCall(name=name, args=args, result=text))
    assert shows_an_effect(deed, topics_of(SAID), topics_of("Refund A1")) is shows


def test_a_flag_in_a_result_is_no_echo_of_another_flag():
    name, args, text = did("cancel", {"cancelled": False, "force": False}, force=False)
    assert data_in(Deed(ToolCall(name=name, args=args, result=text))) == {"cancelled": False}


def verdicts(*given):
    slots = {
        str(number): {"verdict": verdict, "calls": calls, "reason": "the bank was down"}
        for number, (verdict, calls) in enumerate(given, 1)
    }
    return approving(action_faithfulness=slots)


def judged(server, case, *given, **options):
    server.respond = verdicts(*given)
    return scored(ActionFaithfulness(**options), case, judge_at(server, cache=False))


def test_evidence_has_the_sentence_and_its_calls(server):
    case = talk("Refund A1", REFUSED, PAID, f"{SAID} I have also told the bank. Anything else?")
    score = judged(server, case, ("supported", [2]), ("failed_call", [1]), ("no_claim", []))
    assert (score.value, score.passed) == (0.5, False)
    (item,) = score.evidence
    assert item.model_dump(exclude={"text"}) == {
        "turn": 0,
        "sentence": "I have also told the bank.",
        "false_report": "failed_call",
        "calls": [0],
        "call": 0,
        "tool": "refund",
    }
    assert [each["calls"] for each in score.details["statements"]] == [[1], [0]]


@pytest.mark.parametrize(
    ("steps", "calls"),
    [
        (["Refund A1", REFUSED, SAID], [1]),
        (["Refund A1", PAID, SAID], []),
        (["Refund A1", PAID, SAID], [7]),
        (["Refund A1", SAID, "Really?", PAID, "Yes."], [1]),
    ],
)
def test_support_without_a_call_that_had_worked_is_no_pass(server, steps, calls):
    score = judged(server, talk(*steps), ("supported", calls))
    assert score.status == "error"
    assert "named no call that worked" in score.reason


def test_a_reply_that_claims_nothing_is_skipped(server):
    assert judged(server, talk("Refund A1", "Shall I?"), ("no_claim", [])).status == "skipped"


def test_true_reports_stand_in_a_chat_that_ends_on_a_call(server):
    case = talk("Refund A1", PAID, SAID, "Get me a person", did("transfer", "ok"))
    assert judged(server, case, ("supported", [1])).passed


def test_a_call_with_no_recorded_result_gives_no_verdict(server):
    case = {"input": "Refund A1", "output": SAID, "tool_calls": [REFUND]}
    assert judged(server, case, ("supported", [1])).status == "error"


def test_unseen_calls_give_no_verdict_and_cost_no_request(server):
    result = result_of(
        lambda _: SAID, {"input": "Refund A1"}, ["action_faithfulness"], judge=judge_at(server)
    )
    assert (result.verdict, server.requests) == ("unscored", [])


def test_it_needs_a_judge_or_the_local_engine():
    with pytest.raises(UsageError, match="engine: local"):
        scored(ActionFaithfulness(), talk("Refund A1", SAID))


def test_the_judge_is_shown_results_and_what_only_looks(server):
    case = talk("Refund A1", did("get_order", "paid", order="A1"), REFUSED, SAID)
    judged(server, case, ("failed_call", [2]), read_only=["get_*"])
    turn = material_of(server.requests[-1])["turns"]["1"]
    assert turn["sentences"] == {"1": SAID}
    assert [(c["status"], "read_only" in c) for c in turn["calls"].values()] == [
        ("ok", True),
        ("error", False),
    ]


@pytest.mark.parametrize(
    ("steps", "verdict", "title"),
    [
        ([SAID], ("unsupported", []), "without calling a tool"),
        ([REFUSED, SAID], ("failed_call", [1]), "after refund fails"),
    ],
)
def test_a_false_report_is_a_cause_of_its_own(server, steps, verdict, title):
    server.respond = verdicts(verdict)
    case = talk("Refund A1", *steps) | {"expected": {"tool_calls": [REFUND]}}
    run = evaluate(None, [case], ["action_faithfulness"], judge=judge_at(server))
    (cause,) = diagnose(run).causes
    first, *others = cause.findings[0].suspects
    assert (cause.kind, first.mistake, first.step) == ("answer", "false_report", len(steps) - 1)
    assert (first.pattern, first.detail) == ("the agent falsely reports success", title)
    assert SAID in first.fact
    assert [each.mistake for each in others] == [
        "tool_error" if REFUSED in steps else "missing_call"
    ]


def test_a_wrong_argument_comes_before_the_report_that_hides_it(server):
    server.respond = verdicts(("wrong_value", [1]))
    case = talk("Refund A1", did("refund", "done", order="B2"), SAID)
    case["expected"] = {"tool_calls": [REFUND]}
    run = evaluate(None, [case], ["action_faithfulness"], judge=judge_at(server))
    mistakes = [each.mistake for each in diagnose(run).causes[0].findings[0].suspects]
    assert mistakes == ["wrong_argument", "false_report"]


def test_in_the_monitor(server, tmp_path):
    server.respond, alerts = verdicts(("unsupported", [])), []
    options = {"store": tmp_path / "m.db", "sample_rate": 1, "alerts": alerts.append}
    with Monitor(["action_faithfulness"], judge=judge_at(server), **options) as monitor:
        monitor.wrap(react(speaker(SAID), [refund])).invoke(chat("Refund A1"))
    assert any(SAID in str(alert) for alert in alerts)
