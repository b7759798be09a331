// A team as a tree: each run of a member folds, and has a bar on a timeline that all share.
const FEW_STEPS = 30; // with no more, and no member at fault, all members start open
const INDENTED = 6; // levels

// Nests a turn's steps in their members, in order. A node is {member, items}, and an item is a node or a step.
function nested(steps, members, turn) {
  const root = {items: []}, nodes = new Map([[0, root]]);
  const nodeOf = (id) => {
    if (!nodes.has(id)) {
      nodes.set(id, {member: members[id], items: []});
      nodeOf(members[id].parent ?? 0).items.push(nodes.get(id));
    }
    return nodes.get(id);
  };
  const waiting = members.filter((member) => member.turn === turn); // in the order that they started
  const startUpTo = (id) => {
    while (waiting[0]?.id <= id) nodeOf(waiting.shift().id);
  };
  const answer = steps.findLast((step) => step.who === "agent");
  for (const step of steps) {
    startUpTo(step === answer ? Infinity : step.member ?? 0);
    nodeOf(step === answer ? 0 : step.member ?? 0).items.push(step); // the answer is never folded away
  }
  startUpTo(Infinity);
  return root.items;
}

function memberRow(member, team) {
  const {start, end, tokens, cost, seconds} = member, total = team.seconds;
  const bar = start !== null && end !== null && total > 0 && h("i");
  const when = bar ? `From ${AMOUNTS.latency(start)} to ${AMOUNTS.latency(end)}` : "";
  if (bar) Object.assign(bar.style, {left: `${100 * start / total}%`, width: `${100 * (end - start) / total}%`});
  const figure = (value, format) => h("span", value === null ? "–" : format(value));
  return [
    h("span.name", h("b", member.name, {title: visible(member.asked?.slice(0, 200) ?? "")}), member.id === team.at_fault && [" ", h("span.badge.bad", "at fault")],
      member.error && [" ", badge("error")], member.is_parallel && h("small", " in parallel")),
    total > 0 && h("span.lane", bar, bar && {title: when, role: "img", ariaLabel: when}),
    h("span.amounts", figure(member.steps, (steps) => count(steps, "step")), figure(tokens, (size) => count(size, "token")),
      figure(cost, AMOUNTS.cost), figure(seconds, AMOUNTS.latency)),
  ];
}

const itemWeight = (item) => item.items ? item.weight ??= heaviest(item.items, itemWeight) : weightOf(item);

// `view(itemsOf)` builds all that the tree is part of. `itemsOf(steps, turn)` gives it one turn's tree.
function teamView(team, turns, view) {
  const {members} = team, steps = turns.flatMap((turn) => turn.steps), toFault = new Set();
  const first = team.at_fault ?? steps.find((step) => step.member && weightOf(step))?.member;
  for (let id = first; id; id = members[id].parent) toFault.add(id);
  let isOpen = (id) => toFault.has(id) || (first === undefined && steps.length <= FEW_STEPS);

  const fact = (who, text, tone = "muted") => text && h("div.step", h("span.who", who), longText(`div.text.${tone}`, text));
  const list = (items, depth) => shortened(items, (item) => item.items ? memberView(item, depth) : stepView(item),
    (item) => item.items && toFault.has(item.member.id) ? 3 : itemWeight(item), "step");

  function memberView(node, depth) {
    const {member, items} = node, body = h(`div.${depth < INDENTED ? "inside" : ""}`);
    const build = () => body.hasChildNodes() || fill(body,
      fact("from", members[member.sender]?.name), fact("asked", member.asked), list(items, depth + 1),
      member.returned !== items.at(-1)?.text && fact("returned", member.returned), fact("error", member.error, "bad"));
    if (isOpen(member.id)) build();
    const tone = toFault.has(member.id) || itemWeight(node) ? "suspected" : "";
    return h(`details.member.${tone}`, {open: isOpen(member.id), ontoggle: build}, h("summary.row", memberRow(member, team)), body);
  }

  const tree = h("div"), show = () => refill(tree, view((own, turn) => list(nested(own, members, turn), 0)));
  const setAll = (label, value) => h("button.link", label, {onclick: () => { isOpen = () => value; show(); }});
  show();
  return h("div.team",
    h("div.links", setAll("Unfold all", true), setAll("Fold all", false), h("small", "Figures are a member's own, without its sub-agents'.")),
    h("div.row.axis", h("span.name"), team.seconds > 0 && h("small.lane", h("span", "0"), h("span", AMOUNTS.latency(team.seconds))), h("span.amounts")),
    h(`div.row.${team.at_fault === 0 ? "suspected" : ""}`, memberRow(members[0], team)), tree);
}

// The tree without the top graph's own steps, to stand above a comparison of all steps.
const membersView = ({team, turns}) => teamView(team, turns, (treeOf) =>
  turns.map((turn, place) => treeOf(turn.steps.filter((step) => step.member), place)));
