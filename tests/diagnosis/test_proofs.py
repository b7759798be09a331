import json
import runpy
import shutil
from itertools import count
from pathlib import Path

import pytest
from forking import counted, request
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from agent_evals import Case, Score, Trace, UsageError, diagnose, evaluate, load_run
from agent_evals.core.score import Result
from agent_evals.diagnosis.api import run_info_of
from agent_evals.diagnosis.findings import Finding, Replacement, Suspect
from agent_evals.diagnosis.proofs import ProofAttempt, Unproved
from agent_evals.diagnosis.references import References
from agent_evals.diagnosis.reruns import Overrides, prove
from agent_evals.diagnosis.symptoms import RunInfo
from agent_evals.reports.trials import replay_and_lessons
from agent_evals.runner.storage.store import stored_runs

from graphs import line, say
from helpers import ROOT, cli
from model_server import tool_request
from staged import noting_refund
from worlds import CANCELLED, ask, clerk, shop
from zoo.parts import Shelf

CANCEL = {
    "id": "c",
    "input": "Cancel A1",
    "expected": {"tool_calls": [ask("cancel", "A1")], "world": CANCELLED},
}
ROLES = ["changed", "control"] * 3


def rerun(agent, cases=(CANCEL,), metrics=None, reference=None, budget=None, **options):
    run = evaluate(agent, cases, metrics, **options)
    given = {"agent": agent, "world": options.get("world"), "metrics": metrics}
    return diagnose(run, reference, rerun=True, max_rollouts=budget, **given)


def only_finding(diagnosis):
    (cause,) = diagnosis.causes
    (finding,) = cause.findings
    assert cause.proved == finding.proved
    return finding


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(ROOT / "benchmarks/proofs.py"))


@pytest.mark.lengthy
def test_a_wrong_argument_is_proved_by_six_stored_forks_and_the_run_stays_as_it_is():
    agent = clerk(ask("cancel", "B2"))
    run = evaluate(agent, [CANCEL], world=shop)
    before = {path: path.read_bytes() for path in run.path.iterdir()}
    lines = []
    found = diagnose(run, rerun=True, agent=agent, world=shop, on_progress=lines.append)
    finding = only_finding(found)
    assert (finding.proved, [fork.role for fork in finding.forks]) == (True, ROLES)
    stored = load_run(found.forks).results
    assert [result.verdict for result in stored] == ["pass", "fail"] * 3
    assert [(r.trial, r.trace.edits) for r in stored] == [
        (f.trial, [f.edit]) for f in finding.forks
    ]
    assert json.loads(Path(found.forks, "diagnosis.json").read_text())["causes"][0]["proved"] == 1
    assert ("forked", "at the model's reply in step 1, changed") in replay_and_lessons(
        stored[0].trace
    )
    assert lines[-1] == "fork 6 of at most 60: c, control: fail; proved"
    assert before == {path: path.read_bytes() for path in before}
    assert [folder.name for folder in stored_runs()] == [run.path.name]


def test_a_step_is_not_proved_if_another_mistake_is_left():
    found = rerun(clerk(ask("cancel", "B2"), ask("cancel", "B2")), world=shop)
    assert not only_finding(found).proved
    assert only_finding(found).unproved


def test_a_control_that_passes_ends_the_experiment():
    tries = count()
    model, _ = counted(lambda m: "Done." if m[1:] else request("refund", order="B2"))
    agent = create_agent(model, [noting_refund([])])
    case = {"id": "c", "input": "Refund A1", "expected": {"max_steps": 9}}
    lucky = [lambda sample: next(tries) > 0]
    good, _ = counted(lambda m: "Done." if m[1:] else request("refund", order="A1"))
    run = evaluate(agent, [case], lucky, read_only=["refund"])
    reference = evaluate(create_agent(good, [noting_refund([])]), [case], lucky)
    finding = only_finding(diagnose(run, reference, rerun=True, agent=agent, metrics=lucky))
    assert (finding.proved, len(finding.forks)) == (False, 2)
    assert "also passed with nothing changed" in finding.unproved


def chance_of_a_proof(passes, lucky=()):
    """Return the exact chance that a step is proved, if `passes[role]` is that of each fork."""

    def trial(passed):
        scores = {"check": Score(passed=passed)}
        verdict = "pass" if passed else "fail"
        return Result(
            case_id="c", case=Case(input="?"), trace=Trace(), scores=scores, verdict=verdict
        )

    words = dict.fromkeys(("mistake", "fact", "pattern"), "")
    suspect = Suspect(kind="tool", call=0, replacement=Replacement(result="x"), **words)
    finding = Finding(case_id="c", suspects=[suspect])

    def after(outcomes):
        steps = ProofAttempt(trial(False), finding, None, RunInfo(), (), {*lucky}).run()
        try:
            wanted = next(steps)
            for outcome in outcomes:
                wanted = steps.send(trial(outcome))
        except (StopIteration, Unproved) as end:
            return isinstance(end, StopIteration)
        odds = passes[wanted.role]
        return odds * after([*outcomes, True]) + (1 - odds) * after([*outcomes, False])

    return after([])


