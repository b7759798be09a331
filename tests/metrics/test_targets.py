"""A metric with `target` reads a file, a tool's argument or a part of the state."""

import json
import shutil
from typing import Annotated, Any

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import MessagesState
from langgraph.types import Command
from pydantic import BaseModel

from agent_evals import (
    Metric,
    UsageError,
    assert_passes,
    audit,
    capture,
    diagnose,
    evaluate,
    load_run,
    metric,
    rescore,
)
from agent_evals.diagnosis.suspects import examine
from agent_evals.metrics import Excludes, Length
from agent_evals.monitor import Monitor

from graph_server import serving
from graphs import line, react
from helpers import ROOT, call, score
from judging import approving, judge_at, material_of

FILE = {"file": "/report.md"}
BODY = {"tool": "send_email", "argument": "body"}
POOL = "The pool opens at seven."


class State(MessagesState):
    files: dict[str, Any]
    draft: dict[str, Any]


def writer(**values):
    def write(state):
        return {"messages": [AIMessage("Done")], **values}

    return line(write, state=State)


def report(text):
    return writer(files={"/report.md": {"content": text}, "/notes.md": "private notes"})


def result_of(agent, *metrics, case=None, **options):
    return evaluate(agent, [{"input": "Write it", **(case or {})}], metrics, **options).results[0]


def only(result):
    (found,) = result.scores.values()
    return found


def banning(target, phrase="guarantee"):
    return {"excludes": {"phrases": [phrase], "target": target}}


def email(body, **more):
    return call("send_email", body=body, **more)


@pytest.mark.parametrize(
    "held", ["We Guarantee it", {"content": "We Guarantee it"}, {"content": ["We Guarantee", "it"]}]
)
def test_a_file_is_read_however_it_is_kept(held):
    found = only(result_of(writer(files={"report.md": held}), banning(FILE)))
    (item,) = found.evidence
    assert (found.passed, item.target, item.start, item.end) == (False, "/report.md", 3, 12)
    assert found.reason.startswith("/report.md: ")


def test_capture_keeps_the_targets_that_it_is_given():
    agent = report("We guarantee it")
    trace = capture(agent, "Write it", targets=[FILE])
    assert_passes(trace, [banning(FILE, "refund")])
    with pytest.raises(AssertionError, match="guarantee"):
        assert_passes(trace, [banning(FILE)])
    with pytest.raises(AssertionError, match="not stored"):
        assert_passes(capture(agent, "Write it"), [banning(FILE, "refund")])
    with pytest.raises(UsageError, match="file: PATH"):
        capture(agent, "Write it", targets=["/report.md"])


@pytest.mark.parametrize(
    ("path", "length"), [("draft.title", 5), ("draft.tags.-1", 2), ("draft.tags", 10)]
)
def test_a_path_in_the_state_is_read(path, length):
    agent = writer(draft={"title": "Hello", "tags": ["a", "bc"]})
    found = only(result_of(agent, {"length": {"max": 20, "target": {"state": path}}}))
    assert (found.passed, found.details["length"]) == (True, length)


@pytest.mark.parametrize("agent", [writer(), writer(files={"/other.md": "x"}), report(" ")])
def test_what_was_not_produced_fails_a_requirement_and_meets_a_prohibition(agent):
    scores = result_of(agent, {"length": {"max": 9, "target": FILE}}, banning(FILE)).scores
    assert (scores["length"].passed, scores["excludes"].passed) == (False, True)
    assert "did not produce /report.md" in scores["length"].reason


def test_a_file_that_the_case_gave_is_not_the_agents_work_but_must_not_stay_wrong():
    case = {"given": {"state": {"files": {"/report.md": "We guarantee it"}}}}
    result = result_of(writer(), {"length": {"min": 1, "target": FILE}}, banning(FILE), case=case)
    assert [each.passed for each in result.scores.values()] == [False, False]


def test_a_binary_file_gets_no_verdict():
    agent = writer(files={"/report.md": {"content": "AAAA", "encoding": "base64"}})
    assert result_of(agent, banning(FILE)).verdict == "unscored"


def test_a_file_that_was_written_outside_the_state_gets_no_verdict():
    stored = [{"target": "/report.md"}]
    wrote = call("write_file", file_path="/report.md", content="We guarantee it")
    found = score(Excludes(phrases=["guarantee"], target=FILE), None, wrote, targets=stored)
    assert (found.status, "state does not hold it" in found.reason) == ("error", True)


