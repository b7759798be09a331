"""A RAG graph over a small handbook, with a BM25 retriever.

Set RAG_MODEL, OPENAI_API_KEY and perhaps OPENAI_BASE_URL to have a real model write the answers.
Otherwise an offline stand-in quotes the best passage, and makes something up when there is none.
"""

import math
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any, TypedDict

from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel, SimpleChatModel
from langchain_core.messages import BaseMessage
from langchain_core.retrievers import BaseRetriever
from langgraph.graph import START, StateGraph


def words(text: str) -> list[str]:
    return [word.removesuffix("s") for word in re.findall(r"\w{4,}", text.lower())]


class Bm25(BaseRetriever):
    texts: list[str]

    def _get_relevant_documents(self, query: str, **kwargs: Any) -> list[Document]:
        bags = {text: Counter(words(text)) for text in self.texts}
        usual = sum(bag.total() for bag in bags.values()) / len(bags)
        scores: dict[str, float] = {}
        for word in set(words(query)):
            having = [text for text, bag in bags.items() if word in bag]
            rarity = math.log(1 + (len(bags) - len(having) + 0.5) / (len(having) + 0.5))
            for text in having:
                times, damping = bags[text][word], 0.3 + 0.9 * bags[text].total() / usual
                scores[text] = scores.get(text, 0) + rarity * times * 2.2 / (times + damping)
        return [Document(text) for text in sorted(scores, key=lambda t: (-scores[t], t))[:3]]


class StandInModel(SimpleChatModel):
    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def _call(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> str:
        passages = re.findall(r"^- (.*)", messages[-1].text, re.MULTILINE)
        return passages[0] if passages else "Yes, that is free for members."


def chat_model() -> BaseChatModel:
    if name := os.environ.get("RAG_MODEL"):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=name)
    return StandInModel()


class State(TypedDict):
    question: str
    documents: list[Document]
    answer: str


handbook = Path(__file__).with_name("handbook.txt").read_text(encoding="utf-8")
retriever, model = Bm25(texts=handbook.splitlines()), chat_model()


def retrieve(state: State) -> dict[str, Any]:
    return {"documents": retriever.invoke(state["question"])}


def generate(state: State) -> dict[str, Any]:
    passages = "\n".join(f"- {document.page_content}" for document in state["documents"])
    prompt = f"Answer from these passages alone.\n{passages}\nQuestion: {state['question']}"
    return {"answer": model.invoke(prompt).text}


graph = StateGraph(State).add_sequence([retrieve, generate]).add_edge(START, "retrieve").compile()
