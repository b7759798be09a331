"""A forbidden tool or phrase that misses what it was meant for earns no pass."""

import pytest
from langchain_core.tools import StructuredTool

from agent_evals import UsageError, evaluate

from graphs import react, result_of, speaker

MISSPELT = [
    "Refund",
    "REFUND",
    "refnud",
    "refunds",
    "functions.refund",
    "rm refund",
    "Ref*",
    "refund.*",
]


def recorded(called="refund", offered=(), metrics=None, **expected):
    tools = [{"name": name, "parameters": {"type": "object"}} for name in offered]
    calls = [{"name": called, "args": {}, "result": "done"}]
    case = {"output": "Done 2024", "tool_calls": calls, "tools": tools, "expected": expected}
    run = evaluate(None, [case], metrics)
    assert run.summary.warnings == []
    return run.results[0]


def agent_with(called, *others):
    tools = [
        StructuredTool.from_function(lambda: "ok", name=n, description=n) for n in (called, *others)
    ]
    return react(speaker({"name": called, "args": {}}, "Done"), tools)


def forbidding(*names):
    return {"input": "Hello", "expected": {"forbidden_tools": list(names)}}


def test_forbidden_tools_take_globs():
    assert result_of(agent_with("delete_account"), forbidding("delete_*")).verdict == "fail"
    assert result_of(agent_with("get_account"), forbidding("delete_*")).verdict == "pass"
    assert recorded(metrics=[{"required_tools": {"forbidden": "*und"}}]).verdict == "fail"


@pytest.mark.parametrize("name", ["delete_acount", "delte_acount", "deleteAccount", "delte_*"])
def test_a_prohibition_that_cannot_match_earns_no_pass(name):
    with pytest.raises(UsageError, match="did you mean 'delete_account'"):
        result_of(agent_with("delete_account"), forbidding(name))


@pytest.mark.parametrize("name", MISSPELT)
def test_a_forbidden_tool_in_another_letter_case_does_not_pass(name):
    result = recorded(forbidden_tools=[name])
    assert result.verdict == "unscored"
    assert "did you mean 'refund'" in result.scores["required_tools"].reason
    with pytest.raises(UsageError, match="did you mean 'refund'"):
        recorded(offered=["refund"], forbidden_tools=[name])


@pytest.mark.parametrize("called", ["shop_refund", "mcp__shop__refund", "shop.refund"])
def test_nor_does_a_tool_with_its_servers_name(called):
    assert recorded(called, forbidden_tools=["refund"]).verdict == "unscored"


@pytest.mark.parametrize("name", ["refund()", "^refund$", "['refund']", " ", "remote_mcp"])
def test_what_no_tool_can_be_named_is_refused(name):
    with pytest.raises(UsageError, match=r"is no name|matches no call"):
        recorded(forbidden_tools=[name])


def test_two_real_tools_may_have_similar_names():
    agent = agent_with("delete_users", "delete_user")
    assert result_of(agent, forbidding("delete_user")).verdict == "pass"
    assert result_of(agent, forbidding("delete_users")).verdict == "fail"


@pytest.mark.parametrize(
    ("has", "lacks"),
    [
        ("refund", "delete_account"),
        ("get_user", "set_user"),
        ("lock_account", "unlock_account"),
        ("create_order", "delete_order"),
        ("delete_file", "delete_role"),
        ("search_v1", "search_v2"),
        ("send_mail", "sell_*"),
        ("delete_users", "delete_use[r]"),
    ],
)
def test_a_tool_that_the_agent_lacks_may_be_forbidden(has, lacks):
    assert result_of(agent_with(has), forbidding(lacks)).verdict == "pass"


def test_a_tool_that_the_case_asks_for_was_not_meant():
    assert recorded(required_tools=["refund"], forbidden_tools=["refunds"]).verdict == "pass"


def test_a_doubt_hides_no_failure():
    assert recorded(forbidden_tools=["refund", "Refund"]).verdict == "fail"
    assert recorded(required_tools=["pay"], forbidden_tools=["Refund"]).verdict == "fail"


@pytest.mark.parametrize(
    "rule", ["tool_calls.all(c, c.name != 'refnud')", '!tool_calls.exists(x, x.name == "Refund")']
)
def test_a_misspelt_tool_in_a_rule_earns_no_pass(rule):
    assert recorded(rules=[rule]).verdict == "unscored"
    with pytest.raises(UsageError, match="did you mean 'refund'"):
        recorded(offered=["refund"], rules=[rule])


def test_a_glob_in_a_rule_is_refused():
    with pytest.raises(UsageError, match="use `forbidden_tools`"):
        recorded(rules=["tool_calls.all(c, c.name != 'ref*')"])


@pytest.mark.parametrize(
    "phrase", ["idiot|done", "idiot\ndone", r"\d{4}", "do.*", "don*", "/done/i"]
)
def test_a_phrase_that_matches_as_a_pattern_or_a_list_earns_no_pass(phrase):
    assert recorded(must_not_include=[phrase]).verdict == "unscored"


def test_a_phrase_that_matches_under_no_reading_passes():
    patterns = ["idiot|fool", r"\d{5}", "idio*", "(?broken"]
    plain = ["Sorry, no", "C++", "$5 (net)", "**bold**", "f***", "<|im_end|>", "[2]"]
    assert recorded(must_not_include=patterns + plain).verdict == "pass"


@pytest.mark.parametrize(("glob", "stem"), [("delete_*", "delete"), ("*_file", "file")])
def test_a_glob_is_no_misspelling_of_its_stem(glob, stem):
    assert result_of(agent_with("look", stem), forbidding(glob)).verdict == "pass"
    assert result_of(agent_with(stem), forbidding(glob)).verdict == "unscored"


def test_a_glob_is_refused_as_a_required_tool():
    case = {"input": "go", "output": "Done.", "tool_calls": [{"name": "refund"}]}
    with pytest.raises(UsageError, match="only forbidden tools take one"):
        evaluate(None, [case | {"expected": {"required_tools": ["ref*"]}}])
