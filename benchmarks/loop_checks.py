"""What can be measured of the loop with no model.

    python benchmarks/loop_checks.py [selection] [example] [chance]

selection: the time to select from 10,000 lessons.
example: the loop's example on 20 random splits.
chance: how often the loop finds a gain in an agent that no lesson can help.

Each loop of `chance` has 16 validation and 60 test cases.
"""

import random
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median, quantiles

from agent_evals import Dataset, evolve
from agent_evals.analysis.statistics import interval
from agent_evals.evolution.splits import kind_of
from agent_evals.lessons import Lesson, current_lessons, with_lessons
from agent_evals.lessons.lesson import LessonSet
from agent_evals.lessons.selection import Select

EXAMPLE = Path(__file__).parents[1] / "examples/evolve"
SIMULATIONS = 100


def selection(scratch):
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghiklmnoprstu", k=6)) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]  # as in real text, by Zipf's law
    texts = [" ".join(chance.choices(words, weights, k=15)) for _ in range(11_000)]
    store = LessonSet([Lesson(text=text) for text in texts[:10_000]], Select(top_k=4))
    started = time.perf_counter()
    taught = with_lessons(lambda text: current_lessons(), store)
    print(f"indexing: {time.perf_counter() - started:.2f} s")
    times = []
    for text in texts[10_000:]:
        started = time.perf_counter()
        taught(text)
        times.append(1000 * (time.perf_counter() - started))
    print(
        f"selecting: median {median(times):.2f} ms, 95% under {quantiles(times, n=20)[-1]:.2f} ms"
    )


def example(scratch):
    cases, rates, passes = Dataset.load(EXAMPLE / "cases.csv").cases, [], 0
    for seed in range(20):
        shuffled = sorted(random.Random(seed).sample(cases, len(cases)), key=kind_of)
        hands = ["train", "train", "validation", "test"]
        dealt = [c.model_copy(update={"split": hands[n % 4]}) for n, c in enumerate(shuffled)]
        options = {"gates": {"min_pass_rate": 0.8}, "out": scratch / f"example-{seed}"}
        outcome = evolve(f"{EXAMPLE}/agent.py:graph", dealt, ["tool_correctness"], **options)
        rates.append(outcome.after.pass_rate)
        passes += outcome.verdict == "pass"
    print(f"the example passes on {passes} of 20 splits, at {min(rates):.0%} to {max(rates):.0%}")


def chance(scratch):
    """Each of 80 cases passes with a probability of its own, whatever the lessons are.

    A noisy agent draws anew each time. A steady one draws once for each set of lessons, as a model
    at temperature 0 does, so a rerun cannot expose its luck.
    """
    for kind in ("noisy", "steady"):
        outcomes = [
            simulated(seed, kind, scratch / f"{kind}-{seed}") for seed in range(SIMULATIONS)
        ]
        for name in ("lessons", "worth_saving", "improved"):
            found = [[float(bool(getattr(outcome, name)))] for outcome in outcomes]
            low, high = interval(found, (0, 1))
            times = f"{found.count([1.0])} of {SIMULATIONS} ({low:.1%} to {high:.1%})"
            print(f"{kind}, `{name}`: {times}", flush=True)


def simulated(seed, kind, out):
    luck, numbers = random.Random(seed), count(1)
    odds = {f"q{n}": luck.betavariate(2, 2) for n in range(80)}

    def agent(text):
        steady = random.Random(f"{seed} {text} {list(map(str, current_lessons()))}")
        return "ok" if (luck if kind == "noisy" else steady).random() < odds[text] else "no"

    splits = ["train"] * 4 + ["validation"] * 16 + ["test"] * 60
    cases = [{"input": q, "expected": "ok", "split": s} for q, s in zip(odds, splits, strict=True)]
    options = {"max_rounds": 3, "concurrency": 1, "out": out}
    return evolve(agent, cases, observer=lambda *_: "x" * next(numbers), **options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for check in (selection, example, chance):
            if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
                check(Path(folder))
