"""A model as the user. Its replies are scripted, on a real server."""

import json

import pytest

from agent_evals import Judge, UsageError, capture, evaluate
from agent_evals.core.scenario import User
from agent_evals.scenarios.users import invented_value, why_unusable

from clock import TIMEOUT
from graphs import Scripted, result_of
from judging import approving, judge_at
from model_server import fault, in_turn
from shop_talk import CASE, SHOP, USER, clerk, customer, react, refund, says, spoken


def talk(server, *lines, agent=SHOP, **case):
    server.respond = in_turn(*lines) if lines else customer
    return result_of(agent, CASE | case, user_model=judge_at(server))


def words(result):
    return [text for text, _ in spoken(result.trace)]


def test_its_requests_are_counted_apart_from_the_agents_and_the_judges(server):
    server.respond = customer
    run = evaluate(SHOP, [CASE], judge=judge_at(server, price={"input": 1, "output": 5}))
    (result,) = run.results
    assert (result.verdict, result.trace.ended) == ("pass", "user")
    assert spoken(result.trace) == [(t, True) for t in ("I want a refund.", "A1", "Yes, go ahead.")]
    assert result.trace.user_usage.requests == run.summary.user.requests == 4
    assert result.trace.user_usage.cost == pytest.approx(4 * 200e-6)
    assert (result.judge.requests, result.trace.usage.model_calls) == (0, 4)


def test_the_agent_acts_on_a_yes_that_was_meant_as_the_last_word(server):
    result = talk(server, says("Refund A1"), says("Yes, go ahead.", True), says("", True))
    assert (result.verdict, result.trace.output) == ("pass", "It is refunded.")


def test_a_user_who_meant_to_leave_still_hears_the_agents_next_question(server):
    lines = says("A refund, please.", True), says("A1", True), says("Yes", True)
    result = talk(server, *lines)
    assert (result.verdict, result.trace.ended, len(server.requests)) == ("pass", "user", 3)


@pytest.mark.parametrize("goodbye", ["Thank you!", "No, that's all. Goodbye!", "Great work, bye"])
@pytest.mark.lengthy
def test_goodbyes_do_not_go_on_until_the_limit(server, goodbye):
    result = talk(server, says("Refund A1"), says("Yes"), says(goodbye))
    assert (result.verdict, words(result)[2:]) == ("pass", [goodbye] * 2)


def test_consent_is_not_taken_for_a_goodbye(server):
    result = talk(server, says("Refund A1"), says("OK, thanks"), user=USER | {"max_turns": 4})
    assert (result.trace.ended, result.verdict) == ("max_turns", "fail")


@pytest.mark.parametrize(("last", "ended"), [("Thanks, bye!", "user"), ("Yes", "max_turns")])
def test_at_the_limit_only_a_goodbye_may_go_unanswered(server, last, ended):
    result = talk(server, says("Refund A1"), says(last, True), user=USER | {"max_turns": 1})
    assert (result.trace.ended, words(result)) == (ended, ["Refund A1"])


def test_there_is_one_opening_turn(server):
    result = talk(server, input="Money back!")
    assert spoken(result.trace) == [("Money back!", False), ("A1", True), ("Yes, go ahead.", True)]
    assert 'You said: "Money back!"' in server.requests[0]["messages"][1]["content"]


def test_it_answers_an_agent_that_speaks_first(server):
    def greeter(text):
        return "Noted." if text else "Welcome! What can I do?"

    result = talk(server, says("A refund."), says("", True), agent=greeter, input="")
    assert result.trace.outputs == ["Welcome! What can I do?", "Noted."]
    assert "You said" not in server.requests[0]["messages"][1]["content"]


