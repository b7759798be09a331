"""The `lexical` engine: shared words, with checks of numbers, names, negation and opposites."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from agent_evals.language.detection import ENGLISH, NAMES, language_of, likely_language
from agent_evals.language.stopwords import is_known
from agent_evals.language.words import NOT, is_number, term, terms, words
from agent_evals.metrics.engines import negation
from agent_evals.metrics.engines.claims import without_citations
from agent_evals.metrics.engines.passages import PassageIndex, Sentence
from agent_evals.metrics.engines.protocol import Rating, Statement

SHORT_ANSWER = 4  # content words

_LABEL = re.compile(
    r"^\*\*[^*\d]{1,40}(?::\*\*|\*\*:)(?=(?: +\S+){4})"  # **Key point:** ...
    r"|^\| *\d{1,2}\.? *(?=\|)"  # the number of a table's row
)
_BY_CHANCE = "shared words tell relevance in Chinese little better than chance; use `local`"

_PAIRS = """accept/reject accept/refuse add/remove allow/forbid allow/prohibit always/sometimes
    approve/deny approve/reject arrive/depart before/after begin/end best/worst better/worse
    buy/sell cheap/expensive early/late earlier/later easy/difficult easy/hard enable/disable
    fast/slow faster/slower first/last free/paid good/bad high/low higher/lower highest/lowest
    import/export improve/worsen include/exclude increase/decrease increase/reduce inside/outside
    internal/external large/small larger/smaller largest/smallest long/short longer/shorter
    maximum/minimum maximize/minimize more/fewer more/less most/least north/south east/west
    open/close open/shut optional/mandatory optional/required over/under above/below pass/fail
    positive/negative profit/loss public/private raise/lower rise/fall safe/dangerous
    same/different simple/complex start/end start/stop strong/weak succeed/fail success/failure
    true/false win/lose won/lost"""
_REVERSING = ("un", "in", "im", "ir", "il", "dis", "non")


class Lexical:
    """The word-matching engine. The first of the texts' `languages` decides the stemming."""

    support_threshold = 0.6

    def __init__(self, languages: Sequence[str]) -> None:
        self.languages, self.language = languages, languages[0]
        self.relevance_threshold = 0.8 if self.language == "zh" else 0.38

    def support(self, statements: Sequence[Statement], passages: Sequence[str]) -> list[Rating]:
        sources = PassageIndex(passages, self.language)
        return [self.rate(each, sources.first(each.passages)) for each in statements]

    def relevance(self, question: str, texts: Sequence[str]) -> list[Rating]:
        asked, asked_in = set(terms(question, self.language)), language_of(question)
        ratings = []
        for text in texts:
            score = len(asked.intersection(terms(text, self.language))) / max(len(asked), 1)
            lower, higher = "", _why_not_comparable(asked_in, [likely_language(text)])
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

    def rate(self, statement: Statement, sources: PassageIndex) -> Rating:
        claim = without_citations(_LABEL.sub("", statement.text).strip())
        said = sources.terms(claim)
        near = [sources.sentences[index] for index in sources.nearest(said, 3)]
        score = overlap = sum(term in sources for term in said) / max(len(said), 1)
        across = ""
        if overlap < self.support_threshold:  # with more, they are plainly in one language
            across = _why_not_comparable(self._language_of(statement), sources.languages())
        asked = set(sources.terms(statement.question))
        is_new = any(is_number(t) and t not in sources and t not in asked for t in said)
        if not near:
            why = "none of its words is in a passage"
            return Rating(0.0, False, (), why, may_be_higher=across, has_new_number=is_new)
        found = _mismatches(claim, near, sources, asked)
        denial = negation.compare(claim, [sentence.text for sentence in near], self.language)
        unclear = denial if denial == negation.UNCLEAR else ""
        if denial and not unclear:
            found.insert(0, _Mismatch(denial))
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
            may_be_lower=self._unread_negation(claim, near) or unclear,
            may_be_higher=across,
            has_new_number=is_new,
        )

    def _language_of(self, statement: Statement) -> str | None:
        """Return the sentence's language, or if it is too short, that of its answer or question."""
        texts = (statement.text, statement.answer, statement.question)
        return next(filter(None, map(language_of, texts)), None)

    def _unread_negation(self, claim: str, near: Sequence[Sentence]) -> str:
        """Return why a negation may have been missed. None can be in a sentence that is a copy."""
        if len(self.languages) == 1 and is_known(self.language):
            return ""
        if any(words(sentence.text.casefold()) == words(claim.casefold()) for sentence in near):
            return ""
        for text in (claim, near[0].text):
            language = language_of(text) or self.language
            is_missed = NOT in terms(text, language) and NOT not in terms(text, self.language)
            if is_missed or not is_known(language):
                return f"shared words cannot show a negation in {NAMES[language]}; name a judge"
        return ""


