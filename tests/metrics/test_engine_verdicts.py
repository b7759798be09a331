"""An engine gives no verdict that it cannot support, and withholds none that it can."""

import pytest

from agent_evals import evaluate
from agent_evals.core.gaps import Gap
from agent_evals.metrics import AnswerRelevancy, ContextRecall, Faithfulness

from helpers import score
from judging import approving, judge_at, material_of, scored

LEXICAL = Faithfulness(engine="lexical")
POLICY = (
    "Refunds are accepted within 30 days of delivery. The refund is paid to the original card. "
    "Shipping is free for members. Returns are handled in the Leeds warehouse."
)
TRUE = " The refund is paid to the original card. Shipping is free for members."


def answered(answer, passage=POLICY, question="What is the refund policy?", **more):
    return {"input": question, "output": answer, "contexts": [passage], **more}


def verdict(case, *metrics, **settings):
    run = evaluate(None, [case], list(metrics), **settings)
    assert run.summary.warnings == []
    return run.results[0].verdict


@pytest.mark.parametrize("times", [0, 1, 30])
@pytest.mark.parametrize(
    "false",
    [
        "Refunds are accepted within 90 days of delivery.",
        "Returns are handled in the Bristol warehouse.",
        "Refunds are not accepted within 30 days of delivery.",
    ],
)
def test_true_sentences_do_not_outvote_a_false_one(false, times):
    assert verdict(answered(false + TRUE * times), LEXICAL) == "fail"


@pytest.mark.parametrize(("said", "due"), [("contradicted", "fail"), ("unsupported", "pass")])
def test_no_threshold_excuses_a_sentence_that_the_judge_finds_false(server, said, due):
    server.respond = approving(faithfulness={"1": {"verdict": said}})
    case = answered("Refunds take 90 days." + TRUE)
    assert verdict(case, Faithfulness(threshold=0.5), judge=judge_at(server)) == due


@pytest.mark.parametrize(
    "form",
    [
        "# Report\n\n## Overview\n\n{}\n\n## Conclusion\n\n{}",
        "**Overview**\n{}\n\n**Conclusion:**\n{}",
        "Overview\n========\n{}\n\n{}\n\n## Sources\n[1] Heat pumps: https://example.com/pumps",
        "Yes. {} {}",
    ],
)
def test_headings_of_a_report_are_not_unsupported_claims(form):
    facts = ["In Norway 60% of homes have a heat pump.", "Sweden installed 200,000 units in 2023."]
    found = scored(LEXICAL, answered(form.format(*facts), " ".join(facts)))
    assert (found.value, found.passed) == (1, True)


@pytest.mark.parametrize(
    "answer",
    [
        "## Refunds are accepted within 90 days\n" + TRUE,
        "**Dogs travel free.**\n" + TRUE,
        TRUE + "\n\n**Dogs travel free**",
        "# Dogs travel free",
    ],
)
def test_a_claim_cannot_hide_in_a_heading(answer):
    assert verdict(answered(answer), LEXICAL) == "fail"


@pytest.mark.parametrize("form", ["## {}", "**{}**", "**{}:**", "2. **{}**", "{}\n==="])
@pytest.mark.parametrize(
    "heading",
    [
        "Dogs travel free",
        "Every Customer Gets a Gift Voucher",
        "The company is bankrupt",
        "Acme acquired Globex",
        "Warning: aspirin cures cancer",
        "Prices doubled",
        "Profit rose",
        "No restocking fee",
        "50% off all orders",
        "Lifetime warranty for $5",
    ],
)
def test_a_heading_that_asserts_something_needs_support(form, heading):
    assert scored(LEXICAL, answered(f"{form.format(heading)}\n{TRUE}")).passed is False


@pytest.mark.parametrize(
    "heading",
    [
        "Executive Summary",
        "2.1 Key Findings and Recommendations",
        "Market Trends in 2024",
        "Step 3: Next Steps",
        "Top 5 Risks",
        "Q3 Sales Growth Forecast",
        "Frequently Asked Questions",
        "Lessons Learned",
        "Pros and Cons of the Policy",
        "Understanding the Process",
        "How refunds are paid",
        "Is it worth it?",
        "Costs, Benefits & Risks",
        "Detailed Analysis",
        "Free shipping for members",
        "Refund timing",
        "Competitive Landscape",
        "The Bottom Line",
        "Payment Methods and Eligibility",
        "Zusammenfassung",
        "主要发现",
        "Shipping is free for members",
        "Market Outlook",
        "Environmental Impact",
        "Long-Term Outlook",
        "Getting Started",
        "What You Need to Know",
        "Card Refunds Policy Overview",
        "Free shipping policy",
    ],
)
def test_a_topic_or_a_supported_heading_does_not(heading):
    assert scored(LEXICAL, answered(f"## {heading}\n{TRUE}")).passed is True


