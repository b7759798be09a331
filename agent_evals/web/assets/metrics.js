// A run's figures: each metric, the change from an earlier run, and where the failures lie.
const BINS = 10;

function histogram(values, [least, greatest]) {
  if (!values.length) return "";
  const low = least ?? values.reduce((a, b) => Math.min(a, b), 0), high = greatest ?? values.reduce((a, b) => Math.max(a, b));
  const width = (high - low) / BINS || 0.1, sizes = Array(BINS).fill(0);
  for (const value of values) sizes[Math.max(0, Math.min(BINS - 1, Math.floor((value - low) / width + 1e-9)))]++;
  const edge = (bin) => `${+(low + bin * width).toPrecision(3)}`;
  const columns = sizes.map((size, bin) => {
    const column = h("i", {title: `${size} from ${edge(bin)} to ${edge(bin + 1)}`});
    column.style.height = size ? `${Math.max(15, 100 * size / Math.max(...sizes))}%` : "1px";
    return column;
  });
  return h("div.histogram", h("small", edge(0)), columns, h("small", edge(BINS)));
}

function metricsCard(run) {
  const {summary, bounds} = run.about, trials = [...run.cases.values()].flatMap((each) => each.trials);
  const tinted = (size, tone) => h(`span.${size ? tone : "muted"}`, whole(size));
  const rows = Object.entries(summary.metrics).map(([name, metric]) => [
    [name, metric.engine && h("span.muted", ` ${metric.engine}`)], h("b", number(metric.mean)), span(metric.low, metric.high),
    histogram(trials.flatMap((trial) => trial.values[name] ?? []), bounds[name]),
    whole(metric.scored), tinted(metric.failed, "bad"), whole(metric.skipped), tinted(metric.errors - summary.missing, "warn"),
  ]);
  const repeats = Object.entries(summary.pass_hat_k).slice(1, 5).map(([k, share]) => [term("pass^k", `pass^${k}`), ` ${percent(share)}`]);
  return card("Metrics",
    table(["metric", "mean", term("interval", "95% interval"), "distribution", "scored", "failed", term("skipped"), term("errors")], rows),
    repeats.length > 0 && h("p", joined(repeats)));
}

function comparisonCard(run) {
  const {comparison} = run, signed = (value) => (value > 0 ? "+" : "") + number(value);
  // Against its baseline, the run's gate has said how many cases would settle it.
  const needed = run.against ? Object.values(comparison.differences).flatMap((each) => each.cases_needed ?? []) : [];
  const rows = Object.entries(comparison.differences).map(([name, each]) => [
    name, number(each.a), number(each.b), signed(each.difference), span(each.low, each.high),
    h(`span.${{a: "bad", b: "good"}[each.winner] ?? "muted"}`, each.word),
  ]);
  return card(`Against ${comparison.name}`,
    table(["", comparison.name, run.name ?? "this run", "change", term("interval", "95% interval"), ""], rows),
    needed.length > 0 && h("p.muted", `About ${count(Math.min(...needed), "case")} would tell a difference from noise.`));
}

function variationsCard(variations = {}) {
  const inPoints = (share) => `${Math.round(100 * share)}`;
  const rows = Object.entries(variations).map(([kind, each]) =>
    [kind, whole(each.cases), percent(each.source_pass_rate), percent(each.pass_rate), inPoints(each.drop), span(each.low, each.high, inPoints)]);
  return rows.length > 0 && card("Derived cases against their sources",
    table(["kind", "cases", "sources pass", "derived pass", "drop, in points", term("interval", "95% interval")], rows));
}

function breakdownCard(run, facet) {
  const isOfFailures = facet === "cause" || facet === "node";
  const groups = [...groupBy(run.cases.values(), (each) => each[facet])].map(([value, members]) => {
    const having = (verdict) => members.filter((each) => each.verdict === verdict).length;
    return {value, size: members.length, parts: {pass: having("pass"), fail: having("fail"), unscored: having("unscored")}};
  });
  groups.sort((a, b) => isOfFailures ? b.size - a.size : a.parts.pass / a.size - b.parts.pass / b.size);
  const rows = groups.map(({value, size, parts}) => [
    link({[facet]: value, tab: "cases"}, nameIn(run, facet, value)), bar(parts, isOfFailures ? groups[0].size : size),
    h("span.muted", isOfFailures ? whole(size) : `${parts.pass} of ${size}`),
  ]);
  return rows.length > 0 && card(`${{cause: "Failed or unscored", node: "Failures"}[facet] ?? "Passes"} by ${FACETS[facet]}`, h("div.groups", rows));
}

function metricsView(run) {
  const view = region("div");
  view.update = () => view.show([run.version, address()], () => [
    run.comparison && comparisonCard(run),
    run.about.summary ? metricsCard(run) : card("Metrics", h("p.muted", "They come when the run has ended.")),
    variationsCard(run.about.summary?.variations),
    h("div.grid", Object.keys(FACETS).map((facet) => breakdownCard(run, facet))),
  ]);
  return view;
}
