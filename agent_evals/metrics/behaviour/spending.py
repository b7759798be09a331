"""Metrics of what a run cost in time, tokens and money."""

from collections.abc import Mapping

from agent_evals.core.members import Member
from agent_evals.core.metric import Sample
from agent_evals.core.score import Score
from agent_evals.core.trace import Trace
from agent_evals.core.usage import Tokens as TokenCounts
from agent_evals.core.usage import Usage
from agent_evals.core.values import count
from agent_evals.judge.options import Price, cost_of
from agent_evals.metrics.base import Count, unavailable
from agent_evals.metrics.behaviour.members import MemberMetric, runs_of


def _replayed_a_model(trace: Trace) -> bool:
    return trace.replayed > sum(call.stand_in == "replay" for call in trace.tool_calls)


def _runs(trace: Trace, agent: str) -> list[Member]:
    ids = runs_of(trace, agent)
    return [run for run in trace.members or [Member(id=0, usage=trace.usage)] if run.id in ids]


def _usage_of(trace: Trace, agent: str | None) -> Usage:
    """Return the usage of one member, or with None that of all."""
    if agent is None:
        return trace.usage
    usage = Usage()
    for run in _runs(trace, agent):
        usage.add(run.usage)
        for model, requests in run.usage.by_request.items():
            usage.by_request.setdefault(model, []).extend(requests)
    if not usage.model_calls and trace.usage.model_calls:  # the others' calls were seen
        usage.input_tokens = usage.output_tokens = usage.total_tokens = 0
    return usage


def _costs(usage: Usage, prices: Mapping[str, Price]) -> tuple[dict[str, float], float]:
    """Return the cost of each model with a known price, and by how much the sum may be too high."""
    costs, excess = {}, 0.0
    for model, summed in usage.models.items():
        requests, price = usage.requests_to(model), prices.get(model)
        each = [cost_of(model, tokens, price) for tokens in requests or [summed]]
        if None not in each:
            costs[model] = sum(filter(None, each), 0.0)
        if requests is None and price is None:
            excess += _long_request_surcharge(model, summed, usage.model_calls)
    return costs, excess


def cost_of_usage(usage: Usage, prices: Mapping[str, Price]) -> float | None:
    """Return what model calls cost, if that is known. A sum is split into equal requests."""
    costs, excess = _costs(usage, prices)
    is_known = not usage.unreported_calls and costs.keys() == usage.models.keys()
    return sum(costs.values()) - excess if is_known else None


def price_members(trace: Trace, prices: Mapping[str, Price]) -> None:
    """Note on each member what its model calls cost. Replayed ones were not paid for."""
    is_replayed = _replayed_a_model(trace)
    for member in trace.members:
        member.cost = None if is_replayed else cost_of_usage(member.usage, prices)


class Latency(Count, MemberMetric):
    """The seconds from the first input to the last answer.

    Attributes:
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The highest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    def score(self, sample: Sample) -> Score:
        trace, seconds = sample.trace, sample.trace.latency
        if self.agent and trace.members[1:]:
            times = [member.seconds for member in _runs(trace, self.agent)]
            seconds = None if None in times else sum(filter(None, times))
        elif self.agent and not runs_of(trace, self.agent):
            seconds = 0
        if sample.trace.replayed:
            return unavailable(self, "calls were replayed from a tape, so no time was measured")
        if seconds is None:
            return unavailable(self, "the trace has no timing")
        return Score(value=seconds, reason=f"took {seconds:.3f} s")


class Tokens(Count, MemberMetric):
    """The input and output tokens of all the agent's model calls.

    Attributes:
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The highest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rests_on = ("usage", "replies")

    def score(self, sample: Sample) -> Score:
        usage = _usage_of(sample.trace, self.agent)
        if usage.total_tokens is None:
            return unavailable(self, "no model reported its tokens")
        if usage.unreported_calls:
            share = f"{usage.unreported_calls} of {usage.model_calls}"
            return unavailable(self, f"{share} model calls did not report their tokens")
        split = f"{usage.input_tokens} in, {usage.output_tokens} out"
        split += ", as recorded" if _replayed_a_model(sample.trace) else ""
        return Score(
            value=usage.total_tokens,
            reason=f"used {count(usage.total_tokens, 'token')} ({split})",
            details={"input": usage.input_tokens, "output": usage.output_tokens},
        )


class Cost(Count, MemberMetric):
    """The cost of the agent's model calls, in US dollars.

    Attributes:
        prices: Dollars for a million tokens, as `{model: {"input": 2.5, "output": 10}}`. Any other
            model is charged at its list price.
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The highest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rests_on = ("usage", "replies")

    prices: dict[str, Price] = {}

    def score(self, sample: Sample) -> Score:
        usage = _usage_of(sample.trace, self.agent)
        if _replayed_a_model(sample.trace):
            return unavailable(self, "model calls were replayed from a tape, so none was paid for")
        if usage.total_tokens is None or usage.unreported_calls:
            return unavailable(self, "not every model call reported its tokens")
        costs, excess = _costs(usage, self.prices)
        if unpriced := [model for model in usage.models if model not in costs]:
            reason = f"the price of {unpriced[0]!r} is not known; give it in `prices`"
            return unavailable(self, reason)
        total = sum(costs.values())
        if self.threshold is not None and total - excess <= self.threshold < total:
            return unavailable(
                self,
                f"cost between ${total - excess:.6f} and ${total:.6f}: the price depends on each "
                "request's size, and the trace holds only sums; give a flat one in `prices`",
            )
        reason = f"cost ${total:.6f}" + (
            " at most, since the trace holds only sums" if excess else ""
        )
        return Score(value=total, reason=reason, details={"models": costs})


def _long_request_surcharge(model: str, summed: TokenCounts, requests: int) -> float:
    """Return how much more the tokens cost as one request than as several of equal size."""
    each = TokenCounts(**{name: -(-tokens // requests) for name, tokens in summed})
    return max(round((cost_of(model, summed) or 0) - requests * (cost_of(model, each) or 0), 9), 0)
