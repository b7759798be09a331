// The page of a monitor's store: scores over time, alerts, causes, and the worst conversations.
const PERIODS = [7, 14, 30, 90]; // days
const DAY = 86400000;
const dayNumber = (day) => Date.parse(day) / DAY;
const LOSSES = {dropped: "dropped", over_budget: "over the daily budget", errors: "with an error of the monitor or a metric"};

// `valueOf(day)` gives {y, text}, or nothing. The line breaks at a day with no value, and at each of `breaks`.
function dailyChart(period, title, axisOf, valueOf, breaks = []) {
  const dots = Object.entries(period.days).flatMap(([day, facts]) => {
    const value = valueOf(facts);
    return value ? [{x: dayNumber(day), y: value.y, tone: "plain", text: `${day}: ${value.text}`}] : [];
  });
  const starts = breaks.map(dayNumber);
  const line = dots.flatMap(({x, y}, i) => i && (dots[i - 1].x < x - 1 || starts.includes(x)) ? [[x - 0.5, null], [x, y]] : [[x, y]]);
  return dots.length > 0 && chart({title, dots, line, y: axisOf(dots.map((dot) => dot.y)),
    x: stepAxis(dayNumber(period.first), dayNumber(period.last), (day) => shortDate(day * DAY))});
}

function metricChart(period, name) {
  const changes = period.changes.filter(([metric]) => metric === name).map(([, day]) => day);
  const of = (named) => Object.hasOwn(named, name) && named[name];
  const unmeasured = Object.values(period.days).reduce((sum, day) => sum + of(day.unmeasured), 0);
  const axisOf = (values) => amountAxis([...values, of(period.ceilings) || 0], short);
  const valueOf = ({metrics}) => of(metrics) && {y: metrics[name].mean, text: `${number(metrics[name].mean)} over ${count(metrics[name].scored, "event")}`};
  return h("div", dailyChart(period, `${name}, daily mean`, axisOf, valueOf, changes),
    unmeasured > 0 && warning([name, ` could not be measured for ${count(unmeasured, "event")}.`]),
    changes.length > 0 && warning([name, ` itself changed on ${changes.join(", ")}, so its earlier scores are not comparable.`]));
}

function scoresCard(period) {
  const names = new Set(Object.values(period.days).flatMap((day) => [...Object.keys(day.metrics), ...Object.keys(day.unmeasured)]));
  const thumbs = dailyChart(period, "Thumbs-downs", (values) => ({...amountAxis(values, whole), steps: [...WHOLE_STEPS, 1e3, 1e4, 1e5]}),
    ({counts: {thumbs_down: down = 0, thumbs_up: up = 0}}) => ({y: down, text: `${whole(down)} down, ${whole(up)} up`}));
  const isRated = Object.values(period.days).some(({counts}) => counts.thumbs_down || counts.thumbs_up);
  return (names.size > 0 || isRated) && card("Scores over time", h("div.grid.charts", [...names].map((name) => metricChart(period, name)), isRated && thumbs));
}

function alertsCard({alerts}) {
  return card(alerts.length ? count(alerts.length, "alert") : "No alert",
    alerts.toReversed().map(({day, alert, message}) => h("div.score", h("p.text", h("b.warn", alert), h("span.muted", ` · ${day}`)), longText("div.text", message))),
    alerts.length > 0 && h("p.muted", "The store keeps the latest alert of each kind and subject."));
}

function productionHead(period, wanted) {
  const total = (name) => Object.values(period.days).reduce((sum, day) => sum + (day.counts[name] ?? 0), 0);
  const losses = Object.entries(LOSSES).filter(([name]) => total(name)).map(([name, words]) => `${whole(total(name))} ${words}`);
  return h("section.card",
    h("div.heading", h("h1", "Production"), isServed && tabs("days", wanted.days ?? "14", PERIODS.map((days) => [`${days}`, `${days} days`, {cause: ""}]))),
    h("p", `${period.first} to ${period.last} (UTC): ${count(total("offered"), "event")}, ${whole(total("scored"))} scored, ${count(total("thumbs_down"), "thumbs-down")}`),
    losses.length > 0 && warning(`Not scored in full: ${losses.join(", ")}.`),
    !Object.keys(period.days).length ? warning("The store has nothing in that period.") : period.is_silent && warning(`Nothing has been stored since ${period.last}.`),
    h("p.muted.text", period.name));
}

