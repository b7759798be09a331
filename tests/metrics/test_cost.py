"""The agent's tokens, and what they cost."""

import json

import pytest
from langchain_openai import ChatOpenAI

from agent_evals import evaluate, rescore
from agent_evals.core.usage import read_tokens
from agent_evals.metrics import Cost

from model_server import completion, counting, in_turn

TIERED = "claude-sonnet-4-5"  # dearer in a request of over 200,000 tokens
SHORT = {"input_tokens": 50_000, "output_tokens": 100}


def recorded(metric, usages, model=TIERED):
    messages = []
    for usage in usages:
        reply = {"role": "assistant", "content": "Hello", "model": model, "usage": usage}
        messages += [{"role": "user", "content": "Hi"}, reply]
    return evaluate(None, [{"messages": messages}], [metric])


def score_of(run):
    return next(iter(run.results[0].scores.values()))


def cost(*usages, **options):
    return score_of(recorded("cost", usages, **options)).value


def test_each_request_is_priced_by_its_own_size():
    long = {"input_tokens": 500_000, "output_tokens": 1000}
    assert cost(*[SHORT] * 10) == pytest.approx(10 * cost(SHORT))
    assert cost(long) > 1.5 * 10 * cost(SHORT)
    assert cost(long, SHORT) == pytest.approx(cost(long) + cost(SHORT))


def test_a_live_run_is_priced_by_request_with_its_thinking(server):
    usage = {"prompt_tokens": 150_000, "completion_tokens": 10, "total_tokens": 150_100}
    server.respond = in_turn(counting(completion("Hello", model=TIERED), **usage))
    agent = ChatOpenAI(model=TIERED, base_url=server.url, api_key="none")
    run = evaluate(agent, [{"turns": ["Hi", "Bye"]}], ["cost"])
    assert score_of(run).value == pytest.approx(2 * cost({**SHORT, "input_tokens": 150_000}))


def test_a_stored_run_keeps_its_requests_and_one_without_them_says_so():
    run = recorded("cost", [SHORT] * 10)
    assert score_of(rescore(run.path)) == score_of(run)
    assert run.summary.usage.by_request == {}

    result = json.loads((run.path / "results.jsonl").read_text())
    del result["trace"]["usage"]["by_request"]
    (run.path / "results.jsonl").write_text(json.dumps(result) + "\n")
    summed = score_of(rescore(run.path))
    assert summed.value > score_of(run).value
    assert "holds only sums" in summed.reason
    limits = [score_of(run).value / 2, score_of(run).value * 1.1, summed.value]
    verdicts = [score_of(rescore(run.path, [Cost(threshold=n)])).passed for n in limits]
    assert verdicts == [False, None, True]


CACHE = {"cache_read_input_tokens": 600, "cache_creation_input_tokens": 300}
SPELLINGS = {
    "Anthropic": {"input_tokens": 100, "output_tokens": 50, **CACHE},
    "LiteLLM": {"prompt_tokens": 1000, "completion_tokens": 50, **CACHE},
    "Bedrock": {
        "inputTokens": 100,
        "outputTokens": 50,
        "totalTokens": 1050,
        "cacheReadInputTokens": 600,
        "cacheWriteInputTokens": 300,
    },
    "LangChain": {
        "input_tokens": 1000,
        "output_tokens": 50,
        "total_tokens": 1050,
        "input_token_details": {"cache_read": 600, "cache_creation": 300},
        "output_token_details": {"reasoning": 40},
    },
    "LangChain, by lifetime": {
        "input_tokens": 1000,
        "output_tokens": 50,
        "input_token_details": {
            "cache_read": 600,
            "cache_creation": 0,
            "ephemeral_5m_input_tokens": 300,
        },
    },
    "the cache only in the total": {
        "input_tokens": 100,
        "output_tokens": 50,
        "total_tokens": 1050,
        "input_token_details": {"cache_read": 600, "cache_creation": 300},
    },
    "OpenAI's Responses": {
        "input_tokens": 1000,
        "output_tokens": 50,
        "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
    },
}


@pytest.mark.parametrize("usage", SPELLINGS.values(), ids=SPELLINGS)
def test_the_same_request_in_each_spelling(usage):
    assert score_of(recorded("tokens", [usage])).value == 1050
    assert cost(usage) == pytest.approx((100 * 3 + 600 * 0.3 + 300 * 3.75 + 50 * 15) / 1e6)


def test_geminis_own_spelling():
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 10, "thoughtsTokenCount": 40}
    tokens = read_tokens({**usage, "cachedContentTokenCount": 600, "totalTokenCount": 1050})
    assert (tokens.input_tokens, tokens.output_tokens, tokens.cached_tokens) == (1000, 50, 600)


def test_what_is_cached_for_an_hour_is_dearer():
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 1000}
    for_an_hour = {**usage, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    assert (cost(usage), cost(for_an_hour)) == pytest.approx((0.00375, 0.006))


def test_a_model_on_bedrock_has_a_list_price():
    assert cost(SHORT, model="us.anthropic.claude-sonnet-4-5-20250929-v1:0") >= cost(SHORT)


@pytest.mark.parametrize("count", [0, -1, None])
@pytest.mark.parametrize("metric", ["cost", "tokens"])
def test_a_server_that_does_not_count_meets_no_limit(metric, count):
    usages = [SHORT, {"prompt_tokens": count, "completion_tokens": count}]
    assert score_of(recorded({metric: {"threshold": 10**6}}, usages)).status == "error"


def test_the_fingerprint_of_given_prices_is_as_released():
    assert Cost(prices={"m": {"input": 1, "output": 2}}).fingerprint() == "f274a8dac821d9cb"
