// A run's audit: what the suite covers, the faults that it missed, and its weak cases.
const caseLink = (id) => link({...opening(id), tab: "cases"}, id);

function coverageCard(coverage) {
  return card("Coverage", Object.entries(coverage).map(([name, {covered, missing, unchecked, unknown}]) => {
    const total = covered.length + missing.length;
    const counts = `${covered.length} of ${unknown ? "at least " : ""}${total} reached, ${covered.length - unchecked.length} checked by an expectation`;
    return h("div.score",
      h("p", h("b", name), ": ", total || !unknown ? counts : "not known"),
      missing.length > 0 && warning(`Never reached: ${missing.join(", ")}`),
      unchecked.length > 0 && warning(`Never checked: ${unchecked.join(", ")}`),
      unknown && h("p.muted", unknown));
  }));
}

function faultsCard(audit) {
  const rows = Object.entries(audit.faults).map(([kind, {planted, caught}]) =>
    [kind.replaceAll("_", " "), whole(planted), whole(caught), h(`span.${planted > caught ? "bad" : "muted"}`, whole(planted - caught))]);
  return card(audit.caught_share === null ? "No fault could be planted" : `The suite caught ${percent(audit.caught_share)} of the planted faults`,
    audit.warnings.map(warning), table(["fault", "planted", "caught", "missed"], rows));
}

const isAction = (step) => !["retrieved", "changed", "made"].includes(step.who); // a miss stores only these

function missView(run, miss) {
  const steps = h("div"), lines = miss.advice?.lines ?? ["No line was found that catches it."];
  const showSteps = async () => {
    const trial = (await ask("case", run.key, miss.case_id)).find((each) => each.trial === miss.trial);
    const stored = trial && {turns: [{steps: trial.turns[miss.turn].steps.filter(isAction)}], names: ["as it ran", "with the fault"]};
    refill(steps, turnsView([{steps: miss.steps}], stored));
  };
  return h("div.score.miss",
    h("p.text", badge(miss.kind), " ", caseLink(miss.case_id), `: ${miss.change}`),
    lines.map((line) => h("p", h("code.text", line))),
    h("details", {ontoggle: () => showSteps().catch(showError)}, h("summary.link", "The changed steps"), steps));
}

function missesCard(run, misses) {
  const list = h("div");
  const showFrom = (start) => {
    const left = misses.length - start - PAGE;
    const more = h("button.tab", `Show more (${whole(left)} left)`, {onclick: () => { more.remove(); showFrom(start + PAGE); }});
    fill(list, misses.slice(start, start + PAGE).map((miss) => missView(run, miss)), left > 0 && more);
  };
  showFrom(0);
  return misses.length > 0 && card("Missed, and what would catch it", list);
}

function weakCard({weak, weaknesses}) {
  const lines = Object.entries(weaknesses).filter(([name]) => weak[name].length).map(([name, label]) => h("p",
    h("b", `${label} (${whole(weak[name].length)})`), ": ",
    joined(weak[name].slice(0, PAGE).map((ids) => joined([ids].flat().map(caseLink), " and ")), ", "), weak[name].length > PAGE && ", …"));
  return lines.length > 0 && card("Weak cases", lines);
}

function auditView(run) {
  const view = region("div");
  let audit;
  view.update = async () => {
    audit ??= await ask("audit", run.key).catch(showError);
    view.show(address(), () => !audit ? warning("The run has gone on since its audit. Audit it again.")
      : [h("div.grid", faultsCard(audit), coverageCard(audit.coverage)), weakCard(audit), missesCard(run, audit.misses)]);
  };
  return view;
}
