"""Parse a text's Markdown into a tree that a page draws. It holds no HTML and no live link.

A node is `{"tag", "children"}`, and a block also has the offset of its `end`. A leaf is a range
`(start, end)` of the text, so that marks on the text still apply, or else a plain string.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

from agent_evals.reports.trials import JsonObject
from agent_evals.traces.content import decoded

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_DEPTH = 40

_MAY_HAVE_MARKUP = re.compile(r"[*_`#|>~]|\]\(|^\s*(?:[-+=]|\d+[.)])", re.MULTILINE)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Models indent prose, so only a fence marks code. Definitions of links stay lines of text.
    parser = MarkdownIt("js-default").disable(["code", "reference", "autolink", "text_join"])
    # A URL is only shown as text and never followed, so it stays as it was written.
    parser.normalizeLink = lambda url: url  # type: ignore[method-assign]
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    return parser


def blocks_of(text: str) -> list[JsonObject] | None:
    """Return the blocks of a text, or None if it is best shown as written, as JSON is."""
    if not _MAY_HAVE_MARKUP.search(text) or isinstance(decoded(text), dict | list):
        return None
    tree = _Tree(text)
    for token in _parser().parse(text):
        tree.add(token)
    blocks: list[JsonObject] = tree.open[0]["children"]
    return blocks if tree.tags - {"p"} and tree.depth <= MAX_DEPTH else None


class _Tree:
    """Builds the tree, and finds each token's text in the source, as tokens have no offsets."""

    def __init__(self, text: str) -> None:
        self.text, self.at, self.end = text, 0, len(text)
        self.lines = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", text)), len(text)]
        self.open: list[JsonObject] = [{"children": []}]
        self.tags, self.depth = set[str](), 0
        self._links: list[Token] = []

    def add(self, token: "Token") -> None:
        if token.map:
            self.at, self.end = max(self.at, self.lines[token.map[0]]), self.lines[token.map[1]]
        if token.type == "inline":
            for child in token.children or ():
                self.add(child)
        elif token.type == "link_close":
            self._close_link(self._links.pop())
        elif token.nesting < 0:
            self.open.pop()
        elif token.type in ("softbreak", "hardbreak"):
            self.open[-1]["children"].append("\n")
        elif token.type in ("text", "text_special"):
            is_entity = token.info == "entity"
            self._leaf(token.content, token.markup if is_entity else token.content)
        else:
            self._element(token)

    def _element(self, token: "Token") -> None:
        node = self._begin("pre" if token.type == "fence" else token.tag)
        if token.block:
            node["end"] = self.end
        if (first := token.attrGet("start")) is not None:
            node["first"] = first
        if token.type == "link_open":
            self._links.append(token)
        if token.type == "fence" and token.map:
            self.at = self.lines[token.map[0] + 1]
        if token.nesting == 0:  # code, an image or a rule
            for part in re.split(r"(\n)", token.content.removesuffix("\n")):
                self._leaf(part, part)
            if token.type == "image":
                self._close_link(token)
            else:
                self.open.pop()

    def _begin(self, tag: str) -> JsonObject:
        node: JsonObject = {"tag": tag, "children": []}
        self.open[-1]["children"].append(node)
        self.open.append(node)
        self.tags.add(tag)
        self.depth = max(self.depth, len(self.open))
        return node

    def _close_link(self, token: "Token") -> None:
        """End a link or an image with its address and title, as text."""
        self.open.pop()
        for name in ("href", "src", "title"):
            if written := str(token.attrGet(name) or ""):
                self._begin("address")
                self._leaf(written, written)
                self.open.pop()

    def _leaf(self, shown: str, written: str) -> None:
        start = self.text.find(written, self.at, self.end)
        if start >= 0:
            self.at = start + len(written)
        if shown:
            is_range = start >= 0 and shown == written
            self.open[-1]["children"].append((start, self.at) if is_range else shown)
