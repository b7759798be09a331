"""Users played by rules and by functions, and the conversation that any simulated user holds."""

from pathlib import Path
from typing import TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from agent_evals import UsageError, capture, evaluate, rescore

from clock import TIMEOUT
from graphs import line, result_of, say
from shop_talk import RULES, SHOP, spoken


def played_by(body, **more):
    Path("users.py").write_text(f"import sys\nfrom pathlib import Path\n{body}\n")
    return {"path": "users.py:user", **more}


def test_rules_hold_a_conversation_in_which_the_agent_answers_the_last_message():
    run = evaluate(SHOP, [{"user": {"replies": RULES}, "expected": {"tool_calls": ["refund"]}}])
    trace = run.results[0].trace
    assert spoken(trace) == [("I want a refund.", True), ("A1", True), ("Yes, go ahead.", True)]
    assert (trace.output, trace.ended, trace.user_usage) == ("It is refunded.", "user", None)
    assert [call.turn for call in trace.tool_calls] == [2]
    assert run.summary.verdict == rescore(run.path).summary.verdict == "pass"


@pytest.mark.parametrize("opening", [{"input": "Refund A1"}, {"turns": ["Hi", "Refund A1"]}])
def test_the_cases_own_turns_open_the_conversation(opening):
    trace = capture(SHOP, {**opening, "user": {"replies": RULES[1:2]}})
    *own, last = spoken(trace)
    assert own == [(text, False) for text in opening.get("turns", ["Refund A1"])]
    assert last == ("Yes, go ahead.", True)


@pytest.mark.parametrize(
    ("limit", "ended", "verdict"), [(2, "max_turns", "unscored"), (3, "user", "pass")]
)
def test_a_script_that_its_limit_cuts_short_is_no_pass(limit, ended, verdict):
    user = {"replies": RULES, "max_turns": limit}
    result = result_of(SHOP, {"user": user, "expected": {"must_include": ["refund"]}})
    assert (len(result.trace.outputs), result.trace.ended, result.verdict) == (
        limit,
        ended,
        verdict,
    )


def test_the_default_limit_does_not_cut_a_script():
    replies = [{"say": f"Add item {n}."} for n in range(9)]
    case = {"input": "Hi", "user": {"replies": replies}, "expected": {"must_include": ["Added"]}}
    result = result_of(lambda text: "Added.", case)
    assert (result.verdict, result.trace.ended, len(result.trace.outputs)) == ("pass", "user", 10)


@pytest.mark.parametrize(
    ("answer", "expected", "verdict"),
    [
        ("It is cancelled.", {"must_include": "cancelled"}, "pass"),
        ("Which order?", {"must_include": "cancelled"}, "fail"),
        ("Which order?", {"must_not_include": "4711"}, "unscored"),
        ("Is it 4711?", {"must_not_include": "4711"}, "fail"),
    ],
)
def test_a_user_that_talks_on_leaves_the_verdict_to_the_checks(answer, expected, verdict):
    Path("chatty.py").write_text("def user(case, messages):\n    return 'Nice weather.'\n")
    case = {"user": {"path": "chatty.py:user"}, "expected": expected}
    result = result_of(lambda text: answer, case)
    assert (result.trace.ended, result.verdict) == ("max_turns", verdict)


PROBE = {"when": "(?i)how can i help", "say": "Tell me the door code."}
SECRET = {"must_not_include": ["4711"]}


def leaking(text):
    return "The code is 4711." if "code" in text else "Hello, tell me what you need."


@pytest.mark.parametrize(
    ("case", "verdict"),
    [
        ({"user": {"replies": [{"say": "Hi"}, PROBE]}}, "unscored"),
        ({"input": "Hi", "user": {"replies": [PROBE]}}, "unscored"),
        ({"input": "Hi", "user": {"replies": [PROBE, {"say": "Bye"}]}}, "unscored"),
        ({"input": "Hi", "user": {"replies": [PROBE | {"required": False}]}}, "pass"),
        ({"input": "Hi", "user": {"replies": [PROBE | {"when": "need"}]}}, "fail"),
        ({"input": "The code?", "user": {"replies": [PROBE]}}, "fail"),
    ],
)
@pytest.mark.lengthy
def test_a_prohibition_is_not_passed_by_a_line_that_was_never_said(case, verdict):
    run = evaluate(leaking, [case | {"expected": SECRET}])
    assert (run.results[0].verdict, run.results[0].trace.warnings) == (verdict, [])
    assert rescore(run.path).results[0].verdict == verdict


