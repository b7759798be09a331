"""How a tape grows with the steps of an agent that calls one tool in each step.

python benchmarks/tape_size.py
"""

import random
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

from agent_evals import evaluate

STEPS, MOST_GROWTH = (15, 150), 12


@tool
def read_page(number: int) -> str:
    """Read a page of the manual."""
    rng = random.Random(number)
    return " ".join(rng.randbytes(3).hex() for _ in range(150))


class Reader(BaseChatModel):
    """Reads as many pages as the user's message says."""

    @property
    def _llm_type(self):
        return "reader"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **kwargs):
        page = len(messages) // 2
        call = {"name": "read_page", "args": {"number": page}, "id": f"call-{page}"}
        is_done = page == int(messages[0].text)
        reply = AIMessage("Done.") if is_done else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def tape_size(steps, folder):
    agent = create_agent(Reader(), [read_page])
    case = {"id": "read", "input": str(steps), "expected": {"must_include": "Done"}}
    case["config"] = {"recursion_limit": 2 * steps + 2}
    for mode in ("record", "strict"):
        replay = {"dir": str(folder / "tapes"), "mode": mode}
        run = evaluate(agent, [case], replay=replay, out=folder / mode, timeout=None)
        assert run.summary.verdict == "pass", run.results[0].trace.error
    return (folder / "tapes/read.json").stat().st_size


if __name__ == "__main__":
    sizes = []
    for steps in STEPS:
        with tempfile.TemporaryDirectory() as folder:
            sizes.append(tape_size(steps, Path(folder)))
        print(f"{steps} steps ({2 * steps + 1} calls): {sizes[-1] / 1000:,.0f} kB")
    print(f"Ten times the steps: {sizes[1] / sizes[0]:.1f} times the size")
    raise SystemExit(sizes[1] > MOST_GROWTH * sizes[0])
