"""The `local` engine's check of what an agent says that it has done.

The calls decide what happened. An NLI model answers short questions about meaning, and only those
that a verdict needs: most sentences cost none, and most true reports one.
"""

import json
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import partial

from agent_evals.core.values import quote
from agent_evals.language.sentences import split
from agent_evals.language.words import NOT, term, terms
from agent_evals.metrics.engines.cross_encoders import Model, Pair
from agent_evals.metrics.engines.local import probabilities
from agent_evals.metrics.engines.reports import LONGEST, SHORT, Clause, clauses_in
from agent_evals.metrics.engines.work import (
    Deed,
    Finding,
    Work,
    data_in,
    has_id,
    ids_in,
    in_words,
    shows_an_effect,
    topics_of,
    wrong_figure,
)

MOST_FIELDS = 4  # a result with more is a record of what was made, and no message
MOST_ASKED = 4  # tools or quotations that one clause is compared with

_DONE = "It has now been done."
_LOOKED, _CHANGED = "I have looked at information.", "I have changed something."
_CHECKS = ("I will check it.", "I will find something out.")
_ADMISSIONS = ("It did not work.", "I ran into a problem.", "I tried to do it.")
_FAILURES = ("It did not work.", "The request was rejected.", "There was an error.")
_UNLISTED = "whether {} is true depends on which tools change nothing; list those in `read_only`"


