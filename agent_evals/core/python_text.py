"""Parse text that is written in Python's syntax."""

import ast
from typing import Any


def _parse(source: str | bytes, mode: str) -> Any:
    try:
        return ast.parse(source, mode=mode)
    except SystemError:
        # Early Python 3.11 fails if the garbage collector interrupts one parse with another,
        # as it does when it logs the traceback of an abandoned task. That garbage is now gone.
        return ast.parse(source, mode=mode)


def parse_module(source: str | bytes) -> ast.Module:
    tree: ast.Module = _parse(source, "exec")
    return tree


def parse_literal(text: str) -> Any:
    """Return the value that `text` spells, or raise as `ast.literal_eval` does."""
    return ast.literal_eval(_parse(text.lstrip(" \t"), "eval"))
