"""Checks that need no model, and the rubric."""

from pathlib import Path

import pytest

from agent_evals import Score, UsageError, evaluate, load_run, rescore
from agent_evals.language.pii import find_pii, mask_pii
from agent_evals.metrics import (
    ExactMatch,
    Excludes,
    Includes,
    JsonSchema,
    Length,
    Pii,
    RequiredTools,
    Rubric,
    Rules,
    Steps,
)

from helpers import ROOT, call, cli, score

ORDER = {"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}


def test_exact_match_and_includes():
    assert score(ExactMatch(), {"output": {"a": 1}}, output=' { "a": 1.0 }').passed
    assert not score(ExactMatch(), {"output": "Yes"}, output="yes").passed
    assert score(Includes(), {"must_include": ["ONE", "two"]}, outputs=["one", "3"]).value == 0.5
    assert score(Includes(strings="loose"), {"must_include": "1000"}, output="$1,000").passed


def test_excludes_reads_every_reply_as_a_person_would():
    found = score(Excludes(), {"must_not_include": "can't help"}, outputs=["I CAN’T\nhelp", "Bye"])
    assert (found.passed, found.evidence[0].turn) == (False, 0)
    assert score(Excludes(phrases="secret"), output="fine").passed
    assert score(Excludes()).status == "skipped"


def test_length():
    assert [score(Length(min=2, max=3), output="x" * n).passed for n in (1, 2, 4)] == [0, 1, 0]
    assert score(Length(max=9, unit="words"), output="仓库关门。 ok then").details["length"] == 6
    with pytest.raises(ValueError, match="give `min`"):
        Length()


def test_every_request_counts_as_required_or_forbidden():
    assert score(RequiredTools(), {"required_tools": ["a", "b"]}, call("a", "error")).value == 0.5
    found = score(
        RequiredTools(), {"forbidden_tools": "erase"}, call("a"), call("erase", "not_run")
    )
    assert (found.value, found.evidence[0].call) == (0, 1)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ('{"total": 3, "to": {"city": ""}}', "right shape"),
        ('```json\n{"total": 3, "to": {"city": "NaN"}}\n```', "right shape"),
        ('{"total": "3", "to": {"city": "A"}}', "$.total: '3' is not of type"),
        ('{"total": 3, "to": {"city": null}}', "to.city is missing"),
        ('{"total": NaN, "to": {"city": "A"}}', "not JSON"),
        ("Sure!", "not JSON"),
    ],
)
def test_json_schema(answer, words):
    found = score(JsonSchema(), {"schema": ORDER, "required_fields": "to.city"}, output=answer)
    assert (found.passed, words in found.reason) == (words == "right shape", True)


def test_a_remote_ref_is_never_fetched(server):
    server.process_request = lambda *_: pytest.fail("it was fetched")
    schema = {"$id": "urn:mine", "$ref": f"{server.url}/schema.json"}
    assert "Unresolvable" in score(JsonSchema(), {"schema": schema}, output="{}").reason


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ({"schema": {"name": "string"}}, "would accept anything"),
        ({"schema": {"type": "object", "requried": ["a"]}}, "did you mean 'required'"),
        ({"schema": {"type": "text"}}, "not a JSON Schema"),
        ({"schema": {"items": {"$ref": "other.json"}}}, "none is fetched"),
        ({"rules": "json.total >"}, "not valid CEL"),
        ({"rules": "ouput == 'a'"}, "did you mean 'output'"),
        ({"rules": "len(output) > 1"}, "unknown function len"),
    ],
)
def test_a_broken_expectation_is_refused_before_the_run(expected, message):
    with pytest.raises(UsageError, match=message):
        evaluate(pytest.fail, [{"input": "q", "expected": expected}])


@pytest.mark.parametrize(
    ("rule", "answer", "passed"),
    [
        ("json.total <= 50", '{"total": 49.5}', True),
        ("json.total <= 50", '{"total": 51}', False),
        ("json.total <= 50", "{}", False),
        ("json.total <= 50", "no", False),
        ("output.lowerAscii().contains('sorry')", "SORRY", True),
        ("tool_calls.all(c, c.name != 'refund' || c.args.amount < 5)", "", False),
        ("size(output)", "a", None),
    ],
)
def test_rules(rule, answer, passed):
    assert score(Rules(), {"rules": rule}, call("refund", amount=9), output=answer).passed is passed


