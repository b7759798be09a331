"""Import promptfoo's tests: `vars` and `assert`, or a table with `__expected` columns.

A text assertion becomes a rule, since `must_include` ignores case and minds word boundaries.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from agent_evals.core.values import compact
from agent_evals.datasets.cells import is_blank
from agent_evals.datasets.fields import canonical, has_input_or_recording, known_field
from agent_evals.datasets.importers.common import (
    all_of,
    has_field,
    listed,
    literal,
    mapping,
    merged,
    without,
)
from agent_evals.datasets.keys import Fields, untranslatable
from agent_evals.files.yaml_text import parse_yaml

# The types that promptfoo reads before a colon. To it, any other cell is the exact answer.
_TYPES = (
    r"i?contains(?:-(?:all|any|html|json|sql|xml))?|is-(?:html|json|refusal|sql|xml|valid-[a-z-]+)"
    r"|(?:agent|llm|search)-rubric|(?:answer|conversation)-relevance|model-graded-[a-z]+"
    r"|context-(?:faithfulness|recall|relevance)|perplexity(?:-score)?|trace-[a-z]+-[a-z]+"
    r"|similar(?::(?:cosine|dot|euclidean))?|trajectory:[a-z-]+|bleu|classifier|cost|equals"
    r"|factuality|finish-reason|g-eval|gleu|guardrails|javascript|latency|levenshtein|meteor"
    r"|moderation|pi|python|regex|rouge-n|ruby|skill-used|starts-with|tool-call-f1|webhook"
    r"|word-count"
)
_CELL = re.compile(rf"((?:not-)?(?:{_TYPES}))(?:\(([\d.]+)\))?(?::(.*))?", re.DOTALL)
_OLD_PREFIXES = {"grade:": "llm-rubric", "fn:": "javascript", "eval:": "javascript"}
_ITEM = re.compile(r'\s*"((?:\\.|""|[^"\\])*)"\s*(?:,|\Z)|([^,]+)', re.DOTALL)
_CONTAINS = re.compile(r"(i?)contains(?:-(all|any))?")
_ESCAPABLE = re.compile(r"""[^ -~]|["'`\\/<>&+=]""")  # what some writer of JSON escapes
_JUDGED = {
    "llm-rubric": "{}",
    "g-eval": "{}",
    "model-graded-closedqa": "{}",
    "factuality": "The answer is factually consistent with this: {}",
    "model-graded-factuality": "The answer is factually consistent with this: {}",
}
_TEXTUAL = {"equals", "regex", "starts-with"}
_OTHERS = {"is-json", "trajectory:tool-used", "not-trajectory:tool-used", *_JUDGED}


def is_search(name: str) -> bool:
    """Whether this is the type of a search for text, such as `contains` or `not_contains`."""
    return bool(_CONTAINS.fullmatch(canonical(name).replace("_", "-").removeprefix("not-")))


def _from_cell(cell: Any) -> Fields:
    """Parse the assertion in an `__expected` column."""
    text = compact(cell).strip()
    for prefix, kind in _OLD_PREFIXES.items():
        if text.startswith(prefix):
            return {"type": kind, "value": text.removeprefix(prefix).strip()}
    if found := _CELL.fullmatch(text):
        return {"type": found[1], "threshold": found[2], "value": found[3] and found[3].strip()}
    return {"type": "reference", "value": text}


def expectations(checks: list[tuple[str, Any]], variables: Fields) -> Fields:
    """Translate assertions, each given with the key that holds it, into expectations."""
    found: dict[str, list[Any]] = defaultdict(list)
    for key, check in checks:
        for field, value in _translate_assertion(key, mapping(check, key), variables):
            found[field].append(value)
    only_bans = found.keys() - {"must_not_include", "forbidden_tools"} == {"rules"}
    if only_bans and all(rule.startswith("!") for rule in found["rules"]):
        found["rules"].append('output.trim() != ""')  # silence would keep every prohibition
    expected: Fields = dict(found)
    if "behavior" in found:
        expected["behavior"] = all_of(found["behavior"])
    if schemas := found.get("schema"):
        expected["schema"] = {"allOf": schemas} if schemas[1:] else schemas[0]
    if answers := found.get("output"):
        if len(set(map(compact, answers))) > 1:
            raise ValueError(f"promptfoo's `equals` asks for several answers: {answers!r:.80}")
        expected["output"] = answers[0]
    return {f"expected.{field}": value for field, value in expected.items()}


