"""The syntax of the `$` matchers in expected arguments. `metrics.matching` applies them."""

import re
from collections.abc import Callable
from typing import Any

from agent_evals.core.errors import closest

OTHERS = "$others"  # beside the keys of a mapping, `true` allows those that are not named


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_tolerance(pair: Any) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and all(map(is_number, pair)) and pair[1] >= 0


_OPERANDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "$absent": (lambda operand: operand is True, "true"),
    "$any": (lambda operand: operand is True, "true"),
    "$any_of": (lambda operand: isinstance(operand, list) and bool(operand), "a list of values"),
    "$approx": (_is_tolerance, "[value, tolerance]"),
    "$literal": (lambda _: True, "a value"),
    "$optional": (lambda _: True, "a value"),
    "$regex": (lambda operand: isinstance(operand, str), "a pattern"),
    "$unordered": (lambda operand: isinstance(operand, list), "a list"),
}


def matcher(value: Any) -> tuple[str | None, Any]:
    """Return the operator and operand of a matcher, or `(None, value)` for an ordinary value."""
    if isinstance(value, dict) and len(value) == 1:
        ((key, operand),) = value.items()
        if key in _OPERANDS:
            return key, operand
    return None, value


def has_matcher(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    is_open = isinstance(value, dict) and OTHERS in value
    return is_open or matcher(value)[0] is not None or any(map(has_matcher, inner))


def check_pattern(pattern: str) -> str:
    """Raise ValueError unless `pattern` is a regular expression."""
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a valid regular expression: {error}") from None
    return pattern


def check_matchers(value: Any) -> None:
    """Raise ValueError for a misspelt or malformed matcher at any depth."""
    operator, operand = matcher(value)
    if operator:
        fits, wanted = _OPERANDS[operator]
        if not fits(operand):
            raise ValueError(f"{operator} takes {wanted}, got {operand!r:.60}")
        if operator == "$regex":
            check_pattern(operand)
        if operator != "$literal":
            check_matchers(operand)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == OTHERS and item is not True:
                raise ValueError(f"{OTHERS} takes true, got {item!r:.60}")
            if key.startswith("$") and key != OTHERS:
                _check_key(key)
            if isinstance(item, (dict, list)):
                check_matchers(item)
    elif isinstance(value, list):
        for item in value:
            check_matchers(item)


def _check_key(key: str) -> None:
    # Other `$` keys stay ordinary: tools take MongoDB filters and JSON Schemas as arguments.
    if key in _OPERANDS:
        raise ValueError(f"{key} must be the only key of its mapping; for plain data use $literal")
    if guess := closest(key, [*_OPERANDS, OTHERS], cutoff=0.8):
        raise ValueError(
            f"unknown matcher {key!r}; did you mean {guess!r}? For plain data use $literal"
        )
