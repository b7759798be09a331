// The home page of `agent-evals view`: each suite's latest verdict, its trend, and what newly broke.
const RECENT = 3; // runs of a suite that are listed before the rest are folded
const TREND = 40; // the most runs in a trend

const passedText = ({passed, unscored, total}) => `${whole(passed)} of ${whole(total)} passed${unscored ? `, ${whole(unscored)} unscored` : ""}`;
const shortDate = (date) => new Date(date).toLocaleDateString("en", {month: "short", day: "numeric", timeZone: "UTC"});

function trendChart(runs) {
  const dots = runs.map(({key, started, summary}, place) => ({
    x: place, y: summary.pass_rate, tone: summary.verdict, target: href({run: key}, {}),
    text: `${moment(started)}: ${summary.verdict}, ${passedText(summary)} (${percent(summary.pass_rate)})`,
  }));
  const isOneDay = shortDate(runs[0].started) === shortDate(runs.at(-1).started);
  const when = (place) => isOneDay ? runs[place].started.slice(11, 16) : shortDate(runs[place].started);
  return chart({
    title: `Pass rate of the last ${runs.length} whole runs`, dots, line: dots.map(({x, y}) => [x, y]),
    x: stepAxis(0, runs.length - 1, when), y: shareAxis(dots.map((dot) => dot.y)), height: 130,
  });
}

// The server reads both runs for this line, so it comes later, and for one suite at a time.
let comparing = Promise.resolve();
function newlyBroken(run, earlier) {
  const line = h("div.broke.text", h("span.muted", "Comparing with the run before…")), both = {run: run.key, against: earlier.key};
  comparing = comparing.then(() => ask("broken", run.key, earlier.key)).then(({broken, has_more, uncompared, is_comparable}) => refill(line,
    !is_comparable ? h("span.muted", "It shares no case with the run before.")
      : !broken.length ? h("span.muted", has_more ? "Too many cases fail to tell here what newly broke." : `No ${run.summary.unscored ? "scored " : ""}case newly broke since the run before.`)
      : [h("b", pageLink({...both, show: "broken"}, `${has_more ? "At least " : ""}${count(broken.length, "case")} newly broke`, {className: "bad"})), ": ",
        joined(broken.slice(0, LINKED).map((id) => pageLink({...both, case: id}, id)), ", "), broken.length > LINKED && ", …"],
    is_comparable && uncompared > 0 && h("div.warn", `Not compared: ${count(uncompared, "failed case")} (new, edited or unscored before).`)),
  (error) => refill(line, h("span.warn", error.message)));
  return line;
}

function pastRunRow(run, earlier) {
  const {summary} = run;
  return h("div.past",
    h("span", badge(summary?.verdict ?? "unfinished")),
    h("span", pageLink({run: run.key}, moment(run.started), {id: `run-${run.key}`}), h("small.text", joined([run.key, run.commit]))),
    h("span", summary && passedText(summary), summary && run.partial && [" ", badge(run.partial)]),
    h("span", earlier && summary && pageLink({run: run.key, against: earlier.key}, "compare with the one before", {id: `compare-${run.key}`})));
}

// Only a whole run gives its suite a verdict: one of a few cases may pass while the suite fails.
const wholeRuns = (runs) => runs.filter((run) => !run.partial);
const latestBadge = (runs) => badge(wholeRuns(runs).at(-1)?.summary.verdict ?? "no verdict");

function historyView(runs) {
  const complete = wholeRuns(runs), [latest, earlier] = complete.toReversed();
  const rows = runs.map((run) => pastRunRow(run, complete.findLast((each) => each.started < run.started))).reverse();
  return [
    h("div.columns",
      h("div", latest ? [
        h("p", pageLink({run: latest.key}, h("b", passedText(latest.summary)), {id: `latest-${latest.key}`}), h("span.muted", ` · ${moment(latest.started)}`)),
        latest.summary.gates.filter((gate) => gate.verdict !== "pass").map((gate) => h("p.text", h("b", gate.name), ": ", withCode(gate.reason))),
        earlier && newlyBroken(latest, earlier),
      ] : h("p.muted", "No run of all its cases has finished.")),
      earlier && trendChart(complete.slice(-TREND))),
    rows.slice(0, RECENT),
    rows.length > RECENT && h("details", h("summary", count(rows.length - RECENT, "earlier run")), rows.slice(RECENT)),
  ];
}

