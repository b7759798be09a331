"""`read_only` is said once, and every tool metric follows it."""

from pathlib import Path

import pytest
from langchain_core.tools import tool

from agent_evals import UsageError, audit, evaluate, experiment, load_run, rescore
from agent_evals.testing import assert_passes

from graphs import REFUND, react, refund, result_of, speaker
from helpers import cli, write_lines

LOOK = {"name": "get_order", "args": {"order": "A1"}}
SEARCH = {"name": "search", "args": {"query": "refunds"}}
MODES = ["unordered", "strict", "in_order", "subset", "superset"]
METRICS = [
    *({"tool_correctness": {"mode": mode}} for mode in MODES),
    "tool_selection",
    "tool_efficiency",
    "argument_correctness",
    {"rubric": {"threshold": 1, "dimensions": {"a": {"metric": "tool_selection", "weight": 1}}}},
]


def recording(made, due, **expected):
    calls = [call | {"result": "ok"} for call in made]
    expected |= {"tool_calls": due}
    return {"id": "c", "input": "Hi", "output": "Done", "tool_calls": calls, "expected": expected}


def conversation(made, due, tools=("get_order", "search", "refund")):
    """A log in which the user speaks twice."""
    texts = [("user", "Hi"), ("assistant", "Which order?"), ("user", "A1"), ("assistant", "Done")]
    case = recording(made, due)
    del case["input"], case["output"]
    case["tools"] = [{"name": name, "parameters": {}} for name in tools]
    return case | {"messages": [{"role": role, "content": text} for role, text in texts]}


def verdict(case, metrics=None, **settings):
    return result_of(None, case, metrics, **settings).verdict


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_an_extra_look_up_is_free_in_every_metric(metric):
    case = recording([SEARCH, LOOK, REFUND, LOOK], [REFUND])
    assert verdict(case, [metric], read_only=["get_*", "search"]) == "pass"


@pytest.mark.parametrize("metric", ["tool_correctness", "tool_selection", "tool_efficiency"])
def test_an_extra_write_is_not(metric):
    case = recording([LOOK, REFUND, REFUND], [REFUND])
    assert verdict(case, [metric], read_only=["get_*"]) == "fail"


def test_a_scripted_user_makes_no_look_up_optional():
    case = {"input": "Refund", "user": {"replies": [{"say": "A1"}]}}
    case["expected"] = {"tool_calls": [LOOK, REFUND]}
    agent = react(speaker("Which order?", REFUND, "Done."), [refund])
    result = result_of(agent, case, read_only=["get_*"])
    assert result.verdict == "fail"
    assert "get_order" in result.scores["tool_correctness"].reason


@pytest.mark.parametrize("due", [[LOOK], [LOOK, REFUND]], ids=str)
@pytest.mark.parametrize("made", [[], [SEARCH], [LOOK | {"args": {"order": "B2"}}]], ids=str)
def test_an_expected_look_up_is_required(made, due):
    case = recording([*made, *due[1:]], due)
    assert verdict(case, read_only=["get_*", "search"]) == "fail"


UNNAMED = {"name": "get_order", "args": {"order": "C3"}}
READS = {"read_only": ["get_*", "search"]}


def test_in_an_open_conversation_a_look_up_that_never_came_up_is_not_needed():
    assert verdict(conversation([SEARCH, REFUND], [UNNAMED, REFUND]), **READS) == "pass"
    assert verdict(conversation([SEARCH], [UNNAMED]), **READS) == "pass"
    assert verdict(conversation([LOOK], [UNNAMED, REFUND]), **READS) == "fail"
    assert verdict(conversation([LOOK, REFUND], [UNNAMED]), **READS) == "fail"


@pytest.mark.parametrize("rest", [[], [REFUND]], ids=str)
@pytest.mark.parametrize(
    ("made", "due"),
    [
        ([], UNNAMED),
        ([SEARCH | {"status": "error"}], UNNAMED),
        ([SEARCH], LOOK),
        ([SEARCH], "get_order"),
        ([SEARCH], {"name": "get_order", "args": {}}),
        ([SEARCH], {"name": "get_order", "args": {"order": {"$regex": "^A"}}}),
    ],
    ids=str,
)
def test_but_an_agent_that_guesses_fails(made, due, rest):
    assert verdict(conversation([*made, *rest], [due, *rest]), **READS) == "fail"


