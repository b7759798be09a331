"""A case that starts from earlier turns: the agent gets them, and only what follows is scored."""

import operator
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, message_to_dict
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from typing_extensions import TypedDict

from agent_evals import Case, Dataset, UsageError, evaluate
from agent_evals.adapters import LangGraphAgent
from agent_evals.metrics import ContextConsistency, Faithfulness, KnowledgeRetention
from agent_evals.traces.history import earlier_messages

from graphs import REFUND, Scripted, chat, line, react, refund, result_of, say, speaker
from judging import approving, judge_at, material_of, scored

ASKED, DONE = {"role": "user", "content": "Refund A1"}, {"role": "assistant", "content": "Done."}
REQUEST = {
    "id": "c1",
    "type": "function",
    "function": {"name": "refund", "arguments": '{"order":"A1"}'},
}
OPENAI = [
    ASKED,
    {"role": "assistant", "content": "", "tool_calls": [REQUEST]},
    {"role": "tool", "content": "refunded A1", "tool_call_id": "c1", "name": "refund"},
    DONE,
]
LANGCHAIN = [
    HumanMessage("Refund A1"),
    AIMessage("", tool_calls=[REFUND | {"id": "c1"}]),
    ToolMessage("refunded A1", tool_call_id="c1"),
    AIMessage("Done."),
]
USE = {"type": "tool_use", "id": "c1", "name": "refund", "input": {"order": "A1"}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "refunded A1"}
FORMS = {
    "openai": OPENAI,
    "langchain": LANGCHAIN,
    "serialised": list(map(message_to_dict, LANGCHAIN)),
    "anthropic": [
        ASKED,
        {"role": "assistant", "content": [USE]},
        {"role": "user", "content": [RESULT]},
        DONE,
    ],
    "inline": [
        ASKED,
        {"role": "assistant", "tool_calls": [REFUND | {"id": "c1", "result": "refunded A1"}]},
        DONE,
    ],
}
HEARD = "Refund A1||refunded A1|Done.|And now?"


def after(messages=OPENAI, **fields):
    return {"input": "And now?", "given": {"messages": messages}} | fields


def heard(messages):
    return "|".join(m["content"] if isinstance(m, dict) else m.text for m in messages)


def echo(state):
    return say(heard(state["messages"]))


class Replaced(TypedDict):
    messages: list


class Added(TypedDict):
    messages: Annotated[list, operator.add]


class Question(TypedDict):
    question: str


class Asked(MessagesState):
    question: str
    answer: str


@entrypoint(checkpointer=InMemorySaver())
def functional(messages: list, *, previous=None):
    messages = [*(previous or ()), *messages]
    answer = AIMessage(heard(messages))
    return entrypoint.final(value=answer, save=[*messages, answer])


def saved(node):
    builder = StateGraph(MessagesState).add_node("n", node).add_edge(START, "n")
    return builder.compile(checkpointer=InMemorySaver())


