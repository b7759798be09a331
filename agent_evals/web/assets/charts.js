// Charts. uPlot draws the axes and the line. The dots are elements, so that they can be links.
const cssColor = (name) => getComputedStyle(main).getPropertyValue(`--${name}`);
const short = (value) => value.toLocaleString("en", {maximumSignificantDigits: 3});
const WHOLE_STEPS = [1, 2, 5, 10, 20, 50, 100];
const APART = 5; // pixels; an interval is moved aside so that it does not hide another

// An axis is {range, format}, and may have a `label`, be `isLog`, or have ticks only at `steps`.
function shareAxis(values) {
  const low = Math.floor(Math.min(0.9, ...values.filter((value) => value !== null)) * 10) / 10, margin = (1 - low) / 15;
  return {range: [low - margin, 1 + margin], format: percent};
}

function amountAxis(values, format) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)], margin = (high - low || 1) / 8;
  return {range: [low < 0 ? low - margin : 0, high + margin], format};
}

// An axis of rounds, runs or days. `format` is called only for those from `first` to `last`.
function stepAxis(first, last, format) {
  const margin = Math.max(0.3, (last - first) / 25);
  return {range: [first - margin, last + margin], steps: WHOLE_STEPS, format: (at) => at < first || at > last ? "" : format(at)};
}

function plotOptions({x, y, height}, width) {
  const font = "12px system-ui, sans-serif", grid = {stroke: cssColor("line"), width: 1};
  const scale = ({range, isLog}) => ({time: false, range: () => range, distr: isLog ? 3 : 1});
  const axis = ({format, steps, label}) => ({
    font, grid, label, labelFont: font, labelSize: 18, stroke: cssColor("muted"), ticks: {show: false}, ...steps && {incrs: steps},
    values: (_, ticks) => ticks.map((tick) => tick === null ? "" : format(tick)),
  });
  return {
    width, height, padding: [8, 28, 0, 0], legend: {show: false}, cursor: {show: false}, scales: {x: scale(x), y: scale(y)},
    axes: [{...axis(x), size: 24, space: 60}, {...axis(y), size: y.label ? 48 : 58, space: 28}],
    series: [{}, {stroke: cssColor("link"), width: 2, points: {show: false}}],
  };
}

function placeDots(plot, dots) {
  const put = (node, left, y) => plot.over.appendChild((Object.assign(node.style, {left: `${left}px`, top: `${plot.valToPos(y, "y")}px`}), node));
  const placed = [];
  plot.over.replaceChildren();
  for (const dot of dots) {
    const {x, y, low, high, tone, text, target} = dot;
    let left = plot.valToPos(x, "x");
    if (typeof low === "number") {
      while (placed.some((other) => Math.abs(other.left - left) < APART)) left += 1;
      put(h(`i.whisker.${tone}`), left, high).style.height = `${plot.valToPos(low, "y") - plot.valToPos(high, "y")}px`;
    }
    put(h(`a.dot.${tone}`, {title: visible(text)}, target && {href: target, tabIndex: -1}), left, y);
    placed.push({...dot, left});
  }
  // A label stands on a side where it covers no dot or label, or else below them.
  const taken = [...plot.over.querySelectorAll(".dot")].map((dot) => dot.getBoundingClientRect()), area = plot.root.getBoundingClientRect();
  for (const {left, y, label} of placed.filter((dot) => dot.label).sort((a, b) => b.y - a.y)) {
    const node = put(h(`span.label.${left > plot.over.clientWidth * 0.6 ? "before" : ""}`, label), left, y);
    const covers = (other, own = node.getBoundingClientRect()) => own.left < other.right && other.left < own.right && own.top < other.bottom && other.top < own.bottom;
    const fits = (own = node.getBoundingClientRect()) => own.left >= area.left && own.right <= area.right && !taken.some((other) => covers(other));
    if (!fits()) node.classList.toggle("before");
    if (!fits()) node.classList.toggle("before"); // neither side is free
    while (taken.some((other) => covers(other))) node.style.top = `${node.offsetTop + 4}px`;
    taken.push(node.getBoundingClientRect());
  }
}

// `line` is a list of [x, y], in which a y of null is a break. A dot is {x, y, tone, text}, and may
// have an interval from `low` to `high`, a `label` and a `target`. The dots' texts say all that is drawn.
function chart({title, x, y, dots, line = [], height = 150}) {
  const holder = h("div.plot", {role: "img", ariaLabel: visible(`${title}. Its figures follow, as text.`)});
  const points = line.length ? line : x.range.map((end) => [end, null]);
  let plot;
  holder.style.height = `${height}px`;
  holder.draw = () => {
    plot?.destroy();
    const options = {...plotOptions({x, y, height}, holder.clientWidth), hooks: {draw: [(drawn) => placeDots(drawn, dots)]}};
    plot = holder.clientWidth ? new uPlot(options, [0, 1].map((axis) => points.map((point) => point[axis])), holder) : null;
  };
  new ResizeObserver(holder.draw).observe(holder);
  return h("figure.chart", h("figcaption.text", title), holder,
    h("details", h("summary.muted", "As text"), h("ul", dots.map((dot) => h("li.text", dot.text)))));
}

matchMedia("(prefers-color-scheme: dark)").onchange = () => document.querySelectorAll(".plot").forEach((holder) => holder.draw());
