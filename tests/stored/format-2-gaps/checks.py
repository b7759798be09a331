from dataclasses import dataclass

from agent_evals import Score, metric


def shorter_than(limit):
    @metric
    def brief(sample):
        return len(sample.trace.output) < limit

    return brief


@dataclass(frozen=True)
class Style:
    banned: tuple[str, ...]


def written_in(style):
    scored = []

    @metric
    def styled(sample, sign=frozenset("!?")):
        scored.append(sample.case.id)
        return not any(word in sample.trace.output for word in (*style.banned, *sign))

    return styled


def counting(word):
    def occurrences(text):
        return text.count(word)

    @metric
    def mentions(sample):
        return occurrences(sample.trace.output) > 0

    return mentions


@metric
def ends_well(sample):
    caveats = ["it cannot read the image"] if sample.case.id == "pictured" else []
    return Score(passed=sample.trace.output.endswith("."), caveats=caveats)


brief, styled, mentions = shorter_than(40), written_in(Style(("maybe",))), counting("pool")
