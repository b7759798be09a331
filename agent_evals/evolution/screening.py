"""Reject lessons that memorise or leak their cases, and replace personal data in the rest."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import regex

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.score import FEEDBACK, Result
from agent_evals.core.values import compact, plain, scalars_in
from agent_evals.datasets.checks import input_key
from agent_evals.evolution.examples import text_of
from agent_evals.evolution.splits import kind_of
from agent_evals.language.anonymize import Mention, Placeholders, in_field, mentions
from agent_evals.language.detection import ENGLISH, language_of, language_of_all
from agent_evals.language.lexicon import is_name, lemmas
from agent_evals.language.pii import find_pii
from agent_evals.language.unusual import Vocabulary
from agent_evals.language.words import term, words
from agent_evals.lessons.copied_ids import SHARED, ids_in
from agent_evals.lessons.lesson import Lesson, alias_of, demonstrated_calls
from agent_evals.lessons.selection import user_message

LONGEST_RULE = 600
LONGEST_EXAMPLE = 2000

_ABOUT_SOMEONE = regex.compile(
    r"\b(?:i|me|my|we|us|our|your?|he|she|his|her)\b|\p{L}['’]s\b", regex.I
)
_SAME_KIND = 0.8  # the share of a word's cases that have to expect the same, for it to be a topic
MANY = 10  # more cases than one person is likely to have


def user_brief(case: Case) -> list[str]:
    """Return a simulated user's goal and facts, except values of one or two characters."""
    values = _texts_in([case.user.goal, case.user.facts] if case.user else [])
    return [value for value in values if value[2:]]


def _texts_in(value: Any) -> list[str]:
    return [str(each) for each in scalars_in(value) if not isinstance(each, bool | None)]


