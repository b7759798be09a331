"""Hold a database's numbers as JSON data without rounding them, which would hide a change."""

import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any

_MAY_BE_ROUNDED = re.compile(r"\d[\d.]{15}|\d[eE][+-]?\d{3}")
_MOST_ZEROS = 400


def exact_number(value: Decimal) -> float | int | str:
    """Return a finite decimal as a float if that keeps its digits, or else as an int or a text."""
    if Decimal(repr(float(value))) == value:
        return float(value)
    if abs(value.adjusted()) > _MOST_ZEROS:
        return str(value)
    return int(value) if value == int(value) else f"{value:f}".rstrip("0")


def with_exact_numbers(data: Any, text: str) -> Any:
    """Return the data that was parsed from a JSON text, with no number rounded."""
    return json.loads(text, parse_float=_parse_float) if _MAY_BE_ROUNDED.search(text) else data


def _parse_float(text: str) -> float | int | str:
    try:
        value = Decimal(text)
    except InvalidOperation:  # its exponent is out of range
        return text
    is_printed_float = value == Decimal(f"{float(text):.17g}")  # as C writes 0.1
    return float(text) if is_printed_float else exact_number(value)
