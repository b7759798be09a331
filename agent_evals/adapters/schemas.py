"""Tool schemas in each provider's format, and validation against JSON Schema."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema import ValidationError

Schema = dict[str, Any]

PATTERN_SECONDS = 1.0


def tool_schemas(tools: Iterable[Any]) -> dict[str, Schema]:
    """Name to argument schema, from OpenAI, Anthropic, Bedrock, Gemini or MCP definitions."""
    schemas: dict[str, Schema] = {}
    for tool in tools:
        if not isinstance(tool, Mapping):
            continue
        if declared := tool.get("function_declarations"):
            schemas |= tool_schemas(declared)
        spec = tool.get("function") or tool.get("toolSpec") or tool
        if isinstance(spec, Mapping) and isinstance(spec.get("name"), str):
            schema = spec.get("parameters") or spec.get("input_schema") or spec.get("inputSchema")
            schemas[spec["name"]] = schema.get("json", schema) if isinstance(schema, dict) else {}
    return schemas


def search(pattern: str, text: str) -> bool:
    """Search with a time limit, so that a pattern that backtracks cannot hang a run."""
    import regex

    try:
        return regex.search(pattern, text, timeout=PATTERN_SECONDS, concurrent=True) is not None
    except TimeoutError:
        raise TimeoutError(f"the pattern {pattern!r} took over {PATTERN_SECONDS:g} s") from None


@cache
def _with_timed_patterns(base: Any) -> Any:
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not search(wanted, value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    return validators.extend(base, {"pattern": pattern})  # type: ignore[no-untyped-call]


def violations(value: Any, schema: Schema) -> list["ValidationError"]:
    """How `value` breaks `schema`. A remote `$ref` raises; it is never fetched."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    validator = _with_timed_patterns(validators.validator_for(schema, Draft202012Validator))
    return list(validator(schema, registry=Registry()).iter_errors(value))


def misfits(args: Any, schema: Schema | None) -> bool:
    """Whether arguments are known to break their schema. A broken schema proves nothing."""
    if not isinstance(args, dict):
        return True
    try:
        return bool(schema and violations(args, schema))
    except Exception:
        return False
