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
def inspect(printer: str, runtime: ToolRuntime[dict]) -> dict:
    """Read a printer's fault."""
    found = runtime.context["data"]["printers"][printer]
    return {"fault": found["fault"], "pages": found["pages"]}


@tool(return_direct=True)
def restart(printer: str, runtime: ToolRuntime[dict]) -> str:
    """Restart a printer."""
    runtime.context["data"]["printers"][printer]["fix"] = "restarted"
    return "ok"


@tool(return_direct=True)
def dispatch(printer: str, crew: Literal["north", "south"], runtime: ToolRuntime[dict]) -> str:
    """Send a crew."""
    runtime.context["data"]["printers"][printer]["fix"] = crew
    return "ok"


CREWS = {"paper jam": "north", "low toner": "south", "no network": None, "overheated": "south"}
REPORTS = ["Printer {} does not print.", "Can you fix printer {}?", "Printer {} stopped again."]


def printer_case(number, chance):
    """Here the result also decides an argument, and holds a number that never recurs."""
    fault, crew = list(CREWS.items())[number % len(CREWS)]
    printer = f"K{chance.randrange(100, 1000)}"
    args, state = {"printer": printer}, {"fault": fault, "pages": chance.randrange(10, 1000)}
    action = {"name": "dispatch", "args": args | {"crew": crew}}
    return {
        "input": chance.choice(REPORTS).format(printer),
        "given": {"world": {"printers": {printer: state | {"fix": None}}}},
        "expected": {
            "tool_calls": [
                {"name": "inspect", "args": args},
                action if crew else {"name": "restart", "args": args},
            ],
            "world": {"printers": {printer: {"fix": crew or "restarted"}}},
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
    "printers": Task(
        "You look after printers. Inspect the printer, then take one action. " + TERSE,
        " ".join(
            f"If the fault is {fault}, {f'dispatch crew {crew}' if crew else 'call restart'}."
            for fault, crew in CREWS.items()
        ),
        [inspect, restart, dispatch],
        ["inspect"],
        printer_case,
    ),
}
