"""The real ragas and deepeval, on traces of a real graph, against a server on loopback."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.tools import create_retriever_tool

from agent_evals import UsageError, evaluate, load_run, rescore
from agent_evals.adapters import to_deepeval, to_ragas
from agent_evals.adapters.ragas_deepeval import import_extra
from agent_evals.metrics.bridged.building import by_name
from agent_evals.metrics.bridged.table import BRIDGED_METRICS

from helpers import ROOT, cli
from judging import approving, fill, judge_at, schema_of
from model_server import Http
from zoo.core import Ask, ScriptedModel
from zoo.parts import REFUNDS, SHIPPING, Shelf

needs_extras = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore")

ANSWER = "Within 14 days. To your card."
SEARCH = {"name": "policies", "args": {"query": "refund"}}
GRAPH = create_agent(
    ScriptedModel(script={"refund?": Ask(**SEARCH), "": ANSWER}),
    [create_retriever_tool(Shelf(results={"refund": [REFUNDS, SHIPPING]}), "policies", "Search.")],
    system_prompt="You are a clerk.",
)
CASE = {
    "input": "When is my refund?",
    "expected": {"output": "In 14 days.", "tool_calls": [SEARCH, "log"]},
}
CHAT = {"turns": ["I am Ada. When is my refund?", "Thanks"]}
OPTIONS = {"deepeval.g_eval": {"criteria": "It is brief."}}


def vector(text):
    return [1.0, len(text) / 10]


def mixed(schema):
    """Two of everything, with one good verdict and one bad."""
    reply = fill(schema, schema)
    for key, value in reply.items():
        if isinstance(value, list) and value:
            second = dict(value[0]) if isinstance(value[0], dict) else value[0]
            for field in {"verdict", "attributed"} & set(
                second if isinstance(second, dict) else ()
            ):
                second[field] = 0 if second[field] == 1 else "no"
            reply[key] = [value[0], second]
    if "score" in reply or isinstance(reply.get("verdict"), float | int):
        reply["score" if "score" in reply else "verdict"] = 1
    return reply | {"noncommittal": 0} if "noncommittal" in reply else reply


def scripted(schema, prompt):
    reply = mixed(schema)
    if "ArgumentCorrectness" in json.dumps(schema) and "verdicts" in reply:
        reply["verdicts"].pop()
    if "data" in reply:
        reply["data"] = {"name": "Ada"}
    return reply


def respond(request):
    if "input" in request:
        return Http(body={"data": [{"embedding": vector(text)} for text in request["input"]]})
    return scripted(schema_of(request), request["messages"][0]["content"])


def directly(name, result):
    """What the library gives when it is called with no bridge, and the prompts that it sends."""
    prompts, entry = [], BRIDGED_METRICS[name]

    async def reply(self, prompt, schema=None):
        prompts.append(prompt)
        return schema.model_validate(scripted(schema.model_json_schema(), prompt))

    async def embed(self, text):
        return vector(text)

    if name.startswith("ragas"):
        llm = type(
            "Llm",
            (import_extra("ragas.llms.base").InstructorBaseRagasLLM,),
            {"generate": None, "agenerate": reply},
        )
        embedder = type(
            "E",
            (import_extra("ragas.embeddings.base").BaseRagasEmbedding,),
            {"embed_text": None, "aembed_text": embed},
        )
        models = {} if entry.family == "tools" else {"llm": llm()}
        models |= {"embeddings": embedder()} if "relevancy" in name else {}
        metric = getattr(import_extra("ragas.metrics.collections"), entry.their_class)(**models)
        sample = dict(to_ragas(result, conversational=entry.family == "tools"))
        wanted = metric.ascore.__code__.co_varnames[1 : metric.ascore.__code__.co_argcount]
        return asyncio.run(metric.ascore(**{key: sample[key] for key in wanted})).value, prompts
    methods = {
        "load_model": lambda _: None,
        "get_model_name": lambda _: "m",
        "generate": None,
        "a_generate": reply,
    }
    model = type("Llm", (import_extra("deepeval.models").DeepEvalBaseLLM,), methods)()
    cases, options = import_extra("deepeval.test_case"), dict(OPTIONS.get(name, {}))
    if entry.family == "tools":
        options["evaluation_params"] = [cases.ToolCallParams.INPUT_PARAMETERS]
    if entry.their_class == "GEval":
        options |= {
            "name": "g",
            "evaluation_params": [
                cases.SingleTurnParams.INPUT,
                cases.SingleTurnParams.ACTUAL_OUTPUT,
            ],
        }
    metric = getattr(import_extra("deepeval.metrics"), entry.their_class)(model=model, **options)
    asyncio.run(metric.a_measure(to_deepeval(result), _show_indicator=False))
    return metric.score, prompts


def one(metric, judge=None, case=CASE):
    run = evaluate(GRAPH, [case], [metric], judge=judge)
    return next(iter(run.results[0].scores.values()))


@needs_extras
@pytest.mark.parametrize("name", BRIDGED_METRICS)
def test_the_score_equals_that_of_calling_the_library(server, name):
    server.respond = respond
    case = CHAT if BRIDGED_METRICS[name].family == "conversation" else CASE
    judge = None if BRIDGED_METRICS[name].family == "tools" else judge_at(server)
    metrics = [{name: OPTIONS.get(name)}]
    run = evaluate(GRAPH, [case], metrics, judge=judge, ignore_expected=["output"])
    value, prompts = directly(name, run.results[0])

    found = run.results[0].scores[name]
    assert found.value == pytest.approx(value), found.reason
    sent = [
        request["messages"][0]["content"] for request in server.requests if "messages" in request
    ]
    assert sorted(sent) == sorted(prompts)
    again = rescore(run)
    assert (
        again.results[0].scores[name],
        again.summary.judge and again.summary.judge.requests,
    ) == (found, judge and 0)


@needs_extras
@pytest.mark.parametrize("name", ["task_completion", "plan_quality", "step_efficiency"])
def test_deepeval_reads_the_run_from_its_private_trace(server, name):
    server.respond = respond
    one(f"deepeval.{name}", judge_at(server))
    assert '"type": "tool"' in server.requests[0]["messages"][0]["content"]
    assert REFUNDS in server.requests[0]["messages"][0]["content"]


@needs_extras
def test_earlier_turns_give_their_passages_and_are_not_scored(server):
    server.respond = respond
    search = SEARCH | {"result": "Gift cards never expire."}
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [search]}]
    case = {"input": "refund?", "given": {"messages": earlier}}
    names = ["deepeval.faithfulness", "deepeval.knowledge_retention"]
    run = evaluate(GRAPH, [case], names, judge=judge_at(server), context_tools=["policies"])
    assert [score.status for score in run.results[0].scores.values()] == ["scored", "error"]
    assert "never expire" in json.dumps(server.requests)


@needs_extras
def test_missing_inputs_are_skipped_by_deepevals_private_list_of_them(server):
    found = one("deepeval.contextual_recall", judge_at(server), {"input": "refund?"})
    assert (found.status, found.reason, server.requests) == (
        "skipped",
        "the case has no expected.output",
        [],
    )
    assert one("ragas.tool_call_f1", case={"input": "refund?"}).status == "skipped"


@needs_extras
@pytest.mark.parametrize("library", ["ragas", "deepeval"])
def test_vacuous_results_are_no_scores(server, library):
    def extracting(number):
        def reply(request):
            found = fill(schema_of(request), schema_of(request))
            lists = {k for k in ("claims", "statements") if found.get(k) == ["because"]}
            return found | dict.fromkeys(lists, ["a claim"] * number)

        return reply

    judge, name = judge_at(server, cache=False), f"{library}.faithfulness"
    server.respond = extracting(4)
    assert one(name, judge).reason == "the judge gave 1 verdicts for 4 items"
    server.respond = extracting(0)
    assert one(name, judge, {"input": "refund?"}).status == "skipped"
    assert one(name, judge).passed is False


@needs_extras
def test_no_plan_and_a_score_off_the_scale(server):
    server.respond = lambda r: {
        k: {"plan": [], "score": 70}.get(k, v) for k, v in respond(r).items()
    }
    assert one("deepeval.plan_quality", judge_at(server)).status == "skipped"
    assert one("deepeval.step_efficiency", judge_at(server)).status == "error"


@needs_extras
@pytest.mark.parametrize("name", ["deepeval.tool_correctness", "ragas.tool_call_f1"])
@pytest.mark.parametrize(("query", "value"), [("refund", 1), ({"$regex": "^ref"}, 1), ("other", 0)])
def test_tool_metrics_compare_arguments(name, query, value):
    expected = {"tool_calls": [{"name": "policies", "args": {"query": query}}]}
    assert one(name, case={**CASE, "expected": expected}).value == value


@needs_extras
def test_their_objects_and_other_embeddings(server):
    server.respond = respond
    relayed = evaluate(GRAPH, [CASE], "deepeval.faithfulness", judge=judge_at(server)).results[0]
    model = import_extra("deepeval.models").GPTModel(
        model="gpt-4o", api_key="none", base_url=server.url
    )
    objects = [
        import_extra("deepeval.metrics").FaithfulnessMetric(model=model, threshold=0.9),
        import_extra("ragas.metrics.collections").ExactMatch(),
        import_extra("ragas.metrics._faithfulness").Faithfulness(),
        {"ragas.answer_relevancy": {"embeddings": DeterministicFakeEmbedding(size=8)}},
        {
            "ragas.answer_relevancy": {
                "name": "far",
                "embeddings": {"model": "e", "base_url": server.url},
            }
        },
    ]
    scores = evaluate(GRAPH, [CASE], objects, judge=judge_at(server)).results[0].scores
    assert {name: s.reason for name, s in scores.items() if s.status != "scored"} == {}
    assert scores["deepeval.faithfulness"].value == relayed.scores["deepeval.faithfulness"].value
    assert (scores["deepeval.faithfulness"].passed, objects[0].score) == (False, None)
    assert (scores["ragas.faithfulness"].value, scores["ragas.exact_match"].value) == (0.5, 0)
    assert {request["model"] for request in server.requests} == {"test-model", "e"}


@needs_extras
def test_converted_runs_hold_calls_results_and_contexts():
    run = evaluate(GRAPH, [CHAT], ["steps"])
    reply = to_deepeval(run)[0].turns[1]
    assert (reply.retrieval_context, reply.tools_called[0].input_parameters) == (
        [REFUNDS, SHIPPING],
        SEARCH["args"],
    )
    _, asked, answered, *_ = to_ragas(run)[0].user_input
    assert (asked.tool_calls[0].args, REFUNDS in answered.content) == (SEARCH["args"], True)
    assert to_ragas(run, conversational=False)[0].retrieved_contexts == [REFUNDS, SHIPPING]


@needs_extras
def test_a_bad_parameter_or_no_judge_is_refused():
    with pytest.raises(UsageError, match="did you mean 'strictness'"):
        one({"ragas.answer_relevancy": {"strictnes": 1}})
    with pytest.raises(UsageError, match="needs a judge"):
        one("deepeval.faithfulness")


@needs_extras
def test_the_example_scores_side_by_side(server):
    server.respond = lambda r: approving()(r) if r["messages"][1:] else respond(r)
    done = cli(
        "run",
        ROOT / "examples/rag/suite-side-by-side.yaml",
        "--out",
        "o",
        "--json",
        env={"OPENAI_BASE_URL": server.url},
    )
    assert json.loads(done.stdout)["total"] == 6
    assert [metric.scored for metric in load_run("o").summary.metrics.values()] == [6, 5, 5, 5]


@needs_extras
def test_using_them_has_no_side_effect(monkeypatch):
    program = """
