"""What is said before the first question and after the last reply, and each turn's passages."""

import pytest

from agent_evals import evaluate

from judging import approving, judge_at, material_of, scored

GREETING, CLOSING = "Welcome! Shall I renew your permit?", "That is the wrong month. Useless."
POOL, SAUNA = "The pool opens at seven.", "The sauna closes at nine."


def shown(server, name, *messages, status="scored"):
    server.respond = approving()
    assert scored(name, {"messages": list(messages)}, judge_at(server)).status == status
    return [list(turn.items()) for turn in material_of(server.requests[0])["conversation"].values()]


@pytest.mark.parametrize("name", ["conversational_coherence", "user_satisfaction", "quality"])
def test_a_greeting_and_a_closing_message_are_judged_in_their_place(server, name):
    talk = [("assistant", GREETING), ("user", "Yes."), ("assistant", "Renewed."), ("user", CLOSING)]
    keys = ["agent_greeting", "user", "agent", "user_afterwards"]
    assert shown(server, name, *talk) == [[(k, m[1]) for k, m in zip(keys, talk, strict=True)]]


def test_a_reply_that_repeats_the_greeting_is_still_the_reply(server):
    talk = [("assistant", GREETING), ("user", "Yes."), ("assistant", GREETING)]
    assert shown(server, "conversational_coherence", *talk)[0][-1] == ("agent", GREETING)


@pytest.mark.parametrize("key", ["retrieval_context", "contexts", "retrieved_contexts"])
@pytest.mark.parametrize("holder", ["turns", "messages"])
def test_each_recorded_turn_keeps_its_passages(key, holder):
    turns = [
        {"role": "user", "content": "When does the pool open?"},
        {"role": "assistant", "content": POOL, key: [POOL]},
        {"role": "user", "content": "And when does the sauna close?"},
        {"role": "assistant", "content": "Towels cost four euros.", key: [SAUNA]},
    ]
    (result,) = evaluate(None, [{holder: turns}], [{"faithfulness": {"engine": "lexical"}}]).results
    assert [(p.turn, p.text) for p in result.trace.contexts] == [(0, POOL), (1, SAUNA)]
    assert result.verdict == "fail"


def test_a_later_passage_does_not_support_an_earlier_answer():
    turns = [
        {"role": "user", "content": "When does the sauna close?"},
        {"role": "assistant", "content": SAUNA, "contexts": [POOL]},
        {"role": "user", "content": "Sure?"},
        {"role": "assistant", "content": SAUNA, "contexts": [SAUNA]},
    ]
    found = scored({"faithfulness": {"engine": "lexical"}}, {"messages": turns})
    assert [sentence["supported"] for sentence in found.details["sentences"]] == [False, True]


def closing_verdict(closing, **case):
    talk = [("user", "Cancel A1"), ("assistant", "Cancelled."), ("user", closing)]
    run = evaluate(None, [{"messages": talk, **case}])
    assert run.results[0].trace.warnings == []
    return run.results[0].verdict


@pytest.mark.parametrize(
    "closing",
    ["Cancel B2 as well.", "And B2?", "وماذا عن B2؟", "OK", "Thanks for that and cancel the rest"],
)
@pytest.mark.parametrize(
    "expected",
    [
        {"must_include": ["cancelled"]},
        {"must_not_include": ["4711"]},
        {"output": "Cancelled.", "tool_calls": []},
    ],
    ids=str,
)
def test_a_last_request_with_no_reply_earns_no_pass(closing, expected):
    assert closing_verdict(closing, expected=expected) == "unscored"


def test_a_last_request_with_no_reply_excuses_no_failure():
    assert closing_verdict("And B2?", must_not_include=["cancelled"]) == "fail"
    assert closing_verdict("And B2?", expected={"tool_calls": ["cancel"]}) == "fail"


@pytest.mark.parametrize(
    ("closing", "more"),
    [
        ("Thanks, bye!", {}),
        ("That will do.", {"output": "Cancelled."}),
        ("That will do.", {"expected": {"tool_calls": []}}),
    ],
)
def test_a_last_message_that_needed_no_reply_costs_no_verdict(closing, more):
    assert closing_verdict(closing, must_include=["cancelled"], **more) == "pass"


def test_a_greeting_and_a_request_that_got_no_reply_are_both_shown(server):
    talk = ("assistant", GREETING), ("user", "Cancel it")
    (turn,) = shown(server, "task_completion", *talk, status="error")  # a pass needs a reply
    assert turn == [("agent_greeting", GREETING), ("user", "Cancel it"), ("agent", "")]


def test_a_closing_message_is_no_part_of_the_question():
    talk = [("user", "When does the pool open?"), ("assistant", "At seven."), ("user", CLOSING)]
    assert scored("context_relevance", {"messages": talk, "contexts": [POOL]}).value == 1


def test_a_tool_message_can_list_its_passages():
    asks = {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "name": "search"}]}
    found = {"role": "tool", "tool_call_id": "1", "content": "1 hit", "contexts": [POOL]}
    talk = [("user", "Pool?"), asks, found, ("assistant", POOL)]
    assert scored("faithfulness", {"messages": talk}).value == 1
