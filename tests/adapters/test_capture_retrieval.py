"""Which passages a trace holds, and which of them count as shown."""

import json
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import create_retriever_tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

from agent_evals import capture
from agent_evals.adapters import LangGraphAgent

from zoo.core import Ask, ScriptedModel
from zoo.parts import REFUNDS, RETURNS, SHIPPING, Shelf, joined

SHELF = Shelf(results={"refund": [REFUNDS, SHIPPING], "pets": []})
WRITER = ScriptedModel(script={"": "Within 14 days."})


class State(TypedDict):
    question: str
    documents: list
    generation: str


def pipeline(*nodes, **options):
    builder = StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return builder.compile(**options)


def retrieve(state):
    return {"documents": SHELF.invoke(state["question"])}


def generate(state):
    return {"generation": WRITER.invoke(f"Use: {joined(state['documents'])}").text}


def passages(trace):
    return [(passage.text, passage.shown) for passage in trace.contexts]


def searcher(search):
    script = {"go": Ask(search.name, {"query": "refund"}), "": "Within 14 days."}
    return create_agent(ScriptedModel(script=script), [search])


@pytest.mark.lengthy
def test_a_retriever_tool():
    trace = capture(searcher(create_retriever_tool(SHELF, "policies", "Search.")), "go")
    assert passages(trace) == [(REFUNDS, True), (SHIPPING, True)]


@pytest.mark.lengthy
def test_an_artifact_that_the_model_never_read_is_not_shown():
    @tool(response_format="content_and_artifact")
    def search(query: str):
        """Search."""
        return REFUNDS, [Document(REFUNDS), Document(RETURNS)]

    assert passages(capture(searcher(search), "go")) == [(REFUNDS, True), (RETURNS, False)]


@pytest.mark.lengthy
def test_a_tool_that_returns_documents():
    @tool
    def search(query: str) -> list[Document]:
        """Search."""
        return [Document(REFUNDS), Document(RETURNS)]

    assert passages(capture(searcher(search), "go")) == [(REFUNDS, True), (RETURNS, True)]


@pytest.mark.lengthy
def test_plain_tool_output_is_context_only_when_named():
    @tool
    def search(query: str) -> list[str]:
        """Search."""
        return [REFUNDS, RETURNS]

    assert not capture(searcher(search), "go").retrieved
    trace = capture(LangGraphAgent(searcher(search), context_tools=["search"]), "go")
    assert passages(trace) == [(REFUNDS, True), (RETURNS, True)]


def test_corrective_rag_shows_what_the_grader_kept_and_what_the_web_added():
    class Grade(BaseModel):
        keep: bool

    script = {"Refunds": Ask("Grade", {"keep": True}), "": Ask("Grade", {"keep": False})}
    grader = ScriptedModel(script=script).with_structured_output(Grade)

    def grade(state):
        return {"documents": [d for d in state["documents"] if grader.invoke(d.page_content).keep]}

    def search_web(state):
        return {"documents": [*state["documents"], Document(RETURNS)]}

    def check(state):
        grader.invoke(SHIPPING + state["generation"])
        return {}

    graph = pipeline(retrieve, grade, search_web, generate, check)
    trace = capture(LangGraphAgent(graph, context_key="documents"), "refund")
    assert passages(trace) == [(REFUNDS, True), (SHIPPING, False), (RETURNS, True)]
    assert (trace.tool_calls, trace.replies) == ([], [(0, "Within 14 days.")])
    assert passages(capture(graph, "refund")) == [(REFUNDS, True), (SHIPPING, False)]


def test_documents_in_the_state_count_when_no_retriever_was_seen():
    def load(state):
        return {"documents": [Document(RETURNS)]}

    assert passages(capture(pipeline(load, generate), "q")) == [(RETURNS, True)]


def test_passages_count_if_a_model_only_routes_and_code_writes_the_answer():
    def route(state):
        ScriptedModel(script={"": '{"route": "faq"}'}).invoke(state["question"])
        return {}

    def extract(state):
        return {"generation": state["documents"][0].page_content}

    def guess(state):
        return {"generation": WRITER.invoke(state["question"]).text}

    for last, shown in [(extract, True), (guess, False)]:
        trace = capture(pipeline(route, retrieve, last), "refund")
        assert passages(trace) == [(REFUNDS, shown), (SHIPPING, shown)]


def test_a_search_that_finds_nothing_differs_from_no_search():
    trace = capture(pipeline(retrieve, generate), "pets")
    assert (trace.retrieved, trace.contexts) == (True, [])


def test_a_shortened_passage_keeps_its_excerpt():
    def generate(state):
        first = state["documents"][0].page_content[:45]
        return {"generation": WRITER.invoke(json.dumps([first])).text}

    contexts = capture(pipeline(retrieve, generate), "refund").contexts
    assert [(p.shown, p.excerpt) for p in contexts] == [
        (True, REFUNDS[:45].rstrip()),
        (False, None),
    ]


def test_passages_belong_to_their_turn():
    graph = pipeline(retrieve, generate, checkpointer=InMemorySaver())
    trace = capture(graph, {"turns": ["pets", "refund"]})
    assert [passage.turn for passage in trace.contexts] == [1, 1]


def test_a_chain():
    prompt = ChatPromptTemplate.from_template("{context}\n{question}")
    chain = {"context": SHELF | joined, "question": RunnablePassthrough()} | prompt | WRITER
    trace = capture(chain | StrOutputParser(), "refund")
    assert (trace.output, passages(trace)) == (
        "Within 14 days.",
        [(REFUNDS, True), (SHIPPING, True)],
    )


def test_a_misspelt_context_key_is_reported():
    trace = capture(LangGraphAgent(pipeline(retrieve, generate), context_key="docs"), "refund")
    assert trace.why_unseen("passages") == "nothing was found under `context_key` 'docs'"