def _translate_assertion(key: str, check: Fields, variables: Fields) -> Iterator[tuple[str, Any]]:
    kind = str(check.get("type") or next(iter(check), "assertion"))
    plain_kind = kind.removeprefix("not-")
    is_textual = plain_kind in _TEXTUAL or _CONTAINS.fullmatch(plain_kind)
    if not is_textual and kind not in (*_OTHERS, "reference", "assert-set"):
        raise untranslatable(f"promptfoo's assertion {kind!r}", key)
    for name, setting in without(check, "type", "value", "metric", "assert").items():
        if setting is not None and (name != "weight" or setting == 0):
            path = key if key.startswith("__") else f"{key}.{name}"
            raise untranslatable(f"the {name!r} of promptfoo's assertion {kind!r}", path)
    if kind == "assert-set":
        for inner in listed(check.get("assert"), key):
            yield from _translate_assertion(f"{key}.assert", mapping(inner, key), variables)
        return
    value = _with_variables(check.get("value"), variables, key)
    if kind == "is-json":
        schema = parse_yaml(value, key).data if isinstance(value, str) else value
        yield "schema", mapping(schema, f"the schema of {kind!r}")
    elif value is None or value == [] or (value == "" and plain_kind != "equals"):
        raise ValueError(f"promptfoo's assertion {kind!r} has no value")
    elif is_textual:
        yield from _text_expectations(kind, value, key)
    else:
        yield from _other_expectations(kind, value, key)


def _other_expectations(kind: str, value: Any, key: str) -> Iterator[tuple[str, Any]]:
    values = value if isinstance(value, list) else [value]
    if kind == "reference":
        yield "output", value
    elif kind in _JUDGED:
        yield from (("behavior", _JUDGED[kind].format(compact(each))) for each in values)
    elif all(isinstance(name, str) and "*" not in name for name in values):
        field = "forbidden_tools" if kind.startswith("not-") else "required_tools"
        yield from ((field, name) for name in values)
    else:
        raise untranslatable(f"a pattern or a count in promptfoo's {kind!r}", key)


def _text_expectations(kind: str, value: Any, key: str) -> Iterator[tuple[str, Any]]:
    plain_kind = kind.removeprefix("not-")
    is_ban = kind != plain_kind
    if kind == "equals":  # the rule keeps it exact where a judge would grade `output`
        yield "output", value
    if plain_kind == "equals" and isinstance(value, dict | list):
        yield "schema", {"not": {"const": value}} if is_ban else {"const": value}
    elif kind in ("not-icontains", "not-icontains-any"):
        yield from (("must_not_include", phrase) for phrase in _phrases(plain_kind, value))
    else:
        rule = _rule(plain_kind, value, key)
        if is_ban and (plain_kind == "regex" or _ESCAPABLE.search("".join(_phrases(kind, value)))):
            yield "rules", f"!unescaped.exists(output, {rule})"
        else:
            yield "rules", f"!({rule})" if is_ban else rule


def _rule(kind: str, value: Any, key: str) -> str:
    phrases = _phrases(kind, value)
    if kind == "equals":
        return f"output.trim() == {literal(phrases[0].strip())}"
    if kind == "starts-with":
        return f"output.startsWith({literal(phrases[0])})"
    if kind == "regex":
        return _matches(_checked_regex(phrases[0], key))
    if kind.startswith("i"):
        escaped = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", phrase) for phrase in phrases)
        tests = [_matches(f"(?i){pattern}") for pattern in escaped]
    else:
        tests = [f"output.contains({literal(phrase)})" for phrase in phrases]
    return (" || " if kind.endswith("-any") else " && ").join(tests)


def _matches(pattern: str) -> str:
    return f"output.matches({literal(pattern)})"


def _checked_regex(pattern: str, key: str) -> str:
    import cel

    try:
        cel.evaluate('"".matches(pattern)', {"pattern": pattern})
    except RuntimeError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise untranslatable(f"promptfoo's regex {pattern!r:.80}", key, f" ({cause})") from None
    return pattern


def _phrases(kind: str, value: Any) -> list[str]:
    items = [value]
    if kind.endswith(("-all", "-any")) and isinstance(value, list):
        items = value
    elif kind.endswith(("-all", "-any")) and isinstance(value, str):
        items = [
            re.sub(r'\\(["\\])|"(")', r"\1\2", quoted) or bare.strip()
            for quoted, bare in _ITEM.findall(value)
            if quoted or bare.strip()
        ]
    is_text = all(isinstance(item, str | int | float) for item in items)
    if not items or not is_text or ("" in items and kind != "equals"):
        raise ValueError(f"promptfoo's assertion {kind!r} needs text, got {value!r:.60}")
    return [item if isinstance(item, str) else json.dumps(item) for item in items]