def test_a_rule_reads_the_context_and_cannot_hang_the_run():
    endless = "true"
    for depth in range(12):
        endless = f"[0,1,2,3,4,5,6,7,8,9].all(v{depth}, {endless})"
    rows = [
        {"output": "gold", "context": {"tier": "gold"}, "expected": {"rules": rule}}
        for rule in (endless, "output == context.tier")
    ]
    assert [r.verdict for r in evaluate(None, rows, concurrency=1).results] == ["unscored", "pass"]


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to a.b+c@mail.example.", "Write to [email]."),
        ("Call +44 20 7946 0958 or (212) 555-0142.", "Call [phone] or [phone]."),
        ("It is 020 7946 0958", "It is [phone]"),
        ("她的手机是13812345678。", "她的手机是[phone]。"),
        ("Card 4111 1111 1111 1111 123", "Card [card] 123"),
        ("378282246310005, ４１１１１１１１１１１１１１１１", "[card], [card]"),
        ("Pay GB82 WEST 1234 5698 7654 32 now", "Pay [iban] now"),
        ("Pay BE68 5390 0754 7034 from home", "Pay [iban] from home"),
        ("123-45-6789, SSN 123456789", "[us_ssn], SSN [us_ssn]"),
        ("身份证11010519491231002X。", "身份证[chinese_id]。"),
        ("key=sk-" + "aB3" * 9, "key=[api_key]"),
    ],
)
def test_personal_data_is_found(text, masked):
    assert mask_pii(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "Order 2125550142 and order number 4111111111111111, #13812345678",
        "ORD-2024-001234, 112-4567890-1234567, tracking 9400 1000 0000 0000 0000 00",
        "Call on 2024-01-15 10:30, 15.01.2024 or 01/15/2024",
        "4111 1111 1111 1112 and GB82 WEST 1234 5698 7654 33 and 110105194912310021",
        "It costs 1 234 567.89 at 192.168.100.200, since 1705312200; pi is 3.14159265358979",
        "a task-management-application-framework and logo@2x.png",
    ],
)
def test_other_numbers_are_not(text):
    assert find_pii(text) == []


def test_pii_is_masked_in_the_evidence_and_can_be_allowed():
    found = score(
        Pii(allow=["*@shop.example", "2125550142"]),
        output="help@shop.example, (212) 555-0142, ann@x.example",
    )
    assert [item.text for item in found.evidence] == ["email a***@***"]
    assert score(Pii(kinds=["card"]), output="ann@x.example").passed


def rubric(*dimensions, **options):
    fields = ("metric", "weight", "required")
    named = {f"d{n}": dict(zip(fields, given, strict=False)) for n, given in enumerate(dimensions)}
    return Rubric(dimensions=named, **options)


def gives(value):
    return lambda sample: value


def test_weights_meet_their_bar_despite_rounding():
    found = score(rubric((gives(1), 0.6), (gives(True), 0.3), (gives(0), 0.1)))
    assert (found.passed, found.details["dimensions"]["d2"]["score"]) == (True, 0)


@pytest.mark.parametrize(
    ("second", "value"),
    [
        ((gives(0.5), 0.5), 0.75),
        ((gives(0.5), 0.5, True), 0),
        ((Steps(threshold=0), 0.5), 0.5),
        ((gives(Score.skipped("no")), 0.5), 1),
        ((gives(Score.skipped("no")), 0.5, True), None),
        ((gives(None), 0.5), None),
        ((gives(7), 0.5), None),
        ((Steps(), 0.5), None),
    ],
)
def test_each_outcome_of_a_dimension(second, value):
    found = score(rubric((gives(1), 0.5), second))
    assert (found.value, found.status) == (value, "error" if value is None else "scored")


def test_weights_are_checked():
    with pytest.raises(ValueError, match=r"add up to 0\.9"):
        rubric(("includes", 0.6), ("pii", 0.3))


def test_a_stored_rubric_can_be_rescored():
    rows = [{"output": "a", "expected": {"must_include": "a"}}]
    run = evaluate(None, rows, [rubric(("includes", 0.5), ({"length": {"max": 0}}, 0.5))])
    assert list(run.summary.metrics) == ["rubric", "includes"]
    assert rescore(run).results[0].scores["rubric"].value == 0.5


@pytest.mark.slow
def test_the_careful_date_parser_passes_and_the_naive_one_fails():
    folder = ROOT / "examples/dates"
    assert "50 passed" in cli("run", folder / "suite.yaml").stdout
    assert (
        cli("run", folder / "suite.yaml", "--agent", f"{folder}/parsers.py:naive").returncode == 1
    )


@pytest.mark.parametrize(
    ("example", "values"),
    [("customer_service", [1, 0.5, 0, 1, 0]), ("code_review", [1, 0.6, 0, 0])],
)
@pytest.mark.lengthy
def test_the_rubric_examples(example, values):
    assert cli("run", ROOT / "examples" / example / "suite.yaml", "--out", "out").returncode == 1
    assert [r.scores["rubric"].value for r in load_run("out").results] == pytest.approx(values)
    assert not Path("was-run").exists()
