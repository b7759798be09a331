"""The argument matcher and the pairing."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_evals import Case
from agent_evals.core.case import ExpectedCall
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.metrics import ToolCorrectness
from agent_evals.metrics.behaviour.expected_calls import CallComparer
from agent_evals.metrics.behaviour.loops import find_cycles
from agent_evals.metrics.matching import Comparer, identical
from agent_evals.metrics.pairing import best_pairs, ordered_pairs

from helpers import call, score

JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([0.5, 1.0]) | st.text("ab1"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("xy"), inner, max_size=3),
    max_leaves=8,
)
same = Comparer().same


@pytest.mark.parametrize(
    ("expected", "got", "equal"),
    [
        (4, 4.0, True),
        (True, 1, False),
        ("0042", 42, False),
        ({"size": "M", "tags": ["a", "b"]}, {"tags": ["a", "b"], "size": "M"}, True),
        (["a", "b"], ["b", "a"], False),
        ({"$unordered": ["a", "b"]}, ["b", "a"], True),
        ({"$unordered": ["a", "a"]}, ["a", "b"], False),
        ({"$unordered": [{"$any": True}, "a"]}, ["a", "b"], True),
        ({"$any_of": [1, {"$regex": "^x"}]}, "xy", True),
        ({"$regex": "1"}, 1, False),
        ({"$approx": [0.3, 0.1]}, 0.4, True),
        ({"$approx": [1, 0.1]}, True, False),
        ({"a": {"$optional": 1}}, {}, True),
        ({"a": {"$optional": 1}}, {"a": 2}, False),
        ({"a": {"$any": True}}, {}, False),
        ({"$literal": {"$regex": "a"}}, {"$regex": "a"}, True),
        ({"$gt": 3}, {"$gt": 3}, True),
    ],
)
def test_values(expected, got, equal):
    assert same(expected, got) is equal


@pytest.mark.parametrize(
    ("rule", "left", "right", "equal"),
    [
        ("exact", "Oslo", "oslo", False),
        ("exact", "é", "e\u0301", True),
        ("casefold", "STRASSE", "straße", True),
        ("loose", "New York, NY", "new-york ny", True),
        ("loose", "3.5", "35", False),
        ("loose", "-5", "5", False),
    ],
)
def test_string_rules(rule, left, right, equal):
    assert Comparer(strings=rule).same(left, right) is equal


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"$anyof": [1]}, r"did you mean '\$any_of'"),
        ({"$regex": "("}, "not a valid regular expression"),
        ({"$approx": 3}, r"takes \[value, tolerance\]"),
        ({"$any": True, "b": 1}, "must be the only key"),
    ],
)
def test_a_bad_matcher_is_refused(value, message):
    with pytest.raises(ValueError, match=message):
        Case(input="q", expected={"tool_calls": [{"name": "f", "args": {"a": value}}]})


@pytest.mark.lengthy
def test_a_pattern_that_backtracks_is_an_error_and_no_hang():
    expected = {"tool_calls": [{"name": "f", "args": {"a": {"$regex": "^(a|aa)+$"}}}]}
    found = score(ToolCorrectness(), expected, call("f", a="a" * 80 + "!"))
    assert found.status == "error"
    assert "took over 1 s" in found.reason


@given(JSON, JSON)
def test_plain_values_match_exactly_when_identical(left, right):
    assert same(left, left)
    assert same(left, right) == same(right, left) == identical(left, right)


@given(st.lists(JSON, min_size=1, max_size=4), JSON)
def test_any_of_is_a_disjunction(options, got):
    assert same({"$any_of": options}, got) == any(same(option, got) for option in options)


@given(st.lists(JSON, max_size=4), st.lists(JSON, max_size=4), st.randoms())
@pytest.mark.lengthy
def test_unordered_is_equality_under_some_order(items, others, random):
    assert same({"$unordered": items}, random.sample(items, len(items)))
    somehow = any(same(list(order), others) for order in permutations(items))
    assert same({"$unordered": items}, others) == somehow


@given(st.integers(1, 4), st.integers(1, 4), st.data())
def test_the_pairing_has_the_greatest_weight(rows, columns, data):
    row = st.lists(st.sampled_from([0, 0.25, 0.5, 1]), min_size=columns, max_size=columns)
    table = [data.draw(row) + [0] * rows for _ in range(rows)]
    pairs = best_pairs(range(rows), range(columns), lambda i, j: table[i][j])
    orders = permutations(range(max(rows, columns)), rows)
    assert sum(table[i][j] for i, j in pairs) == max(
        sum(table[i][j] for i, j in enumerate(order)) for order in orders
    )
    assert len({j for _, j in pairs}) == len(pairs)


VALUES = st.dictionaries(st.sampled_from("abc"), st.sampled_from([0, 1, True, "x", "X"]))
LOOSE = st.sampled_from([None, {"a": {"$any": True}}, {"b": {"$regex": "x"}}])


@given(
    st.lists(VALUES, min_size=11, max_size=14),
    st.lists(LOOSE, max_size=1),
    st.lists(VALUES, min_size=11, max_size=14),
    st.sampled_from(["fits", "share_right"]),
    st.sampled_from(["exact", "casefold"]),
)
@pytest.mark.lengthy
def test_the_shortcut_for_long_traces_loses_no_weight(due, loose, sent, measure, strings):
    expected = [ExpectedCall(name="t", args=args) for args in due + loose]
    trace = Trace(tool_calls=[ToolCall(name="t", args=args) for args in sent])
    calls = CallComparer(expected, trace, Comparer(strings))
    sides = range(len(expected)), range(len(sent)), (weight := getattr(calls, measure))
    totals = [sum(weight(*pair) for pair in way(*sides)) for way in (calls.pair, best_pairs)]
    assert totals[0] == pytest.approx(totals[1])


def longest_common(left, right):
    if not left or not right:
        return 0
    if left[0] == right[0]:
        return 1 + longest_common(left[1:], right[1:])
    return max(longest_common(left[1:], right), longest_common(left, right[1:]))


@given(st.text("abc", max_size=5), st.lists(st.text("abc", min_size=1, max_size=3), max_size=3))
def test_the_ordered_pairing_is_the_best_over_all_orders_within_steps(expected, steps):
    made, places, orders = "".join(steps), iter(range(9)), {""}
    for step in steps:
        orders = {start + "".join(order) for start in orders for order in permutations(step)}
    grouped = [[next(places) for _ in step] for step in steps]
    pairs = ordered_pairs(range(len(expected)), grouped, lambda i, j: expected[i] == made[j])
    assert len(pairs) == max(longest_common(expected, order) for order in orders)


@given(st.text("ab", max_size=14), st.integers(2, 4))
def test_a_cycle_is_found_exactly_when_there_is_one(text, laps):
    parts = {text[i:j] for i in range(len(text)) for j in range(i + 1, len(text) + 1)}
    periods = [len(part) for part in parts if part * laps in text]
    cycle = next(find_cycles(text, laps), None)
    assert (cycle and cycle.period) == min(periods, default=None)
