"""The parts of a Markdown text that are not prose: headings, tables, code and its sources."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Literal
from unicodedata import normalize

from agent_evals.language.headings import is_statement

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

Role = Literal["prose", "heading", "header", "row", "code", "source"]

URL = re.compile(r"""https?://(?:[^\s<>()\[\]{}"`|\\，。；、（）]|\([^\s()]*\))+(?<![.,;:!?*_'])""")
RAISED = "[⁰¹²³⁴⁵⁶⁷⁸⁹]"

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
_MARKUP = re.compile(r"[*`]|\b_|\]\(")
_TIMES = re.compile(r"(?<=\d)\*(?=\*?\d)|(?<=\d\*)\*(?=\d)")  # as in 2*4, which is no emphasis
_WORDY = re.compile(r"[^\W_]")
_BOLD_LINE = re.compile(r" {0,3}(?:\d+[.)] )?(\*\*|__)[^*_\n]+\1:?\s*")
_PROSE_FENCES = ("markdown", "md")
_SOURCES = (
    r"(?:sources?|references?|citations?|bibliography|footnotes|works cited|further reading"
    r"|quellen|literatur|références|fuentes|referencias|fontes|参考(?:文献|资料|来源)?|来源|出典)"
)
_SOURCES_LABEL = re.compile(
    rf"[#*_\s\d.]*{_SOURCES}(?: (?:and|&) {_SOURCES}| used| cited| consulted)?"
    r"[*_ ]*(?:[:：][*_ ]*|\s*$)",
    re.IGNORECASE,
)
_ENTRY = re.compile(
    r"\s*(?P<bullet>[-*+•] +)?[*_]*"
    r"(?:\\?[\[【](?P<key>\^?[^\[\]【】]{1,40}?)\\?[\]】](?![(\[])(?P<defines>:)?"
    rf"|(?:<sup>\[?|(?={RAISED}))(?P<raised>\d{{1,3}}(?=\]?</sup>)|{RAISED}{{1,3}})(?:\]?</sup>)?"
    r"|(?P<number>\d{1,3})[.)] |\| *\[?(?P<cell>\d{1,3})\]? *\|)?"
)
_NUMBERS = re.compile(  # marks, but not the powers in "m²" and "10³"
    r"[\[【]\^?[\d,;\s–-]+\\?[\]】]"
    rf"|(?<=[^\W\d]{{3}}|..[.,;!?])(?:<sup>[\d, –-]+</sup>|{RAISED}+)"
)
_NEXT_ENTRY = re.compile(r"[,;]? +(?=\[(\d{1,3})\]:? +\S)")


@dataclass
class Entry:
    """An item of a text's list of sources. `key` is what a citation calls it, such as "2"."""

    key: str | None
    start: int
    end: int


@dataclass
class Line:
    start: int
    text: str
    role: Role = "prose"


@dataclass
class Outline:
    """A text's lines, each with its role, and the entries of its list of sources."""

    lines: list[Line]
    entries: list[Entry] = field(default_factory=list)

    def roles_at(self, offsets: Sequence[int]) -> Iterator[Role]:
        """Yield the role of the line at each of these ascending offsets."""
        place = 0
        for offset in offsets:
            while place + 1 < len(self.lines) and self.lines[place + 1].start <= offset:
                place += 1
            yield self.lines[place].role


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Models indent prose, so only a fence marks code. Definitions of links stay lines of text.
    off = ["code", "html_block", "reference", "inline"]
    return MarkdownIt("commonmark").enable("table").disable(off)


@cache
def _inline_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").disable("html_inline")


def without_markup(text: str) -> str:
    """Return a text as it is displayed: without the marks of emphasis, code and links."""
    if not _MARKUP.search(text):
        return text
    tokens = _inline_parser().parseInline(_TIMES.sub(r"\\*", text))[0].children or ()
    return "".join("\n" if token.type.endswith("break") else token.content for token in tokens)


