"""Cut a long text into parts that similar texts share, so that a store keeps each part once.

Every event of a conversation repeats the turns before it. Cuts are chosen by content, so what
recurs is cut alike wherever it stands. The parts' keys are grouped in the same way, level by
level, which makes a tree: a turn adds its own text and a few keys on each level.
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterator

_PIECE = re.compile(r".{1,200}?(?:[,.] |\\n)|.{1,200}", re.DOTALL)
_TEXT, _KEYS = "t", "k"  # a part begins with what it holds
_KEY_LENGTH = 24


def split(text: str) -> tuple[str, dict[str, str]]:
    """Return the key of the text's root part, and all its parts by key."""
    parts: dict[str, str] = {}
    items, kind, usual = _PIECE.findall(text), _TEXT, 16
    while kind == _TEXT or len(items) > 1:
        groups = [kind + "".join(group) for group in _groups(items, usual)]
        items = [hashlib.sha256(group.encode()).hexdigest()[:_KEY_LENGTH] for group in groups]
        parts.update(zip(items, groups, strict=True))
        kind, usual = _KEYS, 4
    return items[0], parts


def _groups(items: list[str], usual: int) -> Iterator[list[str]]:
    """Yield runs of about `usual` items. A run's last two decide its end, as one often recurs."""
    group: list[str] = []
    for item in items:
        group.append(item)
        may_end = len(group) > 1 and zlib.crc32("".join(group[-2:]).encode()) % usual == 0
        if may_end or len(group) == 4 * usual:
            yield group
            group = []
    if group:
        yield group


def keys_in(part: str) -> list[str]:
    """Return the keys of the parts that this one is made of. A part of text has none."""
    starts = range(1, len(part), _KEY_LENGTH) if part[0] == _KEYS else ()
    return [part[start : start + _KEY_LENGTH] for start in starts]


def join(key: str, read: Callable[[str], str]) -> str:
    """Return the text that `split` gave this key for. `read` returns a part by its key."""
    part = read(key)
    return part[1:] if part[0] == _TEXT else "".join(join(inner, read) for inner in keys_in(part))
