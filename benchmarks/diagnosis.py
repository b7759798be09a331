"""Measure diagnosis from the record: on planted faults, on tau-bench, and for its cost.

    python benchmarks/diagnosis.py planted 1|2|3
    python benchmarks/diagnosis.py airline DATA
    python benchmarks/diagnosis.py cost [DATA]

DATA holds tau_airline.jsonl.gz. docs/benchmarks.md gives its source.

Faults are planted in the test graphs, three examples and two teams, and some runs get two. The
harmless differences are a spare look-up, request ids and other wording. `airline` uses the passing
repeats as references.
"""

import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agent_verdicts import AIRLINE_READ_ONLY, reward

from agent_evals import Run, Trace, diagnose, evaluate
from agent_evals.diagnosis.api import causes_of, examine_run
from agent_evals.diagnosis.findings import Suspect, group

FOLDER = TemporaryDirectory()


def run_of(agent: Any, cases: Any, **options: Any) -> Run:
    return evaluate(agent, cases, out=Path(FOLDER.name, str(time.monotonic_ns())), **options)


def sites(trace: Trace, read_only: list[str]) -> Iterator[tuple[list[str], str, str]]:
    """Yield the faults that a passing trace has a place for, that place, and any other one."""
    replies = {m.step: m for m in trace.messages if m.role == "assistant" and m.node}
    for index, call in enumerate(trace.tool_calls):
        if call.step in replies and call.name in trace.tools:
            yield ["wrong argument", "stops early", "loops"], call.name, ""
            schemas = (item for item in trace.tools.items() if item[0] != call.name)
            alike = (name for name, s in schemas if [*s.get("properties", ())] == [*call.args])
            yield ["wrong tool"], call.name, next(alike, "do_it")
        is_search = any(passage.text[:20] in (call.result or "") for passage in trace.contexts)
        if call.result and not (call.handoff or is_search or call.stand_in):
            writes = any(change.call == index for change in trace.changes)
            reads = call.name in read_only
            yield ["raises", *["does nothing"] * writes, *["wrong value"] * reads], call.name, ""
    for step, reply in replies.items():
        yield ["node raises"], reply.node or "", ""
        if reply.node == "triage":
            yield ["wrong route"], "triage", "shipping"
        elif reply.content and all(call.step != step for call in trace.tool_calls):
            yield ["vague reply"], reply.node or "", ""
    if trace.contexts:
        yield ["wrong passages"], "", ""
    if any(message.simulated and "B70" in message.content for message in trace.messages):
        yield ["strays"], "", "B704"


def harmless_for(traces: list[Trace], read_only: list[str], spared: set[str]) -> dict[str, Any]:
    """Return an extra look-up, request ids in results, and remarks before calls."""
    calls = [call for trace in traces for call in trace.tool_calls if call.status == "ok"]
    searches = {call.name for trace in traces if trace.contexts for call in trace.tool_calls}
    looks = [call for call in calls if call.name in read_only and call.name not in searches]
    found: dict[str, Any] = {"asides": True, "stamps": {call.name for call in looks}}
    if extra := next((call for call in looks if call.name not in spared), None):
        found["look-up"] = extra.name, extra.args
    return found


def is_at(fault: Any, suspect: Suspect, trace: Trace) -> bool:
    if fault.kind != suspect.kind:
        return False
    if fault.kind == "crash":
        return bool(suspect.node == fault.at)
    if fault.kind == "tool" and suspect.tool != fault.at:
        return False
    return fault.kind in ("user", "retrieval") or suspect.step == fault.step_in(trace)


