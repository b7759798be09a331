"""Metrics of what a run cost in time, tokens and money."""

from agent_evals.core.metric import Sample
from agent_evals.core.score import Score
from agent_evals.core.trace import Trace
from agent_evals.core.usage import Tokens as TokenCounts
from agent_evals.core.values import count
from agent_evals.judge.options import Price, cost_of
from agent_evals.metrics.base import Count, unavailable


def _replayed_a_model(trace: Trace) -> bool:
    return trace.replayed > sum(call.stand_in == "replay" for call in trace.tool_calls)


class Latency(Count):
    """The seconds from the first input to the last answer.

    Attributes:
        threshold: The highest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    def score(self, sample: Sample) -> Score:
        seconds = sample.trace.latency
        if sample.trace.replayed:
            return unavailable(self, "calls were replayed from a tape, so no time was measured")
        if seconds is None:
            return unavailable(self, "the trace has no timing")
        return Score(value=seconds, reason=f"took {seconds:.3f} s")


class Tokens(Count):
    """The input and output tokens of all the agent's model calls.

    Attributes:
        threshold: The highest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rests_on = ("usage", "replies")

    def score(self, sample: Sample) -> Score:
        usage = sample.trace.usage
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


class Cost(Count):
    """The cost of the agent's model calls, in US dollars.

    Attributes:
        prices: Dollars for a million tokens, as `{model: {"input": 2.5, "output": 10}}`. Any other
            model is charged at its list price.
        threshold: The highest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rests_on = ("usage", "replies")

    prices: dict[str, Price] = {}

    def score(self, sample: Sample) -> Score:
        usage = sample.trace.usage
        if _replayed_a_model(sample.trace):
            return unavailable(self, "model calls were replayed from a tape, so none was paid for")
        if usage.total_tokens is None or usage.unreported_calls:
            return unavailable(self, "not every model call reported its tokens")
        costs, doubt = dict.fromkeys(usage.models, 0.0), 0.0
        for model, summed in usage.models.items():
            requests, price = usage.requests_to(model), self.prices.get(model)
            for tokens in requests or [summed]:
                if (cost := cost_of(model, tokens, price)) is None:
                    return unavailable(
                        self, f"the price of {model!r} is not known; give it in `prices`"
                    )
                costs[model] += cost
            if requests is None and price is None:
                doubt += _long_request_surcharge(model, summed, usage.model_calls)
        total = sum(costs.values())
        if self.threshold is not None and total - doubt <= self.threshold < total:
            return unavailable(
                self,
                f"cost between ${total - doubt:.6f} and ${total:.6f}: the price depends on each "
                "request's size, and the trace holds only sums; give a flat one in `prices`",
            )
        reason = f"cost ${total:.6f}" + (
            " at most, since the trace holds only sums" if doubt else ""
        )
        return Score(value=total, reason=reason, details={"models": costs})


def _long_request_surcharge(model: str, summed: TokenCounts, requests: int) -> float:
    """Return how much more the tokens cost as one request than as several of equal size."""
    each = TokenCounts(**{name: -(-tokens // requests) for name, tokens in summed})
    return max(round((cost_of(model, summed) or 0) - requests * (cost_of(model, each) or 0), 9), 0)
