"""A tape notices a change to the objects that a tool is made of, and not to a prompt."""

import sys
from importlib import invalidate_caches
from pathlib import Path

import pytest
from taping import taped

from agent_evals.runner.loading.imports import load

HEAD = """
from functools import partial
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool

class Base(BaseTool):
    name: str = "fee"
    description: str = "Fee."
    rate: int = 0
    def _run(self, item: str): return self.compute()
    def compute(self): return self.rate

class Shop:
    def __init__(self, billing): self.billing = billing
    def fee(self, item: str):
        "Fee."
        return self.billing.rate()

class Rate:
    def __init__(self, rate): self.value = rate
    def rate(self): return self.value

def make(billing):
    @tool
    def fee(item: str):
        "Fee."
        return billing.rate()
    return fee

def clerk(fee, prompt):
    return lambda text: f"Done: {fee.invoke(text)}"

bound = StructuredTool.from_function
"""
BILLING = "class Billing:\n    def rate(self): return 10\n"
LAST = "agent = clerk({}, 'Be kind.')"
BUILD = """
def build({}):
    {}
    prompt = 'Be kind.'
    return clerk({}, prompt)
agent = build({})
"""
TOOLS = {
    "field": LAST.format("Base(rate=10)"),
    "override": "class Fee(Base):\n    def compute(self): return 10\n" + LAST.format("Fee()"),
    "default": "class Fee(Base):\n    rate: int = 10\n" + LAST.format("Fee()"),
    "constant": "RATE = 10\n" + LAST.format("bound(Shop(Rate(RATE)).fee)"),
    "service": BILLING + LAST.format("bound(Shop(Billing()).fee)"),
    "closure": BILLING + BUILD.format("", "pass", "make(Billing())", ""),
    "local": BUILD.format("", "rate = 10", "Base(rate=rate)", ""),
    "argument": BUILD.format("rate", "pass", "Base(rate=rate)", "10"),
    "partial": "def fee(item, rate): return rate\n"
    + LAST.format("Tool('fee', partial(fee, rate=10), 'Fee.')"),
}


@pytest.fixture
def verdict(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def verdict(mode, **files):
        for name, text in files.items():
            Path(f"{name}.py").write_text(text)
        invalidate_caches()
        try:
            result = taped(load("fees.py:agent", Path.cwd()).value, mode)
        finally:
            for name in files:
                sys.modules.pop(name, None)
        return "stale" if "code has changed" in (result.trace.fault or "") else result.verdict

    return verdict


@pytest.mark.parametrize("kind", TOOLS)
def test_a_change_to_what_a_tool_is_made_of_is_a_miss_and_one_to_a_prompt_is_not(verdict, kind):
    source = HEAD + TOOLS[kind]
    assert verdict("record", fees=source) == "pass"
    assert verdict("strict", fees=source.replace("kind", "brief")) == "pass"
    assert verdict("strict", fees=source.replace("10", "9999")) == "stale"


def test_a_service_from_a_file_that_the_tool_does_not_import_counts(verdict):
    imports = "from stores import *\nfrom billing import Billing\n"
    source = imports + TOOLS["service"].removeprefix(BILLING)
    assert verdict("record", fees=source, stores=HEAD, billing=BILLING) == "pass"
    assert verdict("strict", fees=source, stores=HEAD, billing=BILLING + "# Rates") == "pass"
    changed = BILLING.replace("10", "999")
    assert verdict("strict", fees=source, stores=HEAD, billing=changed) == "stale"


def test_what_a_tool_builds_or_counts_as_it_runs_is_no_change(verdict):
    source = f"""{HEAD}
class Lazy:
    calls = 0
    def rate(self):
        self.calls, self.made = self.calls + 1, Rate(10)
        return self.calls

fee = make(Lazy())
agent = lambda text: f"Done: {{fee.invoke('a')}} {{fee.invoke('b')}}"
"""
    assert [verdict(mode, fees=source) for mode in ("record", "strict")] == ["pass", "pass"]
