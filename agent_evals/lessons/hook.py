"""The one private hook: LangChain has no public way to add to every chat model's prompt.

`_convert_input` runs once for each call, after the graph has read its state, so nothing reaches a
checkpoint. Outside a delivery, the wrapper gives back what the original does.
"""

from functools import cache, wraps
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.prompt_values import ChatPromptValue

from agent_evals.lessons.delivery import active


@cache
def install() -> None:
    original = BaseChatModel._convert_input

    @wraps(original)
    def convert_input(self: BaseChatModel, model_input: Any) -> Any:
        prompt, delivery = original(self, model_input), active.get()
        if delivery is None or not delivery.lessons:
            return prompt
        return ChatPromptValue(messages=delivery.added_to(prompt.to_messages()))

    BaseChatModel._convert_input = convert_input  # type: ignore[method-assign]
