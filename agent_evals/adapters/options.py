"""How to call an agent and read what it returns."""

from typing import Any, Literal

from agent_evals.core.models import Strict, Strings


class Options(Strict):
    key_kind = "agent option"

    config: dict[str, Any] | None = None
    context: Any = None
    input_key: str | None = None
    output_key: str | None = None
    context_key: str | None = None
    context_tools: Strings = []
    node: str | None = None
    keep_threads: bool = False
    mode: Literal["sync", "async"] | None = None
    version: int | str | None = None  # a run does not resume under another
