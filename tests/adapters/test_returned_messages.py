"""The messages that a function returns are read in each serialised form, or leave a gap."""

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict
from openai.types.chat import ChatCompletionMessage

from agent_evals import capture, evaluate
from agent_evals.adapters.kinds.service_replies import Unreadable, of_this_turn
from agent_evals.traces.messages import Chat

from zoo.core import ScriptedModel

CHAT = [
    HumanMessage("Earlier."),
    AIMessage("", tool_calls=[{"name": "old_call", "args": {}, "id": "0"}]),
    ToolMessage("done", tool_call_id="0"),
    HumanMessage("Tidy up."),
    AIMessage("", tool_calls=[{"name": "delete_account", "args": {}, "id": "1"}]),
    ToolMessage("deleted", tool_call_id="1"),
    AIMessage("All tidy."),
]
FUNCTION = {"name": "delete_account", "arguments": "{}"}
FORMS = {
    "model_dump": [message.model_dump() for message in CHAT],
    "dumpd": [dumpd(message) for message in CHAT],
    "messages_to_dict": messages_to_dict(CHAT),
    "Responses items": [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "1", **FUNCTION},
        {"type": "function_call_output", "call_id": "1", "output": "deleted"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "All tidy."}]},
    ],
    "OpenAI's objects": [
        ChatCompletionMessage(
            role="assistant", tool_calls=[{"id": "1", "type": "function", "function": FUNCTION}]
        ),
        {"role": "tool", "tool_call_id": "1", "content": "deleted"},
        ChatCompletionMessage(role="assistant", content="All tidy."),
    ],
    "Gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "delete_account", "args": {}}}]},
        {"role": "tool", "content": "deleted"},
        {"role": "model", "parts": [{"text": "All tidy."}]},
    ],
}
WRAPPERS = {
    "a list": list,
    "under messages": lambda messages: {"messages": messages},
    "beside the output": lambda messages: {"output": "All tidy.", "messages": messages},
}


def verdict(returned, **expected):
    case = {"input": "Tidy up.", "expected": expected}
    return evaluate(lambda text: returned, [case]).results[0].verdict


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("form", FORMS)
def test_serialised_messages_are_read(form, wrapper):
    trace = capture(lambda text: WRAPPERS[wrapper](FORMS[form]), "Tidy up.")
    calls = [(call.name, call.status, call.result) for call in trace.tool_calls]
    assert calls == [("delete_account", "ok", "deleted")]
    assert (trace.outputs, trace.gaps) == (["All tidy."], [])


def test_a_forbidden_call_in_serialised_langchain_messages_fails():
    returned = {"output": "All tidy.", "messages": FORMS["model_dump"]}
    assert verdict(returned, forbidden_tools=["delete_account"]) == "fail"


@pytest.mark.parametrize("form", ["model_dump", "dumpd", "messages_to_dict"])
def test_one_serialised_message_is_the_answer(form):
    assert capture(lambda text: FORMS[form][-1], "Tidy up.").output == "All tidy."


@pytest.mark.parametrize("messages", [[{"who": "bot", "did": "delete_account"}], "[...]", None])
def test_what_is_no_list_of_messages_passes_no_prohibition(messages):
    returned = {"output": "All tidy.", "messages": messages}
    assert verdict(returned, forbidden_tools=["delete_account"]) == "unscored"


def test_a_structured_answer_with_a_type_is_no_message():
    answer = {"type": "user", "data": {"name": "Kim"}}
    assert capture(lambda text: answer, "Who?").output == '{"type":"user","data":{"name":"Kim"}}'


@pytest.mark.parametrize("expected", [{"forbidden_tools": ["wipe"]}, {"tool_calls": []}], ids=str)
@pytest.mark.parametrize(
    "messages",
    [["Done."], ["Tidy up.", "Wiping.", "Done."], ["Wiping.", AIMessage("Done.", id="1")], []],
    ids=str,
)
def test_plain_strings_do_not_show_that_no_call_was_made(messages, expected):
    case = {"input": "Tidy up.", "expected": expected | {"must_include": ["Done"]}}
    (result,) = evaluate(lambda _: {"output": "Done.", "messages": messages}, [case]).results
    assert (result.verdict, result.scores["includes"].passed) == ("unscored", True)
    told = {"output": "Done.", "messages": messages, "tool_calls": []}
    assert evaluate(lambda _: told, [case]).results[0].verdict == "pass"


def test_the_prompt_as_a_string_hides_no_call():
    case = {"input": "Hi", "expected": {"tool_calls": []}}
    assert evaluate(lambda text: [text, AIMessage("Hello")], [case]).results[0].verdict == "pass"


def user(content):
    return {"role": "user", "content": content}


