"""From `init` to a true verdict on a deepagents project."""

import json
from pathlib import Path

import pytest
import yaml

from agent_evals import load_run

from helpers import cli, write_lines
from model_server import tool_request

pytestmark = pytest.mark.lengthy

AGENT = '''
from deepagents import create_deep_agent
from langchain_openai import ChatOpenAI


def get_order(order: str) -> str:
    """Look an order up."""
    return f"{order} was delivered"


def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


graph = create_deep_agent(ChatOpenAI(model="test-model"), [get_order, refund])
'''
A1 = {"order": "A1"}
CASE = {
    "input": "Refund A1",
    "expected": {
        "tool_calls": [{"name": "refund", "args": A1}],
        "forbidden_tools": ["delete_*", "write_file"],
        "must_include": ["refunded"],
    },
}


def making(*calls):
    def model(request):
        messages = request["messages"]
        if "Refund" not in str(next(m for m in messages if m["role"] == "user")["content"]):
            return "Hello."
        done = sum(message["role"] == "tool" for message in messages)
        if done == len(calls):
            return "A1 is refunded."
        return tool_request(calls[done][0], json.dumps(calls[done][1]), f"call_{done}")

    return model


def test_a_new_deepagents_project_gets_a_true_verdict_and_no_warning(server):
    pytest.importorskip("deepagents")
    Path("agent.py").write_text(AGENT)
    Path("langgraph.json").write_text(json.dumps({"graphs": {"agent": "./agent.py:graph"}}))
    env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
    outputs = [cli("init", env=env)]
    read_only = yaml.safe_load(Path("suite.yaml").read_text())["read_only"]
    assert {"get_order", "ls", "read_file"} <= set(read_only)
    assert {"refund", "write_file", "edit_file", "task"}.isdisjoint(read_only)

    assert list(yaml.safe_load(Path("suite.yaml").read_text())["mocks"]) == ["refund"]

    write_lines("cases.jsonl", [CASE])
    looks = [("ls", {"path": "/"}), ("get_order", A1)]
    for out, order in [("right", "A1"), ("wrong", "B2")]:
        server.respond = making(*looks, ("refund", {"order": order}))
        outputs.append(cli("run", "--out", out, env=env))

    printed = "".join(each.stdout + each.stderr for each in outputs)
    assert [each.returncode for each in outputs] == [0, 0, 1], printed
    assert [result.verdict for result in load_run("wrong").results] == ["fail"]
    assert "warning" not in printed.lower(), printed
