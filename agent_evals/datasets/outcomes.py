"""The columns in which a log says how a run ended: `error`, `status` and `label`."""

import re
from collections.abc import Mapping
from typing import Any

from agent_evals.core.values import compact
from agent_evals.datasets.names import canonical

_ERRORS = ("error", "exception", "error_message", "error_msg", "traceback")
_DIED = {"error", "errored", "timeout", "timed_out", "crashed"}
_LABELS = {*"1 1.0 true yes pass good 0 0.0 false no fail bad".split()}
_NO_ERROR = re.compile(
    r"none|null|nil|nan|n/?a|false|no|no errors?|ok|success|-*|0|\d*\.\d+|\[\]|\{\}", re.IGNORECASE
)


def run_error_in(row: Mapping[str, Any], *, is_recording: bool) -> str | None:
    """Return the error that ended the run, if the row reports one."""
    said = {canonical(key): value for key, value in row.items()}
    for name in _ERRORS:
        text = compact(said.get(name) or "").strip()
        if not _NO_ERROR.fullmatch(text):
            return f"the row's {name} is {text}" if text.lower() in ("true", "yes", "1") else text
    if is_recording and canonical(status := str(said.get("status"))) in _DIED:
        return f"the row's status is {status}"
    return None


def is_outcome(name: str, value: Any, *, is_recording: bool) -> bool:
    """Whether this key says if the run died, or gives a person's verdict on the recording."""
    if is_recording and canonical(name) == "label":
        return str(value).lower() in _LABELS
    if is_recording and canonical(name) == "status":
        return canonical(str(value)) in _DIED or bool(_NO_ERROR.fullmatch(str(value)))
    return canonical(name) in _ERRORS
