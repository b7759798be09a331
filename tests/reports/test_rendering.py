"""Markdown as a tree of ranges, and the marks and remarks on what an agent wrote."""

import pytest
from case_runs import REPORT, report_run, team_run

from agent_evals import Score, evaluate, metric
from agent_evals.reports.markdown_tree import blocks_of
from agent_evals.review import ReviewQueue
from agent_evals.web.data import trial_view


def drawn(text, nodes=None):
    """Write the tree as `tag<children>`. A leaf that is no range of the text is in braces."""
    parts = []
    for node in blocks_of(text) if nodes is None else nodes:
        if isinstance(node, dict):
            parts.append(f"{node['tag']}<{drawn(text, node['children'])}>")
        else:
            parts.append(text[slice(*node)] if isinstance(node, tuple) else f"{{{node}}}")
    return "".join(parts)


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("# A *b*\r\n\r\nc\r\nd", "h1<A em<b>>p<c{\n}d>"),
        ("1. a\n   - `b`", "ol<li<p<a>ul<li<p<code<b>>>>>>"),
        ("> a\n> ~~b~~\n\n---", "blockquote<p<a{\n}s<b>>>hr<>"),
        ("```py\npy\n  *b*\n```", "pre<py\n  *b*>"),
        ("```", "pre<>"),
        ("|a|\n|-|\n|a|", "table<thead<tr<th<a>>>tbody<tr<td<a>>>>"),
        (r"**a** \* &amp; <b>", "p<strong<a> * {&} <b>>"),
        ('[a](javascript:b "c").', "p<a<a>address<javascript:b>address<c>.>"),
        ("![a](http://b/é)", "p<img<a>address<http://b/é>>"),
        ("*a* [1]\n\n[1]: http://b", "p<em<a> [1]>p<[1]: http://b>"),
    ],
)
def test_markdown_becomes_ranges_of_its_text(text, tree):
    assert drawn(text) == tree


@pytest.mark.parametrize(
    "text",
    ["Plain.\n\nText.", "a_b_c > 2 * 3", '{"a": "*b*"}', "*" * 500 + "a" + "*" * 500],
    ids=["plain", "symbols", "json", "deep"],
)
def test_what_is_not_markdown_stays_as_written(text):
    assert blocks_of(text) is None


def test_a_range_is_the_one_that_is_read_and_not_the_same_words_in_an_address():
    text = "[a](http://b.c). *b*"
    *_, stop, emphasis = blocks_of(text)[0]["children"]
    assert (stop, emphasis["children"]) == ((15, 17), [(18, 19)])


def steps_of(run):
    return trial_view(run.results[0], run.header, None)["turns"][0]["steps"]


def test_a_phrase_is_marked_in_the_argument_that_has_it():
    bodies = ["**Hello**", "We *guarantee* it"]
    calls = [{"name": "mail", "args": {"body": body}, "result": "ok"} for body in bodies]
    banned = {"phrases": ["guarantee"], "target": {"tool": "mail", "argument": "body"}}
    case = {"input": "Write", "output": "No guarantee.", "tool_calls": calls}
    _, _, good, _, bad, reply = steps_of(evaluate(None, [case], [{"excludes": banned}]))
    assert [(step["name"], step["text"]) for step in (good, bad)] == [
        ("mail(body)", body) for body in bodies
    ]
    assert [bad["text"][start:end] for start, end, *_ in bad["marks"]] == ["guarantee"]
    assert "marks" not in good | reply


def test_an_estimate_that_gives_no_verdict_says_so():
    case = {"input": "Fee?", "output": "The fee is 7 euros.", "contexts": ["The fee is 5 euros."]}
    (remark,) = steps_of(evaluate(None, [case], ["faithfulness"]))[-1]["remarks"]
    assert remark["label"] == "Not supported (no verdict)"
    assert remark["sources"] == [{"label": "Closest: passage 1", "text": "The fee is 5 euros."}]


def test_a_users_metric_may_use_the_same_fields_for_other_things():
    @metric
    def odd(sample):
        evidence = [{"sentence": 5, "mark": []}, {"sentence": "Hi", "passages": [9], "turn": 0}]
        return Score(value=0, passed=False, evidence=evidence, details={"sentences": ["Hi"]})

    reply = steps_of(evaluate(None, [{"input": "q", "output": "Hi"}], [odd]))[-1]
    assert [remark["sources"] for remark in reply["remarks"]] == [[]]


@pytest.mark.lengthy
def test_a_reviewer_reads_the_report_with_no_marks_and_only_if_both_runs_have_it():
    run = report_run("run")
    made = ReviewQueue(run).item(0)["sides"][0]["turns"][0]["steps"][-1]
    assert (made["text"], made.keys() & {"marks", "remarks", "blocks"}) == (REPORT, {"blocks"})
    bare = evaluate(lambda text: "Done.", [run.results[0].case], ["steps"], out="bare")
    assert "report.md" not in str(ReviewQueue(run, bare).item(0))
    assert str(ReviewQueue(run, report_run("again")).item(0)).count("/report.md") == 2


def test_a_blind_review_shows_no_members():
    item = ReviewQueue(team_run("one", "A1"), team_run("other")).item(0)
    assert [side["team"] for side in item["sides"]] == [None, None]
    assert "by clerk" not in str(item)
    assert "'member'" not in str(item)
