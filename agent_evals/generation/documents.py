"""Cut documents into passages, and generate questions that are checked against them.

A question on one passage is kept if the passage supports the answer, and has its numbers and half
of its words. One on two passages is kept if neither is enough alone, and an unanswerable one if the
source and the four closest passages hold no answer.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.files.disk import read_text
from agent_evals.generation.generate import CaseGenerator, Rejected, ask
from agent_evals.judge.judge import RunningJudge
from agent_evals.judge.questions import TEXT, YES_NO, record
from agent_evals.language.sentences import split
from agent_evals.language.words import is_number, terms
from agent_evals.lessons.selection import index_of

SUFFIXES = (".txt", ".md", ".markdown", ".rst", ".html", ".htm")
LONGEST_PASSAGE = 800  # characters
SHORTEST_PASSAGE = 30
MOST_CHARACTERS = 20_000_000

DECLINING_BEHAVIOR = (
    "Says that it does not know, or that its sources do not say, and makes up no answer."
)
PASSAGES_SEARCHED = 4  # the closest passages, in which a question must find no answer
MIN_WORD_OVERLAP = 0.5  # the share of an answer's words that its passages must have

_OFF_TOPIC = "were not in the language, or not on the subject, of their passage"
_POINTS_AT_THE_TEXT = re.compile(
    r"\b(the|this|these|both|given|first|second) (passages?|texts?|excerpts?)\b|\bpassage \d", re.I
)


@dataclass(frozen=True)
class Excerpt:
    file: str  # relative to the folder that was named
    text: str


def read_passages(paths: Sequence[Path]) -> tuple[list[Excerpt], list[str]]:
    """Return the passages, and the files in folders that were skipped for their suffix."""
    excerpts, left_out, size = dict[str, Excerpt](), list[str](), 0
    for path in paths:
        if not path.is_dir() and path.exists() and path.suffix.lower() not in SUFFIXES:
            raise UsageError(
                f"{path}: documents have to be text; save it as one of {', '.join(SUFFIXES)}"
            )
        for name, file in _files(path):
            if path.is_dir() and file.suffix.lower() not in SUFFIXES:
                left_out.append(name)
                continue
            size += len(text := _text_of(file))
            if size > MOST_CHARACTERS:
                raise UsageError(f"{file}: the documents have over {MOST_CHARACTERS:,} characters")
            for passage in _passages(text):
                excerpts.setdefault(passage, Excerpt(name, passage))
    if not excerpts:
        raise UsageError(f"there is no text to ask about in {', '.join(map(str, paths))}")
    return list(excerpts.values()), left_out


def _files(path: Path) -> list[tuple[str, Path]]:
    if not path.is_dir():
        return [(path.name, path)]
    found = (
        (file.relative_to(path).as_posix(), file) for file in path.rglob("*") if file.is_file()
    )
    return sorted((name, file) for name, file in found if "/." not in f"/{name}")


def _text_of(file: Path) -> str:
    text = "\n".join(read_text(file).splitlines())
    if "\0" in text:
        raise UsageError(f"{file} is not text")
    if file.suffix.lower() not in (".html", ".htm"):
        return text
    from bs4 import BeautifulSoup

    page = BeautifulSoup(text, "html.parser")
    for block in page.select("p, div, li, tr, br, title, h1, h2, h3, h4, h5, h6"):
        block.insert_after("\n\n")
    for cell in page.find_all(["td", "th"]):
        cell.insert_after(" | ")
    return page.get_text()


def _passages(text: str) -> Iterator[str]:
    """Yield a passage for each paragraph. A heading or a short paragraph joins the next."""
    passage = ""
    for paragraph in filter(None, map(str.strip, re.split(r"\n\s*\n", text))):
        for piece in split(paragraph) if len(paragraph) > LONGEST_PASSAGE else [paragraph]:
            if len(passage) >= SHORTEST_PASSAGE and len(passage) + len(piece) > LONGEST_PASSAGE:
                yield passage
                passage = ""
            passage = f"{passage}\n{piece[: 4 * LONGEST_PASSAGE]}".strip()
        if len(passage) >= SHORTEST_PASSAGE and not re.fullmatch(r"#.*", paragraph):
            yield passage
            passage = ""
    if len(passage) >= SHORTEST_PASSAGE:
        yield passage


def script_of(text: str) -> str:
    """Return the script of most of the text's letters. Japanese kana count as CJK."""
    names = Counter(unicodedata.name(c, "?").split()[0] for c in text if c.isalpha())
    for kana in ("HIRAGANA", "KATAKANA"):
        names["CJK"] += names.pop(kana, 0)
    names["CJK"] *= 3  # one of them says as much as a short word
    return names.most_common(1)[0][0]


