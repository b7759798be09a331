"""Fill in the placeholders of a request to an HTTP service, and the variables in its headers."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from agent_evals.adapters.kinds.service_replies import at_path
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.values import compact, scalars_in

NAMES = ("input", "history", "context", "thread")

_PLACEHOLDER = re.compile(r"\$(\$|[A-Za-z_]\w*(?:\.\w+)*)")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def placeholders(template: Any) -> Iterator[str]:
    """Yield each placeholder in a template, without its `$`. An unknown one is a UsageError."""
    texts = (value for value in scalars_in(template) if isinstance(value, str))
    for found in (found for text in texts for found in _PLACEHOLDER.findall(text)):
        if (name := found.partition(".")[0]) in NAMES:
            yield found
        elif name != "$":
            raise UsageError(
                unknown("placeholder", f"${name}", (f"${each}" for each in NAMES))
                + " (a dollar sign is written $$, and a variable in a header ${NAME})"
            )


def filled(template: Any, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> Any:
    """Return a template with its placeholders replaced. What is put in is never read again.

    A placeholder that stands alone gives its JSON value, and one inside a text gives text. In a
    list, `$history` gives its messages one by one.
    """
    if isinstance(template, Mapping):
        return {key: filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        parts = (values["history"] if t == "$history" else [filled(t, values)] for t in template)
        return [item for part in parts for item in part]
    if not isinstance(template, str):
        return template

    def value(match: re.Match[str]) -> Any:
        return "$" if match[1] == "$" else at_path(values, match[1])

    if alone := _PLACEHOLDER.fullmatch(template):
        return value(alone)
    return _PLACEHOLDER.sub(lambda match: escape(compact(value(match))), template)


def variables_in(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the value of each `${NAME}` in the headers."""
    values = {}
    for header, text in headers.items():
        for name in _VARIABLE.findall(text):
            values[name] = os.environ.get(name, "").strip()
            if not values[name]:
                raise UsageError(f"the header {header} needs {name}, which is not set")
        whole = with_variables(text, values)
        if not (whole.isascii() and whole.isprintable()):
            raise UsageError(f"the header {header} can hold only printable ASCII characters")
    return values


def with_variables(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda match: variables[match[1]], text)
