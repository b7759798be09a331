"""Variants of a suite, run by one command and compared."""

import json
import os
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import pytest
import yaml
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from agent_evals import UsageError, World, experiment, load_run, metric
from agent_evals.adapters import LangGraphAgent
from agent_evals.reports.experiments import experiment_markdown
from agent_evals.runner.experiments import load_experiment
from agent_evals.runner.suite import Suite

from graphs import Scripted, line
from helpers import cli, run_pytest, write_lines

CASES = [{"id": f"c{n}", "input": str(n), "expected": "right"} for n in range(40)]


def clerk(text, context):
    """Gets the first `misses` cases wrong, on the model that its context names."""
    reply = AIMessage(
        "wrong" if int(text) < context.get("misses", 0) else "right",
        usage_metadata={"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000},
        response_metadata={"model_name": context.get("model", "gpt-4o")},
    )
    return Scripted(replies=[reply]).invoke(text).text


def tried(cases=CASES, **contexts):
    variants = {name: {"context": context} for name, context in contexts.items()}
    return experiment(clerk, cases, variants, ["exact_match"])


@pytest.mark.lengthy
def test_the_table_has_each_measure_with_its_paired_difference():
    found = tried(old={"misses": 12}, new={"model": "gpt-4o-mini"}).summary
    assert (found.verdicts, found.verdict) == ({"old": "fail", "new": "pass"}, "fail")
    assert (found.winner, found.cheapest) == ("new", "new")
    assert list(found.table) == ["pass_rate", "exact_match", "cost", "tokens", "latency"]
    rate, cost = found.table["pass_rate"]["new"], found.table["cost"]["new"]
    assert (rate.mean, rate.difference, rate.note) == (1, pytest.approx(0.3), "better")
    assert (rate.low < 1, 0 < rate.difference_low < 0.3 < rate.difference_high) == (True, True)
    assert (cost.mean, cost.difference) == pytest.approx((0.000195, 0.000195 - 0.00325))
    assert found.table["tokens"]["old"].mean == 1000


@pytest.mark.parametrize(
    ("misses", "ship", "words"),
    [
        ((0, 0), "small", "it passes, and costs the least (big takes $0.003"),
        ((0, 2), "big", "it is the only variant that passes."),
        ((2, 2), None, "None can be shipped"),
    ],
)
def test_only_a_variant_that_passes_is_shipped(misses, ship, words):
    small = {"model": "gpt-4o-mini", "misses": misses[1]}
    found = tried(CASES[:4], big={"misses": misses[0]}, small=small).summary
    assert (found.ship, words in " ".join(found.conclusions)) == (ship, True)


def test_a_cheaper_variant_that_passes_and_is_beaten_is_named():
    small = {"model": "gpt-4o-mini", "misses": 12}
    contexts = {"big": {}, "twin": {"model": "gpt-4.1-mini"}, "small": small}
    variants = {name: {"context": context} for name, context in contexts.items()}
    gates = {"min_pass_rate": 0.3}
    found = experiment(clerk, CASES[:20], variants, ["exact_match"], gates=gates).summary
    assert found.ship == "twin"
    assert ") apart from small, which scored worse." in found.conclusions[0]


@pytest.mark.lengthy
def test_two_that_beat_the_first_but_not_each_other_give_no_winner():
    found = tried(old={"misses": 15, "model": "gpt-4o-mini"}, a={}, b={"misses": 1}).summary
    assert (found.winner, found.cheapest) == (None, "a")  # the first is cheaper, but beaten


@pytest.mark.lengthy
def test_a_lead_has_to_be_larger_among_many_variants():
    assert tried(old={"misses": 6}, a={}).summary.comparisons["a"].winner == "b"
    assert tried(old={"misses": 6}, a={}, b={}).summary.comparisons["a"].winner is None


@pytest.mark.parametrize(
    ("cases", "misses", "cheapest"), [(40, 0, "small"), (40, 2, "big"), (8, 0, "big")]
)
@pytest.mark.lengthy
def test_the_cheapest_must_be_shown_no_worse_and_not_merely_look_so(cases, misses, cheapest):
    found = tried(CASES[:cases], big={}, small={"model": "gpt-4o-mini", "misses": misses}).summary
    assert (found.winner, found.cheapest) == (None, cheapest)


def test_equal_graded_results_on_a_few_cases_do_not_show_it_either():
    def half_right(model):
        turns = cycle([0, 99])
        return {"agent": lambda text: clerk(text, {"model": model, "misses": next(turns)})}

    variants = {"big": half_right("gpt-4o"), "small": half_right("gpt-4o-mini")}
    found = experiment(None, CASES[:3], variants, repeats=2, concurrency=1).summary
    assert (found.table["pass_rate"]["small"].mean, found.cheapest) == (0.5, "big")


@pytest.mark.lengthy
def test_what_was_not_measured_is_not_cheap():
    found = experiment(clerk, CASES, {"a": {"context": {}}, "b": {"agent": lambda text: "right"}})
    assert (found.summary.cheapest, found.summary.table["cost"]["b"].mean) == (None, None)


@pytest.mark.lengthy
def test_variants_that_were_not_measured_alike_have_no_winner():
    variants = {"a": {"context": {"misses": 20}}, "b": {"context": {}, "dataset": CASES[:30]}}
    found = experiment(clerk, iter(CASES), variants).summary
    assert (found.winner, "10 cases removed" in found.warnings[0]) == (None, True)


def test_a_context_is_laid_over_the_agents_own_and_a_case_that_undoes_it_is_refused():
    def reply(state, runtime):
        return {"messages": [AIMessage(json.dumps(runtime.context, sort_keys=True))]}

    agent = LangGraphAgent(line(reply), context={"llm": {"name": "a", "heat": 0}})
    variants = {"a": {}, "b": {"context": {"llm": {"name": "b"}}}}
    run = experiment(agent, [{"input": "q", "context": {"to": 1}}], variants, ["steps"]).runs["b"]
    assert json.loads(run.results[0].trace.output) == {"llm": {"heat": 0, "name": "b"}, "to": 1}
    for own in ({"name": "own"}, {"heat": 1}):
        with pytest.raises(UsageError, match=r"`context\.llm` would replace that of the variant b"):
            experiment(agent, [{"input": "r", "context": {"llm": own}}], variants, ["steps"])


def test_a_context_that_the_agent_cannot_take_does_not_pass_in_silence():
    with pytest.raises(UsageError, match="context"):
        experiment(lambda text: "right", CASES, {"a": {}, "b": {"context": {"model": "x"}}})


AGENT = """
from agent_evals.lessons import current_lessons

def answer(text, context):
    return "right" if int(text) >= context["misses"] or current_lessons() else "wrong"

def rewritten(text, context):
    return "right" if context["misses"] == 12 else "lost the suite's context"
"""
VARIANTS = {
    "today": None,
    "small": {"context": {"misses": 30}},
    "taught": {"lessons": "lessons.yaml"},
    "rewrite": {"agent": "agent.py:rewritten"},
}


def write_suite(variants=VARIANTS, **more):
    Path("evals").mkdir(exist_ok=True)
    Path("evals/agent.py").write_text(AGENT)
    Path("evals/lessons.yaml").write_text("- Mind the details.")
    write_lines("evals/cases.jsonl", CASES)
    agent = {"path": "agent.py:answer", "context": {"misses": 12}}
    suite = {"agent": agent, "dataset": "cases.jsonl", **more, "variants": variants}
    Path("evals/suite.yaml").write_text(yaml.safe_dump(suite, sort_keys=False))
    return Path("evals/suite.yaml")


@pytest.mark.slow
def test_one_command_runs_them_all_and_exits_with_the_worst_verdict():
    suite = write_suite()
    done = cli("run", suite, env={"COLUMNS": "80"})
    assert (done.returncode, "change from today" in done.stdout) == (1, True)
    found = json.loads(cli("show", "latest", "--json").stdout)
    assert [each["mean"] for each in found["table"]["pass_rate"].values()] == [0.7, 0.25, 1, 1]
    refused = cli("gate", "latest")
    assert (refused.returncode, "a run for each variant" in refused.stderr) == (2, True)
    assert [cli("gate", f"latest/{name}").returncode for name in ("small", "taught")] == [1, 0]
    assert "| pass rate | today | 0.70 (" in cli("report", "latest", "--format", "markdown").stdout
    assert cli("run", suite, "--variant", "taught").returncode == 0
    assert cli("history", suite).stdout.count("evals/") >= 4
    assert "choose one with --variant" in cli("evolve", suite).stderr


@pytest.mark.slow
def test_pytest_runs_each_case_of_each_variant():
    suite = write_suite({"today": {}, "rewrite": VARIANTS["rewrite"]})
    done = run_pytest(suite, "--tb=no")
    assert ("12 failed, 68 passed" in done.stdout, "c0[today]" in done.stdout) == (True, True)


@pytest.mark.lengthy
def test_a_stopped_experiment_has_no_winner_and_resumes():
    asked = []

    def counted(text, context):
        asked.append(text)
        return clerk(text, context)

    def stop(result):
        if len(asked) >= 60:
            raise KeyboardInterrupt

    variants = {"a": {"context": {"misses": 30}}, "b": {"context": {}}, "c": {"context": {}}}
    with pytest.raises(KeyboardInterrupt):
        experiment(counted, CASES, variants, out="out", on_result=stop, concurrency=1)
    found = load_experiment(Path("out")).summary
    assert (found.winner, found.cheapest, found.verdicts["c"]) == (None, None, "inconclusive")
    with pytest.raises(UsageError, match="already holds"):
        experiment(counted, CASES, variants, out="out")
    experiment(counted, CASES, variants, out="out", resume=True)
    assert (len(asked), load_run("out/c").summary.passed) == (120, 40)


def test_resuming_takes_the_last_experiment_whatever_its_folder_is_called():
    variants = {"a": {}, "b": {}}
    experiment(str.upper, CASES[:2], variants, out=".agent-evals/runs/monday")
    os.utime(".agent-evals/runs/monday/experiment.json", (0, 0))
    last = experiment(str.upper, CASES[:2], variants)
    assert experiment(str.upper, CASES[:2], variants, resume=True).path == last.path


def test_resuming_takes_the_experiment_that_started_last_whenever_its_files_were_written():
    variants = {"a": {}, "b": {}}
    first = experiment(str.upper, CASES[:2], variants, out=".agent-evals/runs/monday")
    last = experiment(str.upper, CASES[:2], variants)
    os.utime(last.path / "experiment.json", (0, 0))
    assert experiment(str.upper, CASES[:2], variants, resume=True).path == last.path != first.path


def test_variants_do_not_share_tapes():
    suite = Suite.load(write_suite(replay={"mode": "auto"}), replay={"mode": "strict"})
    replay = suite.as_variant("small").content.replay
    assert (replay.dir, replay.mode) == ("tapes/small", "strict")


@pytest.mark.parametrize(
    ("variants", "flags", "words"),
    [
        ({"a": {}}, {}, "two or more"),
        ({"a": {}, "../b": {}}, {}, "names a folder"),
        ({"a": {}, "A": {}}, {}, "differ only in case"),
        ({"a": {}, "b": {"repeats": 3}}, {}, "holds for all variants"),
        ({"a": {}, "b": {"lesons": "x"}}, {}, r"suite.yaml:\d+: b: .*did you mean 'lessons'"),
        ({"a": {}, "b": {"lessons": "gone.yaml"}}, {}, r"suite.yaml:9: .*gone.yaml"),
        (
            {"a": {}, "b": {"lessons": "lessons.yaml"}},
            {"lessons": "evals/lessons.yaml"},
            "so does the command",
        ),
    ],
)
def test_a_bad_variant_is_refused_before_any_runs(variants, flags, words):
    with pytest.raises(UsageError, match=words):
        Suite.load(write_suite(variants), **flags).plans()


def test_agents_from_two_folders_keep_their_own_modules_and_environments():
    agent = """
import os
def answer(text):
    from wording import ANSWER
    return ANSWER + os.environ["SHOP_ENDING"]
from langgraph.graph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node("n", lambda s: {"messages": [("ai", answer(s))]})
graph = graph.add_edge(START, "n").compile()
"""
    for folder, word, ending in (("v1", "ri", "ght"), ("v2", "wro", "ng")):
        Path(folder).mkdir()
        Path(folder, "desk.py").write_text(agent)
        Path(folder, "wording.py").write_text(f"ANSWER = {word!r}")
        project = {"graphs": {"a": "./desk.py:graph"}, "env": {"SHOP_ENDING": ending}}
        Path(folder, "langgraph.json").write_text(json.dumps(project | {"dependencies": ["."]}))
    found = experiment(
        "v1/langgraph.json", CASES[:1], {"a": {}, "b": {"agent": "v2/langgraph.json"}}
    )
    assert [run.results[0].trace.output for run in found.runs.values()] == ["right", "wrong"]


@pytest.mark.parametrize(
    ("handed", "variant"),
    [
        ({"agent": lambda text: "right"}, {"agent": lambda text: "wrong"}),
        ({"agent": lambda text: "right"}, {"context": {"misses": 9}}),
        ({"context": {"misses": 0}}, {"context": {"misses": 9}}),
    ],
)
def test_a_world_that_would_undo_a_variant_leaves_it_unscored(handed, variant):
    def world(case):
        return nullcontext(World(dict, **handed))

    found = experiment(clerk, CASES[:2], {"a": {}, "b": variant}, world=world)
    assert found.summary.verdicts == {"a": "pass", "b": "inconclusive"}
    assert "the variant's" in found.runs["b"].results[0].trace.fault


def test_another_agent_object_keeps_the_options():
    agent = LangGraphAgent(clerk, context={"misses": 3})
    found = experiment(
        agent, CASES[:4], {0.2: {}, 0.7: {"agent": lambda text, context: clerk(text, context)}}
    )
    assert [run.summary.passed for run in found.runs.values()] == [1, 1]


@pytest.mark.parametrize("flaw", ["unscored", "gate"])
@pytest.mark.lengthy
def test_a_lead_in_an_amount_does_not_make_up_for_a_lost_verdict(flaw):
    @metric
    def checked(sample):
        assert sample.trace.output != "wrong" or flaw == "gate"
        return sample.trace.output == "right"

    size = metric(name="size", direction="lower")(
        lambda s: len(next(iter(s.trace.usage.models))) * -1.0
    )
    cases = [{"input": str(n), "tags": ["safety"] if n < 1 else []} for n in range(150)]
    small = {"model": "gpt-4o-mini", "misses": 100 if flaw == "unscored" else 1}
    variants = {"big": {"context": {}}, "small": {"context": small}}
    gates = {"tags": {"safety": {"min_pass_rate": 1}}} if flaw == "gate" else {"min_pass_rate": 0.1}
    found = experiment(clerk, cases, variants, [checked, size], gates=gates).summary
    assert (found.comparisons["small"].winner, found.winner, found.cheapest) == ("b", None, "big")


@pytest.mark.lengthy
def test_trials_that_show_no_model_call_are_not_free():
    def mostly_unseen(text):
        return clerk(text, {}) if text == "0" else "right"

    found = experiment(clerk, CASES, {"a": {"context": {}}, "b": {"agent": mostly_unseen}})
    assert found.summary.cheapest is None


@pytest.mark.parametrize(("size", "is_compared"), [(8, False), (12, True)])
def test_the_time_to_start_up_is_not_held_against_the_first_variant(size, is_compared):
    cases = [{"input": str(n), "expected": str(n)} for n in range(size)]
    latency = experiment(str.lower, cases, {"a": {}, "b": {}}).summary.table["latency"]["b"]
    assert (latency.mean is not None, latency.difference is not None) == (True, is_compared)


def test_the_report_names_the_models_that_were_called_and_a_variant_that_crashed():
    tokens = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    reply = AIMessage("right", usage_metadata=tokens, response_metadata={"model_name": "large"})

    def hard_coded(text):
        return GenericFakeChatModel(messages=cycle([reply])).invoke(text).text

    def misspelt(text):
        raise LookupError("no such model")

    variants = {"a": {}, "small": {}, "typo": {"agent": misspelt}}
    found = experiment(hard_coded, CASES[:3], variants)
    text = experiment_markdown(found).replace("&#58;&#8288;", ":")
    assert "Models called by small: large" in text
    assert "typo: 3 of 3 trials crashed, most often with LookupError: no such model" in text
    with pytest.raises(UsageError, match="did you mean 'small'"):
        load_run(found.path / "smal")


def test_a_misspelt_context_key_is_blamed_on_the_variant_or_on_the_case_that_has_it():
    @dataclass
    class Context:
        model: str = "large"

    builder = StateGraph(MessagesState, context_schema=Context).add_node("idle", lambda state: {})
    graph = builder.add_edge(START, "idle").compile()
    typo = {"context": {"modle": "small"}}
    with pytest.raises(UsageError, match=r"agent or variant: .*did you mean 'model'"):
        experiment(graph, CASES[:1], {"a": {}, "b": typo})
    with pytest.raises(UsageError, match="did you mean 'model'") as raised:
        experiment(graph, [CASES[0] | typo], {"a": {}, "b": {}})
    assert "agent or variant" not in str(raised.value)
