"""The metric that checks rules written in CEL (Common Expression Language)."""

import atexit
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from agent_evals.core.case import Case
from agent_evals.core.errors import unknown
from agent_evals.core.gaps import Basis, Part
from agent_evals.core.members import TOP
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Trace
from agent_evals.core.values import clip, count, plain
from agent_evals.metrics.answers.checks import answer_json
from agent_evals.metrics.answers.phrases import unescapings
from agent_evals.metrics.base import Share, join_reasons, metric_error, prefer_complete
from agent_evals.metrics.behaviour.members import (
    NO_MEMBERS,
    UNSEEN_AGENTS,
    known_agents,
    shows_members,
)
from agent_evals.metrics.behaviour.required_tools import (
    check_tool_names,
    refuse_misspelt_tool,
    why_tool_is_in_doubt,
)
from agent_evals.metrics.edited_calls import ReadsEdits, as_edited, revised
from agent_evals.metrics.toolset import UsesToolset, is_glob
from agent_evals.runtime.threads import call

RULE_SECONDS = 3.0
WORKED = "c.status in ['ok', 'unknown']"  # CEL for: the call `c` did not fail
VARIABLES = (
    "output",
    "unescaped",
    "json",
    "tool_calls",
    "contexts",
    "input",
    "context",
    "metadata",
)
_PARTS: dict[str, tuple[Part, ...]] = {
    "output": ("answer",),
    "unescaped": ("answer",),
    "json": ("answer",),
    "tool_calls": ("calls",),
    "contexts": ("passages",),
}
_FIELDS_OF_CALLS: dict[str, Part] = {"args": "arguments", "status": "results", "result": "results"}
_OVER_CALLS = re.compile(r"tool_calls\.(?:all|exists|filter)\(\s*(\w+)\s*,")
# Any use of `args` but looking up a key in it, as in `!has(c.args) || ...`. Such a rule can be true
# just because `args` was withheld. A needless match only withholds a pass.
_ARGUMENTS_AS_A_WHOLE = re.compile(r"\?args|args(?![.\[])")
_AGENT = re.compile(r"""\b(\w+)\.agent\b(?:\s*[!=]=\s*['"]([^'"]*))?""")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*\'""")
_ABOUT_EACH_CALL = re.compile(r"(?:tool_calls\.all|!\s*tool_calls\.exists)\((.*)\)", re.DOTALL)


class _Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def ask(self, rule: str, variables: dict[str, Any] | None) -> dict[str, Any]:
        with self._lock:
            process = self._process = self._process or _start_worker()
            assert process.stdin and process.stdout
            timer, line = threading.Timer(RULE_SECONDS, process.kill), b""
            timer.start()
            with suppress(OSError):
                process.stdin.write(json.dumps([rule, variables]).encode() + b"\n")
                process.stdin.flush()
                line = process.stdout.readline()
            timer.cancel()
            if line.endswith(b"\n"):
                return dict(json.loads(line))
            self._stop()
            return {
                "error": "Stopped",
                "message": f"took over {RULE_SECONDS:g} s or too much memory",
            }

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


def _start_worker() -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", str(Path(__file__).with_name("rule_worker.py"))]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    assert process.stdout
    process.stdout.readline()  # its start is no part of a rule's time
    return process


@cache
def _worker_of(process_id: int) -> _Worker:
    """Return one worker for each process, since a forked process cannot share its parent's."""
    return _Worker()


def _evaluate(rule: str, variables: dict[str, Any] | None) -> dict[str, Any]:
    """Return a rule's `value` or `error`. With no variables, the value lists the names it uses."""
    return _worker_of(os.getpid()).ask(rule, variables)


