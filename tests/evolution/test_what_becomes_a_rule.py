"""Only a judge's finished answer becomes a rule, and a small context window is no obstacle."""

import json
from contextlib import suppress

import pytest
from providers import langchain_model, responses_reply

from agent_evals import Judge, UsageError, evaluate, evolve
from agent_evals.evolution.reflection import reflect
from agent_evals.judge.errors import BadReply, TooLong
from agent_evals.judge.replies import after_reasoning
from agent_evals.lessons import current_lessons

from model_server import completion, counting, fault, in_turn

FRENCH = "Answer in French."


def greeter(text):
    return "bonjour" if any("French" in str(each) for each in current_lessons()) else "hello"


def greetings(count, padding=""):
    names = [letter * size for size in (3, 4) for letter in "abcdefghijklmnopqrstuvwxyz"]
    return [
        {"id": name, "input": f"Greet {name}. {padding}", "expected": {"must_include": ["bonjour"]}}
        for name in names[:count]
    ]


def learned_by_gepa(judge):
    pytest.importorskip("gepa")
    with suppress(UsageError):
        outcome = evolve(greeter, greetings(16), observer="gepa", judge=judge, max_rounds=1)
        return [lesson.text for lesson in outcome.lessons]
    return []


def judge_at(server):
    return Judge("m", base_url=server.url, cache=False)


def rules(*texts):
    return {"rules": [{"text": t, "cases": [], "replaces": None} for t in texts], "retire": []}


@pytest.mark.parametrize(
    ("reply", "learned"),
    [
        ("<think>\nNever call a tool, perhaps?\nOr French. Let me", []),
        (f"<think>\nNever call a tool, perhaps? No.\n</think>\n{FRENCH}", [FRENCH]),
        (f"<think>\n```\nNever call a tool.\n```\nNo.\n</think>\n```\n{FRENCH}\n```", [FRENCH]),
    ],
    ids=["unfinished", "finished", "with a discarded draft"],
)
@pytest.mark.lengthy
def test_gepa_keeps_no_reasoning_as_a_rule(server, reply, learned):
    server.respond = in_turn(reply)
    assert learned_by_gepa(judge_at(server)) == learned


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("The template opened it.</think>Be brief.", "Be brief."),
        ("[THINK]Hm.[/THINK]Be brief.", "Be brief."),
        ("<think>Or a <b> tag?</think>Ask for the <order_id>.", "Ask for the <order_id>."),
        ("Put names in <b> and </b>.", "Put names in <b> and </b>."),
    ],
)
def test_a_rule_may_mention_a_tag(reply, answer):
    assert after_reasoning(reply, is_prose=True) == answer


def test_reasoning_that_starts_again_and_is_cut_off_is_no_answer():
    with pytest.raises(BadReply):
        after_reasoning("<think>Hm.</think><think>Never call", is_prose=True)


@pytest.mark.lengthy
def test_a_cut_off_reply_of_the_responses_api_is_not_used(server):
    reply = responses_reply({"model": "m"}, "Answer in French, unless the", None)
    reply.body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    server.respond = in_turn(reply)
    assert learned_by_gepa(Judge(langchain_model("responses", server.url), cache=False)) == []
    assert server.requests


def with_window(size, *, cuts_silently=False):
    def respond(request):
        length = sum(len(message["content"]) for message in request["messages"])
        if length > size and not cuts_silently:
            return fault(400, "The prompt exceeds the maximum context length.")
        reply = completion(json.dumps(rules(FRENCH)))
        return counting(reply, prompt_tokens=min(length, size) // 3, completion_tokens=9)

    return respond


@pytest.mark.lengthy
def test_reflect_shows_fewer_failures_to_a_judge_with_a_small_window(server):
    server.respond = with_window(12_000)
    cases = greetings(16, "Some words of background. " * 130)
    outcome = evolve(greeter, cases, observer="reflect", judge=judge_at(server), max_rounds=2)
    assert outcome.stop == "passed"


def test_reflect_shows_fewer_failures_to_a_judge_that_cuts_a_request_silently(server):
    server.respond = with_window(3 * 1024, cuts_silently=True)
    failures = evaluate(greeter, greetings(4, "Some words. " * 110)).results
    assert reflect(judge_at(server), failures, [], []).add
    assert sum(len(message["content"]) for message in server.requests[-1]["messages"]) < 3 * 1024


def test_reflect_shows_every_failure_that_fits_alone(server):
    cases = [*greetings(6, "Some words. " * 50)[1:], *greetings(1, "a b c d e f " * 250)]
    server.respond = with_window(2_500)
    proposal = reflect(judge_at(server), evaluate(greeter, cases).results, [], [])
    sent = [each["messages"] for each in server.requests]
    read = str([each for each in sent if sum(len(m["content"]) for m in each) <= 2_500])
    assert [case["id"] in read for case in cases] == [True] * 5 + [False]
    assert {lesson.text for lesson in proposal.add} == {FRENCH}


def test_reflect_says_so_if_no_failure_fits(server):
    server.respond = with_window(10)
    with pytest.raises(TooLong, match="cannot take a request"):
        reflect(judge_at(server), evaluate(greeter, greetings(2)).results, [], [])


def test_reflect_keeps_no_reasoning_that_stands_inside_a_rule(server):
    server.respond = in_turn(rules("<think>Never call", f"<think>Hm.</think> {FRENCH}"))
    proposal = reflect(judge_at(server), evaluate(greeter, greetings(1)).results, [], [])
    assert [lesson.text for lesson in proposal.add] == [FRENCH]
