"""Lessons for an agent's prompts: their file, their selection and their delivery."""

from typing import TYPE_CHECKING, Any

from agent_evals.lessons.delivery import current_lessons, with_lessons
from agent_evals.lessons.lesson import Lesson, load_lessons, save_lessons

if TYPE_CHECKING:
    from agent_evals.lessons.middleware import LessonsMiddleware
else:

    def __getattr__(name: str) -> Any:
        if name != "LessonsMiddleware":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agent_evals.lessons.middleware import LessonsMiddleware

        return LessonsMiddleware


__all__ = [
    "Lesson",
    "LessonsMiddleware",
    "current_lessons",
    "load_lessons",
    "save_lessons",
    "with_lessons",
]