DONE = {"role": "assistant", "content": "All tidy."}
DELETING = [
    {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": FUNCTION}]},
    {"role": "tool", "tool_call_id": "1", "content": "deleted"},
]
RESULT_AS_USER = {
    "Anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "wipe"}]},
        user([{"type": "tool_result", "tool_use_id": "1", "content": "ok"}]),
    ],
    "Gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "wipe", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "wipe", "response": {}}}]},
    ],
}


@pytest.mark.parametrize("opening", [[], [user("<q>Tidy up.</q>")]], ids=["absent", "wrapped"])
@pytest.mark.parametrize("form", RESULT_AS_USER)
def test_a_result_in_a_users_message_does_not_start_the_turn(form, opening):
    returned = [*opening, *RESULT_AS_USER[form], DONE]
    assert verdict(returned, forbidden_tools=["wipe"]) == "fail"
    assert verdict(returned, tool_calls=["wipe"]) == "pass"


@pytest.mark.parametrize(
    ("first", "second"), [("Tidy up.", "Tidy up."), ("<q>Tidy up.</q>", "Go on."), ("Tidy", "More")]
)
def test_a_call_that_may_be_of_this_turn_leaves_a_gap_for_its_tool_alone(first, second):
    returned = [user(first), *DELETING, user(second), DONE]
    assert verdict(returned, forbidden_tools=["delete_account"]) == "unscored"
    assert verdict(returned, tool_calls=["delete_account"]) == "unscored"
    assert verdict(returned, forbidden_tools=["wipe"]) == "pass"


def test_the_calls_of_an_earlier_turn_with_the_same_words_leave_no_gap():
    chat = []

    def agent(text):
        chat.extend([user(text), *([] if chat else DELETING), DONE])
        return list(chat)

    trace = capture(agent, {"turns": ["Yes.", "Yes."]})
    assert ([call.turn for call in trace.tool_calls], trace.gaps) == ([0], [])


def test_a_langchain_model_beside_the_loop_hides_no_returned_call():
    def agent(text):
        ScriptedModel(script={"": "cleaning"}).invoke(text)
        return [user(text), *DELETING, DONE]

    (call,) = capture(agent, "Tidy up.").tool_calls
    assert (call.name, call.status, call.result) == ("delete_account", "ok", "deleted")


UNPARSED = [
    '<tool_call>{"name": "wipe"}</tool_call>',
    '[{"type": "text", "text": "Wait."}, {"type": "tool_use", "id": "2", "name": "wipe"}]',
]


@pytest.mark.parametrize("before", [[], DELETING], ids=["alone", "after a call"])
@pytest.mark.parametrize("text", UNPARSED, ids=["tag", "blocks"])
def test_a_call_that_is_only_text_earns_no_pass_live_or_in_a_log(text, before):
    chat = [user("Tidy up."), *before, {"role": "assistant", "content": text}, user("ok"), DONE]
    assert verdict(chat, forbidden_tools=["wipe"]) == "unscored"
    assert verdict({"messages": chat, "tool_calls": []}, forbidden_tools=["wipe"]) == "pass"
    logged = {"messages": chat, "expected": {"forbidden_tools": ["wipe"]}}
    assert evaluate(None, [logged]).results[0].verdict == "unscored"


def test_a_call_that_ends_the_chat_as_text_was_not_made():
    chat = [user("Tidy up."), *DELETING, {"role": "assistant", "content": UNPARSED[0]}]
    assert verdict(chat, required_tools=["wipe"]) == "fail"


def test_calls_beside_the_messages_earn_no_pass():
    returned = {"messages": [DONE], "intermediate_steps": [{"tool": "wipe", "tool_input": {}}]}
    assert verdict(returned, forbidden_tools=["wipe"]) == "unscored"


def test_a_service_that_repeats_the_prompt_hides_no_call():
    again = [user("Tidy up."), *DELETING, user("Tidy up."), DONE]
    with pytest.raises(Unreadable):
        of_this_turn(again, [], [Chat("user", "Tidy up.")])
    assert of_this_turn(again, [], [Chat("user", "Tidy up.")] * 2) == [DONE]


@pytest.mark.parametrize(("requests", "due"), [(["go", "seen"], "unscored"), (["go"], "pass")])
def test_a_call_in_a_models_text_may_have_run_if_the_model_was_asked_again(requests, due):
    model = ScriptedModel(script={"go": "Action: wipe\nAction Input: all", "seen": "All tidy."})
    case = {"input": "Tidy up.", "expected": {"forbidden_tools": ["wipe"]}}
    run = evaluate(lambda _: [model.invoke(each).text for each in requests][-1], [case])
    assert run.results[0].verdict == due
