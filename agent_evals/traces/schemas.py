"""Tool schemas in each provider's format, and validation against JSON Schema."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from agent_evals.core.errors import closest
from agent_evals.core.values import MAPPING, clip

if TYPE_CHECKING:
    from jsonschema import ValidationError

Schema = dict[str, Any]

PATTERN_SECONDS = 1.0
_HINT_KEYS = ("annotations", "metadata")  # MCP's own, and that of a LangChain tool made from it


def tool_schemas(tools: Iterable[Any]) -> dict[str, Schema]:
    """Return each tool's schema by name, from OpenAI, Anthropic, Bedrock, Gemini or MCP forms."""
    schemas: dict[str, Schema] = {}
    for tool in tools:
        if not isinstance(tool, MAPPING):
            continue
        if declared := tool.get("function_declarations"):
            schemas |= tool_schemas(declared)
        spec = tool.get("function") or tool.get("toolSpec") or tool
        if isinstance(spec, MAPPING) and isinstance(spec.get("name"), str):
            schema = spec.get("parameters") or spec.get("input_schema") or spec.get("inputSchema")
            schemas[spec["name"]] = schema.get("json", schema) if isinstance(schema, dict) else {}
    return schemas


def has_read_only_hint(annotations: Any) -> bool:
    """Return whether an MCP tool's annotations say that it changes nothing."""
    return isinstance(annotations, MAPPING) and annotations.get("readOnlyHint") is True


def read_only_tools(tools: Iterable[Any]) -> list[str]:
    """Return the names of the tool definitions that have MCP's `readOnlyHint`."""
    names: list[str] = []
    for tool in tools:
        places = (tool, tool.get("function")) if isinstance(tool, MAPPING) else ()
        holders = [p[k] for p in places if isinstance(p, MAPPING) for k in _HINT_KEYS if k in p]
        if any(map(has_read_only_hint, holders)):
            names += tool_schemas([tool])
    return names


def search(pattern: str, text: str) -> bool:
    """Search with a time limit, so that a pattern that backtracks cannot hang a run."""
    try:
        return _compiled(pattern).search(text, timeout=PATTERN_SECONDS, concurrent=True) is not None
    except TimeoutError:
        raise TimeoutError(f"the pattern {pattern!r} took over {PATTERN_SECONDS:g} s") from None


@lru_cache(maxsize=512)
def _compiled(pattern: str) -> Any:
    import regex

    return regex.compile(pattern)


@cache
def _with_timed_patterns(base: Any) -> Any:
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not search(wanted, value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def keys_first(keyword: str) -> Any:
        """These keywords match keys without a time limit, so each is tried with one first."""

        def check(validator: Any, given: Any, value: Any, schema: Any) -> Any:
            for wanted in schema.get("patternProperties", ()) if isinstance(value, dict) else ():
                for key in value:
                    search(wanted, key)
            return base.VALIDATORS[keyword](validator, given, value, schema)

        return check

    timed = {name: keys_first(name) for name in ("patternProperties", "additionalProperties")}
    return validators.extend(base, {"pattern": pattern, **timed})  # type: ignore[no-untyped-call]


def violations(value: Any, schema: Schema, *, formats: bool = False) -> list["ValidationError"]:
    """Return how `value` breaks `schema`. A remote `$ref` raises; it is never fetched."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    validator = _with_timed_patterns(validators.validator_for(schema, Draft202012Validator))
    checker = validator.FORMAT_CHECKER if formats else None
    return list(validator(schema, registry=Registry(), format_checker=checker).iter_errors(value))


def check_schema(schema: Schema) -> Schema:
    """Raise ValueError for a schema that is broken, or that would quietly check too little."""
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing.jsonschema import DRAFT202012

    validator = validators.validator_for(schema, Draft202012Validator)
    try:
        validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(
            f"not a JSON Schema at {error.json_path}: {clip(error.message, 160)}"
        ) from None
    checking = {*validator.VALIDATORS, *Draft202012Validator.VALIDATORS}
    if not checking & schema.keys():
        raise ValueError(
            'it would accept anything; write a JSON Schema, such as {"type": "object", '
            '"properties": {...}, "required": [...]}'
        )
    known = checking | {"$defs", "$id", "$schema", "definitions", "default", "then", "else"}
    known |= {"minContains", "maxContains", "dependencies", "$dynamicAnchor"}
    waiting = [schema]
    for part in waiting:
        waiting += [
            inner for inner in DRAFT202012.subresources_of(_listed(part)) if isinstance(inner, dict)
        ]
        if not str(part.get("$ref", "#")).startswith("#") and "$id" not in schema:
            raise ValueError(f"the $ref {part['$ref']!r} is not in the schema, and none is fetched")
        lowered = {name.lower(): name for name in known}
        for key in part.keys() - known:
            if guess := closest(key, lowered, cutoff=0.85):
                raise ValueError(f"unknown keyword {key!r}; did you mean {lowered[guess]!r}?")
    return schema


def _listed(schema: Schema) -> Schema:
    """Return the schema with a list of `items`, as older drafts write a tuple, as `prefixItems`."""
    is_tuple = isinstance(schema.get("items"), list)
    return {**schema, "items": {}, "prefixItems": schema["items"]} if is_tuple else schema


def breaks_schema(args: Any, schema: Schema | None) -> bool:
    """Return whether arguments are known to break their schema. A broken schema proves nothing."""
    if not isinstance(args, dict):
        return True
    try:
        return bool(schema and violations(args, schema))
    except Exception:
        return False