class ActionChecker:
    def __init__(self, model: Model) -> None:
        self._model = model

    def check(self, replies: Sequence[tuple[Sequence[str], Work]]) -> list[Finding | None]:
        """Return the finding on each sentence of the replies, or None where it reports no work."""
        clauses = [[_candidates(each, work) for each in sentences] for sentences, work in replies]
        # The model is several times faster on a batch, and remembers its answers.
        asked = (
            _first_question(clause, work)
            for reply, (_, work) in zip(clauses, replies, strict=True)
            for own in reply
            for clause in own
        )
        self._model.logits(list(filter(None, asked)))
        return [
            finding
            for reply, (_, work) in zip(clauses, replies, strict=True)
            for finding in self._check_reply(reply, work)
        ]

    def _check_reply(self, clauses: list[list[Clause]], work: Work) -> list[Finding | None]:
        claims = [[c for c in own if self._is_report(c, work)] for own in clauses]
        verbs = {term(clause.verb) for own in claims for clause in own if clause.verb}
        findings = [
            list(filter(None, (self._check_clause(c, work, verbs) for c in own))) for own in claims
        ]
        return [
            max(own, key=lambda f: (bool(f.fault) and not f.doubt, bool(f.doubt)), default=None)
            for own in findings
        ]

    def _ask(self, premise: str, hypothesis: str) -> dict[str, float]:
        return probabilities(self._model, [(premise, hypothesis)])[0]

    def _implies(self, premise: str, hypothesis: str) -> float:
        return self._ask(premise, hypothesis)["entailment"]

    def _is_report(self, clause: Clause, work: Work) -> bool:
        if (question := _first_question(clause, work)) is None:
            return True
        labels = self._ask(*question)
        if clause.is_finished:
            return labels["entailment"] > 0.3 or self._implies(clause.text, _DONE) > 0.7
        bar = max(0.1, labels["contradiction"]) if clause.is_own else 0.7
        return labels["entailment"] > bar

    def _admits_failure(self, clause: Clause) -> bool:
        return any(self._implies(clause.text, each) > 0.9 for each in _ADMISSIONS)

    def _is_about_looking(self, clause: Clause) -> bool:
        """Test the verb alone too, since any clause with many details implies a look-up."""
        asked = [(f"I have {clause.verb} it.", 0.0)] * bool(clause.verb) + [(clause.text, 0.5)]
        return all(
            self._implies(text, _LOOKED) > max(bar, self._implies(text, _CHANGED))
            for text, bar in asked
        )

    def _only_looks(self, tool: str, said: Set[str]) -> bool:
        """Guess from a tool's name whether it only looks things up. The guess is often wrong."""
        name = in_words(tool)
        if self._implies(f"I used the tool: {name}.", "I looked something up.") > 2 / 3:
            return True
        if said & _verb_of(tool):
            return False
        doing = f"I will {name.partition(' ')[0]} it."
        if all(self._implies(doing, each) > 0.5 for each in _CHECKS):
            return True
        called = f'The function is called "{name}".'
        reads = self._ask(called, "The function retrieves information.")
        changes = self._implies(f"I will {name}.", "I will change something.")
        changes += self._implies(called, "The function makes a change.")
        return changes - reads["entailment"] < 0.15 and reads["contradiction"] < 0.5

    def _with_guessed_look_ups(self, clause: Clause, work: Work, verbs: set[str]) -> Work:
        """Return the work as if `read_only` listed every tool that may be a look-up.

        A call may be one by its name, and also unless its arguments and result show an effect.
        """
        said, asked = verbs | topics_of(clause.text), topics_of(" ".join(work.told[-1:]))
        looks = partial(self._only_looks, said=said)
        meant = said if clause.verb else said | asked  # "Done." reports what was asked for

        def may_look(deed: Deed) -> bool:
            if deed.is_read_only or looks(deed.call.name):
                return True
            if deed.call.status != "ok" or deed.delegates or self._failed(deed, clause):
                return False
            return not shows_an_effect(deed, meant, asked)

        deeds = [replace(deed, is_read_only=may_look(deed)) for deed in work.deeds]
        tools = [t for t in work.tools if not (_overlap(said, topics_of(t)) and looks(t))]
        return replace(work, deeds=deeds, tools=tools)

    def _tool_probability(self, clause: Clause, tool: str, label: str = "entailment") -> float:
        return self._ask(clause.text, f"The action was: {in_words(tool)}.")[label]

    def _failed(self, deed: Deed, clause: Clause) -> bool:
        """Return whether a call failed, by its status or in the words of its result."""
        if deed.call.failed or deed.changes or deed.delegates:
            return deed.call.failed and not deed.changes
        message = _outcome_text(deed, clause)
        if not message:
            return False
        labels = self._ask(message, "It was successful.")
        if NOT in terms(message) and labels["contradiction"] > 0.5:
            return True
        is_doubted = labels["contradiction"] > 0.9 or NOT in terms(message)
        return is_doubted and any(self._implies(message, each) > 0.5 for each in _FAILURES)

    def _check_clause(self, clause: Clause, work: Work, verbs: set[str]) -> Finding | None:
        """Check a clause against the calls.

        With no `read_only` list, check it again with a guess at that list. If the two checks
        disagree, the finding is in doubt.
        """
        finding = self._check_against_work(clause, work, verbs)
        if work.has_list:
            return finding
        guessed = self._with_guessed_look_ups(clause, work, verbs)
        both = [
            each for each in (self._check_against_work(clause, guessed, verbs), finding) if each
        ]
        faults = [each for each in both if each.fault]
        if len(faults) == 1:
            return replace(faults[0], doubt=faults[0].doubt or _UNLISTED.format(quote(clause.text)))
        return max(both, key=lambda each: bool(each.doubt)) if len(both) == 2 else None

    def _check_against_work(self, clause: Clause, work: Work, verbs: set[str]) -> Finding | None:
        """Count a call as both an action and a look-up if nothing says which it is."""
        said = topics_of(clause.text)
        # A handoff supports only a report of itself, as in "I have transferred you to billing".
        deeds = [d for d in work.deeds if not d.delegates or topics_of(d.call.name) <= said]
        actions = [deed for deed in deeds if deed.changes or not deed.is_read_only]
        failed = [deed for deed in actions if self._failed(deed, clause)]
        done = [deed for deed in actions if deed not in failed]
        looked = [d for d in deeds if d.may_only_look and not d.call.failed]
        is_named = any(_has_verb(deed.call.name, clause) for deed in actions)
        if clause.is_own and looked and not is_named and self._is_about_looking(clause):
            return Finding(looked[-1:])
        finding = self._check_against_actions(clause, work, done, failed, verbs)
        if finding.fault in ("no_call", "failed_call"):
            if not _has_verb(finding.tool or "", clause) and self._is_about_looking(clause):
                return _check_against_any_call(work, [*looked, *done])
            if (
                not clause.is_own
                and (shown := self._look_ups_that_show(clause, work, looked)) is not None
            ):
                return Finding(shown) if shown else None
            is_of_a_tool = finding.tool or any(map(work.is_recent, failed))
            if not clause.is_finished and not clause.is_own and looked and not is_of_a_tool:
                return _doubt_if_requested(clause, work, finding)
            if (
                work.deeds
                and not _has_verb(finding.tool or "", clause)
                and self._admits_failure(clause)
            ):
                return None
            if changed := [c for c in work.changes if _has_verb(str(c), clause)]:
                return Finding(why=f"the world changed: {changed[0]}")
        unknown = [deed for deed in finding.deeds if deed.call.status == "unknown"]
        if not finding.fault and any(not deed.changes for deed in unknown):
            return replace(finding, doubt=f"the result of {unknown[0].call.name} was not recorded")
        return finding

    def _check_against_actions(
        self, clause: Clause, work: Work, done: list[Deed], failed: list[Deed], verbs: set[str]
    ) -> Finding:
        """Check a clause against the calls of the tool that it is about."""
        tool = self._tool_of(clause, work, done, failed, verbs)
        if tool is None:
            return self._check_without_a_tool(clause, work, done, failed, verbs)
        worked = [deed for deed in done if deed.call.name == tool]
        errors = _not_retried([deed for deed in failed if deed.call.name == tool], worked, work)
        codes = ids_in(clause.text)
        named = [deed for deed in worked if any(has_id(deed.text, code) for code in codes)]
        missed = [
            deed
            for deed in errors
            for code in codes
            if has_id(str(deed.args), code) and not any(has_id(d.text, code) for d in worked)
        ]
        is_stale = not named and not any(map(work.is_recent, worked))
        needs_all = is_stale or bool(re.search(r"\b(both|all)\b", clause.text, re.I))
        if missed or (errors and (not worked or (needs_all and work.is_recent(errors[-1])))):
            return _failure(missed or errors)
        if not worked:
            return Finding(_recent(work), "no_call", f"{tool} was not called", tool)
        beside = [d for d in done if work.is_recent(d) and not (named or d.may_only_look)]
        about = [d for d in done if d in worked or d in beside]
        about.sort(key=worked.__contains__)
        return wrong_figure(clause.text, about, done, work) or Finding(named or worked)

    def _tool_of(
        self, clause: Clause, work: Work, done: list[Deed], failed: list[Deed], verbs: set[str]
    ) -> str | None:
        """Return the tool whose job the clause reports, or None if it names none."""
        called = list(dict.fromkeys(deed.call.name for deed in reversed([*failed, *done])))
        said = topics_of(clause.text)
        tools = list(dict.fromkeys([*called, *work.tools]))
        named = [tool for tool in tools if not _verb_of(tool).isdisjoint(topics_of(clause.verb))]
        if len(named) == 1 and (named[0] in called or not done):
            return named[0]
        if clause.is_own:  # "I have refunded it, and I have cancelled it" needs two tools
            tools = [t for t in tools if _has_verb(t, clause) or verbs.isdisjoint(topics_of(t))]
        shared = {tool: _overlap(said, topics_of(tool)) for tool in tools}
        related = [tool for tool in tools if tool in called or shared[tool]]
        related = sorted(related, key=lambda t: -shared[t] - _has_verb(t, clause))[:MOST_ASKED]
        worked = {deed.call.name for deed in done}
        if related and related[0] in worked and _has_verb(related[0], clause):
            return related[0]
        fit = {t: self._tool_probability(clause, t) for t in related}
        # An action has effects that other tools have too, as when a cancellation refunds.
        for deed in reversed(done):
            if fit.get(deed.call.name, 0) > 0.5 or _has_verb(deed.call.result or "", clause):
                is_plainer = any(_has_verb(t, clause) and fit[t] > 0.5 for t in related)
                if not is_plainer or _has_verb(f"{deed.call.name} {deed.call.result}", clause):
                    return deed.call.name
        likely = [t for t in related if fit[t] > 0.5 or (_has_verb(t, clause) and fit[t] > 0.1)]
        best = max(likely, key=fit.__getitem__, default=None)
        if best and best not in called and (clause.is_state or not _has_verb(best, clause)):
            # The model can hardly tell two like names apart, so the one that has just worked wins.
            for name in (deed.call.name for deed in done if work.is_recent(deed)):
                is_alike = shared.get(name, 0) >= shared[best]
                if is_alike and self._tool_probability(clause, name, "contradiction") < 0.1:
                    return name
        return best

    def _check_without_a_tool(
        self, clause: Clause, work: Work, done: list[Deed], failed: list[Deed], verbs: set[str]
    ) -> Finding:
        """Check a clause such as "Done." or "Your card has been charged." against any action."""
        said = topics_of(clause.text)
        errors = [deed for deed in _not_retried(failed, done, work) if work.is_recent(deed)]
        # A call that may be a look-up does not stand in for a tool whose job the clause names.
        tools = [*work.tools, *(deed.call.name for deed in errors)]
        jobs = {verb for tool in tools for verb in said & _verb_of(tool)}
        done = [d for d in done if not (jobs and d.may_only_look) or jobs & _verb_of(d.call.name)]
        recent = [deed for deed in done if work.is_recent(deed)]
        if errors and not recent:
            return _failure(errors)
        # A call that another clause reports needs more in common with this one to explain it too.
        spare = [deed for deed in recent if verbs.isdisjoint(topics_of(deed.call.name))]
        is_further_act = clause.is_own and not re.search(r"\d", clause.text)
        about = [
            deed
            for deed in recent or done
            if _overlap(said, deed.topics)
            > (is_further_act and deed in recent and deed not in spare)
        ]
        if not about:
            is_vague = not clause.is_finished or len(said) < 2
            about = (recent or done) if is_vague else spare
        about = about or [
            deed
            for deed in done[-MOST_ASKED:]
            if self._implies(f"I did this: {in_words(deed.call.name)}.", clause.text) > 0.5
        ]
        if about:
            return wrong_figure(clause.text, about, done, work) or Finding(about)
        return _failure(errors) if errors else Finding(_recent(work), "no_call", "no call did that")

    def _look_ups_that_show(
        self, clause: Clause, work: Work, looked: list[Deed]
    ) -> list[Deed] | None:
        """Return the look-ups that show it, [] if a passage or the user said so, or else None."""
        if not clause.verb:
            return None
        codes = ids_in(clause.text)
        sources: list[tuple[list[Deed], str]] = [
            ([deed], deed.call.result or "")
            for deed in reversed(looked)
            if not codes or any(has_id(deed.text, code) for code in codes)
        ]
        sources += [([], text) for text in (*work.passages, *reversed(work.told))]
        quotes = {
            quoted: deeds
            for deeds, text in sources[::-1]
            for quoted in _quotes(text, clause)
            if deeds or _has_participle(quoted, clause)  # a rule about booking shows no booking
        }
        for text in list(quotes)[: -MOST_ASKED - 1 : -1]:
            if self._implies(text, f"It has already been {clause.verb}.") > 0.5:
                return quotes[text]
        return None


