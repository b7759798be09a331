// The table of cases, its filters, and the pane beside it.
const PAGE = 100;
const FACETS = {cause: "reason", node: "node to blame", tag: "tag", category: "category", difficulty: "difficulty", lesson: "lesson"};
const nameIn = (run, facet, value) => facet === "lesson" && run.lessons?.get(value)?.slice(0, 100) || value;
const VIEWS = {
  all: () => true,
  broken: (each, run) => run.moved.get(each.id) === "broken",
  fixed: (each, run) => run.moved.get(each.id) === "fixed",
  fail: (each) => each.verdict === "fail",
  unscored: (each) => each.verdict === "unscored",
  flaky: (each) => each.isFlaky,
  pass: (each) => each.verdict === "pass",
};
const VIEW_HINTS = {
  broken: "Passes less often than before",
  fixed: "Passes more often than before",
  flaky: "Passed on some trials and failed on others",
  unscored: TERMS.unscored,
};
const COLUMNS = {
  result: ["Result", (each, run) => each.verdict === "pass" ? 3 : VIEWS.broken(each, run) ? 0 : each.verdict === "fail" ? 1 : 2],
  id: ["Case", (each) => each.id],
  line: ["Why, or its input", (each) => each.line],
  latency: ["Time", (each) => each.latency],
  tokens: ["Tokens", (each) => each.tokens],
  cost: ["Cost", (each) => each.cost],
};
const own = (object, key, fallback) => Object.hasOwn(object, key) ? key : fallback;

// `sort` is a column, with a minus for the greatest first. What was not measured comes last.
function sorted(cases, run, sort = "") {
  const [, keyOf] = COLUMNS[own(COLUMNS, sort.replace("-", ""), "result")], sign = sort.startsWith("-") ? -1 : 1;
  const byText = new Intl.Collator("en", {numeric: true}).compare;
  const order = (a, b) => (a === null) - (b === null) || sign * (typeof a === "string" ? byText(a, b) : a - b);
  return cases.map((each) => [keyOf(each, run), each]).sort(([a, x], [b, y]) => order(a, b) || x.index - y.index).map(([, each]) => each);
}

function heading(key, sort = "result") {
  const isSorted = sort.replace("-", "") === key, isDescending = sort.startsWith("-");
  const next = isSorted ? (isDescending ? key : `-${key}`) : key in AMOUNTS ? `-${key}` : key;
  return h(`th.${key}`, {ariaSort: isSorted ? (isDescending ? "descending" : "ascending") : null},
    link({sort: next}, COLUMNS[key][0], isSorted && (isDescending ? " ↓" : " ↑"), {id: `sort-${key}`}));
}

function caseRow(each, run, wanted) {
  const move = run.moved.get(each.id), before = move && run.comparison.before[each.id].pass_rate;
  const hasRepeats = each.trials.length > 1 || each.unrun > 0 || before?.length > 1;
  const counts = hasRepeats && [
    `${each.passed} of ${each.trials.length} passed`, each.unrun > 0 && `, ${each.unrun} not run`,
    before && `, was ${passedOf(before).replace(" passed", "")}`];
  return h(`tr.case.${each.id === wanted.case ? "open" : ""}`, {onclick: (event) => event.target.closest("a") || go(opening(each.id))},
    h("td.result", badge(each.verdict)),
    h("td.id", link(opening(each.id), each.id, {id: `case-${each.id}`}), move && [" ", badge(move)], counts && h("small", counts)),
    h("td.line.muted", h("div", each.line)),
    Object.keys(AMOUNTS).map((name) => h(`td.${name}`, each[name] === null ? h("span.muted", "–") : AMOUNTS[name](each[name]))));
}

// Returns [title, cases] for each group, the largest first.
function grouped(cases, run, facet) {
  if (!facet) return [[null, cases]];
  const groups = [...groupBy(cases, (each) => each[facet])].sort((a, b) => b[1].length - a[1].length);
  for (const group of groups) group[0] = nameIn(run, facet, group[0]);
  const rest = cases.filter((each) => ![each[facet] ?? []].flat().length);
  return [...groups, [`no ${FACETS[facet]}`, rest]].filter(([, members]) => members.length);
}

