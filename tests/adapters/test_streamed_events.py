"""A server's stream holds the events of parallel work in one sequence, in any order."""

import asyncio

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langgraph.graph import START, MessagesState, StateGraph

from agent_evals import capture
from agent_evals.adapters.kinds.server_events import EventReader
from agent_evals.adapters.live.recorder import current_recorder

from graphs import chat
from zoo.core import ScriptedModel


class Library(BaseRetriever):
    """Answers only once `meeting` has all the searches under way."""

    meeting: asyncio.Barrier

    def _get_relevant_documents(self, query):
        raise NotImplementedError

    async def _aget_relevant_documents(self, query):
        await self.meeting.wait()
        return [Document(f"All about {query}"), Document(f"Nothing on {query}")]


class Archive(Library):
    pass


class FirstOnly(Library):
    """Wraps a retriever, and passes no callbacks to it."""

    async def _aget_relevant_documents(self, query):
        return (await Library(meeting=self.meeting).ainvoke(query))[:1]


def answering(kind, query, meeting):
    async def search(_):
        found = await kind(meeting=meeting).ainvoke(query)
        return {"messages": [("user", found[0].page_content)]}

    return search


def streamed_passages(**searches):
    """Run these nodes in parallel, and read their events only afterwards, as from a server."""

    async def answer(state):
        return {"messages": [await ScriptedModel(script={"": "Done"}).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(answer)
    for name, search in searches.items():
        graph.add_node(name, search).add_edge(START, name).add_edge(name, "answer")

    async def stream():
        return [event async for event in graph.compile().astream_events(chat("Go"))]

    events = asyncio.run(stream())

    def replay(_):
        reader = EventReader(current_recorder(), gaps := [])
        for event in events:
            reader.read(event)
        assert not gaps
        return "Done"

    return {passage.text: passage.shown for passage in capture(replay, "Go").contexts}


def found_for(*queries):
    return {f"All about {q}": True for q in queries} | {f"Nothing on {q}": False for q in queries}


@pytest.mark.parametrize("second", [Library, Archive])
def test_retrievers_in_parallel_nodes_all_count(second):
    meeting = asyncio.Barrier(2)
    one, two = answering(Library, "tides", meeting), answering(second, "moons", meeting)
    assert streamed_passages(one=one, two=two) == found_for("tides", "moons")


@pytest.mark.parametrize("second", [Library, Archive])
def test_retrievers_side_by_side_in_one_node_lose_nothing_that_was_shown(second):
    meeting = asyncio.Barrier(2)
    searches = answering(Library, "tides", meeting), answering(second, "moons", meeting)

    async def both(state):
        updates = await asyncio.gather(*(search(state) for search in searches))
        return {"messages": [update["messages"][0] for update in updates]}

    found = streamed_passages(both=both)
    assert {text for text in found if found[text]} == {"All about tides", "All about moons"}
    assert second is Archive or found == found_for("tides", "moons")


def test_what_a_wrapping_retriever_dropped_does_not_count():
    search = answering(FirstOnly, "tides", asyncio.Barrier(1))
    assert streamed_passages(search=search) == {"All about tides": True}