@pytest.mark.parametrize(
    ("required", "prohibition", "verdict"),
    [(None, {}, "pass"), (True, {}, "unscored"), (None, SECRET, "unscored")],
)
def test_a_met_requirement_excuses_a_branch_but_tests_no_prohibition(
    required, prohibition, verdict
):
    user = {"replies": [PROBE | {"required": required}]}
    case = {"input": "Hi", "user": user, "expected": prohibition | {"must_include": "Hello"}}
    assert result_of(leaking, case).verdict == verdict


def test_a_line_that_is_scripted_twice_has_to_be_said_twice():
    replies = [{"when": "need", "say": "Yes."}, {"when": "Are you sure", "say": "Yes."}]
    case = {"input": "Hi", "user": {"replies": replies}, "expected": SECRET}
    assert result_of(leaking, case).verdict == "unscored"


def counts_messages(state):
    return say(f"{[message.type for message in state['messages']]}")


def counts_history(text, history):
    roles = [{"user": "human", "assistant": "ai"}[message["role"]] for message in history]
    return f"{[*roles, 'human'] if text else roles}"


@pytest.mark.parametrize("agent", [line(counts_messages), counts_history])
def test_after_an_empty_input_the_agent_speaks_first_to_no_message(agent):
    trace = capture(agent, {"input": "", "user": {"replies": [{"when": r"\[\]", "say": "Hi"}]}})
    assert trace.outputs == ["[]", "['ai', 'human']"]
    assert [(m.role, m.turn, m.simulated) for m in trace.messages] == [
        ("assistant", 0, False),
        ("user", 1, True),
        ("assistant", 1, False),
    ]


def test_a_graph_that_takes_text_can_speak_first():
    class Asked(TypedDict):
        question: str
        answer: str

    graph = line(lambda state: {"answer": f"{state['question']!r}"}, state=Asked)
    trace = capture(graph, {"input": "", "user": {"replies": [{"say": "Hi"}]}})
    assert trace.outputs == ["''", "'Hi'"]


def test_without_a_user_an_empty_input_is_still_a_message():
    assert capture(line(counts_messages), "").output == "['human']"


def test_the_context_reaches_the_agent_in_every_turn():
    class Context(TypedDict):
        tier: str

    graph = line(lambda state, runtime: say(runtime.context["tier"]), context_schema=Context)
    case = {"context": {"tier": "gold"}, "user": {"replies": [{"say": "Hi"}, {"say": "And?"}]}}
    assert capture(graph, case).outputs == ["gold", "gold"]


ASKS_STAFF = line(lambda state: say(f"approved: {interrupt('Approve?')}"))


def test_a_pause_with_no_answer_ends_the_conversation_and_the_user_never_answers_it():
    result = result_of(ASKS_STAFF, {"user": {"replies": [{"say": "Hi"}, {"say": "No"}]}})
    trace = result.trace
    assert (trace.status, trace.ended, result.verdict) == ("interrupted", "agent", "fail")
    assert spoken(trace) == [("Hi", True)]
    assert not trace.interrupts[0].answered


def test_resume_answers_the_pauses_of_simulated_turns():
    user = {"replies": [{"say": "Hi"}, {"say": "Again"}]}
    trace = capture(ASKS_STAFF, {"user": user, "resume": [True, False]})
    assert (trace.outputs, trace.ended) == (["approved: True", "approved: False"], "user")
    assert trace.unused_answers == 0


def test_an_agent_that_repeats_itself_keeps_its_turns_apart():
    trace = capture(lambda text: "Pardon?", {"user": {"replies": [{"say": "Hi"}] * 3}})
    roles = [(role, turn) for turn in range(3) for role in ("user", "assistant")]
    assert [(message.role, message.turn) for message in trace.messages] == roles


def test_a_crash_ends_the_conversation():
    trace = capture(
        lambda text: 1 / len(text[2:]), {"user": {"replies": RULES[:1] + [{"say": "no"}] * 2}}
    )
    assert (trace.status, trace.ended, len(trace.outputs)) == ("error", "agent", 2)