def _with_variables(value: Any, variables: Fields, key: str) -> Any:
    """Replace each `{{name}}` with its variable."""
    if isinstance(value, list):
        return [_with_variables(item, variables, key) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith(("file://", "package:")):
        raise untranslatable(f"promptfoo's link to {value:.80}", key)

    def variable(found: re.Match[str]) -> str:
        given = variables.get((found[1] or "").strip())
        if not isinstance(given, str | int | float):
            raise untranslatable(f"promptfoo's template {found[0]!r:.60}", key)
        return compact(given)

    return re.sub(r"\{\{([^{}]*)\}\}|\{%", variable, value)


_RENAMED = {"description": "notes", "providerOutput": "output", "metric": "metadata.metric"}
_REFUSED = ("threshold", "assertScoringFunction", "provider", "prefix", "suffix", "config")
_HARMLESS_OPTIONS = ("disableVarExpansion", "disableDefaultAsserts", "runSerially")


def is_check(column: str) -> bool:
    return column.lower().startswith("__expected")


def whole_file(data: Any) -> Any:
    """Merge a configuration's `defaultTest` into each of its tests."""
    if not isinstance(data, Mapping) or has_input_or_recording(map(str, data)):
        return data
    if data.keys().isdisjoint({"prompts", "providers", "defaultTest"}):
        return data
    if data.get("scenarios"):
        raise ValueError("promptfoo's `scenarios` cannot be translated; write them out as `tests`")
    if "tests" not in data:
        return data
    tests = data["tests"] if isinstance(data["tests"], list) else [data["tests"]]
    for part in [data.get("defaultTest"), *tests]:
        if isinstance(part, str) or (isinstance(part, Mapping) and "path" in part):
            raise ValueError(f"promptfoo's link to {part!r:.80} is not followed; load that file")
    default = mapping(data.get("defaultTest"), "defaultTest")
    whole = [_with_default(mapping(test, "tests"), default) for test in tests]
    return {**without(dict(data), "defaultTest"), "tests": whole}


def _with_default(test: Fields, default: Fields) -> Fields:
    whole = default | test
    for name in ("vars", "options", "metadata"):
        if name in default:
            whole[name] = mapping(default[name], name) | mapping(test.get(name), name)
    if "assert" in default:
        is_off = mapping(test.get("options"), "options").get("disableDefaultAsserts")
        shared = [] if is_off else listed(default["assert"], "assert")
        whole["assert"] = shared + listed(test.get("assert"), "assert")
    return whole


def translate(row: Fields) -> Fields:
    if any(map(is_check, row)):
        return _table_row(row)
    if "assert" in row or ("vars" in row and not has_input_or_recording(row)):
        return _test(row)
    return row


def _test(test: Fields) -> Fields:
    options = mapping(test.get("options"), "options")
    _refuse([name for name in _REFUSED if test.get(name) is not None])
    _refuse(
        [f"options.{k}" for k, v in without(options, *_HARMLESS_OPTIONS).items() if v is not None]
    )
    variables = mapping(test.get("vars"), "vars")
    for name, value in variables.items():
        is_several = isinstance(value, list) and value and isinstance(value[0], str)
        if is_several and not options.get("disableVarExpansion"):
            raise ValueError(
                f"promptfoo makes a test of each item of 'vars.{name}'; write them out, "
                "or set options.disableVarExpansion to send the list"
            )
    rest = {_RENAMED.get(k, k): v for k, v in without(test, "vars", "assert", "options").items()}
    checks = [("assert", check) for check in listed(test.get("assert"), "assert")]
    return merged(merged(rest, {"input": _input(variables)}), expectations(checks, variables))


def _table_row(row: Fields) -> Fields:
    case: Fields = {}
    checks = []
    for column, cell in row.items():
        if not column.startswith("__") or is_blank(cell):
            continue
        name, _, key = column.removeprefix("__").partition(":")
        if is_check(column):
            checks.append((column, _from_cell(cell)))
        elif name == "metadata" and key:
            case[f"metadata.{key.removesuffix('[]')}"] = _items(cell) if "[]" in key else cell
        elif name in _REFUSED:
            _refuse([column])
        else:
            case[_RENAMED.get(name, column)] = cell
    columns = {name: cell for name, cell in row.items() if not name.startswith("__")}
    if any(has_field(columns, name) for name in ("input", "turns", "messages")):
        rest = columns
    else:
        rest = {name: cell for name, cell in columns.items() if _is_about_the_test(name)}
        rest["input"] = _input(without(columns, *rest))
    return merged(merged(rest, case), expectations(checks, columns))


def _items(cell: Any) -> list[str]:
    return [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", str(cell))]


def _is_about_the_test(column: str) -> bool:
    """Whether a column is about the test. To promptfoo, every other is a part of the input."""
    field = known_field(column) or ("",)
    return field[0] in ("id", "tags", "expected", "output") or column.startswith("metadata.")


def _input(variables: Fields) -> Any:
    """A lone variable is the user's message. Several are the agent's own input mapping."""
    given = {name: value for name, value in variables.items() if value is not None}
    for name, value in given.items():
        if isinstance(value, str) and value.startswith(("file://", "package:")):
            raise ValueError(
                f"promptfoo's link from {name!r} to {value:.80} is not followed; put the text there"
            )
    if len(variables) == 1 and given and not isinstance(only := next(iter(given.values())), list):
        return only
    return given or None


def _refuse(keys: list[str]) -> None:
    if keys:
        raise untranslatable(f"promptfoo's {keys[0]!r}", keys[0])
