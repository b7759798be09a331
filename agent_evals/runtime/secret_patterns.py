"""Recognise a secret by its name, its position and its shape."""

import re
from collections.abc import Collection, Iterator

from pydantic_core import SchemaValidator, core_schema

MASK = "[redacted]"
SAMPLE_LENGTH = 100  # characters of a long value that are enough to judge it by

TextRange = tuple[int, int]

# The identities of stored cases rest on this pattern, so it never changes.
SECRET_NAME = re.compile(
    r"(api|access|private|secret|subscription)[_-]?key(_id)?$|secret$|passw(or)?d$|(?<!page_)token$"
    r"|authorization$|credentials?$|cookie$",
    re.IGNORECASE,
)
# Names with no everyday meaning, which `token`, `secret` and `cookie` have.
_SURE_NAME = re.compile(
    r"((api|access|private|secret|subscription|account|signing)[ _-]?keys?(_id)?"
    r"|passw(or)?ds?|passphrase|(client|app|api|jwt|webhook|signing)[_-]?secret"
    r"|(access|refresh|auth|api|session|bearer|bot)[_-]?token)$",
    re.IGNORECASE,
)
_CURSOR_NAME = re.compile(r"(page|next|continuation|sync)[_-]?token$", re.IGNORECASE)

KEY_PREFIX = (
    r"(?:sk-|[sr]k_(?:live|test)_|AKIA|ASIA|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza"
    r"|hf_|gsk_|lsv2_|eyJ|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)"
)
KEY_SHAPE = (
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?:sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,}|AIza[\w-]{35}"
    r"|hf_\w{30,}|gsk_\w{30,}|lsv2_\w{30,}|eyJ[\w-]{8,2000}+\.eyJ[\w-]{8,}+\.[\w-]{8,})"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\sA-Za-z0-9+/=]|\\+[nr])++"
)
_KEY_PREFIX, _KEY_SHAPE = re.compile(KEY_PREFIX), re.compile(KEY_SHAPE, re.ASCII)

_MASKED = rf"{KEY_PREFIX}?{re.escape(MASK)}(#\d+)?"
_PLACEHOLDER = re.compile(
    rf"{_MASKED}|<.*>|\$?\{{+[\w. ]*\}}+|\$[A-Z_]+|%s|[*•xX.]+|[a-z_-]*\.\.\."
    r"|(?i:(your|my)[_ -][a-z_ -]+|password)|[~.]*(/[a-z_.-][\w.-]*){2,}|https?://[^\s@]{1,90}"
)
_WORD = re.compile(r"\d*+(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?![a-z])|[A-Za-z](?![A-Za-z]))*+\d*+")
_LABEL = re.compile(r"[A-Za-z]{1,19}([_./'-][A-Za-z]{1,19})?[.!?]?|[A-Z_]+_(KEY|TOKEN)")
_SCHEME = re.compile(r"^(bearer|basic|token) +(?=\S+$)", re.IGNORECASE)

_NAME_ENDS = (
    r"key(?:s|_id)?",
    r"secrets?",
    r"pass(?:w(?:or)?ds?|phrase|(?==))",
    r"pwd",
    r"token",
    r"authorization",
    r"credentials?",
    r"cookie",
    r"sig(?:nature)?(?==)",
)
_JOINT = r"""(?:[\\"'*` ]{0,12}+(?:=(?!=)|[:：])|\\*+["'][,}]| is\b:?)"""
_NAMED = re.compile(rf"({'|'.join(_NAME_ENDS)})({_JOINT}(?:\*\*)? {{0,4}})", re.IGNORECASE)
_NAME_START = re.compile(r"(?:(?<![\w-])[\w-]*+|(?i:api|access|secret) )\Z", re.ASCII)
_QUOTED = re.compile(r"""(\\*+["'`])((?:(?!\1)(?:\\.|[^\\\n])){1,4000}+)(?:\1|\Z)""")
_IN_BRACES = re.compile(r"(\{)([^}\n]{1,200})\}")
_BARE = re.compile(r"""[^\s"'`\\;，。]{1,4000}+""")
_IN_QUERY = re.compile(r"""[^\s"'`\\&#<>)]{1,4000}+""")
_SETTING_BEFORE = re.compile(r"\w=[^\s;]*[^\s,(;] \Z|\w=[^;=\n]*; ?\Z")
_SETTING_AFTER = re.compile(r";[\w ]{1,30}=|(?<!,) \w{1,30}=")
_AFTER_SCHEME = re.compile(r"(?:Bearer|bearer|Basic) ([\w.~+/=-]{7,4000}[\w=])", re.ASCII)
_URL_USER = re.compile(
    r"""://(?:[^/\s:"\\\[]{0,200}:(?!\d+[/?#,])([^\s"\\]{1,200}?)|([\w-]{16,200}))"""
    r"""@(?![^/\s"\\?,]{0,200}@|[^.:\s"\\?,]{0,200}@)"""  # a password may hold @ and /
)

