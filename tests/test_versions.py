"""What pyproject.toml declares is what the package imports, and what `make test-lowest` runs on."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
QUICK_EXTRAS = sorted(Requirement(EXTRAS["test"][0]).extras)
DIRECT = PROJECT["dependencies"] + [line for extra in QUICK_EXTRAS for line in EXTRAS[extra]]


@pytest.mark.parametrize("line", DIRECT)
def test_a_lower_bound_is_its_pin_in_the_lowest_set(line):
    requirement = Requirement(line)
    pins = dict(re.findall(r"^(.+)==(.+)", (ROOT / "constraints-lowest.txt").read_text(), re.M))
    bounds = [Version(each.version) for each in requirement.specifier if each.operator == ">="]
    assert bounds == [Version(pins[requirement.name])]


@pytest.mark.lengthy
def test_a_package_that_is_imported_is_declared():
    declared = {Requirement(line).name for lines in (DIRECT, *EXTRAS.values()) for line in lines}
    source = "\n".join(path.read_text() for path in (ROOT / "agent_evals").rglob("*.py"))
    imported = set(re.findall(r"^\s*(?:from|import) (\w+)", source, re.M))
    imported -= {"agent_evals", "pandas"}  # whoever asks for a DataFrame has pandas
    for module, providers in packages_distributions().items():
        if module in imported:
            assert declared & set(map(canonicalize_name, providers)), module


def test_the_middleware_names_its_extra_when_langchain_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain.agents.middleware", None)
    monkeypatch.delitem(sys.modules, "agent_evals.lessons.middleware", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'agent-evals\[langchain\]'"):
        from agent_evals.lessons import LessonsMiddleware  # noqa: F401
