"""promptfoo's tests: `vars` and `assert`, or a table with `__expected` columns."""

import re
from collections.abc import Mapping
from typing import Any

from agent_evals.datasets.cells import is_blank
from agent_evals.datasets.foreign.assertions import expectations, from_cell
from agent_evals.datasets.foreign.shapes import has_field, listed, mapping, merged, without
from agent_evals.datasets.keys import Fields, untranslatable
from agent_evals.datasets.names import has_stimulus, known_field

_RENAMED = {"description": "notes", "providerOutput": "output", "metric": "metadata.metric"}
_REFUSED = ("threshold", "assertScoringFunction", "provider", "prefix", "suffix", "config")
_IDLE_OPTIONS = ("disableVarExpansion", "disableDefaultAsserts", "runSerially")


def is_check(column: str) -> bool:
    return column.lower().startswith("__expected")


def whole_file(data: Any) -> Any:
    """Lay a configuration's `defaultTest` under each of its tests."""
    if not isinstance(data, Mapping) or has_stimulus(map(str, data)):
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
    if "assert" in row or ("vars" in row and not has_stimulus(row)):
        return _test(row)
    return row


def _test(test: Fields) -> Fields:
    options = mapping(test.get("options"), "options")
    _refuse([name for name in _REFUSED if test.get(name) is not None])
    _refuse([f"options.{k}" for k, v in without(options, *_IDLE_OPTIONS).items() if v is not None])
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
            checks.append((column, from_cell(cell)))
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
        rest = {name: cell for name, cell in columns.items() if _describes(name)}
        rest["input"] = _input(without(columns, *rest))
    return merged(merged(rest, case), expectations(checks, columns))


def _items(cell: Any) -> list[str]:
    return [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", str(cell))]


def _describes(column: str) -> bool:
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
    for key in keys:
        raise untranslatable(f"promptfoo's {key!r}", key)