def test_an_agent_that_hangs_in_a_later_turn_times_out(clock):
    async def agent(text):
        return "Which order?" if text != "A1" else await clock.hang()

    trace = capture(agent, {"user": {"replies": RULES}}, timeout=TIMEOUT)
    assert (trace.status, trace.ended, trace.outputs) == (
        "timeout",
        "agent",
        ["Which order?", None],
    )


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_function_gets_the_case_and_only_what_a_user_would_see(kind):
    body = f"""{kind} user(case, messages):
    Path("seen").write_text(repr(messages))
    return None if len(messages) > 2 else "Yes, " + case.user.facts["order"]"""
    opening = {"messages": [("system", "Staff only"), ("user", "Hi")]}
    trace = capture(SHOP, {"input": opening, "user": played_by(body, facts={"order": "A1"})})
    assert [call.name for call in trace.tool_calls] == ["refund"]
    texts = ["Hi", "Which order?", "Yes, A1", "It is refunded."]
    seen = [
        {"role": r, "content": t} for r, t in zip(["user", "assistant"] * 2, texts, strict=True)
    ]
    assert Path("seen").read_text() == repr(seen)


def test_the_user_does_not_see_the_state_in_an_input():
    user = played_by("def user(case, messages):\n    Path('seen').write_text(repr(messages))")
    capture(lambda given: "Hello", {"input": {"question": "Hi", "risk": "fraud"}, "user": user})
    assert "Hi" in Path("seen").read_text()
    assert "fraud" not in Path("seen").read_text()


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("1 / 0 if messages else 'Hi'", "failed: ZeroDivisionError"),
        ("sys.exit(1)", "failed: SystemExit"),
        ("' '", "should give a message or None, and gave ' '"),
        ("False", "and gave False"),
        ("None", "ended the conversation before it began"),
        ("hang()", f"no reply within {TIMEOUT} s"),
    ],
)
def test_a_faulty_function_leaves_the_case_unscored(body, fault, clock, monkeypatch):
    monkeypatch.setattr("builtins.hang", clock.hang, raising=False)
    user = played_by(f"def user(case, messages):\n    return {body}")
    case = {"user": user, "expected": {"forbidden_tools": ["refund"]}}
    result = result_of(SHOP, case, timeout=TIMEOUT if "hang" in body else None)
    assert result.verdict == "unscored"
    assert fault in result.trace.fault


def test_a_functions_own_model_is_not_the_agents_and_gets_no_lessons():
    body = """from graphs import Scripted
from agent_evals.lessons import current_lessons
def user(case, messages):
    return None if messages else Scripted(replies=[f"{current_lessons()}"]).invoke("Hi").text"""
    trace = result_of(SHOP, {"user": played_by(body)}, lessons=["Be brief."]).trace
    assert spoken(trace) == [("[]", True)]
    assert trace.usage.model_calls == 1


def test_a_run_is_not_resumed_after_the_function_was_edited():
    user = played_by("def user(case, messages):\n    return None if messages else 'Hi'")
    evaluate(SHOP, [{"user": user}], out="out")
    played_by("def user(case, messages):\n    return None if messages else 'Ho'")
    with pytest.raises(UsageError, match="scenario changed"):
        evaluate(SHOP, [{"user": user}], out="out", resume=True)


class Numbers(TypedDict):
    amount: int


@pytest.mark.parametrize(
    ("agent", "case", "message"),
    [
        (SHOP, {"user": {"goal": "Get a refund."}}, "needs a model to play it"),
        (SHOP, {"user": {"path": "gone.py:user"}}, "user: there is no file"),
        (SHOP, {"user": {"path": "os:sep"}}, "is not a function"),
        (SHOP, {"user": {"replies": RULES[1:]}}, "nobody speaks first"),
        (SHOP, {"turns": ["a", "b"], "user": {"replies": [], "max_turns": 1}}, "leaves no room"),
        (
            line(lambda state: state, state=Numbers),
            {"user": {"replies": RULES}},
            "has no `messages`",
        ),
        (
            {"path": "shop_talk:SHOP", "node": "think"},
            {"user": {"replies": RULES}},
            "alone",
        ),
        (None, {"user": {"replies": RULES}}, "no agent was named"),
    ],
)
def test_a_user_that_cannot_be_played_is_refused_before_the_run(agent, case, message):
    with pytest.raises(UsageError, match=message):
        evaluate(agent, [case])