@lru_cache(maxsize=4096)
def _names_in(rule: str) -> list[str]:
    """Return the variables that a rule reads. Raises ValueError if it is broken."""
    reply = _evaluate(rule, None)
    if "error" in reply:
        said = reply["message"].rpartition("ERROR: <input>:")[2].partition(" expecting")[0]
        raise ValueError(f"the rule {rule!r:.120} is not valid CEL: {clip(said, 120)}")
    variables, unknown_functions = reply["value"]
    if unknown_functions:
        raise ValueError(f"the rule {rule!r:.120} uses the unknown function {unknown_functions[0]}")
    if stray := [name for name in variables if name not in VARIABLES]:
        raise ValueError(f"the rule {rule!r:.120} uses an {unknown('name', stray[0], VARIABLES)}")
    return list(variables)


def _checked(rules: list[str]) -> list[str]:
    """Raise ValueError if a rule is not valid, or forbids a name that no tool can have."""
    for rule in rules:
        _names_in(rule)
        for name in check_tool_names(_forbidden_by(rule)):
            if is_glob(name):
                raise ValueError(
                    f"the rule {rule!r:.120} compares a name with the glob {name!r}, which no name "
                    "equals; use `forbidden_tools`, or `matches` with a regular expression"
                )
    return rules


class Rules(Share, UsesToolset, ReadsEdits):
    """The share of the expressions in `expected.rules` that are true.

    A rule is written in CEL (Common Expression Language). It can read `output`, `unescaped`,
    `json`, `tool_calls`, `contexts`, `input`, `context` and `metadata`. If the agent edited a
    call, a rule must hold both for the model's request and for what the tool ran with.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        rules: Further rules for every case.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = suite_wide_parameters = ("rules",)
    rests_on = ("answer", "calls", "arguments", "results", "passages")

    rules: Annotated[Strings, AfterValidator(_checked)] = []

    def check(self, case: Case) -> None:
        _checked(case.expected.rules or [])
        refuse_misspelt_tool(self._forbidden_in(case), case, self._toolset)

    def _forbidden_in(self, case: Case) -> list[str]:
        return [name for rule in self._rules_for(case) for name in _forbidden_by(rule)]

    def _rules_for(self, case: Case) -> list[str]:
        return list(dict.fromkeys([*self.rules, *(case.expected.rules or ())]))

    def _needs(self, case: Case) -> set[Part]:
        return {part for rule in self._rules_for(case) for part in _parts_in(rule)}

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """A failure rests on any one broken rule, and a pass on all the rules."""
        if score.passed is False and (broken := [item.expected for item in score.evidence]):
            bases = [Basis(_parts_in(rule) - _irrelevant_once_broken(rule)) for rule in broken]
            if self.threshold == 1:
                return prefer_complete(sample.trace, [[basis] for basis in bases])
            return bases
        rules = self._rules_for(sample.case)
        # Incomplete arguments are withheld, and looking up a key in them is an error. So a rule
        # that was true did not depend on them.
        is_independent = score.value == 1 and not any(map(_ARGUMENTS_AS_A_WHOLE.search, rules))
        irrelevant = {"arguments"} if is_independent else set()
        return [Basis(_parts_in(rule) - irrelevant) for rule in rules]

    async def score(self, sample: Sample) -> Score:
        if not (rules := self._rules_for(sample.case)):
            return Score.skipped("the case has no expected.rules")
        if sample.trace.output is None and any("answer" in _parts_in(rule) for rule in rules):
            return Score.error("there is no answer to check")
        uses = [found for rule in rules for found in _uses_of_agent(rule)]
        if uses and not shows_members(sample.trace):
            return Score.error(NO_MEMBERS)
        views = [_variables(sample.case, sample.trace)]
        reads_arguments = any("arguments" in _parts_in(rule) for rule in rules)
        if reads_arguments and (edited := as_edited(sample.trace)) is not sample.trace:
            views.append(_variables(sample.case, edited))
        score: Score = await call(_apply, rules, views)
        known = known_agents(sample.trace)
        if unseen := [name for name in uses if name and name not in known]:
            score.details = {UNSEEN_AGENTS: unseen}
        doubt = why_tool_is_in_doubt(self._forbidden_in(sample.case), sample, self._toolset)
        is_broken = score.evidence and self.threshold == 1
        if doubt and not is_broken:
            return Score.error(doubt)
        return revised(score) if views[1:] and score.evidence else score


def _uses_of_agent(rule: str) -> list[str]:
    """Return, for each use of a call's `agent`, the name that it is compared with, or else ""."""
    uses = _AGENT.findall(rule) if "tool_calls" in _names_in(rule) else ()
    return [name for owner, name in uses if owner not in (*VARIABLES, "args")]


