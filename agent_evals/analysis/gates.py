"""Gates turn results into a verdict. What was not measured never helps."""

from typing import Literal

from pydantic import BaseModel, Field

from agent_evals.core.metric import ROUNDING
from agent_evals.core.models import Strict

Verdict = Literal["pass", "fail", "inconclusive"]

DEFAULT_PASS_RATE = 0.9


class Gates(Strict):
    key_kind = "gate"

    min_pass_rate: float = Field(DEFAULT_PASS_RATE, ge=0, le=1)


class GateResult(BaseModel):
    name: str
    verdict: Verdict
    reason: str


def pass_rate_gate(minimum: float, passed: int, failed: int, unscored: int) -> GateResult:
    total = passed + failed + unscored
    verdict: Verdict
    if passed + failed == 0:
        verdict, reason = "inconclusive", f"none of the {total} trials got a verdict"
    else:
        rate = percent(passed / total)
        reason = f"{passed} of {total} passed ({rate}); the gate needs {percent(minimum)}"
        if passed / total >= minimum - ROUNDING:
            verdict = "pass"
        elif (passed + unscored) / total < minimum - ROUNDING:
            verdict = "fail"
        else:
            verdict, reason = (
                "inconclusive",
                f"{reason}, and the {unscored} unscored would decide it",
            )
    return GateResult(name="min_pass_rate", verdict=verdict, reason=reason)


def percent(share: float) -> str:
    return f"{round(share * 100, 2):g}%"


def overall(gates: list[GateResult]) -> Verdict:
    verdicts = {gate.verdict for gate in gates}
    return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "inconclusive"
