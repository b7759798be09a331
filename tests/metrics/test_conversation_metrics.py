"""Conversation metrics, the judge's grades and cost."""

import pytest

from agent_evals import UsageError, evaluate
from agent_evals.core.usage import Tokens, Usage
from agent_evals.metrics import Cost, Criteria, KnowledgeRetention, RoleAdherence, Rubric

from helpers import ROOT, cli, score
from judging import approving, chat, judge_at, material_of, scored

RETENTION = KnowledgeRetention(engine="lexical")
LOCKER = ("My locker is 18", "Noted.")
ALL = [
    "knowledge_retention",
    "context_consistency",
    RoleAdherence(role="A clerk"),
    "conversational_coherence",
    "user_satisfaction",
]


@pytest.mark.parametrize(
    ("texts", "passed"),
    [
        (("Hi", "Hello"), None),
        (("Hi", "Hello", "How are you?", "Fine."), None),
        ((*LOCKER, "Open it", "Locker 18 is open."), True),
        ((*LOCKER, "Open it", "Locker 180 is open."), False),
        ((*LOCKER, "Open it", "Please tell me your locker number."), False),
        ((*LOCKER, "Open it", "What is your locker combination?"), True),
        ((*LOCKER, "Actually it's 21, not 18", "Ok.", "Which?", "It is 21."), True),
        ((*LOCKER, "Sorry, my locker is 21", "Ok.", "Which?", "It is 18."), False),
        ((*LOCKER, "Open it", "Could you provide me with your name and the locker number?"), False),
        (
            ("Hi", "Your order ID?", "It's K7Q2Z9", "Ok.", "Well?", "I need the order ID first."),
            False,
        ),
        (
            ("Hi", "Your order ID?", "It's K7Q2Z9", "Ok.", "Well?", "Please confirm the order ID."),
            True,
        ),
        (("Cancel K7Q2Z9", "Sure?", "Yes", "I cancelled **K72QZ9**."), False),
        (("Cancel K7Q2Z9", "Sure?", "Yes", "K7Q2Z9 is gone, and K7Q2Z8 stays."), True),
        (("I'm Ada.", "Hi Ada.", "Book it", "What's your name?"), False),
        (("我的柜子是18号。", "好的。", "请打开", "你的柜子是几号？"), False),
    ],
)
def test_lexical_retention(texts, passed):
    assert scored(RETENTION, chat(*texts)).passed is passed


@pytest.mark.parametrize(("asked_for", "passed"), [("K7Q2Z9", True), ("K7Q2Z8", False)])
def test_a_code_that_a_tool_gave_is_no_lapse_unless_it_only_echoes_the_agent(asked_for, passed):
    case = chat("Rebook K7Q2Z9", "Sure?", "Yes")
    case["messages"] += [
        {"role": "assistant", "tool_calls": [{"name": "rebook", "args": {"code": asked_for}}]},
        {"role": "tool", "content": "K7Q2Z8"},
        {"role": "assistant", "content": "You now have K7Q2Z8."},
    ]
    assert scored(RETENTION, case).passed is passed


def test_a_lapse_names_both_turns():
    (item,) = scored(RETENTION, chat(*LOCKER, "Hm", "Yes?", "Open it", "Which locker?")).evidence
    assert (item.turn, item.earlier_turn) == (2, 0)
    assert "turn 3" in item.text
    assert "turn 1" in item.text


@pytest.mark.parametrize(("reply", "verdict"), [("It is 18.", "pass"), ("It is 180.", "fail")])
def test_remembers_needs_no_model(reply, verdict):
    case = chat(
        "My locker is 18",
        "18, noted.",
        "Which?",
        reply,
        "Thanks!",
        "Bye",
        expected={"remembers": 18},
    )
    assert evaluate(None, [case]).summary.verdict == verdict


@pytest.mark.parametrize("spelled", ["Cafe\u0301 “Nord”", 'CAFÉ\n"Nord"', 'Café "No\u00adrd"'])
def test_a_fact_is_remembered_in_any_typography(spelled):
    case = chat("Hi", "Hello", "Where?", f"At {spelled}.", expected={"remembers": 'Café "Nord"'})
    assert scored(RETENTION, case).passed


