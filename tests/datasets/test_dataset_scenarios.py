"""Scenarios in files, beside older columns of the same names."""

from pathlib import Path

import pytest

from agent_evals import Case, Dataset, UsageError

from helpers import write_lines

SCENARIO = {
    "id": "cancel",
    "user": {"goal": "Cancel your lamp.", "facts": {"order": "007"}, "max_turns": 5},
    "given": {"state": {"tier": "gold"}, "store": {"users/kim": {"diet": {"is": "vegan"}}}},
    "mocks": {"get_order": [{"raises": "TimeoutError: no answer", "times": 1}]},
    "expected": {
        "world": {"orders": {"A1": {"$absent": True}}},
        "state": {"n": 1},
        "interrupts": [],
    },
    "metadata": {"user": "kim"},
}
YAML = """
- user: {replies: [{when: number, say: 007}], max_turns: 3}
  given:
    state: {visits: 2, vip: true, code: "007"}
    world: {orders: {A1: {total: 9.5, paid: false, note: null}}}
  mocks:
    stock: {returns: {left: 0}, when: {id: 7}, times: 1}
  expected:
    state: {escalated: false}
    world: {orders: {A1: {total: 0}}}
    interrupts: [{amount: 5}]
"""


@pytest.mark.parametrize("ending", ["jsonl", "json", "yaml", "csv", "xlsx"])
def test_a_scenario_is_saved_and_loaded_whole(ending):
    Dataset([SCENARIO]).save(f"cases.{ending}")
    assert list(Dataset.load(f"cases.{ending}")) == [Case(**SCENARIO)]


def test_numbers_and_booleans_in_yaml_are_what_json_would_make_of_them():
    Path("cases.yaml").write_text(YAML)
    (case,) = Dataset.load("cases.yaml")
    assert case.given.state == {"visits": 2, "vip": True, "code": "007"}
    assert case.given.world == {"orders": {"A1": {"total": 9.5, "paid": False, "note": None}}}
    (mock,) = case.mocks["stock"]
    assert (mock.returns, mock.when, mock.times) == ({"left": 0}, {"id": 7}, 1)
    assert (case.expected.state, case.expected.interrupts) == (
        {"escalated": False},
        [{"amount": 5}],
    )
    assert (case.expected.world["orders"]["A1"], case.user.replies[0].say) == ({"total": 0}, "007")


@pytest.mark.parametrize(
    "old",
    [
        {"user": {"name": "Kim", "path": "/home/kim"}},
        {"user": {"persona": "curt"}},
        {"user": "{'broken"},
        {"given": {"state": "CA", "city": "Fresno"}},
        {"given": "a logged-in customer"},
        {"mocks": {"db": "sqlite"}},
        {"mocks": ["db"]},
        {"state": {"a": 1}, "store": "Leeds", "world": "test", "interrupts": 2, "users": 3},
        {"expected_state": "CA"},
    ],
    ids=str,
)
def test_another_column_of_the_same_name_is_unknown_and_as_metadata_keeps_the_id(old):
    path = write_lines("cases.jsonl", [{"input": "Hi", **old}])
    with pytest.raises(UsageError, match="is not a field of a case"):
        Dataset.load(path)
    (case,) = Dataset.load(path, keys={"*": "metadata"})
    assert (case.metadata, case.id) == (old, Case(input="Hi").id)


@pytest.mark.parametrize(
    ("row", "suggestion"),
    [
        ({"user": {"gaol": "Cancel."}}, "goal"),
        ({"user": {"goal": "Cancel.", "fact": {"a": 1}}}, "facts"),
        ({"given": {"stat": {"tier": "gold"}}}, "state"),
        ({"mocks": {"pay": {"return": "ok"}}}, "returns"),
        ({"mocks": {"pay": [{"raise": "KeyError"}]}}, "raises"),
    ],
)
def test_a_near_miss_of_the_shape_is_refused_with_a_suggestion(row, suggestion):
    with pytest.raises(UsageError, match=f"did you mean '{suggestion}'"):
        Dataset([{"input": "Hi", **row}])


def test_a_table_written_by_hand():
    Path("cases.csv").write_text('user,expected_state\n"{""goal"": ""Pay.""}","{""paid"": true}"\n')
    (case,) = Dataset.load("cases.csv")
    assert (case.user.goal, case.expected.state) == ("Pay.", {"paid": True})


def test_a_turn_that_is_the_graphs_own_input_may_have_a_key_named_state():
    assert Case(turns=[{"input": "a", "state": "CA"}]).turns[0].input == {
        "input": "a",
        "state": "CA",
    }
