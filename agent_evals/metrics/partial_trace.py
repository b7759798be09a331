"""The trace for a metric that does not say what it rests on: only the parts that are complete."""

from typing import Any, NoReturn

from pydantic import PrivateAttr

from agent_evals.core.gaps import Part
from agent_evals.core.trace import Trace

_FIELDS: dict[Part, tuple[str, ...]] = {
    "calls": ("tool_calls",),
    "arguments": ("tool_calls",),
    "results": ("tool_calls",),
    "answer": ("outputs",),
    "replies": ("outputs", "messages", "usage"),
    "inputs": ("messages",),
    "passages": ("contexts", "retrieved", "searched"),
    "usage": ("usage",),
    "nodes": ("nodes", "visits"),
    "pauses": ("interrupts",),
    "origin": (),
    "closing": (),
    "scenario": (),
}


class Incomplete(BaseException):
    """A metric asked for a part that has a gap. Its own `except Exception` must not hide that."""


class PartialTrace(Trace):
    _whole: Trace = PrivateAttr()
    _left_out: dict[str, str] = PrivateAttr()  # each field, with the reason

    def __getattr__(self, name: str) -> Any:
        if name in Trace.model_fields:
            raise Incomplete(self._left_out[name])
        return super().__getattr__(name)  # type: ignore[misc]

    def _needs_all(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Incomplete(next(iter(self._left_out.values())))

    model_dump = model_dump_json = __repr_args__ = __iter__ = _needs_all  # type: ignore[pydantic-field]

    def of_turn(self, turn: int) -> Trace:
        return complete_parts(self._whole.of_turn(turn))


def complete_parts(trace: Trace) -> Trace:
    """Return the trace without the fields that have a gap. Asking for one raises `Incomplete`."""
    left_out = {
        field: gap.reason
        for gap in reversed(trace.gaps)
        for part in gap.hides
        for field in _FIELDS[part]
    }
    if not left_out:
        return trace
    partial = PartialTrace.model_construct(**vars(trace))
    partial._whole, partial._left_out = trace, left_out
    for field in left_out:
        del vars(partial)[field]
    return partial
