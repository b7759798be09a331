"""The secrets that a world hands to the agent."""

from dataclasses import dataclass
from functools import partial

import pytest
from pydantic import BaseModel, SecretStr

from agent_evals import World, evaluate


class Client:
    def __init__(self, api_key):
        self.api_key = api_key


class Slotted:
    __slots__ = ("api_key", "unset")

    def __init__(self, api_key):
        self.api_key = api_key


class Sender(Slotted):
    def __call__(self):
        pass


class Private(BaseModel):
    _token: str

    def __init__(self, token):
        super().__init__()
        self._token = token


@dataclass(slots=True)
class Context:
    bank: object


@pytest.mark.parametrize(
    ("name", "hand"),
    [
        ("mapping", lambda key: {"context": {"api_key": key}}),
        ("config", lambda key: {"config": {"configurable": {"token": key}}}),
        ("object", lambda key: {"context": Context(Client(key))}),
        ("slots", lambda key: {"context": {"bank": Slotted(key)}}),
        ("callable", lambda key: {"context": {"bank": Sender(key)}}),
        ("method", lambda key: {"context": {"pay": Sender(key).__call__}}),
        ("partial", lambda key: {"context": {"connect": partial(Client, api_key=key)}}),
        ("private", lambda key: {"context": Context(Private(key))}),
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
