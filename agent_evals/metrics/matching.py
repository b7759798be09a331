"""Compare an expected value, which may hold matchers, with what the agent sent."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from agent_evals.core.changes import path_of
from agent_evals.core.matchers import OTHERS, is_number, matcher
from agent_evals.core.values import SCALARS, quote
from agent_evals.language.normalize import StringRule, normalise
from agent_evals.metrics.pairing import best_pairs
from agent_evals.traces.schemas import Schema, search

ListRule = Literal["ordered", "unordered"]

ABSENT: Any = object()


@dataclass(frozen=True)
class WrongArgument:
    """One wrong argument. `path` is its name, then the keys and indexes inside it."""

    path: tuple[str | int, ...]
    expected: Any
    got: Any

    @property
    def argument(self) -> str:
        return path_of(self.path) or "the arguments"

    def __str__(self) -> str:
        if self.got is ABSENT:
            return f"{self.argument} is missing, expected {quote(self.expected)}"
        if self.expected is ABSENT:
            return f"{self.argument} was not expected, got {quote(self.got)}"
        return f"{self.argument}: expected {quote(self.expected)}, got {quote(self.got)}"

    def facts(self) -> dict[str, Any]:
        """Return the fields of its evidence."""
        sides = {"expected": self.expected, "got": self.got}
        return {"argument": self.argument} | {k: v for k, v in sides.items() if v is not ABSENT}


@dataclass(frozen=True)
class Comparer:
    strings: StringRule = "exact"
    lists: ListRule = "ordered"
    parts: bool = False  # a mapping may have keys that the expected one does not name

    def same(self, expected: Any, got: Any, schema: Schema | None = None) -> bool:
        return _is_copy(expected, got) or self._fits(expected, got, schema_root(schema))

    def differences(
        self, expected: Any, got: Any, schema: Schema | None = None
    ) -> Iterator[WrongArgument]:
        """Yield the differences.

        By `schema`, sending an argument's default equals leaving it out.
        """
        if not _is_copy(expected, got):
            yield from self._compare(expected, got, schema_root(schema), ())

    def _compare(
        self, expected: Any, got: Any, node: "SchemaNode", path: tuple[str | int, ...]
    ) -> Iterator[WrongArgument]:
        operator, operand = matcher(expected)
        if operator in ("$optional", "$absent") and (got is ABSENT or node.is_unset(got)):
            return
        if operator == "$optional":
            yield from self._compare(operand, got, node, path)
        elif operator == "$any_of":
            if not any(self._fits(option, got, node) for option in operand):
                yield WrongArgument(path, expected, got)
        elif got is ABSENT or expected is ABSENT:
            if not self._same_by_default(expected, got, node):
                yield WrongArgument(path, expected, got)
        elif operator is None and isinstance(expected, dict) and isinstance(got, dict):
            for key in self._keys_to_compare(expected, got):
                sides = expected.get(key, ABSENT), got.get(key, ABSENT)
                yield from self._compare(*sides, node.field(key), (*path, key))
        elif self.lists == "ordered" and _equally_long(expected, got):
            for index, sides in enumerate(zip(expected, got, strict=True)):
                yield from self._compare(*sides, node.item(), (*path, index))
        elif not self._leaf_fits(operator, operand, got, node):
            yield WrongArgument(path, expected, got)

    def _keys_to_compare(self, expected: dict[str, Any], got: dict[str, Any]) -> list[str]:
        allows_others = self.parts or OTHERS in expected
        keys = [key for key in expected if key != OTHERS] if allows_others else expected | got
        return [k for k in keys if not _is_copy(expected.get(k, ABSENT), got.get(k, ABSENT))]

    def _fits(self, expected: Any, got: Any, node: "SchemaNode") -> bool:
        return next(self._compare(expected, got, node, ()), None) is None

    def _same_by_default(self, expected: Any, got: Any, node: "SchemaNode") -> bool:
        if expected is ABSENT:
            return node.is_unset(got)
        return node.default is not ABSENT and self._fits(expected, node.default, node)

    def _leaf_fits(self, operator: str | None, operand: Any, got: Any, node: "SchemaNode") -> bool:
        if operator in ("$any", "$absent"):
            return operator == "$any"
        if operator == "$regex":
            return isinstance(got, str) and search(operand, got)
        if operator == "$approx":
            target, tolerance = operand
            slack = 1e-12 * max(abs(target), tolerance)
            return is_number(got) and bool(abs(got - target) <= tolerance + slack)
        if operator != "$literal" and _equally_long(operand, got):
            indexes, item = range(len(got)), node.item()
            pairs = best_pairs(indexes, indexes, lambda i, j: self._fits(operand[i], got[j], item))
            return len(pairs) == len(got)
        if operator is None and isinstance(operand, str) and isinstance(got, str):
            rule = self.strings
            return operand == got or normalise(operand, rule) == normalise(got, rule)
        return identical(operand, got)


def _is_copy(expected: Any, got: Any) -> bool:
    """Return whether the values are plainly the same. `==` alone would take true for 1."""
    return bool(expected == got) and _has_same_types(expected, got)


def _has_same_types(expected: Any, got: Any) -> bool:
    """Return whether two equal values are JSON data of the same types, with no matcher."""
    kind = type(expected)
    if kind is not type(got):
        return False
    if kind is dict:
        for key, value in expected.items():
            if type(key) is not str or "$" in key or type(value) is not type(got[key]):
                return False
            if type(value) not in SCALARS and not _has_same_types(value, got[key]):
                return False
        return True
    return all(map(_has_same_types, expected, got)) if kind is list else kind in SCALARS


def schema_root(schema: Schema | None) -> "SchemaNode":
    return SchemaNode(schema or {}, schema or {})


def _equally_long(expected: Any, got: Any) -> bool:
    return isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got)


def identical(left: Any, right: Any) -> bool:
    """Return whether two values are equal as JSON: 4 equals 4.0, but true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(identical(left[k], right[k]) for k in left)
    if _equally_long(left, right):
        return all(map(identical, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


class SchemaNode(NamedTuple):
    """The part of a tool's schema that describes one value."""

    schema: Any
    root: Schema
    optional: bool = False

    @property
    def default(self) -> Any:
        return next((s["default"] for s in self._variants() if "default" in s), ABSENT)

    def is_unset(self, value: Any) -> bool:
        """Return whether the value is the default, or a null sent for an omitted argument."""
        if self.default is ABSENT:
            return value is None and self.optional
        return identical(value, self.default)

    def field(self, key: str) -> "SchemaNode":
        for variant in self._variants():
            if key in (properties := variant.get("properties") or {}):
                required = variant.get("required")
                optional = not (isinstance(required, list) and key in required)
                return SchemaNode(properties[key], self.root, optional)
        return SchemaNode({}, self.root)

    def item(self) -> "SchemaNode":
        return SchemaNode(
            next((s["items"] for s in self._variants() if "items" in s), {}), self.root
        )

    def _variants(self) -> Iterator[Schema]:
        if not isinstance(self.schema, dict) or not self.schema:
            return
        options = [s for key in ("anyOf", "oneOf", "allOf") for s in self.schema.get(key) or ()]
        definitions = self.root.get("$defs") or self.root.get("definitions") or {}
        for variant in (self.schema, *options):
            if isinstance(variant, dict):
                yield variant
                if isinstance(ref := variant.get("$ref"), str):
                    yield definitions.get(ref.rsplit("/", 1)[-1], {})
