"""Give a metric its target in place of the answer, and point its evidence into that target."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import unknown
from agent_evals.core.gaps import Gap, Part
from agent_evals.core.metric import Metric, Sample, target_of
from agent_evals.core.score import Evidence, Score
from agent_evals.core.targets import Target, TargetText, follow, is_same_path, text_at
from agent_evals.core.trace import Message, Trace
from agent_evals.core.values import mappings_in, quote
from agent_evals.metrics.answers.phrases import is_blank
from agent_evals.metrics.base import BuiltIn, join_reasons, verdict_is_off
from agent_evals.metrics.edited_calls import as_edited
from agent_evals.metrics.text.base import TextMetric
from agent_evals.metrics.toolset import did_you_mean, has_prefix, is_listed, is_misspelling

_CHAT_PARTS = ("answer", "replies", "origin")


def targets_of(metrics: Iterable[Metric]) -> list[Target]:
    return list(dict.fromkeys(filter(None, map(target_of, metrics))))


def texts_of(target: Target, trace: Trace) -> list[TargetText]:
    """Return the target's texts in a trace: one for each call of a tool, or else one."""
    name, last = str(target), max(len(trace.outputs) - 1, 0)
    if target.is_answer:
        return [TargetText(target=name, text=trace.output, turn=last)]
    if target.tool:
        return _arguments(target, trace) or [TargetText(target=name, turn=last)]
    stored = next((each for each in trace.targets if each.target == name), None)
    if stored is None:
        why = (
            "it was not stored with this trace; "
            "run the agent with this metric, or list it in the `targets` of `capture`"
        )
        return [TargetText(target=name, unreadable=why)]
    if stored.text is None and (writers := calls_naming(target, trace)):
        tool = trace.tool_calls[writers[-1]].name
        why = f"{tool} was called on it without error, but the graph's state does not hold it"
        return [stored.model_copy(update={"unreadable": stored.unreadable or why})]
    return [stored]


def calls_naming(target: Target, trace: Trace) -> list[int]:
    """Return the successful calls that have the target's file as an argument."""
    return [
        index
        for index, call in enumerate(trace.tool_calls if target.file else ())
        if call.status == "ok" and isinstance(call.args, dict)
        if any(is_same_path(value, str(target)) for value in call.args.values())
    ]


def _arguments(target: Target, trace: Trace) -> list[TargetText]:
    found, edited = [], as_edited(trace).tool_calls
    for index, call in enumerate(trace.tool_calls):
        if is_listed(call.name, [str(target.tool)]):
            asked = text_at(call.args, str(target.argument))
            text = text_at(edited[index].args, str(target.argument))
            awaits_approval = (call.status, trace.status) == ("not_run", "interrupted")
            problem = "its call failed" if call.failed and not awaits_approval else None
            of_call = partial(TargetText, target=str(target), turn=call.turn, call=index)
            if text != asked:
                found.append(of_call(text=asked, problem="it was edited before the tool ran"))
            found.append(of_call(text=text, problem=problem, edited=text != asked))
    return found


def with_text(trace: Trace, target: Target, old: TargetText, text: str) -> Trace:
    """Return the trace with another text in the place of a target's."""
    if old.call is None:
        new = old.model_copy(update={"text": text})
        return trace.model_copy(update={"targets": [new if t == old else t for t in trace.targets]})
    calls = list(trace.tool_calls)
    calls[old.call] = calls[old.call].model_copy(update={"ran_with": None}, deep=True)
    holder: Any = calls[old.call].args
    *parents, last = str(target.argument).split(".")
    for key in parents:
        holder = holder[int(key) if isinstance(holder, list) else key]
    holder[int(last) if isinstance(holder, list) else last] = text
    return trace.model_copy(update={"tool_calls": calls})


def texts_to_score(metric: Metric, texts: Sequence[TargetText]) -> list[TargetText]:
    """Return the texts that count. A prohibition also reads attempts; a requirement does not."""
    if metric.finds_faults:
        return [each for each in texts if not is_blank(each.text or "")]
    made = [each for each in texts if not each.problem]
    return [] if any(is_blank(each.text or "") for each in made) else made


