"""Tapes and mocks in a suite: stored tapes, pruning, and each way to run."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from agent_evals import UsageError, evaluate, evolve, load_run, rescore
from agent_evals.adapters.protocol import Agent
from agent_evals.cli.app import app

from helpers import ROOT, cli, run_pytest
from staged import clerk, noting_refund, refunding

SUITE = "shop/suite.yaml"


@pytest.fixture(autouse=True)
def shop(in_empty_folder, server, monkeypatch):
    shutil.copytree(ROOT / "tests/stored/tapes-1", "shop")
    monkeypatch.setenv("CLERK_URL", server.url)
    server.respond = refunding


def run(*flags):
    return CliRunner().invoke(app, ["run", SUITE, *flags], catch_exceptions=False)


def add_to_suite(text):
    Path(SUITE).write_text(Path(SUITE).read_text() + text)


def entries():
    tapes = [json.loads(path.read_bytes()) for path in Path("shop/tapes").glob("*.json")]
    return sum(len(trial) for tape in tapes for trial in tape["trials"].values())


@pytest.mark.lengthy
def test_tapes_of_format_1_replay(server):
    """Never record them anew: users hold ones just like them."""
    assert run("--replay", "strict", "--out", "out").exit_code == 0
    for results in (load_run("out").results, rescore("out").results):
        assert [(r.verdict, r.trace.replayed) for r in results] == [("pass", 3)] * 3
    assert server.requests == []


def test_a_tape_of_format_1_does_not_vouch_for_the_state():
    cases = Path("shop/cases.jsonl")
    case = json.loads(cases.read_text().splitlines()[0])
    case["expected"]["state"] = {"structured_response": {"$absent": True}}
    cases.write_text(json.dumps(case))
    run("--replay", "strict", "--out", "out")
    assert "does not hold what a tool wrote" in load_run("out").results[0].trace.fault


@pytest.mark.lengthy
def test_shards_and_resuming(server):
    for number in "12":
        run("--replay", "strict", "--shard", f"{number}/2", "--out", number)
    Path("1/results.jsonl").write_text("")
    run("--replay", "strict", "--shard", "1/2", "--out", "1", "--resume")
    CliRunner().invoke(app, ["merge", "1", "2", "--out", "out"])
    assert [result.trace.replayed for result in load_run("out").results] == [3, 3, 3]
    assert server.requests == []


@pytest.mark.lengthy
def test_pruning_drops_what_a_whole_passing_run_did_not_use(monkeypatch):
    monkeypatch.setenv("CLERK_MODEL", "newer")
    run("--repeats", "2")
    shutil.copy("shop/tapes/plain.json", "shop/tapes/other.json")
    assert entries() == 24 + 8
    assert "were left: other.json" in run("--replay", "strict", "--prune-tapes").output
    assert entries() == 9 + 8
    assert run("--replay", "strict").exit_code == 0


@pytest.mark.lengthy
def test_nothing_is_pruned_after_a_miss_or_a_failure(monkeypatch, server):
    monkeypatch.setenv("CLERK_MODEL", "newer")
    assert "No tape was pruned" in run("--replay", "strict", "--prune-tapes").output
    assert entries() == 9
    server.respond = lambda request: "No."
    assert "No tape was pruned" in run("--prune-tapes").output
    assert entries() == 12


@pytest.mark.parametrize("flags", ["--id plain", "--shard 1/2", "--resume", "--repeats 1"])
def test_a_part_of_the_suite_cannot_prune(flags):
    with pytest.raises(UsageError, match="the whole suite"):
        run("--prune-tapes", *flags.split())


@pytest.mark.parametrize("setting", [{"replay": {}}, {"mocks": {"refund": {"returns": ""}}}])
def test_recorded_runs_have_no_use_for_them(setting):
    with pytest.raises(UsageError, match="need an agent"):
        evaluate(None, [{"input": "Hi", "output": "Ho", "expected": {"output": "Ho"}}], **setting)


@pytest.mark.lengthy
def test_the_loop_replays(server):
    ran = []
    agent = clerk(server, [noting_refund(ran)])
    cases = [
        {"input": f"Refund A{n}", "split": split, "expected": {"tool_calls": ["refund"]}}
        for n, split in enumerate(["train", "validation", "test"] * 2)
    ]

    def loop(mode):
        settings = {"replay": {"mode": mode}, "mocks": {"refund": {"returns": "mocked"}}}
        return evolve(agent, cases, observer=lambda *_, **__: [], **settings)

    recorded = loop("auto")
    assert server.requests
    server.requests.clear()
    assert (loop("strict").verdict, server.requests, ran) == (recorded.verdict, [], [])


@pytest.mark.slow
def test_the_pytest_plugin(server):
    Path(SUITE).write_text(Path(SUITE).read_text().replace("dir: tapes", "mode: strict"))
    add_to_suite("mocks: {refund: [{returns: x, when: {order: Z9}}, {real: true}]}\n")
    Path(SUITE).rename("shop/eval_shop.yaml")
    said = run_pytest("-v", "shop/eval_shop.yaml").stdout
    assert ("3 passed" in said, "mock" in said.rpartition("collected")[2]) == (True, False), said
    assert server.requests == []


@pytest.mark.slow
def test_ray_workers_record_and_replay(server):
    shutil.rmtree("shop/tapes")
    add_to_suite("executor: ray\nworkers: 2\nrepeats: 3\n")
    add_to_suite("mocks: {refund: [{returns: refunded A1, when: {order: A1}}, {real: true}]}\n")
    for mode in ("record", "strict"):
        done = cli("run", SUITE, "--replay", mode, "--out", mode)
        assert (done.returncode, len(server.requests)) == (0, 18), done.stdout + done.stderr
    stand_ins = [result.trace.tool_calls[0].stand_in for result in load_run("strict").results]
    assert stand_ins == ["mock"] * 6 + ["replay"] * 3


def test_a_remote_cluster_cannot_record():
    add_to_suite("executor: ray\nray_address: 127.0.0.1:1\n")
    with pytest.raises(UsageError, match="would stay there"):
        run("--dry-run")


@pytest.mark.parametrize("setting", [{"replay": {}}, {"mocks": {"refund": {"returns": ""}}}])
def test_an_agent_on_a_server_is_refused(setting):
    class OnAServer(Agent):
        runs_here = False

        async def open(self, case):
            raise AssertionError

    with pytest.raises(UsageError, match="on a server"):
        evaluate(OnAServer(), [{"input": "Hi", "expected": {"output": "Ho"}}], **setting)