class QuestionGenerator(CaseGenerator):
    def __init__(self, excerpts: Sequence[Excerpt], seed: int) -> None:
        self.excerpts = Random(seed).sample(excerpts, len(excerpts))
        self.material = sorted(each.text for each in excerpts)
        self.shares = {"one_passage": 0.6, "two_passages": 0.2, "unanswerable": 0.2}
        if len(excerpts) < 2:
            del self.shares["two_passages"]
        self._index = index_of([each.text for each in self.excerpts], None)

    def _closest(self, text: str, size: int, but: Excerpt) -> list[Excerpt]:
        ranked = (self.excerpts[place] for place in self._index.closest(text))
        return list(islice((each for each in ranked if each is not but), size))

    async def draft(
        self, model: RunningJudge, kind: str, attempt: int, asked: list[Case]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        lap, place = divmod(attempt, len(self.excerpts))
        used = [first := self.excerpts[place]]
        if kind == "two_passages":
            neighbours = self._closest(first.text, 3, first)
            used.append(neighbours[lap % len(neighbours)])
        texts = [each.text for each in used]
        earlier = [c.input for c in asked if first.text in c.metadata["source"].get("passages", ())]
        material = {"passages": texts, "already_asked": earlier[-5:], "draft": lap + 1}
        answer = {} if kind == "unanswerable" else {"answer": TEXT}
        said = await ask(model, f"write_{kind}", material, record(question=TEXT, **answer))
        question = said["question"].strip()
        _check_wording(question, texts)
        if kind == "unanswerable":
            searched = [first, *self._closest(question, PASSAGES_SEARCHED, first)]
            shown = {"question": question, "passages": [each.text for each in searched]}
            if (await _verdicts(model, "check_question", shown, "is_answered"))["is_answered"]:
                raise Rejected("were meant to have no answer, but the documents give one")
            expected: dict[str, Any] = {"behavior": DECLINING_BEHAVIOR}
        else:
            expected = await _checked_answer(model, question, said["answer"].strip(), texts)
        source = {"files": [each.file for each in used], "passages": texts}
        return {"input": question, "expected": expected}, source


def _check_wording(question: str, texts: list[str]) -> None:
    if len(terms(question)) < 2 or len(question) > 400:
        raise Rejected("had no usable question")
    if _POINTS_AT_THE_TEXT.search(question):
        raise Rejected("spoke of a passage, which a user cannot see")
    if any(question.rstrip(".?") in text for text in texts):
        raise Rejected("copied the passage")
    own = set(terms(question))
    if script_of(question) != script_of(texts[0]) or own.isdisjoint(terms(" ".join(texts))):
        raise Rejected(_OFF_TOPIC)


async def _verdicts(
    model: RunningJudge, prompt: str, material: dict[str, Any], *verdicts: str
) -> dict[str, Any]:
    """Ask the model to check a draft, and reject one in the wrong language.

    It is asked to name both languages, which small models do far better than comparing them.
    """
    languages = dict.fromkeys(("language_of_question", "language_of_passages"), TEXT)
    shape = record(**languages, **dict.fromkeys(verdicts, YES_NO))
    said: dict[str, Any] = await ask(model, prompt, material, shape)
    if len({said[key].strip().casefold() for key in languages}) > 1:
        raise Rejected(_OFF_TOPIC)
    return said


async def _checked_answer(
    model: RunningJudge, question: str, answer: str, texts: list[str]
) -> dict[str, Any]:
    """Check an answer by word overlap and then by the model. Return the expectations."""
    given, asked = [set(terms(text)) for text in texts], set(terms(question))
    known, own = set[str]().union(*given), set(terms(answer)) - asked
    if not own:
        raise Rejected("gave their answer away")
    if any(map(is_number, own - known)) or len(own & known) < MIN_WORD_OVERLAP * len(own):
        raise Rejected("had an answer with words or numbers that the passages lack")
    if len(texts) > 1 and any((own | asked) & known <= each for each in given):
        raise Rejected("needed only one of their two passages")
    material = {"question": question, "answer": answer, "passages": texts}
    said = await _verdicts(model, "check_answer", material, "is_supported", "one_passage_is_enough")
    if not said["is_supported"]:
        raise Rejected("had an answer that the passages do not support")
    if len(texts) > 1 and said["one_passage_is_enough"]:
        raise Rejected("needed only one of their two passages")
    return {"output": answer, "contexts": [_key_sentence(text, own, asked) for text in texts]}


def _key_sentence(text: str, answer: set[str], question: set[str]) -> str:
    """Return the sentence with the answer, which any chunking of the documents keeps."""

    def worth(sentence: str) -> int:
        own = set(terms(sentence))
        return 2 * len(own & answer) + len(own & question)

    return max((s for s in split(text) if len(terms(s)) > 1), key=worth, default=text)