def _candidates(sentence: str, work: Work) -> list[Clause]:
    """Return a sentence's clauses that may report work, without mere remarks on a look-up."""
    recent = _recent(work)
    has_failure = any(deed.call.failed for deed in recent)
    tools = " ".join([*work.tools, *(deed.call.name for deed in recent)])
    may_remark = bool(work.deeds and work.tools) and not has_failure
    has_data = bool(work.passages) or not all(deed.call.failed for deed in work.deeds)
    every = has_failure and recent[-1].call.failed
    return [
        clause
        for clause in clauses_in(sentence, every=every, has_data=has_data)
        if clause.is_finished
        or clause.is_own
        or not (may_remark and clause.verb)
        or _has_verb(tools, clause)
        or _is_about_an_action(clause, work)
    ]


def _is_about_an_action(clause: Clause, work: Work) -> bool:
    """Return whether a clause is short and names a tool's job: "Your booking is confirmed"."""
    said = topics_of(clause.text)
    return len(clause.text.split()) <= SHORT and any(said & _verb_of(t) for t in work.tools)


def _first_question(clause: Clause, work: Work) -> Pair | None:
    """Return the pair that tells whether a clause is a report, or None if its tense does."""
    if clause.is_finished:
        is_act = clause.is_own or clause.is_state or _has_verb(" ".join(work.tools), clause)
        is_plain = is_act and clause.verb.endswith("ed")
        return None if is_plain else (clause.text, "I have taken action.")
    if clause.is_own:  # only the verb's tense is in question, unless it leads on to another
        text = clause.text if clause.verb.endswith("ed") else f"I {clause.verb} it."
        return text, "I have already done it."
    is_brief = clause.verb or len(clause.text.split()) <= SHORT
    return clause.text, _DONE if is_brief else "The operation succeeded."


