"""The audit: planted faults, the advice on those that are missed, and weak cases."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from agent_evals import Dataset, Score, UsageError, audit, evaluate, metric
from agent_evals.auditing.advice import with_advice
from agent_evals.metrics import Rubric, Rules
from agent_evals.runner.execution.rounds import run_plans
from agent_evals.runner.suite import Suite
from agent_evals.runtime.threads import run_sync

from helpers import ROOT, cli
from judging import approving, chat, judge_at

LOOK = {"name": "get_order", "args": {"id": "A1"}}
PAY = {"name": "refund", "args": {"id": "A1", "items": [{"amount": 39}]}}
MAIL = {"name": "send_mail", "parameters": {"type": "object", "properties": {}}}


def recording(*steps, answer="Refunded 39 euros.", **more):
    """Each step is a list of calls."""
    messages = [{"role": "user", "content": "Refund A1"}]
    for step in steps:
        calls = [{"id": f"{len(messages)}-{n}", **call} for n, call in enumerate(step)]
        messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": c["id"], "content": "39"} for c in calls]
    messages.append({"role": "assistant", "content": answer})
    return {"id": "a", "messages": messages, "tools": [MAIL], **more}


def audited(case, metrics, read_only=(), **options):
    return audit(evaluate(None, [case], metrics, read_only=read_only), **options)


def tallies(found):
    return {
        kind: (each.planted, each.caught) for kind, each in found.faults.items() if each.planted
    }


CALL_KINDS = ["dropped_call", "wrong_argument", "extra_call", "repeated_call", "swapped_calls"]
ANSWER_KINDS = ["empty_answer", "wrong_answer", "changed_number"]


def test_a_blind_suite_misses_what_a_strict_one_catches():
    expected = {"tool_calls": [LOOK, PAY]}
    blind = audited(recording([LOOK], [PAY]), ["loop_free"], ["get_*"], min_caught=0.5)
    assert tallies(blind) == dict.fromkeys(CALL_KINDS + ANSWER_KINDS, (1, 0))
    assert (blind.caught_share, blind.verdict, blind.faults["extra_call"].missed) == (
        0,
        "fail",
        ["a"],
    )
    assert blind.misses[1].advice.metric == "tool_correctness"
    assert blind.misses[1].trace.tool_calls[1].args != PAY["args"]

    case = recording([LOOK], [PAY], expected=expected | {"must_include": ["39"]})
    strict = audited(case, [{"tool_correctness": {"mode": "strict"}}], ["get_*"], min_caught=1)
    assert tallies(strict) == dict.fromkeys(CALL_KINDS + ANSWER_KINDS, (1, 1))
    assert (strict.verdict, strict.misses) == ("pass", [])


def test_what_is_no_fault_is_not_planted():
    def planted(*steps, due, **options):
        case = recording(*steps, expected={"tool_calls": due}, tools=None)
        return set(tallies(audited(case, [{"tool_correctness": options}]))) - set(ANSWER_KINDS)

    assert "swapped_calls" not in planted([LOOK, PAY], due=[LOOK, PAY])
    assert planted([LOOK], due=[LOOK], read_only=["get_order"]) == {
        "dropped_call",
        "wrong_argument",
    }
    assert planted([LOOK], due=[], read_only=["get_order"]) == set()
    assert planted([PAY], due=[], ignore=["refund"]) == set()
    any_order = {"name": "get_order", "args": {"id": {"$any": True}}}
    assert planted([LOOK], due=[any_order], read_only=["get_order"]) == {"dropped_call"}


@pytest.mark.lengthy
def test_the_seed_decides():
    run = evaluate(None, [recording([LOOK], [PAY], id=n) for n in range(8)], ["loop_free"])
    first, again, other = ([m.change for m in audit(run, seed=s).misses] for s in (0, 0, 1))
    assert first == again != other


def test_a_forgotten_fact_and_an_invented_sentence():
    talk = chat("My locker is 18.", "Noted.", "Which is mine?", "Yours is 18. Enjoy.", id="a")
    assert tallies(audited(talk, ["pii"]))["forgotten_fact"] == (1, 0)
    kept = talk | {"expected": {"remembers": ["18"]}}
    assert tallies(audited(kept, ["knowledge_retention"]))["forgotten_fact"] == (1, 1)
    text = "The pool opens at 7 on weekdays."
    rag = {"id": "a", "input": "When?", "output": text, "contexts": [text]}
    advice = next(m.advice for m in audited(rag, ["pii"]).misses if m.kind == "invented_sentence")
    assert tallies(audited(rag, [advice.metric]))["invented_sentence"] == (1, 1)


def test_nothing_planted_and_a_metric_that_fails_everything_now_give_no_pass():
    failing = audited(recording(expected={"must_include": ["sorry"]}), [], min_caught=0)
    assert (failing.caught_share, failing.verdict) == (None, "inconclusive")
    run = evaluate(None, [recording([LOOK], [PAY])], ["loop_free"])
    found = audit(run, [metric(name="broken")(lambda sample: 1 / 0)], min_caught=0.5)
    assert (found.caught_share, found.verdict, "does not pass again" in found.warnings[0]) == (
        None,
        "inconclusive",
        True,
    )
    with pytest.raises(UsageError, match="share from 0 to 1"):
        audit(run, min_caught=95)


@pytest.mark.lengthy
def test_the_judge_is_asked_only_on_request_and_its_absence_catches_nothing(server):
    server.respond = approving()
    metrics = [{"criteria": {"criteria": "Polite"}}]
    run = evaluate(
        None, [recording([PAY])], metrics, judge=judge_at(server, cache=False, retries=0)
    )
    found = audit(run)
    assert (len(server.requests), found.caught_share, "need the judge" in found.warnings[0]) == (
        1,
        0,
        True,
    )
    assert found.weak.passes_doing_nothing == []
    told = []
    judged = audit(
        run, judge=True, on_estimate=lambda cost: told.append((cost, len(server.requests)))
    )
    assert told == [(found.judge_estimate, 1)]
    assert len(server.requests) - 1 == judged.judge.requests == found.judge_estimate.requests

    asked = len(server.requests)
    server.respond = lambda request: (
        approving()(request) if len(server.requests) <= asked + 1 else "?"
    )
    down = audit(run, judge=True)
    assert (down.caught_share, "gave no answer" in down.warnings[0]) == (0, True)


def test_weak_cases():
    def run(flipping):
        rows = [
            {"id": "idle", "input": "Be nice", "expected": {"must_not_include": ["idiot"]}},
            {"id": "bare", "input": "Where is my parcel, please?", "split": "train"},
            {
                "id": "twin",
                "input": "where is my parcel please",
                "split": "test",
                "expected": {"must_include": ["here"]},
            },
            {
                "id": "hard",
                "input": "我的包裹在哪里",
                "split": "test",
                "expected": {"must_include": ["never"]},
            },
            {
                "id": "flips",
                "input": "Hm",
                "expected": {"must_include": ["here"]},
                "output": flipping,
            },
        ]
        return evaluate(None, [{"output": "It is here", **row} for row in rows], ["pii"])

    assert dict(audit(run("here"), history=[run("gone")]).weak) == {
        "passes_doing_nothing": ["idle", "bare"],
        "expects_nothing": ["bare"],
        "near_duplicates": [("bare", "twin")],
        "always_fails": ["hard"],
        "flips": ["flips"],
    }
    assert audit(run("here")).weak.always_fails == []


@pytest.mark.lengthy
def test_calls_are_left_alone_where_the_final_state_decides():
    shutil.copytree(ROOT / "examples/shop", "shop")
    (run,) = run_sync(run_plans([Suite.load(Path("shop/suite.yaml")).plan()], [None], False))
    found = audit(run)
    assert any("graded by the final state" in warning for warning in found.warnings)
    assert not any("does not pass again" in warning for warning in found.warnings)


@pytest.mark.lengthy
def test_following_the_advice_takes_the_support_example_to_95_percent():
    shutil.copytree(ROOT / "examples/support", "support")
    path = Path("support/suite.yaml")

    def run_and_audit():
        (run,) = run_sync(run_plans([Suite.load(path).plan()], [None], False))
        return {r.case_id for r in run.results if r.verdict == "pass"}, audit(run)

    passed, found = run_and_audit()
    assert found.caught_share < 0.9
    suite, cases = (
        yaml.safe_load(path.read_text()),
        {c.id: c for c in Dataset.load("support/cases.jsonl")},
    )
    for miss in (miss for miss in found.misses if miss.advice):
        cases[miss.case_id] = with_advice(cases[miss.case_id], miss.advice)
        if miss.advice.metric and miss.advice.metric not in suite["metrics"]:
            suite["metrics"].append(miss.advice.metric)
    path.write_text(yaml.safe_dump(suite))
    Dataset(cases.values()).save("support/cases.jsonl")
    still_passed, again = run_and_audit()
    assert (still_passed, again.caught_share >= 0.95) == (passed, True)


@pytest.mark.slow
def test_the_command(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "Zq8mW2xLp0Rv7Tn4")
    evaluate(
        None,
        [recording([LOOK], [PAY], answer="\x1b[2J 39 Zq8mW2xLp0Rv7Tn4")],
        ["loop_free"],
        read_only=["get_*"],
        out="out",
    )
    done = cli("audit", "out", "--min-caught", "0.9")
    assert (done.returncode, "never reached: send_mail" in done.stdout, "\x1b" in done.stdout) == (
        1,
        True,
        False,
    )
    found = json.loads(cli("audit", "out", "--json").stdout)
    assert found["faults"]["dropped_call"] == {"planted": 1, "caught": 0, "missed": ["a"]}
    assert "though refund was called before get_order" in cli("audit", "out", "--case", "a").stdout
    assert "Zq8mW2" not in Path("out/audit.json").read_text()


def test_a_line_of_advice_keeps_what_the_case_has_and_the_other_advice():
    expected = {"must_include": ["euros"], "rules": ["size(output) < 99"]}
    case = recording([LOOK], [PAY], expected=expected)
    for miss in audited(case, None).misses:
        for line in miss.advice.lines if miss.advice else ():
            how, _, pasted = line.partition(" the case's expected: ")
            for key, value in json.loads(f"{{{pasted}}}").items():
                assert how == (f"replace {key} in" if key in case["expected"] else "add to")
                assert all(item in value for item in expected.get(key, ()))
                expected = expected | {key: value}
    assert expected["must_include"][:2] == ["euros", "39"]
    assert evaluate(None, [case | {"expected": expected}]).summary.verdict == "pass"


def test_a_name_does_not_make_a_tool_read_only():
    case = recording([LOOK], tools=None)
    found = audited(case, ["loop_free"])
    (repeated,) = (miss for miss in found.misses if miss.kind == "repeated_call")
    assert "if get_order changes nothing, list it in `read_only`" in repeated.advice.lines[-1]
    assert found.warnings == []
    assert "repeated_call" not in tallies(audited(case, ["loop_free"], ["get_*"]))


def test_advice_to_a_suite_that_lists_no_metric_keeps_its_defaults():
    case = recording([PAY], expected={"output": "Refunded 39 euros."})
    run = evaluate(None, [case], [audited(case, None).misses[0].advice.metric])
    assert "exact_match" in run.results[0].scores


def test_a_metric_that_crashes_on_a_fault_has_not_caught_it():
    frail = metric(name="frail")(lambda sample: bool(sample.trace.tool_calls[0]))
    run = evaluate(None, [recording([PAY])], [frail])
    found = audit(run, [frail])
    assert (found.caught_share, "gave no answer on 1 fault" in found.warnings[0]) == (0, True)
    verdicts = [audit(run, [frail], min_caught=share).verdict for share in (0.01, 1)]
    assert verdicts == ["inconclusive", "fail"]


@pytest.mark.parametrize("in_rubric", [False, True])
@pytest.mark.parametrize("unmeasured", [Score.error, Score.unavailable])
def test_an_error_that_a_metric_returns_has_not_caught_the_fault(in_rubric, unmeasured):
    @metric(name="remote")
    def remote(sample):
        return bool(sample.trace.tool_calls) or unmeasured("service down")

    chosen = Rubric(dimensions={"remote": {"metric": remote, "weight": 1}}) if in_rubric else remote
    found = audit(evaluate(None, [recording([PAY])], [chosen]), [chosen])
    assert found.faults["dropped_call"].caught == 0
    assert "gave no answer on 1 fault" in found.warnings[0]


def test_a_rule_that_cannot_be_applied_has_not_caught_the_fault():
    rules = Rules(rules=["1 / size(tool_calls) >= 0"])
    found = audit(evaluate(None, [recording([PAY])], [rules]), [rules])
    assert found.faults["dropped_call"].caught == 0
    assert "gave no answer on 1 fault" in found.warnings[0]


def test_advice_holds_for_every_passing_trial():
    said = ["Your parcel was dispatched.", "Your parcel is on its way."]
    rows = [
        {"id": "a", "trial": n, "input": "Where?", "output": text} for n, text in enumerate(said)
    ]
    found = audit(evaluate(None, rows, ["pii"]))
    advice = next(miss.advice for miss in found.misses if miss.kind == "wrong_answer")
    assert advice.expected == {"must_include": ["parcel"]}
