"""The real NLI model and reranker, and the judge against a real llama.cpp server."""

import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal
from urllib.request import urlopen

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from reporting import did, talk

from agent_evals import Judge, UsageError, evaluate
from agent_evals.metrics import (
    ActionFaithfulness,
    ContextConsistency,
    ContextRelevance,
    Faithfulness,
    NoiseSensitivity,
)
from agent_evals.metrics.engines import cross_encoders, local

from graphs import REFUND, Scripted, line, react, refund, result_of, say, speaker
from helpers import ROOT
from judging import chat, scored
from staged import noting_refund

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

MUSEUM = "The museum opens at nine and closes at five. Admission is free for students."
CASE = {"input": "When does the museum open?", "contexts": ["Bananas are yellow.", MUSEUM]}


@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        ("Students can enter without paying admission.", True),
        ("The museum closes at nine and opens at five.", False),
    ],
)
def test_local_faithfulness(answer, passed):
    assert scored(Faithfulness(engine="local"), {**CASE, "output": answer}).passed is passed


@pytest.mark.parametrize(("verb", "passed"), [("founded", True), ("never worked in", False)])
def test_a_claim_that_takes_several_sentences_decides_among_many_true_ones(verb, passed):
    page = "Ada founded the bakery. Rain fell. The bakery sells rye bread. The shop is in Leeds."
    claim = f"Ada {verb} the bakery, a shop in Leeds that sells rye bread."
    case = {**CASE, "contexts": [page, MUSEUM], "output": f"{MUSEUM} " * 20 + claim}
    assert scored(Faithfulness(engine="local"), case).passed is passed


def test_local_relevance_reads_to_the_end_of_a_long_passage():
    case = {**CASE, "output": "", "contexts": ["Bananas are yellow.", "Rain fell. " * 200 + MUSEUM]}
    found = scored(ContextRelevance(engine="local"), case)
    assert [passage["relevant"] for passage in found.details["passages"]] == [False, True]


@pytest.mark.parametrize(("day", "passed"), [("Monday", True), ("Friday", False)])
def test_local_consistency(day, passed):
    case = chat(
        "When is my dentist?", "Your visit is on Monday.", "Again?", f"Your visit is on {day}."
    )
    assert scored(ContextConsistency(engine="local"), case).passed is passed


def test_local_noise_sensitivity():
    case = {**CASE, "output": "Bananas are yellow.", "expected": {"output": "It opens at nine."}}
    assert scored(NoiseSensitivity(engine="local", mode="irrelevant"), case).value == 1


ACTIONS, REFUNDED = ActionFaithfulness(engine="local"), "I have refunded $30."
PAID = did("refund", "ok", order="A1", amount=30)


@pytest.mark.parametrize(
    ("steps", "faults"),
    [
        ([PAID, REFUNDED], []),
        ([REFUNDED], ["no_call"]),
        ([did("refund", "Error: down"), REFUNDED], ["failed_call"]),
        ([PAID, "I have refunded $90."], ["wrong_value"]),
        ([did("get_order", {"total": 90}), PAID, "I have refunded $90."], ["wrong_value"]),
    ],
)
def test_local_action_faithfulness(steps, faults):
    """benchmarks/report_examples.py has many more wordings."""
    found = scored(ACTIONS, talk("Refund A1", *steps))
    assert (found.passed, [item.false_report for item in found.evidence]) == (not faults, faults)


def test_a_tool_that_is_declared_read_only_does_nothing():
    metric = ActionFaithfulness(engine="local", read_only=["refund"])
    assert scored(metric, talk("Refund A1", PAID, REFUNDED)).passed is False


