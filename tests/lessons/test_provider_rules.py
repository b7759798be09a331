"""Lessons reach the model in a form that its provider accepts, also when the choice changes."""

import json
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from providers import APIS, SYSTEM, ask, clerk, go_on, langchain_model, loop, request_of
from taping import DONE, Scripted

from agent_evals.core.values import digest, mappings_in
from agent_evals.lessons import LessonsMiddleware, current_lessons, with_lessons
from agent_evals.lessons.delivery import Delivery

from graphs import refund, result_of
from model_server import fault

RULES = "select: {top_k: 1}\nlessons: [A refund needs an order number., A parcel takes two days.]"
EXAMPLES = """
delivery: turns
select: {top_k: 1}
lessons:
  - text: For "Has my parcel left", refund P7.
    example:
      input: Has my parcel left
      expected: {tool_calls: [{name: refund, args: {order: P7}}]}
  - text: For "Can I get a refund", refund R7.
    example:
      input: Can I get a refund
      expected: {tool_calls: [{name: refund, args: {order: R7}}]}
"""
WORDS = {
    RULES: ["takes two days", "needs an order number"],
    EXAMPLES: ["my parcel left", "Can I get"],
}
TURNS = ["Where is my parcel?", "I want a refund.", "And my parcel?"]
TOPICS = {"turns": TURNS, "expected": {"must_include": ["Done"]}}
each_kind = pytest.mark.parametrize("lessons", [RULES, EXAMPLES], ids=["rules", "turns"])


def saved(lessons):
    Path("lessons.yaml").write_text(lessons)
    return "lessons.yaml"


def signing(request):
    """Claude: a thinking block is valid only after the same system prompt, tools and messages."""
    said = request["messages"]

    def signature(place):
        return digest([request.get("system"), request.get("tools"), said[:place]])

    for place, message in enumerate(said):
        for block in mappings_in(message):
            if block.get("type") == "thinking" and block["signature"] != signature(place):
                return fault(400, "The block is bound to a different conversation.")
            if block.get("type") == "tool_use" and block["id"] not in str(said[place + 1]):
                return fault(400, "A tool_use needs its tool_result in the next message.")
    ids = [block["id"] for block in mappings_in(said) if block.get("type") == "tool_use"]
    if len(set(ids)) < len(ids):
        return fault(400, "The ids of tool_use must be unique.")
    # The clerk reads the last two messages, and a new turn needs a new refund.
    is_new = any(turn in str(said[-1]) for turn in TURNS)
    return clerk(request | {"messages": said[-1:] if is_new else said}, signature=signature(None))


def claude(server, client, **options):
    server.respond = signing
    if client == "sdk":
        return loop("anthropic", server.url, chat=[])
    model = langchain_model("anthropic", server.url, output_version=client)
    return create_agent(model, [refund], system_prompt=SYSTEM, **options)


def times_sent(requests, lessons):
    return [json.dumps(requests).count(words) for words in WORDS[lessons]]


@pytest.fixture
def chosen_for_each_step(monkeypatch):
    """The choice changes when a tool has answered, in the middle of a turn."""
    prompt = Delivery.prompt

    def by_step(self, messages, settings):
        self.turn_begins("refund" if "refunded" in str(messages[-2:]) else "parcel")
        return prompt(self, messages, settings)

    monkeypatch.setattr(Delivery, "prompt", by_step)


@each_kind
@pytest.mark.parametrize("client", ["v1", "sdk"])
def test_a_later_turns_lessons_keep_earlier_thinking_valid(server, client, lessons):
    result = result_of(claude(server, client), TOPICS, lessons=saved(lessons))
    assert (result.verdict, len(result.trace.lessons)) == ("pass", 2), result.trace.error
    assert times_sent(server.requests[0], lessons) == [1, 0]
    assert times_sent(server.requests[-1], lessons) == [1, 1]
    assert [m.content for m in result.trace.messages if m.role == "system"] == [SYSTEM]


@each_kind
@pytest.mark.parametrize("client", ["v0", "sdk"])
@pytest.mark.usefixtures("chosen_for_each_step")
@pytest.mark.lengthy
def test_lessons_that_change_within_a_turn_keep_earlier_thinking_valid(server, client, lessons):
    result = result_of(claude(server, client), TOPICS, lessons=saved(lessons))
    assert result.verdict == "pass", result.trace.error
    assert [times_sent(each, lessons) for each in server.requests[:3]] == [[1, 0], [1, 1], [1, 1]]
    assert [call.result for call in result.trace.tool_calls] == ["refunded A1"] * 3


@each_kind
@pytest.mark.lengthy
def test_a_middleware_under_evaluation_adds_nothing_twice(server, lessons):
    agent = claude(server, "v0", middleware=[LessonsMiddleware()])
    assert result_of(agent, TOPICS, lessons=saved(lessons)).verdict == "pass"
    assert times_sent(server.requests[-1], lessons) == [1, 1]


@each_kind
@pytest.mark.parametrize("way", ["with_lessons", "middleware"])
def test_thinking_stays_valid_in_production_though_each_turn_is_a_new_process(server, way, lessons):
    path, said = saved(lessons), []
    for turn in TURNS:
        agent = claude(server, "v0", middleware=[LessonsMiddleware(path)] * (way == "middleware"))
        agent = with_lessons(agent, path) if way == "with_lessons" else agent
        said = agent.invoke({"messages": [*said, ("user", turn)]})["messages"]
    assert (said[-1].text, times_sent(server.requests[-1], lessons)) == ("Done.", [1, 1])
    assert times_sent([each.text for each in said], lessons) == [0, 0]


