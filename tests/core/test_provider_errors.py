"""Errors in the shapes that providers' clients give them, for the agent and for the judge."""

from types import SimpleNamespace

import pytest
from langchain_openai import ChatOpenAI

from agent_evals import Judge, UsageError, evaluate
from agent_evals.runtime.retries import http_status, seconds_to_wait

from judging import GREETING, YES, LocalChat, scored, tone
from model_server import fault, in_turn

CASE = {"input": "Hi", "expected": {"output": YES}}


def error_of(name, message="", **attributes):
    error = type(name, (Exception,), {})(message)
    vars(error).update(attributes)
    return error


def bedrock(status, code, **headers):
    about = {"HTTPStatusCode": status, "HTTPHeaders": headers}
    return error_of("ClientError", response={"Error": {"Code": code}, "ResponseMetadata": about})


def gemini(code, name, **details):
    """LangChain raises its own error from the client's. aiohttp's response has no `status_code`."""
    error = Exception(f"Error calling model 'gemini' ({name})")
    response = SimpleNamespace(headers={}, status=code)
    error.__cause__ = error_of("ClientError", code=code, response=response, details=details)
    return error


def remote(kind, message="An internal error occurred"):
    """A LangGraph server hides the message of most errors."""
    return error_of("RemoteError", message, kind=kind)


PASSING = {
    "Bedrock": lambda: bedrock(429, "ThrottlingException"),
    "Bedrock's stream": lambda: bedrock(None, "throttlingException"),
    "Bedrock's connection": lambda: error_of("ConnectionClosedError", response=None),
    "Gemini": lambda: gemini(429, "RESOURCE_EXHAUSTED"),
    "Anthropic's stream": lambda: error_of(
        "APIStatusError", status_code=200, body={"error": {"type": "overloaded_error"}}
    ),
    "remote": lambda: remote("OpenAIRateLimitError"),
}


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("agent_evals.runtime.retries.LONGEST_BACKOFF", 0)


@pytest.mark.parametrize("provider", PASSING)
@pytest.mark.lengthy
def test_a_passing_error_is_an_outage_and_is_tried_again(provider):
    def failing():
        return LocalChat().raising(PASSING[provider]())

    assert evaluate(failing(), [CASE]).results[0].trace.outage
    assert evaluate(failing(), [CASE], retries=2).summary.verdict == "pass"
    assert scored(tone, GREETING, Judge(failing())).passed


@pytest.mark.parametrize(
    ("reply", "is_outage", "requests"),
    [
        (fault(200, "Provider returned error", code=502), True, 2),
        (fault(400, "Your credit balance is too low"), True, 1),
        (fault(403, "Your input was flagged"), False, 1),
        (fault(500, "the request exceeds the available context size"), False, 1),
    ],
)
def test_what_a_server_tells_the_agent(server, reply, is_outage, requests):
    server.respond = in_turn(reply)
    agent = ChatOpenAI(model="m", base_url=server.url, api_key="none", max_retries=0)
    trace = evaluate(agent, [CASE], retries=1).results[0].trace
    assert (trace.status, trace.outage, len(server.requests)) == ("error", is_outage, requests)


@pytest.mark.parametrize(
    "error", [gemini(403, "PERMISSION_DENIED"), bedrock(403, "AccessDeniedException")]
)
def test_a_refused_key_stops_the_judges_run(error):
    with pytest.raises(UsageError, match="key"):
        evaluate(None, [GREETING], [tone], judge=Judge(LocalChat().raising(error)))


def test_the_wait_that_is_asked_for():
    asking = [
        bedrock(429, "ThrottlingException", **{"retry-after": "7"}),
        gemini(429, "RESOURCE_EXHAUSTED", error={"details": [{"retryDelay": "7s"}]}),
        error_of(
            "APIStatusError",
            response=SimpleNamespace(status_code=402, headers={"retry-after": "7"}),
            body={"metadata": {"limit_source": "openrouter_in_flight_budget"}},
        ),
    ]
    assert [seconds_to_wait(error, 0) for error in asking] == [7, 7, 7]


@pytest.mark.parametrize(
    ("error", "status", "passes"),
    [
        (remote("RateLimitError"), 429, True),
        (remote("ThrottlingException"), 429, True),
        (remote("AnthropicOverloadedError"), 503, True),
        (remote("GoogleAPIError"), 500, True),
        (remote("OpenAIConnectionError"), None, True),
        (remote("ReadTimeout"), None, True),
        (remote("OpenAIAuthenticationError"), 401, False),
        (remote("AuthenticationError", "Error code: 401 - Incorrect key"), 401, False),
        (remote("RateLimitError", "Error code: 429 - {'code': 'insufficient_quota'}"), 402, False),
        (remote("ClientError", "429 RESOURCE_EXHAUSTED. {}"), 429, True),
        (remote("ResponseError", "server busy (status code: 503)"), 503, True),
        (remote("ValueError", "{'message': 'Provider returned error', 'code': 502}"), 502, True),
        (remote("OpenAIContextOverflowError"), None, False),
    ],
)
def test_an_error_that_is_known_only_by_name_and_message(error, status, passes):
    assert (http_status(error), seconds_to_wait(error, 0) is not None) == (status, passes)


@pytest.mark.parametrize(
    "error",
    [
        remote("ValueError", "order 429 is not known"),
        remote("KeyError", "'RateLimitError'"),
        remote("AuthenticationError"),
        remote("APIError"),
        remote("ValueError", "{'code': 503}"),
        ValueError("Error code: 429"),
        ValueError("{not a literal"),
        SystemExit(503),
        error_of("OrderError", code=500, status=503, details={"code": 503}),
        error_of("OrderError", response={"Error": "none in stock"}),
    ],
    ids=repr,
)
def test_the_agents_own_error_is_no_outage(error):
    assert (http_status(error), seconds_to_wait(error, 0)) == (None, None)
