"""The engine that needs no model: shared words, with checks of numbers, names and negation."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from agent_evals.language.detection import NAMES, language_of, likely_language
from agent_evals.language.function_words import is_known
from agent_evals.language.words import NOT, terms, words
from agent_evals.metrics.engines.framing import unframed
from agent_evals.metrics.engines.mismatches import mismatches
from agent_evals.metrics.engines.protocol import Rating, Statement
from agent_evals.metrics.engines.sources import Piece, Sources

SHORT_ANSWER = 4  # content words

_BOLD_LABEL = re.compile(r"^\*\*[^*\d]{1,40}(?::\*\*|\*\*:)(?=(?: +\S+){4})")  # **Key point:** ...
_BY_CHANCE = "shared words tell relevance in Chinese little better than chance; use `local`"


class Lexical:
    """`languages` are those of a run's texts. The first decides how words are stemmed."""

    support_threshold = 0.6

    def __init__(self, languages: Sequence[str]) -> None:
        self.languages, self.language = languages, languages[0]
        self.relevance_threshold = 0.8 if self.language == "zh" else 0.38

    def support(self, statements: Sequence[Statement], passages: Sequence[str]) -> list[Rating]:
        sources = Sources(passages, self.language)
        return [self.rate(each, sources.first(each.passages)) for each in statements]

    def relevance(self, question: str, texts: Sequence[str]) -> list[Rating]:
        asked, asked_in = set(terms(question, self.language)), language_of(question)
        ratings = []
        for text in texts:
            score = len(asked.intersection(terms(text, self.language))) / max(len(asked), 1)
            lower, higher = "", _across(asked_in, [likely_language(text)])
            if self.language == "zh":
                lower = higher = _BY_CHANCE
            elif score < 1 and not is_known(self.language):
                lower = f"the function words of {NAMES[self.language]} are not known; name a judge"
            holds = score >= self.relevance_threshold
            ratings.append(Rating(score, holds, may_be_lower=lower, may_be_higher=higher))
        return ratings

    def answer_relevance(self, question: str, answer: str) -> Rating:
        (rating,) = self.relevance(question, [answer])
        if len(terms(answer, self.language)) > SHORT_ANSWER:
            return rating
        why = "a short answer can be right and share no words with its question; name a judge"
        return replace(rating, may_be_higher=why)

    def rate(self, statement: Statement, sources: Sources) -> Rating:
        claim = unframed(_BOLD_LABEL.sub("", statement.text).strip())
        said = sources.terms(claim)
        near = [sources.pieces[index] for index in sources.nearest(said, 3)]
        score = overlap = sum(term in sources for term in said) / max(len(said), 1)
        across = ""
        if overlap < self.support_threshold:  # with more, they are plainly in one language
            across = _across(self._language_of(statement), sources.languages())
        if not near:
            return Rating(0.0, False, (), "none of its words is in a passage", may_be_higher=across)
        found = mismatches(claim, near, sources, set(sources.terms(statement.question)))
        for mismatch in found:
            score *= mismatch.keeps
        holds = score >= self.support_threshold
        is_about_the_same = len(set(said).intersection(near[0].terms)) > 1 and not across
        why = found[0].why if found else "too few of its words are in the passages"
        return Rating(
            score,
            holds,
            (near[0].passage,),
            "" if holds else why,
            contradicted=is_about_the_same and any(mismatch.contradicts for mismatch in found),
            may_be_lower=self._unread_negation(claim, near),
            may_be_higher=across,
        )

    def _language_of(self, statement: Statement) -> str | None:
        """A sentence that is too short to tell by is in the language of what surrounds it."""
        texts = (statement.text, statement.answer, statement.question)
        return next(filter(None, map(language_of, texts)), None)

    def _unread_negation(self, claim: str, near: Sequence[Piece]) -> str:
        """Return why a negation may have been missed. None can be in a sentence that is a copy."""
        if len(self.languages) == 1 and is_known(self.language):
            return ""
        if any(words(piece.text.casefold()) == words(claim.casefold()) for piece in near):
            return ""
        for text in (claim, near[0].text):
            language = language_of(text) or self.language
            is_missed = NOT in terms(text, language) and NOT not in terms(text, self.language)
            if is_missed or not is_known(language):
                return f"shared words cannot show a negation in {NAMES[language]}; name a judge"
        return ""


def _across(language: str | None, others: Iterable[str | None]) -> str:
    """Return why texts in these languages cannot be compared, or "" if they can."""
    if language and (other := next((each for each in others if each not in (None, language)), "")):
        names = " and ".join(sorted([NAMES[language], NAMES[other]]))
        return f"shared words cannot be found across {names}; name a judge"
    return ""