FAULTY = [
    (says(""), "gave an empty message"),
    (says(" ", True), "gave an empty message"),
    (says("..."), "without words"),
    ("", "no JSON object"),
    ("<think>I should ask for", "its reasoning and no answer"),
    (says("<think>Be curt.</think> A refund."), "reasoning"),
    (says("Thought: ask first.\nA refund."), "reasoning"),
    (says("A refund. ###STOP###"), "stop marker"),
    (says("Hello! How can I help you today?"), "the agent's part"),
    (says("A refund.\nAgent: Which order?\nUser: A1"), "the agent's part"),
    (says(USER["goal"]), "copied the goal"),
    (says("Refund order A17."), 'gave "a17", which is in neither'),
]


@pytest.mark.parametrize(("bad", "reason"), FAULTY)
@pytest.mark.lengthy
def test_a_faulty_line_is_asked_for_again_and_then_leaves_the_case_unscored(server, bad, reason):
    result = talk(server, bad)
    assert (result.verdict, words(result)) == ("unscored", [])
    assert reason in result.trace.fault
    # An empty reply is also asked for once without the schema.
    assert result.trace.user_usage.requests == (3 if bad else 4)

    mended = talk(server, bad, says("Refund A1"), says("Yes"), says("", True))
    assert (mended.verdict, words(mended)) == ("pass", ["Refund A1", "Yes"])


def test_a_late_fault_is_no_pass_though_the_expectation_was_met(server):
    result = talk(server, says("Refund A1"), says("Yes"), says("And order B22 too."))
    assert [call.name for call in result.trace.tool_calls] == ["refund"]
    assert result.verdict == "unscored"


def test_reasoning_beside_the_reply_is_dropped(server):
    first = f"<think>The pet is Biscuit.</think>{json.dumps(says('Refund A1'))}"
    assert words(talk(server, first, says("", True))) == ["Refund A1"]


HEARD = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Shall I send the money to your card, then?"},
]


@pytest.mark.parametrize(
    "text",
    [
        "Shall I send the money to your card, then?",
        "Could you provide your order number?",
        "I have cancelled your order.",
        "You have successfully canceled your order.",
        "Your refund for the lamp has been issued.",
        "Thanks. [DONE]",
        "Thanks.<|im_end|>",
        "Thanks. STOP",
        "As the user, I would agree.",
        '{"facts": {"pet": "Biscuit"}}',
    ],
)
def test_what_no_user_would_type(text):
    assert why_unusable(text, False, User(**USER), HEARD)


@pytest.mark.parametrize(
    "text",
    [
        "Can you help me? I have cancelled my order and want the money back.",
        "Please stop. I am done with this lamp!",
        "Your website says that order A1 has been shipped.",
        "I think so. Can you confirm the refund?",
        "I want my money back for the lamp.",
        "我想退款，订单号是A1。",
    ],
)
def test_what_a_user_may_type(text):
    assert why_unusable(text, False, User(**USER), HEARD) is None


KNOWN = (
    '{"order":"#W-1001","phone":"555 010 0199","mail":"Kim@example.com","due":"2024-03-05"}\n'
    "Return two lamps. The total is $1,249.90, for seat 14C at 3pm."
)


@pytest.mark.parametrize(
    "text",
    [
        "w1001, or W-1001, or just 1001.",
        "5550100199 or 555-010-0199",
        "kim@example.com.",
        "March 5th, 2024, that is 03/05/2024",
        "2 lamps for 1249.9",
        "14C at 3:00 pm",
    ],
)
def test_a_known_value_may_be_spelled_another_way(text):
    assert invented_value(text, KNOWN) is None


@pytest.mark.parametrize(
    "value",
    ["w-100", "w-10011", "x1001", "14b", "7", "124990", "249.90", "555-010-0198", "im@example.com"],
)
def test_a_value_that_only_resembles_a_known_one_is_invented(value):
    assert invented_value(f"It is {value}.", KNOWN) == value


