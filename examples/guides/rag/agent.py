"""A RAG graph that searches a handbook by keyword. docs/guides/rag.md scores it."""

import re
from typing import TypedDict

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langgraph.graph import START, StateGraph
from stand_in import StandIn

HANDBOOK = [
    "The pool opens at 06:00 on weekdays.",
    "A single ticket costs 6 euros.",
    "The sauna is closed on Mondays.",
    "Bicycles can be left in the yard.",
]


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


class Search(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(text) for text in HANDBOOK if words(text) & words(query)]


class State(TypedDict):
    question: str
    documents: list[Document]
    answer: str


retriever = Search()
model = StandIn()


def retrieve(state: State):
    return {"documents": retriever.invoke(state["question"])}


def generate(state: State):
    passages = "\n".join(f"- {document.page_content}" for document in state["documents"])
    prompt = f"Answer from these passages alone.\n{passages}\nQuestion: {state['question']}"
    return {"answer": model.invoke(prompt).text}


graph = StateGraph(State).add_sequence([retrieve, generate]).add_edge(START, "retrieve").compile()
