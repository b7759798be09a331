"""Word overlap holds a negation against the clause that it belongs to."""

import pytest

from agent_evals.metrics import Faithfulness

from judging import scored

SALE = "Refunds are not given for sale items, but exchanges are allowed."
PETS = "Dogs are not allowed, but cats are allowed."
CABIN = "Guide dogs are not allowed in the cabin but are allowed in the hold."
MUSEUM = "The museum is open on Monday but not on Sunday."
SHORT = "The battery is covered and the screen is not."
RECEIPT = "Exchanges are allowed without a receipt."
SMOKE = "Guests who do not smoke get a discount."
NEITHER = "Neither dogs nor cats are allowed."
LIST = "We do not currently ship to Canada, Mexico or Peru."
GERMAN = "Hunde sind hier nicht erlaubt, aber die Katzen sind willkommen."


def passed(passage, answer):
    case = {"input": "?", "contexts": [passage], "output": answer}
    return scored(Faithfulness(engine="lexical"), case).passed


@pytest.mark.parametrize(
    ("passage", "answer"),
    [
        (SALE, "Exchanges are not allowed."),
        (SALE, "No exchanges are allowed."),
        (SALE, "Exchanges aren't allowed for sale items."),
        (SALE, "Refunds are given for sale items, but exchanges are not allowed."),
        *(
            (SALE.replace(", but", joint), "Exchanges are not allowed.")
            for joint in (" and", ";", ",", " yet", " although", " because", " as", " -")
        ),
        (PETS, "Cats are not allowed."),
        (PETS, "Dogs are allowed."),
        (CABIN, "Guide dogs are allowed in the cabin."),
        (MUSEUM, "The museum is open on Sunday but not on Monday."),
        (SHORT, "The battery is not covered."),
        (SHORT, "The screen is covered."),
        (RECEIPT, "Exchanges are not allowed."),
        (NEITHER, "Cats are allowed."),
        ("Breakfast included: No", "Breakfast is included."),
        (LIST, "We ship to Peru."),
        (GERMAN, "Die Katzen sind nicht willkommen."),
        ("The order has not yet shipped.", "The order has shipped."),
        ("The plan has not only email but also chat.", "The plan has no email."),
        ("The fee is not refunded if you cancel.", "The fee is refunded if you do not cancel."),
    ],
)
def test_a_negation_of_another_clause_bears_nothing_out(passage, answer):
    assert passed(passage, answer) is False


@pytest.mark.parametrize(
    ("passage", "answer"),
    [
        (SALE, "Exchanges are allowed for sale items."),
        (SALE, "For sale items, refunds are not given."),
        (SALE, "Sale items cannot be refunded, but they can be exchanged."),
        (PETS, "Cats are allowed."),
        (PETS, "Dogs are not permitted."),
        (CABIN, "In the hold, guide dogs are allowed."),
        (MUSEUM, "The museum is not open on Sunday."),
        (SHORT, "The screen is not covered."),
        (RECEIPT, "Exchanges are allowed."),
        (SMOKE, SMOKE),
        (NEITHER, "Cats are not allowed."),
        (LIST, "We do not ship to Mexico."),
        (GERMAN, "Die Katzen sind willkommen."),
        ("We offer no refunds.", "Refunds are not offered."),
        ("Dogs, cats and birds are not allowed.", "Dogs are not allowed."),
        ("Sale items are non-refundable.", "Sale items are not refundable."),
    ],
)
def test_nor_does_it_speak_against_a_true_sentence(passage, answer):
    assert passed(passage, answer) is True


@pytest.mark.parametrize(
    ("passage", "answer"),
    [
        (SALE, "Exchanges are not permitted."),
        (SALE, "Refunds and exchanges are not given for sale items."),
        (CABIN, "Guide dogs are not allowed in the hold."),
        (SMOKE, "Guests who smoke do not get a discount."),
        ("We do not offer refunds, but exchanges are possible.", "We do not offer exchanges."),
        ("We do not offer refunds. Exchanges are possible.", "We do not offer exchanges."),
        ("Dogs are not allowed inside. Cats stay free.", "Cats are not allowed inside."),
        ("Dogs are not allowed except for guide dogs.", "Guide dogs are not allowed."),
        ("There is no evidence that aspirin cures cancer.", "Aspirin cures cancer."),
        ("特价商品不能退款，但是可以换货。", "特价商品不能换货。"),
    ],
)
def test_one_that_may_apply_to_something_else_gives_no_verdict(passage, answer):
    assert passed(passage, answer) is None


def test_a_field_whose_value_is_no_supports_a_denial():
    assert passed("Pool: yes\nBreakfast included: No\nGym: yes", "Breakfast is not included.")


PLANS = "| Plan | Phone support |\n|---|---|\n| Basic | No |\n| Pro | Yes |"


@pytest.mark.parametrize(
    ("passage", "answer", "due"),
    [
        ("We sell non-refundable tickets.", "We sell refundable tickets.", None),
        ("We sell refundable tickets.", "We sell non-refundable tickets.", None),
        ("The bread is gluten-free.", "The bread has gluten.", None),
        ("The order has yet to ship.", "The order has shipped.", None),
        ("The bank failed to approve the loan.", "The bank approved the loan.", None),
        ("The bank failed to approve the loan.", "The bank did not approve the loan.", None),
        ("The hotel lacks a pool.", "The hotel has a pool.", None),
        ('{"plan": "Basic", "phone_support": false}', "The Basic plan has phone support.", None),
        (PLANS, "The Basic plan has phone support.", None),
        (PLANS, "The Pro plan has phone support.", True),
        ("We sell non-refundable tickets here.", "We sell non-refundable tickets.", True),
        ("The non-profit group opened a school.", "The group opened a school.", True),
        ("Non-stop trains cost more. Stop trains leave at 9.", "Stop trains leave at 9.", True),
    ],
)
def test_a_denial_with_no_negation_on_one_side_gives_no_verdict(passage, answer, due):
    assert passed(passage, answer) is due