function makeCaseView(event, period, key) {
  if (!event.has_input) return h("p.muted", "Its input was not kept, so it cannot become a case.");
  if (!isServed) return h("p", "Make it a case: ", h("code.text", event.command));
  const status = h("span.text", {role: "status"}, h("span.muted", `Adds it to ${period.cases_file}.`));
  const report = ({is_new, notes}) => refill(status, !is_new ? `${period.cases_file} already has a case with this input.`
    : [h("b.good", `Added to ${period.cases_file}.`), withCode(" Say what it should expect, then remove its tag `needs-review`."), notes && ` ${notes}`]);
  const add = () => ask("add_case", key, event.id).then(report, (error) => refill(status, h("span.bad", `Not added: ${error.message}`)));
  return h("p", h("button.tab", "Make it a case", {onclick: add}), " ", status,
    period.is_rewritten && h("span.muted", " That file is written anew without its comments, after a copy is kept beside it as a .bak file."));
}

function conversationView(event, period, key) {
  const body = region("div");
  const show = () => body.show(event.id, () => [makeCaseView(event, period, key), h("p.muted.text", `Event ${event.id}`), trialView(event.trial, {about: {}})]);
  return h("details.conversation", {ontoggle: show},
    h("summary", h("b.text", event.question || "(no input)"), h("small.text", joined([event.at && moment(event.at), event.why]))), body);
}

function productionCauses({heading, causes}) {
  return card(heading, causes.map((cause, place) => h("div.score", h("p.text", h("b", cause.title)),
    causeFacts(cause, link({cause: `${place + 1}`}, count(cause.size, "conversation"), {id: `cause-${place}`})))));
}

function worstCard(found, period, wanted) {
  const cause = found.causes[wanted.cause - 1], size = cause?.size ?? found.failed;
  const events = (cause?.worst ?? found.worst).map((id) => found.events.find((event) => event.id === id));
  return h("section.card", h("h2", "The worst conversations", {id: "worst", tabIndex: -1}),
    h("p.muted", `${whole(found.failed)} of the ${count(found.read, "stored event")} failed`, found.unscored > 0 && [`, and ${whole(found.unscored)} got no `, term("unscored", "verdict")], ".",
      found.since && ` Only the latest were read, from ${moment(found.since)}.`, size > 1 && " Thumbs-downs and crashes come first, then those that failed the most checks."),
    cause && h("p.text", `Only where ${cause.title}. `, link({cause: ""}, "Show all")),
    events.map((event) => conversationView(event, period, wanted.production)),
    size > events.length && h("p.muted", withCode(`${whole(size - events.length)} more failed. \`agent-evals monitor --export FOLDER\` writes all as a run.`)));
}

async function productionPage(wanted) {
  const question = [wanted.production, wanted.days ?? "14"], period = await ask("production", ...question);
  const causes = region("div"), worst = region("div");
  const page = h("div", productionHead(period, wanted), scoresCard(period), h("div.columns", alertsCard(period), causes), worst);
  let found, shownCause = wanted.cause;
  page.update = () => {
    if (!found) return worst.show(null, () => h("p.muted", {role: "status"}, "Reading the conversations…"));
    const {cause} = address();
    causes.show(null, () => found.causes.length > 0 && productionCauses(found));
    worst.show([cause], () => worstCard(found, period, address()));
    if (shownCause !== (shownCause = cause)) document.getElementById("worst").focus();
  };
  page.start = () => ask("conversations", ...question).then((answer) => {
    found = answer;
    if (page.isConnected) page.update();
  }, (error) => refill(worst, warning(error.message)));
  return page;
}
