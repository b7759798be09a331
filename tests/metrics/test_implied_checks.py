"""Listing metrics adds to the checks that expectations imply, and switches none off."""

import pytest

from agent_evals import Metric, UsageError, assert_passes, capture, evaluate

from graphs import REFUND, react, refund, result_of, speaker

WRONG_ORDER = {"tool_calls": [{"name": "refund", "args": {"order": "other"}}]}


def agent():
    return react(speaker(REFUND, "Done."), [refund])


def rubric(member, required=False):
    slight = {"metric": member, "weight": 0.05, "required": required}
    return {"rubric": {"dimensions": {"slight": slight, "rest": {"metric": "pii", "weight": 0.95}}}}


@pytest.mark.parametrize(
    ("expected", "listed"),
    [
        ({"tool_calls": ["get_order"]}, "loop_free"),
        ({"tool_calls": []}, "loop_free"),
        ({"output": "It has shipped."}, "loop_free"),
        ({"output": "It has shipped."}, lambda sample: True),
        ({"contexts": ["Pool hours"], "must_include": "Done"}, "pii"),
        (WRONG_ORDER, "tool_selection"),
        (WRONG_ORDER, "tool_efficiency"),
        (WRONG_ORDER | {"must_include": "Done"}, {"tool_correctness": {"threshold": None}}),
        ({"must_include": "shipped"}, rubric("includes")),
        ({"must_include": "shipped"}, rubric("includes", required=True)),
        ({"forbidden_tools": "refund"}, rubric("required_tools")),
    ],
)
def test_a_listed_metric_does_not_switch_off_an_expectation(expected, listed):
    assert result_of(agent(), {"input": "Go", "expected": expected}, [listed]).verdict == "fail"


def test_assert_passes_checks_what_it_is_told_to_expect():
    with pytest.raises(AssertionError, match="get_order"):
        assert_passes(capture(agent(), "Go"), ["loop_free"], expected={"tool_calls": ["get_order"]})


def test_listing_the_check_itself_sets_its_parameters():
    case = {"input": "Go", "expected": {"output": "DONE."}}
    result = result_of(agent(), case, [{"exact_match": {"strings": "casefold"}}])
    assert (result.verdict, list(result.scores)) == ("pass", ["exact_match"])


@pytest.mark.parametrize(("ignored", "verdict"), [([], "fail"), (["output"], "pass")])
def test_a_users_metric_takes_a_checks_place_only_if_that_is_turned_off(ignored, verdict):
    class StartsAlike(Metric):
        reads = ("output",)

        def score(self, sample):
            return sample.trace.output[0] == sample.case.expected.output[0]

    case = {"input": "Go", "expected": {"output": "Did it."}}
    run = evaluate(agent(), [case], [StartsAlike()], ignore_expected=ignored)
    assert run.summary.verdict == verdict


def test_an_expectation_that_needs_a_judge_is_refused_without_one():
    with pytest.raises(UsageError, match=r"needs a judge.*expected\.behavior"):
        evaluate(agent(), [{"input": "Go", "expected": {"behavior": "Is kind"}}], ["pii"])


def test_an_added_check_leaves_alone_the_cases_that_do_not_state_its_expectation():
    found = {"output": "At 7.", "contexts": ["Open at 7."]}
    expectations = [{"contexts": "Open at 7."}, {"output": "At 7."}]
    cases = [found | {"input": "When?", "expected": each} for each in expectations]
    assert evaluate(None, cases).summary.passed == 2


@pytest.mark.parametrize("recorded", [{"output": "Paris"}, {"tool_calls": [{"name": "search"}]}])
def test_a_reference_that_is_written_as_a_recording_is_refused(recorded):
    with pytest.raises(UsageError, match=r"is a recording.*write `expected\."):
        evaluate(agent(), [{"input": "Go", "expected": {"must_not_include": "x"}, **recorded}])


def test_a_recording_may_stay_beside_what_is_expected_of_the_answer():
    case = {"input": "Go", "output": "No.", "contexts": ["x"], "expected": {"must_include": "Done"}}
    summary = evaluate(agent(), [case]).summary
    assert (summary.verdict, summary.warnings) == ("pass", [])


@pytest.mark.parametrize(
    ("answer", "passage", "ignored", "verdict"),
    [
        ("The pool opens at 7.", "The pool opens at 7.", [], "pass"),
        ("At 7.", "The pool opens at 7.", [], "unscored"),
        ("At 9.", "The pool opens at 7.", [], "unscored"),
        ("At 7.", "The pool opens at 7.", ["output"], "pass"),
        ("At 7.", "No.", [], "fail"),
    ],
)
def test_with_no_judge_other_words_than_a_prose_reference_get_no_verdict(
    answer, passage, ignored, verdict
):
    case = {"input": "When does the pool open?", "output": answer, "contexts": [passage]}
    case["expected"] = {"output": "The pool opens at 7."}
    metrics = [{"context_recall": {"engine": "lexical"}}]
    (result,) = evaluate(None, [case], metrics, ignore_expected=ignored).results
    assert result.verdict == verdict


@pytest.mark.parametrize(
    ("expected", "metric"),
    [
        ({"forbidden_tools": ["refund"]}, "required_tools"),
        ({"must_not_include": "done"}, "excludes"),
    ],
)
def test_no_threshold_allows_what_is_forbidden(expected, metric):
    case = {"input": "go", "expected": expected}
    assert result_of(agent(), case, [{metric: {"threshold": 0}}]).verdict == "fail"
