"""The secrets that a world hands to the agent."""

from dataclasses import dataclass

import pytest
from pydantic import SecretStr

from agent_evals import World, evaluate


class Client:
    def __init__(self, api_key):
        self.api_key = api_key


@dataclass(slots=True)
class Context:
    bank: object


@pytest.mark.parametrize(
    ("name", "hand"),
    [
        ("mapping", lambda key: {"context": {"api_key": key}}),
        ("config", lambda key: {"config": {"configurable": {"token": key}}}),
        ("object", lambda key: {"context": Context(Client(key))}),
        ("secret", lambda key: {"context": Context(SecretStr(key))}),
        ("address", lambda key: {"context": {"db": f"postgresql://app:{key}@db.example/shop"}}),
    ],
)
def test_a_secret_that_a_world_hands_over_is_checked_but_not_stored(name, hand):
    key = f"{name}-q7x2z9w4k1"

    def agent(text, context, config):
        return f"The bank turned down {key} today."

    case = {"input": "Pay.", "expected": {"must_not_include": [key]}}
    run = evaluate(agent, [case], world=lambda case: World(dict, **hand(key)))
    assert run.summary.failed == 1
    assert [file.name for file in run.path.glob("*.json*") if key in file.read_text()] == []
