"""Store each long value once, so that a tape grows with a conversation and not with its square.

A value that came earlier is written as `{"$same": "/0/request/settings"}`, with its path. In a
list, `{"$same": "/2/request/messages", "items": [0, 5]}` stands for a slice of an earlier list.
A text that repeats parts of an earlier one is `{"$text": [...]}`, the list of its sentences.
"""

import json
import re
from typing import Any

_SHORTEST = 200  # characters of JSON; a reference to less would save little and read worse
_SENTENCE_END = re.compile(r"(?<=\n)|(?<=[.!?] )|(?<=。)|(?<=\}, )")


def pack(data: list[Any]) -> list[Any]:
    """Replace repeated values by references to where they first stand."""
    return _Packer().items(data, "")


def unpack(packed: list[Any]) -> list[Any]:
    """Undo `pack`. Raises LookupError, TypeError or ValueError for a broken reference."""
    return _Unpacker().items(packed, "")


def _step(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


class _Packer:
    def __init__(self) -> None:
        self._paths: dict[str, str] = {}  # by a value's JSON
        self._latest: dict[str, tuple[str, list[str], int]] = {}  # the last list to hold an item

    def value(self, value: Any, path: str) -> Any:
        if len(text := json.dumps(value)) < _SHORTEST and '"$' not in text:
            return value
        if len(text) >= _SHORTEST and self._paths.setdefault(text, path) != path:
            return {"$same": self._paths[text]}
        if isinstance(value, list):
            return self.items(value, path)
        if isinstance(value, dict):
            packed = {key: self.value(item, f"{path}/{_step(key)}") for key, item in value.items()}
            return {"$dict": packed} if value.keys() & {"$same", "$text", "$dict"} else packed
        if isinstance(value, str) and len(sentences := _SENTENCE_END.split(value)) > 1:
            pieces = self.items(sentences, path, is_text=True)
            return {"$text": pieces} if 2 * len(json.dumps(pieces)) < len(text) else value
        return value

    def items(self, items: list[Any], path: str, *, is_text: bool = False) -> list[Any]:
        texts, packed, at = [json.dumps(item) for item in items], list[Any](), 0
        while at < len(items):
            source, earlier, start = self._latest.get(texts[at], ("", [], 0))
            pairs = zip(earlier[start:], texts[at:], strict=False)
            longest = min(len(earlier) - start, len(texts) - at)
            length = next((n for n, (a, b) in enumerate(pairs) if a != b), longest)
            if sum(map(len, texts[at : at + length])) >= _SHORTEST:
                packed.append({"$same": source, "items": [start, start + length]})
            else:
                length = max(length, 1)
                packed += [
                    items[n] if is_text else self.value(items[n], f"{path}/{n}")
                    for n in range(at, at + length)
                ]
            at += length
        self._latest |= {text: (path, texts, n) for n, text in reversed(list(enumerate(texts)))}
        return packed


class _Unpacker:
    def __init__(self) -> None:
        self._values: dict[str, Any] = {}  # by path

    def value(self, value: Any, path: str) -> Any:
        if isinstance(value, list):
            value = self.items(value, path)
        elif isinstance(value, dict) and "$same" in value:
            value = self._values[value["$same"]]
        elif isinstance(value, dict) and "$text" in value:
            value = "".join(self.items(value["$text"], path))
        elif isinstance(value, dict):
            pairs = dict(value.get("$dict", value)).items()
            value = {key: self.value(item, f"{path}/{_step(key)}") for key, item in pairs}
        self._values[path] = value
        return value

    def items(self, packed: list[Any], path: str) -> list[Any]:
        items: list[Any] = []
        for item in packed:
            if isinstance(item, dict) and item.keys() == {"$same", "items"}:
                source, (start, stop) = self._values[item["$same"]], item["items"]
                whole = _SENTENCE_END.split(source) if isinstance(source, str) else source
                items += whole[start:stop]
            else:
                items.append(self.value(item, f"{path}/{len(items)}"))
        return items