@pytest.mark.lengthy
def test_a_change_that_makes_no_difference_is_proved_in_under_2_percent_at_any_pass_rate():
    worst = max(chance_of_a_proof({"changed": p / 20, "control": p / 20}) for p in range(21))
    assert 1 / 64 <= worst < 0.02
    odds = ({"changed": p / 20, "control": p / 20} for p in range(21))
    assert max(chance_of_a_proof(each, lucky=["another case"]) for each in odds) < 1 / 300
    assert chance_of_a_proof({"changed": 1, "control": 0}) == 1
    assert chance_of_a_proof({"changed": 0.9, "control": 0}) > 0.85


@pytest.mark.parametrize("slip", [4])
@pytest.mark.lengthy
def test_bisection_settles_what_the_record_leaves_unknown(benchmark, slip):
    walker, metrics = benchmark["walker"], [benchmark["stays_left"]]
    cases, options = [{"id": "c", "input": str(slip)}], {"read_only": ["move"]}
    passing = evaluate(walker(8, errs=False, note="x"), cases, metrics)
    finding = only_finding(rerun(walker(8, errs=True), cases, metrics, passing, **options))
    first = finding.suspects[0]
    assert (finding.proved, first.kind, first.step, first.tool) == (True, "decision", slip, "move")
    assert sum(fork.role == "search" for fork in finding.forks) <= 3


@pytest.mark.lengthy
def test_with_no_passing_trial_the_expected_calls_make_one_and_overrule_the_record():
    agent, case = clerk(ask("look", "A1"), ask("cancel", "B2")), dict(CANCEL)
    case["expected"] = {**case["expected"], "tool_calls": [ask("look", "A1"), ask("cancel", "A1")]}
    run = evaluate(agent, [case], world=shop)
    causes = diagnose(run).causes
    finding, blamed = causes[0].findings[0], causes[0].findings[0].suspects[0]
    wrong = blamed.model_copy(update={"step": 0, "replacement": Replacement(reply={"text": "Hm"})})
    finding.suspects = [wrong]
    prove(run, causes, References(), run_info_of(run.header), Overrides(agent, shop), None, None)
    assert (finding.proved, finding.overruled, finding.suspects[0].key) == (True, wrong, blamed.key)
    assert [fork.role for fork in finding.forks] == ["changed", "search", "search", *ROLES]


def pricing(price):
    @tool
    def quote(item: str) -> str:
        """Give a price."""
        return f"{price} euros"

    return create_agent(
        counted(lambda m: m[-1].text if m[1:] else request("quote", item="pen"))[0], [quote]
    )


def answering(passage):
    shelf, (model, _) = Shelf(results={"q": [passage]}), counted(lambda m: m[0].text)
    return line(lambda _: say(model.invoke(shelf.invoke("q")[0].page_content).text))


@pytest.mark.parametrize(("build", "kind"), [(pricing, "tool"), (answering, "retrieval")])
@pytest.mark.lengthy
def test_a_result_or_the_passages_are_proved_and_not_the_answer_that_repeats_them(build, kind):
    cases = [{"id": "c", "input": "A pen?", "expected": {"must_include": ["12"]}}]
    found = rerun(build("99"), cases, None, evaluate(build("12"), cases), read_only=["quote"])
    assert (found.causes[0].kind, found.causes[0].proved) == (kind, 1)


@pytest.mark.lengthy
def test_a_structured_route_is_found_and_proved():
    class Route(BaseModel):
        to: str

    def router(to):
        model = counted(lambda m: request("Route", to=to))[0].with_structured_output(Route)
        graph = StateGraph(MessagesState).add_node("triage", lambda _: {}).add_edge(START, "triage")
        graph.add_node("billing", lambda _: say("Billed.")).add_node("sales", lambda _: say("Buy!"))
        return graph.add_conditional_edges("triage", lambda _: model.invoke("?").to).compile()

    cases = [{"id": "c", "input": "Pay", "expected": {"must_include": ["Billed"]}}]
    finding = only_finding(rerun(router("sales"), cases, None, evaluate(router("billing"), cases)))
    assert (finding.proved, finding.suspects[0].kind, finding.suspects[0].step) == (
        True,
        "decision",
        0,
    )


