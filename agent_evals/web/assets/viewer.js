// Routing, and the home page. The URL's fragment holds all the state: #run=...&case=...&tag=...
const address = () => ({...data.start, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1)))});

// Returns the address with these changes. An empty value removes its key.
function href(changes, base = address()) {
  const kept = Object.entries({...base, ...changes}).filter(([key, value]) => value && value !== data.start?.[key]);
  return `#${new URLSearchParams(kept)}`;
}

const go = (changes) => { location.hash = href(changes); };
const link = (changes, ...children) => h("a", {href: href(changes)}, children);
const pageLink = (target, ...children) => h("a", {href: href(target, {})}, children);

function tabs(key, current, options) {
  return h("nav.tabs", options.map(([value, label, changes = {}]) =>
    h("a.tab", label, {id: `${key}-${value}`, href: href({[key]: value, ...changes}), ariaCurrent: value === current ? "true" : null})));
}

// The home page of `agent-evals view`, which lists what the folder holds.
const RECENT = 8; // runs of a suite that are listed before the rest are folded

// Draws a line chart of shares. Each dot is {label, value, tone}.
function trend(dots, title) {
  const [width, height, left, top] = [Math.min(innerWidth - 70, 720), 130, 44, 10];
  const low = Math.floor(Math.min(0.9, ...dots.map((dot) => dot.value)) * 10) / 10;
  const x = (place) => left + 10 + place * (width - left - 30) / Math.max(dots.length - 1, 1);
  const y = (value) => top + (1 - value) / (1 - low) * (height - top - 24);
  return svg("svg", {class: "trend", width, height, role: "img", "aria-label": title},
    [low, (low + 1) / 2, 1].map((value) => [
      svg("line", {x1: left, x2: width, y1: y(value), y2: y(value)}), svg("text", {x: 0, y: y(value) + 4}, percent(value))]),
    svg("polyline", {points: dots.map((dot, place) => `${x(place)},${y(dot.value)}`).join(" ")}),
    dots.map((dot, place) => [
      svg("circle", {class: dot.tone, cx: x(place), cy: y(dot.value), r: 4.5}, svg("title", {}, percent(dot.value))),
      svg("text", {x: x(place) - 3, y: height - 4}, dot.label)]));
}

function pastRunRow(run, earlier) {
  const {summary} = run;
  return h("div.past",
    h("span", badge(summary?.verdict ?? "unfinished")),
    h("span", pageLink({run: run.key}, moment(run.started)), h("small.text", joined([run.key, run.commit]))),
    h("span", summary && `${whole(summary.passed)} of ${whole(summary.total)} passed`, summary && run.partial && [" ", badge(run.partial)]),
    h("span", earlier && summary && pageLink({run: run.key, against: earlier.key}, "compare with the one before")));
}

function suiteCard(runs) {
  const complete = runs.filter((run) => !run.partial);
  const dots = complete.slice(-40).map(({summary}) => ({label: "", value: summary.pass_rate, tone: summary.verdict}));
  const rows = runs.map((run) => pastRunRow(run, complete.findLast((each) => each.started < run.started))).reverse();
  return card(runs[0].name, dots.length > 1 && trend(dots, "Pass rate of the whole runs, oldest first"), rows.slice(0, RECENT),
    rows.length > RECENT && h("details", h("summary", count(rows.length - RECENT, "earlier run")), rows.slice(RECENT)));
}

function comparisonPicker(runs) {
  const options = runs.map((run) => [run.key, `${run.name}, ${run.key}`]);
  const ofOneSuite = [...groupBy(runs, (run) => run.name).values()].find((same) => same.length > 1) ?? runs;
  const [later, earlier] = [0, 1].map((place) => choice(`pick-${place}`, place ? "The earlier run" : "The later run", options, ofOneSuite[place].key, () => {}));
  const compare = () => go({run: later.value, against: earlier.value});
  return card("Compare two runs", h("div.controls", later, "beside", earlier, h("button.tab", "Compare", {onclick: compare})));
}

function homeView(home) {
  const runs = home.suites.flat().sort((a, b) => b.started.localeCompare(a.started));
  const listed = (title, kind, keys) => keys.length > 0 && card(title, h("ul", keys.map((key) => h("li.text", pageLink({[kind]: key}, key)))));
  return [
    h("h1", "Runs"), h("p.muted.text", home.folder),
    home.damaged.length > 0 && card(`${count(home.damaged.length, "run")} could not be opened`, home.damaged.map((why) => longText("p.warning.text", why))),
    !runs.length && !home.loops.length && !home.damaged.length && h("p", "There is no run in this folder yet."),
    h("div.grid", listed("Experiments", "experiment", home.experiments), listed("Loops", "loop", home.loops), listed("Reviews", "review", home.reviews)),
    home.suites.map(suiteCard),
    runs.length > 1 && comparisonPicker(runs),
  ];
}

async function homePage() {
  const page = region("div"), show = (home) => page.show(home, () => homeView(home));
  const follow = async () => {
    for (await pause(3000); page.isConnected; await pause(3000)) show(await ask("home"));
  };
  show(await ask("home"));
  page.start = () => follow().catch(showError);
  return page;
}

async function reviewPage(wanted) {
  const run = wanted.review.split("/").slice(0, -1).join("/") || ".";
  return h("div", h("h1.text", wanted.review), reviewSummary(await ask("review", wanted.review), (item) => pageLink({run, case: item.case_id}, item.case_id)));
}

// Shows the page that the address names.
const PAGES = {review: reviewPage, loop: loopPage, experiment: experimentPage, run: runPage};
const KEYS = {j: "next", k: "previous", escape: "close"};
const errorLine = h("p.card.bad.text", {role: "alert", hidden: true});
let current = {};

const showError = (error) => refill(errorLine, withCode(error.message), {hidden: false});
const usualTitle = document.title;

function updatePage() {
  const wanted = address(), place = isServed && Object.keys(PAGES).map((kind) => wanted[kind]).find(Boolean);
  document.title = visible([wanted.case, place, usualTitle].filter(Boolean).join(" · "));
  current.page?.update?.();
}

async function showPage() {
  const wanted = address(), kind = Object.keys(PAGES).find((name) => wanted[name]);
  const key = JSON.stringify([kind, wanted[kind], wanted.against, wanted.variant]);
  if (key === current.key) return updatePage();
  const mine = current = {key}, frame = [isServed && kind && h("nav.top", pageLink({}, "← All runs")), errorLine];
  errorLine.hidden = true;
  try {
    mine.page = await (PAGES[kind] ?? homePage)(wanted);
  } catch (error) {
    showError(error);
  }
  if (current !== mine) return;
  const focused = document.activeElement.id;
  refill(main, frame, mine.page);
  updatePage();
  mine.page?.start?.();
  if (focused && !wanted.case) document.getElementById(focused)?.focus();
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select") || document.querySelector(":popover-open");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    document.getElementById("search")?.focus();
  } else if (KEYS[event.key.toLowerCase()] && address().case) {
    document.getElementById(KEYS[event.key.toLowerCase()])?.click();
  }
});
history.scrollRestoration = "manual"; // the browser would scroll before the page has changed
addEventListener("hashchange", showPage);
showPage();