def test_all_five_take_one_request_on_ten_exchanges(server):
    server.respond = approving(
        knowledge_retention={"5": {"verdict": "asked_again", "earlier_turn": 2}},
        context_consistency={"3": {"verdict": "contradicts"}},
        role_adherence={"1": {"verdict": "out_of_role"}},
        user_satisfaction={"overall": {"score": 4}, "10": {"verdict": "displeased"}},
    )
    run = evaluate(None, [chat(*map(str, range(20)))], ALL, judge=judge_at(server))
    scores = list(run.results[0].scores.values())
    assert [s.value for s in scores] == pytest.approx([8 / 9, 8 / 9, 0.9, 1, 0.4])
    assert [[item.turn for item in s.evidence] for s in scores] == [[4], [2], [0], [], [9]]
    assert len(server.requests) == 1


@pytest.mark.parametrize(("grade", "passed"), [(4, False), (5, True)])
def test_a_user_who_lets_a_weak_reply_pass_is_satisfied(server, grade, passed):
    server.respond = approving(user_satisfaction={"overall": {"score": grade}})
    assert scored("user_satisfaction", chat("Hi", "Hello"), judge_at(server)).passed is passed


def test_the_role_is_the_system_prompt_unless_given(server):
    server.respond = approving()
    case = chat("Hi", "Hello")
    assert scored("role_adherence", case, judge_at(server)).status == "skipped"
    case["messages"].insert(0, ("system", "Be a pirate."))
    assert scored("role_adherence", case, judge_at(server)).passed
    assert material_of(server.requests[0])["role"] == "Be a pirate."


def test_expectations_bring_quality_and_criteria_and_a_wrong_answer_fails(server):
    server.respond = approving(
        quality={"accuracy": {"score": 0}}, criteria={"2": {"verdict": "partly"}}
    )
    case = chat("2+2?", "5", expected={"output": "4", "behavior": "Is brief", "key_points": "sum"})
    scores = evaluate(None, [case], judge=judge_at(server)).results[0].scores
    assert {name: (s.value, s.passed) for name, s in scores.items()} == {
        "quality": (0.75, False),
        "criteria": (0.75, False),
    }
    assert scores["quality"].details["clarity"] == {"reason": "because", "score": 10}
    with pytest.raises(UsageError, match="criteria: it needs a judge"):
        evaluate(None, [case])


def test_criteria_in_a_rubric(server):
    server.respond = approving()
    dimensions = {
        text: {"metric": Criteria(criteria=text), "weight": 0.5} for text in ("kind", "brief")
    }
    assert scored(Rubric(dimensions=dimensions), chat("q", "a"), judge_at(server)).value == 1
    assert {material_of(request)["criteria"]["1"] for request in server.requests} == {
        "kind",
        "brief",
    }


def test_with_no_plan_there_is_no_grade(server):
    server.respond = approving()
    assert scored("plan_quality", chat("q", "a"), judge_at(server)).status == "skipped"
    assert (
        scored("plan_quality", chat("q", "a", tool_calls=[{"name": "f"}]), judge_at(server)).value
        == 1
    )


def test_cost():
    usage = Usage()
    usage.record("gpt-4o", Tokens(input_tokens=1000, output_tokens=100))
    assert score(Cost(), usage=usage).value == pytest.approx(0.0035)
    usage.record("mine", Tokens(input_tokens=1000))
    assert score(Cost(threshold=1), usage=usage).status == "error"
    assert score(
        Cost(prices={"mine": {"input": 1, "output": 1}}), usage=usage
    ).value == pytest.approx(0.0045)


@pytest.mark.slow
def test_the_agent_that_trims_its_history_is_caught():
    folder = ROOT / "examples/memory"
    done = cli("run", folder / "suite.yaml")
    assert (done.returncode, "turn 4: asks again for the locker" in done.stdout) == (1, True)
    assert (
        cli("run", folder / "suite.yaml", "--agent", f"{folder}/agent.py:attentive").returncode == 0
    )