// `limitOf(title)` is how many cases of a group are listed. With 0, it is folded.
function caseTable(groups, run, wanted, limitOf, setLimit) {
  if (!groups.some(([, members]) => members.length)) return h("p.muted", run.hasMore ? "No case matches so far." : "No case matches.");
  const wide = (spec, cell, content) => h(spec, h(cell, {colSpan: wanted.case ? 2 : 6}, content));
  const bodies = groups.map(([title, members], place) => {
    const limit = limitOf(title);
    const toggle = {id: `group-${place}`, ariaExpanded: `${limit > 0}`, onclick: () => setLimit(title, limit ? 0 : PAGE)};
    const more = {id: `more-${place}`, onclick: () => setLimit(title, limit + PAGE)};
    return h("tbody",
      title !== null && wide("tr.group", "th", h("button.fold.text", `${title}: ${count(members.length, "case")}`, toggle)),
      members.slice(0, limit).map((each) => caseRow(each, run, wanted)),
      limit > 0 && members.length > limit && wide("tr", "td", h("button.tab", `Show more (${whole(members.length - limit)} left)`, more)));
  });
  return h("table.cases", h("thead", h("tr", Object.keys(COLUMNS).map((key) => heading(key, wanted.sort)))), bodies);
}

function facetChoices(run, wanted) {
  const values = Object.keys(FACETS).map((facet) => [facet, groupBy(run.cases.values(), (each) => each[facet])])
    .filter(([facet, groups]) => groups.size || wanted[facet]);
  const filters = values.map(([facet, groups]) => {
    if (wanted[facet] && !groups.has(wanted[facet])) groups.set(wanted[facet], []);
    const options = [...groups].sort((a, b) => b[1].length - a[1].length).map(([value, members]) => [value, `${nameIn(run, facet, value)} (${members.length})`]);
    return choice(`filter-${facet}`, FACETS[facet], [["", `any ${FACETS[facet]}`], ...options], wanted[facet] ?? "", (value) => go({[facet]: value}));
  });
  const ways = values.map(([facet]) => [facet, `group by ${FACETS[facet]}`]);
  return [filters, ways.length > 0 && choice("group", "Group", [["", "not grouped"], ...ways], wanted.group ?? "", (group) => go({group}))];
}

function viewTabs(run, matching, current) {
  const all = [...run.cases.values()];
  const options = Object.entries(VIEWS).filter(([name, fits]) => name === current || all.some((each) => fits(each, run)));
  return tabs("show", current, options.map(([name, fits]) =>
    [name, h("span", `${name} ${whole(matching.filter((each) => fits(each, run)).length)}`, {title: VIEW_HINTS[name] ?? ""})]));
}

function searchBox(update) {
  let timer;
  const box = h("input", {id: "search", type: "search", placeholder: "Search (/)", ariaLabel: "Search the cases"});
  box.oninput = () => {
    // One search is one step of the browser's history, however many letters it has.
    history[address().q ? "replaceState" : "pushState"](null, "", href({q: box.value}));
    clearTimeout(timer);
    timer = setTimeout(update, isServed ? 250 : 0);
  };
  return box;
}

