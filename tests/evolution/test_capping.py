"""`max_lessons` gives the best set of that size."""

from collections import Counter

import pytest

from agent_evals import Case, evolve
from agent_evals.evolution.examples import least_useful, most_representative, worked_example
from agent_evals.lessons import current_lessons


def examples(**asked):
    return [
        worked_example(Case(id=f"{kind}{n}", input=text, expected={"output": kind}))
        for kind, texts in asked.items()
        for n, text in enumerate(texts)
    ]


def ids(lessons):
    return [lesson.sources[0] for lesson in lessons]


def test_each_kind_gets_one_and_then_its_share():
    pool = examples(big=["card"] * 30, half=["loan"] * 15, rare=["gold"])
    chosen = most_representative(pool, 7, ())
    assert Counter(each.example.expected.output for each in chosen) == {
        "big": 4,
        "half": 2,
        "rare": 1,
    }
    assert ids(chosen[:3]) == ["big0", "half0", "rare0"]


def test_typical_examples_of_different_wordings_are_taken_and_failures_count_more():
    pool = examples(a=["odd thing", *["lost card"] * 3, *["stolen wallet"] * 2])
    assert ids(most_representative(pool, 2, ())) == ["a1", "a4"]
    assert ids(most_representative(pool, 1, {"a4", "a5"})) == ["a4"]


def test_an_example_that_hurt_is_given_up_first_and_no_kind_is_lost():
    pool = examples(a=["x", "y", "z", "w"], b=["v"])
    pool[1].hurt = 1
    assert ids(least_useful(pool, 9)) == ["a1", "a3", "a2"]


def copying(text):
    """Knows only the topics that an example shows."""
    shown = {each.example.input.split()[0]: each.example for each in current_lessons()}
    found = shown.get(text.split()[0])
    return found.expected.output if found else "?"


@pytest.mark.lengthy
def test_a_cap_is_filled_in_one_round_with_examples_that_cover_the_topics():
    topics = {"card": "A", "loan": "A", "gold": "A", "bill": "B", "rent": "B", "fine": "B"}
    rows = [
        {"input": f"{topic} {n}", "expected": answer, "split": split}
        for topic, answer in topics.items()
        for n, split in enumerate(["train"] * 4 + ["validation", "test"])
    ]
    outcome = evolve(copying, rows, max_lessons=6, max_rounds=1)
    assert (len(outcome.lessons), outcome.after.pass_rate) == (6, 1)
