from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph


def say(state):
    return {"messages": [AIMessage("The pool opens at seven.")]}


graph = StateGraph(MessagesState).add_node(say).add_edge(START, "say").compile()


def agent(text):
    if text == "plain":
        return "The pool opens at seven."
    if text == "wrapped":
        return graph.invoke({"messages": [("user", text)]})["messages"][-1].content
    return {"output": "The pool opens at seven.", "tool_calls": []}
