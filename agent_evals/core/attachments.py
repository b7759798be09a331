"""Images and other files in a conversation: as parts of a message, or as base64 inside a text."""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

# The types of the message parts that hold a file, as each provider or library writes them.
FILE_PARTS = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "audio"),
    **dict.fromkeys(("video", "video_url"), "video"),
    **dict.fromkeys(("file", "input_file", "document", "media", "blob", "uri"), "file"),
    **dict.fromkeys(("text-plain", "search_result", "container_upload"), "file"),
}
_URL_KEYS = ("url", "image_url", "file_url", "uri", "file_uri", "fileUri")
_DATA_KEYS = ("base64", "data", "file_data", "bytes", "image", "content")
_TYPE_KEYS = ("mime_type", "mimeType", "media_type", "mediaType", "contentType")
_PART_KEYS = {
    *_URL_KEYS,
    *_DATA_KEYS,
    *_TYPE_KEYS,
    *"type id source file file_id input_audio detail annotations cache_control extras".split(),
}
_MAY_HOLD_PART = re.compile(rf'"type": ?"(?:{"|".join(FILE_PARTS)})"')

# How base64 begins for each kind of file.
_SIGNATURES = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "JVBERi0": "application/pdf",
    "UklGR": "image/webp",  # or a WAV file, which `_media_type` tells apart
}
_DIGIT, _LINE_END = "[A-Za-z0-9+/_-]", r"(?:\r?\n|(?:\\+r)?\\+n)"
_BASE64 = rf"(?:(?:{_DIGIT}{{76}}|{_DIGIT}{{64}}){_LINE_END})*+{_DIGIT}*+={{0,2}}"
_INLINE = re.compile(
    r"(?:data:(?P<type>[\w.+-]+/[\w.+-]+)(?:;[\w=.+-]+)*;base64,"
    rf"|(?<![A-Za-z0-9+/])(?=(?:{'|'.join(_SIGNATURES)}){_DIGIT}{{50}}))(?P<data>{_BASE64})"
)


class Attachment(BaseModel):
    """A file in a message. `url` is an address or a data URL; None if only its name is known."""

    kind: str  # image, audio, video or file
    url: str | None = None

    def as_part(self, **written: str) -> dict[str, Any]:
        """Return the file as a message part that LangChain can pass to any provider.

        `written` are the `detail`, `filename` and `mime_type` that came with it.
        """
        if self.kind == "image":
            detail = {"detail": written["detail"]} if "detail" in written else {}
            return {"type": "image_url", "image_url": {"url": self.url, **detail}}
        part = {"type": self.kind, **{k: v for k, v in written.items() if k != "detail"}}
        if inline := _INLINE.fullmatch(self.url or ""):
            return part | {"base64": inline["data"], "mime_type": inline["type"]}
        return part | {"url": self.url}


def attachments_in(content: Any) -> list[Attachment]:
    """Return the files among the parts of a message."""
    return [_read_part(p) for p in content if _is_file(p)] if isinstance(content, list) else []


def as_standard_part(part: Mapping[str, Any]) -> dict[str, Any] | None:
    """Convert any provider's file part to the form of `Attachment.as_part`, or return None."""
    if not _is_file(part):
        return None
    fields = _fields_of(part)
    written = {key: _first(fields, (key,)) for key in ("detail", "filename")}
    written["mime_type"] = _first(fields, _TYPE_KEYS)
    return _read_part(part).as_part(**{key: text for key, text in written.items() if text})


def _is_file(part: Any) -> bool:
    return isinstance(part, Mapping) and str(part.get("type")) in FILE_PARTS


def _fields_of(part: Mapping[str, Any]) -> dict[str, Any]:
    """Return a part's fields with those of its inner mappings, such as `image_url` and `source`."""
    fields = dict(part)
    for value in part.values():
        fields |= value if isinstance(value, Mapping) else {}
    return fields


def _first(fields: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    found = next((fields[key] for key in keys if isinstance(fields.get(key), str | bytes)), "")
    return b64encode(found).decode() if isinstance(found, bytes) else found


def _read_part(part: Mapping[str, Any]) -> Attachment:
    fields = _fields_of(part)
    # Anthropic's `source` of the type `text`, and LangChain's `text-plain`, hold the text itself.
    is_text = fields["type"] in ("text", "text-plain")
    if is_text and (text := _first(fields, ("text", "data"))):
        digits = b64encode(text.encode(errors="replace")).decode()
        return Attachment(kind="file", url=_data_url("text/plain", digits))
    url = _first(fields, _URL_KEYS) or _first(fields, _DATA_KEYS)
    media_type = _first(fields, _TYPE_KEYS)
    if url.startswith("data:"):
        media_type = url.removeprefix("data:").partition(";")[0]
    elif not re.match(r"\w+://", url):
        if part["type"] == "input_audio":
            media_type = f"audio/{fields.get('format')}"
        media_type = media_type or _media_type(url)
        is_base64 = url and media_type and re.fullmatch(_BASE64, url.strip())
        url = _data_url(media_type, url) if is_base64 else ""
    kind = FILE_PARTS[part["type"]]
    if kind == "file":
        kind = _kind_of(str(fields.get("modality") or media_type))
    return Attachment(kind=kind, url=url or None)


def _kind_of(media_type: str) -> str:
    family = media_type.partition("/")[0]
    return family if family in ("image", "audio", "video") else "file"


def _media_type(data: str) -> str:
    if data.startswith("UklGR") and data[12:16] == "QVZF":
        return "audio/wav"
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), "")


def _data_url(media_type: str, data: str) -> str:
    digits = re.sub(_LINE_END, "", data).replace("-", "+").replace("_", "/")  # if URL-safe
    return f"data:{media_type};base64,{digits}"


def replace_inline(text: str, stand_in: Callable[[Attachment], str]) -> str:
    """Return the text with `stand_in(file)` in place of each file in it, as base64 or a part."""
    if text.startswith(("[", "{")) and _MAY_HOLD_PART.search(text):
        text = _replace_parts(text, stand_in)
    if ";base64," not in text and not any(start in text for start in _SIGNATURES):
        return text

    def replaced(found: re.Match[str]) -> str:
        if len(found["data"]) < 16:  # prose about data URLs
            return found[0]
        media_type = found["type"] or _media_type(found["data"])
        url = _data_url(media_type, found["data"])
        return stand_in(Attachment(kind=_kind_of(media_type), url=url))

    return _INLINE.sub(replaced, text)


def _replace_parts(text: str, stand_in: Callable[[Attachment], str]) -> str:
    """Replace the files in a tool's result that was kept as the JSON of its parts."""
    marks = []

    def replaced(part: dict[str, Any]) -> Any:
        if _is_file(part) and part.keys() <= _PART_KEYS:
            file = _read_part(part)
            has_data = (file.url or "").startswith("data:") and len(file.url or "") > 64
            # A listing of files or of search hits has `type` keys too.
            if has_data or (file.kind == "image" and (file.url or "file_id" in _fields_of(part))):
                marks.append(stand_in(file))
                return marks[-1]
        return part

    try:
        data = json.loads(text, object_hook=replaced)
    except (json.JSONDecodeError, RecursionError):
        return text
    return json.dumps(data, ensure_ascii=False) if marks else text


def without_inline(text: str) -> str:
    """Return the text with `[image]` or the like in place of each file."""
    return replace_inline(text, lambda attachment: f"[{attachment.kind}]")


def inline_in(text: str) -> list[Attachment]:
    found: list[Attachment] = []

    def note(attachment: Attachment) -> str:
        found.append(attachment)
        return ""

    replace_inline(text, note)
    return found