def test_a_target_is_read_although_the_reply_is_empty():
    agent = writer(messages=[AIMessage("")], draft={"title": "Hi"})
    length = {"length": {"max": 9, "target": {"state": "draft.title"}}}
    assert result_of(agent, length).verdict == "pass"


def test_every_call_is_read_and_the_evidence_names_the_one_at_fault():
    calls = email("Hello"), call("search", body="guarantee"), email("I guarantee it")
    found = score(Excludes(phrases=["guarantee"], target=BODY), None, *calls, output="guarantee")
    assert [(e.call, e.start, e.forbidden) for e in found.evidence] == [(2, 2, True)]


def test_a_failed_call_breaks_a_prohibition_and_meets_no_requirement():
    failed, short = email("I guarantee it", status="error"), Length(max=5, target=BODY)
    assert score(Excludes(phrases=["guarantee"], target=BODY), None, failed).passed is False
    assert score(Length(min=1, target=BODY), None, failed).passed is False
    assert score(short, None, failed, email("Hi")).passed is True
    assert score(short, None, email("Hi"), email(None)).passed is False


@pytest.mark.parametrize(
    ("calls", "more", "reason"),
    [
        ([call("send_email", text="guarantee")], {}, "unknown argument 'body'"),
        ([call("send_emails", body="guarantee")], {}, "did you mean 'send_emails'"),
        ([], {"gaps": [{"reason": "unseen", "hides": ["calls"]}]}, "unseen"),
        ([email("Hi")], {"gaps": [{"reason": "unseen", "hides": ["calls"]}]}, "unseen"),
        ([], {"status": "timeout"}, "timeout"),
    ],
)
def test_a_prohibition_is_not_met_by_what_was_not_seen(calls, more, reason):
    found = score(Excludes(phrases=["guarantee"], target=BODY), None, *calls, **more)
    assert (found.status, reason in found.reason) == ("error", True)


@pytest.mark.parametrize(
    ("path", "verdict"),
    [
        ("draft.title", "fail"),
        ("draft.parts", "fail"),
        ("draft.parts.0.text", "fail"),
        ("draft.titel", "unscored"),
        ("draft.parts.text", "unscored"),
        ("draft.title.text", "unscored"),
        ("draft.footer", "pass"),
        ("draft.parts.3.text", "pass"),
        ("draft.notes.text", "pass"),
    ],
)
def test_a_mistaken_path_in_the_state_meets_no_prohibition(path, verdict):
    draft = {"title": "A guarantee", "parts": [{"text": "A guarantee"}], "notes": None}
    assert result_of(writer(draft=draft), banning({"state": path})).verdict == verdict


class Letter(BaseModel):
    body: str
    footer: str = ""


@pytest.mark.parametrize(
    ("path", "passed"),
    [
        ("letters.0.body", False),
        ("letters.0.text", None),
        ("letters.body", None),
        ("letters.0.footer", True),
        ("letters.1.body", True),
    ],
)
def test_a_mistaken_path_in_an_argument_meets_no_prohibition(path, passed):
    @tool
    def post(letters: list[Letter]) -> str:
        """Post letters."""
        return "sent"

    check = Excludes(phrases=["guarantee"], target={"tool": "post", "argument": path})
    posted = call("post", letters=[{"body": "A guarantee"}])
    tools = {"post": post.tool_call_schema.model_json_schema()}
    assert score(check, None, posted, tools=tools).passed is passed
    if passed is None:
        assert score(check, None, posted).passed is None


def test_a_gap_in_the_chat_does_not_touch_a_target():
    gaps = [{"reason": "unseen", "hides": ["replies", "answer"]}]
    assert score(Length(max=5, target=BODY), None, email("Hi"), gaps=gaps).passed is True


def talk(*replies):
    said = iter(replies)
    return line(lambda state: {"messages": next(said)})


def test_the_answer_is_the_last_reply_alone():
    case = {"turns": ["a", "b"], "expected": {"must_include": ["seven"]}}
    for target, verdict in ((None, "pass"), ("answer", "fail")):
        agent = talk([AIMessage("At seven")], [AIMessage("Bye")])
        run = evaluate(agent, [case], [{"includes": {"target": target}}])
        assert run.results[0].verdict == verdict