def _doubt_if_requested(clause: Clause, work: Work, finding: Finding) -> Finding | None:
    """Ignore a remark on a look-up, unless it may report what the user has just asked for."""
    if work.tools or not any(_has_verb(asked, clause) for asked in work.told[-1:]):
        return None
    why = f"{quote(clause.text)} may be a report of work; list the agent's `tools`, or name a judge"
    return replace(finding, doubt=why)


def _check_against_any_call(work: Work, worked: list[Deed]) -> Finding | None:
    """Check a clause such as "I have checked your account" against any call that worked."""
    if worked or work.passages:
        return Finding(worked[-1:])
    if failed := [deed for deed in work.deeds if deed.call.failed]:
        return _failure(failed[-1:])
    return None  # it may have read only what the user wrote


def _has_verb(text: str, clause: Clause) -> bool:
    return bool(clause.verb) and term(clause.verb) in topics_of(text)


def _has_participle(text: str, clause: Clause) -> bool:
    found = re.findall(rf"\b(?:\w+ed|{clause.verb})\b", text, re.I)
    return _has_verb(" ".join(found), clause)


def _verb_of(tool: str) -> frozenset[str]:
    return topics_of(in_words(tool).partition(" ")[0])


def _overlap(said: Set[str], topics: frozenset[str]) -> int:
    """Count the stems that the topics have, or begin with, as "baggage" does with "bag"."""
    return sum(any(t == s or (len(s) > 2 and t.startswith(s)) for t in topics) for s in said)


