"""Estimate a run's model usage, without running the agent or sending a request."""

from contextlib import suppress

from agent_evals.adapters.stage import Dialogue
from agent_evals.core.case import Case
from agent_evals.core.metric import Sample
from agent_evals.core.trace import Message, Passage, ToolCall, Trace
from agent_evals.core.usage import JudgeUsage
from agent_evals.core.values import compact
from agent_evals.judge.errors import JudgeError
from agent_evals.metrics.registry import is_external
from agent_evals.metrics.scoring import leaf_metrics, score_trace
from agent_evals.runner.planning.plan import Plan
from agent_evals.scenarios.users import LINE, request_for
from agent_evals.traces.recorded import case_inputs, recorded_trace

SIMULATED_TURNS = 4
ASSUMED = (
    "an answer of 4 sentences, 1 tool call and 5 passages of 120 words in each turn, "
    f"and {SIMULATED_TURNS} turns of any simulated user"
)


async def estimate(plan: Plan) -> JudgeUsage:
    """Return the judge's expected usage. Custom metrics are left out, as they may do anything."""
    total = JudgeUsage()
    if plan.scorer.judge:
        rehearsal = plan.scorer.judge._for_run(rehearsal=True)
        metrics = [
            metric
            for metric in leaf_metrics(plan.scorer.metrics)
            if metric.measured_by() == "judge"
        ]
        for trial in plan.trials:
            judge = rehearsal._for_sample()
            if plan.agent:
                trace = _typical_trace(trial.case)
            else:
                trace = trial.trace or recorded_trace(trial.case, plan.settings.result_rules())
            await score_trace(Sample(trial.case, trace, judge), metrics)
            total += judge._asker.usage
    return total


async def estimate_user(plan: Plan) -> JudgeUsage | None:
    """Return the expected usage of the model that plays the users, without tapes or a cache."""
    if not plan.user_model:
        return None
    model = plan.user_model.require()._for_run(rehearsal=True, cache=False)
    for trial in plan.trials:
        if (user := trial.case.user) and user.is_played_by_model:
            trace = _typical_trace(trial.case)
            said: Dialogue = []
            for message in (message for message in trace.messages if message.role == "user"):
                if message.simulated:
                    with suppress(JudgeError):
                        await model._asker.complete(request_for(model, user, said, 0), LINE)
                said += [
                    {"role": "user", "content": message.content},
                    {"role": "assistant", "content": trace.outputs[message.turn] or ""},
                ]
    return model._asker.usage


def unestimated(plan: Plan) -> list[str]:
    """Return the names of the metrics whose requests to the judge cannot be predicted."""
    unknown = (metric for metric in leaf_metrics(plan.scorer.metrics) if is_external(metric))
    return [metric.name for metric in unknown if plan.scorer.judge]


def _typical_trace(case: Case) -> Trace:
    trace, sentence = Trace(retrieved=True), "These twenty words stand in for a sentence " * 2
    trace.messages.append(Message(role="system", content=sentence * 5))
    inputs = case_inputs(case)
    more = min(SIMULATED_TURNS, case.user.max_turns - len(inputs)) if case.user else 0
    for turn, given in enumerate([*inputs, *[sentence] * more]):
        trace.messages.append(
            Message(role="user", content=compact(given), turn=turn, simulated=turn >= len(inputs))
        )
        trace.outputs.append(f"{sentence}of usual length. " * 4)
        trace.tool_calls.append(ToolCall(name="search", result=sentence, turn=turn))
        trace.contexts += [Passage(text=f"{turn} {n} {sentence * 8}", turn=turn) for n in range(5)]
    return trace
