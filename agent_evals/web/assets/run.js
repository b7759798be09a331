// The page of a run. Those of an experiment and of a loop reuse its tabs.
const LINKED = 6; // broken or fixed cases that the header links to

function verdictCard(verdict, name, ...body) {
  return h(`section.card.verdict.${verdict.replace(" ", "_")}`, h("h1", badge(verdict), " ", name), body);
}

function gateLines(summary) {
  return summary.gates.map((gate) =>
    h("p.text", (summary.gates.length > 1 || gate.verdict !== summary.verdict) && [badge(gate.verdict), " "], h("b", gate.name), ": ", withCode(gate.reason)));
}

// Two or more warnings are folded, so that the failures stay on the first screen.
function warningLines(warnings) {
  if (warnings.length < 2) return warnings.map(warning);
  return h("details", h("summary.warning", count(warnings.length, "warning")), warnings.map(warning));
}

function countsLine({summary, cases, trials}) {
  const {passed, failed, missing} = summary, unscored = summary.unscored - missing;
  return [
    bar({pass: passed, fail: failed, unscored, skipped: missing}, trials),
    h("p", count(cases, "case"), trials > cases && `, ${count(trials, "trial")}`, `: ${whole(passed)} passed, ${whole(failed)} failed, ${whole(unscored)} `, term("unscored"),
      missing ? h("b.warn", `. Unfinished: ${whole(missing)} not run`)
        : [` · ${percent(summary.pass_rate)}`, summary.pass_rate_low !== null && [", ", term("interval", "95% interval"), ` ${span(summary.pass_rate_low, summary.pass_rate_high, percent)}`]]),
  ];
}

function changedCasesLine(run) {
  const {comparison} = run;
  const moves = ["broken", "fixed"].filter((how) => comparison[how].length).map((how) => [
    link({show: how, tab: "cases"}, `${count(comparison[how].length, "case")} ${how}`, {id: `all-${how}`}), " (",
    joined(comparison[how].slice(0, LINKED).map((id) => link({...opening(id), tab: "cases"}, id)), ", "), comparison[how].length > LINKED && ", …", ")",
  ]);
  const edited = comparison.changed.length > 0 && ` (${count(comparison.changed.length, "case")} edited)`;
  const none = comparison.shared ? "no case broken or fixed" : h("b.warn", "These runs share no case");
  return h("p", "Against ", h("b", comparison.name), ": ", moves.length ? joined(moves) : none,
    comparison.shared > 0 && comparison.shared < run.about.cases && `, of the ${count(comparison.shared, "case")} that they share`, edited);
}

function factsLine({started, commit, is_dirty, is_partial, summary}) {
  return h("p.muted", joined([
    moment(started), commit && `commit ${commit}${is_dirty ? " with changes" : ""}`, is_partial && "only some of the suite's cases",
    summary?.usage.total_tokens && `${whole(summary.usage.total_tokens)} agent tokens`,
    summary?.judge && count(summary.judge.requests, "judge request"), summary?.judge?.cost && `${AMOUNTS.cost(summary.judge.cost)} for the judge`,
    summary?.user && `${count(summary.user.requests, "request")} for simulated users`,
    summary?.replayed && `${count(summary.replayed, "call")} replayed`,
  ]));
}

function runHead(run) {
  const {about} = run, {summary} = about, read = run.trialsRead;
  if (!summary) {
    return verdictCard("unfinished", about.name, bar({info: read, rest: about.trials - read}, about.trials),
      h("p", `${whole(read)} of ${count(about.trials, "trial")} so far. The run is going on, or was killed, so it has no verdict.`), factsLine(about));
  }
  const expected = summary.total - summary.missing, isDamaged = !run.hasMore && read !== expected;
  return verdictCard(isDamaged ? "inconclusive" : summary.verdict, about.name,
    isDamaged && warning(`The summary is of ${count(expected, "trial")}, but the run's folder holds ${whole(read)}.`),
    gateLines(summary), countsLine(about), run.comparison && changedCasesLine(run),
    warningLines([...summary.warnings, ...run.against ? run.comparison?.warnings ?? [] : []]), factsLine(about));
}

const namesCases = (wanted) => ["case", "q", "show", "sort", "group", "why", ...Object.keys(FACETS)].some((key) => wanted[key]);

// `parts` are the page's tabs, as {name: view}. The first is shown unless the address names another.
function tabbedPage(run, buildHead, parts) {
  const head = region("div"), menu = region("div"), page = h("div", head, menu, Object.values(parts));
  const scrolled = new Map(); // how far down each tab was when it was left
  let last;
  page.update = () => {
    const wanted = address(), current = own(parts, wanted.tab, namesCases(wanted) && parts.cases ? "cases" : Object.keys(parts)[0]);
    const isSwitch = last !== undefined && last !== current;
    if (isSwitch) scrolled.set(last, scrollY);
    last = current;
    head.show([run?.version, wanted], buildHead);
    menu.show(wanted, () => tabs("tab", current, Object.keys(parts).map((name) => [name, name[0].toUpperCase() + name.slice(1)])));
    if (isSwitch && Object.values(parts).some((part) => part.contains(document.activeElement))) menu.querySelector("[aria-current]").focus({preventScroll: true});
    for (const [name, part] of Object.entries(parts)) part.hidden = name !== current;
    if (isSwitch) scrollTo(0, scrolled.get(current) ?? 0);
    parts[current]?.update?.();
  };
  page.start = () => {
    if (!run) return;
    run.onchange = () => page.isConnected && page.update();
    run.follow(page).catch(showError);
  };
  return page;
}

const causesOf = (run) => run.about.summary?.failed > 0 && {causes: causesView(run)};
const partsOf = (run) => run ? {cases: casesView(run), metrics: metricsView(run), ...run.about.has_audit && {audit: auditView(run)}} : {};

async function runPage(wanted) {
  const run = await new Run(wanted.run, wanted.against).open();
  return tabbedPage(run, () => runHead(run), {...causesOf(run), ...partsOf(run)});
}