# Whatever the patterns above find has one of these in it. pydantic's engine looks for them all in
# one pass, many times faster than Python's.
_HINTS = SchemaValidator(
    core_schema.str_schema(
        pattern=r"(?i:(key(s|_id)?|secrets?|passw(or)?ds?|passphrase|pwd|token|authorization"
        r"""|credentials?|cookie)([\\"'*` ]*[=:：]|\\*["'][,}]| is)|pass=|sig(nature)?=)"""
        r"""|://[^\s"@]+@|earer |Basic |sk[-_]|k_live_|k_test_|A(KIA|SIA|Iza)|gh._|_pat_"""
        r"|hf_|lsv2_|glpat-|xox.-|-----BEGIN|\.eyJ"
    )
)


def may_hold_secret(text: str) -> bool:
    """Check quickly. If this returns false, the text shows no secret, also when parsed as JSON."""
    return _HINTS.isinstance_python(text.encode(errors="replace"))


def is_random(value: str) -> bool:
    """Return whether some part, such as `x7q2z9`, is no word, number or word with a number."""
    return any(
        len(part) >= 24
        or not _WORD.fullmatch(part)
        or (len(part) >= 12 and part[0].isalpha() and part[-4:].isdigit())
        for part in re.findall(r"[A-Za-z0-9]{6,}", value[:SAMPLE_LENGTH])
    )


def _looks_generated(value: str) -> bool:
    is_long_code = len(value) >= 16 and re.fullmatch(r"(?=.*-)(?=.*\d)[A-Za-z][\w-]+", value)
    return len(value) >= 8 and bool(is_long_code or is_random(value))


def is_word(value: str) -> bool:
    return value.isalpha() and len(value) < 20 and not is_random(value)


def is_placeholder(value: str) -> bool:
    """Return whether it is a placeholder, such as `<key>`, `${KEY}`, `****`, a path or a link."""
    return not value.strip() or bool(_PLACEHOLDER.fullmatch(value) and not is_random(value))


def is_secret_name(name: str) -> bool:
    return bool(SECRET_NAME.search(name) or _SURE_NAME.search(name))


def without_scheme(value: str) -> str:
    return _SCHEME.sub("", value)


def is_setting(name: str, value: str) -> bool:
    """Return whether a value that a user set in a case, suite or variable is a secret."""
    if not is_secret_name(name) or is_placeholder(value):
        return False
    is_label = re.fullmatch(r"[a-z]{1,19}_[a-z]{1,19}", value) and not is_secret_name(value)
    is_prose = is_word(value) or is_label or (" " in value and not is_random(value))
    return bool(_SURE_NAME.search(name)) or not is_prose


def is_variable(name: str, value: str) -> bool:
    """Return whether an environment variable is a secret. Under `*_KEY`, it must look like one."""
    if name.upper().endswith(("_KEY", "_PASS", "_PAT")) and _looks_generated(value):
        return not is_placeholder(value)
    return is_setting(name, value)


def is_secret(name: str, value: str) -> bool:
    """Return whether an agent's or tool's value is a secret. `"password": "required"` is not."""
    if not is_secret_name(name) or _CURSOR_NAME.search(name) or is_placeholder(value):
        return False
    is_cookies = name.lower().endswith("cookie") and "=" in value
    if not is_cookies and re.search(r"[\s\u0250-\uffff]", value):
        return False
    is_sure = _SURE_NAME.search(name) and not _LABEL.fullmatch(value)
    return bool(is_sure) or _looks_generated(value)


def is_secret_in_list(name: str, value: str) -> bool:
    """Return whether `[name, value]` is a header and its secret, as opposed to two field names."""
    return is_secret(name, value) and _looks_generated(value)