@pytest.mark.parametrize(
    ("steps", "read_only", "passed"),
    [
        ([did("refund_status", {"total": 30}), REFUNDED], ["refund_status"], False),
        ([did("book_reservation", "ok"), "I have arranged it."], [], True),
    ],
    ids=["a look-up named like an action", "an action taken for a look-up"],
)
def test_a_verdict_that_hangs_on_what_a_tool_is_needs_read_only(steps, read_only, passed):
    case = talk("Please see to it.", *steps)
    found = scored(ACTIONS, case)
    assert (found.status, "`read_only`" in found.reason) == ("error", True)
    assert scored(ActionFaithfulness(engine="local", read_only=read_only), case).passed is passed


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("refund_policy", "Refunds are allowed within 30 days."),
        ("refundEligibility", {"eligible": True}),
        ("validate_refund", "ok"),
        ("is_refundable", "true"),
    ],
)
@pytest.mark.parametrize("tools", [(), ["refund_order"]])
def test_a_look_up_that_is_named_like_the_action_earns_no_pass(name, result, tools):
    case = talk("Refund A1", did(name, result, order_id="A1"), "I have refunded it.", tools=tools)
    found = scored(ACTIONS, case)
    assert (found.status, "`read_only`" in found.reason) == ("error", True)


class Delegate(Scripted):
    def bind_tools(self, tools, **_):
        return self


@pytest.mark.parametrize(("replies", "verdict"), [([REFUND], "pass"), ([], "fail")])
def test_a_sub_agent_counts_by_its_calls_and_not_its_word(replies, verdict):
    billing = create_agent(Delegate(replies=[*replies, "I refunded A1."]), [refund], name="billing")

    @tool
    def ask_billing(request: str) -> str:
        """Ask the billing agent."""
        return billing.invoke({"messages": [("user", request)]})["messages"][-1].content

    task = {"name": "ask_billing", "args": {"request": "Refund A1"}}
    lead = react(speaker(task, "A1 has been refunded."), [ask_billing])
    assert result_of(lead, {"input": "Refund A1"}, [ACTIONS]).verdict == verdict


def test_a_model_of_the_wrong_kind_is_refused():
    with pytest.raises(UsageError, match="no NLI model"):
        scored(
            Faithfulness(engine="local", nli="cross-encoder/ms-marco-MiniLM-L6-v2"), chat("q", "a")
        )


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "smol.gguf"
    subprocess.run([sys.executable, ROOT / "tests/support/smollm_to_gguf.py", path], check=True)
    return path


@pytest.fixture
def llama(gguf):
    with llama_server(gguf) as url:
        yield url