@pytest.mark.parametrize("rest", [[], [REFUND]], ids=str)
@pytest.mark.parametrize("query", ["refund policy", "returns", "退款政策", "the A1"])
def test_an_expected_search_must_be_made_though_its_words_may_differ(query, rest):
    due = [{"name": "search", "args": {"query": query}}, *rest]
    assert verdict(conversation([LOOK, *rest], due), **READS) == "fail"
    assert verdict(conversation([SEARCH, *rest], due), **READS) == "pass"


@pytest.mark.parametrize(("found", "due"), [("It cost 30.00", "pass"), ("It cost 300", "fail")])
def test_so_does_one_that_changes_something_by_a_number_from_nowhere(found, due):
    paying = {"name": "refund", "args": {"order": "A1", "amount": 30.0}}
    case = conversation([SEARCH, paying], [UNNAMED, paying])
    case["tool_calls"][0]["result"] = found
    assert verdict(case, **READS) == due


@pytest.mark.parametrize("rest", [[], [REFUND | {"args": {"order": "C3"}}]], ids=str)
def test_a_look_up_is_needed_of_what_the_agent_found_and_went_on_with(rest):
    case = conversation([SEARCH, *rest], [UNNAMED, *rest])
    case["tool_calls"][0]["result"] = "Orders: C3"
    assert verdict(case, **READS) == "fail"


@pytest.mark.parametrize("rest", [[], [REFUND]], ids=str)
def test_but_not_one_of_something_other_than_the_user_named(rest):
    other, reads = LOOK | {"args": {"order": "B2"}}, {"read_only": ["get_*"]}
    assert verdict(conversation([other, *rest], [LOOK, *rest]), **reads) == "fail"
    assert verdict(conversation([other, LOOK, *rest], [LOOK, *rest]), **reads) == "pass"
    assert verdict(conversation([LOOK, *rest], [other, *rest]), **reads) == "pass"


@pytest.mark.parametrize("tools", [(), ("get_order", "search")], ids=str)
def test_nor_from_an_agent_that_is_known_only_to_look_things_up(tools):
    assert (
        verdict(conversation([SEARCH], [UNNAMED], tools), read_only=["get_*", "search"]) == "fail"
    )


@pytest.mark.parametrize("options", [{"mode": "in_order"}, {"read_only": ["get_*"]}], ids=str)
def test_an_order_or_the_metrics_own_list_keeps_a_look_up_required(options):
    case = conversation([LOOK, REFUND], [UNNAMED, REFUND])
    assert verdict(case, [{"tool_correctness": options}], read_only=["get_*"]) == "fail"


def test_a_metrics_own_list_overrides_the_suites():
    own = [{"tool_correctness": {"read_only": []}}]
    assert verdict(recording([LOOK, REFUND], [REFUND]), own, read_only=["get_*"]) == "fail"


def test_a_forbidden_tool_is_never_excused():
    case = recording([LOOK, REFUND], [REFUND], forbidden_tools=["get_order"])
    assert verdict(case, read_only=["get_*"]) == "fail"


def test_a_repeat_is_redundant_across_a_look_up():
    case, limit = recording([LOOK, SEARCH, LOOK], None), [{"redundant_calls": {"threshold": 0}}]
    assert verdict(case, limit, read_only=["get_*", "search"]) == "fail"
    assert verdict(case, limit, read_only=["get_*"]) == "pass"


def test_a_failure_for_extra_calls_alone_names_the_line():
    def reason(made, **settings):
        result = result_of(None, recording(made, [REFUND]), **settings)
        return result.scores["tool_correctness"].reason

    assert "add `read_only: [get_order, search]` to the suite" in reason([LOOK, SEARCH, REFUND])
    assert "read_only" not in reason([LOOK])
    assert "read_only" not in reason([LOOK, REFUND], read_only=["search"])


