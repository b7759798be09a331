"""Shorthands that many tests use."""

import json
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version

from agent_evals import Case, Sample, Trace
from agent_evals.core.trace import ToolCall
from agent_evals.metrics.scoring import score_trace
from agent_evals.runtime.threads import run_sync

from warm_python import run_module

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "agent_evals"]


def needs(package, lowest):
    """Marks a test of something that the lowest versions of a library do not have."""
    too_old = Version(version(package)) < Version(lowest)
    return pytest.mark.skipif(too_old, reason=f"needs {package} {lowest}")


def cli(*arguments, env=None):
    """Run the real command in the current folder."""
    return run_module("agent_evals", arguments, env)


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return Path(path)


def call(name, /, status="ok", result="ok", step=None, turn=0, **args):
    return ToolCall(name=name, args=args, status=status, result=result, step=step, turn=turn)


def score(metric, expected=None, *calls, output="done", **trace):
    """Score a hand-made trace as the runner would."""
    case = Case(input="question", expected=expected or {})
    made = Trace(**{"outputs": [output], "tool_calls": list(calls), **trace})
    return run_sync(score_trace(Sample(case, made), [metric]))[metric.name]


OTHER_PLUGINS = "anyio asyncio deepeval hypothesispytest langsmith_plugin rerunfailures".split()
OTHERS = [f"-pno:{name}" for name in OTHER_PLUGINS]
OTHERS += ["-Wignore::pytest.PytestAssertRewriteWarning"]  # as their packages are loaded already


def run_pytest(*arguments):
    return run_module("pytest", ["-q", *OTHERS, *arguments])