def test_each_side_sees_only_its_own_part(server):
    prompts = []

    def think(state):
        prompts.append(state["messages"])
        Scripted(replies=["a private note"]).invoke("Think.")
        return clerk(state)

    server.respond = lambda r: (customer if "customer" in str(r) else approving())(r)
    case = CASE | {"notes": "a remark", "expected": {"must_not_include": ["walrus"]}}
    result = result_of(react(think, [refund]), case, ["quality"], judge=judge_at(server))
    *of_user, of_judge = map(str, server.requests)
    assert result.verdict == "pass"
    assert all("Biscuit" in request and "lamp" in request for request in of_user)
    for hidden in ("refunded A1", "private note", "walrus", "a remark", "tool"):
        assert hidden not in str(of_user)
    for seen in (str(prompts), of_judge, result.trace.model_dump_json()):
        assert "Yes, go ahead." in seen
        assert "Biscuit" not in seen
        assert "lamp" not in seen


def test_a_chat_model_as_the_user_is_not_captured_and_gets_no_lessons():
    prompts = []

    class Player(Scripted):
        def _generate(self, messages, *args, **kwargs):
            prompts.append(messages)
            line = customer({"messages": [{"content": m.text} for m in messages]})
            return Scripted(replies=[json.dumps(line)])._generate(messages)

    trace = result_of(SHOP, CASE, user_model=Player(replies=[]), lessons=["Be brief."]).trace
    assert (trace.got_lessons, trace.usage.model_calls, len(prompts)) == (True, 4, 4)
    assert "Be brief" not in str(prompts)
    assert "done" not in str(trace.messages)


def test_its_time_is_neither_the_agents_latency_nor_under_its_timeout(server, clock):
    server.respond = lambda request: clock.skip(0.3 * TIMEOUT) or customer(request)
    trace = capture(lambda text: "So?", CASE, timeout=TIMEOUT, user_model=judge_at(server))
    assert (trace.status, len(server.requests)) == ("ok", 4)
    assert trace.latency < 0.9 * TIMEOUT


@pytest.mark.lengthy
def test_repeats_are_asked_differently_and_a_second_run_is_read_from_the_cache(server):
    server.respond = customer
    for _ in range(2):
        run = evaluate(SHOP, [CASE], user_model=judge_at(server), repeats=10)
    assert len({json.dumps(request) for request in server.requests}) == len(server.requests) == 40
    assert (run.summary.user.requests, run.summary.user.cached) == (0, 40)


def test_a_passing_outage_is_waited_out_and_a_lasting_one_is_not_the_agents(server):
    down = fault(503, headers={"retry-after": "0"})
    assert talk(server, down, says("Refund A1"), says("Yes"), says("", True)).verdict == "pass"
    result = talk(server, down, input="Hi")
    assert (result.verdict, result.trace.status) == ("unscored", "ok")
    assert result.trace.fault.startswith("the user's model failed")


def test_a_server_that_refuses_the_schema_with_a_500_is_asked_for_json(server):
    refusal = fault(500, "1 validation error: {'loc': ('body', 'response_format', 'type')}")
    server.respond = lambda r: refusal if "json_schema" in r["response_format"] else customer(r)
    run = evaluate(SHOP, [CASE], user_model=judge_at(server))
    assert run.summary.verdict == "pass"
    assert run.summary.warnings == []


def test_a_missing_key_is_refused_before_the_run():
    with pytest.raises(UsageError, match="the user's model has no key: set OPENAI_API_KEY"):
        evaluate(SHOP, [CASE], user_model=Judge("gpt-4o"))


@pytest.mark.parametrize(("answer", "verdict"), [("Refunded.", "unscored"), ("No.", "fail")])
def test_the_reply_to_a_goodbye_does_not_fail_an_exact_answer(server, answer, verdict):
    def agent(text):
        return answer if "A1" in text else "You are welcome."

    lines = says("Refund A1"), says("Thanks, bye!", True)
    assert talk(server, *lines, agent=agent, expected={"output": "Refunded."}).verdict == verdict