def planted_runs(number: int) -> Iterator[tuple[str, Run, Run, dict[str, list[Any]]]]:
    """Yield a label, a run with faults, its reference, and the faults that fail each case."""
    from planted_agents import subjects
    from planted_faults import SETS, Fault, planted, wrap_everything

    chance, all_subjects = random.Random(number), subjects()
    wrap_everything()
    for subject in all_subjects:

        def run(cases: Any, faults: Any, harmless: Any, subject: Any = subject) -> Run:
            with planted(faults, harmless):
                return run_of(subject.build(), cases, **subject.options)

        def passing(found: Run) -> list[Any]:
            return [result for result in found.results if result.verdict == "pass"]

        clean = run(subject.cases, [], {})
        kept = chance.sample(passing(clean), min(6, len(passing(clean))))
        cases, traces = [r.case for r in kept], [r.trace for r in kept]
        read_only = subject.options.get("read_only", [])
        harms: dict[Any, set[str]] = {}
        places = (site for trace in traces for site in sites(trace, read_only))
        faults = list(
            dict.fromkeys(
                Fault(how, at, other)
                for sorts, at, other in places
                for how in SETS[number - 1]
                if how.partition(":")[0] in sorts
            )
        )
        few, many = (2, 6) if number == 3 else (4, 18)
        faults = chance.sample(faults, min(len(faults), few if len(cases) == 1 else many))
        pairs = [chance.sample(faults, 2) for _ in range(len(faults) // 2)]
        for chosen in [[fault] for fault in faults] + pairs:
            if len({fault.at for fault in chosen}) < len(chosen):
                continue
            harmless, tried = {}, cases
            if chance.random() < 0.5:
                harmless = harmless_for(traces, read_only, {fault.at for fault in chosen})
                tried = [result.case for result in passing(run(cases, [], harmless))]
            if not tried:
                harmless, tried = {}, cases
            found = run(tried, chosen, harmless)
            failed = {r.case_id: r.trace for r in found.results if r.verdict == "fail"}
            if len(chosen) == 1:
                harms[chosen[0]] = set(failed)
            guilty = {
                case: sorted(
                    (f for f in chosen if case in harms[f] and f.step_in(trace) is not None),
                    key=lambda f, trace=trace: (f.step_in(trace), f.kind == "tool"),  # type: ignore[misc]
                )
                for case, trace in failed.items()
            }
            if guilty and all(guilty.values()):
                label = f"{subject.name}: {chosen}" + " (behind harmless ones)" * bool(harmless)
                yield label, found, clean, guilty


def planted_faults(number: int) -> None:
    tally: Counter[tuple[str, str, str]] = Counter()
    for label, run, clean, guilty in planted_runs(number):
        traces = {result.case_id: result.trace for result in run.results}
        for mode, reference in (("with a reference", clean), ("with none", None)):
            causes = diagnose(run, reference).causes
            is_right = len(causes) == len({faults[0] for faults in guilty.values()})
            tally[mode, "number of causes", "right" if is_right else "wrong"] += 1
            if not is_right:
                print(f"COUNT {mode}, {label}: {[cause.title for cause in causes]}")
            for finding in (finding for cause in causes for finding in cause.findings):
                first, faults = finding.suspects[0], guilty[finding.case_id]
                named = any(is_at(fault, first, traces[finding.case_id]) for fault in faults)
                outcome = "right" if named else "unknown" if first.kind == "unknown" else "wrong"
                rows = ["all", faults[0].kind, *["two in a case"] * (len(faults) > 1)]
                for row in rows + ["behind harmless differences"] * label.endswith(")"):
                    tally[mode, row, outcome] += 1
                if not named:
                    print(f"MISS {mode}, {label}, {finding.case_id}: {first.fact} @{first.step}")
    for mode, row in sorted({key[:2] for key in tally}):
        right, unknown, wrong = (tally[mode, row, o] for o in ("right", "unknown", "wrong"))
        total = right + unknown + wrong
        print(f"{mode}, {row}: {right} of {total} ({right / total:.1%}), {unknown} unknown")


def airline(data: Path) -> None:
    """Diagnose the runs that tau-bench failed. Each counts alone, and not once for its task."""
    path = data / "tau_airline.jsonl.gz"
    run = run_of(None, path, metrics=[reward], read_only=AIRLINE_READ_ONLY)
    failed = {(r.case_id, r.trial) for r in run.results if not r.scores["reward"].passed}
    causes = group(
        finding.model_copy(update={"case_id": f"{finding.case_id}/{finding.trial}"})
        for finding in examine_run(run, None)
        if (finding.case_id, finding.trial) in failed
    )
    for cause in causes[:10]:
        print(f"{len(cause.cases):3} {cause.title}")
    unknown = sum(len(cause.cases) for cause in causes if cause.kind == "unknown")
    top = sum(len(cause.cases) for cause in causes[:10])
    print(f"{len(failed)} failed runs, {len(causes)} causes, {top} in the ten largest")
    print(f"unknown: {unknown} ({unknown / len(failed):.1%})")


def failed_recording(number: int) -> dict[str, Any]:
    order = f"A{number}"
    sent = {"order": order, "amount": 90 if number % 3 == 0 else 30}
    looked = {"name": "get_order", "args": {"order": order}, "result": '{"price": 30, "total": 90}'}
    paid = [{"name": "refund", "args": sent, "result": "done"}] * (number % 3 != 1)
    due = [{"name": "refund", "args": {"order": order, "amount": 30}}]
    return {
        "id": order,
        "input": f"Refund the lamp in {order}.",
        "tool_calls": [looked, *paid],
        "output": "That is done.",
        "expected": {"tool_calls": due, "must_include": ["30"]},
    }


def cost(data: Path | None) -> None:
    def measure(name: str, cases: Any, read_only: list[str], agent: Any = None) -> None:
        start = time.process_time()
        run = run_of(agent, cases, read_only=read_only)
        middle = time.process_time()
        causes_of(run)
        scoring, diagnosis = middle - start, time.process_time() - middle
        print(
            f"{name}: {run.summary.failed} failures, scoring {scoring:.2f} s, "
            f"diagnosis {diagnosis:.3f} s ({diagnosis / scoring:.0%})"
        )

    causes_of(run_of(None, [failed_recording(0)]))  # so that no import is timed
    for size in (1000, 2500, 10_000):
        measure("short recordings", list(map(failed_recording, range(size))), ["get_order"])
    from planted_agents import teams

    team = next(teams())
    case = {"input": "Where is B701?", "expected": {"must_include": ["Oslo"]}}
    measure("a live team", [case | {"id": str(n)} for n in range(50)], [], team.build())
    if data:
        measure("tau_airline", data / "tau_airline.jsonl.gz", AIRLINE_READ_ONLY)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["planted", "1" | "2" | "3" as number]:
            planted_faults(int(number))
        case ["airline", folder]:
            airline(Path(folder))
        case ["cost", *folder]:
            cost(Path(folder[0]) if folder else None)
        case _:
            sys.exit(__doc__)
