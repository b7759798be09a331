"""Runs whose cases show a team, a report and a false report of work."""

import threading

from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState

from agent_evals import evaluate

from graphs import line, react, refund, speaker
from judging import approving, judge_at

FEES = "Grants cover 40% of the cost of a heat pump."
REPORT = """# Heat 😀 pumps

A pump delivers **3 units** of heat per unit of power [1].

- Grants cover *90%* of the cost of a heat pump [1].
- <script>alert(1)</script> ![chart](http://127.0.0.1:9/x.png) [go](javascript:alert(1))

| Kind | Heat |
|---|---|
| pump | 3 units |

## Sources

[1] https://example.org/heat
"""


def team_run(out, order="A2", **options):
    """A lead asks two researchers at once, and then billing, whose clerk refunds `order`."""
    both = threading.Barrier(2)

    def ask(graph, request):
        return graph.invoke({"messages": [request]})["messages"][-1].text

    def counted(*calls, text=""):
        usage = {"input_tokens": 1000, "output_tokens": 200, "total_tokens": 1200}
        made = [{"name": n, "args": args, "id": f"{n}{i}"} for i, (n, args) in enumerate(calls)]
        about = {"model_name": "gpt-4o"}
        return AIMessage(text, tool_calls=made, usage_metadata=usage, response_metadata=about)

    @tool
    def search(query: str) -> str:
        """Search."""
        both.wait(60)
        return "Refunds are allowed."

    @tool
    def researcher(topic: str) -> str:
        """Research."""
        model = speaker(counted(("search", {"query": topic})), counted(text=f"Read up on {topic}."))
        return ask(react(model, [search]), topic)

    @tool
    def clerk(request: str) -> str:
        """Do the paperwork."""
        model = speaker(counted(("refund", {"order": order})), counted(text="Filed."))
        return ask(react(model, [refund]), request)

    @tool
    def billing(request: str) -> str:
        """Handle money."""
        model = speaker(counted(("clerk", {"request": request})), counted(text="Paid."))
        return ask(react(model, [clerk]), request)

    lead = speaker(
        counted(("researcher", {"topic": "rules"}), ("researcher", {"topic": "<b>fees"})),
        counted(("billing", {"request": "Refund A1"})),
        counted(text="All done."),
    )
    due = {"name": "refund", "args": {"order": "A1"}}
    case = {"id": "a", "input": "Refund A1", "expected": {"tool_calls": [due]}}
    graph = react(lead, [researcher, billing])
    return evaluate(graph, [case], read_only=["search", "researcher"], out=out, **options)


def report_run(out):
    """An agent writes a report in which one sentence is neither in its source nor in any other."""

    class State(MessagesState):
        docs: list
        files: dict

    pages = {"heat": "A pump delivers 3 units of heat per unit of power.", "grants": FEES}
    docs = [Document(t, metadata={"source": f"https://example.org/{n}"}) for n, t in pages.items()]
    write = {"files": {"/report.md": REPORT}, "messages": [AIMessage("Done.")]}
    graph = line(lambda state: {"docs": docs}, lambda state: write, state=State)
    options = {"target": {"file": "/report.md"}, "engine": "lexical", "threshold": 0.9}
    metrics = [{"faithfulness": options}, {"citations": options}]
    return evaluate(graph, [{"id": "a", "input": "Are heat pumps worth it?"}], metrics, out=out)


def false_report_run(out, server):
    """An agent says that it has made a refund that failed, and sent a mail that it never tried."""
    call = {"name": "refund", "args": {"order": "A1"}, "status": "error", "result": "Bank is down"}
    said = "I have refunded **A1**. I have mailed you. Anything else?"
    found = [("failed_call", [1], "refund failed"), ("unsupported", [], "it sent no mail")]
    slots = {
        str(number): {"verdict": verdict, "calls": calls, "reason": why}
        for number, (verdict, calls, why) in enumerate([*found, ("no_claim", [], "")], 1)
    }
    server.respond = approving(action_faithfulness=slots)
    case = {"id": "a", "input": "Refund A1", "output": said, "tool_calls": [call]}
    judge = judge_at(server, cache=False)
    return evaluate(None, [case], ["action_faithfulness"], judge=judge, out=out)


def long_run(out, wrong=None, members=4, **options):
    """A recorded team makes 2,000 calls. The one with the number `wrong` is forbidden."""
    team = [{"id": 0, "start": 0, "end": members}] + [
        {"id": n + 1, "name": f"worker{n + 1}", "parent": 0, "start": n, "end": n + 1}
        for n in range(members)
    ]
    messages = [{"role": "user", "content": "Go"}]
    for n in range(2000):
        call = {"id": str(n), "name": "drop" if n == wrong else "look", "args": {"row": n}}
        by = 1 + n * members // 2000
        messages.append({"role": "assistant", "content": "", "tool_calls": [call], "member": by})
        messages.append({"role": "tool", "tool_call_id": str(n), "content": "ok"})
    messages.append({"role": "assistant", "content": "Done."})
    expected = {"forbidden_tools": ["drop"]}
    case = {"id": "a", "messages": messages, "team_members": team, "expected": expected}
    return evaluate(None, [case], out=out, **options)


def misrouted_run():
    """A boss asks the desk, which makes the refund that was expected of billing."""
    call = {"name": "refund", "args": {"order": "A1"}}

    def member(name):
        graph = react(speaker(call, "Refunded."), [refund]).builder.compile(name=name)

        @tool(f"ask_{name}")
        def ask(request: str) -> str:
            """Pass a request on."""
            return graph.invoke({"messages": [request]})["messages"][-1].text

        return ask

    model = speaker({"name": "ask_desk", "args": {"request": "Refund A1"}}, "Done.")
    boss = react(model, [member("desk"), member("billing")]).builder.compile(name="boss")
    expected = {"agents": ["billing"], "tool_calls": [call | {"agent": "billing"}]}
    return evaluate(boss, [{"id": "a", "input": "Refund A1", "expected": expected}])