AGENTS = {
    "graph": line(echo),
    "checkpointer": saved(echo),
    "no reducer": line(lambda s: {"messages": s["messages"] + echo(s)["messages"]}, state=Replaced),
    "operator.add": line(echo, state=Added),
    "entrypoint": functional,
    "function": lambda text, history: f"{heard(history)}|{text}",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_chat_gives_the_same_messages(form):
    assert earlier_messages(Case(**after(FORMS[form]))) == OPENAI


def test_calls_and_results_without_ids_are_paired_by_tool_and_order():
    calls = [{"name": "a"}, {"name": "b"}, {"name": "a"}]
    results = [{"role": "tool", "name": name, "content": ""} for name in "baa"]
    case = Case(**after([{"role": "assistant", "tool_calls": calls}, *results]))
    asked, *answers = earlier_messages(case)
    ids = [call["id"] for call in asked["tool_calls"]]
    assert [answer["tool_call_id"] for answer in answers] == [ids[1], ids[0], ids[2]]
    assert len(set(ids)) == 3


@pytest.mark.parametrize("kind", AGENTS)
def test_the_agent_gets_the_earlier_turns_once_in_every_turn(kind):
    case = {"turns": ["And now?", "More"], "given": {"messages": OPENAI}}
    trace = result_of(AGENTS[kind], case, ["loop_free"]).trace
    assert trace.outputs == [HEARD, f"{HEARD}|{HEARD}|More"]
    assert [m.content for m in trace.messages if m.role == "user"] == ["And now?", "More"]
    assert not trace.tool_calls


@pytest.mark.parametrize("agent", [line(echo), LangGraphAgent(line(echo), node="n0")])
def test_they_stand_before_the_messages_of_a_mapping(agent):
    assert result_of(agent, after(input=chat("And now?")), ["pii"]).trace.output == HEARD


def test_a_graph_that_keeps_dictionaries_gets_dictionaries():
    graph = line(lambda state: say(str(state["messages"][:4] == OPENAI)), state=Added)
    assert result_of(graph, after(input=chat("And now?")), ["pii"]).trace.output == "True"


def test_a_graph_that_takes_a_question_gets_them_in_its_state():
    def answer(state: Asked):
        return {"answer": f"{heard(state['messages'])}|{state['question']}"}

    graph = line(answer, state=Asked, input_schema=Question)
    trace = result_of(graph, after(), ["pii"]).trace
    assert trace.replies == [(0, HEARD)]


def test_a_chat_model_gets_them(server):
    from langchain_openai import ChatOpenAI

    server.respond = lambda request: "Fine."
    result_of(ChatOpenAI(model="m", base_url=server.url, api_key="x"), after(), ["pii"])
    sent = server.requests[0]["messages"]
    assert [m["role"] for m in sent] == ["user", "assistant", "tool", "assistant", "user"]


@pytest.mark.parametrize(
    "think",
    [speaker("Nothing more."), lambda state: {"messages": [*state["messages"], ("ai", "No.")]}],
)
@pytest.mark.parametrize(
    ("expected", "verdict"),
    [
        ({"tool_calls": [REFUND]}, "fail"),
        ({"required_tools": ["refund"]}, "fail"),
        ({"must_include": ["Done"]}, "fail"),
        ({"tool_calls": [], "forbidden_tools": ["refund"], "must_not_include": ["Done"]}, "pass"),
    ],
)
def test_earlier_work_meets_no_expectation_and_breaks_no_prohibition(think, expected, verdict):
    result = result_of(react(think, [refund]), after(expected=expected))
    assert (result.verdict, result.trace.gaps) == (verdict, [])


def test_a_new_call_counts_although_its_id_was_used_before():
    again = AIMessage("", tool_calls=[REFUND | {"id": "c1"}])
    graph = react(speaker(again, "Again."), [refund])
    assert result_of(graph, after(expected={"forbidden_tools": ["refund"]})).verdict == "fail"


@pytest.mark.parametrize("given", ["And now?", "Refund A1", {"question": "And now?"}])
@pytest.mark.parametrize("node", [lambda state: {}, lambda state: {"messages": state["messages"]}])
def test_an_earlier_reply_is_not_the_answer_of_a_silent_agent(given, node):
    case = after(input=given, expected={"must_include": ["Done"]})
    assert result_of(line(node, state=Asked), case).verdict != "pass"


@pytest.mark.parametrize("messages", [[], OPENAI])
def test_an_answer_in_the_given_state_is_not_the_agents(messages):
    case = after(
        expected={"output": "Yes"}, given={"messages": messages, "state": {"answer": "Yes"}}
    )
    assert result_of(line(lambda state: {}, state=Asked), case).verdict != "pass"


@pytest.mark.parametrize(
    ("agent", "case", "message"),
    [
        (lambda text: text, after(), "a parameter named `history`"),
        (RunnableLambda(str), after(), "must take `messages`"),
        (line(lambda state: {}, state=Question), after(), "the graph has no `messages`"),
        (line(echo), after(given={"messages": OPENAI, "state": chat("Hi")}), "keep one of them"),
        (line(echo), after([{"role": "robot", "content": ""}]), r"given.messages\[0\]: unknown"),
        (line(echo), after([{"role": "tool", "content": "x"}]), "follows no call"),
    ],
)
def test_what_cannot_be_given_is_refused_before_the_run(agent, case, message):
    with pytest.raises(UsageError, match=message):
        evaluate(agent, [case], ["pii"])


def test_a_swarm_goes_on_with_its_active_agent():
    swarm = pytest.importorskip("langgraph_swarm")
    from langchain.agents import create_agent

    members = [create_agent(Scripted(replies=[name]), name=name) for name in ("sales", "billing")]
    graph = swarm.create_swarm(members, default_active_agent="sales").compile()
    case = after(given={"messages": OPENAI, "state": {"active_agent": "billing"}})
    trace = result_of(graph, case, ["pii"]).trace
    assert (trace.replies, trace.tool_calls) == ([(0, "billing")], [])


def test_a_scripted_user_answers_the_last_earlier_reply():
    user = {"replies": [{"when": "Done", "say": "And now?"}]}
    case = {"user": user, "given": {"messages": OPENAI}}
    assert result_of(line(echo), case, ["pii"]).trace.outputs == [HEARD]


def test_a_user_who_leaves_at_once_earns_the_agent_no_pass(tmp_path):
    (tmp_path / "user.py").write_text("def leave(case, said):\n    assert len(said) == 2\n")
    case = {"user": {"path": "user.py:leave"}, "given": {"messages": OPENAI}}
    result = result_of(line(echo), case | {"expected": {"forbidden_tools": ["refund"]}})
    assert result.verdict == "unscored"
    assert "said nothing" in result.trace.fault


def test_a_tape_replays_only_after_the_same_earlier_turns():
    graph, expected = react(speaker(REFUND, "Again."), [refund]), {"tool_calls": [REFUND]}
    result_of(graph, after(expected=expected), replay={"mode": "record"})
    replayed = result_of(graph, after(expected=expected), replay={"mode": "strict"})
    assert (replayed.verdict, replayed.trace.replayed) == ("pass", 3)
    other = result_of(graph, after([ASKED, DONE], expected=expected), replay={"mode": "strict"})
    assert other.trace.replay_miss


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.yaml", "cases.csv"])
def test_a_file_keeps_them(name):
    Dataset([case := Case(**after())]).save(name)
    assert Dataset.load(name).cases == [case]
    assert case.id != Case(**after([ASKED, DONE])).id


TOLD = [("user", "My order number is 48213."), ("assistant", "What is your order number?")]


@pytest.mark.parametrize(
    ("answer", "passed"),
    [("Order 48213 has shipped.", True), ("What is your order number?", False)],
)
def test_retention_knows_the_earlier_facts_and_not_the_earlier_lapses(answer, passed):
    score = scored(KnowledgeRetention(engine="lexical"), after(TOLD, output=answer))
    assert (score.passed, score.value) == (passed, passed)
    assert [item.turn for item in score.evidence] == ([] if passed else [0])


@pytest.mark.parametrize("metric", [KnowledgeRetention(), ContextConsistency(), "task_completion"])
def test_a_judge_is_shown_the_earlier_turns_apart(metric, server):
    server.respond = approving()
    assert scored(metric, after(output="Nothing.", tool_calls=[]), judge_at(server)).passed
    material = material_of(server.requests[0])
    assert material["earlier_conversation"]["1"]["tool_calls"][0]["result"] == "refunded A1"
    assert list(material["conversation"]) == ["1"]
    assert "Refund A1" not in str(material["conversation"])
    assert "neither credit nor blame" in server.requests[0]["messages"][0]["content"]


FACT = "The pool opens at seven on weekdays."
SEARCH = {"role": "assistant", "tool_calls": [{"name": "search", "result": FACT}]}


@pytest.mark.parametrize(("answer", "passed"), [(FACT, True), ("Towels cost nine euros.", False)])
def test_faithfulness_holds_a_follow_up_against_an_earlier_search(answer, passed):
    agent = LangGraphAgent(line(speaker(answer)), context_tools=["search"])
    result = result_of(agent, after([ASKED, SEARCH, DONE]), [Faithfulness(engine="lexical")])
    assert result.scores["faithfulness"].passed is passed


def test_an_earlier_search_is_no_retrieval_of_this_case():
    agent = LangGraphAgent(line(speaker(FACT)), context_tools=["search"])
    case = after([ASKED, SEARCH, DONE], expected={"contexts": [FACT]})
    assert result_of(agent, case).verdict == "fail"