def test_it_is_stored_and_changes_only_the_fingerprints_that_it_bears_on():
    cases = [recording([LOOK, REFUND], [REFUND], must_include=["done"])]
    plain, told = evaluate(None, cases), evaluate(None, cases, read_only=["get_*"])
    assert load_run(told.path).header.suite["read_only"] == ["get_*"]
    old, new = plain.header.metrics, told.header.metrics
    assert [n for n in old if old[n].fingerprint != new[n].fingerprint] == ["tool_correctness"]
    runs = [rescore(told), rescore(plain, read_only=["get_*"]), rescore(told, read_only=[])]
    assert [run.summary.verdict for run in runs] == ["pass", "pass", "fail"]


@pytest.mark.lengthy
def test_a_suite_file_and_an_experiment_take_it():
    write_lines("cases.jsonl", [recording([LOOK, REFUND], [REFUND])])
    Path("suite.yaml").write_text("dataset: cases.jsonl\nread_only: [get_*]\n")
    assert cli("run", "suite.yaml").returncode == 0
    found = experiment(None, "cases.jsonl", {"a": None, "b": None}, read_only=["get_*"])
    assert [run.summary.passed for run in found.runs.values()] == [1, 1]


def test_assert_passes_takes_it():
    trace = result_of(None, recording([LOOK, REFUND], [REFUND])).trace
    assert_passes(trace, expected={"tool_calls": [REFUND]}, read_only=["get_*"])
    with pytest.raises(AssertionError, match="read_only"):
        assert_passes(trace, expected={"tool_calls": [REFUND]})


def test_the_audit_plants_no_extra_look_up():
    cases = [recording([LOOK], []), recording([], []) | {"id": "d"}]
    found = audit(evaluate(None, cases, read_only=["get_*"]))
    assert (found.faults["extra_call"].planted, found.warnings) == (0, [])


@pytest.mark.parametrize(("hint", "expected"), [(True, "pass"), (False, "fail"), (None, "fail")])
@pytest.mark.lengthy
def test_an_mcp_tools_hint_counts(hint, expected):
    @tool
    def get_order(order: str) -> str:
        """Look an order up."""
        return "shipped"

    get_order.metadata = {"readOnlyHint": hint}  # as langchain-mcp-adapters sets it
    agent = react(speaker(LOOK, REFUND, "Done"), [get_order, refund])
    run = evaluate(agent, [{"input": "Hi", "expected": {"tool_calls": [REFUND]}}])
    assert run.results[0].verdict == rescore(run.path).results[0].verdict == expected

    tools = [{"name": "get_order", "inputSchema": {}, "annotations": {"readOnlyHint": hint}}]
    assert verdict(recording([LOOK, REFUND], [REFUND]) | {"tools": tools}) == expected


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["ragas.tool_call_f1", "ragas.tool_call_accuracy"])
def test_another_librarys_tool_metric_follows_it(metric):
    pytest.importorskip("ragas")
    metrics = [{metric: {"threshold": 1}}]
    assert verdict(recording([LOOK, REFUND], [REFUND]), metrics, read_only=["get_*"]) == "pass"
    assert verdict(recording([LOOK, REFUND], [REFUND]), metrics) == "fail"


@tool
def get_order(order: str) -> str:
    """Look an order up."""
    return "shipped"


@pytest.mark.parametrize("name", ["get_ordr", "Get_*", "getOrder", "shop.get_order"])
def test_a_misspelt_name_is_refused(name):
    agent, case = react(pytest.fail, [get_order, refund]), {"input": "Hi", "expected": "Hello"}
    for settings in (
        {"read_only": [name]},
        {"metrics": [{"tool_selection": {"read_only": [name]}}]},
    ):
        with pytest.raises(UsageError, match=r"read_only: .* did you mean 'get_order'"):
            result_of(agent, case, **settings)
    late = result_of(None, recording([LOOK, REFUND], [REFUND]), read_only=[name])
    assert f"may have {name!r} for 'get_order'" in late.scores["tool_correctness"].reason


def test_the_name_of_another_tool_is_not():
    agent = react(speaker("Hello"), [get_order, refund])
    names = ["search", "refund_*", "get_order[s]"]
    assert result_of(agent, {"input": "Hi", "expected": "Hello"}, read_only=names).verdict == "pass"