def key_prefix(value: str) -> str:
    """Return a provider's prefix, such as `sk-`. It is kept so that `pii` still finds the key."""
    prefix = _KEY_PREFIX.match(value)
    return prefix[0] if prefix and _KEY_SHAPE.match(value) and _is_key(value) else ""


def _is_key(value: str) -> bool:
    return bool(re.search(r"[A-Z\d]", value)) and (is_random(value) or value[:3] != "sk-")


def spans(text: str, known: Collection[str] = ()) -> Iterator[TextRange]:
    """Yield the ranges of a text's secrets. After a name, a `known` one counts even if a word."""
    if not may_hold_secret(text):
        return
    for key in _KEY_SHAPE.finditer(text):
        if _is_key(key[0]):
            yield key.span()
    for user in _URL_USER.finditer(text):
        if user[1] and not is_placeholder(user[1]):
            yield user.span(1)
        elif user[2] and is_random(user[2]):
            yield user.span(2)
    for header in _AFTER_SCHEME.finditer(text):
        if _looks_generated(header[1]):
            yield header.span(1)
    done = 0
    for named in _NAMED.finditer(text):
        if named.start() >= done and (span := _value_after(named, text, known)):
            yield span
            done = span[1]


def _value_after(named: re.Match[str], text: str, known: Collection[str]) -> TextRange | None:
    """Return the range of a secret value in `name=value`, `name: value` or `"name": "value"`."""
    before = text[max(named.start() - 80, 0) : named.start()]
    start = _NAME_START.search(before)
    name, before = (start[0] + named[1], before[: start.start()]) if start else (named[1], before)
    joint, at = named[2], named.end()
    if name.lower() in ("pwd", "pass") and joint == "=":
        name = "password"
    if quoted := _QUOTED.match(text, at):
        value = without_scheme(quoted[2])
        if "," in joint or " is" in joint:
            counts = is_secret_in_list(name, value)
        else:
            counts = is_secret(name, value) or (value in known and is_secret_name(name))
        return (quoted.end(2) - len(value), quoted.end(2)) if counts else None
    if "," in joint or re.search("[\"']", joint):  # a number, list or mapping in JSON
        return None
    if joint == "=" and before.endswith(("?", "&", "&amp;")):
        return _in_query(name, text, at)
    if joint == "=" and re.search(r"passw(or)?d$", name, re.IGNORECASE):
        return _in_connection_string(before, text, at) or _in_prose(name, text, at)
    return _in_prose(name, text, at)


def _in_query(name: str, text: str, at: int) -> TextRange | None:
    found = _IN_QUERY.match(text, at)
    value = found[0].rstrip(".,;:") if found else ""
    if re.fullmatch(r"key|sig|.*signature", name, re.IGNORECASE):
        name = "token"
    is_password = name.lower() == "password" and not is_placeholder(value)
    counts = (is_password or is_secret(name, value)) and MASK not in value
    return (at, at + len(value)) if counts else None


def _in_connection_string(before: str, text: str, at: int) -> TextRange | None:
    """Find a password among other settings, as in `host=db password=tiger`. Any word counts."""
    if braces := _IN_BRACES.match(text, at):
        return None if is_placeholder(braces[0]) and not is_random(braces[2]) else braces.span(2)
    found = _BARE.match(text, at)
    if not found or is_placeholder(found[0]):
        return None
    has_company = _SETTING_BEFORE.search(before) or _SETTING_AFTER.match(text, found.end())
    return found.span() if has_company else None


def _in_prose(name: str, text: str, at: int) -> TextRange | None:
    """Find an unquoted secret, but not the next word of prose or code like `key=load(path)`."""
    found = _BARE.match(text, at)
    whole = found[0].rstrip(".,:)]}*") if found else ""
    value = whole[:SAMPLE_LENGTH]
    is_call = re.match(r"[a-z_][a-z\d_.]*[(\[]", value)
    is_code = is_call or (re.match(r"[\w.]*[(\[{]|\w+\.[a-z_]+", value) and not is_random(value))
    has_digit = len(value) >= 6 and re.search(r"\d", value) and not re.match(r"\d+-\w", value)
    counts = not is_code and (has_digit or _looks_generated(value)) and is_secret(name, value)
    return (at, at + len(whole)) if counts else None
