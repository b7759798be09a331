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


SHOP = """
import os, time
from langchain_core.tools import tool

RATES = {"fee": 1}

def configure(rate):
    global RATES
    RATES = {"fee": rate}

@tool
def fee(item: str):
    "Fee."
    return RATES["fee"]

def make(rates, url=None):
    started, asked = time.time(), []
    @tool
    def fee(item: str):
        "Fee."
        asked.append((item, started, url))
        return rates["fee"]
    return fee

def clerk(fee, prompt):
    return lambda text: f"Done: {fee.invoke(text)}"

def build(prompt, rates):
    return clerk(make(rates), prompt)
"""
HANDED = {
    "a constant": "RATES = {'fee': 10}\n" + LAST.format("make(RATES)"),
    "in place": LAST.format("shop.make(rates={'fee': 10})"),
    "another name": "from shop import make as mk\n" + LAST.format("mk({'fee': 10})"),
    "beside the prompt": "agent = build('Be kind.', {'fee': 10})",
    "from the prompt's module": "from texts import *\nagent = build(PROMPT, {'fee': RATE})",
    "filled in later": "R = {}\nR.update(fee=10)\n" + LAST.format("make(R)"),
    "in a loop": "fees = [make({'fee': n}) for n in (10, 2)]\n" + LAST.format("fees[0]"),
    "set on its module": "shop.RATES = {'fee': 10}\n" + LAST.format("fee"),
    "changed in place": "from shop import RATES\nRATES['fee'] = 10\n" + LAST.format("fee"),
    "through a function": "shop.configure(10)\n" + LAST.format("fee"),
    "with an address": "import os\n" + LAST.format("make({'fee': 10}, os.getenv('SHOP_URL'))"),
    "from a file": """
import json
def read(name):
    with open(name) as file:
        return file.read()
agent = build(read('prompt.txt'), json.loads(read('rates.json')))
""",
    "from an open file": """
import json
with open('prompt.txt') as file:
    PROMPT = file.read()
with open('rates.json') as file:
    agent = build(PROMPT, json.load(file))
""",
}
IMPORTS = "import shop\nfrom shop import build, clerk, fee, make\n"


@pytest.mark.parametrize("kind", HANDED)
def test_a_change_to_what_another_file_hands_to_a_tool_is_a_miss(verdict, kind, monkeypatch):
    def after(mode, old="", new=""):
        Path("prompt.txt").write_text("Be kind.".replace(old, new))
        Path("rates.json").write_text('{"fee": 10}'.replace(old, new))
        files = {"fees": IMPORTS + HANDED[kind], "texts": "PROMPT = 'Be kind.'\nRATE = 10\n"}
        return verdict(mode, shop=SHOP, **{k: v.replace(old, new) for k, v in files.items()})

    assert after("record") == "pass"
    monkeypatch.setenv("SHOP_URL", "elsewhere")
    assert after("strict", "kind", "brief") == "pass"
    assert after("strict", "10", "9999") == "stale"


@pytest.mark.parametrize("line", ["shop.RATES['fee'] = 5", "shop.configure(5)"])
def test_beginning_or_ceasing_to_hand_a_tool_something_is_a_miss(verdict, line):
    sources = [f"{IMPORTS}{each}\n{LAST.format('fee')}" for each in ("", line)]
    for before, after in (sources, sources[::-1]):
        assert verdict("record", shop=SHOP, fees=before) == "pass"
        assert verdict("strict", shop=SHOP, fees=after) == "stale"


def test_a_test_module_that_also_builds_the_tool_is_no_change(verdict):
    files = {"shop": SHOP, "fees": IMPORTS + HANDED["a constant"]}
    assert verdict("record", **files) == "pass"
    Path("checks.py").write_text("import shop\nRATES = {'fee': 3}\nother = shop.make(RATES)\n")
    Path("shop.py").write_text(SHOP)
    load("checks.py:other", Path.cwd())
    assert verdict("strict", checks=Path("checks.py").read_text(), **files) == "pass"


BESIDE = {
    "a late import": """
@tool
def fee(item: str):
    "Fee."
    import texts
    return texts.RATE
""",
    "a context class": """
from dataclasses import dataclass
from texts import PROMPT
@dataclass
class Context:
    prompt: str = PROMPT
    rate: int = 10
def rate(context: Context | None = None):
    return context.rate if context else 0
@tool
def fee(item: str):
    "Fee."
    return rate()
""",
    "a builder": """
def both():
    prompt, unused = 'Be kind.', None
    rate = 10
    @tool
    def fee(item: str):
        "Fee."
        return rate
    return fee
fee = both()
""",
}


@pytest.mark.parametrize("kind", BESIDE)
def test_a_prompt_beside_what_a_tool_uses_may_change(verdict, kind):
    files = {"fees": HEAD + BESIDE[kind] + LAST.format("fee")}
    files["texts"] = "PROMPT = 'Be kind.'\nRATE = 10\n"
    found = [
        verdict(mode, **{name: text.replace(*edit) for name, text in files.items()})
        for mode, *edit in [
            ("record", "", ""),
            ("strict", "kind", "brief"),
            ("strict", "10", "999"),
        ]
    ]
    assert found == ["pass", "pass", "stale"]
