"""Read a model's reply as JSON, and hold it against its schema."""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry

from agent_evals.core.values import clip, plain, quote
from agent_evals.judge.errors import BadReply

# Such as <think>, [/THINK], <|end_of_thought|> or ◁think▷. A JSON string is matched only to be
# skipped, since a reason may quote a tag.
_STRING_OR_TAG = re.compile(
    r'"(?:[^"\\\n]|\\.)*"(?=\s*[,:}\]])'
    r"|(?P<tag>[<◁]\|?/?[A-Za-z][\w:-]*(?: \w+=[^<>\n]*)?\|?[>▷]|\[/\w+\]|\[[A-Z_]{3,}\])"
)
_CLOSING = re.compile(r"\W+(?<=/)|\W+end_|<\w+\|>", re.IGNORECASE)
_TAG_NAME = re.compile(r"\W+(?:(?:begin|start|end)_(?:of_)?)?([\w:-]+)")
_AROUND_ANSWER = re.compile(r"answer|final|json|output|response|result|solution|verdict")
_END_OF_TEXT = ("</s>", "<|im_end|>", "<|eot_id|>", "<|return|>", "<end_of_turn>")


def _after_reasoning(text: str) -> str:
    """Return what follows the reasoning. Any tag but one that marks an answer holds reasoning."""
    text = text.rpartition("final<|message|>")[2]  # the last channel of gpt-oss
    start, unclosed = 0, set()
    for found in _STRING_OR_TAG.finditer(text):
        tag = (found["tag"] or "").lower()
        if tag and tag not in _END_OF_TEXT and not _AROUND_ANSWER.search(tag):
            name = _TAG_NAME.findall(tag)[0]
            if _CLOSING.match(tag):
                start = found.end()
                unclosed.discard(name)
            else:
                unclosed.add(name)
    if unclosed:
        raise BadReply("gave its reasoning and no answer")
    return text[start:]


def parse(text: str) -> Any:
    """Return the reply's JSON object, allowing for reasoning, code fences and small slips."""
    answer = _after_reasoning(text)
    end = answer.rfind("}") + 1
    # An object in the middle of a sentence is one that the model only considered.
    is_a_draft = re.match(r"[ ,;`]*(?<!```)\w", answer[end:])
    braced = "" if is_a_draft else answer[answer.find("{") : end]
    # YAML reads JSON that has trailing commas, single quotes or Python's True.
    for read, part in ((json.loads, text), (json.loads, braced), (yaml.safe_load, braced)):
        try:
            data = plain(read(part))
            json.dumps(data, allow_nan=False)
        except (ValueError, RecursionError, yaml.YAMLError):
            continue
        if isinstance(data, dict):
            return data
    raise BadReply(f"gave no JSON object: {quote(text)}")


def check(data: Any, schema: Mapping[str, Any]) -> None:
    if fault := best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(data)):
        place = ".".join(map(str, fault.absolute_path)) or "the top"
        raise BadReply(f"gave a reply that does not fit, at {place}: {clip(fault.message, 200)}")


def fits(text: str, schema: Mapping[str, Any]) -> bool:
    try:
        check(parse(text), schema)
    except BadReply:
        return False
    return True


def is_strict(schema: Any) -> bool:
    """Whether a server can enforce it in strict mode: objects are closed, and all keys required."""
    if isinstance(schema, list):
        return all(map(is_strict, schema))
    if not isinstance(schema, Mapping):
        return True
    is_open = schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    )
    return not is_open and is_strict(list(schema.values()))