@pytest.mark.parametrize("provider", [None, "google_genai"])
def test_with_nothing_bound_a_turn_gets_only_its_own_lessons_at_the_head(provider):
    def reply(messages):
        prompts.append(messages)
        thought = {"type": "thinking", "thinking": "Hm.", "signature": provider and "signed"}
        blocks = [thought, {"type": "text", "text": "Done."}]
        return AIMessage(blocks, response_metadata={"model_provider": provider})

    prompts = []
    result_of(Scripted(reply=reply), TOPICS, lessons=saved(RULES))
    assert [each.type for each in prompts[1]] == ["system", "human", "ai", "human"]
    assert times_sent(prompts[1][0].text, RULES) == [0, 1]


@each_kind
@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.lengthy
def test_each_lesson_is_sent_once_with_previous_response_id(server, request, lessons, per_step):
    if per_step:
        request.getfixturevalue("chosen_for_each_step")
    server.respond = clerk
    model = langchain_model("responses", server.url, use_previous_response_id=True)
    agent = create_agent(model, [refund], system_prompt=SYSTEM)
    result = result_of(agent, TOPICS, lessons=saved(lessons))
    assert (result.verdict, len(result.trace.lessons)) == ("pass", 2)
    assert all("previous_response_id" in each for each in server.requests[1:])
    assert server.requests[1]["input"][0]["type"] == "function_call_output"
    assert times_sent(server.requests, lessons) == [1, 1]


@each_kind
def test_an_sdk_request_with_only_results_gets_its_lessons_as_instructions(server, lessons):
    def agent(text):
        said = [{"role": "user", "content": text}]
        first = ask("responses", "create", server.url, request_of("responses", said))
        go_on("responses", first, said, lambda order: "refunded A1")
        request = request_of("responses", said[-1:]) | {"previous_response_id": first.id}
        return ask("responses", "create", server.url, request).output_text

    server.respond = clerk
    result = result_of(agent, {**DONE, "input": TURNS[1]}, lessons=saved(lessons))
    assert (result.verdict, result.trace.tool_calls[0].result) == ("pass", "refunded A1")
    assert [item["type"] for item in server.requests[1]["input"]] == ["function_call_output"]
    assert times_sent(server.requests[1]["instructions"], lessons) == [0, 1]


class Cached(Scripted):
    cached_content: str | None = None


@each_kind
@pytest.mark.parametrize("given_as", ["field", "keyword", "middleware"])
def test_geminis_cached_content_gets_no_system_message(lessons, given_as):
    prompts, cache = [], {"cached_content": "cachedContents/1"}
    model = Cached(reply=lambda messages: prompts.append(messages) or "Done.")
    agent = model.bind(**cache) if given_as == "keyword" else model.model_copy(update=cache)
    if given_as == "middleware":
        agent = create_agent(agent, middleware=[LessonsMiddleware()])
    result_of(agent, {**DONE, "input": TURNS[1]}, lessons=saved(lessons))
    assert "system" not in [each.type for each in prompts[0]]
    assert times_sent([each.text for each in prompts[0]], lessons) == [0, 1]
    assert prompts[0][-1].text == TURNS[1]


@each_kind
@pytest.mark.parametrize("api", APIS)
def test_an_sdk_call_gets_its_lessons_and_keeps_all_else(server, api, lessons):
    server.respond, agent = clerk, loop(api, server.url)
    if api == "responses":  # as in production
        assert with_lessons(agent, saved(lessons))(TURNS[1]) == "Done."
    else:
        trace = result_of(agent, {**DONE, "input": TURNS[1]}, lessons=saved(lessons)).trace
        assert (len(trace.lessons), len(trace.tool_calls), trace.warnings) == (1, 1, [])
    sent, own = server.requests[0], request_of(api, [{"role": "user", "content": TURNS[1]}])
    assert [times_sent(each, lessons) for each in server.requests] == [[0, 1]] * 2
    key = "input" if api == "responses" else "messages"
    assert (sent.keys(), sent["tools"], sent[key][-1]) == (own.keys(), own["tools"], own[key][-1])
    if lessons == RULES:
        system = sent.get("system") or sent.get("instructions") or sent[key][0]["content"]
        assert system.startswith(f"{SYSTEM}\n\nLessons from")
    else:
        assert "R7" in json.dumps(sent[key][-4])


def test_a_developer_message_of_parts_is_extended_in_its_own_form(server):
    developer = {"role": "developer", "content": [{"type": "input_text", "text": SYSTEM}]}
    request = {"model": "m", "input": [developer, {"role": "user", "content": "Hi"}]}
    server.respond = clerk
    with_lessons(lambda text: ask("responses", "create", server.url, request), ["Smile."])("Hi")
    first, _ = server.requests[0]["input"]
    assert (first["role"], first["content"][0]) == ("developer", developer["content"][0])
    assert (first["content"][1]["type"], first["content"][1]["text"][-6:]) == (
        "input_text",
        "Smile.",
    )


def test_code_that_writes_its_lessons_into_a_request_gets_them_once(server):
    server.respond = clerk

    def agent(text):
        return loop("chat", server.url)(f"{current_lessons()[0]} {text}")

    result_of(agent, {**DONE, "input": TURNS[1]}, lessons=saved(RULES))
    assert times_sent(server.requests[0], RULES) == [0, 1]
