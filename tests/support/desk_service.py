"""A supervisor's team behind FastAPI. Its tools and its model keep a ledger of what they did."""

import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_supervisor import create_supervisor
from pydantic import BaseModel

from model_server import completion, counting, tool_request


@dataclass
class Ledger:
    calls: list = field(default_factory=list)  # the member, the tool and its order
    replies: list = field(default_factory=list)  # the member, and the tokens in and out

    def model(self, request):
        """Stands in for each member's model. A user says "Find A1" or "Refund A1"."""
        messages = request["messages"]
        member, last, number = messages[0]["content"], messages[-1], len(self.replies)
        verb, order = [m["content"] for m in messages if m["role"] == "user"][-1].split()[:2]
        worker, tool = ("billing", "refund") if verb == "Refund" else ("orders", "find_order")
        if verb not in ("Refund", "Find"):
            reply = completion("Hello.")
        elif member == "supervisor" and last["role"] == "user":
            reply = tool_request(f"transfer_to_{worker}", {}, f"call_{number}")
        elif member != "supervisor" and order not in last["content"]:
            reply = tool_request(tool, {"order": order}, f"call_{number}")
        else:
            reply = completion(f"{order} is {'refunded' if verb == 'Refund' else 'in Leeds'}.")
        self.replies.append((member, tokens := 100 + number, 7))
        return counting(reply, prompt_tokens=tokens, completion_tokens=7, total_tokens=tokens + 7)


def team(model_url, ledger, output_mode="full_history"):
    def find_order(order: str) -> str:
        """Find an order."""
        ledger.calls.append(("orders", "find_order", order))
        return f"{order}: Leeds"

    def refund(order: str) -> str:
        """Refund an order."""
        ledger.calls.append(("billing", "refund", order))
        return f"{order}: refunded"

    model = ChatOpenAI(model="test-model", base_url=model_url, api_key="none", max_retries=0)
    members = [
        create_agent(model, [tool], system_prompt=name, name=name)
        for name, tool in {"orders": find_order, "billing": refund}.items()
    ]
    builder = create_supervisor(members, model=model, prompt="supervisor", output_mode=output_mode)
    return builder.compile(checkpointer=InMemorySaver())


class Question(BaseModel):
    text: str
    session_id: str | None = None


def desk(graph):
    app = FastAPI()

    def arguments(question):
        config = {"configurable": {"thread_id": question.session_id}}
        return {"messages": [("user", question.text)]}, config

    @app.post("/chat")
    def chat(question: Question):
        messages = graph.invoke(*arguments(question))["messages"]
        return {"reply": {"text": messages[-1].text}, "history": messages}

    @app.post("/stream")
    def stream(question: Question):
        def events():
            for state in graph.stream(*arguments(question), stream_mode="values"):
                history = [message.model_dump() for message in state["messages"]]
                yield f"event: state\ndata: {json.dumps({'history': history})}\n\n"
            for letter in state["messages"][-1].text:
                yield f"data: {json.dumps({'reply': {'text': letter}})}\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")

    return app


@contextmanager
def running(app):
    """Serve an app on loopback, and give its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", ws="none", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
