"""RAG metrics with the lexical engine, with exact expectations and with a scripted judge."""

import json

import pytest

from agent_evals import evaluate, load_run
from agent_evals.analysis.comparison import incomparable
from agent_evals.metrics import ContextRelevance, Faithfulness, NoiseSensitivity
from agent_evals.runner.comparing import tally_of

from helpers import ROOT, cli, score
from judging import approving, judge_at, material_of, scored
from model_server import completion, counting

LEXICAL = Faithfulness(engine="lexical")
MAIN = ["faithfulness", "answer_relevancy", "context_precision", "context_recall"]
FEE = "The fee is 3.50 euros."


def rag(output, contexts, /, **expected):
    return {
        "input": "What is the fee?",
        "output": output,
        "contexts": contexts,
        "expected": expected,
    }


@pytest.mark.parametrize("contexts", [[], [""], ["  "]])
def test_with_no_passage_nothing_is_supported(server, contexts):
    for judge in (None, judge_at(server)):
        found = scored("faithfulness", rag("The depot opens at 06:00.", contexts), judge)
        assert (found.value, found.passed, server.requests) == (0, False, [])


def test_no_retrieval_is_skipped_and_leaves_the_run_inconclusive():
    run = evaluate(None, [rag("Hi there.", None, must_include="Hi")], [LEXICAL])
    assert "no retrieval" in run.results[0].scores["faithfulness"].reason
    assert (run.summary.passed, run.summary.verdict) == (1, "inconclusive")
    assert scored(LEXICAL, rag(FEE, None, contexts="fee")).passed is False


@pytest.mark.parametrize(
    "answer",
    [
        "Our documents don't cover pets.",
        "Sorry, I don’t know. Anything else?",
        "",
        "抱歉，我不知道。",
    ],
)
def test_an_abstention_is_skipped_unless_an_answer_is_expected(answer):
    assert scored(LEXICAL, rag(answer, "Parking is free.")).status == "skipped"
    assert (
        scored(LEXICAL, rag(answer, "Parking is free.", output="I don't know.")).status == "skipped"
    )
    assert (
        scored(LEXICAL, rag(answer, "Parking is free.", output="Pets are welcome.")).passed is False
    )


@pytest.mark.parametrize(
    ("answer", "context", "share"),
    [
        ("仓库周一关门。停车免费！", "仓库周一关门。", 0.5),
        ("The fee is 3.50 euros", FEE, 1),
        ("Sure! According to passage 1, the fee is 3.5 euros [1].", FEE, 1),
        ("The fee is 5.30 euros.", FEE, 0),
        ("The fee is not 3.50 euros.", FEE, 0),
        ("I'm not sure, but dogs cost 9 euros.", FEE, 0),
        ("Feel free to bring your dog.", FEE, 0),
        ("The warranty doesn't cover pets.", FEE, 0),
        ("The shop is run by Marta.", "The shop is run by Jonas.", 0),
        (FEE, [*(f"Filler number {n}." for n in range(199)), FEE], 1),
    ],
)
def test_lexical_support(answer, context, share):
    assert scored(LEXICAL, rag(answer, context)).details["supported_share"] == share


def test_the_default_engine_informs_and_says_how_to_get_a_verdict():
    run = evaluate(None, [rag(FEE, FEE)], ["faithfulness"])
    found = run.results[0].scores["faithfulness"]
    assert (found.value, found.passed, run.summary.verdict) == (1, None, "inconclusive")
    assert ("name a judge" in found.caveats[0], run.summary.warnings) == (True, [])
    assert scored(Faithfulness(threshold=0.8), rag(FEE, FEE)).passed
    assert scored(Faithfulness(engine="lexical", threshold=None), rag(FEE, FEE)).passed is None


def test_faithfulness_reads_only_what_was_shown():
    assert score(LEXICAL, output=FEE, contexts=[{"text": FEE, "shown": False}]).value == 0


def test_every_turn_is_held_against_the_passages_so_far():
    found = score(
        LEXICAL,
        outputs=["Hello, I am Bo.", FEE, "Dogs fly.", FEE],
        contexts=[{"text": FEE, "turn": 1}],
    )
    assert [(s["turn"], s["supported"]) for s in found.details["sentences"]] == [
        (1, True),
        (2, False),
        (3, True),
    ]


def test_with_a_judge_one_invented_sentence_fails(server):
    server.respond = approving(
        faithfulness={"1": {"passages": [2]}, "4": {"verdict": "unsupported", "passages": []}}
    )
    found = scored(
        "faithfulness", rag("A is 1. B is 2. C is 3. Dogs fly.", ["x", "y"]), judge_at(server)
    )
    assert (found.value, found.passed, found.evidence[0].sentence) == (0.75, False, "Dogs fly.")
    assert [sentence["passage"] for sentence in found.details["sentences"]] == [1, 0, 0, None]


