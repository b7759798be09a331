// The agent's graph, with the path that a trial took and the node to blame.
const [START, END] = ["__start__", "__end__"];
const BOX = {height: 26, gapX: 18, gapY: 30, letter: 7.2, longest: 28};

// Arranges the nodes in rows, each below its predecessors. Edges that close a cycle are ignored.
function layers(nodes, edges) {
  const leaving = groupBy(edges, ([source]) => source), order = [], seen = new Set();
  const visit = (node) => {
    if (seen.has(node)) return;
    seen.add(node);
    for (const [, target] of leaving.get(node) ?? []) visit(target);
    order.unshift(node);
  };
  nodes.forEach(visit);
  const depth = new Map(order.map((node) => [node, node === START ? 0 : 1]));
  for (const [place, node] of order.entries()) {
    for (const [, target] of leaving.get(node) ?? []) {
      if (order.indexOf(target) > place) depth.set(target, Math.max(depth.get(target), depth.get(node) + 1));
    }
  }
  if (depth.delete(END)) depth.set(END, Math.max(...depth.values()) + 1);
  return [...groupBy(nodes, (node) => depth.get(node))].sort((a, b) => a[0] - b[0]).map(([, row]) => row);
}

function placed(rows, labelOf) {
  const widthOf = (node) => labelOf(node).length * BOX.letter + 20;
  const spans = rows.map((row) => row.reduce((sum, node) => sum + widthOf(node) + BOX.gapX, -BOX.gapX));
  const width = Math.max(...spans) + 120, boxes = new Map();
  for (const [level, row] of rows.entries()) {
    let left = (width - spans[level]) / 2;
    for (const node of row) {
      boxes.set(node, {left, width: widthOf(node), top: 4 + level * (BOX.height + BOX.gapY), level});
      left += widthOf(node) + BOX.gapX;
    }
  }
  return {boxes, width, height: rows.length * (BOX.height + BOX.gapY) - BOX.gapY + 8};
}

// Returns an edge's SVG path: straight between adjacent rows, else curved left going down and right going up.
function curve(from, to) {
  const drop = to.level - from.level;
  if (Math.abs(drop) === 1) {
    const x = (box) => box.left + box.width / 2 - 6 * drop;
    return `M${x(from)},${from.top + (drop > 0 ? BOX.height : 0)} L${x(to)},${to.top + (drop > 0 ? 0 : BOX.height)}`;
  }
  const side = drop > 0 ? -1 : 1, edge = (box) => box.left + (side > 0 ? box.width : 0);
  const reach = side * Math.min(30 + 12 * Math.abs(drop), 75);
  const [y1, y2] = [from.top + BOX.height / 2 - 5 * side, to.top + BOX.height / 2 + 5 * side];
  return `M${edge(from)},${y1} C${edge(from) + reach},${y1} ${edge(to) + reach},${y2} ${edge(to)},${y2}`;
}

function graphView(diagram, trial) {
  const isDrawn = ([, target]) => !target.endsWith(`/${END}`); // a subgraph ends in the node that holds it
  const known = new Map((diagram?.edges ?? []).map(([source, target, isConditional]) => [JSON.stringify([source, target]), isConditional]));
  const taken = new Set(trial.edges.map((edge) => JSON.stringify(edge)));
  const edges = [...new Set([...taken, ...known.keys()])].map((edge) => JSON.parse(edge)).filter(isDrawn);
  const visits = groupBy(trial.path, (node) => node);
  const nodes = [...new Set([START, ...visits.keys(), ...diagram?.nodes ?? [], ...edges.flat()])];
  const labelOf = (node) => {
    const name = {[START]: "start", [END]: "end"}[node] ?? node, times = visits.get(node)?.length;
    return (name.length > BOX.longest ? `…${name.slice(1 - BOX.longest)}` : name) + (times > 1 ? ` ×${times}` : "");
  };
  const {boxes, width, height} = placed(layers(nodes, edges), labelOf);
  const arrowhead = (id) => svg("marker", {id, viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", orient: "auto"},
    svg("path", {d: "M0,0 L8,4 L0,8 z"}));
  const arrow = (edge) => {
    const key = JSON.stringify(edge), state = taken.has(key) ? "taken" : "idle";
    return svg("path", {class: `edge ${state} ${known.get(key) ? "conditional" : ""}`, d: curve(...edge.map((node) => boxes.get(node))), "marker-end": `url(#${state})`});
  };
  const box = ([node, at]) => svg("g", {class: `node ${visits.has(node) ? "taken" : ""} ${node === trial.blamed ? "blamed" : ""}`},
    svg("title", {}, node),
    svg("rect", {x: at.left, y: at.top, width: at.width, height: BOX.height, rx: node === START || node === END ? 13 : 5}),
    svg("text", {x: at.left + at.width / 2, y: at.top + 17}, labelOf(node)));
  return [
    longText("p.text", trial.path.join(" → ")),
    trial.blamed && h("p", term("blame", "Node to blame"), ": ", h("b.bad", trial.blamed)),
    h("div.scroll", svg("svg", {class: "graph", width, height, role: "img", "aria-label": "The graph, with the path taken"},
      arrowhead("taken"), arrowhead("idle"), edges.map(arrow), [...boxes].map(box))),
    !diagram && h("p.muted", "The run does not hold the whole graph, so only this path is drawn."),
  ];
}