def test_with_no_world_a_write_is_not_repeated_and_the_finding_says_why():
    ran = []
    model, _ = counted(lambda m: "Done." if m[1:] else request("refund", order="B2"))
    case = {"id": "c", "input": "Refund A1", "expected": {"tool_calls": [ask("refund", "A1")]}}
    finding = only_finding(rerun(create_agent(model, [noting_refund(ran)]), [case]))
    assert (finding.proved, ran) == (False, ["B2"])
    assert "stopped before a real side effect" in finding.unproved


@pytest.mark.lengthy
def test_a_limit_on_tokens_neither_blocks_a_proof_nor_is_met_by_replay():
    def finding(limit):
        model, _ = counted(lambda m: "Done." if m[1:] else request("refund", order="B2"))
        case = {"id": "c", "input": "Refund", "expected": {"tool_calls": [ask("refund", "A1")]}}
        agent, metrics = (
            create_agent(model, [noting_refund([])]),
            [{"tokens": {"threshold": limit}}],
        )
        return only_finding(
            rerun(
                agent, [case], [*metrics, "tool_correctness"], mocks={"refund": {"returns": "ok"}}
            )
        )

    assert finding(1000).proved
    assert finding(20).unproved == "it failed tokens, which a fork cannot measure"


@pytest.mark.parametrize(("budget", "proved"), [(None, 3), (11, 1)])
@pytest.mark.lengthy
def test_the_budget_holds(budget, proved):
    cases = [CANCEL | {"id": f"c{n}"} for n in range(4)]
    found = rerun(clerk(ask("cancel", "B2")), cases, budget=budget, world=shop)
    assert (found.causes[0].proved, len(load_run(found.forks).results)) == (proved, 6 * proved)


def test_a_rerun_that_lacks_a_part_or_a_budget_is_refused_before_any_fork():
    agent = clerk(ask("cancel", "B2"))
    run = evaluate(agent, [CANCEL], [lambda sample: False], world=shop)
    with pytest.raises(UsageError, match="needs `agent` and `world` and `metrics`"):
        diagnose(run, rerun=True)
    with pytest.raises(UsageError, match="a proof takes 6 rollouts, got 5"):
        diagnose(run, rerun=True, max_rollouts=5)
    with pytest.raises(UsageError, match="`max_rollouts` goes with `rerun`"):
        diagnose(run, max_rollouts=50)
    assert not (run.path / "forks").exists()


def write_suite(**more):
    Path("app").mkdir()
    for name in ("worlds.py", "graphs.py"):
        shutil.copy(ROOT / "tests/support" / name, "app")
    Path("app/agent.py").write_text(
        "from worlds import ask, clerk, shop\ngraph = clerk(ask('cancel', 'B2'))\n"
    )
    Path("app/cases.jsonl").write_text(
        json.dumps(CANCEL | {"context": {"token": "Zx81kQp0Lm3vB7"}})
    )
    suite = {"agent": "agent.py:graph", "world": "agent.py:shop", "dataset": "cases.jsonl", **more}
    Path("app/suite.yaml").write_text(json.dumps(suite))
    Path("app/lessons.yaml").write_text("lessons: [{text: Be brief.}]")
    assert cli("run", "app/suite.yaml").returncode == 1


@pytest.mark.lengthy
def test_the_command_finds_the_agent_its_world_its_lessons_and_a_masked_case():
    write_suite(lessons="lessons.yaml")
    done = cli("diagnose", "latest", "--rerun")
    assert "proved for 1 case" in done.stdout
    assert "See it pass: agent-evals show" in done.stdout
    assert "fork 1 of at most 60" in done.stderr
    (forks,) = Path(".agent-evals/runs").glob("*/forks/*")
    assert load_run(forks).results[0].trace.got_lessons
    assert not any(b"Zx81kQp0Lm3vB7" in path.read_bytes() for path in forks.iterdir())
    Path("app/lessons.yaml").write_text("lessons: [{text: Be long.}]")
    with pytest.raises(UsageError, match="lessons have changed"):
        diagnose("latest", rerun=True)
    Path("app/cases.jsonl").unlink()
    assert "its case holds a secret" in only_finding(diagnose("latest", rerun=True)).unproved


@pytest.mark.lengthy
def test_the_benchmark_of_a_real_model_runs_and_resumes(benchmark, server, capsys):
    def always_cancels(asked):
        messages = asked["messages"]
        order = next(
            word.strip(".,") for word in messages[1]["content"].split() if word[1:2] == "4"
        )
        name = {2: "get_order", 4: "cancel_order"}.get(len(messages))
        return tool_request(name, {"order_id": order}, name) if name else "Done."

    server.respond = always_cancels
    del benchmark["WISHES"][1:]
    benchmark["model"](server.url, "out")
    spent = len(server.requests)
    benchmark["model"](server.url, "out")
    assert capsys.readouterr().out.count("2 of 2 failures got a proved cause") == 2
    assert len(server.requests) == spent