def outline_of(text: str) -> Outline:
    """Return the structure of a text. A heading that states something counts as prose."""
    lines = [Line(found.start(), found[0]) for found in _LINE.finditer(text)]
    if "\n" not in text.strip():
        return Outline(lines)
    titles = {place for place, line in enumerate(lines) if _BOLD_LINE.fullmatch(line.text)}
    roles: dict[str, Role] = {"fence": "code", "thead_open": "header", "tbody_open": "row"}
    for token in _parser().parse(text):
        places = range(*token.map) if token.map else ()
        if token.type == "heading_open":
            titles.update(places)
        elif token.type in roles and token.info.strip().lower() not in _PROSE_FENCES:
            for place in places:
                lines[place].role = roles[token.type]
    for place in titles:
        line = lines[place]
        has_body = _WORDY.search(text, line.start + len(line.text))
        if line.role == "prose" and has_body and not is_statement(line.text.strip()):
            line.role = "heading"
    return Outline(lines, _mark_sources(lines, titles))


def _mark_sources(lines: list[Line], titles: set[int]) -> list[Entry]:
    """Find the entries of the list of sources, and give their lines the role "source"."""
    entries: list[Entry] = []
    cited, is_in_list = set[str](), False
    for place, line in enumerate(lines):
        is_table_head = "header" in (line.role, lines[place - 1].role)
        if line.role == "code" or not line.text.strip() or (is_in_list and is_table_head):
            continue
        label = _SOURCES_LABEL.match(line.text)
        rest = line.text[label.end() :] if label else line.text
        if not rest.strip():
            is_in_list, line.role = True, "heading"
            continue
        entry = _ENTRY.match(rest)
        assert entry
        key = _key_of(entry) or entry["number"] or entry["cell"]
        end = line.start + len(line.text.rstrip())
        if place in titles:  # it ends the list, unless it is the bold title of a cited source
            is_in_list &= key in cited and all(each.key != key for each in entries)
        if _is_entry(entry, cited, is_in_list=is_in_list):
            entries.append(Entry(key and key.lstrip("^").casefold(), end - len(rest.rstrip()), end))
            for more in _NEXT_ENTRY.finditer(line.text, len(line.text) - len(rest) + entry.end()):
                if key and key.isdecimal() and int(more[1]) == int(entries[-1].key or 0) + 1:
                    entries[-1].end = line.start + more.start()
                    entries.append(Entry(more[1], line.start + more.end(), end))
        elif place and lines[place - 1].role == "source" and (rest[0] == " " or URL.match(rest)):
            entries[-1].end = end
        elif is_in_list and URL.search(rest):
            entries.append(Entry(None, line.start, end))
        else:
            marks = normalize("NFKC", " ".join(_NUMBERS.findall(rest, entry.end())))
            cited.update(re.findall(r"\d+", marks))
            is_in_list = False
            continue
        line.role = "source"
    return entries


def _key_of(entry: re.Match[str]) -> str:
    return entry["key"] or normalize("NFKC", entry["raised"] or "")


def _is_entry(entry: re.Match[str], cited: set[str], *, is_in_list: bool) -> bool:
    """Return whether a line starts an entry. `cited` are the numbers that were cited before it."""
    key, rest = _key_of(entry), entry.string[entry.end() :]
    if is_in_list:
        is_detail = entry.string[0] == " " and entry["bullet"] and not key and bool(cited)
        is_cited_row = entry["cell"] in cited
        return bool(key or entry["number"] or entry["bullet"] or is_cited_row) and not is_detail
    if entry["defines"] and (key.startswith("^") or URL.search(rest)):
        return True
    if key.isdecimal():
        return key in cited or any(not rest[url.end() :].strip() for url in URL.finditer(rest))
    return entry["number"] in cited and bool(URL.search(rest)) and not _NUMBERS.search(rest)