function casesView(run) {
  const search = searchBox(() => view.update()), views = h("div"), facets = region("div.facets");
  const status = h("p.muted", {role: "status"}), list = h("div"), pane = casePane(run);
  const view = h("div.browser", h("section.card.list", h("div.controls", search, views, facets), status, list), pane);
  const limits = new Map(); // by facet and group, where the reader has changed it
  let found = {query: ""}, lastOpen;

  // The server reads the whole file for a search, so it is repeated only if that has changed.
  function searchFor(query) {
    const stamp = run.about.summary ? run.about.stamp : run.version;
    if (found.query === query && found.stamp === stamp) return;
    const mine = found = {query, stamp, ids: found.query === query ? found.ids : null};
    ask("search", run.key, query).then((ids) => {
      mine.ids = new Set(ids);
      view.update();
    }, showError);
  }

  view.update = () => {
    const wanted = address(), query = wanted.q?.trim(), show = own(VIEWS, wanted.show, "all");
    if (query) searchFor(query);
    if (search.value !== (wanted.q ?? "")) search.value = wanted.q ?? "";
    const chosen = Object.keys(FACETS).filter((facet) => wanted[facet]);
    if (wanted.why) loadCauses(run);
    const cause = run.causes?.[wanted.why - 1], ofCause = new Set(cause?.cases);
    const matching = [...run.cases.values()].filter((each) => (!wanted.why || ofCause.has(each.id)) &&
      (!query || found.ids?.has(each.id)) && chosen.every((facet) => [each[facet]].flat().includes(wanted[facet])));
    const groups = grouped(sorted(matching.filter((each) => VIEWS[show](each, run)), run, wanted.sort), run, own(FACETS, wanted.group));
    const order = [...new Set(groups.flatMap(([, members]) => members))], place = order.findIndex((each) => each.id === wanted.case);
    const isSearching = (query && !found.ids) || (wanted.why && !run.causes), keyOf = (title) => JSON.stringify([wanted.group, title]);
    const limitOf = (title) => limits.get(keyOf(title)) ?? (title === null || order.length <= PAGE ? PAGE : 0);
    const hasMoved = place >= 0 && wanted.case !== lastOpen;
    if (hasMoved) {
      const spots = groups.map(([title, members]) => [title, members.indexOf(order[place])]).filter(([, spot]) => spot >= 0);
      const [title, spot] = spots[0];
      if (!spots.some(([each, at]) => at < limitOf(each))) limits.set(keyOf(title), PAGE * Math.ceil((spot + 1) / PAGE));
    }

    refill(views, viewTabs(run, matching, show));
    facets.show([chosen.map((facet) => [facet, wanted[facet]]), wanted.group, run.hasMore || run.version], () => facetChoices(run, wanted));
    refill(status, isSearching && "Searching… ", wanted.why && [cause && `Only where ${cause.title}. `, link({why: ""}, "Show all"), " "], run.hasMore && `Read ${whole(run.trialsRead)} of ${count(run.about.trials, "trial")} so far.`);
    refill(list, !isSearching && caseTable(groups, run, wanted, limitOf, (title, limit) => { limits.set(keyOf(title), limit); view.update(); }));
    view.classList.toggle("split", Boolean(wanted.case));
    pane.update(wanted, [order[place - 1], order[place + 1]]);
    if (hasMoved) list.querySelector(".open")?.scrollIntoView({block: "nearest"});
    if (lastOpen && !wanted.case) document.getElementById(`case-${lastOpen}`)?.focus();
    if (hasMoved || !wanted.case) lastOpen = wanted.case;
  };
  return view;
}

// The pane of one case. It shows a trial, alone or beside a repeat or an earlier run's trial.
const ORDINALS = new Intl.PluralRules("en", {type: "ordinal"});
const trialName = ({trial}) => `${trial + 1}${{one: "st", two: "nd", few: "rd"}[ORDINALS.select(trial + 1)] ?? "th"} trial`;
const passedOf = (values) => `${values.filter((value) => value === 1).length} of ${values.length} passed`;

// Returns the trials that this one can be compared with, as [its value in the address, its name, the trial].
function comparableTrials(trial, own, earlier, comparison) {
  const unlike = (trials) => trials.find((each) => each.verdict !== trial.verdict);
  const before = unlike(earlier) ?? earlier[0], repeat = unlike(own);
  return [
    before && ["before", comparison.name + (earlier.length > 1 ? `, ${trialName(before)}` : ""), before],
    repeat && ["repeat", trialName(repeat), repeat],
  ].filter(Boolean);
}

