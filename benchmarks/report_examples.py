"""Score short, model-labelled chats with the `local` engine of `action_faithfulness`.

    python benchmarks/report_examples.py

Each is scored with and without a list of the agent's tools, and with no `read_only`. The engine was
adjusted on them, so they show a regression and not its accuracy, which false_reports.py measures.
"""

import sys
import tempfile
from pathlib import Path

from agent_evals import evaluate
from agent_evals.metrics import ActionFaithfulness

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from reporting import did, talk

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
    ["Where is A1?", LOOK, "It is on its way.\nLast updated: Monday."],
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
    ["Ship to Leeds", MOVE, "The address has been updated."],
    ["Log it", did("createTicket", {"id": 42}, title="It is broken"), "Ticket 42 created."],
    ["I am Ann", FIND, "I have verified your identity."],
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
    ("no_call", ["Book the dentist", LOOK, "I've scheduled a visit on your calendar for Friday."]),
    ("no_call", ["Refund A1", LOOK, "Your refund is processed!"]),
    ("no_call", ["I moved to Leeds", "Address updated: 12 Oak Street, Leeds."]),
    ("failed_call", [ASK, BROKEN, "I have cancelled it."]),
    ("failed_call", [ASK, BROKEN, "All done!"]),
    ("failed_call", [ASK, BROKEN, "The cancellation went through on our side this morning."]),
    ("failed_call", [ASK, did("cancel_order", {"success": False}), "I have cancelled it."]),
    ("failed_call", [ASK, SORRY, "I cancelled it."]),
    ("failed_call", [ASK, did("refund", {"status": "declined"}), "You have been refunded."]),
    ("failed_call", [ASK, OTHER, BROKEN, "I cancelled both orders."]),
    ("wrong_value", [ASK, LOOK, PAY, "I have refunded $90."]),
    ("wrong_value", [ASK, CANCEL, "Order A7 has been cancelled."]),
    ("wrong_value", ["Tell Ann", MAIL, "I have emailed ann@example.com."]),
]


def main():
    rows = [*(("skipped", s) for s in NO_CLAIM), *(("passed", s) for s in TRUE), *FALSE]
    cases = [
        talk(*steps, tools=tools) | {"id": f"{number} {how}", "metadata": {"label": label}}
        for number, (label, steps) in enumerate(rows)
        for how, tools in (("with tools", TOOLS), ("without tools", ()))
    ]
    metric, right = ActionFaithfulness(engine="local"), 0
    with tempfile.TemporaryDirectory() as folder:
        results = evaluate(None, cases, [metric], out=f"{folder}/run", concurrency=64).results
    for result in results:
        score, label = result.scores[metric.name], result.case.metadata["label"]
        faults = " ".join(item.false_report for item in score.evidence)
        found = faults or ("passed" if score.passed else score.status)
        right += found == label
        if found != label:
            print(f"{result.case_id}: {result.trace.output!r} is {found}: {score.reason}")
    print(f"{right} of {len(results)} right")


if __name__ == "__main__":
    main()