def test_a_call_in_an_early_turn_is_read():
    @tool
    def send_email(body: str) -> str:
        """Send an e-mail."""
        return "sent"

    sending = AIMessage("", tool_calls=[{"name": "send_email", "args": {"body": "Hi"}, "id": "1"}])
    replies = iter([sending, AIMessage("Sent"), AIMessage("Bye")])
    agent = react(lambda state: {"messages": [next(replies)]}, [send_email])
    run = evaluate(agent, [{"turns": ["a", "b"]}], [Length(max=2, target=BODY)])
    assert run.results[0].verdict == "pass"


def test_a_forbidden_phrase_is_still_looked_for_in_the_reply():
    case = {"expected": {"must_not_include": ["Done"]}}
    assert result_of(report("Fine"), banning(FILE), case=case).verdict == "fail"


def test_a_users_own_metric_gets_the_target_as_the_output():
    @metric(target=FILE)
    def is_titled(sample):
        return sample.trace.output.startswith("# ") and len(sample.trace.replies) == 1

    assert result_of(report("# Pool"), is_titled).verdict == "pass"
    assert result_of(report("Pool"), is_titled).verdict == "fail"
    assert result_of(report(""), is_titled).verdict == "fail"


def test_a_users_class_keeps_a_parameter_of_its_own_named_target():
    class Says(Metric):
        target: str

        def score(self, sample):
            return sample.trace.output == self.target

    assert result_of(writer(), Says(target="Done")).verdict == "pass"


def test_a_rubric_passes_its_target_on():
    parts = {"long": {"length": {"min": 9}}, "brief": {"steps": {"threshold": 5}}}
    dimensions = {name: {"metric": part, "weight": 0.5} for name, part in parts.items()}
    rubric = {"rubric": {"dimensions": dimensions, "target": FILE}}
    assert result_of(report(POOL), rubric).verdict == "pass"


def test_one_metric_is_named_apart_for_each_target():
    names = result_of(report(POOL), banning(FILE), banning("answer")).scores
    assert list(names) == ["excludes_report_md", "excludes_answer"]


def test_only_targets_in_use_are_stored_and_rescored():
    run = evaluate(report(POOL), [{"input": "Write it"}], [banning(FILE)])
    assert "private notes" not in (run.path / "results.jsonl").read_text()
    assert rescore(run.path).summary.verdict == "pass"
    assert rescore(run.path, [banning(FILE, "pool")]).summary.verdict == "fail"
    (unstored,) = rescore(run.path, [banning({"file": "/notes.md"})]).results
    assert (unstored.verdict, "was not stored" in only(unstored).reason) == ("unscored", True)


def test_a_stored_target_is_masked_and_its_evidence_still_points_right():
    key = "sk-proj-" + "a1B2c3D4e5F6g7H8" * 3
    run = evaluate(report(f"Use {key}. We guarantee it."), [{"input": "Go"}], [banning(FILE)])
    (result,) = load_run(run.path).results
    text, (item,) = result.trace.targets[0].text, only(result).evidence
    assert (key in text, text[item.start : item.end]) == (False, "guarantee")
    assert rescore(run.path, [banning(FILE, "a1B2")]).results[0].verdict == "unscored"


@pytest.mark.parametrize(
    ("agent", "spec", "message"),
    [
        (writer(), {"steps": {"target": FILE}}, "takes no `target`"),
        (writer(), banning("/report.md"), "write `answer`"),
        (writer(), banning({"tool": "send_email"}), "write `answer`"),
        (writer(), banning({"fil": "a"}), "did you mean 'file'"),
        (writer(), banning({"state": "drafts.title"}), "did you mean 'draft'"),
        (writer(), banning({"file": "/*.md"}), "only `tool` takes a glob"),
        (writer(), banning({"state": "draft.*.text"}), "only `tool` takes a glob"),
        (talk(), banning(FILE), "unknown state key 'files'"),
        (str.upper, banning(FILE), "needs a graph"),
    ],
)
def test_a_target_that_cannot_be_read_is_refused(agent, spec, message):
    with pytest.raises(UsageError, match=message):
        result_of(agent, spec)


def test_the_state_cannot_be_checked_in_an_early_turn():
    case = {"turns": [{"input": "a", "expected": {"must_include": ["x"]}}, "b"]}
    with pytest.raises(UsageError, match="after the last turn"):
        evaluate(writer(), [case], [{"includes": {"target": FILE}}])


