import re
import shlex

import pytest
import typer.main
from typer import rich_utils
from typer.testing import CliRunner

from agent_evals.cli.app import app

ROOT = typer.main.get_command(app)


def commands(path, command):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", inner)


COMMANDS = dict(commands("agent-evals", ROOT))

pytestmark = pytest.mark.parametrize("path", COMMANDS)


@pytest.fixture
def shown(path, monkeypatch):
    """The command's help in a terminal of 80 columns."""
    monkeypatch.setattr(rich_utils, "MAX_WIDTH", 80)
    result = CliRunner().invoke(app, [*path.split()[1:], "--help"])
    assert result.exit_code == 0
    return re.sub(r"\x1b\[[\d;]*m", "", result.output)


def parse(line):
    """Raises unless the command takes these arguments. It does not run."""
    (name, *words), command = shlex.split(line), ROOT
    while hasattr(command, "commands"):
        name = words.pop(0)
        command = command.commands[name]
    command.make_context(name, words)


def test_help_has_examples_that_parse(path, shown):
    examples = re.findall(r"^ +(agent-evals .*?) *$", COMMANDS[path].help, re.MULTILINE)
    assert examples
    for example in examples:
        assert example in shown, "it should fit on one line, so that it can be copied"
        assert f"{example} ".startswith(f"{path} ")
        parse(example)


def test_help_shows_no_type_for_a_flag(path, shown):
    assert "<bool>" not in shown


def test_every_option_is_shown_whole_and_explained(path, shown):
    assert "…" not in shown
    parameters = COMMANDS[path].params
    if not COMMANDS["agent-evals show"].params[0].help:  # the lowest typer, on the newest click
        parameters = [each for each in parameters if each.param_type_name != "argument"]
    assert [each.name for each in parameters if not each.help] == []
