"""The shell's variables win over those of a project."""

import os
from contextlib import chdir
from pathlib import Path

import pytest

from agent_evals import experiment

from graphs import result_of, write_project
from helpers import cli, write_lines

TRACING = [f"LANG{owner}_TRACING{end}" for owner in ("SMITH", "CHAIN") for end in ("", "_V2")]
SHOWS = "graph = saying(' '.join(os.environ.get(name, '-') for name in {!r}))"


pytestmark = pytest.mark.usefixtures("own_environment")


def project(folder, dotenv, *shown):
    Path(folder).mkdir()
    with chdir(folder):
        Path(".env").write_text(dotenv, encoding="utf-8")
        write_project(SHOWS.format(shown), env=".env")
    return f"{folder}/langgraph.json"


def said(agent):
    trace = result_of(agent, {"input": "Hi"}).trace
    assert trace.warnings == []
    return trace.output


def test_the_database_named_in_the_shell_is_not_swapped_for_the_projects():
    os.environ |= {"SHOP_DB": "test.db", "SHOP_KEY": ""}
    dotenv = "\ufeffSHOP_DB=live.db\nSHOP_URL=db://${SHOP_DB}\nSHOP_KEY=real\nSHOP_NAME=Café\n"
    agent = project("shop", dotenv, "SHOP_DB", "SHOP_URL", "SHOP_KEY", "SHOP_NAME")
    assert said(agent) == "test.db db://test.db  Café"


def test_the_shell_wins_over_a_mapping():
    os.environ["SHOP_DB"] = "test.db"
    write_project(SHOWS.format(["SHOP_DB"]), env={"SHOP_DB": "live.db"})
    assert said("langgraph.json") == "test.db"


def test_an_earlier_projects_value_is_not_taken_for_the_shells():
    one = project("one", "SHOP_DB=one\nSHOP_KEY=key", "SHOP_DB")
    two, three = (project(name, f"SHOP_DB={name}", "SHOP_DB") for name in ("two", "three"))
    assert [said(one), said(two), os.environ["SHOP_KEY"]] == ["one", "two", "key"]
    os.environ["SHOP_DB"] = "set since"
    assert said(three) == "set since"


@pytest.mark.parametrize("in_shell", TRACING)
@pytest.mark.parametrize("in_file", TRACING)
@pytest.mark.lengthy
def test_each_name_of_the_tracing_switch_stands_for_the_others(in_shell, in_file):
    for name in TRACING:
        os.environ.pop(name, None)
    os.environ |= {in_shell: "false", "LANGSMITH_ENDPOINT": "http://127.0.0.1:9"}
    assert "true" not in said(project("shop", f"{in_file}=true", *TRACING))


def test_a_langsmith_setting_wins_under_its_older_name():
    os.environ["LANGCHAIN_PROJECT"] = "tests"
    assert said(project("shop", "LANGSMITH_PROJECT=live", "LANGSMITH_PROJECT")) == "tests"


@pytest.mark.lengthy
def test_tracing_that_the_shell_turned_off_stays_off(server):
    for name in TRACING:
        os.environ.pop(name, None)
    Path(".env").write_text("LANGSMITH_TRACING_V2=true\nLANGSMITH_API_KEY=unused\n")
    source = "import dotenv\ndotenv.load_dotenv('.env')\ngraph = saying('Hello.')"
    write_project(source, env=".env")
    write_lines("cases.jsonl", [{"input": "Hi", "expected": {"output": "Hello."}}])
    Path("suite.yaml").write_text("agent: langgraph.json\ndataset: cases.jsonl\n")
    done = cli("run", env={"LANGSMITH_TRACING": "false", "LANGSMITH_ENDPOINT": server.url})
    assert (done.returncode, server.headers) == (0, []), done.stdout + done.stderr


@pytest.mark.parametrize("executor", ["local", pytest.param("ray", marks=pytest.mark.slow)])
def test_variants_have_their_own_values_under_the_shells(executor):
    os.environ["SHOP_DB"] = "test.db"
    shown = "SHOP_DB", "SHOP_NAME", "SHOP_KEY"
    one = project("one", "SHOP_DB=live.db\nSHOP_NAME=one\nSHOP_KEY=key", *shown)
    two = project("two", "SHOP_DB=live.db\nSHOP_NAME=two", *shown)
    variants = {"one": {}, "two": {"agent": two}}
    settings = {"executor": "ray", "workers": 1} if executor == "ray" else {}
    runs = experiment(one, [{"input": "Hi"}], variants, ["steps"], **settings).runs
    answers = [runs[name].results[0].trace.output for name in variants]
    assert answers == ["test.db one key", "test.db two -"]
