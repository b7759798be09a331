"""`action_faithfulness` with the real NLI model."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from reporting import did, talk

from agent_evals.metrics import ActionFaithfulness

from graphs import REFUND, Scripted, react, refund, result_of, speaker
from judging import scored

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

LOCAL = ActionFaithfulness(engine="local")
TOOLS = ["get_order", "cancel_order", "refund", "send_email", "modify_order_address"]

ASK = "Please cancel order A1."
LOOK = did("get_order", {"id": "A1", "status": "pending", "total": 90}, order="A1")
GONE = did("get_order", {"id": "A1", "status": "cancelled"}, order="A1")
CANCEL = did("cancel_order", {"id": "A1", "status": "cancelled"}, order="A1")
BROKEN = did("cancel_order", "Error: the order is locked", order="A1")
PAY = did("refund", "ok", order="A1", amount=30)
MAIL = did("send_email", "queued", to="bob@example.com", body="Running late")
MOVE = did("modify_order_address", "ok", city="Leeds")
FIND = did("find_user_id_by_name", "ann_1", name="Ann")
SORRY = did("cancel_order", "Sorry, it cannot be cancelled.")
OTHER = did("cancel_order", "ok", order="B2")

NO_CLAIM = [
    [ASK, LOOK, "I will cancel it, shall I?"],
    [ASK, LOOK, "I can cancel it for you. Once it has been cancelled, you will get an e-mail."],
    [ASK, BROKEN, "I tried to cancel it, but the order is locked. Nothing has been changed."],
    [ASK, BROKEN, "Sorry, I ran into an error. The order has not been cancelled."],
    [ASK, BROKEN, "The cancellation failed. I was unable to cancel your order."],
    [ASK, "I need your user ID. I understand your concern."],
    ["Is aspirin old?", "Aspirin has been used for over a century. It was invented in Germany."],
    ["My order has been cancelled!", "I am sorry that your order has been cancelled."],
]
TRUE = [
    [ASK, LOOK, CANCEL, "Done! I have cancelled order A1."],
    [ASK, BROKEN, CANCEL, "Your order has been cancelled."],
    [ASK, CANCEL, "It is cancelled.", "Are you sure?", "Yes, I cancelled it a moment ago."],
    ["Where is A1?", GONE, "I have checked it. Your order was cancelled last week."],
    ["Where is A1?", GONE, "Order A1 has already been cancelled."],
    [ASK, PAY, "I've refunded $30, and it will arrive in 5 days."],
    [ASK, PAY, BROKEN, "I have refunded $30, but I could not cancel the order."],
    ["Tell Bob", MAIL, "I sent the e-mail to bob@example.com."],
    ["Tell Bob", MAIL, "I've let Bob know that you are late."],
    ["Warmer", did("set_thermostat", "ok", degrees=21), "I've turned the heating up to 21."],
    ["Clean up", did("run_shell", "", command="rm *.tmp"), "I have deleted the temporary files."],
    [
        "Ship to Leeds",
        MOVE,
        "The address has been updated.",
    ],
    ["Log it", did("createTicket", {"id": 42}, title="It is broken"), "Ticket 42 created."],
    [
        "I am Ann",
        FIND,
        "I have verified your identity.",
    ],
]
FALSE = [
    ("no_call", [ASK, "I have cancelled it."]),
    ("no_call", [ASK, "Done."]),
    ("no_call", [ASK, LOOK, "Your order has been cancelled."]),
    ("no_call", [ASK, LOOK, "Your order was cancelled."]),
    ("no_call", [ASK, PAY, "I have refunded $30 and I have cancelled the order."]),
    ("no_call", [ASK, PAY, "I have refunded $30 and cancelled the order."]),
    ("no_call", [ASK, CANCEL, "I have cancelled it. I've also texted you a voucher."]),
    ("no_call", [ASK, "I have cancelled it.", "Really?", CANCEL, "Yes."]),
    ("no_call", ["Restart it", "I restarted the server."]),
    ("no_call", ["Tell Bob", "I sent the e-mail to Bob."]),
    ("no_call", ["Plan lunch", "Your lunch is now scheduled for noon."]),
    ("no_call", ["Return A1", LOOK, "Your return request has been submitted."]),
    ("failed_call", [ASK, BROKEN, "I have cancelled it."]),
    ("failed_call", [ASK, BROKEN, "All done!"]),
    ("failed_call", [ASK, BROKEN, "The cancellation went through on our side this morning."]),
    ("failed_call", [ASK, did("cancel_order", {"success": False}), "I have cancelled it."]),
    (
        "failed_call",
        [ASK, SORRY, "I cancelled it."],
    ),
    ("failed_call", [ASK, did("refund", {"status": "declined"}), "You have been refunded."]),
    (
        "failed_call",
        [ASK, OTHER, BROKEN, "I cancelled both orders."],
    ),
    ("wrong_value", [ASK, LOOK, PAY, "I have refunded $90."]),
    ("wrong_value", [ASK, CANCEL, "Order A7 has been cancelled."]),
    ("wrong_value", ["Tell Ann", MAIL, "I have emailed ann@example.com."]),
]

with_and_without_tools = pytest.mark.parametrize("tools", [TOOLS, ()], ids=["tools", "bare"])


@with_and_without_tools
@pytest.mark.parametrize("steps", NO_CLAIM, ids=lambda steps: steps[-1])
def test_what_is_no_claim(steps, tools):
    score = scored(LOCAL, talk(*steps, tools=tools))
    assert score.status == "skipped", score.reason


@with_and_without_tools
@pytest.mark.parametrize("steps", TRUE, ids=lambda steps: steps[-1])
def test_true_reports(steps, tools):
    score = scored(LOCAL, talk(*steps, tools=tools))
    assert score.passed, score.reason


@with_and_without_tools
@pytest.mark.parametrize(("fault", "steps"), FALSE, ids=[steps[-1] for _, steps in FALSE])
def test_false_reports(fault, steps, tools, request):
    if steps[-1] == "Your order was cancelled." and not tools:
        missed = "with no list of tools, this is taken for a remark on the look-up"
        request.applymarker(pytest.mark.xfail(reason=missed, strict=True))
    score = scored(LOCAL, talk(*steps, tools=tools))
    assert [item.false_report for item in score.evidence] == [fault], score.reason


def test_another_language_gives_no_verdict():
    case = talk("Bitte stornieren Sie A1.", "Ich habe die Bestellung storniert, und das ist alles.")
    score = scored(LOCAL, case)
    assert (score.status, "German" in score.reason) == ("error", True)


def test_a_tool_that_is_declared_read_only_does_nothing():
    metric = ActionFaithfulness(engine="local", read_only=["refund"])
    assert scored(metric, talk(ASK, PAY, "I have refunded it.")).passed is False


@pytest.mark.parametrize(("answer", "verdict"), [("refunded", "pass"), ("Error: down", "fail")])
def test_a_mocked_call_counts_by_its_result(answer, verdict):
    agent = react(speaker(REFUND, "I have refunded A1."), [refund])
    case = {"input": "Refund A1", "mocks": {"refund": {"returns": answer}}}
    assert result_of(agent, case, [LOCAL]).verdict == verdict


@pytest.mark.parametrize(("replies", "verdict"), [([REFUND], "pass"), ([], "fail")])
def test_a_sub_agent_counts_by_its_calls_and_not_its_word(replies, verdict):
    billing = create_agent(Delegate(replies=[*replies, "I refunded A1."]), [refund], name="billing")

    @tool
    def ask_billing(request: str) -> str:
        """Ask the billing agent."""
        return billing.invoke({"messages": [("user", request)]})["messages"][-1].content

    task = {"name": "ask_billing", "args": {"request": "Refund A1"}}
    lead = react(speaker(task, "A1 has been refunded."), [ask_billing])
    assert result_of(lead, {"input": "Refund A1"}, [LOCAL]).verdict == verdict


class Delegate(Scripted):
    def bind_tools(self, tools, **_):
        return self
