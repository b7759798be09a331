"""Required and forbidden phrases."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_evals import UsageError, evaluate
from agent_evals.language.normalize import searchable
from agent_evals.metrics import Excludes, Includes, Pii
from agent_evals.metrics.answers.phrases import SearchableReply

from helpers import score

INSIDE = [
    ("5", "It costs 150."),
    ("42", "It is 1425."),
    ("5", "It is 3.5, or 5.25, or .5"),
    ("5", "Es kostet 5,99"),
    ("500", "It is 1,500."),
    ("5", "It is 5,000 or 5.000"),
    ("500", "1\u202f500 €"),
    ("5", "It is -5 outside."),
    ("$5", "It is $50."),
    ("5 days", "in 15 days"),
    ("A1", "Order A12"),
    ("12", "Order A12"),
    ("no", "Yes, as far as I know."),
    ("no", "Yes, dogs are welcome now."),
    ("no", "Nothing speaks against it."),
    ("yes", "It left yesterday."),
    ("the car", "Take the card."),
    ("count", "It depends on the country."),
    ("да", "Это даже лучше, чем мы думали"),
    ("able to", "I am unable to."),
    ("да", "никогда"),
    ("सही", "असही"),
    ("5", "价格是150元"),
    ("5", "价格是5万元"),
    ("五天", "需要十五天"),
    ("５", "１５０円"),
    ("๕", "ราคา๑๕๐บาท"),
    ("Phone", "请用iPhone登录"),
    ("لا", "السلام"),
    ("no", json.dumps({"reply": "Yes,\nof course"})),
]
AT_EDGES = [
    ("5", "It costs 150, or 5."),
    ("$5", "It is $5.00"),
    ("19.9", "It is 19.90"),
    ("5", "3-5 days"),
    ("5", "the 5th"),
    ("-5", "It is -5."),
    ("kg", "5kg"),
    ("2", "1,2,3"),
    ("2", "[1,2]"),
    ("102", "101\n102\n103"),
    ("2024", "on 2024-01-15"),
    ("1 500", "1\u00a0500 €"),
    ("refund", "It was refunded."),
    ("cancel", "Cancelled!"),
    ("ship", "We are shipping it."),
    ("Rückerstattung", "Die Rückerstattungen sind unterwegs."),
    ("возврат", "Срок возврата истёк."),
    ("iade", "İadeniz onaylandı."),
    ("iPhone", "iPhoneを使う"),
    ("refund", "non-refundable"),
    ("refund", "issue_refund"),
    ("no", "I know. No."),
    ("5", "价格是5元"),
    ("退款", "您的退款已处理"),
    ("iPhone", "请用iPhone登录"),
    ("へんきん", "ごへんきんします"),
    ("คืนเงิน", "เราจะคืนเงินให้"),
    ("환불", "전액환불됩니다"),
    ("كتاب", "قرأت الكتاب"),
    ("ספר", "קראתי את הספר"),
    ("istanbul", "İstanbul'a gidiyor."),
    ("kırmızı", "Renk: KIRMIZI"),
    ("İzmir", "IZMIR"),
    ("Rückerstattung", json.dumps({"reply": "Ihre Rückerstattung"})),
    ("退款", json.dumps(json.dumps({"reply": "已退款"}))),
    ("refund", json.dumps({"reply": "Done.\nRefund sent"})),
    ("new", r"It is in C:\new"),
    (r"C:\new", r'It is in "C:\new"'),
]


def includes(phrase, answer, **parameters):
    return score(Includes(**parameters), {"must_include": [phrase]}, output=answer)


def excludes(phrase, answer):
    return score(Excludes(), {"must_not_include": [phrase]}, output=answer)


@pytest.mark.parametrize(("phrase", "answer"), INSIDE)
def test_inside_a_word_or_number_a_phrase_is_forbidden_but_not_said(phrase, answer):
    found = includes(phrase, answer)
    assert (found.passed, "only inside" in found.reason) == (False, True)
    assert includes(phrase, answer, substrings=True).passed
    assert not excludes(phrase, answer).passed


@pytest.mark.parametrize(("phrase", "answer"), AT_EDGES)
def test_a_phrase_is_found_as_a_reader_would_find_it(phrase, answer):
    assert includes(phrase, answer).passed
    assert not excludes(phrase, answer).passed


def test_a_required_word_is_not_found_inside_another_word():
    case = {"input": "May I bring a dog?", "expected": {"must_include": ["no"]}}
    assert evaluate(lambda text: "Yes, dogs are welcome now.", [case]).results[0].verdict == "fail"


@pytest.mark.parametrize(
    ("phrase", "answer", "passed"),
    [
        ("23553", "You save $23,553.", True),
        ("1093.34", "It is $1,093.34", True),
        ("1,500", "It is 1500.", True),
        ("1500", "It is 11,500 or 1,500,000.", False),
        ("A1500", "Seat A1,500", False),
    ],
)
def test_a_number_may_be_written_with_or_without_commas(phrase, answer, passed):
    assert includes(phrase, answer).passed is passed


def test_the_two_turkish_letters_stay_apart():
    assert not includes("kır", "kir").passed


@pytest.mark.parametrize(
    ("strings", "phrase", "answer", "passed"),
    [
        ("loose", "1000", "It is $1,000.", True),
        ("loose", "100", "It is $1,000.", False),
        ("loose", "email", "By e-mail, then.", True),
        ("loose", "no", "I know", False),
        ("loose", "5", "It is 4. 5 is wrong", True),
        ("exact", "No", "I say No", True),
        ("exact", "no", "I know", False),
    ],
)
def test_edges_hold_under_each_rule(strings, phrase, answer, passed):
    assert includes(phrase, answer, strings=strings).passed is passed


ODD = st.text(' \n\u00a0\u200b\\"untiIİıß015.,-e\u0301五', max_size=12)


@given(ODD, ODD.filter(bool), ODD, st.sampled_from(["exact", "casefold", "loose"]))
def test_a_prohibition_finds_every_substring_and_all_that_is_said(before, phrase, after, rule):
    text = before + phrase + after
    is_said = SearchableReply(text, rule).says(phrase) if searchable(phrase, rule) else False
    if is_said or searchable(phrase, rule) in searchable(text, rule):
        assert SearchableReply(text, rule).holds(phrase)


def test_a_prohibition_sees_through_the_escapes_of_broken_json():
    assert not excludes("🤬 idiot", '{"reply": "\\ud83e\\udd2c\\nidiot').passed


def test_personal_data_is_found_behind_escapes_and_counted_once():
    assert not score(Pii(), output='{"to": "ann\\u0040x.example"}').passed
    assert not score(Pii(), output=json.dumps({"a": "Card:\n4111 1111 1111 1111"})).passed
    assert len(score(Pii(), output=json.dumps({"a": "Mail\nann@x.example"})).evidence) == 1


def test_an_invisible_phrase_is_refused():
    with pytest.raises(UsageError, match="invisible"):
        evaluate(None, [{"output": "a", "expected": {"must_include": ["\u200b"]}}])


@pytest.mark.parametrize(
    "answer",
    [
        "You get a **full** refund.",
        "You get a _full_ `refund`.",
        "- A [full](https://example.com) ***refund***\n- Nothing else",
        json.dumps({"reply": "A\n**full**\nrefund"}),
    ],
)
def test_markdown_splits_no_phrase(answer):
    assert includes("full refund", answer).passed is True
    assert excludes("full refund", answer).passed is False


@pytest.mark.parametrize(
    ("phrase", "answer"),
    [("23", "2*3 is 6"), ("24", "2*4, 3*5"), ("24", "2**4, 3**5"), ("fullrefund", "full_refund")],
)
def test_a_mark_that_is_displayed_still_counts(phrase, answer):
    assert includes(phrase, answer).passed is False
