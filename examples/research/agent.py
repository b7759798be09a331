"""A research agent that writes a report. A script stands in for its model, so it needs no key."""

from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

PAGES = {
    "https://example.org/efficiency": "A heat pump delivers 3 units of heat per unit of power.",
    "https://example.org/grants": "Grants cover 40% of the cost of installing a heat pump.",
}
REPORT = """# Heat pumps

A heat pump delivers 3 units of heat per unit of power [1].
Grants cover 40% of the cost of installing one [1].

## Sources

[1] Efficiency: https://example.org/efficiency
[2] Grants: https://example.org/grants
"""


def search(query: str) -> list[dict]:
    """Search the web."""
    return [{"url": url, "content": text} for url, text in PAGES.items()]


class Script(BaseChatModel):
    @property
    def _llm_type(self):
        return "script"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        step = sum(message.type == "tool" for message in messages)
        calls = [
            {"name": "search", "args": {"query": "heat pumps"}},
            {"name": "write_file", "args": {"file_path": "/final_report.md", "content": REPORT}},
        ]
        due = [call | {"id": str(step)} for call in calls[step : step + 1]]
        reply = AIMessage("" if due else "Done.", tool_calls=due)
        return ChatResult(generations=[ChatGeneration(message=reply)])


graph = create_deep_agent(Script(), [search])
