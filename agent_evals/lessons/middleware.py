"""Lessons for `create_agent`, through its public middleware."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import SystemMessage

from agent_evals.adapters.interception.langchain_calls import settings_of
from agent_evals.lessons.call_sites import current_task, node_of
from agent_evals.lessons.delivery import Delivery, active_delivery, ready_to_deliver
from agent_evals.lessons.lesson import Lessons
from agent_evals.lessons.placement import Requests
from agent_evals.lessons.selection import user_message

try:
    from langchain.agents.middleware import AgentMiddleware
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "LessonsMiddleware needs: pip install 'agent-evals[langchain]'", name=error.name
    ) from error


class LessonsMiddleware(AgentMiddleware[Any, Any]):
    """Middleware for LangChain's `create_agent` that adds lessons to each model request.

    Args:
        lessons: A lessons file, or `Lesson` objects and texts. During an evaluation, that run's
            lessons are used in their place.
    """

    def __init__(self, lessons: Lessons | None = None) -> None:
        super().__init__()
        self._own = None if lessons is None else ready_to_deliver(lessons)
        self._requests = Requests()

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        """Add the lessons to a model request, and return the reply. LangChain calls this.

        Args:
            request: The request to the model.
            handler: The function that sends it.
        """
        return handler(self._with_lessons(request))

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        """Do what `wrap_model_call` does, as a coroutine.

        Args:
            request: The request to the model.
            handler: The async function that sends it.
        """
        return await handler(self._with_lessons(request))

    def _delivery(self, request: Any) -> Delivery | None:
        outer = active_delivery()
        if self._own is None or (outer and outer.evaluated):
            return outer
        around = (node_of(current_task()) or "").rpartition("/")[0]
        return Delivery(
            self._own, user_message(request.state), within=around, requests=self._requests
        )

    def _with_lessons(self, request: Any) -> Any:
        delivery = self._delivery(request)
        if delivery is None or not delivery.lessons:
            return request
        has_message = hasattr(request, "system_message")  # langchain 1.0 has only the text
        own = request.system_message if has_message else request.system_prompt
        system = [own if has_message else SystemMessage(own)] if own else []
        settings = settings_of(request.model) | request.model_settings
        messages = delivery.prompt([*system, *request.messages], settings)
        if not system and messages[0].type != "system":
            return request.override(messages=messages)
        first, *rest = messages
        if has_message:
            return request.override(system_message=first, messages=rest)
        return request.override(system_prompt=first.text, messages=rest)