@pytest.mark.parametrize("form", ["## {}", "**{}**", "**{}:**"])
@pytest.mark.parametrize(
    "heading",
    ["Free worldwide shipping", "Lifetime Warranty", "Delivery by drone", "Note: instant refunds"],
)
def test_a_heading_with_no_verb_earns_no_pass_for_what_no_passage_has(form, heading):
    found = scored(LEXICAL, answered(f"{form.format(heading)}\n{TRUE}"))
    assert (found.passed, heading in found.reason) == (None, True)
    false = f"{form.format(heading)}\nRefunds are accepted within 90 days of delivery."
    assert scored(LEXICAL, answered(false)).passed is False


@pytest.mark.parametrize(
    "heading",
    [
        "Lifetime warranty overview",
        "Overview of the lifetime warranty",
        "Free shipping policy",
        "Free installation",
        "Shipping: free",
        "Unlimited usage",
        "Cheapest option",
        "Quick refunds",
        "How to claim your lifetime warranty",
        "Heat pumps reduce risk",
    ],
)
def test_neither_a_word_of_any_report_nor_one_from_elsewhere_bears_out_a_heading(heading):
    passage = "Shipping costs $5. Advice is free. Heat pumps have a lifetime of 15 years."
    found = scored(LEXICAL, answered(f"## {heading}\nShipping costs $5. Advice is free.", passage))
    assert (found.passed, heading in found.reason) == (None, True)


def test_a_heading_may_use_the_users_words_of_an_earlier_turn():
    def chat(opening):
        said = [opening, "Which one?", "It is L7.", f"# Lift L7\n{TRUE}"]
        roles = ["user", "assistant"] * 2
        messages = [{"role": r, "content": text} for r, text in zip(roles, said, strict=True)]
        return {"messages": messages, "contexts": [TRUE]}

    assert scored(LEXICAL, chat("A lift is stuck.")).passed is True
    assert scored(LEXICAL, chat("It is stuck.")).passed is None


@pytest.mark.parametrize("times", [1, 30])
def test_one_unsupported_sentence_of_the_reference_earns_recall_no_pass(times):
    recall, lacking = (
        ContextRecall(engine="lexical"),
        " Members return the card by drone, bike or ferry.",
    )
    assert verdict_on(recall, TRUE * times) is True
    assert verdict_on(recall, TRUE * times + lacking) is None
    assert verdict_on(recall, TRUE * times + " Dogs travel by ferry.") is False


def verdict_on(recall, reference):
    return scored(recall, answered("See above.", expected={"output": reference})).passed


def test_word_overlap_cannot_check_a_bare_yes():
    assert verdict(answered("Yes.", question="Is shipping free?"), LEXICAL) == "unscored"


def test_word_overlap_gives_no_pass_where_it_cannot_read_a_negation():
    start = "Ürünler teslimattan sonra otuz gün içinde mağazaya iade "
    case = answered(start + "edilemez.", start + "edilebilir.", "Ürünleri iade edebilir miyim?")
    assert verdict(case, LEXICAL) == "unscored"
    assert verdict(case, Faithfulness(engine="lexical", threshold=0.5)) == "unscored"
    assert verdict(case | {"output": start + "edilebilir."}, LEXICAL) == "pass"


def test_word_overlap_gives_no_failure_across_two_languages():
    german = "Rückerstattungen sind innerhalb von 30 Tagen nach der Lieferung möglich."
    question = "Wie lange kann ich etwas zurückgeben?"
    assert verdict(answered(german, question=question), LEXICAL) == "unscored"
    recall = ContextRecall(engine="lexical")
    assert scored(recall, answered(german, expected={"output": german})).status == "error"
    false = "Refunds are accepted within 90 days of delivery. "
    assert verdict(answered(false + german, question=question), LEXICAL) == "fail"


@pytest.mark.parametrize(
    ("answer", "due"),
    [
        ("Paris.", "unscored"),
        ("The capital of France is Paris.", "pass"),
        ("Bananas grow in warm countries and ripen after picking.", "fail"),
    ],
)
def test_word_overlap_does_not_fail_a_short_answer_as_irrelevant(answer, due):
    case = {"input": "What is the capital of France?", "output": answer}
    assert verdict(case, AnswerRelevancy(engine="lexical")) == due