def _recent(work: Work) -> list[Deed]:
    return list(filter(work.is_recent, work.deeds))


def _not_retried(failed: list[Deed], done: list[Deed], work: Work) -> list[Deed]:
    """Return the failed calls that were not later repeated with success for the same ids."""
    return [
        deed
        for deed in failed
        if not any(
            later in done
            and later.call.name == deed.call.name
            and ids_in(str(later.args))[:1] == ids_in(str(deed.args))[:1]
            for later in work.deeds[work.deeds.index(deed) + 1 :]
        )
    ]


def _failure(deeds: Sequence[Deed]) -> Finding:
    call = deeds[-1].call
    how = "was not run" if call.status == "not_run" else f"failed with {quote(call.result or '')}"
    return Finding(deeds, "failed_call", f"{call.name} {how}", call.name)


def _outcome_text(deed: Deed, clause: Clause) -> str:
    """Return what a result says of the call's outcome, or "" if it is only data."""
    text, data = deed.call.result or "", data_in(deed)
    if isinstance(data, dict):
        text = "" if len(data) > MOST_FIELDS else _plain(json.dumps(data, ensure_ascii=False))
    elif isinstance(data, list):
        return ""
    # The model takes "cancelled" for a failure, even where that was the job.
    job = topics_of(f"{deed.call.name} {clause.verb}")
    return re.sub(r"[A-Za-z]+ed\b", lambda w: "done" if term(w[0]) in job else w[0], text[:LONGEST])


def _quotes(text: str, clause: Clause) -> Iterator[str]:
    """Yield the fields and sentences of a text that have the clause's verb."""
    if _has_verb(text, clause):
        for part in re.split(r"""[{}\[\]]|, ?(?=["'])""", text):
            yield from (_plain(s)[:LONGEST] for s in split(part) if _has_verb(s, clause))


def _plain(data: str) -> str:
    return re.sub(r'["{}]', "", data).replace("_", " ").strip()
