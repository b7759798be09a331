"""The names, arguments and flags that the user docs show keep working.

`python tests/test_public_api.py > tests/public_api.txt` takes in what the docs have gained.
"""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
import typer.main
from pydantic import BaseModel
from pydantic.alias_generators import to_snake

import agent_evals
from agent_evals.analysis.variants import ExperimentSummary
from agent_evals.cli.app import app

ROOT = Path(__file__).parents[1]
MODULES = ["", ".adapters", ".metrics", ".lessons", ".monitor", ".review", ".eval_dd"]


def arguments(name, function):
    """A line for each, with its place if it can be given by position."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(given):
        default = "" if p.default is p.empty else f"={p.default!r}"
        yield f"{name}({'*' if p.kind is p.KEYWORD_ONLY else place}: {p.name}{default})", [p.name]


def members(name, cls):
    if issubclass(cls, BaseModel):
        yield from ((f"{name}.{field}", [field]) for field in cls.model_fields)
    elif inspect.isfunction(cls.__init__):
        yield from arguments(name, cls.__init__)
    if not name.startswith("agent_evals.metrics"):
        for key in (key for key in vars(cls) if not key.startswith(("_", "model_", "synonyms"))):
            yield f"{name}.{key}", [key]
            if inspect.isroutine(method := getattr(cls, key)):
                for line, words in arguments(f"{name}.{key}", method):
                    yield line, [key, *words]


def flags(name, command):
    yield name, name.split()[1:]
    for flag in (flag for parameter in command.params for flag in parameter.opts):
        if flag.startswith("-"):
            yield f"{name} {flag}", [*name.split()[1:], flag]
    for key, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {key}", inner)


def surface():
    """A line for each name, argument and flag, with the words that a page needs to show it."""
    found = dict(flags("agent-evals", typer.main.get_command(app)))
    exported = {"ExperimentSummary": ExperimentSummary}
    for module in (import_module(f"agent_evals{name}") for name in MODULES):
        exported |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    for name, thing in exported.items():
        found[name] = owner = [name.rpartition(".")[2]]
        parts = members(name, thing) if inspect.isclass(thing) else arguments(name, thing)
        found |= {line: owner + words for line, words in parts}
    return found


def shown_in_docs():
    """The lines whose words are all in the code of one page. `LoopFree` counts as `loop_free`."""
    pages = []
    for page in {ROOT / "README.md", *ROOT.glob("docs/**/*.md")} - {ROOT / "docs/architecture.md"}:
        code = " ".join(re.findall(r"```.*?```|`[^`]+`", page.read_text("utf-8"), re.DOTALL))
        pages.append(set(map(to_snake, re.findall(r"[\w-]+", code))))
    needed = {line: set(map(to_snake, words)) for line, words in surface().items()}
    return {line for line, words in needed.items() if any(words <= page for page in pages)}


def test_nothing_public_is_lost_or_added_by_accident():
    released = set(Path(__file__).with_name("public_api.txt").read_text().splitlines())
    assert released - surface().keys() == set(), "this breaks programs written against a release"
    assert shown_in_docs() - released == set(), __doc__


def documented():
    """Each public class, function, method and property, by its name."""
    for module in (import_module(f"agent_evals{name}") for name in MODULES):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", (thing := getattr(module, name))
            # A built-in metric only overrides the methods that `Metric` describes.
            if inspect.isclass(thing) and module.__name__ != "agent_evals.metrics":
                for key in (key for key in vars(thing) if not key.startswith(("_", "model_"))):
                    member = getattr(thing, key)
                    if inspect.isroutine(member) or isinstance(member, property):
                        yield f"{module.__name__}.{name}.{key}", member


def argument_names(thing):
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        takes_none = issubclass(thing, agent_evals.Metric) and not thing._takes_target()
        return [name for name in thing.model_fields if not (takes_none and name == "target")]
    function = thing.__init__ if inspect.isclass(thing) else thing
    names = inspect.signature(function).parameters if callable(function) else ()
    is_ours = getattr(function, "__module__", "").startswith("agent_evals")
    return [name for name in names if name != "self"] if is_ours else []


DOCUMENTED = dict(documented())


@pytest.mark.parametrize("name", DOCUMENTED)
def test_every_public_name_has_a_docstring_that_names_its_arguments(name):
    thing = DOCUMENTED[name]
    text = thing.__doc__  # unlike `inspect.getdoc`, this is not inherited
    assert text
    is_generated = dataclasses.is_dataclass(thing) and text.startswith(f"{thing.__name__}(")
    assert not is_generated
    assert text.splitlines()[0].endswith("."), "the first line is shown alone"
    entry = r"^ +\**(\w+): "
    assert set(argument_names(thing)) - set(re.findall(entry, text, re.MULTILINE)) == set()


def test_evaluate_takes_what_aevaluate_takes():
    assert inspect.signature(agent_evals.evaluate) == inspect.signature(agent_evals.aevaluate)


if __name__ == "__main__":
    print(*sorted(shown_in_docs()), sep="\n")