// If some scores kept the trial from passing, the others are folded to keep the steps in view.
function scoresView(trial, other, otherName) {
  const badgeOf = (score) => score ? [badge(score.outcome), " ", number(score.value)] : "–";
  const earlier = (score) => other?.scores.find((each) => each.label === score.label);
  const isNotable = (score) => ["fail", "error", "unscored"].includes(score?.outcome);
  const scoreView = (score) => h("div.score",
    h("div", h("b", score.label), " ", badgeOf(score), other && h("span.muted.before", ` · ${otherName}: `, badgeOf(earlier(score)))),
    score.outcome === "skipped" ? h("div.text.muted", withCode(score.text)) // other reasons may quote the agent
      : longText(`div.text.${["fail", "unscored"].includes(score.outcome) ? "" : "muted"}`, score.text),
    isNotable(earlier(score)) && earlier(score).text !== score.text && longText("div.text.muted", `${otherName}: ${earlier(score).text}`));
  const notable = trial.scores.filter((score) => [score, earlier(score)].some(isNotable));
  const rest = trial.scores.filter((score) => !notable.includes(score));
  return h("div.scores", notable.map(scoreView), !notable.length ? rest.map(scoreView)
    : rest.length > 0 && h("details", h("summary.muted", count(rest.length, "other score")), rest.map(scoreView)));
}

// Shows the baseline's scores for a case, when the baseline's run is no longer stored.
function numbersOnly(comparison, id) {
  const {pass_rate: passes, ...metrics} = comparison.before[id];
  const means = Object.entries(metrics).map(([name, values]) => `${name} ${number(mean(values))}`);
  return h("p.muted", `In ${comparison.name}: `, joined([passedOf(passes), ...means]), ". Its steps are not at hand.");
}

// Why a trial did not pass, beyond its scores. `whose` names it, if it stands beside another.
function troubleView(trial, whose) {
  const {suspect} = trial, lead = whose ? `${whose} · ` : "";
  return [
    suspect && !["unknown", "crash"].includes(suspect.kind) && h("div.suspect",
      h("p", h("b.bad", `${lead}Likely cause`), ": ", suspect.fact), suspect.advice && h("p.muted", suspect.advice)),
    trial.causes.map(({label, text}) => h("div.cause", h(`b.${trial.verdict === "fail" ? "bad" : "warn"}`, lead, label), longText("div.text", text))),
    trial.warnings.map(({label, text}) => warning([h("b", lead, label), ": ", withCode(text)])),
  ];
}

function detailsView(trial, whose) {
  const of = whose ? ` (${whose})` : "";
  const lesson = (id) => h("li.text", link({lesson: id, ...opening("")}, trial.lessonTexts?.get(id) ?? id));
  return [
    trial.notes.map((note) => h("p.muted.text", whose && `${whose} · `, withCode(note))),
    section(`Lessons${of}`, trial.lessons, (ids) => h("ul.lessons", ids.map(lesson))),
    trial.traceback && [h("h3", `Traceback${of}`), longText("pre.text", trial.traceback)],
  ];
}

function trialView(trial, run, [, otherName, other] = []) {
  const hasOtherPrompts = other && JSON.stringify(other.prompts) !== JSON.stringify(trial.prompts);
  const allSteps = trial.turns.flatMap((turn) => turn.steps);
  const names = other && [`${otherName}: ${other.verdict}`, `${run.ownName}: ${trial.verdict}`];
  const ownName = other && run.ownName, of = other ? ` (${ownName})` : "";
  return [
    troubleView(trial, ownName),
    other && troubleView(other, otherName),
    scoresView(trial, other, otherName),
    expectedView(trial.expected, allSteps, "", of),
    other && trial.team && [h("h3", `Team${of}`), membersView(trial)],
    h("h3", "Steps"),
    hasOtherPrompts && warning(other.prompts.length && trial.prompts.length ? "The system prompts differ. Both are below." : "Only one of the two has a system prompt. It is below."),
    other ? turnsView(trial.turns, {turns: other.turns, names}) : soloView(trial.turns, trial.team),
    detailsView(trial, ownName),
    other && detailsView(other, otherName),
    trial.path.length > 0 && [h("h3", `Graph${of}`), graphView(run.about.graph, trial)],
    promptsView(trial.prompts, `System prompt${hasOtherPrompts ? of : ""}`),
    hasOtherPrompts && promptsView(other.prompts, `System prompt (${otherName})`),
    section("Given", trial.given, labelled),
  ];
}

