"""The edges of its graph that a trial took."""

from collections import defaultdict
from itertools import pairwise

from agent_evals.core.trace import END, START, Diagram, Trace, Visit

Pair = tuple[str, str]


def edges_taken(trace: Trace, diagram: Diagram | None) -> list[Pair]:
    """A trace has only visits. After parallel nodes, an edge counts only if it is sure."""
    declared = {edge[:2]: edge.is_conditional for edge in diagram.edges} if diagram else {}
    taken: list[Pair] = []
    for chain in _chains(trace):
        for sources, targets in pairwise(chain):
            taken += [
                (source, target)
                for target in targets
                for source in _causes(sources, target, declared)
            ]
    return list(dict.fromkeys(taken))


def _causes(sources: list[str], target: str, declared: dict[Pair, bool]) -> list[str]:
    """`declared` says of each edge whether it is conditional."""
    if len(set(sources)) == 1 or not declared or target.endswith(END):
        return sources
    possible = list(dict.fromkeys(source for source in sources if (source, target) in declared))
    return possible if len(possible) == 1 else [s for s in possible if not declared[s, target]]


def ran_in_parallel(trace: Trace) -> set[str]:
    """The nodes that shared a step with another, so that their choices may not show."""
    steps = (step for chain in _chains(trace) for step in chain[:-2])
    return {node for step in steps if len(set(step)) > 1 for node in step}


def _chains(trace: Trace) -> list[list[list[str]]]:
    """The nodes of each step, for each turn and for each run of a subgraph."""
    visits = trace.node_visits()
    runs: dict[tuple[int, str, int], list[Visit]] = defaultdict(list)
    entered: dict[str, int] = {}  # the place of each node's latest visit
    for place, visit in enumerate(visits):
        outer = visit.node.rpartition("/")[0]
        runs[visit.turn, outer, entered.get(outer, -1)].append(visit)
        entered[visit.node] = place
    chains = []
    for (turn, outer, _), own in runs.items():
        steps: dict[int, list[str]] = defaultdict(list)
        for visit in own:
            steps[visit.step].append(visit.node)
        has_ended = trace.next_nodes is None and (trace.status == "ok" or turn < visits[-1].turn)
        end = [[f"{outer}/{END}" if outer else END]] if has_ended else []
        start = [[outer or START]] if trace.next_nodes is None else []
        chains.append([*start, *steps.values(), *end])
    return chains
