"""What the NLI model is given to read for a claim."""

import pytest

from agent_evals.metrics.engines.passages import PassageIndex, premises

SENTENCES = [
    "Ada founded the bakery.",
    "Rain fell all week.",
    "It sells rye bread.",
    "The shop stands in Leeds.",
]
PAGE = " ".join(SENTENCES)
SPREAD = "Ada founded a bakery in Leeds, a shop that sells rye bread."


def read(claim, passages=(PAGE,), widen=True):
    return list(premises(claim, PassageIndex(passages, "en"), widen=widen))


def test_the_closest_sentence_comes_first_and_nothing_comes_twice():
    assert read("Ada founded the bakery.") == [SENTENCES[0], " ".join(SENTENCES[:3])]


def test_a_sentence_with_few_of_the_words_gives_way_to_wider_evidence():
    assert read(SPREAD) == [" ".join([SENTENCES[0], *SENTENCES[2:]]), PAGE]


def test_without_widening_it_is_the_closest_sentence():
    assert read(SPREAD, widen=False) == [SENTENCES[0]]


@pytest.mark.parametrize("widen", [True, False])
def test_a_paraphrase_is_still_read(widen):
    assert read("Ada started a business making loaves.", widen=widen) == [SENTENCES[0]]
    assert read("Showers lasted for days.", widen=widen) == [" ".join(SENTENCES[:3])]
    assert read("Showers lasted for days.", [""], widen=widen) == []
