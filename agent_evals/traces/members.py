"""Decide which member of a team each event belongs to, and make the tree of members.

A member is a graph that runs inside another. It has the name that it was given, or else that of
the node or the tool that runs it.
"""

from collections import Counter, defaultdict
from operator import attrgetter

from agent_evals.core.members import TOP, UNNAMED_GRAPH, Member, time_covered
from agent_evals.core.trace import Interrupt, Message, Passage, ToolCall, Trace, Visit
from agent_evals.traces.events import Event, Events, GraphRun, NodeEvent, ToolEvent
from agent_evals.traces.matching import Call


class Team:
    """The members of one run.

    Attributes:
        members: Each run of a member, after the top graph's. Empty if the run had no team.
        top_name: The name that the top graph was given.
    """

    def __init__(self, events: Events) -> None:
        self.members: list[Member] = []
        self.top_name: str | None = None
        self._owners: dict[Event, int] = {}
        self._attempts: dict[int, list[GraphRun]] = defaultdict(list)
        self._batches: dict[int, object] = {}  # equal for the runs that one superstep began
        if events.members:
            self._add_stated(events.members)
        elif events.graphs:
            self._add_observed(events)

    def _add_stated(self, stated: dict[Event, Member]) -> None:
        self.members = list(stated.values())
        self._owners = {event: member.id for event, member in stated.items()}
        self.top_name, self.members[0].name = self.members[0].name, None

    def _add_observed(self, events: Events) -> None:
        graphs = events.graphs
        outermost = {graph.event.name for graph in graphs if not _host(graph.event)}
        inside = {graph.event for graph in graphs}
        has_lead = any(inside.isdisjoint(model.ancestors()) for model in events.models)
        if len(outermost) == 1 and not has_lead:  # or else code outside any graph directs the team
            self.top_name = next(iter(outermost - {UNNAMED_GRAPH, ""}), None)
            graphs = [graph for graph in graphs if _host(graph.event)]
        if graphs := [graph for graph in graphs if _name_of(graph.event)]:
            self._add_members(sorted(graphs, key=attrgetter("event.start")), events)
            self._add_times(events.graphs)
            self._mark_parallel()

    def delegations(self, calls: list[Call], tools: list[ToolEvent]) -> dict[Call, GraphRun]:
        """Return the calls that ran a member and no tool of their own, with the last such member.

        That member gets the call's id, which the tool's run may not have been told.
        """
        if not self._attempts:
            return {}
        busy = {run.tool for run in tools if self.id_of(run) == self.id_of(run.tool)}
        graphs = (graph for number, runs in self._attempts.items() if number for graph in runs)
        hosts = {_host(graph.event): graph for graph in graphs}
        found = {}
        for call in calls:
            if call.runs and call.runs[-1] not in busy and (graph := hosts.get(call.runs[-1])):
                found[call], member = graph, self.members[self.id_of(graph.event)]
                member.call_id = call.request.id = call.request.id or f"member-{member.id}"
        return found

    def add_to(self, trace: Trace) -> None:
        """Give a trace the tree of members, if it has more than the top graph."""
        if self.members[1:]:
            trace.members = self.members
        elif self.members:  # a recording says that its top graph worked alone
            trace.team = [TOP]
        if self.top_name:
            trace.top_name = self.top_name

    def assign(
        self, item: ToolCall | Message | Passage | Visit | Interrupt, event: Event | None
    ) -> None:
        """Note on a part of the trace in which member its event happened."""
        if self.members and (number := self.id_of(event)):
            item.agent, item.member = self.members[number].name, number

    def id_of(self, event: Event | None) -> int:
        """Return the id of the innermost member around an event."""
        passed = []
        while event is not None and event not in self._owners:
            passed.append(event)
            event = event.parent
        number = self._owners[event] if event else 0
        self._owners.update(dict.fromkeys(passed, number))
        return number

    def _add_members(self, graphs: list[GraphRun], events: Events) -> None:
        """Add the members' runs. A graph that resumes or is retried in one task is one run."""
        self.members.append(Member(id=0))
        known: dict[object, Member] = {}
        started: Counter[object] = Counter()
        for graph in graphs:
            event, host, name = graph.event, _host(graph.event), _name_of(graph.event)
            call_id = host.call_id if isinstance(host, ToolEvent) else None
            started.update([(event.node, call_id), (event.node, call_id, name)])
            key = (event.turn, event.task, call_id, name, started[event.node, call_id, name])
            # Early langchain-core gives a call's id only with its result, so not for a paused run.
            paused = known.get(without_id := (*key[:2], None, *key[3:]))
            if (
                key not in known
                and paused
                and self._attempts[paused.id][-1].event.node != event.node
            ):
                known[key], paused.call_id = known.pop(without_id), call_id
            if key not in known:
                parent = self.id_of(event.parent)
                known[key] = Member(id=len(self.members), name=name, parent=parent, turn=event.turn)
                if (node := event.node) and node.superstep is not None:
                    self._batches[len(self.members)] = (
                        node.parent,
                        node.superstep,
                        started[node, call_id],
                    )
                known[key].asked, known[key].call_id = graph.asked, call_id
                known[key].via = "delegation" if isinstance(host, ToolEvent) else "route"
                self.members.append(known[key])
            member = known[key]
            member.returned, member.error = graph.returned, graph.error
            self._owners[event] = member.id
            self._attempts[member.id].append(graph)
        self._add_handoffs(events)

    def _add_handoffs(self, events: Events) -> None:
        """Mark each member that a handoff in the previous superstep led to."""
        senders: dict[tuple[Event | None, int], int] = {}
        for run in events.tools:
            node = run.node if run.routes else None
            for each in (node, node.node) if node else ():  # in its own graph, or the parent
                if each and each.superstep is not None:
                    senders[each.parent, each.superstep + 1] = self.id_of(run)
        for member in self.members[1:] if senders else ():
            host = _host(self._attempts[member.id][0].event)
            if isinstance(host, NodeEvent) and (host.parent, host.superstep) in senders:
                member.via, member.sender = "handoff", senders[host.parent, host.superstep or 0]

    def _add_times(self, graphs: list[GraphRun]) -> None:
        first = min(graph.started_at for graph in graphs)
        last = max(graph.ended_at or graph.started_at for graph in graphs)
        self._attempts[0] = graphs
        spans = {
            number: [(each.started_at - first, (each.ended_at or last) - first) for each in runs]
            for number, runs in self._attempts.items()
        }
        inside: dict[int | None, list[tuple[float, float]]] = defaultdict(list)
        for member in self.members[1:]:
            inside[member.parent] += spans[member.id]
        for member in self.members:
            own = spans[member.id]
            member.start = round(min(start for start, _ in own), 6)
            member.end = round(max(end for _, end in own), 6)
            member.seconds = round(max(time_covered(own) - time_covered(inside[member.id]), 0), 6)

    def _mark_parallel(self) -> None:
        """Mark runs that overlap or began in one superstep, and those inside them, parallel."""
        firsts: dict[object, Member] = {}
        latest: dict[int | None, Member] = {}  # of each run's members so far, the last to end
        for member in self.members[1:]:
            first = firsts.setdefault(self._batches.get(member.id, member.id), member)
            before = latest.setdefault(member.parent, member)
            if first is member and (member.start or 0) < (before.end or 0):
                first = before
            if first is not member:
                member.parallel = first.parallel = first.parallel or first.id
            if (member.end or 0) > (before.end or 0):
                latest[member.parent] = member
        for member in self.members[1:]:
            member.parallel = self.members[member.parent or 0].parallel or member.parallel


def _host(event: Event) -> NodeEvent | ToolEvent | None:
    """Return the node or the tool in which a graph or a tool runs."""
    return next((e for e in event.ancestors() if isinstance(e, NodeEvent | ToolEvent)), None)


def _name_of(graph: Event) -> str | None:
    if graph.name and graph.name != UNNAMED_GRAPH:
        return graph.name
    return host.name if (host := _host(graph)) else None
