"""Write the demonstration of a single decision, where no fork can force it."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.score import Result
from agent_evals.core.trace import Demonstration, ShownCall, ShownReply
from agent_evals.core.values import scalars_in
from agent_evals.lessons.demonstrations import literal_args
from agent_evals.lessons.selection import user_message

Place = tuple[str | None, int]
Facts = dict[str, Any]  # `name`, `args`, `args.KEY` and `output`
Template = Any  # JSON data in which a Blank stands for a fact


@dataclass(frozen=True)
class Blank:
    fact: str
    before: str = ""
    after: str = ""


_NATIVE_CALL = {"call": {"name": Blank("name"), "args": Blank("args")}}


class Templates:
    """Learns how each node words its request and its reply, to write correct demonstrations.

    A router's model may answer `billing`, or `{"team": "billing"}`, or with a call. Comparing its
    reply, right or wrong, with what the agent then did gives a template. A case's expectations fill
    the template's blanks.
    """

    def __init__(self, results: Sequence[Result]) -> None:
        seen = [r for r in results if _question(r.case) and r.trace.status == "ok"]
        self._seen = {result.case_id: result.trace.demonstrations for result in seen}
        calls = [call for result in seen for call in result.trace.tool_calls[:1]]
        self._names, self._has_args = {call.name for call in calls}, any(c.args for c in calls)
        requests: dict[Place, list[Template]] = defaultdict(list)
        replies: dict[tuple[Place, bool], list[Template]] = defaultdict(list)
        for result in seen:
            facts = _actual_facts(result)
            for shown in result.trace.demonstrations:
                requests[shown.place].append(
                    _template_of(shown.request, {"input": _question(result.case)})
                )
                if facts:
                    replies[shown.place, "name" in facts].append(
                        _template_of(_data_of(shown.replies[0], facts), facts)
                    )
        self._requests = {
            place: found[0]
            for place, found in requests.items()
            if len(found) == len(seen) > 1 and isinstance(found[0], Blank) and len(set(found)) == 1
        }
        self._replies = {
            key: template for key, found in replies.items() if (template := _most_common(found))
        }
        # A model that was offered tools, and never called one, would have done so natively.
        if len(requests) == 1 and any(result.trace.tools for result in seen):
            self._replies.setdefault((next(iter(requests)), True), _NATIVE_CALL)
            self._has_args |= not calls

    def demonstrations(self, case: Case) -> list[Demonstration]:
        """Return the demonstrations that can be written from the case's expectations."""
        facts, question = self._expected_facts(case), _question(case)
        if not (facts and question):
            return []
        requests = {
            place: _filled(template, {"input": question})
            for place, template in self._requests.items()
        }
        requests |= {shown.place: shown.request for shown in self._seen.get(case.id, ())}
        made = []
        for (node, number), request in requests.items():
            template = self._replies.get(((node, number), "name" in facts))
            if template and self._fits(template, facts):
                replies = [_reply_of(_filled(template, facts))]
                if replies[0].calls and (case.expected.output or "").strip():
                    replies.append(ShownReply(text=str(case.expected.output)))
                made.append(
                    Demonstration(node=node, prompt=number, request=request, replies=replies)
                )
        return made

    def _expected_facts(self, case: Case) -> Facts:
        """Return the expected call or answer. Later calls would need unknown results."""
        calls, output = case.expected.tool_calls, case.expected.output
        if not calls:
            return {"output": output} if (output or "").strip() else {}
        args = {} if calls[0].args is None and not self._has_args else literal_args(calls[0])
        if len(calls) > 1 or (calls[0].args and args is None):
            return {}
        return _facts_of_call(calls[0].name, args)

    def _fits(self, template: Template, facts: Facts) -> bool:
        """Return whether the facts fill every blank, and the template uses every fact."""
        blanks = {blank.fact for blank in _blanks(template)}
        said = blanks | {"args"} | ({"name"} if self._names == {facts.get("name")} else set())
        due = {fact for fact in facts if not ("args" in blanks and fact.startswith("args."))}
        return blanks <= facts.keys() and due <= said


def _question(case: Case) -> str | None:
    inputs = case.stimulus()[0]
    return user_message(inputs[0]) if len(inputs) == 1 and not case.user else None


def _facts_of_call(name: str, args: Any) -> Facts:
    if not isinstance(args, dict):
        return {"name": name}
    return {"name": name, "args": args} | {f"args.{key}": value for key, value in args.items()}


def _actual_facts(result: Result) -> Facts:
    """Return the agent's first call or its answer, whichever the case expects."""
    trace, expected = result.trace, result.case.expected
    if expected.tool_calls:
        calls = trace.tool_calls
        return _facts_of_call(calls[0].name, calls[0].args) if calls else {}
    return {"output": trace.output} if expected.output and trace.output else {}


def _data_of(reply: ShownReply, facts: Facts) -> dict[str, Any]:
    if reply.calls:
        return {"call": {"name": reply.calls[0].name, "args": reply.calls[0].args}}
    with suppress(ValueError):
        is_the_answer = reply.text.strip() == facts.get("output")
        if not is_the_answer and isinstance(data := json.loads(reply.text), dict | list):
            return {"json": data}
    return {"text": reply.text.strip()}


def _reply_of(data: dict[str, Any]) -> ShownReply:
    if "call" in data:
        return ShownReply(calls=[ShownCall(**data["call"])])
    return ShownReply(text=str(data.get("text") or json.dumps(data["json"], ensure_ascii=False)))


def _template_of(value: Any, facts: Facts, key: str = "") -> Template:
    own = [f"args.{key}"] if f"args.{key}" in facts else []
    for fact in (*own, *facts):
        if type(value) is type(facts[fact]) and value == facts[fact]:
            return Blank(fact)
    if isinstance(value, dict):
        return {name: _template_of(item, facts, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_template_of(item, facts) for item in value]
    for fact in facts.keys() & {"input", "name", "output"} if isinstance(value, str) else ():
        if len(parts := re.split(rf"(?<!\w){re.escape(facts[fact])}(?!\w)", value)) == 2:
            return Blank(fact, *parts)
    return value


def _most_common(templates: list[Template]) -> Template | None:
    """Return the template that most replies share. Replies in free text share none."""
    by_text = {repr(template): template for template in templates}
    ((text, times),) = Counter(map(repr, templates)).most_common(1)
    has_majority = times > max(len(templates) / 2, 1)
    return by_text[text] if has_majority and _blanks(by_text[text]) else None


def _blanks(template: Template) -> list[Blank]:
    return [leaf for leaf in scalars_in(template) if isinstance(leaf, Blank)]


def _filled(template: Template, facts: Facts) -> Any:
    if isinstance(template, Blank):
        value = facts[template.fact]
        is_in_text = template.before or template.after
        return f"{template.before}{value}{template.after}" if is_in_text else value
    if isinstance(template, dict):
        return {key: _filled(item, facts) for key, item in template.items()}
    return [_filled(item, facts) for item in template] if isinstance(template, list) else template