def _parts_in(rule: str) -> set[Part]:
    parts = {part for name in _names_in(rule) for part in _PARTS.get(name, ())}
    if "calls" in parts:
        parts.update(part for field, part in _FIELDS_OF_CALLS.items() if field in rule)
    return parts


def _irrelevant_once_broken(rule: str) -> set[Part]:
    """Return the parts that cannot undo a failure: more calls do not mend a rule on each call."""
    whole = _ABOUT_EACH_CALL.fullmatch(_STRING.sub("", rule).strip())
    if not whole or "tool_calls" in whole[1]:
        return set()
    depths = accumulate((sign == "(") - (sign == ")") for sign in whole[1])
    return {"calls"} if min(depths, default=0) >= 0 else set()


def _variables(case: Case, trace: Trace) -> dict[str, Any]:
    inputs = [*case.stimulus()[0], *(m.content for m in trace.messages if m.simulated)]
    fields = {"name", "args", "status", "result", "step", "turn"}
    top = trace.top_name or TOP
    incomplete = {gap.tool for gap in trace.gaps if "arguments" in gap.hides}
    variables = {
        "output": trace.output,
        "unescaped": unescapings(trace.output or ""),
        "tool_calls": [
            made.model_dump(include=fields - {"args"} if incomplete & {None, made.name} else fields)
            | {"agent": made.agent or top}
            for made in trace.tool_calls
        ],
        "contexts": [passage.text for passage in trace.contexts],
        "input": inputs[-1] if inputs else None,
        "context": case.context or {},
        "metadata": case.metadata,
    }
    with suppress(ValueError):
        variables["json"] = answer_json(trace.output or "")
    return dict(plain(variables))


def _apply(rules: list[str], views: list[dict[str, Any]]) -> Score:
    broken: dict[str, str] = {}
    faults = []
    for rule in rules:
        for variables in views:
            given = {name: variables[name] for name in _names_in(rule) if name in variables}
            if (reply := _evaluate(rule, given)).get("value") is not True:
                break
        else:
            continue
        if reply.get("value") is False:
            when = "" if variables is views[0] else " with a call as edited"
            broken[rule] = f"broke the rule {rule}{when}"
        elif "json" in _names_in(rule) and "json" not in given:
            broken[rule] = f"broke the rule {rule}: the answer is not JSON"
        elif reply.get("error") in ("KeyError", "IndexError"):
            broken[rule] = f"broke the rule {rule}: there is no {reply['message']}"
        else:
            said = reply.get("message") or f"gave {reply.get('value')!r}, not true or false"
            faults.append(f"the rule {rule} could not be applied: {clip(said, 160)}")
    if faults and not broken:
        return metric_error(join_reasons(faults))
    return Score(
        value=1 - (len(broken) + len(faults)) / len(rules),
        reason=join_reasons([*broken.values(), *faults]) or f"kept {count(len(rules), 'rule')}",
        evidence=[Evidence(text=text, expected=rule) for rule, text in broken.items()],
    )


def _forbidden_by(rule: str) -> list[str]:
    """Return the tools that a rule such as `tool_calls.all(c, c.name != 'refund')` rules out."""
    sign = "==" if re.search(r"!\s*tool_calls\.exists", rule) else "!="
    return [
        name
        for call in _OVER_CALLS.findall(rule)
        for name in re.findall(rf"""(?<![\w.]){call}\.name\s*{sign}\s*['"]([^'"]*)""", rule)
    ]
