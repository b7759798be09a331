"""The agents in which `diagnosis.py` plants faults: the zoo, the examples and two teams."""

import importlib.util
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import get_runtime

from agent_evals import Case, Dataset, World
from agent_evals.adapters import LangGraphAgent
from agent_evals.metrics import FinalState

ROOT = Path(__file__).parents[1]


@dataclass
class Subject:
    name: str
    build: Callable[[], Any]
    cases: list[Case]
    options: dict[str, Any] = field(default_factory=dict)


def zoo() -> Iterator[Subject]:
    sys.path.append(str(ROOT / "tests/support"))
    for name, build in importlib.import_module("zoo").SCENARIOS.items():
        scenario = build()
        truth = scenario.truth
        if truth.status != "ok" or any(call.status != "ok" for call in truth.tool_calls):
            continue

        def agent(build: Any = build) -> LangGraphAgent:
            made = build()
            return LangGraphAgent(
                made.graph, config=made.config, context=made.context, output_key=made.output_key
            )

        calls = [{"name": call.name, "args": call.args} for call in truth.tool_calls]
        turns = [
            {"input": given, "expected": {"output": output}}
            for given, output in zip(scenario.turns, truth.outputs, strict=True)
        ]
        expected = {"tool_calls": calls, "contexts": truth.contexts or None}
        case = Case(id=name, turns=turns, resume=scenario.resume, expected=expected)
        looks = ["weather", "add", "order_status", "stock", "policies", "handbook", "search"]
        yield Subject(f"zoo/{name}", agent, [case], {"read_only": looks})


def _module(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(f"{path.parent.name}_{path.stem}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.path.pop(0)
    return module


def examples() -> Iterator[Subject]:
    folder = ROOT / "examples"
    shop = {
        "world": _module(folder / "shop/env.py").world,
        "metrics": [FinalState(ignore=["refunds.*.made_at"])],
        "read_only": ["get_order", "ask_carrier"],
    }
    support = {"read_only": ["get_order", "search_policies"], "metrics": ["loop_free"]}
    rag = {"metrics": [{"faithfulness": {"engine": "lexical", "threshold": 0.5}}]}
    for name, cases, options in (
        ("support", "cases.jsonl", support),
        ("shop", "cases.yaml", shop),
        ("rag", "cases.yaml", rag),
    ):
        graph = _module(folder / name / "agent.py").graph
        loaded = list(Dataset.load(folder / name / cases))
        yield Subject(f"examples/{name}", lambda graph=graph: graph, loaded, options)


class RuleModel(BaseChatModel):
    """Answers by a function of the request and of the results that it has had."""

    rule: Callable[[str, dict[str, str]], str | tuple[str, dict[str, Any]]]

    @property
    def _llm_type(self) -> str:
        return "rules"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Any:
        return self.bind(tools=list(map(convert_to_openai_tool, tools)))

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        request = [m.text for m in messages if m.type == "human"][-1]
        said = self.rule(request, {m.name or "": m.text for m in messages if m.type == "tool"})
        if isinstance(said, str):
            return ChatResult(generations=[ChatGeneration(message=AIMessage(said))])
        call = {"name": said[0], "args": said[1], "id": uuid4().hex}
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=[call]))])


ORDERS = {
    f"B{701 + n}": {"price": 20 + 7 * n, "total": 95 + 11 * n, "status": "delivered"}
    for n in range(4)
}
CITIES = dict(zip(ORDERS, ["Lyon", "Graz", "Porto", "Ghent"], strict=True))


@dataclass
class Books:
    refunds: dict[str, float]


@contextmanager
def books(case: Case) -> Iterator[World]:
    refunds: dict[str, float] = {}
    yield World(read=lambda: {"refunds": dict(refunds)}, context={"refunds": refunds})


@tool
def read_order(order: str) -> str:
    """Look an order up."""
    return json.dumps(ORDERS.get(order, {"status": "unheard of"}))