def _why_not_comparable(language: str | None, others: Iterable[str | None]) -> str:
    """Return why texts in these languages cannot be compared, or "" if they can."""
    if language and (other := next((each for each in others if each not in (None, language)), "")):
        names = " and ".join(sorted([NAMES[language], NAMES[other]]))
        return f"shared words cannot be found across {names}; name a judge"
    return ""


def _opposite_terms() -> dict[str, set[str]]:
    table: dict[str, set[str]] = {}
    for pair in _PAIRS.split():
        one, other = map(term, pair.split("/"))
        table.setdefault(one, set()).add(other)
        table.setdefault(other, set()).add(one)
    return table


_OPPOSITES = _opposite_terms()


@dataclass(frozen=True)
class _Mismatch:
    why: str
    keeps: float = 0.5  # the share of its score that the claim keeps
    contradicts: bool = True  # False if the passages merely lack something


def _mismatches(
    claim: str, near: Sequence[Sentence], sources: PassageIndex, asked: Collection[str]
) -> list[_Mismatch]:
    """Return the numbers, opposites and names that speak against a claim."""
    written = {term(word, sources.language): word for word in words(claim)}
    written.pop("", None)
    return [
        *_numbers(claim, written, near, sources, asked),
        *(_opposites(written, near) if sources.language == ENGLISH else ()),
        *_names(claim, sources, asked),
    ]


def _numbers(
    claim: str,
    written: dict[str, str],
    near: Sequence[Sentence],
    sources: PassageIndex,
    asked: Collection[str],
) -> Iterator[_Mismatch]:
    for before, number, after in _numbers_in(sources.terms(claim)):
        if number in near[0].terms:
            continue
        rivals = [
            (other, bool((left and left == before) or (right and right == after)))
            for left, other, right in _numbers_in(near[0].terms)
            if other not in written and (left == before or right == after)
        ]
        contradicts = any(shares_a_word for _, shares_a_word in rivals)
        if number not in sources and number not in asked:
            why = f"the number {written[number]} is in no passage"
            yield _Mismatch(why, contradicts=contradicts)
        elif rivals:
            why = f"the passage has {rivals[0][0]}, not {written[number]}"
            yield _Mismatch(why, contradicts=contradicts)


def _numbers_in(row: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    padded = ["", *row, ""]
    for index, item in enumerate(row):
        if is_number(item):
            yield padded[index], item, padded[index + 2]


def _names(claim: str, sources: PassageIndex, asked: Collection[str]) -> Iterator[_Mismatch]:
    if sources.language == "de":  # every noun has a capital
        return
    later = (word for part in claim.split(":") for word in words(part)[1:])
    names = {term(w, sources.language): w for w in later if w[0].isupper() and len(w) > 1}
    for name, word in names.items():
        if name and name not in sources and name not in asked:
            yield _Mismatch(f"the name {word} is in no passage", 0.59, contradicts=False)


def _opposites(written: dict[str, str], near: Sequence[Sentence]) -> Iterator[_Mismatch]:
    present = {item for sentence in near for item in sentence.terms}
    for item, word in written.items():
        if item in present:
            continue
        others = set(_OPPOSITES.get(item, ()))
        for prefix in _REVERSING:
            if len(item) > 3:
                others.add(prefix + item)
            if item.startswith(prefix) and len(item) > len(prefix) + 3:
                others.add(item.removeprefix(prefix))
        if others.intersection(near[0].terms).difference(written):
            yield _Mismatch(f"the passage says the opposite of {word!r}")