def test_four_rag_metrics_on_a_target_take_two_requests(server):
    server.respond = approving()
    case = {"input": "When?", "output": "Done", "contexts": [POOL], "expected": {"output": POOL}}
    case["tool_calls"] = [{"name": "send_email", "args": {"body": "At seven."}, "result": "sent"}]
    metrics = [{name: {"target": BODY}} for name in ("faithfulness", "answer_relevancy")]
    metrics += ["context_precision", "context_recall"]
    run = evaluate(None, [case], metrics, judge=judge_at(server), ignore_expected=["output"])
    assert (run.summary.verdict, len(server.requests)) == ("pass", 2)
    assert {"1": "At seven."} in [material_of(each).get("answer") for each in server.requests]


def drafting(text):
    """An agent that writes the text to a file with a tool, and then says that it is done."""

    @tool
    def write_file(path: str, content: str, call_id: Annotated[str, InjectedToolCallId]):
        """Write a file."""
        result = ToolMessage("written", tool_call_id=call_id)
        return Command(update={"files": {path: content}, "messages": [result]})

    def think(state):
        made = {"name": "write_file", "args": {"path": "/report.md", "content": text}, "id": "1"}
        is_done = state["messages"][-1].type == "tool"
        return {"messages": [AIMessage("Done") if is_done else AIMessage("", tool_calls=[made])]}

    return react(think, [write_file], State)


@pytest.mark.parametrize("target", [FILE, {"tool": "write_file", "argument": "content"}])
def test_the_audit_plants_faults_in_the_target_and_advises_on_it(target):
    agent = drafting("The pool opens at 7.")
    found = audit(evaluate(agent, [{"input": "Go"}], [{"length": {"min": 1, "target": target}}]))
    assert (found.faults["empty_answer"].planted, found.faults["empty_answer"].caught) == (1, 1)
    (miss,) = (each for each in found.misses if each.kind == "changed_number")
    assert miss.change.endswith("says 8 in place of 7") and "answer" not in miss.change
    assert miss.advice.metric == {"includes": {"target": target}}


def test_diagnosis_blames_the_step_that_wrote_the_target():
    found = diagnose(evaluate(drafting("We guarantee it"), [{"input": "Go"}], [banning(FILE)]))
    (cause,) = found.causes
    assert (cause.kind, "/report.md says something" in cause.title) == ("answer", True)
    assert examine(result_of(drafting("We guarantee it"), banning(FILE))).suspects[0].step == 0


def test_diagnosis_names_a_target_that_is_missing():
    run = evaluate(writer(), [{"input": "Go"}], [{"length": {"min": 1, "target": FILE}}])
    assert "/report.md is missing" in diagnose(run).causes[0].title


def test_the_monitor_reads_a_target():
    alerts = []
    with Monitor([banning(FILE)], sample_rate=1, alerts=alerts.append) as monitor:
        for text in (POOL, "We guarantee it"):
            monitor.wrap(report(text)).invoke({"messages": ["Go"]})
    (alert,) = alerts
    assert '/report.md: a reply says "guarantee"' in alert.message


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ragas.faithfulness", "deepeval.faithfulness"])
def test_a_bridged_metric_gets_the_target(server, name):
    pytest.importorskip(name.partition(".")[0])
    server.respond = approving()
    case = {"input": "When?", "output": "Finished now", "contexts": [POOL]}
    case["tool_calls"] = [{"name": "send_email", "args": {"body": "At dawn."}, "result": "sent"}]
    run = evaluate(None, [case], [{name: {"target": BODY}}], judge=judge_at(server))
    assert "At dawn." in str(server.requests) and "Finished now" not in str(server.requests)
    assert run.header.suite["metrics"][0][name]["target"] == BODY


@pytest.mark.slow
def test_the_research_example_is_graded_through_a_server(tmp_path):
    pytest.importorskip("deepagents")
    shutil.copytree(ROOT / "examples/research", tmp_path, dirs_exist_ok=True)
    project = {"dependencies": ["."], "graphs": {"research": "./agent.py:graph"}}
    (tmp_path / "langgraph.json").write_text(json.dumps(project))
    citations = {"citations": {"target": {"file": "/final_report.md"}, "engine": "lexical"}}
    with serving(tmp_path) as url:
        found = only(result_of({"url": url, "graph": "research"}, citations))
    assert (found.value, [item.fault for item in found.evidence]) == (0.5, ["unsupported"])
