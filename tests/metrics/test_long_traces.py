"""The shortcuts for long traces give what the plain way would."""

from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_evals.metrics import ArgumentCorrectness, ErrorRecovery, ToolCorrectness
from agent_evals.metrics.pairing import best_pairs, most_pairs, ordered_pairs

from helpers import call, score

EDGES = st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)))


@given(EDGES)
def test_the_search_finds_as_many_pairs_as_the_full_table(edges):
    def fits(row, column):
        return (row, column) in edges

    pairs = most_pairs(range(7), range(7), fits, lambda row: range(7))
    assert len(pairs) == len({c for _, c in pairs}) == len(best_pairs(range(7), range(7), fits))
    assert set(pairs) <= edges


@given(EDGES)
def test_ordered_pairs_are_a_longest_common_subsequence(edges):
    @cache
    def longest(row, column):
        if 7 in (row, column):
            return 0
        both = longest(row + 1, column + 1) + ((row, column) in edges)
        return max(both, longest(row + 1, column), longest(row, column + 1))

    pairs = ordered_pairs(range(7), [[n] for n in range(7)], lambda *pair: pair in edges)
    assert (len(pairs), set(pairs) <= edges) == (longest(0, 0), True)


def test_many_shuffled_calls_meet_matchers_defaults_and_loose_strings():
    due = [
        {"name": "get", "args": {"id": f"A-{n}", "page": 1, "q": {"$regex": "x"}}}
        for n in range(60)
    ]
    made = [call("get", id=f"a {n}", q="x") for n in reversed(range(60))]
    tools = {"get": {"properties": {"page": {"default": 1}}}}
    loose = ToolCorrectness(strings="loose")
    assert score(loose, {"tool_calls": due}, *made, tools=tools).value == 1
    made[7].args["q"] = "y"
    (fault,) = score(loose, {"tool_calls": due}, *made, tools=tools).evidence
    assert (fault.call, fault.argument) == (7, "q")


def test_very_many_wrong_calls_are_each_set_against_their_own_expectation():
    due = [{"name": "get", "args": {"id": n, "all": True}} for n in range(60)]
    made = [call("get", id=n, all=1) for n in reversed(range(60))]
    found = score(ToolCorrectness(), {"tool_calls": due}, *made)
    assert (found.value, {item.argument for item in found.evidence}) == (0, {"all"})


def test_only_the_success_that_does_the_same_job_mends_a_failure():
    due = [{"name": "get", "args": {"id": n}} for n in range(100)]
    made = [call("get", "error", id=n) for n in range(100)] + [call("get", id=n) for n in range(25)]
    assert score(ErrorRecovery(), {"tool_calls": due}, *made).value == 0.25


def test_dozens_of_wrong_calls_in_another_order_get_all_their_credit():
    due = [{"who": who, "day": day, "room": "A"} for who in range(8) for day in "mtwhf"]
    made = [call("book", **args | {"room": "B"}) for args in reversed(due)]
    expected = {"tool_calls": [{"name": "book", "args": args} for args in due]}
    assert score(ArgumentCorrectness(), expected, *made).value == pytest.approx(2 / 3)
