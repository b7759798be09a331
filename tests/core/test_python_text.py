import ast
import gc

import pytest

from agent_evals.core.python_text import parse_literal, parse_module


class Garbage:
    def __init__(self):
        self.itself = self

    def __del__(self):
        ast.parse("f(x)")  # as printing a traceback does


@pytest.mark.parametrize(
    "parse", [lambda text: parse_module(text).body[0].value.elts, parse_literal]
)
def test_a_parse_survives_a_finalizer_that_parses(parse):
    size = gc.get_threshold()[0]  # enough new objects for a collection
    gc.collect(0)
    Garbage()
    assert len(parse(str([1] * size))) == size
