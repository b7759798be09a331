"""The tasks of `step_loop.py`. The right action depends on a look-up, and never on the wording."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from langchain.tools import ToolRuntime, tool

SPLITS = {"train": 24, "validation": 12, "test": 24}
TERSE = "Reply with only the JSON of one call."


@dataclass
class Task:
    prompt: str
    rules: str  # which the agent is not told
    tools: list
    read_only: list[str]
    case: Callable[[int, random.Random], dict]
    steps: int = 2  # the most that a right run takes

    def cases(self):
        chance = random.Random(0)
        return [
            {"id": f"{split}-{n}", "split": split, **self.case(n, chance)}
            for split, size in SPLITS.items()
            for n in range(size)
        ]


def _settle(runtime, parcel, outcome):
    runtime.context["data"]["parcels"][parcel]["outcome"] = outcome
    return "ok"


@tool
def track(parcel: str, runtime: ToolRuntime[dict]) -> str:
    """Get a parcel's status."""
    return runtime.context["data"]["parcels"][parcel]["status"]


@tool(return_direct=True)
def refund(parcel: str, runtime: ToolRuntime[dict]) -> str:
    """Pay the customer back."""
    return _settle(runtime, parcel, "refunded")


@tool(return_direct=True)
def resend(parcel: str, runtime: ToolRuntime[dict]) -> str:
    """Send the goods again."""
    return _settle(runtime, parcel, "resent")


@tool(return_direct=True)
def escalate(parcel: str, runtime: ToolRuntime[dict]) -> str:
    """Hand over to a person."""
    return _settle(runtime, parcel, "escalated")


PARCEL_RULES = [
    ("lost in transit", "resend", "resent"),
    ("returned to sender", "refund", "refunded"),
    ("held at customs", "escalate", "escalated"),
    ("damaged at the depot", "refund", "refunded"),
    ("sent to a wrong address", "resend", "resent"),
    ("marked as delivered", "escalate", "escalated"),
]
COMPLAINTS = [
    "Parcel {} never came.",
    "I am still waiting for parcel {}.",
    "Please sort out parcel {}.",
]


def parcel_case(number, chance):
    status, action, outcome = PARCEL_RULES[number % len(PARCEL_RULES)]
    parcel = f"P{chance.randrange(100, 1000)}"
    return {
        "input": chance.choice(COMPLAINTS).format(parcel),
        "given": {"world": {"parcels": {parcel: {"status": status, "outcome": None}}}},
        "expected": {
            "tool_calls": [{"name": n, "args": {"parcel": parcel}} for n in ("track", action)],
            "world": {"parcels": {parcel: {"outcome": outcome}}},
        },
    }


@tool
def loan(book: str, runtime: ToolRuntime[dict]) -> dict:
    """Look up a loan."""
    found = runtime.context["data"]["loans"][book]
    return {"state": found["state"], "card": found["card"]}


@tool
def record(card: str, runtime: ToolRuntime[dict]) -> str:
    """Look up a reader."""
    return runtime.context["data"]["cards"][card]["record"]


@tool(return_direct=True)
def renew(book: str, runtime: ToolRuntime[dict]) -> str:
    """Extend a loan."""
    runtime.context["data"]["loans"][book]["state"] = "renewed"
    return "ok"


@tool(return_direct=True)
def recall(book: str, runtime: ToolRuntime[dict]) -> str:
    """Ask for a book back."""
    runtime.context["data"]["loans"][book]["state"] = "recalled"
    return "ok"


@tool(return_direct=True)
def block(card: str, runtime: ToolRuntime[dict]) -> str:
    """Block a card."""
    runtime.context["data"]["cards"][card]["blocked"] = True
    return "ok"


LOAN_PATHS = [  # the loan's state, the reader's record, and the calls after the first
    ("due soon", None, ["renew"]),
    ("reserved", None, ["recall"]),
    ("overdue", "never late", ["record", "renew"]),
    ("overdue", "often late", ["record", "block"]),
]
REQUESTS = ["Can I keep book {} longer?", "Please extend book {}.", "I still need book {}."]