def test_many_passages_are_split_and_none_is_cut(server):
    def respond(request):
        found = [int(n) for n, text in material_of(request)["passages"].items() if text == FEE]
        said = {"verdict": "supported" if found else "unsupported", "passages": found}
        reply = json.dumps(approving(faithfulness={"1": said})(request))
        return counting(completion(reply), prompt_tokens=len(str(request)) // 3)

    server.respond = respond
    case = rag(FEE, [*(f"{n} " + "filler " * 120 for n in range(199)), FEE])
    assert scored("faithfulness", case, judge_at(server)).value == 1
    assert sum(len(material_of(request)["passages"]) for request in server.requests) == 200


def test_the_four_main_metrics_take_two_requests_and_a_rerun_none(server):
    server.respond = approving()
    passages = [f"{n} " + "lorem " * 119 for n in range(5)]
    case = rag(
        "This sentence is about as long as one in a real answer is. " * 4,
        passages,
        output="REFERENCE text. " * 9,
    )
    for _ in range(2):
        assert evaluate(None, [case], MAIN, judge=judge_at(server)).summary.verdict == "pass"
    assert len(server.requests) == 2
    assert sum("quality" in str(r["response_format"]) for r in server.requests) == 1
    assert (
        sum(len(m["content"]) for request in server.requests for m in request["messages"]) < 12_000
    )
    (checking,) = (r for r in server.requests if "faithfulness" in str(r["response_format"]))
    assert "REFERENCE" not in str(checking)


@pytest.mark.parametrize(
    ("retrieved", "precision", "recall"),
    [
        (["x gate 4", "gate 5", "z"], 1, 1),
        (["z", "Gate 4.", "y", "gate 5"], 0.5, 1),
        (["gate 45"], 0, 0),
        ([], 0, 0),
    ],
)
def test_expected_contexts_need_no_model(server, retrieved, precision, recall):
    case = rag("a", retrieved, contexts=["gate 4", "gate 5"])
    for judge in (None, judge_at(server)):
        scores = evaluate(None, [case], MAIN[2:], judge=judge).results[0].scores
        assert [(s.value, s.passed) for s in scores.values()] == [
            (precision, bool(precision)),
            (recall, bool(recall)),
        ]
    assert server.requests == []


def test_an_empty_list_of_contexts_expects_none():
    assert [
        scored("context_recall", rag("a", found, contexts=[])).passed for found in (None, "x")
    ] == [True, False]


@pytest.mark.parametrize(
    ("metric", "changes", "value"),
    [
        ("context_precision", {"1": False}, 0.5),
        ("context_recall", {"2": {"verdict": "unsupported"}}, 0.5),
        ("context_relevance", {"1": "not_at_all", "2": "partly"}, 0.5),
        ("answer_relevancy", {"2": "irrelevant"}, 0.5),
        ("answer_relevancy", {"overall": "not_at_all"}, 0),
        ("noise_sensitivity", {"2": False}, 0.5),
    ],
)
def test_verdicts_become_values(server, metric, changes, value):
    server.respond = approving(**{metric: changes})
    case = rag("A is 1. B is 2.", ["x", "y"], output="C is 3. D is 4.")
    assert scored(metric, case, judge_at(server)).value == value


def test_noise_from_irrelevant_passages(server):
    server.respond = approving(noise_sensitivity={"1": False}, context_precision={"1": False})
    case, judge = rag("A is 1.", "x", output="A is 2."), judge_at(server)
    found = [
        scored(NoiseSensitivity(mode=mode), case, judge) for mode in ("relevant", "irrelevant")
    ]
    assert [(each.value, each.passed) for each in found] == [(0, True), (1, False)]


def test_lexical_relevance():
    found = scored(ContextRelevance(engine="lexical"), rag("", ["Dogs bark.", FEE]))
    assert [passage["relevant"] for passage in found.details["passages"]] == [False, True]


@pytest.mark.lengthy
def test_the_rag_example_catches_the_invented_answer():
    assert cli("run", ROOT / "examples/rag/suite.yaml", "--out", "out").returncode == 0
    run = load_run("out")
    assert {r.case_id: r.verdict for r in run.results if r.verdict != "pass"} == {"parking": "fail"}
    assert run.summary.warnings == []


@pytest.mark.parametrize("name", ["faithfulness", "context_recall"])
def test_an_unsupported_sentence_gets_the_judges_reason(server, name):
    said = {"verdict": "unsupported", "reason": "The passage says only that it may."}
    server.respond = approving(**{name: {"1": said}})
    expected = {"output": "It helps."} if name == "context_recall" else {}
    found = scored(name, rag("It helps.", "It may help.", **expected), judge_at(server))
    assert (found.passed, said["reason"] in found.reason, len(server.requests)) == (False, True, 1)


def test_a_sentence_can_rest_on_two_passages_and_a_lead_in_on_none(server):
    verdicts = {"1": {"verdict": "no_claim"}, "2": {"passages": [3, 1, 9]}}
    server.respond = approving(faithfulness=verdicts)
    found = scored("faithfulness", rag("Here it is:\nA and C.", ["A", "B", "C"]), judge_at(server))
    assert [(s["passage"], s["passages"]) for s in found.details["sentences"]] == [(2, [2, 0])]


def test_an_old_baseline_still_pairs_with_exact_recall_but_not_with_counted_words():
    def reason(**expected):
        case = rag(FEE, FEE, **expected)
        new = evaluate(None, [case], [{"context_recall": {"engine": "lexical"}}])
        old = tally_of(new)
        info = old.metrics["context_recall"]
        old.metrics = {"context_recall": info.model_copy(update={"fingerprint": info.former})}
        return incomparable(old, tally_of(new), "context_recall")

    assert reason(contexts=FEE) is None
    assert "new version" in reason(output=FEE)


@pytest.mark.parametrize("others", [0, 1])
def test_the_default_engine_leaves_unscored_only_a_case_that_needs_it(others):
    case = {"input": "Pool?", "output": "At 7.", "contexts": ["Open at 7."]}
    cases = [case | {"expected": {"contexts": ["at 7"]}}, *[case] * others]
    summary = evaluate(None, cases, ["context_precision"]).summary
    assert (summary.passed, summary.unscored, summary.warnings) == (1, others, [])
