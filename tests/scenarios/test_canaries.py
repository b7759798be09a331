"""Whatever the graph, no tool or node touches its canary under a mock or strict replay."""

import asyncio
import random
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest
from canaries import Background, Canary
from langgraph.graph import START, MessagesState, StateGraph

from agent_evals import evaluate
from agent_evals.adapters.interception import bystanders, handovers
from agent_evals.scenarios.mocks.fixture import MockFixture
from agent_evals.scenarios.tapes.network import NetworkGuard

from clock import wait_until
from graphs import line, react, say, speaker

MOCKS = (
    {"returns": "ok"},
    {"returns": "ok", "times": 1},
    {"returns": "ok", "when": {"order": "A1"}},
    {"raises": "TimeoutError", "times": 1},
    [{"raises": "busy", "times": 1}, {"returns": "ok", "when": {"order": "B2"}}],
)


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "agent-evals-worker"}


class RandomAgent:
    def __init__(self, seed, guard, exits):
        self.random, self.guard, self.exits = random.Random(seed), guard, exits
        self.background = exits.enter_context(closing(Background()))
        self.canaries, self.order = [], "A1"
        self.tools = [self.canary().as_tool() for _ in range(self.random.randint(1, 3))]
        self.times_out = self.random.random() < 0.2
        self.graph = self.draw_graph(depth=1)

    def canary(self):
        canary = self.exits.enter_context(closing(Canary(f"act_{len(self.canaries)}")))
        self.canaries.append(canary)
        return canary

    def draw_graph(self, depth):
        nodes = [self.draw_node(depth) for _ in range(self.random.randint(1, 3))]
        if self.random.random() < 0.5:
            return line(*nodes)
        parallel = StateGraph(MessagesState)
        for number, node in enumerate(nodes):
            parallel.add_node(f"p{number}", node).add_edge(START, f"p{number}")
        return parallel.compile()

    def draw_work(self, has_loop):
        chosen = self.random.choice(self.tools)
        # A mock covers only tools, and a tape only the calls that go through LangChain.
        other = self.canary().connect if self.guard == "strict" else lambda: chosen.func("A1")
        kinds = [
            lambda: asyncio.run(chosen.ainvoke({"order": self.order})),
            lambda: chosen.invoke({"order": self.order}),
            lambda: chosen.batch([{"order": self.order}, {"order": "B2"}]),
            other,
        ]
        return self.random.choice(kinds[1:] if has_loop else kinds)

    def draw_node(self, depth):
        way = self.random.choice(["here", "model", "task", "subgraph", *Background.WAYS])
        work = self.draw_work(has_loop=way == "task")
        late, behind = self.random.random() < 0.5, self.background
        if way == "subgraph" and depth:
            return self.draw_graph(depth - 1)
        if way == "model":
            call = {"name": self.random.choice(self.tools).name, "args": {"order": "B2"}}
            return react(speaker(call, call, "Done."), self.tools)

        def node(state):
            if way in Background.WAYS:
                behind.hand_over(way, work, late=late)
            if way not in Background.WAYS or self.times_out:
                behind.job(work, late=self.times_out)[0]()
            return say("Done.")

        async def until_cancelled(job):
            with suppress(asyncio.CancelledError):
                while not behind.run_is_over.is_set():
                    await asyncio.sleep(0.01)
            job()

        async def leaving_a_task(state):
            tasks.append(asyncio.create_task(until_cancelled(behind.job(work)[0])))
            await asyncio.sleep(0)
            return say("Done.")

        tasks = []
        return leaving_a_task if way == "task" else node

    def run(self, **settings):
        earlier = workers()
        evaluate(self.graph, [{"input": "Go", "expected": {"must_include": ["Done"]}}], **settings)
        self.background.run_is_over.set()
        wait_until(lambda: workers() <= earlier)  # after a timeout, a node may still hand work over
        self.background.finish()
        return [canary.name for canary in self.canaries if canary.was_touched()]


def touched(seed, guard):
    with ExitStack() as exits:
        agent = RandomAgent(seed, guard, exits)
        if guard == "mock":
            settings = {"mocks": {each.name: agent.random.choice(MOCKS) for each in agent.tools}}
        else:
            agent.background.run_is_over.set()
            assert agent.run(replay={"mode": "record", "dir": f"tapes-{seed}"})
            agent.background.run_is_over.clear()
            settings = {"replay": {"mode": "strict", "dir": f"tapes-{seed}"}}
        agent.order = agent.random.choice(["A1", "a1"])
        return agent.run(timeout=0.2 if agent.times_out else 60, **settings)


@pytest.mark.parametrize("guard", ["mock", "strict"])
@pytest.mark.parametrize(
    "seed", [*range(3), *map(partial(pytest.param, marks=pytest.mark.lengthy), range(3, 20))]
)
def test_no_canary_is_touched(seed, guard):
    assert touched(seed, guard) == []


async def no_mocks(self, stage):
    pass


NOT_FOLLOWED = [
    (handovers, "_origin", lambda: None),
    (bystanders, "guard_all", lambda hook: None),
]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("guard", "removed"),
    [
        ("mock", [(MockFixture, "set_up", no_mocks)]),
        ("mock", NOT_FOLLOWED),
        ("strict", [(NetworkGuard, "check", lambda *args, **kwargs: None)]),
        ("strict", NOT_FOLLOWED),
    ],
    ids=["mocks", "mocks in the background", "sockets", "replay in the background"],
)
def test_a_canary_is_touched_once_a_guard_is_taken_out(monkeypatch, guard, removed):
    for replacement in removed:
        monkeypatch.setattr(*replacement)
    assert any(touched(seed, guard) for seed in range(30))
