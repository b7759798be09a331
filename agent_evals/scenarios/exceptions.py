"""Find a loaded class by name, and build an exception without calling its constructor."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from agent_evals.core.errors import message_of


def loaded_classes(name: str, base: type) -> list[type]:
    """Return the subclasses of `base` with this name. Nothing is imported."""
    found, stack = {base: None}, [base]
    while stack:
        below: list[type] = type.__subclasses__(stack.pop())
        new = [kind for kind in below if kind not in found]
        found |= dict.fromkeys(new)
        stack += new
    return [kind for kind in found if kind.__name__ == name and "_imitates" not in vars(kind)]


def build_exception(
    kind: type[Exception],
    message: str,
    args: Sequence[Any],
    fields: Mapping[str, Any],
    shown: str | None = None,
) -> Exception:
    """Build an exception that `except kind` catches, with this message and `shown` as its repr."""

    def build(made: Any) -> Exception:
        if issubclass(made, ValidationError):
            lines = [
                {**line, "type": PydanticCustomError(line["type"], line["msg"])}
                | {"loc": tuple(line["loc"])}
                for line in fields.get("errors", ())
            ]
            return cast(Exception, made.from_exception_data("", lines))
        error: Exception = made.__new__(made, *args)
        error.args = tuple(args)
        for name, value in fields.items():
            with suppress(AttributeError):
                setattr(error, name, value)
        return error

    with suppress(Exception):
        error = build(kind)
        if message_of(error) == message and shown in (None, repr(error)):
            return error
    wording = {
        "__module__": kind.__module__,
        "__str__": lambda _: message,
        "__repr__": lambda _: shown or f"{kind.__name__}({message!r})",
        "_imitates": True,
    }
    try:
        return build(type(kind.__name__, (kind,), wording))
    except TypeError:  # it cannot be made without its own arguments
        return build(type(kind.__name__, (Exception,), wording))