def loan_case(number, chance):
    """The first result decides whether a second look-up is due, and holds the id that it takes."""
    state, history, calls = LOAN_PATHS[number % len(LOAN_PATHS)]
    book, card = (f"{letter}{chance.randrange(100, 1000)}" for letter in "BC")
    history = history or chance.choice(["never late", "often late"])
    args = {"record": {"card": card}, "block": {"card": card}}
    after = {"renew": "renewed", "recall": "recalled"}.get(calls[-1], state)
    loans, cards = {book: {"state": state, "card": card}}, {card: {"record": history}}
    cards[card]["blocked"] = False
    return {
        "input": chance.choice(REQUESTS).format(book),
        "given": {"world": {"loans": loans, "cards": cards}},
        "expected": {
            "tool_calls": [
                {"name": name, "args": args.get(name, {"book": book})} for name in ["loan", *calls]
            ],
            "world": {
                "loans": {book: {"state": after}},
                "cards": {card: {"blocked": "block" in calls}},
            },
        },
    }


@tool
def booking(code: str, runtime: ToolRuntime[dict]) -> dict:
    """Look up a booking."""
    found = runtime.context["data"]["bookings"][code]
    return {"rate": found["rate"], "price": found["price"]}


@tool(return_direct=True)
def cancel(code: str, fee: Literal["none", "half"], runtime: ToolRuntime[dict]) -> str:
    """Cancel a booking."""
    runtime.context["data"]["bookings"][code]["outcome"] = fee
    return "ok"


@tool(return_direct=True)
def forward(code: str, runtime: ToolRuntime[dict]) -> str:
    """Pass it to the manager."""
    runtime.context["data"]["bookings"][code]["outcome"] = "forwarded"
    return "ok"


FEES = {"standard": "none", "weekend": "half", "group": None, "corporate": "half"}
WISHES = ["Cancel booking {}.", "We cannot come, the booking is {}.", "Please drop {}."]


def room_case(number, chance):
    """The result decides the tool or an argument, and holds a number that does not recur."""
    rate, fee = list(FEES.items())[number % len(FEES)]
    code = f"R{chance.randrange(100, 1000)}"
    args, state = {"code": code}, {"rate": rate, "price": chance.randrange(60, 900)}
    action = (
        {"name": "cancel", "args": args | {"fee": fee}}
        if fee
        else {"name": "forward", "args": args}
    )
    return {
        "input": chance.choice(WISHES).format(code),
        "given": {"world": {"bookings": {code: state | {"outcome": None}}}},
        "expected": {
            "tool_calls": [{"name": "booking", "args": args}, action],
            "world": {"bookings": {code: {"outcome": fee or "forwarded"}}},
        },
    }


TASKS = {
    "parcels": Task(
        "You settle parcel complaints. Track the parcel, then take one action. " + TERSE,
        " ".join(f"If it is {status}, call {action}." for status, action, _ in PARCEL_RULES),
        [track, refund, resend, escalate],
        ["track"],
        parcel_case,
    ),
    "loans": Task(
        "You handle library loans. Look up what you need, then take one action. " + TERSE,
        "First call loan. If it is due soon, call renew. If it is reserved, call recall. If it is "
        "overdue, call record: if never late, call renew, and if often late, call block.",
        [loan, record, renew, recall, block],
        ["loan", "record"],
        loan_case,
        steps=3,
    ),
    "rooms": Task(
        "You handle hotel cancellations. Look up the booking, then take one action. " + TERSE,
        " ".join(
            f"If the rate is {rate}, {f'cancel with fee {fee}' if fee else 'call forward'}."
            for rate, fee in FEES.items()
        ),
        [booking, cancel, forward],
        ["booking"],
        room_case,
    ),
}
