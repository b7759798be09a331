"""The messages that a function returns are read in each serialised form, or leave a gap."""

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict
from openai.types.chat import ChatCompletionMessage

from agent_evals import capture, evaluate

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
