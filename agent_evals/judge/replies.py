"""Read a model's response: its text, tokens and errors, and the JSON in that text."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from agent_evals.core.usage import Tokens, read_tokens
from agent_evals.core.values import clip, mappings_in, plain, quote
from agent_evals.judge.errors import BadReply, JudgeError
from agent_evals.runtime.retries import ErrorInReply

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


def after_reasoning(text: str, *, is_prose: bool = False) -> str:
    """Return what follows the reasoning. Any tag but one that marks an answer holds reasoning.

    Prose may mention tags, so there only one that starts a line opens reasoning.
    """
    text = text.rpartition("final<|message|>")[2]  # the last channel of gpt-oss
    start, unclosed, mentioned = 0, set(), set()
    for found in _STRING_OR_TAG.finditer(text):
        tag = (found["tag"] or "").lower()
        if tag and tag not in _END_OF_TEXT and not _AROUND_ANSWER.search(tag):
            name = _TAG_NAME.findall(tag)[0]
            if _CLOSING.match(tag):
                start = found.end() if name in unclosed or name not in mentioned else start
                unclosed.discard(name)
            elif is_prose and text[start : found.start()].rpartition("\n")[2].strip():
                mentioned.add(name)
            else:
                unclosed.add(name)
    if unclosed:
        raise BadReply("gave its reasoning and no answer")
    return text[start:]


def parse_reply(text: str) -> Any:
    """Return the reply's JSON object, allowing for reasoning, code fences and small slips."""
    answer = after_reasoning(text)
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


def check_reply(data: Any, schema: Mapping[str, Any]) -> None:
    """Raise BadReply if the data does not fit the schema."""
    from jsonschema import Draft202012Validator  # here, as a run without a judge needs none of it
    from jsonschema.exceptions import best_match
    from referencing import Registry

    if fault := best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(data)):
        place = ".".join(map(str, fault.absolute_path)) or "the top"
        raise BadReply(f"gave a reply that does not fit, at {place}: {clip(fault.message, 200)}")


def fits_schema(text: str, schema: Mapping[str, Any]) -> bool:
    try:
        check_reply(parse_reply(text), schema)
    except BadReply:
        return False
    return True


def is_strict(schema: Any) -> bool:
    """Return whether strict mode takes the schema: closed objects with all keys required."""
    return all(
        part.get("additionalProperties") is False
        and set(part.get("required", ())) == set(part.get("properties", ()))
        for part in mappings_in(schema)
        if part.get("type") == "object"
    )


# Finish reasons in lower case, of OpenAI, Anthropic, Gemini, Bedrock, Mistral, DeepSeek and vLLM.
_BROKE_OFF = ("error", "abort", "insufficient_system_resource")
_FAULTS = {
    "ran out of tokens before it finished": (
        "length max_tokens model_length model_context_window_exceeded"
    ),
    "was stopped by a content filter": (
        "content_filter content_filtered guardrail_intervened safety recitation blocklist "
        "prohibited_content spii"
    ),
    "refused to answer": "refusal",
}


@dataclass(frozen=True)
class ModelReply:
    text: str
    tokens: Tokens | None
    fault: str | None = None  # why it cannot be used, though it is paid for
    model: str | None = None  # if it is not the judge's own
    trusted_server: bool = False  # only the server, and not the prompt, was given the schema
    by_ollama: bool = False


def read_completion(text: str) -> ModelReply:
    try:
        body = _read_body(text)
        choice = body["choices"][0]
        if choice.get("error"):
            raise ErrorInReply(choice["error"])
        message = choice["message"]
        content = message.get("content") or ""
        if not isinstance(content, str):  # Mistral sends thinking and text as parts
            content = "".join(part["text"] for part in content if part["type"] == "text")
    except (ValueError, LookupError, TypeError, AttributeError):
        raise JudgeError(f"gave something that is no chat completion: {text[:120]!r}") from None
    ending = "refusal" if message.get("refusal") else choice.get("finish_reason")
    tokens = read_tokens(body.get("usage"))
    return ModelReply(content, tokens, _finish_error(ending), by_ollama=_is_ollamas(body))


def read_embeddings(text: str, wanted: int) -> ModelReply:
    try:
        body = _read_body(text)
        vectors = [item["embedding"] for item in body["data"]]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise JudgeError(f"gave something that is no embedding: {text[:120]!r}") from None
    if len(vectors) != wanted:
        raise JudgeError(f"gave {len(vectors)} embeddings for {wanted} texts")
    return ModelReply(json.dumps(vectors), read_tokens(body.get("usage")))


def read_message(message: Any) -> ModelReply:
    about = message.response_metadata
    endings = map(about.get, ("finish_reason", "stop_reason", "stopReason", "done_reason"))
    text = json.dumps(message.tool_calls[0]["args"]) if message.tool_calls else str(message.text)
    fault = _finish_error(next(filter(None, endings), None))
    if about.get("status") == "incomplete":  # in OpenAI's Responses API
        why = (about.get("incomplete_details") or {}).get("reason")
        fault = _finish_error(why) or _finish_error("length")
    return ModelReply(
        text, read_tokens(message.usage_metadata), fault, by_ollama=_is_ollamas(about)
    )


def _is_ollamas(about: dict[str, Any]) -> bool:
    return about.get("system_fingerprint") == "fp_ollama" or "prompt_eval_count" in about


def _read_body(text: str) -> Any:
    body = json.loads(text)
    if body.get("error"):
        raise ErrorInReply(body["error"])
    return body


def _finish_error(ending: Any) -> str | None:
    ending = str(ending).lower()
    if ending in _BROKE_OFF:
        raise ErrorInReply({"code": 502, "message": f"the reply broke off with {ending!r}"})
    return next((fault for fault, endings in _FAULTS.items() if ending in endings.split()), None)
