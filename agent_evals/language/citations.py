"""Find a text's citations: each mark, what it points at, and the sentence that it stands for."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import eq
from pathlib import PurePosixPath
from typing import Literal
from unicodedata import normalize

from agent_evals.language.headings import is_statement
from agent_evals.language.markdown import RAISED, URL, Outline, outline_of
from agent_evals.language.sentences import spans
from agent_evals.language.words import terms, words

Span = tuple[int, int]
Form = Literal["claim", "pointer", "unclear"]

FEWEST_TERMS = 3  # a text with fewer is no clause, and may only lead to its link

_FILE = re.compile(
    r"(?:and |see )?([\w/.][^,;:]*?\.(?:pdf|docx?|txt|mdx?|rst|html?|csv|xlsx?|pptx?|json))\b",
    re.IGNORECASE,
)
_MARK = re.compile(
    rf"""(?P<code>`[^`\n]+`)
      | (?:<sup>)?<a[ ][^<>]*?\bhref=["'](?P<html_href>[^"'\s]+)["'][^<>]*>
        (?:<sup>)?(?P<html_anchor>[^<>\n]{{0,300}})(?:</sup>)?</a>(?:</sup>)?
      | (?P<raised><sup>\[?\d[\d,;\[\] –-]{{0,30}}</sup>|(?<!⁻){RAISED}+(?:[,˒⁻–-]{RAISED}+)*)
      | (?P<image>!)?\[(?P<anchor>(?:[^\[\]\n]|\[[^\[\]\n]*\]){{0,300}})\]
        \(<?(?P<href>(?:[^\s()<>]|\([^\s()]*\))+)>?(?:[ ]+"[^"\n]*")?\)
      | \\?[\[【](?:(?:source|doc|document|passage)s?[ ]?)?
        (?P<numbers>\d{{1,3}}(?:[ ]*[,;–-][ ]*\d{{1,3}})*)(?:†[^】\n]*)?\\?[\]】]
      | \[\^(?P<note>[\w-]+)\]
      | [(\[]sources?:[ ]*(?P<labelled>(?:(?!https?:)[^()\[\]\n]){{1,200}})[)\]]
      | \[(?=[^\[\]\n]{{1,200}}\](?!\[\d))
        (?P<files>(?:\w+:[ ]?)?[\w/.][^\[\]\n,;:]*\.[a-z]{{2,4}}  # then more files, or a place
        (?:(?:[,;\#]|[ ]and[ ]|[ ]\(?\w+\.?[ ]?\d)[^\[\]\n:]*)?)\]
      | (?:\[(?P<text>[^\[\]\n]{{1,300}})\])?\[(?P<name>[^\[\]\n]{{1,40}})\]
      | <?(?P<url>{URL.pattern})>?""",
    re.VERBOSE | re.IGNORECASE,
)
_FILES_IN_PARENTHESES = re.compile(
    r"(?<![A-Za-z\d_\]])\((?:see |from )?(?=[^()\n]{1,200}\))"
    r"(?P<files>[\w/.][^()\n,;:]*\.[a-z]{2,4}(?:(?:[,;#]| and | \w+\.? ?\d)[^()\n:]*)?)\)",
    re.IGNORECASE,
)
_PAGE = re.compile(r", page \w+$")
# A sentence that is cut off after one of these words still lacks a noun.
_BEFORE_A_NOUN = re.compile(r"\b(?:an?|the|your|as|to|in|into|named|called|file) \Z", re.IGNORECASE)
_BEFORE_A_SOURCE = re.compile(r"\b(?:according to|based on|as \w+ in|see)(?: \w+){0,2} \Z", re.I)
_BEFORE_A_PLACE = re.compile(r"\b(?:at|on|from|under|via|through|is|are) \Z", re.IGNORECASE)
# With one of these words, a short statement may only offer its link: "You can visit", "Here it is".
_ABOUT_THE_CHAT = re.compile(r"\b(?:I|we|you|here|below)\b", re.IGNORECASE)
# An opening that asks, speaks of reading, or has the mark for its predicate: "The policy is in".
_POINTS = re.compile(
    r"\W*(?:(?:please|see|read|learn|(?:\w+ ){0,2}(?:details|info|information))\b"
    r"|here(?: is| are|['’]s)\b|the [\w ]+ (?:is|are)(?: at| in| here)?\W*\Z)",
    re.IGNORECASE,
)
_OPEN_ASIDE = re.compile(r"\((?:see |\w+: )?\Z", re.IGNORECASE)
_BASE = re.compile(r"(?:[\d₀-₉)}|]|\b[^\W\d_]{1,2})$")  # of a power: a number, variable or unit
_AFTER_QUOTATION = re.compile(r'(?:^ *>.*\n|["”»])[\s>*_]*(?:[—–―]|--)[ *_]*\Z', re.MULTILINE)
_EMPTY_BRACKETS = re.compile(r"\((?: ?(?:\w+:|see\b))?[ ,;]*\)", re.IGNORECASE)
_CLAUSE_END = re.compile(r"\)?[,;，；] *(?!http)\w")
_STOPS = (".", "!", "?", "。")


@dataclass(frozen=True)
class Citation:
    """One reference to one source. `[1, 2]` is two.

    Attributes:
        mark: Where it is in the text.
        key: The number or name in the mark, if it has one.
        source: The URL, or the entry of the list of sources. None if the list has no such key.
        sentence: Where its sentence is. None if it has none, as in a heading.
        claim: That sentence without its marks, or "" if it says nothing.
        clause: The part of `claim` that the mark ends, if other marks end other parts.
        form: Whether the sentence reads as a claim, only points at the source ("See [a.pdf]"), or
            may do either ("More info [a.pdf]", "Free parking [a.pdf]").
        is_unused: Whether it is an entry of the list that no mark uses.
        is_file: Whether `source` is a file's name and nothing else.
        is_inline: Whether it is a URL or a link that stands among the words of its sentence.
        may_be_mention: Whether its form lets the sentence speak of that file, and not cite it,
            as "[notes.txt]" does and "(Source: notes.txt)" does not.
        is_noun: Whether an English sentence needs that file's name, as "Save it as [a.txt]" does.
        is_aside: Whether it is in parentheses that the text is not known to cite with.
    """

    mark: Span
    key: str | None
    source: str | None
    sentence: Span | None = None
    claim: str = ""
    clause: str = ""
    form: Form = "claim"
    is_unused: bool = False
    is_file: bool = False
    is_inline: bool = False
    may_be_mention: bool = False
    is_noun: bool = False
    is_aside: bool = False


def citations_in(text: str, names: Collection[str] = ()) -> list[Citation]:
    """Return the citations of a text, in order. Those in code are none.

    Brackets around one of `names`, the casefolded names of known sources, cite it. File names in
    parentheses are asides, unless the text puts one of those sources in parentheses.
    """
    outline = outline_of(text)
    has_keys = any(entry.key for entry in outline.entries)
    keys = [e.key if has_keys else str(place) for place, e in enumerate(outline.entries, 1)]
    entries = [(key, (e.start, e.end)) for key, e in zip(keys, outline.entries, strict=True)]
    listed = {key: text[start:end] for key, (start, end) in entries[::-1] if key}
    found, prose = [], list(text)
    marks = list(_marks(text, outline))
    if any(mark["numbers"] for mark in marks):  # then "meters²" is a power, as a text has one style
        marks = [m for m in marks if not (m["raised"] and text[m.start() - 1].isalnum())]
    for mark in marks:
        cited = list(_cited_by(mark, listed, names))
        found += cited
        if cited:
            prose[mark.start() : mark.end()] = _words_of(mark).ljust(len(mark[0]))
    asides = list(_files_in_parentheses(text, outline, marks, names))
    is_style = any(_is_known(each.source or "", names) for each in asides)
    for each in asides:
        found.append(replace(each, is_aside=each.is_aside or not is_style))
        prose[slice(*each.mark)] = " " * (each.mark[1] - each.mark[0])
    found.sort(key=lambda each: each.mark)
    used = {each.key for each in found}
    found = _with_sentences(found, text, "".join(prose), outline)
    unused = [span for key, span in entries if key is None or key not in used]
    return found + [
        Citation(s, None, text[slice(*s)], is_unused=True) for s in unused if URL.search(text, *s)
    ]


def has_source_list(text: str) -> bool:
    return bool(outline_of(text).entries)


def without_page(name: str) -> str:
    """Return a source's name without a page number, as in "owls.pdf, page 2"."""
    return _PAGE.sub("", name)


def is_same_file(name: str, file: str) -> bool:
    """Return whether a source's name is that file, though one of the two may lack some folders."""
    cited = PurePosixPath(file.casefold().lstrip("/")).parts[::-1]
    known = PurePosixPath(without_page(name).casefold()).parts[::-1]
    return bool(known) and all(map(eq, cited, known))


def _is_known(file: str, names: Collection[str]) -> bool:
    return any(is_same_file(name, file) for name in names)


def _files_in_parentheses(
    text: str, outline: Outline, marks: list[re.Match[str]], names: Collection[str]
) -> Iterator[Citation]:
    """Yield the file names in parentheses, except those in code or in one of the other marks."""
    for line in outline.lines:
        if line.role in ("code", "source"):
            continue
        for found in _FILES_IN_PARENTHESES.finditer(text, line.start, line.start + len(line.text)):
            if any(mark.start() < found.end() and found.start() < mark.end() for mark in marks):
                continue
            for file in _FILE.findall(found["files"]):
                is_remark = " " in file and file[0].islower()  # "(such as notes.txt)"
                if is_remark:
                    ends = [file[word.start() :] for word in re.finditer(r"\S+", file)]
                    file = next((end for end in ends if _is_known(end, names)), ends[-1])
                yield replace(_file_citation(found, file, may_be_mention=True), is_aside=is_remark)


def _file_citation(mark: re.Match[str], file: str, *, may_be_mention: bool) -> Citation:
    before = mark.string[max(mark.start() - 60, 0) : mark.start()]
    leads_to_a_statement = mark.string.startswith((",", ":", " that "), mark.end())
    is_credited = leads_to_a_statement or _BEFORE_A_SOURCE.search(before)
    is_noun = may_be_mention and bool(_BEFORE_A_NOUN.search(before)) and not is_credited
    return Citation(
        mark.span(), None, file, is_file=True, may_be_mention=may_be_mention, is_noun=is_noun
    )


def _marks(text: str, outline: Outline) -> Iterator[re.Match[str]]:
    for line in outline.lines:
        at, end = line.start, line.start + len(line.text)
        while line.role not in ("code", "source") and (mark := _MARK.search(text, at, end)):
            # Brackets that name no source may hold a URL, or stand before a number.
            is_unsure = mark["name"] and (mark["name"][0].isdecimal() or URL.search(mark[0]))
            at = mark.start() + 1 if is_unsure else mark.end()
            if not is_unsure or (mark["text"] and mark["name"].isdecimal()):
                at = mark.end()
                yield mark


def _cited_by(
    mark: re.Match[str], listed: dict[str, str], names: Collection[str] = ()
) -> Iterator[Citation]:
    href = mark["href"] or mark["html_href"] or ""
    written = (mark["name"] or mark["files"] or mark["labelled"] or "").strip()
    name = written.casefold()
    keys: list[str] = []
    if mark["url"] or (href and not (mark["image"] or href.startswith(("#", "mailto:", "tel:")))):
        is_bare = bool(mark["url"]) and not mark.string.endswith(("(", "["), 0, mark.start())
        is_inline = is_bare or bool(_words_of(mark))
        yield Citation(mark.span(), None, mark["url"] or href, is_inline=is_inline)
    elif mark["numbers"] or href.startswith("#"):
        keys = _numbers(mark["numbers"] or _anchor(mark).strip("[]^"))
        if "0" in keys and "0" not in listed:  # an index or an interval
            keys = []
    elif mark["labelled"] and (numbered := _MARK.fullmatch(f"[{written}]")) and numbered["numbers"]:
        keys = _numbers(numbered["numbers"])
    elif mark["raised"]:
        keys = _raised_numbers(mark)
    elif mark["note"] or name in listed or name.isdecimal():
        keys = [(mark["note"] or name).casefold()]
    elif files := _FILE.findall(mark["files"] or mark["labelled"] or ""):
        is_in_a_row = "][" in mark.string[max(mark.start() - 1, 0) : mark.end() + 1]
        may_be_mention = not (mark["labelled"] or is_in_a_row)
        yield from (_file_citation(mark, file, may_be_mention=may_be_mention) for file in files)
    elif mark["labelled"] or name in names:
        yield Citation(mark.span(), None, written)
    yield from (Citation(mark.span(), key, listed.get(key)) for key in keys)


def _anchor(mark: re.Match[str]) -> str:
    return mark["anchor"] or mark["html_anchor"] or ""


def _raised_numbers(mark: re.Match[str]) -> list[str]:
    """Return the numbers of a superscript, or none if it is part of a formula."""
    text, (start, end) = mark.string, mark.span()
    written = normalize("NFKC", re.sub("</?sup>", "", mark[0]).replace("⁻", "-"))
    before = text[max(start - 3, 0) : start]
    is_power = written.isdecimal() and written != "1" and _BASE.search(before)
    is_mass = not before[-1:].strip() and text[end : end + 1].isalpha()
    in_formula = is_power or is_mass or text.startswith(("(", "⁺", "⁻"), end)  # sin²(x), an ion
    is_too_long = re.search(r"\d{4}", written)
    return [] if in_formula or is_too_long else _numbers(re.sub(r"[][˒]", ",", written))


def _numbers(written: str) -> list[str]:
    """Return each number of a list such as "1, 3-5"."""
    ranges = (re.fullmatch(r" *(\d+)(?: *[–-] *(\d+))? *", p) for p in re.split("[,;]", written))
    return [
        str(number)
        for found in ranges
        if found
        for number in range(int(found[1]), int(found[2] or found[1]) + 1)
    ]


def _words_of(mark: re.Match[str]) -> str:
    """Return what a mark adds to its sentence: a link's text, unless that only names the source."""
    shown, before = _anchor(mark) or mark["text"] or "", mark.string[: mark.start()].rstrip(" ")
    follows_stop = before.endswith(_STOPS) and not re.match(
        r" *\w", mark.string[mark.end() : mark.end() + 3]
    )
    is_name = mark["image"] or before.endswith("(") or follows_stop or URL.match(shown)
    is_number = shown.strip("[]^").isdecimal()
    return "" if is_name or is_number or (shown and _follows_a_quotation(mark)) else shown


def _follows_a_quotation(mark: re.Match[str]) -> bool:
    """Return whether a mark stands alone after a quotation and a dash."""
    text, (start, end) = mark.string, mark.span()
    anchor = _anchor(mark)
    continues_sentence = anchor[:1].islower() and is_statement(anchor)  # unlike a title
    if continues_sentence or re.match(r"[ *_,]*\w", text[end : end + 5]):
        return False
    above = start
    for _ in range(3):  # a blank line may be between them
        above = max(text.rfind("\n", 0, above), 0)
    return bool(_AFTER_QUOTATION.search(text[above:start]))


def is_attribution(text: str, start: int, end: int) -> bool:
    """Return whether a sentence is only a link that says where the quotation before it is from."""
    mark = _MARK.search(text, start, end)
    if not mark or re.search(r"[^\W_]", text[start : mark.start()] + text[mark.end() : end]):
        return False
    return _follows_a_quotation(mark)


def _with_sentences(
    found: list[Citation], text: str, prose: str, outline: Outline
) -> list[Citation]:
    """Give each citation its sentence. `prose` is the text with its marks blanked out."""
    sentences = spans(prose)
    roles = list(outline.roles_at([start for start, _ in sentences]))
    starts = [start for start, _ in sentences]
    groups: dict[int, list[Citation]] = {}
    for each in found:
        place = bisect_right(starts, each.mark[0]) - 1
        line_start = text.rfind("\n", 0, each.mark[0]) + 1
        opens_line = place < 0 or sentences[place][1] <= line_start
        if (
            place + 1 < len(starts)
            and (opens_line or _is_subject(each, sentences[place], sentences[place + 1], prose))
            and "\n" not in text[each.mark[1] : starts[place + 1]]
        ):
            place += 1
        elif place > 0 and is_label(prose[slice(*sentences[place])]):
            place -= 1
        groups.setdefault(place, []).append(each)
    placed = []
    for place, group in groups.items():
        if place < 0 or roles[place] not in ("prose", "row"):
            placed += group
        else:
            placed += _in_sentence(group, sentences[place], text, prose)
    return placed


def _is_subject(citation: Citation, last: Span, following: Span, prose: str) -> bool:
    """Return whether a mark between two sentences begins the second, as in "[1] says that"."""
    if citation.mark[0] <= last[1]:
        return False
    rest = prose[slice(*following)]
    return bool(re.match(r"[a-z]+\b", rest)) and len(terms(rest)) > 1


def is_label(sentence: str) -> bool:
    """Return whether it is one word and a colon, as "Source:" is."""
    return ":" in sentence and len(words(sentence)) == 1


def _in_sentence(group: list[Citation], span: Span, text: str, prose: str) -> Iterator[Citation]:
    start, end = span
    claim = _tidy(prose[start:end])
    ends = {c.mark[1] for c in group[:-1] if not prose[slice(*c.mark)].strip()}
    cuts = sorted(at for at in ends if start < at < end and _CLAUSE_END.match(text, at))
    clauses = [_tidy(prose[a:b]) for a, b in pairwise([start, *cuts, end])]
    if any(len(terms(clause)) < FEWEST_TERMS for clause in clauses):
        cuts, clauses = [], [claim]
    # A link's text is not where the link is, so the sentence is widened to hold all of it.
    inside = [c.mark for c in group if c.mark[0] < end]
    span = min([start, *(mark[0] for mark in inside)]), max([end, *(mark[1] for mark in inside)])
    for each in group:
        if each.is_inline and not terms(claim):  # "Here it is: URL"
            yield replace(each, sentence=span)
        else:
            clause = clauses[bisect_right(cuts, each.mark[0])]
            # In "See A and B", the same words lead to both.
            leader = group[0] if _says_little(claim) and not each.key else each
            form = _form_of(leader, claim, prose, span)
            yield replace(each, sentence=span, claim=claim, clause=clause, form=form)


def _form_of(citation: Citation, claim: str, prose: str, sentence: Span) -> Form:
    """Return whether a sentence claims something or points at its mark, to go by its form."""
    start, end = citation.mark
    before, shown = prose[sentence[0] : start], prose[start:end].strip()
    if before.rstrip().endswith(_STOPS):
        return "claim"
    is_place = _BEFORE_A_PLACE.search(before)
    lacks_noun = is_place or _BEFORE_A_NOUN.search(before) or _BEFORE_A_SOURCE.search(before)
    is_offered = citation.is_inline or before.rstrip("*_ ").endswith(":")
    if (lacks_noun or is_offered) and not _OPEN_ASIDE.search(before):
        is_one_word = terms(claim) == terms(" ".join(words(claim)[:1]))  # "Visit", "Available at"
        if is_one_word or _POINTS.match(before + shown):
            goes_on = is_statement(prose[end : sentence[1]].rstrip("".join(_STOPS)))
            return "pointer" if _says_little(claim) and not (citation.key or goes_on) else "unclear"
        if _says_little(claim) and (lacks_noun or shown or _ABOUT_THE_CHAT.search(before)):
            return "unclear"
        if is_place and citation.is_inline and not shown:  # "You can book a room online at URL"
            return "unclear"
    # The verb of "I checked the policy" says nothing of the source.
    rest = re.sub(r"^I \w+", "", claim).rstrip("".join(_STOPS))
    return "unclear" if _says_little(rest) and not is_statement(rest) else "claim"


def _says_little(text: str) -> bool:
    return len(terms(text)) < FEWEST_TERMS and not re.search(r"\d", text)


def _tidy(text: str) -> str:
    single = " ".join(_EMPTY_BRACKETS.sub("", " ".join(text.split())).split())
    return re.sub(r" (?=[.,;:!?。，])", "", single).strip(",;，； ")


def without_links(sentence: str) -> str:
    """Return a sentence without its URLs and the sources that it names, but with links' words."""

    def kept(mark: re.Match[str]) -> str:
        is_number = mark["numbers"] or mark["name"]
        is_cited = mark["href"] or (not is_number and any(_cited_by(mark, {})))
        return _words_of(mark) if is_cited else mark[0]

    bare = _MARK.sub(kept, sentence)
    return sentence if bare == sentence else _tidy(bare)