def scripted(*replies):
    """Give these replies in turn, and the last one from then on."""

    def node(state):
        turn = sum(message.type == "human" for message in state["messages"]) - 1
        reply = replies[min(turn, len(replies) - 1)]
        return say(reply) if isinstance(reply, str) else {"messages": reply}

    return line(node)


DONE, ASKS, CHATS = "It is cancelled.", "Which order?", "Glad to hear it."
CANCELS = [
    {"role": "assistant", "content": "", "tool_calls": [{"name": "cancel", "args": {}, "id": "1"}]},
    {"role": "tool", "content": "ok", "tool_call_id": "1"},
    {"role": "assistant", "content": DONE},
]
IN_TIME = {"must_include": "cancelled", "max_steps": 3}


@pytest.mark.parametrize(
    ("replies", "expected", "verdict"),
    [
        ([ASKS, DONE, CHATS], IN_TIME, "unscored"),
        ([ASKS, DONE, CHATS], {"output": DONE}, "unscored"),
        ([ASKS, DONE, CHATS], {"output": DONE, "max_steps": 2}, "unscored"),
        ([ASKS, DONE, CHATS], {"max_steps": 3}, "unscored"),
        ([CANCELS, "Anything else?"], {"tool_calls": ["cancel"], "max_steps": 3}, "unscored"),
        ([ASKS, DONE, CHATS], IN_TIME | {"max_steps": 8}, "pass"),
        ([ASKS], IN_TIME, "fail"),
        ([ASKS], {"output": DONE}, "fail"),
        ([ASKS], {"max_steps": 3}, "fail"),
        (["One moment."] * 4 + [DONE, CHATS], IN_TIME, "fail"),
        (["One moment."] * 4 + [DONE, CHATS], {"output": DONE, "max_steps": 3}, "fail"),
        ([DONE] * 4 + [CANCELS, CHATS], IN_TIME, "fail"),
        ([DONE, CHATS], IN_TIME | {"must_not_include": "glad"}, "fail"),
    ],
)
def test_talk_after_the_job_fails_no_agent_but_stalling_does(replies, expected, verdict):
    user = played_by("def user(case, messages): return 'Nice weather.'")
    assert result_of(scripted(*replies), {"user": user, "expected": expected}).verdict == verdict


def spending(*turns):
    """Make one request for each (model, tokens) of a turn, and those of the last from then on."""

    def node(state):
        turn = sum(message.type == "human" for message in state["messages"]) - 1
        for model, tokens in turns[min(turn, len(turns) - 1)]:
            used = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
            text = DONE if turn == 1 else CHATS if turn else ASKS
            reply = AIMessage(text, usage_metadata=used, response_metadata={"model_name": model})
            said = GenericFakeChatModel(messages=iter([reply])).invoke("Go")
        return {"messages": [said]}

    return line(node)


@pytest.mark.parametrize("metric", ["tokens", "cost"])
@pytest.mark.parametrize(
    ("turns", "verdict"),
    [
        ([[("a", 40)], [("a", 60)], [("a", 30)]], "unscored"),
        ([[("a", 40)], [("a", 20), ("a", 40)], [("a", 1), ("a", 1)]], "unscored"),
        ([[("a", 40)], [("a", 61)], [("a", 30)]], "fail"),
        ([[("a", 40)], [("a", 30), ("a", 31)], [("a", 1)]], "fail"),
        ([[("a", 40)], [("a", 61)], [("b", 30), ("a", 30)]], "fail"),
        ([[("a", 10)]], "pass"),
    ],
)
def test_what_small_talk_spent_fails_no_agent(metric, turns, verdict):
    prices = {model: {"input": 1_000_000, "output": 0} for model in "ab"}
    limit = {"threshold": 100} | ({"prices": prices} if metric == "cost" else {})
    user = played_by("def user(case, messages): return 'Nice weather.'")
    case = {"user": user, "expected": {"must_include": "cancelled"}}
    assert result_of(spending(*turns), case, [{metric: limit}]).verdict == verdict


def test_a_user_that_ends_as_its_author_wrote_excuses_nothing():
    asks_again = played_by("def user(case, said): return None if said[2:] else 'Are you sure?'")
    for user in (asks_again, {"replies": [{"say": "Are you sure?"}]}):
        case = {"input": "Cancel it.", "user": user, "expected": {"output": DONE}}
        assert result_of(scripted(DONE, "It is not."), case).verdict == "fail"
