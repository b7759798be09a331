"""Checks of generated Python. They read its syntax tree and never run it."""

import ast
import re

from agent_evals import Sample, Score

RISKY = {"eval", "exec", "compile", "__import__", "os", "subprocess", "pickle", "shutil"}


def _nodes(sample: Sample) -> list[ast.AST]:
    """Empty if the code does not parse."""
    answer = sample.trace.output or ""
    fenced = re.search(r"```(?:python)?\n(.*?)```", answer, re.DOTALL)
    try:
        return list(ast.walk(ast.parse(fenced[1] if fenced else answer)))
    except SyntaxError:
        return []


def _functions(sample: Sample) -> list[ast.FunctionDef]:
    return [node for node in _nodes(sample) if isinstance(node, ast.FunctionDef)]


def defines_the_function(sample: Sample) -> bool:
    return sample.case.metadata["function"] in [function.name for function in _functions(sample)]


def avoids_risky_names(sample: Sample) -> Score:
    used = {getattr(n, field, None) for n in _nodes(sample) for field in ("id", "name", "module")}
    found = sorted(RISKY & used)
    return Score(passed=not found, reason=f"uses {', '.join(found) or 'no risky name'}")


def documented(sample: Sample) -> float:
    functions = _functions(sample)
    return sum(bool(ast.get_docstring(f)) for f in functions) / max(len(functions), 1)


def annotated(sample: Sample) -> float:
    functions = _functions(sample)
    hints = [h for f in functions for h in (f.returns, *(arg.annotation for arg in f.args.args))]
    return sum(hint is not None for hint in hints) / max(len(hints), 1)