import asyncio, os, agent_evals
before = asyncio.run
case = {"input": "q", "output": "a", "expected": {"tool_calls": []}}
agent_evals.evaluate(None, [case], ["deepeval.tool_correctness", "ragas.tool_call_f1"], out="o")
from deepeval.config.settings import get_settings
from ragas._analytics import do_not_track
assert do_not_track() and get_settings().DEEPEVAL_TELEMETRY_OPT_OUT
assert asyncio.run is before and not hasattr(asyncio, "_nest_patched") and "LEAK" not in os.environ
"""
    Path(".env").write_text("LEAK=1")
    for name in ("DISABLE_DOTENV", "FILE_SYSTEM"):
        monkeypatch.delenv(f"DEEPEVAL_{name}", raising=False)
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
        == b""
    )
    assert sorted(path.name for path in Path().iterdir()) == [".env", "o"]


@pytest.mark.parametrize("library", ["ragas", "deepeval"])
def test_a_missing_extra_names_its_install_command(monkeypatch, library):
    for module in ("ragas.metrics.collections", "deepeval.metrics"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"pip install 'agent-evals\[{library}\]'"):
        evaluate(pytest.fail, [CASE], f"{library}.faithfulness")


@needs_extras
@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("ragas.faithfulness", {"inputs", "answer", "passages"}),
        ("ragas.context_recall", {"inputs", "passages"}),
        ("ragas.factual_correctness", {"answer"}),
        ("ragas.tool_call_f1", {"calls", "arguments"}),
        ("deepeval.answer_relevancy", {"inputs", "answer"}),
        ("deepeval.g_eval", {"inputs", "answer"}),
        ("deepeval.argument_correctness", {"inputs", "calls", "arguments", "results"}),
        ("deepeval.knowledge_retention", {"inputs", "replies", "answer"}),
    ],
)
def test_a_score_rests_on_the_inputs_that_their_metric_declares(name, parts):
    assert set(by_name(name, OPTIONS.get(name, {})).parts()) == parts


@needs_extras
@pytest.mark.parametrize(
    ("name", "status"),
    [("deepeval.answer_relevancy", "scored"), ("deepeval.task_completion", "error")],
)
def test_an_agent_whose_calls_are_unknown_is_scored_only_on_its_answer(server, name, status):
    server.respond = approving()
    run = evaluate(lambda text: ANSWER, [{"input": "When?"}], [name], judge=judge_at(server))
    assert run.results[0].scores[name].status == status


@needs_extras
def test_a_file_in_a_passage_stops_only_a_metric_that_reads_passages(server):
    server.respond = approving()
    image = "data:image/png;base64,iVBORw0KGgoA" + "A" * 400
    case = {"input": "When?", "output": ANSWER, "contexts": [image]}
    names = ["deepeval.answer_relevancy", "deepeval.faithfulness"]
    scores = evaluate(None, [case], names, judge=judge_at(server)).results[0].scores
    assert [scores[name].status for name in names] == ["scored", "error"]