def with_target(metric: Metric, target: Target, sample: Sample, text: TargetText) -> Sample:
    """Return the sample as if the text were its answer, and the only reply of its turn.

    The replies of earlier turns stay only for a metric that reads the conversation.
    """
    trace, turn = sample.trace, text.turn
    has_history = isinstance(metric, TextMetric) or "inputs" in (metric.parts() or ())
    kept = turn if has_history else 0
    earlier = [*trace.outputs[:kept], *[None] * turn][:turn]
    messages = [each for each in trace.messages if each.role != "assistant" or each.turn < kept]
    reply = Message(role="assistant", content=text.text or "", turn=turn)
    if target.is_answer:
        own = [each for each in trace.messages if each.role == "assistant" and each.turn == turn]
        reply.attachments = [file for each in own for file in each.attachments]
    before = [each for each in messages if each.turn <= turn]
    after = [each for each in messages if each.turn > turn and target.is_answer]
    view = trace.model_copy(
        update={"outputs": [*earlier, text.text], "messages": [*before, reply, *after]}
    )
    # `shown` is about the model that replied. Another model may have written the target.
    if not target.is_answer:
        view.contexts = [
            each.model_copy(update={"shown": True, "excerpt": None}) for each in trace.contexts
        ]
    return replace(sample, trace=view)


def with_gaps_of(target: Target, sample: Sample) -> Sample:
    """Return the sample with a placeholder answer, which has the gaps of the target."""
    trace = sample.trace
    changes = {
        "gaps": [_gap_for_target(target, gap) for gap in trace.gaps],
        "outputs": [*trace.outputs[:-1], str(target)],
    }
    return replace(sample, trace=trace.model_copy(update=changes))


def _gap_for_target(target: Target, gap: Gap) -> Gap:
    """Return a gap as it is once the target stands for the answer."""
    hides: list[Part] = [part for part in gap.hides if part not in _CHAT_PARTS]
    own = "arguments" if target.tool else "targets"
    if own in gap.hides and _is_about(target, gap):
        return Gap(reason=gap.reason, hides=[*hides, "answer"])
    return gap.model_copy(update={"hides": hides})


def _is_about(target: Target, gap: Gap) -> bool:
    return not (target.tool and gap.tool) or is_listed(gap.tool or "", [target.tool or ""])


def why_incomplete(target: Target, trace: Trace) -> str | None:
    """Return why the trace may hold fewer of a tool's texts than the agent made."""
    if not target.tool:
        return None
    for gap in trace.gaps:
        if {"calls", "arguments"}.intersection(gap.hides) and _is_about(target, gap):
            return gap.reason
    calls = [call for call in trace.tool_calls if is_listed(call.name, [target.tool])]
    if not calls:
        return misspelt_tool(target, [*trace.tools, *(call.name for call in trace.tool_calls)])
    key = str(target.argument).partition(".")[0]
    schemas = [trace.tools.get(call.name, {}) for call in calls]
    sent = [call.args for call in calls if isinstance(call.args, dict)]
    known = {name for each in [*sent, *(s.get("properties", ()) for s in schemas)] for name in each}
    if known and key not in known:
        return unknown("argument", key, known)
    known = {name for part in mappings_in(schemas) for name in part.get("properties") or ()}
    known |= {name for part in mappings_in(sent) for name in part}
    valid = (call.args for call in calls if call.status != "invalid")
    mistakes = [mistake_in(str(target.argument), args, known) for args in valid]
    return mistakes[0] if mistakes and all(mistakes) else None


