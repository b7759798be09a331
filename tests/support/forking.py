"""Run a case and fork its stored trial, for the tests of forks and proofs."""

from langchain_core.messages import AIMessage
from taping import Scripted

from agent_evals import evaluate, load_run
from agent_evals.core.trace import Edit, ShownCall, ShownReply
from agent_evals.runner.config import RunConfig, plan_run
from agent_evals.runner.execution.engine import evaluate_trial
from agent_evals.runner.planning.rerunning import plan_forks
from agent_evals.runtime.threads import run_sync
from agent_evals.scenarios.forks.fork import Fork


class Recorded:
    """One stored trial. `fork(edit, ...)` gives the result of a fork of it."""

    def __init__(self, agent, case, metrics=None, **options):
        cases = [{"id": "c", **case}]
        self.result = load_run(evaluate(agent, cases, metrics, **options).path).results[0]
        self.trace = self.result.trace
        config = RunConfig.from_keywords(agent=agent, metrics=metrics, **options)
        self.plan = plan_run(config, cases)

    def fork(self, *edits):
        plan = plan_forks(self.plan, [Fork("c", self.trace, edits)])
        return run_sync(evaluate_trial(plan, plan.trials[0], None))


def calls(name, **args):
    return ShownReply(calls=[ShownCall(name=name, args=args)])


def reply(step, *replies):
    return Edit(
        step=step, replies=[ShownReply(text=r) if isinstance(r, str) else r for r in replies]
    )


def request(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"{name}-{args}"}])


def counted(think):
    """Return a model that answers with `think(messages)`, and the list of its prompts."""
    asked = []
    return Scripted(reply=lambda messages: asked.append(messages) or think(messages)), asked