@tool
def refund(order: str, amount: float) -> str:
    """Pay money back."""
    get_runtime(Books).context.refunds[order] = amount
    return f"Paid back {amount:g} euros."


@tool
def give_voucher(order: str, amount: float) -> str:
    """Give a voucher."""
    return "The voucher is on its way."


@tool
def locate(order: str) -> str:
    """Find a parcel."""
    return json.dumps({"city": CITIES.get(order, "nowhere")})


def _order_in(request: str) -> str:
    return re.findall(r"B\d+", request)[0]


def _billing(request: str, had: dict[str, str]) -> Any:
    if done := had.get("refund") or had.get("give_voucher"):
        return done
    if "money" not in request:
        return "That is not a matter for billing."
    if "read_order" not in had:
        return "read_order", {"order": _order_in(request)}
    order = json.loads(had["read_order"])
    if order["status"] != "delivered":
        return "I cannot pay that back."
    return "refund", {"order": _order_in(request), "amount": order["price"]}


def _shipping(request: str, had: dict[str, str]) -> Any:
    if "Where" not in request:
        return "That is not a matter for shipping."
    if "locate" not in had:
        return "locate", {"order": _order_in(request)}
    return f"The parcel is in {json.loads(had['locate'])['city']}."


def _members() -> dict[str, Any]:
    tools = [read_order, refund, give_voucher]
    return {
        "billing": create_agent(RuleModel(rule=_billing), tools, name="billing"),
        "shipping": create_agent(RuleModel(rule=_shipping), [locate], name="shipping"),
    }


def _desk_of(request: str) -> str:
    return "billing" if "money" in request else "shipping"


def delegating_team() -> Any:
    """A supervisor whose tools are the members."""

    def as_tool(name: str, member: Any) -> Any:
        @tool(f"ask_{name}", description=f"Ask {name}.")
        def ask(request: str) -> str:
            return str(member.invoke({"messages": [("user", request)]})["messages"][-1].text)

        return ask

    def supervise(request: str, had: dict[str, str]) -> Any:
        if had:
            return f"Here is the news. {[*had.values()][-1]}"
        return f"ask_{_desk_of(request)}", {"request": request}

    tools = [as_tool(name, member) for name, member in _members().items()]
    return create_agent(RuleModel(rule=supervise), tools, context_schema=Books)


def routed_team() -> Any:
    """A model names the member to go to."""

    class State(MessagesState):
        desk: str

    model = RuleModel(rule=lambda request, _: _desk_of(request))
    builder = StateGraph(State, context_schema=Books)
    builder.add_node("triage", lambda state: {"desk": model.invoke(state["messages"]).text})
    for name, member in (members := _members()).items():
        builder.add_node(name, member)
    builder.add_conditional_edges("triage", lambda state: state["desk"], list(members))
    return builder.add_edge(START, "triage").compile()


def teams() -> Iterator[Subject]:
    cases = []
    for order, row in ORDERS.items():
        expected = {
            "world": {"refunds": {order: row["price"]}},
            "tool_calls": [{"name": "refund", "args": {"order": order, "amount": row["price"]}}],
            "must_include": [str(row["price"])],
        }
        user = {
            "path": "planted_agents:customer",
            "goal": f"Get the money for order {order} back",
            "facts": {"order": order},
        }
        cases.append(Case(id=f"refund-{order}", user=user, expected=expected))
        where = {"must_include": [CITIES[order]]}
        cases.append(Case(id=f"where-{order}", input=f"Where is {order}?", expected=where))
    options = {"world": books, "read_only": ["read_order", "locate"]}
    yield Subject("team/delegating", delegating_team, cases, options)
    yield Subject("team/routed", routed_team, cases, options)


STRAYS: list[str] = []  # an order that the customer names in place of the goal's


def customer(case: Case, messages: list[Any]) -> str | None:
    assert case.user
    return None if messages else f"I want my money for {[case.user.facts['order'], *STRAYS][-1]}."


def subjects() -> list[Subject]:
    return [*zoo(), *examples(), *teams()]
