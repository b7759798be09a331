"""Split text into sentences, each an exact substring of it."""

import re
from collections.abc import Iterator

from sentencex import segment

_MARKER = re.compile(r"\s*(?:(?:#{1,6}|>+|[-*+]|\d{1,3}[.)])\s+|[•◦▪]\s*)+(?=\S)")
_FENCE = re.compile(r"\s*(?:```|~~~)[\w+-]*\s*$")
_ALPHANUMERIC = re.compile(r"[^\W_]")
_MAY_END = re.compile(r"[^\w\s,;:'\"()\[\]/$%&*+=|-]")
_AFTER_STOP = re.compile(r"(?<=[.!?] )[a-z]")
_STRETCH = 4000  # characters segmented at once: the segmenter's time grows faster than its input
_WRAPPED_FROM = 40  # a shorter line was ended on purpose


def split(text: str) -> list[str]:
    """Return the sentences, list items, headings and table rows, without Markdown markers."""
    return [
        piece.strip()
        for block in _blocks(text)
        for piece in _sentences(block)
        if _ALPHANUMERIC.search(piece)
    ]


def spans(text: str) -> list[tuple[int, int]]:
    """Return where each piece of `split(text)` starts and ends."""
    found, end = [], 0
    for piece in split(text):
        start = text.index(piece, end)
        found.append((start, end := start + len(piece)))
    return found


def _blocks(text: str) -> Iterator[str]:
    """Yield the lines, joining those that wrap in the middle of a sentence."""
    block: list[str] = []
    for line in text.splitlines(keepends=True):
        marker = _MARKER.match(line)
        if block and (marker or not _wraps(block[-1], line)):
            yield "".join(block)
            block = []
        if not _FENCE.match(line):
            block.append(line[marker.end() :] if marker else line)
    if block:
        yield "".join(block)


def _wraps(line: str, following: str) -> bool:
    line = line.rstrip()
    return (
        len(line) >= _WRAPPED_FROM
        and (line[-1].isalnum() or line[-1] == ",")
        and following.lstrip()[:1].islower()
        and not _FENCE.match(following)
    )


def _sentences(block: str) -> Iterator[str]:
    block = block.strip()
    if block.startswith("|") or not _MAY_END.search(block, 0, len(block) - 1):
        yield block
        return
    # The segmenter reads a copy of equal length; sentences are cut from the block itself.
    copy = block.replace("\n", " ").replace("\r", " ").replace("![", " [")
    if copy.islower():
        copy = _AFTER_STOP.sub(lambda letter: letter[0].upper(), copy)
    start = 0
    for end in _ends(copy):
        yield block[start:end]
        start = end
    yield block[start:]


def _ends(text: str) -> Iterator[int]:
    """Yield the offset at which each sentence but the last one ends."""
    start = 0
    for stop in range(_STRETCH, len(text) + _STRETCH, _STRETCH):
        start = max(start, stop - 2 * _STRETCH)
        for piece in segment("en", text[start:stop])[:-1]:
            if (found := text.find(piece, start, stop)) >= 0:
                start = found + len(piece)
                yield start
