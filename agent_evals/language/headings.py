"""Tell a heading that states something from one that only names a topic, without a model."""

import re
from collections.abc import Iterator, Sequence, Set
from itertools import groupby

from agent_evals.language.detection import ENGLISH, likely_language
from agent_evals.language.lexicon import lemmas, role_of
from agent_evals.language.words import NOT, term, terms, words

_NUMBERING = re.compile(r"^[\W_]*(?:\w+ )?\d+(?:\.\d+)*[.):]? ")  # "## 2.1 ", "Step 3: ", "Top 5 "
_FIGURE = re.compile(r"\d ?%|[$€£¥] ?\d|(?<![\w.-])(?!(?:19|20)\d\d\b)\d")  # not a year, or Q3
_PHRASE_END = re.compile(r"[,:;()&/|–—]| - ")
_TOPIC_END = re.compile(r"[,;&/|]| and | or | vs\b| versus ")
_QUESTION_WORDS = frozenset("how what when where which who why whether".split())
# Only those that no ending gives away. The dictionary has "rose" and "won" as nouns.
_VERBS = frozenset(
    """is are was were has have had does did can could will would must should became beat
    began bought broke fell gave grew led lost made paid rose sold took went won""".split()
)
_INFLECTED = re.compile(r"[a-z]{2,}(?:[^isu']s|[^e]ed)")
_ARTICLES = frozenset("a an the all every".split())
# The stop words of a heading: what writers call the parts of a text, whatever its subject.
_GENERIC_TERMS = frozenset(
    terms(
        """abstract action additional adoption advanced advantage advice ahead alternative analysis
        answer appendix application approach architecture area asked aspect assessment assumption
        background barrier basic benefit best bottom breakdown brief broad case cause caveat
        challenge change characteristic closing comment common comparison component con concept
        concern conclusion condition consequence consideration constraint content context core cost
        criteria current data deep definition demand description detail development difference
        direction disadvantage discussion dive drawback driver dynamics early economic effect
        eligibility evaluation evidence example executive expected explanation fact factor faq
        feature figure final finding forecast framework further future gap general getting glance
        goal growth guide highlight historical history impact implementation implication important
        incentive information insight instruction introduction issue item key landscape learned
        lesson limitation line long main major market matter mechanism method methodology metric
        need new next note number objective observation open opportunity option outcome outline
        outlook overall overview part performance perspective picture plan player point policy
        potential practical practice principle pro problem procedure process profile progress
        proposed prospect purpose question quick rationale reading reason recap recent
        recommendation reference regional regulation regulatory related remark report requirement
        research resource result review risk roadmap role rule sales scope section selected setup
        short situation snapshot solution source started state statistics status step strategy
        strength structure study suggested summary takeaway technical technology term theme thought
        timeline tip top topic trend type understanding update uptake usage use weakness work"""
    )
)
_LONGEST_TOPIC = 4  # content words, in a language whose verbs are not known


def is_statement(heading: str) -> bool:
    """Return whether a heading ends as a sentence does, or has a figure, a negation or a verb."""
    heading = heading.rstrip("*_: ")
    if heading.endswith((".", "!", "。", "！")):
        return True
    if heading.endswith(("?", "？")):
        return False
    if _FIGURE.search(_NUMBERING.sub("", heading)):
        return True
    if (language := likely_language(heading)) not in (ENGLISH, None):
        content = terms(heading, language or ENGLISH)
        return NOT in content or len(content) > _LONGEST_TOPIC
    return any(_is_clause(_words(part)) for part in _PHRASE_END.split(heading))


def may_invent(heading: str, own: Set[str], sentences: Sequence[Set[str]]) -> bool:
    """Return whether an English topic is qualified in a way that nothing else bears out.

    One word names a topic, as "warranty" does, but "lifetime warranty" says what kind there is.

    Args:
        heading: A heading that is no statement.
        own: The terms of the question, and of the text's prose, which is checked anyway.
        sentences: The terms of each sentence of those and of the passages.
    """
    for topic in map(_words, _TOPIC_END.split(heading.lower().replace(":", " of "))):
        for word in _qualifiers(topic):
            stem, rest = term(word), {*map(term, topic)} - {"", term(word)}
            is_said = any(stem in each and not rest.isdisjoint(each) for each in sentences)
            if word[1:] and not is_said and (stem not in own or _is_adjective(word)):
                return True
    return False


def _qualifiers(topic: list[str]) -> Iterator[str]:
    """Yield the words of a topic but its first noun. A question may name several things."""
    has_noun, asks = _has_ending_of_a_verb(topic), not _QUESTION_WORDS.isdisjoint(topic[:1])
    for is_content, run in groupby(topic, _is_content):
        phrase = list(run) if is_content else []
        named = [word for word in phrase if term(word) not in _GENERIC_TERMS]
        if named and named[-1] == phrase[-1]:  # "Quick refunds" is unlike "Quick facts"
            yield from filter(_has_superlative, phrase[:-1])
        is_noun = named and (named[-1] == phrase[-1] or not _is_adjective(named[-1]))
        yield from named[:-1] if is_noun and (asks or not has_noun) else named
        has_noun |= bool(named)


def _words(text: str) -> list[str]:
    return [word for word in words(text.lower()) if word.isascii() and not word[0].isdecimal()]


def _is_content(word: str) -> bool:
    return term(word) != "" and role_of(word, ENGLISH) != "grammar"


def _is_adjective(word: str) -> bool:
    return word.endswith("ed") or _has_superlative(word)


def _has_superlative(word: str) -> bool:
    """Return whether the dictionary has a superlative of a word, as of "free" or "cheaper"."""
    base = lemmas(ENGLISH).get(word, word)
    forms = (f"{base}st", f"{base}est", f"{base}{base[-1]}est", f"{base[:-1]}iest")
    return not word.endswith(("s", "ing")) and base in map(lemmas(ENGLISH).get, forms)


def _is_clause(phrase: list[str]) -> bool:
    """Return whether English words have a verb."""
    if len(phrase) < 2 or phrase[0] in _QUESTION_WORDS:
        return False
    if NOT in map(term, phrase) or not _VERBS.isdisjoint(phrase[1:]):
        return True
    return term(phrase[-1]) not in _GENERIC_TERMS and _has_ending_of_a_verb(phrase)


def _has_ending_of_a_verb(phrase: list[str]) -> bool:
    """In a noun phrase, only the last word is a plural and only the first a participle.

    So an ending elsewhere marks a verb or its subject: "Aspirin cures cancer", "Dogs travel free".
    """
    stems = [*map(term, phrase), ""]  # "" for a stop word
    for place, word in enumerate(phrase):
        follows_word, next_word = place > 0 and bool(stems[place - 1]), stems[place + 1]
        if word in _ARTICLES and follows_word and place > 1 and stems[place - 2]:
            return True
        if stems[place] and stems[place] not in _GENERIC_TERMS and _INFLECTED.fullmatch(word):
            if word.endswith("ed"):
                if follows_word:
                    return True
            elif next_word and (follows_word or place + 2 < len(phrase)):
                return True
    return False
