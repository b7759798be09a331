// The page of an experiment: which variant to ship, what each costs, and the cases on which they disagree.
const PRICES = {cost: "cost", latency: "time", tokens: "tokens"}; // the first that every variant has is drawn
const GRID_ROWS = 10; // at first; or twice as many, if the variants disagree on more

function variantsTable([headings, ...rows]) {
  const tones = {better: "good", worse: "bad"};
  return table([...headings.slice(0, 2), term("interval", headings[2]), ...headings.slice(3)],
    rows.map(([measure, variant, mean, change, note]) =>
      [h("b", measure), variant, h("span.figure", mean), h("span.figure", change), h(`span.${tones[note] ?? "muted"}`, note)]));
}

function variantDot(point, price, ship) {
  const {name, verdict, pass_rate: {mean, low, high}} = point, amount = point[price];
  const notes = [name === ship && "ship", verdict !== "pass" && verdict, amount.is_partial && "partly measured"].filter(Boolean);
  const label = notes.length ? `${name} (${notes.join(", ")})` : name;
  const text = `${label}: ${percent(mean)} passed${low === null ? "" : ` (${span(low, high, percent)})`}, at ${AMOUNTS[price](amount.mean)}${price === "tokens" ? " tokens" : ""} a trial`;
  return {x: amount.mean, y: mean, low, high, tone: verdict, label, text};
}

function tradeOffCard({points, ship}, wanted) {
  const having = (price) => points.filter((point) => point[price].mean !== null && point.pass_rate.mean !== null);
  const known = Object.keys(PRICES).filter((price) => having(price).length);
  if (!known.length) return null;
  const price = known.includes(wanted.price) ? wanted.price : known.find((each) => having(each).length === points.length) ?? known[0];
  const dots = having(price).map((point) => variantDot(point, price, ship)), amounts = dots.map((dot) => dot.x);
  const [least, most] = [Math.min(...amounts), Math.max(...amounts)], isLog = least > 0 && most > 10 * least;
  const format = (amount) => `${price === "cost" ? "$" : ""}${short(amount)}${price === "latency" ? " s" : ""}`;
  const x = isLog ? {range: [10 ** Math.floor(Math.log10(least / 1.2)), 10 ** Math.ceil(Math.log10(most * 1.2))], format, isLog} : amountAxis(amounts, format);
  const absent = points.filter((point) => !having(price).includes(point)).map((point) => point.name);
  return h("section.card",
    h("div.heading", h("h2", `Pass rate against ${PRICES[price]}`), known.length > 1 && tabs("price", price, known.map((each) => [each, PRICES[each]]))),
    chart({
      title: "Each variant, with its 95% interval. Top left is best", dots, height: 280,
      x: {...x, label: `${PRICES[price]} of a trial${isLog ? ", on a log scale" : ""}`}, y: shareAxis(dots.flatMap((dot) => [dot.y, dot.low])),
    }),
    absent.length > 0 && warning([`Not drawn (no ${PRICES[price]} measured): `, absent.join(", ")]));
}

// A cell opens its case beside a variant that did otherwise, if there is one.
function gridRow({id, cells}, names, row) {
  return h("tr", h("th.text", {scope: "row"}, id), cells.map(({verdict, passed, due}, place) => {
    if (verdict === "not run") return h("td", badge(verdict));
    const others = names.filter((_, i) => i !== place && cells[i].verdict !== "not run");
    const against = others.find((name) => cells[names.indexOf(name)].passed * due !== passed * cells[names.indexOf(name)].due) ?? others[0] ?? "";
    const words = due > 1 ? `${passed} of ${due}` : verdict;
    return h("td", link({variant: names[place], against, tab: "cases", ...opening(id)}, h(`span.badge.${verdict}`, words),
      {id: `cell-${row}-${place}`, ariaLabel: visible(`${id} in ${names[place]}: ${due > 1 ? `${words} passed` : words}`)}));
  }));
}

function gridCard({rows, cases, disagreements}, names, wanted) {
  const limit = +wanted.rows || GRID_ROWS * (disagreements > GRID_ROWS ? 2 : 1), left = rows.length - limit;
  return card(disagreements ? `The variants disagree on ${whole(disagreements)} of ${count(cases, "case")}` : "The variants disagree on no case that they scored",
    h("div.scroll", h("table.matrix",
      h("thead", h("tr", ["case", ...names].map((name) => h("th.text", {scope: "col"}, name)))),
      h("tbody", rows.slice(0, limit).map((row, place) => gridRow(row, names, place))))),
    left > 0 ? h("p", link({rows: `${limit + PAGE}`}, `Show more (${whole(cases - limit)} left)`, {id: "more-rows", className: "tab"}))
      : cases > rows.length && h("p.muted", `The other ${whole(cases - rows.length)} are under Cases.`));
}

async function experimentPage(wanted) {
  const experiment = await ask("experiment", wanted.experiment), keys = new Map(experiment.variants), names = [...keys.keys()];
  const shown = keys.has(wanted.variant) ? wanted.variant : names[1] ?? names[0], others = names.filter((name) => name !== shown);
  const other = others.includes(wanted.against) ? wanted.against : others[0];
  const run = await Object.assign(new Run(keys.get(shown), keys.get(other)), {name: shown}).open();
  const pick = (key, label, options, value) => choice(key, label, options.map((name) => [name, name]), value, (name) => go({[key]: name, why: ""}));
  const title = experiment.ship ? [experiment.ship, h("span.muted", ` · ${experiment.name}`)] : experiment.name;
  const head = () => verdictCard(experiment.ship ? "ship" : experiment.verdict, title,
    h("p", h("b", experiment.conclusions.join(" "))),
    !experiment.is_finished && warning("Some variants are still running, or were stopped. Reload to see how far they are."),
    experiment.verdicts.map(([verdict, why]) => h("p.text", badge(verdict), " ", withCode(why))),
    warningLines(experiment.warnings),
    h("p", "Cases of ", pick("variant", "Variant", names, shown), other && [" beside ", pick("against", "Beside", others, other)]),
    run.comparison && changedCasesLine(run));
  const variants = region("div");
  variants.update = () => {
    const listed = document.activeElement.id === "more-rows" && variants.querySelectorAll(".matrix tbody tr").length;
    variants.show(address(), () => [
      h("div.columns", tradeOffCard(experiment, address()), gridCard(experiment.grid, names, address())),
      card("All variants", variantsTable(experiment.table), h("p.muted", "Cost, tokens and latency are those of one trial."))]);
    if (listed) variants.querySelectorAll(".matrix tbody tr")[listed]?.querySelector("a")?.focus(); // the first row that was added
  };
  return tabbedPage(run, head, {variants, ...causesOf(run), ...partsOf(run)});
}