def mistake_in(path: str, data: Any, known: Collection[str] = ()) -> str | None:
    """Return why a dotted path is the user's mistake, or None if its value may just be missing.

    A missing key is a mistake if it is not among the `known` keys. If none are known, it is a
    mistake if it is a misspelling of a key in the data.
    """
    data, key = follow(data, path)
    if key is None:
        return None
    if not isinstance(data, dict):
        return f"{key!r} is looked up in {quote(data)}, which has no keys" if data else None
    is_wrong = key not in known if known else any(is_misspelling(key, str(k)) for k in data)
    return unknown("key", key, map(str, data)) if is_wrong else None


def misspelt_tool(target: Target, tools: Sequence[str]) -> str | None:
    """Return a message if the target's tool is none of these, but nearly one of them."""
    name = target.tool
    if not name or any(is_listed(tool, [name]) for tool in tools):
        return None
    meant = (tool for tool in tools if is_misspelling(name, tool) or has_prefix(tool, name))
    return next((did_you_mean(name, tool, "write") for tool in meant), None)


def score_when_not_produced(metric: Metric, case: Case, texts: Sequence[TargetText]) -> Score:
    """Score a target that the agent did not produce: a prohibition is met, a requirement is not."""
    if reads := metric.expectations():
        has_own = isinstance(metric, BuiltIn) and any(
            getattr(metric, name) for name in metric.suite_wide_parameters
        )
        is_only_a_reference = isinstance(metric, TextMetric) and "output" in reads
        if case.expected.stated().isdisjoint(reads) and not (has_own or is_only_a_reference):
            return Score.skipped(f"the case has no expected.{reads[0]}")
    text = min(texts, key=lambda each: (bool(each.problem), not is_blank(each.text or "")))
    why = text.problem or ("" if text.text is None else "it is empty")
    reason = f"the agent did not produce {text.target}" + (f": {why}" if why else "")
    if verdict_is_off(metric) and not metric.finds_faults:
        return Score.unavailable(reason)
    low, high = metric.bounds
    is_high = metric.finds_faults == (metric.better() == "higher")
    value = (1 if high is None else high) if is_high else low or 0
    if metric.finds_faults:
        return Score(value=value, passed=None if verdict_is_off(metric) else True, reason=reason)
    evidence = Evidence.model_validate({"text": reason, "target": text.target, "missing": True})
    return Score(value=value, passed=False, reason=reason, evidence=[evidence])


def pointed_into(target: Target, text: TargetText, score: Score) -> Score:
    """Return the score with its reason and evidence naming the text, and where in it they are."""
    evidence = []
    for item in score.evidence:
        more = item.model_extra or {}
        if item.call is None and item.turn in (None, text.turn):
            place: dict[str, object] = {"target": text.target, "turn": text.turn}
            if text.call is not None:
                place |= {"call": text.call, "argument": target.argument}
                place |= {"edited": True} if text.edited else {}
            quoted = more.get("sentence", item.got)
            if "start" not in more and isinstance(quoted, str) and quoted:
                found = re.search(re.escape(quoted), text.text or "", re.IGNORECASE)
                place |= {"start": found.start(), "end": found.end()} if found else {}
            item = item.model_copy(update=place)
        evidence.append(item)
    label = text.target if text.call is None else f"call {text.call + 1} {text.target}"
    label += " as edited" if text.edited else ""
    reason = score.reason if score.status == "skipped" else f"{label}: {score.reason}"
    return score.model_copy(update={"reason": reason, "evidence": evidence})


def worst_of(metric: Metric, scores: Sequence[Score]) -> Score:
    """Combine the scores of a tool's calls: the worst value, failing if any fails."""
    missed = [score for score in scores if score.passed is False]
    unmeasured = [score for score in scores if score.status == "error"]
    scored = missed or [score for score in scores if score.value is not None]
    if not missed and (unmeasured or not scored):
        return (unmeasured or scores)[0]
    sign = 1 if metric.better() == "higher" else -1
    whole = {
        "reason": join_reasons(score.reason for score in scored),
        "evidence": [item for score in scores for item in score.evidence],
        "caveats": list(dict.fromkeys(each for score in scored for each in score.caveats)),
    }
    return min(scored, key=lambda score: sign * (score.value or 0)).model_copy(update=whole)