function pageList(title, kind, keys) {
  const items = keys.map((key) => h("li.text", pageLink({[kind]: key}, key, {id: `${kind}-${key}`})));
  return keys.length > 0 && h("div.pages", h("h3", title), h("ul", items.slice(0, RECENT)),
    items.length > RECENT && h("details", h("summary", `${whole(items.length - RECENT)} more`), h("ul", items.slice(RECENT))));
}

// A variant's history is built when it is unfolded, so that no run is read for a hidden line.
function variantHistory({variant, runs}) {
  const body = region("div");
  return h("details.variant", {ontoggle: () => body.show(variant, () => historyView(runs))}, h("summary.text", latestBadge(runs), " ", variant), body);
}

function suiteCard({name, runs, variants, experiments, loops, reviews}) {
  return [
    h("h2.text", runs.length > 0 && [latestBadge(runs), " "], name),
    runs.length > 0 && historyView(runs),
    h("div.grid", pageList("Experiments", "experiment", experiments), pageList("Loops", "loop", loops), pageList("Reviews", "review", reviews)),
    variants.length > 0 && [h("h3", "Variants, as they last ran"), variants.map(variantHistory)],
  ];
}

function comparisonPicker(runs) {
  const options = runs.map((run) => [run.key, `${run.name}, ${run.key}`]);
  const ofOneSuite = [...groupBy(runs, (run) => run.name).values()].find((same) => same.length > 1) ?? runs;
  const [later, earlier] = [0, 1].map((place) => choice(`pick-${place}`, place ? "The earlier run" : "The later run", options, ofOneSuite[place].key, () => {}));
  const compare = () => go({run: later.value, against: earlier.value});
  return card("Compare two runs", h("div.controls", later, "beside", earlier, h("button.tab", "Compare", {onclick: compare})));
}

function homeNotices({folder, damaged, stores, suites}) {
  return [
    h("h1", "Suites"), h("p.muted.text", folder),
    damaged.length > 0 && card(`${count(damaged.length, "run")} could not be opened`, damaged.map((why) => longText("p.warning.text", why))),
    stores.length > 0 && card("Production", stores.map(([key, name]) => h("p.text", pageLink({production: key}, name, {id: `store-${key}`}),
      h("span.muted", " · scores over time, alerts, causes and the worst conversations")))),
    !suites.length && !damaged.length && h("p", "There is no run in this folder yet."),
  ];
}

// Each suite is built again only when it has changed, so that what the reader unfolded stays open.
async function homePage() {
  const notices = region("div"), list = region("div"), picker = region("div"), page = h("div", notices, list, picker), cards = new Map();
  const show = (home) => {
    const runs = home.suites.flatMap((suite) => [suite, ...suite.variants]).flatMap((each) => each.runs).sort((a, b) => b.started.localeCompare(a.started));
    notices.show({...home, suites: home.suites.length}, () => homeNotices(home));
    for (const suite of home.suites) {
      if (!cards.has(suite.name)) cards.set(suite.name, region("section.card.suite"));
      cards.get(suite.name).show(suite, () => suiteCard(suite));
    }
    list.show(home.suites.map((suite) => suite.name), () => home.suites.map((suite) => cards.get(suite.name)));
    picker.show(runs.map((run) => run.key), () => runs.length > 1 && comparisonPicker(runs));
  };
  const follow = async () => {
    for (await pause(3000); page.isConnected; await pause(3000)) show(await ask("home"));
  };
  show(await ask("home"));
  page.start = () => follow().catch(showError);
  return page;
}