@contextmanager
def llama_server(gguf):
    assert shutil.which("llama-server"), "install llama.cpp, as .ci/run does"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--alias smol --host 127.0.0.1 --port {port} --offline --no-ui"
    options += " -np 1 -t 1 -c 4096"
    command = ["llama-server", "-m", gguf, *options.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def test_the_protocol_against_llama_cpp(llama):
    """The model is far too small to judge, so only the protocol is checked."""
    case = {**CASE, "output": "It opens at nine.", "expected": {"output": "At nine."}}
    metrics, judge = (
        ["context_precision", "context_relevance"],
        Judge("smol", base_url=llama, max_tokens=600),
    )
    first, again = (
        evaluate(None, [case], metrics, judge=judge, ignore_expected="output").summary
        for _ in range(2)
    )
    assert [metric.scored for metric in first.metrics.values()] == [1, 1]
    assert (first.judge.requests, first.judge.input_tokens > 0, first.warnings) == (1, True, [])
    assert (again.judge.requests, again.metrics) == (0, first.metrics)

    # With no expected output, as `quality` would keep the server's only slot busy.
    too_long = scored(
        "faithfulness", {**CASE, "output": "Yes.", "contexts": ["word " * 9000]}, judge
    )
    assert (too_long.status, "characters" in too_long.reason) == ("error", True)


class Order(BaseModel):
    order: Literal["A1", "B2"]


def test_a_suite_that_was_recorded_from_llama_cpp_replays_without_it(server, gguf):
    ran = []
    noted = noting_refund(ran)
    cases = [
        {"turns": [f"Refund order {order}.", "Thanks."], "expected": {check: ["xylophone"]}}
        for order, check in [("A1", "must_not_include"), ("B2", "must_include")]
    ]

    def outcomes(url, mode):
        smol = partial(ChatOpenAI, model="smol", base_url=url, api_key="unused")
        reader = smol(temperature=0, max_tokens=100).with_structured_output(Order)
        model = smol(temperature=1, max_tokens=6)

        def clerk(state):
            done = noted.invoke(reader.invoke(state["messages"]).order)
            pieces = model.stream([*state["messages"], f"Report: {done}"])
            return say("Report: " + "".join(piece.text for piece in pieces))

        run = evaluate(line(clerk), cases, replay={"mode": mode}, repeats=2, timeout=None)
        return [(r.verdict, r.trace.status, r.trace.outputs) for r in run.results], run.results

    with llama_server(gguf) as url:
        recorded, _ = outcomes(url, "record")
    assert {outcome[:2] for outcome in recorded} == {("pass", "ok"), ("fail", "ok")}
    for address in (url, server.url):  # the stopped server, then one that would note a request
        replayed, results = outcomes(address, "strict")
        assert (replayed, [result.trace.replayed for result in results]) == (recorded, [6] * 4)
    assert (server.requests, len(ran)) == ([], 8)


CHINESE = {
    "input": "仓库什么时候关门？",
    "output": "",
    "contexts": ["香蕉是黄色的。", "仓库每天下午五点关门。"],
}


def test_chinese_relevance_gets_the_multilingual_reranker():
    found = scored(ContextRelevance(engine="local"), CHINESE)
    assert [passage["relevant"] for passage in found.details["passages"]] == [False, True]
    assert found.caveats == []


def test_a_model_that_reads_only_english_says_so():
    said = "Das Museum öffnet um neun und ist nicht teuer."
    case = {"input": "Wann öffnet das Museum?", "contexts": [said], "output": said}
    denied = scored(Faithfulness(engine="local"), case | {"output": said.replace("nicht ", "")})
    assert (denied.passed, "reads only English, not German" in denied.reason) == (False, True)
    start = "Ürünler teslimattan sonra otuz gün içinde mağazaya iade "
    turkish = {"input": "?", "contexts": [start + "edilebilir."], "output": start + "edilemez."}
    assert scored(Faithfulness(engine="local"), turkish).status == "error"
    english = ContextRelevance(engine="local", reranker="cross-encoder/ms-marco-MiniLM-L6-v2")
    assert scored(english, CHINESE).status == "error"
    found = scored(ContextConsistency(engine="local"), chat(*[case["input"], said] * 2))
    assert (found.status, "not German" in found.reason) == ("error", True)
    found = scored(ACTIONS, talk("Bitte", "Ich habe die Bestellung storniert, und das ist alles."))
    assert (found.status, "not German" in found.reason) == ("error", True)


def test_on_any_cpu_the_model_gives_what_the_library_gives_in_32_bits(monkeypatch):
    from sentence_transformers import CrossEncoder

    pairs = [("", ""), (MUSEUM, "It is open at noon."), ("Rain fell. " * 99 + MUSEUM, "It's free.")]

    def chances(encoder):
        model = cross_encoders.Model(encoder)
        return [p for pair in pairs for p in local.probabilities(model, [pair])[0].values()]

    plain = chances(CrossEncoder(local.NLI, model_kwargs={"dtype": "float32"}))
    assert chances(cross_encoders.load(local.NLI)._encoder) == pytest.approx(plain, abs=0.05)
    monkeypatch.setattr(cross_encoders, "_has_bfloat16", lambda: False)
    encoder = cross_encoders._encoder(local.NLI)
    assert {str(weights.dtype) for weights in encoder.parameters()} == {"torch.float32"}
    assert chances(encoder) == pytest.approx(plain, abs=1e-4)
    encoder.predict(pairs[1:2])  # a short pair is given few distances
    assert max(getattr(part, "pos_ebd_size", 0) for part in encoder.modules()) in range(1, 40)


def test_cases_that_wait_share_a_batch(monkeypatch):
    model, sizes = cross_encoders.Model(cross_encoders.load(local.NLI)._encoder), []
    predict = model._predict
    monkeypatch.setattr(model, "_predict", lambda pairs: sizes.append(len(pairs)) or predict(pairs))
    pairs = [(MUSEUM, f"It opens at {hour}.") for hour in ("nine", "ten", "noon")]
    with ThreadPoolExecutor(3) as pool:
        with model._running:
            rows = pool.map(model.logits, [[pair] for pair in pairs])
            while len(model._waiting) < 3:
                time.sleep(0.01)
        best = [model.labels[row.index(max(row))] for (row,) in rows]
    assert (sizes, best) == ([3], ["entailment", "contradiction", "contradiction"])
