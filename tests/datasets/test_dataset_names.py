"""Other tools' field names, and the published schemas."""

import json

import jsonschema
import pytest
import yaml

from agent_evals import Case, Dataset, UsageError, capture, evaluate
from agent_evals.runner.editor_schemas import case_schema, suite_schema

from helpers import ROOT

RAG = Case(input="q", output="a", contexts=["c"], expected={"output": "r"})


def read(**row):
    return Dataset([row]).cases[0]


@pytest.mark.parametrize(
    "row",
    [
        {"user_input": "q", "response": "a", "retrieved_contexts": ["c"], "reference": "r"},
        {"question": "q", "answer": "a", "contexts": ["c"], "ground_truth": "r"},
        {"input": "q", "actual_output": "a", "retrieval_context": ["c"], "expected_output": "r"},
        {
            "input": "q",
            "actualOutput": "a",
            "retrievalContext": "c",
            "expected": "r",
            "context": None,
        },
    ],
)
def test_rag_rows(row):
    assert read(**row) == RAG


def test_deepevals_tools_and_context():
    tool = {"name": "f", "input_parameters": {"n": 1}, "output": None, "reasoning": None}
    case = read(input="q", tools_called=[tool], expected_tools=[tool], context=["truth"])
    assert case.expected.tool_calls[0].args == capture(None, case).tool_calls[0].args == {"n": 1}
    assert (case.expected.contexts, case.context) == (["truth"], None)


def test_conversations():
    call = {"name": "f", "args": {}}
    ragas = [
        {"type": "human", "content": "q"},
        {"type": "ai", "content": "a", "tool_calls": [call]},
    ]
    deepeval = [
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": "a", "tools_called": [call]},
    ]
    for case in (read(user_input=ragas), read(turns=deepeval)):
        trace = capture(None, case)
        assert (trace.output, trace.tool_calls[0].name) == ("a", "f")


def test_the_common_shape():
    expected = {
        "required_schema": {"type": "object"},
        "business_rules": ["true"],
        "golden_answer": "r",
        "reference_solution": "code",
        "key_points": ["k"],
    }
    case = read(input={"user_message": "q", "context": {"tier": "gold"}}, expected=expected)
    assert case == Case(
        input="q",
        context={"tier": "gold"},
        expected={"schema": {"type": "object"}, "rules": "true", "output": "r", "key_points": "k"},
        metadata={"reference_solution": "code"},
    )


@pytest.mark.parametrize(
    "name", ["inptu", "refrence", "Must Not", "forbiden_tools", "expected.foo"]
)
def test_a_near_miss_is_an_error(name):
    with pytest.raises(UsageError, match="did you mean"):
        read(input="q", **{name: "x"})
    assert read(input="q", **{f"metadata.{name}": "x"}).metadata == {name: "x"}


@pytest.mark.lengthy
def test_the_published_schemas_are_current_and_fit_the_examples():
    for name, schema in {"case": case_schema(), "suite": suite_schema()}.items():
        assert json.loads((ROOT / f"schemas/{name}.schema.json").read_text()) == schema
    for path in ROOT.glob("examples/*/suite*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), suite_schema())
    cases = jsonschema.Draft202012Validator(case_schema())
    for line in (ROOT / "examples/support/cases.jsonl").read_text().splitlines():
        cases.validate(json.loads(line))
    assert not cases.is_valid({"input": "q", "expected": {"outptu": "x"}})


@pytest.mark.parametrize(
    "said",
    [
        {"run_error": "timed out"},
        {"error": "timed out"},
        {"output": "Sorry", "Error": "timed out"},
        {"output": "Sorry", "exception": {"message": "timed out"}},
        {"output": "Sorry", "error": True},
        {"output": "Sorry", "status": "timeout"},
    ],
)
def test_a_run_that_died_is_a_recording_of_that(said):
    assert capture(None, read(input="q", **said)).status == "error"
    assert evaluate(None, [{"input": "q", **said}], ["pii"]).summary.verdict != "pass"


@pytest.mark.parametrize("value", [None, "", False, 0, 0.03, {}, "None", "N/A", "false", "-"])
def test_an_error_field_that_reports_nothing(value):
    assert read(input="q", output="a", error=value).run_error is None


def test_an_error_inside_metadata_is_only_metadata():
    case = read(input="q", output="a", metadata={"error": "E42", "status": "error"})
    Dataset([case]).save("a.csv")
    assert (case.run_error, Dataset.load("a.csv").cases) == (None, [case])
