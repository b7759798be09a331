"""Tell a heading that states something from one that only names a topic, without a model."""

import re
from itertools import dropwhile, takewhile
from operator import not_

from agent_evals.language.detection import ENGLISH, likely_language
from agent_evals.language.words import NOT, term, terms, words

_NUMBERING = re.compile(r"^[\W_]*(?:\w+ )?\d+(?:\.\d+)*[.):]? ")  # "## 2.1 ", "Step 3: ", "Top 5 "
_FIGURE = re.compile(r"\d ?%|[$€£¥] ?\d|(?<![\w.-])(?!(?:19|20)\d\d\b)\d")  # not a year, or Q3
_PHRASE_END = re.compile(r"[,:;()&/|–—]| - ")
_ASKING = frozenset("how what when where which who why whether".split())
# Only those that no ending gives away.
_VERBS = frozenset(
    """is are was were has have had does did can could will would must should became beat
    began bought broke fell gave grew led lost made paid rose sold took went won""".split()
)
_INFLECTED = re.compile(r"[a-z]{2,}(?:[^isu']s|[^e]ed)")
_ARTICLES = frozenset("a an the all every".split())
# Headings have these in front of a noun so often that their endings say nothing.
_MODIFIERS = frozenset(
    """advanced asked based cited consulted detailed expected learned needed proposed recommended
    related required selected suggested used analytics earnings operations requirements returns
    sales systems""".split()
)
# What writers call the parts of a text, whatever its subject.
_OF_REPORTS = frozenset(
    terms(
        """abstract action additional adoption advantage advice alternative analysis answer appendix
        application approach architecture area aspect assessment assumption background barrier basic
        benefit best bottom breakdown brief case cause caveat challenge change characteristic
        closing comment common comparison component con concept concern conclusion condition
        consequence consideration constraint content context core cost criteria current data deep
        definition demand description detail development difference direction disadvantage
        discussion dive drawback driver dynamics economic effect eligibility evaluation evidence
        example executive explanation fact factor faq feature figure final finding forecast
        framework further future gap general glance global goal growth guide highlight historical
        history impact implementation implication important incentive information insight
        instruction introduction issue item key landscape lesson limitation line main major market
        matter mechanism method methodology metric need next note number objective observation
        opportunity option outcome outline outlook overall overview part performance perspective
        picture plan player point policy potential practical practice principle pro problem
        procedure process profile progress prospect purpose question quick rationale reading reason
        recap recent recommendation reference regional regulation regulatory remark report
        requirement research resource result review risk roadmap role rule scope section setup short
        situation snapshot solution source state statistics status step strategy strength structure
        study summary takeaway technical technology term theme thought timeline tip top topic trend
        type understanding update uptake usage use weakness work"""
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
    phrases = (words(part.lower()) for part in _PHRASE_END.split(heading))
    return any(_is_clause([word for word in each if not word[0].isdecimal()]) for each in phrases)


def qualifiers(heading: str) -> set[str]:
    """Return the terms with which an English heading that has no verb may still assert something.

    A noun names a topic, and so does any phrase around a word such as "overview". But "lifetime
    warranty" says what kind of warranty there is.
    """
    found: set[str] = set()
    for part in _PHRASE_END.split(heading.lower().replace(" and ", ",").replace(" vs", ",")):
        phrase = [word for word in words(part) if word.isascii() and not word[0].isdecimal()]
        if phrase and phrase[0] not in _ASKING and "?" not in heading:
            stems = ["" if word in _MODIFIERS else term(word) for word in phrase]
            head = [*takewhile(bool, dropwhile(not_, stems))][-1:]
            if _OF_REPORTS.isdisjoint(head):
                found.update(set(stems) - {"", *head} - _OF_REPORTS)
    return found


def _is_clause(phrase: list[str]) -> bool:
    """Return whether English words have a verb.

    In a noun phrase, only the last word is a plural and only the first a participle. So an ending
    elsewhere marks a verb or its subject: "Aspirin cures cancer", "Dogs travel free".
    """
    if len(phrase) < 2 or phrase[0] in _ASKING:
        return False
    stems = [*map(term, phrase), "", ""]  # "" for a stop word
    if NOT in stems or not _VERBS.isdisjoint(phrase[1:]):
        return True
    for place, word in enumerate(phrase):
        follows_word, next_word = place > 0 and bool(stems[place - 1]), stems[place + 1]
        if word in _ARTICLES and follows_word and place > 1 and stems[place - 2]:
            return True
        if stems[place] and word not in _MODIFIERS and _INFLECTED.fullmatch(word):
            if word.endswith("ed"):
                if follows_word:
                    return True
            elif next_word and (follows_word or place + 2 < len(phrase)):
                return True
    return False