// Returns a case's trials. Each of them, and each step that got lessons, is given `lessonTexts`,
// since a trace has only the ids of its lessons.
async function trialsOf(key, id, against, known) {
  const trials = await ask("case", key, id, against);
  const taught = trials.flatMap((trial) => [trial, ...trial.turns.flatMap((turn) => turn.steps)]).filter((each) => each.lessons?.length);
  const lessonTexts = known ?? new Map(taught.length ? await ask("lessons", key) : []);
  for (const each of taught) each.lessonTexts = lessonTexts;
  return trials;
}

async function caseView(run, wanted) {
  const {comparison} = run, id = wanted.case;
  const [own, earlier] = await Promise.all([trialsOf(run.key, id, comparison?.run, run.lessons), comparison?.run ? trialsOf(comparison.run, id, run.key) : []]);
  if (!own.length) {
    return h("p.muted", run.cases.has(id) ? ["This file holds only the first cases. ", h("code", "agent-evals view"), " opens all."] : "This run has no result for that case.");
  }
  const trial = own.find((each) => `${each.trial}` === wanted.trial) ?? own.find((each) => each.verdict === "fail")
    ?? own.find((each) => each.verdict !== "pass") ?? own[0];
  const offered = comparableTrials(trial, own, earlier, comparison);
  const usual = earlier.length && (run.moved.has(id) || run.against) ? "before" : "repeat";
  const companion = offered.find(([key]) => key === (wanted.beside ?? usual));
  const amounts = Object.entries(trial.spent).map(([name, value]) => value !== null && AMOUNTS[name](value) + (name === "tokens" ? " tokens" : ""));
  return [
    h("p", badge(trial.verdict), " ", h("span.muted", joined([...amounts, ...run.cases.get(id)?.tag ?? []]))),
    own.length > 1 && tabs("trial", `${trial.trial}`, own.map((each) => [`${each.trial}`, [`${trialName(each)} `, badge(each.verdict)]])),
    offered.length > 0 && tabs("beside", companion?.[0] ?? "none", [["none", "alone"], ...offered.map(([key, name]) => [key, `beside ${name}`])]),
    comparison?.changed.includes(id) && warning(`The case was edited since ${comparison.name}, so its scores are not compared.`),
    !earlier.length && run.moved.has(id) && numbersOnly(comparison, id),
    trialView(trial, {about: run.about, ownName: companion?.[0] === "repeat" ? trialName(trial) : run.name ?? "this run"}, companion),
  ];
}

function casePane(run) {
  const head = h("header"), body = h("div"), pane = h("section.card.pane", {ariaLabel: "The case"}, head, body);
  let shown, shownId;

  async function load(wanted, key) {
    const view = await caseView(run, wanted);
    if (shown === key) refill(body, view);
  }

  pane.update = (wanted, neighbours) => {
    pane.hidden = !wanted.case;
    const isNew = shownId !== (shownId = wanted.case);
    if (!wanted.case) return;
    const step = (id, label, target) => target && link(opening(target.id), label, {id});
    refill(head, h("h2.text", wanted.case, {id: "case-title", tabIndex: -1}), h("nav.links",
      step("previous", "Previous (K)", neighbours[0]), step("next", "Next (J)", neighbours[1]), link(opening(""), "Close (Esc)", {id: "close"})));
    if (isNew) {
      body.replaceChildren();
      head.firstChild.focus({preventScroll: true});
      if (pane.getBoundingClientRect().top < 0 || !pane.previousSibling.offsetParent) pane.scrollIntoView();
    }
    const key = JSON.stringify([wanted, run.cases.get(wanted.case)?.trials.length, Boolean(run.comparison)]);
    if (shown !== (shown = key) || isNew) load(wanted, key).catch(showError);
  };
  return pane;
}

const opening = (id) => ({case: id, trial: "", beside: ""});
