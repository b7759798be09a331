"""Ask a judge about the failures that the record does not explain."""

import asyncio
from typing import Any

from agent_evals.analysis.trials import failure_reasons
from agent_evals.core.attachments import without_inline
from agent_evals.core.score import Result
from agent_evals.core.values import clip, compact
from agent_evals.diagnosis.findings import Finding, Suspect
from agent_evals.diagnosis.record import Actor, Record
from agent_evals.judge.errors import JudgeError
from agent_evals.judge.judge import Judge
from agent_evals.judge.questions import NUMBER, TEXT, one_of, record
from agent_evals.runner.storage.results import with_verdict
from agent_evals.runner.storage.store import Run
from agent_evals.runtime.secrets import redacted

_PATTERNS = {
    "decision": "{who} makes a wrong decision",
    "tool": "{tool} gives the wrong result",
    "retrieval": "the search returns the wrong passages",
    "answer": "{who}'s reply is wrong",
    "user": "the simulated user leaves its goal",
}
_OPINION = record(reason=TEXT, kind=one_of(*_PATTERNS, "unknown"), step=NUMBER, advice=TEXT)


async def add_opinions(judge: Judge, run: Run, findings: list[Finding]) -> list[str]:
    """Put the judge's suspect first in each case that has no known one. Return any warnings."""
    explained = {each.case_id for each in findings if each.suspects[0].kind != "unknown"}
    left = {each.case_id: each for each in findings if each.case_id not in explained}
    running = judge._for_run()
    failed = with_verdict(run.results, "fail", left)
    results = (result for result in failed if left[result.case_id].trial == result.trial)
    errors: list[str] = []

    async def work() -> None:
        for result in results:
            try:
                if suspect := await _ask(running, result):
                    left[result.case_id].suspects.insert(0, suspect)
            except JudgeError as error:
                errors.append(redacted(str(error)))

    await asyncio.gather(*(work() for _ in range(8)))
    return [f"{len(errors)} of the cases got no opinion: the judge {errors[0]}"] if errors else []


async def _ask(judge: Judge, result: Result) -> Suspect | None:
    """Return the step that the judge blames, or None if it names none that the trial has."""
    steps = Record(result.trace)
    said = await judge.ask(judge.prompts["diagnose"], _shown_to_judge(result, steps), _OPINION)
    kind, step, trace = said["kind"], said["step"], result.trace
    index = next(iter(steps.calls_at.get(step, ())), None) if kind in ("decision", "tool") else None
    is_possible = {
        "unknown": False,
        "tool": index is not None,
        "retrieval": trace.retrieved,
        "user": any(message.simulated for message in trace.messages),
    }
    if step not in steps.steps or not is_possible.get(kind, True):
        return None
    call = None if index is None else steps.calls[index]
    actor = Actor() if kind in ("user", "retrieval") else steps.actor(step)
    if call and kind == "tool":
        actor = Actor(call.agent, call.node)
    pattern = _PATTERNS[kind].format(who=actor.agent or "the agent", tool=call and call.name)
    pattern += f" in calling {call.name}" if call and kind == "decision" else ""
    return Suspect(
        kind=kind,
        mistake="opinion",
        fact=f"{pattern}: {clip(said['reason'], 200)}",
        pattern=pattern,
        advice=clip(said["advice"], 200),
        agent=actor.agent,
        node=actor.node,
        tool=call.name if call else None,
        turn=steps.turn_of(step),
        step=step,
        call=index,
        opinion=True,
    )


def _shown_to_judge(result: Result, steps: Record) -> dict[str, Any]:
    def text(value: Any) -> str:
        return clip(without_inline(compact(value)), 1000)

    case = result.case
    shown = {
        "failed_checks": {name: text(reason) for name, reason in failure_reasons(result)},
        "expected": text(case.expected.model_dump(exclude_defaults=True)),
        "user_goal": case.user and case.user.goal,
        "user": [{"turn": turn, "text": text(said)} for turn, said in steps.asked],
        "passages": [text(passage.text) for passage in result.trace.contexts if passage.shown],
        "steps": [
            {
                "step": step,
                "turn": steps.turn_of(step),
                "by": steps.actor(step).agent or steps.actor(step).node,
                "text": text(steps.replies[step].content) if step in steps.replies else "",
                "calls": [
                    {"name": call.name, "args": text(call.args), "result": text(call.result)}
                    for call in (steps.calls[j] for j in steps.calls_at.get(step, ()))
                ],
            }
            for step in steps.steps
        ],
    }
    return {key: value for key, value in shown.items() if value}