def brief_pattern(values: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that finds any of the values as whole words, also inside JSON."""
    forms = {form for v in values for form in (v, json.dumps(v, ensure_ascii=False)[1:-1])}
    anyone = "|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?:(?<![a-z\d])|(?<=\\n))(?:{anyone})(?![a-z\d])", re.IGNORECASE)


def _answers(case: Case) -> list[Any]:
    return [
        [part.output, part.must_include, part.remembers, part.key_points]
        + [list((call.args or {}).values()) for call in part.tool_calls or ()]
        for part in expected_parts(case)
    ]


class LessonFilter:
    """Rejects lessons that are too long, or that give away a case's own values or answer."""

    def __init__(self, train: Iterable[Case], held_out: Iterable[Case] = ()) -> None:
        cases, unseen = list(train), list(held_out)
        self.held_out = set(map(input_key, unseen)) - set(map(input_key, cases))
        self.scripted = {case.id for case in cases if not case.user}
        self.briefs = brief_pattern(v for case in (*cases, *unseen) for v in user_brief(case))
        seen = Counter(value for case in (*cases, *unseen) for value in ids_in(case.stimulus()))
        # A plain number that many cases share, such as a limit, is no case's own.
        self.own = {
            v for v, times in seen.items() if times < SHARED or not re.fullmatch(r"[\d.]{1,4}", v)
        }
        due = Counter(value for case in cases for value in ids_in(_answers(case)))
        self.own |= {value for value, times in due.items() if times < SHARED and value not in seen}

    def why_rejected(self, lesson: Lesson) -> str | None:
        """Return why the lesson is rejected, or None. Only an example may quote its case."""
        longest = LONGEST_EXAMPLE if lesson.example else LONGEST_RULE
        if len(lesson.text) > longest:
            return f"it is over {longest} characters long"
        example = lesson.example
        is_scripted = example and example.id in self.scripted and not example.user
        sent = lesson.model_dump(
            include={"text", "example", "demonstrations"}, exclude_defaults=True
        )
        if not is_scripted and any(map(self.briefs.search, _texts_in(sent))):
            return "it holds a simulated user's goal or facts"
        if example:
            return "its example is a held-out case" if input_key(example) in self.held_out else None
        if personal := find_pii(lesson.text):
            return f"it holds personal data ({personal[0].kind})"
        if quoted := sorted(ids_in(lesson.text) & self.own):
            return f"it memorises a case's own value, {quoted[0]}"
        return None


class Anonymizer:
    """Replaces personal values, which it tells from the task's own words by comparing cases.

    Args:
        cases: All the cases that are known. They are used only to count words.
        results: The trials that the lessons are learned from.
    """

    def __init__(self, cases: Iterable[Case], results: Sequence[Result]) -> None:
        self._cases = {case.id: case for case in (*cases, *(result.case for result in results))}
        self._results, self._results_of = results, defaultdict[str, list[Result]](list)
        for result in results:
            self._results_of[result.case_id].append(result)
        self._labels = {(case.expected.output or "").lower() for case in self._cases.values()}
        marks = {key: _marks_of(case, self._results_of[key]) for key, case in self._cases.items()}
        self._are_several = _People(marks).are_several
        self._is_shared = cache(lambda text: self._are_several(self._cases_with(text)))
        self._source = cache(self._id_or_alias)
        self._holders: dict[str, set[str]] = defaultdict(set)  # the ids of the cases, by term
        for case in self._cases.values():
            text = "\n".join(
                value for _, value in _leaves([case.stimulus()[0], _expectations(case)])
            )
            for word in _tokens(text):
                self._holders[_stem(word)].add(case.id)
        self._returned: dict[str, set[str]] = defaultdict(set)  # the same, for tool results
        for result in results:
            for word in _tokens(" ".join(call.result or "" for call in result.trace.tool_calls)):
                self._returned[word].add(result.case_id)

    def apply(self, lesson: Lesson) -> Lesson:
        """Return the lesson with a placeholder for each personal value, in all of its parts."""
        data = plain(lesson.model_dump(exclude_defaults=True))
        shown = data.get("demonstrations", [])
        if lesson.example or shown:
            sources = [self._cases[key] for key in lesson.sources if key in self._cases]
            found = [
                mention
                for case in sources or [lesson.example or Case(input=shown[0]["request"])]
                for mention in self._personal(case, shown, lesson.example)
            ]
        else:
            found = self._seen_by_observer
        masked = Placeholders(found, self._tool_names | _tools_of(lesson), self._is_plain).apply
        if lesson.example:
            replaced = {k: v for k, v in data["example"].items() if k not in ("id", "split")}
            data["example"] |= masked(replaced)
        for each in shown:
            each |= masked({"request": each["request"], "replies": each["replies"]})
        is_generated = lesson.example and lesson.text == text_of(lesson.example)
        # A text that quotes its example may have cut a name in two, so it is written again.
        text = (
            text_of(Case.model_validate(data["example"])) if is_generated else masked(data["text"])
        )
        data["sources"] = list(map(self._source, lesson.sources))
        if lesson.example:
            data["example"]["id"] = self._source(lesson.example.id)
        has_own_id = lesson.id != Lesson(text=lesson.text).id
        return Lesson.model_validate(data | {"text": text, "id": lesson.id if has_own_id else ""})

    def _id_or_alias(self, case_id: str) -> str:
        """Return a case's id, or its alias if it has an unusual word or a value of the case."""
        case = self._cases.get(case_id) or Case(input="")
        own = {word for each in self._personal(case, [], None) for word in _tokens(each.text)}
        spelled = regex.sub(r"[\W_]*\b(?:[\da-f]{8,}|\p{L}?\d+)\b|[\d_]", " ", case_id)
        is_unusual = any(mentions(spelled, self._vocabulary_for(ENGLISH)))
        return alias_of(case_id) if is_unusual or own & {*_tokens(case_id)} else case_id

    @cached_property
    def _seen_by_observer(self) -> list[Mention]:
        """The personal values that a rule could have been copied from."""
        cases = {result.case_id: result.case for result in self._results}
        return [each for case in cases.values() for each in self._personal(case, [], None)]

    def _personal(self, case: Case, shown: list[Any], example: Case | None) -> Iterator[Mention]:
        data = _CaseData.of(case, self._results_of[case.id], shown, example)
        for each in self._mentions_in([case.stimulus()[0], data.asked, data.records], data):
            is_short_number = (each.kind, each.likelihood) == ("number", "possible")
            if not (is_short_number and self._is_topic(each.text)):
                yield each
        # What the agent says or is told may be a fact of the job, such as the shop's address.
        for each in self._mentions_in(data.of_agent, data):
            is_rare = not (self._is_shared(each.text) or data.is_general)
            if each.likelihood == "certain" or is_rare:
                yield each

    def _mentions_in(self, part: Any, data: "_CaseData") -> Iterator[Mention]:
        vocabulary = replace(
            self._vocabulary_for(language_of(" ".join(data.asked)) or self._language),
            quantities=data.quantities,
            is_general=data.is_general,
        )
        for field, text in _leaves(part):
            if text in self._tool_names:
                continue
            if (whole := in_field(field, text)) and not self._is_agents_term(whole):
                yield whole
            is_users = any(text in said for said in data.asked)
            found = mentions(text, replace(vocabulary, is_users=is_users))
            yield from (each for each in found if not self._is_agents_term(each))

    def _vocabulary_for(self, language: str) -> Vocabulary:
        return Vocabulary(
            language,
            lambda word: word.casefold() in self._vocabulary,
            lambda w: self._is_shared(w) or self._are_several(self._returned[w.casefold()]),
            self._is_topic,
            self._labels,
        )

    @cached_property
    def _language(self) -> str:
        asked = (text for case in self._cases.values() for _, text in _leaves(case.stimulus()[0]))
        return language_of_all(asked) or ENGLISH

    def _cases_with(self, text: str) -> set[str]:
        holders = [self._holders.get(_stem(word), set()) for word in _tokens(text)]
        return set.intersection(*holders) if holders else set()

    def _is_topic(self, word: str) -> bool:
        """Return whether the cases that have the word expect the same, as with a product."""
        kinds = Counter(kind_of(self._cases[key]) for key in self._cases_with(word))
        listed = word if self._language == "de" else word.lower()  # German nouns have capitals
        is_noun = listed in lemmas(self._language) and not is_name(word.lower())
        may_be_both = word.islower() and word in lemmas(self._language)  # such as "bill"
        least = SHARED if is_noun else 2 * SHARED if may_be_both else MANY
        if not self._is_shared(word) or self._kinds < 2 or kinds.total() < least:
            return False
        return max(kinds.values()) >= _SAME_KIND * kinds.total()

    def _is_plain(self, word: str) -> bool:
        return word in self._vocabulary or self._is_shared(word)

    def _is_agents_term(self, mention: Mention) -> bool:
        is_sure = mention.likelihood == "certain"
        return mention.text in self._tool_names or (
            not is_sure and self._vocabulary.issuperset(_tokens(mention.text))
        )

    @cached_property
    def _kinds(self) -> int:
        return len(set(map(kind_of, self._cases.values())))

    @cached_property
    def _tool_names(self) -> set[str]:
        traces = [result.trace for result in self._results]
        names = {name for trace in traces for name in (*trace.tools, *trace.nodes)}
        names.update(call.name for trace in traces for call in trace.tool_calls)
        return names.union(*map(_tools_of_case, self._cases.values()))

    @cached_property
    def _vocabulary(self) -> set[str]:
        """The words of the agent's tools, and of the part of its prompts that every case gets."""
        found = set(_tokens(" ".join(self._tool_names)))
        prompts: dict[str, set[str]] = {}
        for result in self._results:
            trace = result.trace
            found.update(_tokens(compact(trace.tools)))
            asked = compact(result.case.stimulus()[:2])
            system = (m.content for m in trace.messages if m.role == "system")
            requests = _tokens(" ".join(each.request for each in trace.demonstrations))
            prompts[result.case_id] = {*_tokens(" ".join(system)), *requests} - {*_tokens(asked)}
        is_everyones = self._are_several(prompts, 2)
        return found | (set.intersection(*prompts.values()) if is_everyones else set())


@dataclass(frozen=True)
class _CaseData:
    """The parts of a case, its trials and its lesson that may hold personal data."""

    asked: list[str]  # the user's words
    records: list[Any]  # tool calls, and what the case says about its user
    of_agent: list[Any]  # answers and prompts
    is_general: bool  # about nobody in particular
    quantities: set[str]  # the numbers that its calls take, or that its answer is calculated from

    @classmethod
    def of(cls, case: Case, results: list[Result], shown: list[Any], example: Case | None) -> Self:
        traces = [result.trace for result in results]
        messages = [message for trace in traces for message in trace.messages]
        replies = [reply for each in shown for reply in each["replies"]]
        asked = [value for _, value in _leaves(case.stimulus()[0])]
        asked += [message.content for message in messages if message.role == "user"]
        asked += [r.scores[FEEDBACK].reason for r in results if FEEDBACK in r.scores]
        records = [
            [call.args for part in expected_parts(case) for call in part.tool_calls or ()],
            [[call.args, call.result] for trace in traces for call in trace.tool_calls],
            [[c.get("args"), c.get("result")] for each in replies for c in each.get("calls", ())],
            [[pause.value, pause.answer] for trace in traces for pause in trace.interrupts],
            [{c.path.rpartition(".")[2]: [c.before, c.after]} for t in traces for c in t.changes],
            [case.context, case.config, plain(case.given), case.user and case.user.facts],
        ]
        of_agent = [
            [_expectations(case), example and _expectations(example)],
            [trace.outputs for trace in traces],
            [reply.get("text") for reply in replies],
            [message.content for message in messages if message.role in ("system", "assistant")],
            [each["request"] for each in shown],
        ]
        is_general = not any(_leaves(records)) and _is_general_question(" ".join(asked))
        sent = [records[0], [call.args for trace in traces for call in trace.tool_calls]]
        quantities = {v for field, v in _leaves(sent) if v.isdecimal() and not in_field(field, v)}
        if regex.fullmatch(r"-?[\d.,]+", case.expected.output or ""):
            quantities.update(regex.findall(r"\d+", " ".join(asked)))
        return cls(asked, records, of_agent, is_general, quantities)


def _marks_of(case: Case, results: list[Result]) -> set[str]:
    """Return what one person's cases have in common: the first message, or a personal value."""
    said = [*case.given.messages, *case.stimulus()[0]]
    marks = {next(filter(None, map(user_message, said)), case.id)}
    sent = [call.args for result in results for call in result.trace.tool_calls]
    for field, text in _leaves([said, sent, case.context, case.config, case.given.state]):
        found = filter(None, [in_field(field, text), *mentions(text)])
        marks |= {m.text for m in found if m.kind != "date" and m.likelihood != "possible"}
    return marks


def _is_general_question(text: str) -> bool:
    """Return whether it is about nobody, like "What is the capital of France?"."""
    is_question = regex.match(r"(?:what|which|who|when|where|why|how)\b", text, regex.I)
    return (
        bool(is_question)
        and not _ABOUT_SOMEONE.search(text)
        and language_of(text) in (None, ENGLISH)
    )


def _expectations(case: Case) -> list[Any]:
    parts = (part.model_dump(exclude_defaults=True) for part in expected_parts(case))
    return [case.category, *plain(list(parts))]


def _tools_of(lesson: Lesson) -> set[str]:
    called = {call.name for call in demonstrated_calls(lesson)}
    return called | (_tools_of_case(lesson.example) if lesson.example else set())


def _tools_of_case(case: Case) -> set[str]:
    return {
        name
        for part in expected_parts(case)
        for names in (
            [call.name for call in part.tool_calls or ()],
            part.required_tools,
            part.forbidden_names(),
            [call.name for call in part.forbidden_calls()],
            part.agents,
            part.nodes,
        )
        for name in names or ()
    }


def _tokens(text: str) -> list[str]:
    return words(regex.sub(r"[^\p{L}\p{M}\d]+", " ", text.casefold()))


def _stem(word: str) -> str:
    return term(word) or word


def _leaves(data: Any, field: str = "") -> Iterator[tuple[str, str]]:
    """Yield (field, value) for each text or integer, including those in JSON strings."""
    if isinstance(data, str) and data.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            data = json.loads(data)
    if isinstance(data, dict):
        for key, item in data.items():
            if not regex.fullmatch(r"\$?[a-z][A-Za-z_]*\d?", key := str(key)):  # a key that is data
                yield "", key
            yield from _leaves(item, field if key.startswith("$") or field == "name" else key)
    elif isinstance(data, list | tuple):
        for item in data:
            yield from _leaves(item, field)
    elif isinstance(data, str | int) and not isinstance(data, bool) and data != "":
        yield field, str(data)


class _People:
    """Tells the cases of several people from several cases of one person.

    Cases belong to one person if they share a mark: their first message, or a personal value such
    as a phone number. A mark on most cases of a large suite is its test user's, and is ignored.
    """

    def __init__(self, marks: Mapping[str, set[str]]) -> None:
        times = Counter(mark for each in marks.values() for mark in each)
        most = max(MANY - 1, len(marks) / 2)
        self._marks = {key: {m for m in each if times[m] <= most} for key, each in marks.items()}

    def are_several(self, case_ids: Iterable[str], least: int = SHARED) -> bool:
        """Return whether the cases belong to at least `least` different people."""
        seen: set[str] = set()
        for key in sorted(case_ids):
            least -= seen.isdisjoint(self._marks[key])
            seen |= self._marks[key]
            if not least:
                return True
        return False