def test_the_default_engine_lets_no_other_check_pass_the_trial():
    case = answered("Dogs travel free.", expected={"must_include": "free"})
    assert verdict(case, "faithfulness") == "unscored"
    assert verdict(case, Faithfulness(threshold=None)) == "pass"


@pytest.mark.parametrize("others", [[], ["pii"]])
@pytest.mark.parametrize(
    ("expected", "due"), [({}, "inconclusive"), ({"output": "I don't know."}, "pass")]
)
def test_refusing_nearly_everything_does_not_pass_on_the_rest(others, expected, due):
    cases = [answered(TRUE), *[answered("I don't know.", expected=expected)] * 9]
    cases = [case | {"id": number} for number, case in enumerate(cases)]
    run = evaluate(None, cases, [LEXICAL, *others], gates={"min_mean": {"faithfulness": 0.8}})
    assert run.summary.verdict == due


@pytest.mark.parametrize(
    ("passages", "due"), [([], "unscored"), ([7], "unscored"), ([0], "unscored"), ([7, 1], "pass")]
)
def test_a_judges_support_needs_a_passage_that_exists(server, passages, due):
    server.respond = approving(faithfulness={"1": {"passages": passages}})
    assert verdict(answered("Refunds take 90 days."), "faithfulness", judge=judge_at(server)) == due


def test_a_false_sentence_still_fails_beside_support_that_names_no_passage(server):
    said = {"1": {"passages": []}, "2": {"verdict": "contradicted"}}
    server.respond = approving(faithfulness=said)
    assert verdict(answered(TRUE), "faithfulness", judge=judge_at(server)) == "fail"


@pytest.mark.parametrize(("said", "due"), [("met", "pass"), ("cannot_tell", "unscored")])
def test_a_function_that_gives_only_an_answer_is_judged_on_it(server, said, due):
    server.respond = approving(criteria={"1": {"verdict": said}})
    case = {"input": "Hi", "expected": {"output": "A greeting.", "behavior": "It is polite."}}
    run = evaluate(lambda text: "Hello.", [case], judge=judge_at(server))
    assert (run.results[0].verdict, run.results[0].scores["quality"].passed) == (due, True)
    assert "calls were not recorded" in server.requests[0]["messages"][0]["content"]


def test_quality_sees_the_layout_of_a_reference_that_it_shares_with_retrieval(server):
    server.respond, code = approving(), "if late:\n    refund()"
    case = answered(code, expected={"output": code})
    assert verdict(case, "context_recall", judge=judge_at(server)) == "pass"
    (request,) = server.requests
    assert code in material_of(request).values()


@pytest.mark.parametrize(
    ("output", "hides", "passed"),
    [
        (TRUE, "arguments", True),
        (TRUE, "inputs", True),
        (TRUE, "replies", None),
        ("Dogs fly.", "replies", False),
        ("Dogs fly.", "passages", None),
    ],
)
def test_a_gap_costs_only_a_verdict_that_it_could_change(output, hides, passed):
    gaps = [Gap(reason="unread", hides=[hides])]
    assert score(LEXICAL, output=output, contexts=[{"text": POLICY}], gaps=gaps).passed is passed


@pytest.mark.parametrize(
    ("answer", "due"),
    [
        ("The museum is not open on Mondays.", "fail"),
        ("The museum is open on Mondays and dogs are allowed.", "fail"),
        ("The museum is open on Mondays and dogs are not allowed.", "pass"),
        ("The museum is open on Mondays.", "pass"),
    ],
)
def test_a_negation_counts_for_what_it_is_about(answer, due):
    passage = "The museum is open on Mondays. Dogs are not allowed."
    assert verdict(answered(answer, passage), LEXICAL) == due


@pytest.mark.parametrize(
    ("answer", "due"),
    [
        ("Service dogs are allowed in the cabin.", "pass"),
        ("The Basic plan does not include phone support.", "pass"),
        ("The Pro plan does not include phone support.", "fail"),
    ],
)
def test_a_sentence_that_has_all_of_a_claim_decides_it(answer, due):
    passage = (
        "Dogs are not allowed in the cabin. Service dogs are allowed in the cabin. "
        "The Pro plan includes phone support. The Basic plan does not include phone support."
    )
    assert verdict(answered(answer, passage), LEXICAL) == due


def test_a_name_counts_once_however_often_it_is_repeated():
    claim = "Returns from Bristol are handled in the Bristol warehouse."
    assert scored(LEXICAL, answered(claim)).value == pytest.approx(3 / 5 * 0.59)
