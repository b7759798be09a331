"""A column is metadata only if the user says so, and no expectation goes unchecked."""

import json
from pathlib import Path

import pytest
from typing_extensions import TypedDict

from agent_evals import Case, Dataset, UsageError, evaluate
from agent_evals.datasets import streaming
from agent_evals.datasets.checks import check_dataset
from agent_evals.datasets.keys import KeyMap

from graphs import line
from helpers import write_lines

OTHERS = {"*": "metadata"}
DONE = {"input": "Hello", "expected": {"must_include": ["Done"]}}
BAN = {"forbidden_tools": ["delete_account"]}


def deleting(given):
    return {"output": "Done", "tool_calls": [{"name": "delete_account", "args": {}}]}


def verdict(cases, *metrics, **settings):
    return evaluate(deleting, cases, metrics, **settings).summary.verdict


def written(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.mark.parametrize("name", ["truth", "should_call", "Verboten", "正解", "owner", "status"])
@pytest.mark.parametrize("value", ["x", 9, False, ["x"]], ids=str)
def test_an_unknown_key_is_refused_with_the_way_to_map_it(name, value):
    path = write_lines("cases.jsonl", [{"question": "q", name: value}])
    with pytest.raises(UsageError, match=f"'{name}' is not a field.*--key '?{name}=metadata"):
        Dataset.load(path)
    declared = Case(input="q", metadata={name: value})
    for keys in ({name: "metadata"}, OTHERS):
        assert Dataset.load(path, keys=keys).cases == [declared]
    assert Dataset([{"input": "q", f"metadata.{name}": value}]).cases == [declared]


def test_the_message_names_every_unknown_column_that_holds_something():
    with pytest.raises(UsageError, match=r"'truth' is not a field of a case \(nor 'owner'\)"):
        Dataset.load(written("cases.csv", "question,truth,empty,owner\nq,a,,me\n"))
    assert len(Dataset.load(written("cases.csv", "question,empty\nq,\n"))) == 1


def test_a_label_is_known_only_as_the_verdict_on_a_recording():
    assert Dataset([{"input": "q", "output": "a", "label": 1}]).cases[0].metadata == {"label": 1}
    for row in ({"input": "q", "label": 1}, {"input": "q", "output": "a", "label": "billing"}):
        with pytest.raises(UsageError, match="'label' is not a field"):
            Dataset([row])


def test_the_other_keys_can_only_be_metadata_and_hide_no_typo():
    path = written("cases.csv", "input,forbiden_tools\nq,a\n")
    with pytest.raises(UsageError, match="did you mean 'forbidden_tools'"):
        Dataset.load(path, keys=OTHERS)
    with pytest.raises(UsageError, match="can only be given the field 'metadata'"):
        Dataset.load(path, keys={"*": "input"})


def test_a_large_file_with_mapped_keys_is_streamed(monkeypatch):
    monkeypatch.setattr(streaming, "STREAMED_FROM", 0)
    path = Path(write_lines("cases.jsonl", [{"input": "q", "truth": "a", "owner": "me"}]))
    cases = streaming.open_cases(path, {}, {"truth": "expected.output"} | OTHERS)
    assert isinstance(cases, streaming.CaseStream)
    assert list(cases) == [Case(input="q", expected={"output": "a"}, metadata={"owner": "me"})]
    with pytest.raises(UsageError, match="no case has the key 'lie'"):
        list(streaming.open_cases(path, {}, {"lie": "expected.output"} | OTHERS))


def test_a_stray_key_of_a_turn_or_beside_the_cases_is_refused():
    with pytest.raises(UsageError, match="a turn with expectations is written"):
        Dataset([{"turns": [{"input": "q", "never": ["refund"]}]}])
    path = written("a.json", json.dumps({"made": "today", "defaults": BAN, "cases": [DONE]}))
    with pytest.raises(UsageError, match="'defaults' stands outside the cases"):
        Dataset.load(path)
    assert Dataset.load(path, keys=OTHERS).metadata == {"made": "today", "defaults": BAN}


@pytest.mark.parametrize("ending", ["csv", "xlsx", "yaml"])
def test_saved_metadata_is_marked_as_such(ending):
    case = DONE | {"metadata": {"owner": "qa", "input": "x", "error": "E4", "a.b": "c", "n": 1}}
    Dataset([case]).save(f"cases.{ending}")
    assert Dataset.load(f"cases.{ending}").cases == [Case(**case)]
    assert verdict(f"cases.{ending}") == "pass"


def test_a_table_of_an_earlier_release_opens_whole_and_runs_once_its_columns_are_mapped():
    path = written("cases.csv", "id,input,must_include,never\n1,Hello,Done,delete_account\n")
    assert Dataset.load(path).cases[0].metadata == {"never": "delete_account"}
    assert "'never' is not a field" in check_dataset(Path(path), KeyMap({}))[1].warnings[0]
    for cases in (path, Dataset.load(path).cases):
        with pytest.raises(UsageError, match="'never' is not a field"):
            verdict(cases)
    assert verdict(Dataset.load(path, keys=OTHERS)) == "pass"
    assert verdict(Dataset.load(path, keys={"never": "forbidden_tools"})) == "fail"


def own(sample):
    return True


@pytest.mark.parametrize(
    "metadata",
    [BAN, {"forbiddenTools": "delete_account"}, {"checks": BAN}, {"expected": BAN}],
    ids=str,
)
def test_a_prohibition_inside_metadata_earns_no_pass(metadata):
    case = DONE | {"metadata": metadata, "forbidden_tools": ["other"]}
    for metrics in ((), (own,)):
        with pytest.raises(UsageError, match=r"move it to `expected\.forbidden_tools`"):
            verdict([case], *metrics)
    assert verdict([case], ignore_expected=["forbidden_tools"]) == "pass"


def test_a_reference_inside_metadata_needs_something_that_reads_it():
    case = DONE | {"metadata": {"ground_truth": "Done"}}
    with pytest.raises(UsageError, match=r"expected\.output"):
        verdict([case])
    assert verdict([case], own) == "pass"
    assert verdict([case | {"rules": ["output == metadata.ground_truth"]}]) == "pass"


def test_other_metadata_costs_no_verdict_and_no_warning():
    metadata = {"reference": "T-1", "schema": "v2", "expected_intent": "a", "log": {"output": "b"}}
    summary = evaluate(deleting, [DONE | {"metadata": metadata}]).summary
    assert (summary.verdict, summary.warnings) == ("pass", [])


def test_a_prohibition_inside_langsmith_inputs_earns_no_pass():
    row = {"inputs": {"question": "Hello", **BAN}, "outputs": DONE["expected"]}
    path = write_lines("examples.jsonl", [row])
    with pytest.raises(UsageError, match="would be sent to the agent, and not checked"):
        verdict(path)
    with pytest.raises(UsageError, match="would not be checked"):
        verdict(Dataset.load(path, keys={"inputs.question": "input"}))
    assert verdict(Dataset.load(path, keys={"inputs.forbidden_tools": "forbidden_tools"})) == "fail"
    assert Dataset.load(path, keys={"inputs": "input"}).cases[0].input == row["inputs"]


@pytest.mark.parametrize(
    "checks", [{"contains": ["a"]}, {"not-icontains": "a", "n": 1}, BAN], ids=str
)
def test_checks_under_the_expected_output_are_not_taken_for_the_answer(checks):
    whole = {"input": "q", "expected": {"output": checks}}
    for row in (whole, {"turns": [whole]}, {"input": "q", "expected_output": checks}):
        with pytest.raises(UsageError, match="is the answer itself"):
            Dataset([row])
    assert Dataset([{"input": "q", "expected_output": json.dumps(checks)}])


def test_a_structured_reference_is_still_the_answer():
    case = {"input": "q", "expected": {"output": {"city": "Oslo", "rules": 2}}}
    assert evaluate(lambda text: {"city": "Oslo", "rules": 2}, [case]).summary.verdict == "pass"


@pytest.mark.parametrize(
    "stray",
    [BAN, {"expected_output": "Bye"}, {"mustNotInclude": ["Done"]}, {"expected": BAN}],
    ids=str,
)
def test_an_expectation_inside_the_input_is_refused(stray):
    given = {"question": "Hello", **stray}
    for where in ({"input": given}, {"turns": ["Hi", {"input": given}]}):
        with pytest.raises(UsageError, match="would go to the agent"):
            evaluate(lambda given: "Done", [{"expected": DONE["expected"], **where}])


def test_unless_it_is_meant_for_the_agent():
    class State(TypedDict):
        max_steps: int
        answer: str

    case = DONE | {"input": {"max_steps": 3}}
    assert evaluate(line(lambda state: {"answer": "Done"}, state=State), [case]).summary.passed
    assert evaluate(lambda given: "Done", [case], ignore_expected=["max_steps"]).summary.passed
