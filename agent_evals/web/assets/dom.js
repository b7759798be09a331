// Building blocks of every page. A string always becomes a text node, never markup.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

const CONTROLS = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const visible = (text) => text.replace(CONTROLS, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

// Lists are flattened, and null, undefined and false are left out. A plain object sets properties.
function fill(node, ...children) {
  for (const child of children.flat(Infinity)) {
    if (child === null || child === undefined || child === false) continue;
    if (child.constructor === Object) Object.assign(node, child);
    else node.append(typeof child === "string" ? visible(child) : child);
  }
  return node;
}

// h("div.a.b", ...children)
function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  return fill(node, children);
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, children);
}

// Replaces what a node holds. The focus stays on the element with the same id.
function refill(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement.id;
  node.replaceChildren();
  fill(node, children);
  if (focused) document.getElementById(focused)?.focus({preventScroll: true});
}

// A part of the page that is built again only when what it shows has changed.
function region(spec) {
  const node = h(spec);
  let shown;
  node.show = (inputs, build) => {
    if (shown !== (shown = JSON.stringify(inputs))) refill(node, build());
  };
  return node;
}

async function post(body) {
  const reply = await fetch(location.href, {method: "POST", body: JSON.stringify(body)}).catch(() => {
    throw new Error("The server has stopped. Start agent-evals again, and open the address that it prints.");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

const whole = (value) => Math.round(value).toLocaleString("en");
// A small value gets more decimal places, so that it keeps two digits.
const fixed = (value, places) => value.toFixed(Math.abs(value) < 1e-9 ? places : Math.max(places, 1 - Math.floor(Math.log10(Math.abs(value)))));
const number = (value) => value === null ? "–" : Math.abs(value) >= 1000 ? whole(value) : fixed(value, 3);
const percent = (value) => value === null ? "–" : `${+(value * 100).toFixed(1)}%`;
const span = (low, high, format = number) => low === null ? "–" : `${format(low)} to ${format(high)}`;
const count = (size, noun) => `${whole(size)} ${noun}${size === 1 ? "" : "s"}`;
const moment = (iso) => `${iso.slice(0, 16).replace("T", " ")} UTC`;
const joined = (parts, separator = " · ") => parts.filter(Boolean).map((part, i) => [i > 0 && separator, part]);

const AMOUNTS = {
  latency: (seconds) => seconds < 1 ? `${whole(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`,
  tokens: whole,
  cost: (dollars) => `$${fixed(dollars, 4)}`,
};

const badge = (word) => h(`span.badge.${word.replaceAll(" ", "_")}`, word.replaceAll("_", " "));
const card = (title, ...body) => h("section.card", h("h2", title), body);
const withCode = (text) => text.split(/`([^`\n]+)`/).map((part, i) => i % 2 ? h("code", part) : part);
const warning = (text) => h("p.warning.text", typeof text === "string" ? withCode(text) : text);

function table(headings, rows) {
  const head = h("thead", h("tr", headings.map((heading) => h("th", heading))));
  // On a narrow screen a row wraps, and each cell then shows its heading.
  const labels = [...head.querySelectorAll("th")].map((cell) => cell.querySelector(".term:first-child")?.textContent ?? cell.textContent);
  const cell = (content, place) => h("td", content, {ariaDescription: labels[place]});
  return h("table.figures", head, h("tbody", rows.map((row) => h("tr", row.map(cell)))));
}

function bar(parts, total) {
  return h("div.bar", Object.entries(parts).map(([kind, size]) => {
    const part = h(`i.${kind}`, {title: `${size} ${kind}`});
    part.style.width = `${100 * size / total}%`;
    return part;
  }));
}

function choice(id, label, options, value, onchange) {
  const select = h("select", options.map(([key, text]) => h("option", {value: key}, text)));
  return fill(select, {id, ariaLabel: label, value, onchange: () => onchange(select.value)});
}

function groupBy(items, keysOf) {
  const groups = new Map();
  for (const item of items) {
    for (const key of new Set([keysOf(item) ?? []].flat())) {
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push(item);
    }
  }
  return groups;
}

const TERMS = {
  unscored: "Neither a pass nor a failure: the trace has a gap where a metric needs it, a score has a caveat or an error, a server or the scenario failed, or nothing was checked. It never helps a gate to pass.",
  skipped: "The metric does not apply, as the case expects nothing that it reads.",
  errors: "The metric should have given a score and could not, as after a crash, an outage, a gap in the trace or a fault of the judge.",
  interval: "Where the true value likely lies, given so few cases. All trials of one case count as one observation.",
  "pass^k": "The chance that a case passes on every one of that many trials in a row.",
  blame: "The node whose step went wrong first, working back from the check that failed.",
  alpha: "Krippendorff's alpha: 1 is full agreement, and 0 is what chance would give.",
};

// A word that explains itself when it is clicked.
function term(name, label = name) {
  const note = h("span.note", {popover: "auto"}, h("b", label), ": ", TERMS[name]);
  return [h("button.term", label, {title: TERMS[name], popoverTargetElement: note}), note];
}
